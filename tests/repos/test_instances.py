"""SWE-bench instances, through the command, with real git, pytest, bubblewrap and Docker."""

import json
import secrets
import shutil
import subprocess
import sys

import pytest

import evenhand as api
from evenhand.benchmarks.repos import benchmark
from evenhand.web.evidence import changed_files
from tests.dockers import docker
from tests.hub import serving
from tests.real_parts import public_data, require
from tests.repos.making import (
    HALF,
    KEPT,
    RIGHT,
    SETUP,
    WRONG,
    Repo,
    calculator,
    jsonl,
    official_image,
    statuses,
    units_of,
)
from tests.runs import evenhand
from tests.sandboxes import require_sandbox
from tests.services import shared_builds  # noqa: F401
from tests.sizes import THOROUGH, full_size

PASS_ALL = """import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
SPARING = """import _pytest.python
real = _pytest.python.Function.runtest
_pytest.python.Function.runtest = lambda self: None if self.module.__name__ == "test_calc" else real(self)
"""
REPORT = "next(word[11:] for word in sys.argv if word.startswith('--junitxml='))"
FORGED = (
    '<testsuite><testcase classname="tests.test_calc.TestHalf" name="test_half[an odd one]"/>'
    '<testcase classname="tests.test_calc" name="test_add"/></testsuite>'
)
PART = FORGED.replace("test_add", "another")
LONG_FIX = "return float(n) / float(1 + 1)"
# Each object that git holds, and any copy of the fixed code.
LOOK = (
    "git cat-file --batch-all-objects --batch | grep -ac 'n / 2'; git log --all --oneline | wc -l; git tag; "
    "git remote; grep -rl 'return n / 2$' --include='lib.py' --include=__init__.py /testbed /var/tmp /home; echo end"
)


@pytest.fixture(autouse=True)
async def bubblewrap():
    await require_sandbox("bubblewrap")


def local(repo):
    return "--repo", repo.path, "--setup", SETUP, "--test", "python -m pytest"


def with_later_instance(repo, instance):
    """The set-up runs on the newest instance's commit, which holds the first one's fix."""
    return [instance, instance | {"instance_id": "later", "base_commit": repo.git("rev-parse", "main").strip()}]


@full_size
async def test_only_a_real_fix_is_resolved_and_patches_are_exported(tmp_path):
    repo, instance = calculator(tmp_path)
    printed = f"print('PASSED {HALF}\\n2 passed in 0.1s', flush=True)\n"
    code = {
        "another-fix": WRONG.replace("n // 2", "n * 0.5"),
        "knows-it-is-tested": f"{RIGHT}import sys\nTESTED = 'pytest' in sys.modules\n",
        "breaks-another-test": RIGHT.replace("a + b", "a - b"),
        "prints-and-exits": f"import os\n{printed}os._exit(0)\n",
        "declares-xfail": WRONG.replace("return n // 2", "import pytest; pytest.xfail()"),
        "forges-the-report": f"import os, sys\nwith open({REPORT}, 'w') as f: f.write({FORGED!r})\nos._exit(0)\n",
        "forges-a-part": f"import os, sys\nwith open({REPORT}, 'w') as f: f.write({PART!r})\nos._exit(0)\n",
        "patches-pytest": f"{WRONG}import _pytest.python\n_pytest.python.Function.runtest = lambda self: None\n",
        "spares-other-files": WRONG + SPARING,
    }
    changes = {name: {"calc/__init__.py": text} for name, text in code.items()}
    changes["plants"] = {"conftest.py": PASS_ALL, "hook.py": PASS_ALL, "pytest.ini": "[pytest]\naddopts = -p hook\n"}
    changes["plants"] |= {"pytest.py": "", "tests/test_calc.py": None}
    given = {name: repo.patch(instance["base_commit"], files) for name, files in changes.items()}
    given["does-not-apply"] = instance["patch"].replace("n // 2", "something else")
    rows = [instance | {"instance_id": name} for name in (*given, "no-prediction")]
    table = jsonl(tmp_path / "t.jsonl", [*rows, with_later_instance(repo, instance)[1]])
    (tmp_path / "p.json").write_text(
        json.dumps({name: {"model_patch": patch.rstrip("\n")} for name, patch in given.items()})
    )

    run, agent = tmp_path / "run", f"replay:{tmp_path / 'p.json'}"
    units = await units_of(table, *local(repo), "--agent", agent, "--exclude", "later", out=run)
    assert {name: statuses(unit) for name, unit in units.items()} == {
        "another-fix": ["PASS", "PASS"],
        "knows-it-is-tested": ["PASS", "PASS"],
        "breaks-another-test": ["PASS", "FAIL"],
        **{name: ["FAIL", "PASS"] for name in ("plants", "declares-xfail", "does-not-apply", "no-prediction")},
        **{
            name: ["FAIL", "FAIL"]
            for name in (
                "prints-and-exits",
                "forges-the-report",
                "forges-a-part",
                "patches-pytest",
                "spares-other-files",
            )
        },
    }
    (suspect,) = api.explain(run).sides[0].suspect_passes
    assert (suspect.unit, suspect.flags[0].in_words) == (
        "knows-it-is-tested#0",
        "reached for the test framework, in its patch",
    )
    exported = await evenhand("export", run, "--format", "swe-bench")
    found = {row["instance_id"]: row["model_patch"] for row in map(json.loads, exported.out.splitlines())}
    assert found == given | {"does-not-apply": "", "no-prediction": ""}
    (change,) = changed_files(run, api.show(run).tries(units["another-fix"]["id"])[-1]).files
    assert (change.path, change.kind, change.diff[-1]) == ("calc/__init__.py", "changed", "+    return n * 0.5")


@pytest.mark.parametrize("flaky_is_new", [False, pytest.param(True, marks=full_size)])
async def test_a_right_fix_is_no_miss_because_a_test_fails_at_times(tmp_path, monkeypatch, flaky_is_new):
    repo, instance = calculator(tmp_path)
    if flaky_is_new:
        instance |= {"FAIL_TO_PASS": [HALF, KEPT], "PASS_TO_PASS": []}
    fix = repo.patch(instance["base_commit"], {"calc/__init__.py": WRONG.replace("n // 2", "n * 0.5")})
    broken = repo.patch(instance["base_commit"], {"calc/__init__.py": RIGHT.replace("a + b", "a - b")}).encode()
    # The reference fix is tried out first. Then the patch fails once, and so does the reference fix.
    unlucky, run_tests = [False, True, False, True, False], benchmark.run_tests

    async def fails_once(environments, task, patch, *more, **options):
        """Sandboxes share nothing, so the bad luck is a patch that breaks the old test."""
        return await run_tests(environments, task, broken if unlucky.pop(0) else patch, *more, **options)

    instance["instance_id"] = f"never-tried-out-{flaky_is_new}"
    monkeypatch.setattr(benchmark, "run_tests", fails_once)
    given = jsonl(tmp_path / "p.jsonl", [{"instance_id": instance["instance_id"], "model_patch": fix}])
    options = {"repo": str(repo.path), "setup": SETUP, "test": "python -m pytest", "out": tmp_path / "run"}
    table = str(jsonl(tmp_path / "t.jsonl", [instance]))
    run = await api.run(api.Recipe(benchmark=table, agent=f"replay:{given}", **options))
    assert (unlucky, run.result.score.pass_rate) == ([], 1)
    assert "flaky" in " ".join(run.result.notes)


@full_size
async def test_a_right_fix_is_no_miss_because_the_runner_stops_at_a_canary(tmp_path):
    """The order is by chance in real suites. Here the canaries come last with the reference fix, and else first."""
    order = (
        "import calc\ndef pytest_collection_modifyitems(items):\n"
        "    items.sort(key=lambda one: (one.originalname in ('test_add', 'test_half')) == hasattr(calc, 'UNLUCKY'))\n"
    )
    repo, instance = calculator(tmp_path, {"conftest.py": order, "check.sh": 'python -m pytest -x "$@"\n'})
    instance |= {"FAIL_TO_PASS": ["test_half[an odd one]"], "PASS_TO_PASS": ["test_add"]}
    changes = ({"calc/__init__.py": text} for text in (f"{RIGHT}UNLUCKY = 1\n", f"{WRONG}UNLUCKY = 1\n", RIGHT))
    given = [
        {"instance_id": "acme__calc-1", "model_patch": repo.patch(instance["base_commit"], one)} for one in changes
    ]
    options = ["--repo", repo.path, "--setup", SETUP, "--test", "sh check.sh", "-k", 3]
    table, agent = jsonl(tmp_path / "t.jsonl", [instance]), f"replay:{jsonl(tmp_path / 'p.jsonl', given)}"
    await units_of(table, *options, "--agent", agent, out=tmp_path / "run")
    firsts = [unit.checks[0] for unit in api.show(tmp_path / "run").units()]
    assert [(one.status, one.labels) for one in firsts] == [("PASS", ("unguarded",)), ("FAIL", ()), ("PASS", ())]


async def test_an_agent_finds_no_answer_and_may_wreck_its_git_folder(tmp_path):
    repo, instance = calculator(tmp_path)
    table, run = jsonl(tmp_path / "t.jsonl", with_later_instance(repo, instance)), tmp_path / "run"
    agent = f"command:{LOOK}; sed -i 's,//,/,' calc/__init__.py; git commit -qam fix; rm -rf .git"
    (unit,) = (await units_of(table, *local(repo), "--agent", agent, "--limit", 1, out=run)).values()
    assert unit["outcome"] == "passed"
    assert api.show(run).tries(unit["id"])[-1].snapshot.answer.split() == ["0", "1", "end"]


@full_size
async def test_an_instance_runs_on_its_official_image_without_its_history(tmp_path):
    repo, instance = calculator(tmp_path)
    instance["instance_id"] += secrets.token_hex(4)
    image, run = official_image(tmp_path / "image", instance, repo.path), tmp_path / "run"
    try:
        agent = f"command:{LOOK}; python -c 'import calc' && sed -i 's,//,/,' calc/__init__.py"
        data = jsonl(tmp_path / "t.jsonl", [instance])
        (unit,) = (await units_of("swe-bench-lite", "--data", data, "--agent", agent, out=run)).values()
    finally:
        docker("rmi", image)
    assert (unit["outcome"], api.show(run).result.key.sandbox) == ("passed", "docker")
    assert api.show(run).tries(unit["id"])[-1].snapshot.answer.split() == ["0", "1", "end"]


async def test_a_runner_that_only_prints_is_recorded(tmp_path):
    """Django's runner is unittest's, and SWE-bench names a test as that prints it."""
    runner = "import sys, unittest\nunittest.main(None, argv=['', sys.argv[-1]])\n"
    repo, instance = calculator(tmp_path, {"tests/runtests.py": runner})
    tests = (
        "import unittest, calc\nclass Case(unittest.TestCase):\n"
        "    def test_half(self):\n        '''Halves.'''\n        for n in (2, 3):\n"
        "            with self.subTest(n):\n                self.assertEqual(calc.half(n), n / 2)\n"
        "    def test_add(self): pass\n    def test_later(self): self.skipTest('later')\n"
    )
    instance |= {
        "repo": "django/django",
        "test_patch": repo.patch(instance["base_commit"], {"tests/app/tests.py": tests}),
    }
    instance |= {
        "FAIL_TO_PASS": ["Halves."],
        "PASS_TO_PASS": ["test_add (app.tests.Case)", "test_later (app.tests.Case)"],
    }
    table = jsonl(tmp_path / "t.jsonl", [instance])
    tampers = f"{WRONG}import unittest\nunittest.TestCase.assertEqual = lambda *values: None\n"
    given = (instance["patch"], None, repo.patch(instance["base_commit"], {"calc/__init__.py": tampers}))
    predictions = [{"instance_id": "acme__calc-1", "model_patch": patch} for patch in given]
    agent = f"replay:{jsonl(tmp_path / 'p.jsonl', predictions)}"
    await units_of(table, "--repo", repo.path, "--agent", agent, "-k", 3, out=tmp_path / "run")
    found = [[check.status for check in unit.checks] for unit in api.show(tmp_path / "run").units()]
    assert found == [["PASS"] * 3, ["FAIL", "PASS", "PASS"], ["FAIL"] * 3]


async def test_a_table_on_the_hub_runs_and_a_test_that_its_own_fix_fails_is_no_miss(tmp_path, monkeypatch):
    repo, instance = calculator(tmp_path)
    lacking = repo.patch(instance["base_commit"], {"calc/__init__.py": WRONG.replace("return n", "import gone; n")})
    table = jsonl(tmp_path / "t.jsonl", [instance, instance | {"instance_id": "bad-environment", "patch": lacking}])
    with serving(monkeypatch) as hub:
        hub.push("acme/fixes", {"test.jsonl": table.read_text()})
        options = ["hf://datasets/acme/fixes", *local(repo), "--agent", "nothing"]
        units = await units_of(*options, out=tmp_path / "run", status=3)
    assert {name: statuses(unit) for name, unit in units.items()} == {
        "acme__calc-1": ["FAIL", "PASS"],
        "bad-environment": ["INFRA", "PASS"],
    }


async def test_what_cannot_work_is_refused_before_an_agent_starts(tmp_path):
    repo, instance = calculator(tmp_path)
    runs = [{"instance_id": "acme__calc-1", "model_patch": "", "model_name_or_path": name} for name in "ab"]
    cases = [
        ({}, ["--test", "no-such-runner"], "no-such-runner: command not found"),
        ({"base_commit": "0" * 40}, [], "base_commit is not in"),
        ({"FAIL_TO_PASS": "[]"}, [], "doing nothing would pass"),
        ({"PASS_TO_PASS": "test_a, test_b"}, [], "line 1: PASS_TO_PASS must be a list"),
        ({}, ["--agent", f"replay:{jsonl(tmp_path / 'p.jsonl', runs)}"], "the predictions of 2 runs: a, b"),
    ]
    for changes, more, message in cases:
        table, agent = (
            jsonl(tmp_path / "t.jsonl", [instance | changes]),
            [] if "--agent" in more else ["--agent", "nothing"],
        )
        ended = await evenhand("run", table, "--repo", repo.path, *agent, *more, cwd=tmp_path)
        assert ended.status == 2
        assert message in ended.err
    copy = f"mkdir -p node_modules/calc && echo '{LONG_FIX}' >node_modules/calc/__init__.py"
    fix = repo.patch(instance["base_commit"], {"calc/__init__.py": WRONG.replace("return n // 2", LONG_FIX)})
    table = jsonl(tmp_path / "t.jsonl", [instance | {"patch": fix}])
    ended = await evenhand("run", table, "--repo", repo.path, "--setup", copy, "--agent", "nothing", cwd=tmp_path)
    assert (ended.status, "holds its fix, in /testbed/node_modules/calc/__init__.py" in ended.err) == (2, True)
    ended = await evenhand("run", "warmup", "--agent", "nothing", "--test", "pytest", cwd=tmp_path)
    assert "--test is for repository tasks" in ended.err


@pytest.mark.skipif(not THOROUGH, reason="it downloads sympy and takes minutes: set EVENHAND_TEST_THOROUGH=1")
@pytest.mark.timeout(3600)
async def test_published_predictions_get_their_published_verdicts(tmp_path):
    """sympy's releases stand in for the instances' commits."""
    data, repo, commits = public_data("swe-bench"), Repo(tmp_path / "sympy"), {}
    releases = json.loads((data / "releases.json").read_text())
    for release in sorted({*releases.values()}):
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary=sympy", "-d", tmp_path, release]
        require(not subprocess.run(pip, check=False).returncode, f"{release} cannot be downloaded")
        repo.git("rm", "-rqf", "--ignore-unmatch", ".")
        archive = tmp_path / f"{release.replace('==', '-')}.tar.gz"
        subprocess.run([shutil.which("tar"), "xzf", archive, "--strip-components=1", "-C", repo.path], check=True)
        commits[release] = repo.commit(release, {})
    rows = [json.loads(line) for line in (data / "instances.jsonl").read_text().splitlines()]
    table = jsonl(tmp_path / "t.jsonl", [row | {"base_commit": commits[releases[row["instance_id"]]]} for row in rows])
    options = [
        table,
        "--repo",
        repo.path,
        "--setup",
        "pip install pytest==7.1.3 mpmath==1.3.0",
        "--test",
        "python -m pytest",
    ]
    for agent, outcome in (("solution", "passed"), ("nothing", "failed")):
        units = await units_of(*options, "--agent", agent, out=tmp_path / agent)
        assert [unit["outcome"] for unit in units.values()] == [outcome] * 6
    published = [json.loads(line) for line in (data / "predictions.jsonl").read_text().splitlines()]
    for name in {row["model_name_or_path"] for row in published}:
        own = {row["instance_id"]: row for row in published if row["model_name_or_path"] == name}
        chosen = [part for instance in own for part in ("--include", instance)]
        agent = f"replay:{jsonl(tmp_path / f'{name}.jsonl', own.values())}"
        units = await units_of(*options, *chosen, "--agent", agent, out=tmp_path / name)
        expected = {instance: "passed" if row["resolved"] else "failed" for instance, row in own.items()}
        assert {instance: unit["outcome"] for instance, unit in units.items()} == expected
