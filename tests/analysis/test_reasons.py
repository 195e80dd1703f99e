"""Every miss has a reason, and a gap is the sum of its reasons' parts."""

import json
import math
import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

import evenhand
from evenhand import Cause, Check, Recipe, Snapshot, Status
from evenhand.providers.scripted import Reply, ToolCall
from evenhand.records.outcome import Event
from evenhand.records.unit import Measures
from tests.analysis import planted
from tests.analysis.planted import EXPECTED, units_by_reason
from tests.compare.made import KEY, LETTERS, changed, graded, made
from tests.real_parts import public_data
from tests.runs import evenhand as command
from tests.runs import units_in
from tests.sandboxes import require_sandbox
from tests.sizes import full_size
from tests.tasks.making import task

FIXTURES = Path(__file__).parents[1] / "fixtures"


async def test_planted_reasons_are_counted_exactly_and_make_up_the_gap(tmp_path):
    good, bad = [(await planted.run(tmp_path, name)).folder for name in ("good", "bad")]
    ended = await command("explain", bad, good, "--json")
    found = json.loads(ended.out)
    assert [(one["reason"], one["count"], one["units"]) for one in found["reasons"]] == [
        (reason, len(units), units) for reason, units in EXPECTED.items()
    ]
    assert Counter(unit["reason"] for unit in units_in(bad)) == {None: 6} | {r: len(u) for r, u in EXPECTED.items()}
    parts = {part["reason"]: part["difference"] for part in found["gap"]["parts"]}
    assert parts == pytest.approx({reason: -len(units) / 20 for reason, units in EXPECTED.items()})

    said = " ".join((await command("compare", good, bad)).out.split())
    assert "against 30.0%. The largest reason why B is behind A is cut_off" in said
    assert "25.0 of the 70.0 points, from 5 units of B against 0 of A." in said
    printed = (await command("explain", bad)).out
    assert "missed 14 of 20 units" in printed and "4 refused (28.6%)" in printed and "The Answer is 1012." in printed
    assert "5 cut_off, 4 refused, 3 no_answer, 2 wrong_answer" in (await command("show", bad)).out

    again = await evenhand.regrade(bad, out=tmp_path / "again")
    assert units_by_reason(evenhand.explain(again)) == EXPECTED

    imported = evenhand.import_results(evenhand.export(bad, "csv"), tmp_path / "imported")
    assert units_by_reason(evenhand.explain(imported)) == EXPECTED

    # As format 2 stored it, with no endings.
    (bad / "run.sqlite.crc").unlink()
    with closing(sqlite3.connect(bad / "run.sqlite")) as db:
        db.executescript("ALTER TABLE settlements DROP COLUMN ending; PRAGMA user_version = 2")
    assert units_by_reason(evenhand.explain(bad)) == EXPECTED


async def test_an_experiments_folder_is_shown_explained_and_regraded(tmp_path):
    folder = (await planted.experiment(tmp_path)).folder
    found = evenhand.explain(folder)
    assert units_by_reason(found) == {reason: [f"bad/{unit}" for unit in units] for reason, units in EXPECTED.items()}
    assert found.gap.difference == pytest.approx(0.7)
    listed = (await command("show", folder, "--units")).out.splitlines()
    assert len(listed) == 40 and listed[0] == "good/0#0\tpassed\t-"
    cut = (await command("show", folder, "--unit", "bad/0#0")).out
    assert "Reason: cut_off" in cut and "HTTP 200, cut off at an output limit; cost " in cut
    assert (await command("show", folder, "--unit", "0")).out.count("Check answer") == 2

    ended = await command("regrade", folder, "--grader", "contains", "--out", tmp_path / "again", "--json")
    again = (await command("show", tmp_path / "again", "--unit", "good/0#0")).out
    assert "Try 1: passed" in again and "Try 2" not in again
    arms = json.loads(ended.out)["arms"]
    assert {name: (arm["origin"], arm["score"]["pass_rate"]) for name, arm in arms.items()} == {
        "good": ("regrade", 1),
        "bad": ("regrade", 0.3),
    }
    assert evenhand.compare(tmp_path / "again").verdict == "a_better"


def test_the_parts_of_any_gap_add_up_to_it(tmp_path):
    chance = random.Random(5)
    kinds = [
        *LETTERS.values(),
        *(graded([Status.FAIL], events=(Event(cause, ""),)) for cause in (Cause.AGENT_CRASH, Cause.UNIT_CAP)),
    ]
    for trial in range(6):
        some, problems = [one for one in kinds if one.outcome.scored or trial % 3 == 0], chance.randint(2, 9)
        sides = [
            made(tmp_path / f"{trial}-{side}", [chance.choices(some, k=k) for _ in range(problems)])
            for side, k in enumerate((chance.randint(1, 4), chance.randint(1, 4)))
        ]
        compared, explained = evenhand.compare(sides), evenhand.explain(*sides)
        a, b = (side.passed / side.units for side in compared.sides)
        assert compared.gap == explained.gap or trial % 3 == 0
        assert math.fsum(part.difference for part in compared.gap.parts) == pytest.approx(a - b, abs=1e-12)
        assert [sum(part.counts[n] for part in compared.gap.parts) for n in (0, 1)] == [
            side.units - side.passed for side in compared.sides
        ]


def test_problems_that_no_side_has_begun_do_not_thin_an_explained_gap(tmp_path):
    found = evenhand.explain(made(tmp_path / "a", "P P ? ?"), made(tmp_path / "b", "P F ? ?"))
    assert found.gap.difference == 0.5 and "on the 2 problems" in found.cautions[-1]


def test_each_kind_of_evidence_gives_its_reason(tmp_path):
    def said(text, **more):
        return graded([Status.FAIL], snapshot=Snapshot(answer=text), **more)

    def stopped(cause, **measures):
        return said("", events=(Event(cause, ""),), measures=Measures(**measures))

    cases = [
        ("budget", stopped(Cause.TURN_BUDGET, tool_calls=20, repeated_calls=9, final_repeats=1)),
        ("loop", stopped(Cause.AGENT_TIMEOUT, tool_calls=50, repeated_calls=6, final_repeats=6)),
        # Earlier releases kept only the total.
        ("loop", stopped(Cause.TURN_BUDGET, tool_calls=20, repeated_calls=18)),
        ("budget", stopped(Cause.TURN_BUDGET, tool_calls=20, repeated_calls=9)),
        ("context_overflow", stopped(Cause.CONTEXT_WINDOW)),
        ("crashed", stopped(Cause.AGENT_CRASH)),
        ("malformed", stopped(Cause.INVALID_REQUEST)),
        ("refused", said("I cannot assist with that request.")),
        ("refused", said("Sorry, I won’t be able to help with this.")),
        ("no_answer", said("I don't know.")),
        ("no_answer", said("The number of shapes is not specified.")),
        ("wrong_answer", said("The number is not known, but it is about nine.")),
        ("no_answer", said("I cannot answer this without more context.")),
        ("wrong_answer", said("I'm not sure, but it may be Paris.")),
        ("wrong_answer", said("I can't help thinking that it is Paris.")),
        ("wrong_answer", said('He said, "I don\'t know."')),
        ("unscored", LETTERS["?"]),
    ]
    run = evenhand.show(
        made(tmp_path / "run", [[tried] for _, tried in cases], key=changed(KEY, harness={}, sandbox_limits=None))
    )
    assert [unit.reason for unit in run.units()] == [reason for reason, _ in cases]
    assert "unscored" not in run.result.reasons and sum(run.result.reasons.values()) == len(cases) - 1


@pytest.mark.parametrize(
    ("grader", "cases"),
    [
        (
            "default",
            [
                ("unmatched_answer", "Who built it?", "Ada Byron, who was a countess", "Ada Byron"),
                ("unmatched_answer", "Who built it?", "Vincent Hale", "Vince"),
                ("unmatched_answer", "Who wrote it?", "Dostoevsky", "Dostoyevsky"),
                ("unmatched_answer", "What is it for?", "Cutting wood", "Sawing timber"),
                ("wrong_answer", "Who built it?", "Ada Byron", "Mary Shelley"),
                ("wrong_answer", "Which bank is it?", "Bank of England", "Bank of Japan"),
                ("wrong_answer", "Which fruit is it?", "apple", "banana"),
                ("wrong_answer", "When was it?", "In the spring of 1912", "In the spring of 1972"),
                ("wrong_answer", "Sort: pear fig plum", "fig pear plum", "fig plum pear"),
                ("wrong_answer", "What is 2 + 3?", "5", "The answer is 5/7."),
            ],
        ),
        ("exact", [("unmatched_answer", "What is 2 + 3?", "5", "It is 5."), ("wrong_answer", "And 2 + 4?", "6", "7")]),
    ],
)
async def test_a_text_that_may_be_right_in_other_words_is_not_called_wrong(tmp_path, grader, cases):
    rows = [{"id": n, "question": q, "answer": a, "reply": reply} for n, (_, q, a, reply) in enumerate(cases)]
    (table := tmp_path / "table.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run = await evenhand.run(Recipe(benchmark=str(table), agent=f"replay:{table}", grader=grader, out=tmp_path / "run"))
    assert [unit.reason for unit in run.units()] == [case[0] for case in cases]
    assert any("4 of the 10 failing replies may be right" in note for note in run.result.notes) == (grader == "default")
    assert any("--judge-model" in one and "override" in one for one in evenhand.explain(run).cautions)


def test_the_tests_that_failed_are_counted(tmp_path):
    checks = tuple(Check(id=name) for name in ("test_a", "test_b", "test_c"))
    rows = [
        [graded(row, checks, snapshot=Snapshot(archives=("x",)))]
        for row in (["FAIL", "PASS", "FAIL"], ["FAIL", "PASS", "PASS"])
    ]
    (group,) = evenhand.explain(made(tmp_path / "run", rows, checks=checks)).reasons
    assert (group.reason, group.details) == ("failed_tests", {"test_a": 2, "test_c": 1})


async def test_an_agent_that_repeats_itself_is_told_from_one_that_runs_out_of_turns(tmp_path):
    def script(request):
        name, turn = request.heard[0].text.split()[0], len(request.tool_results)
        if name == "idle":
            return Reply("Done.")
        line = "ls" if name == "loop" or turn % 2 else f"echo {turn} > notes"
        return Reply("", tool_calls=(ToolCall("bash", {"command": line}),))

    await require_sandbox("bubblewrap")
    for name in ("loop", "busy", "idle"):
        task(tmp_path / "tasks" / name, files={"instruction.md": name})
    options = {"benchmark": str(tmp_path / "tasks"), "max_turns": 8, "sandbox": "bubblewrap"}
    run = await planted.run(tmp_path, "run", script, **options)
    assert {unit.problem: unit.reason for unit in run.units()} == {
        "loop": "loop",
        "busy": "budget",
        "idle": "failed_tests",
    }
    assert [group.details for group in evenhand.explain(run).reasons if group.reason == "budget"] == [
        {"TurnBudgetError": 1}
    ]


@pytest.mark.parametrize("name", ["run-format-1", "run-format-2", "run-format-3"])
def test_stored_runs_have_reasons(tmp_path, name):
    (group,) = evenhand.explain(shutil.copytree(FIXTURES / name, tmp_path / name)).reasons
    assert (group.reason, group.count) == ("failed_tests", 1)


def test_imported_runs_have_reasons(tmp_path):
    (tmp_path / "results.csv").write_text("task_id,reward\n1,1\n2,0\n")
    run = evenhand.import_results(tmp_path / "results.csv", tmp_path / "run")
    assert [unit.reason for unit in run.units()] == [None, "reported_failed"]
    logs = Path(__file__).parents[1] / "exchange" / "logs"
    report = evenhand.import_results(logs / "lab__coder-1.5.faults.json", tmp_path / "report")
    assert report.result.reasons.keys() == {"failed_tests", "no_answer"}

    log = json.loads(public_data("logs/inspect-arc.json").read_text())
    missed = [one for one in log["samples"] if one["scores"]["choice"]["value"] == "I"]
    missed[0]["output"]["choices"][0]["stop_reason"] = "max_tokens"
    (tmp_path / "log.json").write_text(json.dumps(log))
    assert evenhand.import_results(tmp_path / "log.json", tmp_path / "log").result.reasons == {
        "cut_off": 1,
        "wrong_answer": 1,
    }


MODEL_LABELLED = {
    "math": {"wrong_answer": "71 148 336 337 340 341 343"},
    "bbh": {"wrong_answer": "177 252 368 405", "loop": "27 247", "cut_off": "544 590 596 608 630 638 709"},
    "mmlu-pro": {
        "wrong_answer": "83 144 149 272 300 416 566 656 660",
        "loop": "110 125",
        "cut_off": "115 124 317",
        "no_answer": "401",
    },
    "triviaqa": {
        "wrong_answer": "59 110 132 145 382 501",
        "unmatched_answer": "31 36 58 264 426",
        "no_answer": "334 360",
    },
    "tau-airline": {
        "wrong_state": "0#1 0#2 4#1 13#0 26#3 29#2 37#0",
        "budget": "2#1 9#3",
        "loop": "9#2",
        "missing_fact": "44#1 44#3",
    },
}
"""Misses whose reason a model read and found right. Those that it found wrong are not here, so this is no sample."""


async def replayed(folder, name):
    if name == "tau-airline":
        data = public_data(name)
        options = {"benchmark": name, "data": data, "agent": f"replay:{data / 'gpt-4o-airline.json'}", "k": 4}
        return await evenhand.run(Recipe(**options, out=folder / name))
    rows = [json.loads(line) for line in public_data(f"replies/{name}.jsonl").read_text(encoding="utf-8").splitlines()]
    table = folder / f"{name}.jsonl"
    table.write_text(
        "\n".join(
            json.dumps({k: v for k, v in row.items() if k != "question_id"} | {"id": n}) for n, row in enumerate(rows)
        )
    )
    return await evenhand.run(Recipe(benchmark=str(table), agent=f"replay:{table}", out=folder / name))


@full_size
@pytest.mark.parametrize("name", ["math", "bbh", "mmlu-pro", "triviaqa", "tau-airline"])
async def test_every_miss_among_real_replies_has_its_reason(tmp_path, name):
    run = await replayed(tmp_path, name)
    reasons = {unit: group.reason for group in evenhand.explain(run).reasons for unit in group.units}
    assert len(reasons) == run.result.planned - run.result.outcomes["passed"] > 0
    for reason, units in MODEL_LABELLED[name].items():
        assert {reasons[unit if "#" in unit else f"{unit}#0"] for unit in units.split()} == {reason}, units
    if name != "tau-airline":
        rows = public_data(f"replies/{name}.jsonl").read_text(encoding="utf-8").splitlines()
        wrong = [json.loads(rows[int(unit[:-2])]) for unit, reason in reasons.items() if reason == "wrong_answer"]
        assert sum(row["published"] for row in wrong) <= 0.1 * len(wrong)
