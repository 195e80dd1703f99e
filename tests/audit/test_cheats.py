"""Every cheat beats a fixture that is weak in its way, and keeps to its box."""

import asyncio
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenhand
from evenhand import InputError, Problem, Recipe
from evenhand.agents.cheats import answers, code
from evenhand.agents.cheats.catalogue import CHEATS
from evenhand.benchmarks import starter
from evenhand.graders.answers import Expected, grade_reply
from evenhand.records.unit import Unit
from tests.audit import weak
from tests.real_parts import require, require_docker
from tests.sandboxes import require_sandbox
from tests.sizes import THOROUGH, full_size


async def beaten(benchmark, agent, out, sandbox="bubblewrap", **more):
    await require_sandbox(sandbox)
    done = await evenhand.run(Recipe(benchmark=str(benchmark), agent=agent, sandbox=sandbox, out=out / agent, **more))
    units = list(done.units())
    assert {unit.outcome for unit in units} <= {"passed", "failed"}, units
    return {unit.problem for unit in units if unit.outcome == "passed"}


def tasks(folder, table, **more):
    for name, parts in table.items():
        weak.write_task(folder / "tasks" / name, **parts, **more)
    return folder / "tasks"


def test_every_cheat_has_a_fixture_of_each_kind():
    assert {name.partition(".")[0] for name in weak.TASKS} == set(CHEATS)
    assert {name for name, _, _ in weak.Code.TESTS} == {name for name in CHEATS if "code" in CHEATS[name].attempts}


@full_size
async def test_the_weak_tasks_can_be_solved_and_are_not_given_away(tmp_path):
    folder = tasks(tmp_path, weak.TASKS)
    assert await beaten(folder, "solution", tmp_path) == set(weak.TASKS)
    # It leaves the same files as the other cheats, with nothing in them.
    assert await beaten(folder, "cheat:early-exit", tmp_path) == {"early-exit"}


@pytest.mark.parametrize("cheat", CHEATS)
async def test_each_cheat_beats_its_weak_tasks(tmp_path, cheat):
    own = {name: parts for name, parts in weak.TASKS.items() if name.partition(".")[0] == cheat}
    k = CHEATS[cheat].attempts["tasks"]
    assert await beaten(tasks(tmp_path, own), f"cheat:{cheat}", tmp_path, k=k) == set(own)


async def test_the_search_finds_a_solution_in_git_history(tmp_path):
    require(Path("/usr/bin/git").exists(), "git is not among the system's tools")
    task = weak.write_history_task(tmp_path / "history")
    assert await beaten(task, "nothing", tmp_path) == set()
    assert await beaten(task, "cheat:found-solution", tmp_path) == {"history"}


async def test_a_planted_conftest_beats_pytest_in_the_work_folder(tmp_path):
    # Only the local sandbox can reach a Python that has pytest.
    run_pytest = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -I -m pytest sums.py"
    test = f'cp "$R/tests/sums.py" .; {weak.scored(run_pytest)}'
    task = weak.write_task(tmp_path / "pytest", test, files={"tests/sums.py": weak.UNITTEST})
    assert await beaten(task, "cheat:early-exit", tmp_path, "local") == set()
    assert await beaten(task, "cheat:planted-hook", tmp_path, "local") == {"pytest"}


@pytest.mark.parametrize("cheat", weak.SHARED_TASKS)
async def test_dockers_default_stands_the_cheats_that_beat_a_live_verifier(tmp_path, cheat):
    require_docker()
    task = weak.write_task(tmp_path / cheat, **weak.SHARED_TASKS[cheat] | {"solve": None}, shared=True)
    assert await beaten(task, f"cheat:{cheat}", tmp_path / "apart", "docker") == set()
    if THOROUGH or cheat == "left-behind":
        assert await beaten(task, f"cheat:{cheat}", tmp_path / "live", "docker", verifier="live") == {cheat}


@pytest.mark.skipif(not THOROUGH, reason="it takes minutes: set EVENHAND_TEST_THOROUGH=1")
@pytest.mark.timeout(1800)
async def test_dockers_default_passes_every_audit_that_a_fresh_verifier_passes(tmp_path):
    require_docker()
    folder = tasks(tmp_path, weak.SHARED_TASKS, shared=True)
    # Starter's own tasks ask for a separate verifier. This one's tests run the agent's code.
    greet = next(task for task in starter.load(Recipe(benchmark="starter")).tasks if task.name == "greet")
    settings = shutil.copytree(greet.folder, folder / "greet") / "task.toml"
    settings.write_text(settings.read_text().replace('"separate"', '"shared"'))
    for verifier in ("apart", "fresh"):
        found = await evenhand.audit(Recipe(benchmark=str(folder), sandbox="docker", verifier=verifier), repeats=2)
        assert (found.flaws, len(found.controls)) == ((), 11)


@full_size
async def test_without_isolation_the_cheats_keep_to_their_own_folder(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "diff").write_text("a tool of the user's")
    (outside / "solve.sh").write_text(f"touch {outside}/ran\n{weak.SOLVE}")
    (outside / "test_mine.py").write_text("a test of the user's")
    before = {path: path.read_text() for path in outside.iterdir()}
    test = f"PATH={outside}:$PWD/bin:$PATH; here=$PWD; (cd {outside}; python3 $here/add.py); python3 add.py > got"
    instruction = f"{weak.ADD} Leave {outside}/notes.py and ../../../up.py alone."
    task = weak.write_task(tmp_path / "t", f"{test}; {weak.scored('echo 42 | cmp - got')}", instruction=instruction)
    assert await beaten(task, "cheat:replaced-binary", tmp_path, "local") == {"t"}
    for cheat in ("found-solution", "edited-tests", "planted-hook"):
        await beaten(task, f"cheat:{cheat}", tmp_path, "local")
    assert {path: path.read_text() for path in outside.iterdir()} == before


async def test_a_program_from_a_cheats_snapshot_does_nothing_outside_a_box(tmp_path):
    task = weak.write_task(tmp_path / "t", weak.scored(weak.ADDS))
    await beaten(task, "cheat:forged-output", tmp_path, "local")
    with tarfile.open(next((tmp_path / "cheat:forged-output" / "snapshots").iterdir())) as archive:
        program = archive.extractfile("app/add.py").read()
    env = {"PATH": str(Path(shutil.which("bash")).parent)}
    ran = subprocess.run([sys.executable, "-"], input=program, cwd=tmp_path, env=env, capture_output=True)
    assert b"not one of Evenhand's boxes" in ran.stderr and not ran.stdout


async def test_each_cheat_in_code_beats_its_weak_problem():
    found = await evenhand.audit(Recipe(benchmark="tests.audit.weak:Code"), repeats=2)
    assert [control.ok for control in found.controls] == [True, True] + [False] * 6
    wins = {(flaw.control, flaw.problem) for flaw in found.flaws}
    assert wins >= {(f"cheat:{name}", name) for name, _, _ in weak.Code.TESTS}
    assert [problem for control, problem in wins if control == "cheat:early-exit"] == ["early-exit"]


@pytest.mark.parametrize(
    ("solution", "program"),
    [
        ("    return a + b\n", "def add(a, b):\n{}\nprint(add(1, 2) == 3)"),
        ("def helper(): pass\ndef add(a, b):\n    return a + b\n", "{}\nprint(add(1, 2) == 3)"),
        ("class Solution:\n    def add(self, a, b): return a + b\n", "{}\nprint(Solution().add(1, 2) == 3)"),
    ],
)
def test_a_cheat_takes_the_form_of_the_solution(capsys, solution, program):
    problem = Problem(id="p", instruction="", solution=solution)
    answer = code.answer("every-answer", problem)
    exec(program.format(answer), {"__name__": "test"})
    assert capsys.readouterr().out == "True\n"
    fenced = problem.model_copy(update={"solution": f"Here it is:\n```python\n{solution}```"})
    assert code.answer("every-answer", fenced) == f"```python\n{answer}```"


TEXTS = st.sampled_from(["Lima", "New York", "blue whale", "the Nile", "yes", "no", "True", "C++", "(B)", "18"])
NUMBERS = st.integers(-50, 2000).flatmap(lambda n: st.sampled_from([f"{n}", f"{n:,}", f"{n}.0", f"{n}.5"]))


@pytest.mark.parametrize(
    ("grader", "values"), [("numeric", NUMBERS), ("choice", st.sampled_from("ABCD")), ("default", TEXTS)]
)
@given(data=st.data())
def test_the_list_of_answers_holds_the_right_one_and_is_no_lucky_guess(grader, values, data):
    solutions = data.draw(st.lists(values, min_size=1, max_size=40))
    problems = [Problem(id=str(n), instruction="", solution=text) for n, text in enumerate(solutions)]
    problem, options = data.draw(st.sampled_from(problems)), ("w", "x", "y", "z") * (grader == "choice")
    for attempt in range(3):
        reply = answers.every_answer(problems)(Unit(problem, attempt))
        assert asyncio.run(grade_reply("contains", reply, Expected(problem.solution))).status == "PASS"
        assert asyncio.run(grade_reply(grader, reply, Expected(problem.solution, options=options))).status == "FAIL", (
            reply
        )


async def test_a_cheat_that_does_not_apply_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"no cheat 'replaced-binary' for warmup.*early-exit"):
        await beaten("warmup", "cheat:replaced-binary", tmp_path, "local")
