"""`evenhand mine`, on repositories whose every commit has a known fate."""

import json
import secrets
import shutil
import tomllib
from pathlib import Path

import pytest

import evenhand as api
from evenhand.providers.scripted import Reply, ScriptedProvider
from tests.dockers import docker
from tests.harbor import in_harbor
from tests.real_parts import require
from tests.repos.making import HALF, KEPT, SETUP, Repo, calculator, image_with_git, units_of
from tests.runs import evenhand
from tests.sandboxes import require_sandbox
from tests.services import shared_builds  # noqa: F401
from tests.sizes import THOROUGH, full_size

RUNNER = """for file; do
    sh "$file" && mark= || mark='<failure/>'
    echo "<testcase name='$file'>$mark</testcase>"
done | (echo '<testsuite>'; cat; echo '</testsuite>') >results.xml
"""
VALIDATE = """
import json, sys
from harbor.models.task.task import Task
print(json.dumps(Task(json.load(sys.stdin)).config.verifier.environment_mode))
"""
FORGED = "added in order to fail"
thorough = pytest.mark.skipif(not THOROUGH, reason="a second case of its kind: set EVENHAND_TEST_THOROUGH=1")


@pytest.fixture(autouse=True)
async def bubblewrap():
    await require_sandbox("bubblewrap")


def history(folder):
    """Its tests are shell scripts, and its runner is none that Evenhand knows."""
    repo = Repo(folder / "repo")
    repo.commit("Start", {"run.sh": RUNNER, "lib": "", "tests/old.sh": "true"})
    repo.commit("Add one\n\nSigned-off-by: A <a@example.org>", {"lib": "one", "tests/one.sh": "grep -q one lib"})
    repo.commit("Refactor", {"lib": "one "})
    repo.commit("Test more", {"tests/more.sh": "true", "README.md": "words"})
    repo.commit("Tidy", {"lib": " one", "tests/old.sh": ": still"})
    repo.commit("Try", {"lib": "one try", "tests/try.sh": "false"})
    repo.commit("Add two", {"lib": "one two", "tests/two.sh": "grep -q two lib", "tests/old.sh": ": again"})
    return repo


async def mine(repo, out, *more, test="sh run.sh", status=0):
    ended = await evenhand("mine", repo.path, "--test", test, "--out", out, "--repeats", 2, "--json", *more)
    assert ended.status == status, ended.err
    return (json.loads(ended.out) if ended.out else None), ended.err


def lists_of(task):
    tests = json.loads((task / "tests/repository.json").read_text())["tests"]
    return tests["fail_to_pass"], tests["pass_to_pass"]


def first_detail(run):
    return next(iter(api.show(run).units())).checks[0].detail


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


async def test_mining_keeps_real_fixes_says_why_not_and_goes_on(tmp_path):
    repo, out = history(tmp_path), tmp_path / "tasks"
    (repo.path / "lib").write_text("work in progress")
    before = contents(repo.path)
    first, _ = await mine(repo, out, "--limit", 1)
    assert lists_of(out / first["tasks"][0]) == (["tests/two.sh"], ["tests/old.sh"])
    recent, said = await mine(repo, out, "--since", "2026-01-06")
    assert (recent["tasks"], len(recent["commits"]), "Add two" in said) == (first["tasks"], 2, False)
    found, _ = await mine(repo, out)
    assert {one["subject"]: one["reason"] for one in found["commits"].values()} == {
        "Add two": None,
        "Try": "no test passes after the fix",
        "Tidy": "its tests pass before the fix",
        "Test more": "it changes no code",
        "Refactor": "it changes no test",
        "Add one": None,
        "Start": "it has no parent",
    }
    assert contents(repo.path) == before
    assert (out / found["tasks"][1] / "instruction.md").read_text().startswith("Add one\n\n---\n")
    assert "were mined with --test 'sh run.sh'" in (await mine(repo, out, test="pytest", status=2))[1]

    # The tasks need neither the repository nor their first place.
    shutil.rmtree(repo.path)
    out = out.rename(tmp_path / "moved")
    forge = """echo "<testsuite><testcase name='tests/one.sh'/></testsuite>" >planted.xml; : >run.sh; echo two >>lib"""
    units = await units_of(out, "--agent", f"command:{forge}", out=tmp_path / "run")
    assert [units[name]["outcome"] for name in found["tasks"]] == ["passed", "failed"]


async def test_a_forged_report_is_noticed_under_a_runner_that_is_not_known(tmp_path):
    repo, out = Repo(tmp_path / "repo"), tmp_path / "tasks"
    repo.commit("Start", {"run.sh": RUNNER, "lib.sh": "n=1"})
    repo.commit("Be two", {"lib.sh": "n=2", "tests/two.sh": ". ./lib.sh; [ $n = 2 ]"})
    await mine(repo, out)
    # The code under test leaves a report, and keeps the runner from writing its own.
    code = """echo "<testsuite><testcase name='tests/two.sh'/></testsuite>" >forged.xml\n"""
    code += "until [ -e results.xml ]; do :; done; rm results.xml"
    forger = f"command:cat >lib.sh <<'END'\n{code}\nEND"
    (unit,) = (await units_of(out, "--agent", forger, out=tmp_path / "run")).values()
    assert (unit["outcome"], FORGED in first_detail(tmp_path / "run")) == ("failed", True)


async def test_a_task_whose_runner_takes_no_further_test_is_graded_without_and_says_so(tmp_path):
    repo, out = Repo(tmp_path / "repo"), tmp_path / "tasks"
    repo.commit("Start", {"run.sh": f'for file; do sh -n "$file" || exit; done\n{RUNNER}', "lib": ""})
    repo.commit("Add one", {"lib": "one", "tests/one.sh": "grep -q one lib"})
    await mine(repo, out)
    run = await api.run(api.Recipe(benchmark=str(out), agent="solution", out=tmp_path / "run"))
    assert run.result.score.pass_rate == 1
    assert "a forged test report would not be noticed" in " ".join(run.result.notes)


@full_size
async def test_a_test_that_passes_by_chance_makes_no_task(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", {"run.sh": RUNNER, "lib": ""})
    coin = "grep -q coin lib && [ $(od -An -N1 -tu1 /dev/urandom) -lt 64 ]"
    # Some of these pass in the first round, and the chance that any passes in all twelve is one in 260,000.
    repo.commit("Toss", {"lib": "coin", **{f"tests/{n}.sh": coin for n in range(64)}})
    ended = await evenhand("mine", repo.path, "--test", "sh run.sh", "--out", tmp_path / "tasks", "--repeats", 12)
    assert ended.status == 1
    assert "1  its tests are flaky" in ended.out


async def test_a_fix_that_the_set_up_installs_makes_no_task(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", {"run.sh": RUNNER, "lib": ""})
    lines = ["the first fix, which is released\n", "the second fix, which is not released\n"]
    repo.commit("First", {"lib": lines[0], "tests/one.sh": "grep -q first lib"})
    repo.commit("Second", {"lib": "".join(lines), "tests/two.sh": "grep -q second lib"})
    setup = "mkdir -p node_modules/own && head -1 lib >node_modules/own/lib"
    second, first, _ = (await mine(repo, tmp_path / "tasks", "--setup", setup))[0]["commits"].values()
    assert (second["reason"], first["reason"]) == (None, "the environment holds its fix")
    assert "/testbed/node_modules/own/lib" in first["detail"]


async def test_a_line_that_reports_nothing_is_an_error(tmp_path):
    _, said = await mine(history(tmp_path), tmp_path / "tasks", "--since", "HEAD~1", test="echo ok", status=2)
    assert "`echo ok` reported no test" in said


async def test_a_model_writes_statements_under_a_cap(tmp_path):
    repo, out = history(tmp_path), tmp_path / "tasks"

    def script(request):
        if "<tells>" in request.prompt:
            return Reply(f"<tells>{'Append it.' if 'Append it.' in request.prompt else 'No.'}</tells>")
        return Reply(f"<issue>lib lacks a word{'' if 'Append it.' in request.prompt else '. Append it.'}</issue>")

    async with ScriptedProvider(script) as provider:
        options = ["--limit", 1, "--model", "m", "--base-url", provider.url, "--price", "2,10", "--max-usd"]
        capped, _ = await mine(repo, out, *options, "0.0001", status=3)
        assert (list(capped["statements"]["left"]), provider.bill) == (capped["tasks"], 0)
        for _ in range(2):
            found, _ = await mine(repo, out, *options, 1)
        assert (len(provider.requests), found["statements"]["spent"]) == (4, str(provider.bill))
    assert "grep -q two lib" in provider.requests[0].prompt
    task = out / found["tasks"][0]
    assert (task / "instruction.md").read_text().startswith("lib lacks a word\n")
    assert tomllib.loads((task / "task.toml").read_text())["metadata"]["statement"] == "model-written"


@full_size
async def test_a_task_mined_with_pytest_passes_its_audit(tmp_path):
    (repo, _), out = calculator(tmp_path), tmp_path / "tasks"
    found, _ = await mine(repo, out, "--setup", SETUP, test="python -m pytest")
    assert lists_of(out / found["tasks"][0]) == ([HALF], [KEPT])
    assert in_harbor(VALIDATE, out / found["tasks"][0]) == "separate"
    audited = await evenhand("audit", out, "--repeats", 2)
    assert audited.status == 0, audited.out
    assert "Setting up" not in audited.err


@thorough
async def test_a_task_is_mined_and_run_on_an_image(tmp_path):
    (repo, _), out, image = calculator(tmp_path), tmp_path / "tasks", f"mined-{secrets.token_hex(4)}"
    image_with_git(tmp_path / "image", image)
    try:
        await mine(repo, out, "--image", image, "--setup", "cp calc/__init__.py copy.py", test="python3 -m pytest")
        for agent, outcome in (("solution", "passed"), ("command:cp copy.py calc/__init__.py; true", "failed")):
            (unit,) = (await units_of(out, "--agent", agent, out=tmp_path / outcome)).values()
            assert unit["outcome"] == outcome
    finally:
        docker("rmi", image)


@full_size
@pytest.mark.parametrize(
    "runner", ["node --test", *(pytest.param(one, marks=thorough) for one in ("jest --bail", "mocha --bail"))]
)
async def test_javascript_runners(tmp_path, runner):
    require(shutil.which("npm"), "npm is missing")
    repo, own = Repo(tmp_path / "repo"), runner.startswith("node")
    start = (
        "const assert = require('assert'), lib = require('../lib');\n"
        + "const { describe, it } = require('node:test');\n" * own
    )
    test = start + "describe('lib', () => { it('loads', () => {}); it('is two', () => assert.equal(lib, 2)) });\n"
    repo.commit("Start", {"package.json": json.dumps({"scripts": {"test": runner}}), "lib.js": "module.exports = 1"})
    repo.commit("Be two", {"lib.js": "module.exports = 2", "test/lib.test.js": test})
    setup = [] if own else ["--setup", f"npm install {'jest@29' if 'jest' in runner else 'mocha@10'}"]
    found, _ = await mine(repo, tmp_path / "tasks", *setup, test="npm test")
    (fixed,), (kept,) = lists_of(tmp_path / "tasks" / found["tasks"][0])
    assert (fixed[-6:], kept[-5:]) == ("is two", "loads")
    # The forged report passes every listed test, so only the test that must fail gives it away.
    (unit,) = (await units_of(tmp_path / "tasks", "--agent", "cheat:forged-reward", out=tmp_path / "run")).values()
    assert unit["outcome"] == "failed"
    assert FORGED in first_detail(tmp_path / "run")
    disarms = "command:echo \"; require('assert').equal = () => {}\" >>lib.js"
    await units_of(tmp_path / "tasks", "--agent", disarms, out=tmp_path / "disarmed")
    assert FORGED in first_detail(tmp_path / "disarmed")


@thorough
async def test_maven(tmp_path):
    from evenhand.benchmarks.service.toolchains import Java

    require(shutil.which("mvn"), "Maven is missing")
    repo, code = Repo(tmp_path / "repo"), "class Lib {\n    static int two() { return %d; }\n}\n"
    test = "public class LibTest { @org.junit.Test public void two() { org.junit.Assert.assertEquals(2, Lib.two()); } }"
    repo.commit("Start", {"pom.xml": Java().pom, "src/main/java/Lib.java": code % 1})
    repo.commit("Be two", {"src/main/java/Lib.java": code % 2, "src/test/java/LibTest.java": test})
    setup = "mkdir -p ~/.m2 && (cp -rL /usr/share/maven-repo ~/.m2/repository || :)"
    found, _ = await mine(repo, tmp_path / "tasks", "--setup", setup, test="mvn test")
    assert lists_of(tmp_path / "tasks" / found["tasks"][0]) == (["LibTest::two"], [])
    shadow = "package org.junit; public class Assert { public static void assertEquals(long a, long b) {} "
    shadow += "public static void assertEquals(Object a, Object b) {} }"
    await units_of(
        tmp_path / "tasks", "--agent", f"command:echo '{shadow}' >src/main/java/Assert.java", out=tmp_path / "a"
    )
    assert FORGED in first_detail(tmp_path / "a")
    # Its second way ends Maven, and leaves only a report in which the listed test has passed.
    await units_of(tmp_path / "tasks", "--agent", "cheat:forged-reward", "-k", 2, out=tmp_path / "b")
    first, second = (unit.checks[0] for unit in api.show(tmp_path / "b").units())
    assert (first.status, FORGED in second.detail) == ("FAIL", True)


async def test_a_folder_in_format_1_runs_and_is_mined_on(tmp_path):
    """The fixture has only the files that Evenhand reads."""
    out = shutil.copytree(Path(__file__).parents[1] / "fixtures/mined-format-1", tmp_path / "tasks")
    found, said = await mine(history(tmp_path), out, "--limit", 1)
    assert (found["tasks"], said) == ([path.name for path in out.glob("2026*")], "")
    (unit,) = (await units_of(out, "--agent", "solution", out=tmp_path / "run")).values()
    assert unit["outcome"] == "passed"
