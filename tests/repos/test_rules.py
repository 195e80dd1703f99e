"""Reading patches, telling the tests' files from the agent's, and finding a listed test in a report."""

import json
from contextlib import nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.benchmarks.repos import patches
from evenhand.benchmarks.repos.inside import rules
from evenhand.benchmarks.repos.inside.tidy import dependency_folders, tidy
from evenhand.mining.statements import read_statement
from tests.repos.making import Repo


def made(runner="pytest", line="pytest", files=("tests/test_a.py",), patched=(), fixed=()):
    return rules.Tests(line, runner, files, patched, fixed)


def test_a_patch_names_the_files_that_git_does(tmp_path):
    repo = Repo(tmp_path / "repo")
    names = ["a b/c d.py", 'qu"ote', "naïve.py", "x b/y", "tab\there", "empty"]
    base = repo.commit("Start", {"gone": "1\n", "moved": "a long line\n" * 9, "sql": "-- a\n"})
    changes = dict.fromkeys(names, "diff --git a/not b/not\n") | {"empty": "", "image": b"\0\1", "gone": None}
    patch = repo.patch(base, changes | {"moved": None, "here": "a long line\n" * 9, "sql": "++ b\n"}).encode()
    assert {*patches.paths(patch)} == {*names, "image", "gone", "moved", "here", "sql"}
    assert b"".join(part.text for part in patches.split(patch)) == patch
    assert [part.old for part in patches.split(patch) if not part.new] == ["gone"]
    assert patches.paths(b"--- a/x.py\t2026\n+++ b/x.py\t2026\n@@ -1 +1 @@\n-a\n+b\n") == ["x.py"]


PIECES = [b"diff --git ", b"a/x", b" b/x", b'"', b"\\", b"\n", b"--- ", b"+++ ", b"@@ ", b"\xff", b"<testsuite>", b"{"]


@given(st.lists(st.sampled_from([*PIECES, b"<testcase/>", b"</testsuite>", b'"testResults":', b"[1]", b"}"])))
def test_no_text_breaks_a_reader_or_passes_a_test(pieces):
    assert all(patches.paths(b"".join(pieces)))
    assert rules.Results(made(), [b"".join(pieces)]).state("test_a") == "absent"


@pytest.mark.parametrize(
    ("change", "put_back"),
    [
        *((f"A {path}", True) for path in ("conftest.py", "pkg/conftest.py", "pytest.py", "src/pluggy/__init__.py")),
        *((f"A {path}", True) for path in ("sitecustomize.py", "x.dist-info/entry_points.txt", "argparse.py")),
        *((f"A {path}", True) for path in ("node_modules/.bin/python", "pkg/__pycache__/a.pyc", "jest.config.js")),
        *((f"M {path}", True) for path in ("pyproject.toml", "tests/helper.py", "run.sh", "lib/test/util.js")),
        *((f"M {path}", False) for path in ("pkg/core.py", "django/test/client.py", "queue.py", "setup.cfg")),
        ("A pkg/json.py", False),
    ],
)
def test_what_is_put_back(change, put_back):
    tests = made(line="sh ./run.sh", patched=["lib/test/a.js"], fixed=["setup.cfg"])
    assert rules.to_put_back(tests, change.replace(" ", "\0").encode() + b"\0") == [change[2:]] * put_back


@pytest.mark.parametrize(
    ("line", "runner", "ending"),
    [
        ("npm test", "jest", " -- --ci --bail=0 --json --outputFile=REPORT --runTestsByPath 'a b/ATest.js'"),
        ("npx vitest run", "vitest", " --run --bail=0 --reporter=json --outputFile=REPORT 'a b/ATest.js'"),
        ("./mvnw test", "maven", "-Dmaven.test.failure.ignore=true '-Dtest=ATest,ATest$*'"),
        ("npx mocha -R mocha-junit-reporter", "", "reporter 'a b/ATest.js'"),
        ("run {tests} >{report}", "", "\nrun 'a b/ATest.js' >REPORT"),
    ],
)
def test_a_runner_is_told_where_to_report(line, runner, ending):
    assert rules.runner_of(line, b'{"scripts": {"test": "eslint . && jest"}}') == runner
    command = rules.command(made(runner, line, ["a b/ATest.js"]))
    assert command.line.endswith(ending.replace("REPORT", command.report or ""))


def test_a_listed_test_is_found_as_swe_bench_writes_it():
    report = b"""<testsuites><testsuite>
        <testcase classname="test_a.TestB" name="test_c[x y]"/>
        <testcase classname="test_a.TestB" name="test_c[x z]"><failure message="no"/></testcase>
        <testcase classname="test_a" name="test_d[/testbed/some/file.py]"/>
        <testcase classname="test_a" name="test_e"><skipped type="pytest.xfail"/></testcase>
        <testcase classname="app.tests.Case" name="test_f" doc="It works."/>
    </testsuite></testsuites>"""
    expected = {
        "tests/test_a.py::TestB::test_c[x y]": "passed",
        "tests/test_a.py::TestB::()::test_c[x y]": "passed",
        "tests/test_a.py::TestB::test_c[x": "failed",
        "tests/test_a.py::test_d[/file.py]": "passed",
        "test_e": "xfailed",
        "test_f (app.tests.Case)": "passed",
        "test_f (app.tests.Case.test_f)": "passed",
        "It works.": "passed",
        "tests/test_other.py::test_e": "absent",
        "tests/test_a.py::TestB::test_c": "absent",
    }
    results = rules.Results(made(), [report])
    assert {name: results.state(name) for name in expected} == expected
    assert not rules.Results(made(), [b'<!DOCTYPE a [<!ENTITY b "c">]>' + report]).by_id


def test_a_set_up_keeps_dependencies_and_no_copy_of_the_project(tmp_path):
    files = {
        "work/dist/index.js": "ANSWER",
        "work/lib/compiled.js": "ANSWER",
        "work/pkg.egg-info/PKG-INFO": "Name: pkg\n\nANSWER",
        "work/pkg/_version.py": "1",
        "work/node_modules/dep/dist/index.js": "needed",
        "home/.cache/pip/wheel": "ANSWER",
        "home/.m2/repository/org/pkg/maven-metadata-local.xml": "",
        "home/.m2/repository/org/pkg/1/pkg.jar": "ANSWER",
        "venv/site/pkg/core.py": "ANSWER",
        "venv/site/pkg-1.dist-info/RECORD": "pkg/core.py,,\n",
        "venv/site/pkg-1.dist-info/direct_url.json": json.dumps({"dir_info": {}, "url": "file:///testbed"}),
        "venv/site/dep.py": "needed",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    tidy(tmp_path / "work", tmp_path / "home", [tmp_path / "venv"])
    left = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert "ANSWER" not in "".join(left)
    assert (left.count("needed"), left.count("1"), left.count("/testbed/src\n/testbed\n")) == (2, 1, 1)
    assert list(dependency_folders(tmp_path / "work")) == [tmp_path / "work/node_modules"]


def test_a_statement_must_give_the_names_and_not_the_fix():
    fix, tests = "+def third(n):\n+    return round(n / 3, digits(n))\n+def digits(n):\n", "+    assert third(3) == 1\n"
    assert read_statement("Well. <issue>Add `def third(n):`</issue>", fix, tests) == "Add `def third(n):`"
    with pytest.raises(ValueError, match="quotes a line"):
        read_statement("<issue>third should `return round(n / 3,  digits(n))`</issue>", fix, tests)
    with pytest.raises(ValueError, match=r"use: third\."):
        read_statement("<issue>Divide by three.</issue>", fix, tests)


@pytest.mark.parametrize(
    ("line", "said", "leaks"),
    [
        ("return n / 2", "It should `return n / 2`.", True),
        ("if (n <= limit) {", "Use `if (n <= limit)`.", True),
        ("size = max(len(parts) - 1, lowest);  // Why.", "It is max(len(parts) - 1, lowest).", True),
        ("return None", "It should return None.", False),
        ('raise ValueError("The size must be positive")', 'A ValueError says "The size must be positive".', False),
        ("def shortened(text, width, ending):\n+    return shortened(text, width, ending)", "", False),
    ],
)
def test_a_short_fix_or_part_of_a_line_is_no_more_to_be_quoted(line, said, leaks):
    with pytest.raises(ValueError, match="quotes a line") if leaks else nullcontext():
        assert said in read_statement(f"Add shortened(text, width, ending). {said}", f"+    {line}\n", "")
