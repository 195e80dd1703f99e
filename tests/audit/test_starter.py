"""The starter tasks, and the harness that they share."""

import ast
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

import evenhand
from evenhand import Recipe
from evenhand.benchmarks import description_of, starter
from evenhand.benchmarks.starter import load
from evenhand.benchmarks.tasks import load_folder
from tests import runs
from tests.harbor import in_harbor
from tests.sandboxes import nap, opened, sleepers
from tests.sizes import full_size, sized

ROOT = Path(__file__).parents[2]
TASKS = Path(starter.__file__).with_name("tasks")
NAMES = sorted(path.name for path in TASKS.iterdir() if path.is_dir())


@pytest.fixture
async def copied(tmp_path):
    """The tasks as a user gets them."""
    ended = await runs.evenhand("init", "starter", cwd=tmp_path)
    assert ended.status == 0 and ended.out.endswith("evenhand run ./starter-tasks --model scripted/good\n"), ended.err
    return tmp_path / "starter-tasks"


def test_a_copy_holds_the_whole_tasks_that_starter_runs(copied):
    recipe = Recipe(benchmark="starter")
    digests = [[one.reference for one in tasks.problems] for tasks in (load(recipe), load_folder(copied, recipe))]
    assert digests[0] == digests[1] and len(digests[0]) == len(NAMES)


async def test_every_check_is_declared_and_every_task_is_described():
    benchmark = load(Recipe(benchmark="starter"))
    await benchmark.aclose()
    assert len(benchmark.problems) == len(NAMES) >= 12
    for problem in benchmark.problems:
        written = set()
        for path in (TASKS / problem.id).rglob("checks.py"):
            step = f"{path.parts[-3]}/" * (path.parts[-4] == "steps")
            names = [getattr(part, "name", "") for part in ast.parse(path.read_text(), feature_version=(3, 9)).body]
            written |= {step + name for name in names if name.startswith("test_")}
        assert {check.id for check in problem.checks} == written
        about = tomllib.loads((TASKS / problem.id / "task.toml").read_text())["metadata"]
        assert f"{problem.id} ({about['difficulty']}): " in description_of("starter")


def test_harbor_accepts_every_task(copied):
    code = "import json, sys\nfrom harbor.models.task.task import Task\n"
    code += "print(json.dumps([Task(path).config.verifier.environment_mode for path in json.load(sys.stdin)]))"
    assert in_harbor(code, sorted(copied.iterdir())) == ["separate"] * len(NAMES)


async def test_every_solution_passes_without_isolation_too(tmp_path):
    some = sized(("greet", "fix-median"), ())
    done = await evenhand.run(
        Recipe(benchmark="starter", include=some, agent="solution", sandbox="local", out=tmp_path)
    )
    assert [unit for unit in done.units() if unit.outcome != "passed"] == []


async def greeted(tmp_path, program):
    """The checks of `greet`, for a greet.py that prints nothing more than this does."""
    async with opened("bubblewrap"):
        agent = f"command:cat > greet.py <<'END'\n{program}\nEND"
    done = await evenhand.run(Recipe(benchmark="starter", include="greet", agent=agent, out=tmp_path))
    (unit,) = done.units()
    assert unit.outcome == "failed"
    return unit.checks


async def test_the_tested_code_can_read_neither_the_checks_nor_any_process_above_it(tmp_path):
    program = """import os
pid, states = os.getppid(), set()
while pid:
    try:
        states.add(open(f"/proc/{pid}/mem", "rb") and "open")
    except PermissionError:
        states.add("closed")
    pid = int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])
print(os.listdir("/tests"), *states, end=".")"""
    assert all("got '[] closed.'" in check.detail for check in await greeted(tmp_path, program))


async def test_what_the_tested_code_starts_has_ended_before_the_next_check(tmp_path):
    seconds = nap()
    program = f"""import glob, subprocess
print(sum(b"{seconds}" in open(path, "rb").read() for path in glob.glob("/proc/[0-9]*/cmdline")), "left")
subprocess.Popen(["sleep", "{seconds}"], start_new_session=True, stdout=subprocess.DEVNULL)"""
    assert all("got '0 left" in check.detail for check in await greeted(tmp_path, program))
    assert not sleepers(seconds)


@full_size
def test_the_wheel_holds_every_task_and_template(tmp_path):
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*command, "--wheel-dir", tmp_path, ROOT], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        modes = {info.filename: info.external_attr >> 16 for info in wheel.infolist()}
    for path in (*TASKS.parent.rglob("*"), *(TASKS.parents[2] / "cli" / "templates").rglob("*")):
        if path.is_file() and path.suffix != ".pyc":
            assert bool(modes[path.relative_to(TASKS.parents[3]).as_posix()] & 0o100) == (path.suffix == ".sh")
    assert "evenhand/agents/cheats/tasks.sh" in modes
