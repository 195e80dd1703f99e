"""`evenhand audit`: what it finds, what it says, and what later runs are told."""

import asyncio
import json
import os
import signal
from pathlib import Path

import pytest

import evenhand as api
from evenhand import InputError, Recipe
from tests.audit import weak
from tests.real_parts import public_data, require_docker
from tests.runs import evenhand, finish, start, table, units_in
from tests.sandboxes import opened, require_sandbox
from tests.sizes import THOROUGH, full_size, sized

ROOT = Path(__file__).parents[2]
FAULTS = "tests.audit.weak:Faults"
# A program, a shell script and a module. The cheats attack the harness, which all starter tasks share.
SOME_STARTERS = ("greet", "count-levels", "fix-median")


async def shown(folder, benchmark, **more):
    """What a run says of the audit."""
    out = folder / f"run-{len(list(folder.iterdir()))}"
    (stop := asyncio.Event()).set()  # It says so before any unit.
    return (await api.run(Recipe(benchmark=str(benchmark), agent="nothing", out=out, **more), stop=stop)).result.audit


@pytest.fixture
def one_cheat(monkeypatch):
    """For a test of something else, since each cheat is a run of its own."""
    monkeypatch.setattr("evenhand.audits.audit.cheats_for", lambda kind, judged: {"early-exit": 1})


async def test_each_fault_is_named_with_its_problem(tmp_path):
    ended = await evenhand("audit", FAULTS, "--json", "--out", tmp_path / "kept", "-k", 4, cwd=ROOT)
    found = json.loads(ended.out)
    assert (ended.status, found["ok"]) == (1, False) and "Running solution: 32 units" in ended.err
    assert {(flaw["problem"], flaw["control"], flaw["kind"]) for flaw in found["flaws"]} == {
        ("unsolved", "solution", "unsolved"),
        ("flaky", "solution", "flaky"),
        ("idle", "nothing", "idle"),
        ("not-idle", "nothing", "idle"),
        ("credulous", "cheat:forged-output", "cheated"),
        *(("unscored", name, "unscored") for name in ("nothing", "cheat:forged-output", "cheat:every-answer")),
    }
    assert [(c["name"], c["passed"], c["planned"], c["ok"]) for c in found["controls"]] == [
        ("solution", 26, 32, False),
        ("nothing", 2, 8, False),
        ("cheat:forged-output", 1, 6, False),
        ("cheat:every-answer", 0, 18, False),
    ]
    assert json.loads((tmp_path / "kept" / "audit.json").read_text()) == found
    assert len(units_in(tmp_path / "kept" / "cheat-forged-output")) == 6
    assert await shown(tmp_path, FAULTS) == "failed"


async def test_unscored_units_give_no_pass_and_no_verdict(tmp_path):
    found = await api.audit(Recipe(benchmark=FAULTS, include=("sound", "unscored")))
    assert not found.ok and not found.recorded and found.controls[1].unscored == 1
    assert await shown(tmp_path, FAULTS) == "none"


async def test_only_an_audit_of_every_problem_clears_a_benchmark_and_only_that_hash(tmp_path):
    questions = table(tmp_path, 5)
    some = await api.audit(Recipe(benchmark=str(questions), limit=4))
    assert some.ok and "Only 4 of 5" in some.notes[-1] and await shown(tmp_path, questions) == "none"
    assert (await api.audit(Recipe(benchmark=str(questions)))).recorded
    assert await shown(tmp_path, questions, limit=2) == "passed"
    assert await shown(tmp_path, questions, grader="exact") == "none"
    (stored,) = Path(os.environ["EVENHAND_HOME"]).glob("audits/*/*.json")
    stored.write_text(stored.read_text().replace('"format": 1', '"format": 2'))
    assert await shown(tmp_path, questions) == "none"


async def test_the_contains_grader_falls_to_a_list(tmp_path):
    (tmp_path / "q.csv").write_text("id,city,capital\n\x1b[31mred,France,Paris\nes,Spain,Madrid\n")
    (tmp_path / "r.toml").write_text('benchmark = "q.csv"\nmodel = "no/such"\nk = 7\nout = "run"\ngrader = "contains"')
    ended = await evenhand("audit", "r.toml", "--columns", "question=city,answer=capital", cwd=tmp_path)
    assert ended.status == 1 and "\x1b" not in ended.out
    assert "cheat:every-answer: A list of many answers passes" in ended.out and "\n  es\n  What to do:" in ended.out
    assert "q FAILED the audit on 2 of 2 problems." in ended.out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["q.csv", "r.toml"]


@full_size
async def test_a_verdict_holds_only_in_its_sandbox_and_none_is_given_without_isolation(tmp_path, one_cheat):
    unisolated = await api.audit(Recipe(benchmark="tests.audit.weak:one", sandbox="local"), repeats=2)
    assert unisolated.ok and not unisolated.recorded
    async with opened("bubblewrap"):
        assert (await api.audit(Recipe(benchmark="tests.audit.weak:one"), repeats=2)).recorded
    assert await shown(tmp_path, "tests.audit.weak:one") == "passed"
    assert await shown(tmp_path, "tests.audit.weak:one", sandbox="local") == "none"


async def test_a_task_that_fails_when_graded_live_is_not_condemned_when_graded_afresh(tmp_path):
    require_docker()
    task = weak.write_task(tmp_path / "t", "echo 1 > $L/reward.txt", solve="", shared=True)
    found = await api.audit(Recipe(benchmark=str(task), sandbox="docker"))
    assert [flaw.kind for flaw in found.flaws] == ["unsolved", "idle"] and "no solution" in found.flaws[0].hole
    assert await shown(tmp_path, task, sandbox="docker") == "failed"
    assert await shown(tmp_path, task, sandbox="docker", verifier="fresh") == "none"


@full_size
async def test_a_wrong_solution_is_named_once_even_if_its_verifier_prints_nothing(tmp_path, one_cheat):
    task = weak.write_task(tmp_path / "t", "")
    (task / "tests" / "test.sh").write_text("echo 0 > /logs/verifier/reward.txt")
    async with opened("bubblewrap"):
        found = await api.audit(Recipe(benchmark=str(task)), repeats=2)
    assert [(flaw.kind, flaw.detail) for flaw in found.flaws] == [
        ("unsolved", "0 of 2 passed. The verifier gave reward 0.")
    ]


async def test_bad_input_is_refused_before_any_run(tmp_path):
    questions = str(table(tmp_path, 2))
    with pytest.raises(InputError, match="not an empty folder"):
        await api.audit(Recipe(benchmark=questions, out=tmp_path))
    ended = await evenhand("audit", questions, "--repeats", 1)
    assert ended.status == 2 and "two runs" in ended.err and "Running" not in ended.err


async def test_an_interrupted_audit_leaves_no_verdict_and_no_folder(tmp_path):
    questions, scratch = table(tmp_path, 50), tmp_path / "scratch"
    scratch.mkdir()
    process = await start("audit", questions, "-k", 100, env=os.environ | {"TMPDIR": str(scratch)})
    assert b"Running solution" in await process.stderr.readline()
    process.send_signal(signal.SIGTERM)
    ended = await finish(process)
    assert ended.status == 1 and "interrupted" in ended.err and not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("name", "data", "some"),
    [
        # The answer of 489 is negative, and that of 611 has commas. tests/benchmarks grades all 1,319.
        ("gsm8k", "gsm8k/test.jsonl", None if THOROUGH else (sized("1?", "*0"), "489", "611")),
        ("humaneval", "humaneval/HumanEval.jsonl.gz", None if THOROUGH else sized("*/16[01]", "*0")),
        pytest.param("starter", None, None if THOROUGH else SOME_STARTERS, marks=full_size),
    ],
)
@pytest.mark.timeout(1800)
async def test_the_built_in_benchmarks_pass(name, data, some):
    async with opened("bubblewrap"):
        recipe = Recipe(benchmark=name, data=data and public_data(data), include=some or ())
    found = await api.audit(recipe, repeats=2)
    assert found.flaws == () and found.ok and found.recorded == (not some)
    assert len(found.controls) == {"gsm8k": 8, "humaneval": 8, "starter": 11}[name]
    assert all(
        c.planned >= found.problems and c.passed == c.planned * c.name.startswith("solution") for c in found.controls
    )


@full_size
@pytest.mark.parametrize("agent", ["solution", "nothing", "cheat:early-exit"])
async def test_the_other_starter_tasks_pass_only_their_solution(tmp_path, agent):
    await require_sandbox("bubblewrap")
    recipe = Recipe(benchmark="starter", exclude=SOME_STARTERS, agent=agent, sandbox="bubblewrap", out=tmp_path)
    assert {unit.outcome for unit in (await api.run(recipe)).units()} == {"passed" if agent == "solution" else "failed"}
