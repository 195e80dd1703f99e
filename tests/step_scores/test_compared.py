import pytest

import evenhand
from evenhand.cli.summary import print_comparison
from evenhand.exchange.exporting import comparison_text
from evenhand.records.key import ModelKey
from evenhand.records.steps import PlanStep
from evenhand.steps import matchings
from evenhand.steps.matchings import Alignment, Matching, StepMatch, plan_hash
from evenhand.store.folder import write_record
from tests.compare.made import changed, graded, made
from tests.step_scores.walked import CHECKS, LETTERS, walked

GOOD, CARELESS = walked("NNNN PNNN PPNN PPPN PPPP"), walked("NNNN PNNN FPNN FPPN PPPP")
OWN = walked("NNNN PPNN PPNN PPPN PPPP", "base <b>docs</b> third integration", due="")


def compared(folder, *sides):
    keys = [changed(models__agent__0__name=f"m{n}") for n in range(len(sides))]
    return evenhand.compare([made(folder / f"r{n}", [side], keys[n], CHECKS) for n, side in enumerate(sides)])


def test_a_shared_plan_is_compared_by_id_and_only_the_step_that_broke_loses(tmp_path, capsys):
    found = compared(tmp_path, [GOOD] * 6, [CARELESS] * 6)
    (problem,) = found.steps.problems
    assert (problem.matched_by, found.steps.matching, found.steps.how_to_match) == ("id", None, None)
    assert [row.gap.verdict for row in problem.rows] == ["cannot_tell", "a_better", "cannot_tell", "cannot_tell"]
    # Two of the 924 ways to deal 12 attempts are as uneven, and there are four rows.
    assert (problem.rows[1].gap.difference, problem.rows[1].gap.p_value) == pytest.approx((0.1, 4 * 2 / 924))
    assert [side.inheriting for side in problem.rows[2].sides] == [0, 6]
    print_comparison(found)
    said = capsys.readouterr().out
    assert "A is better, by 10.0 points" in said and "B inherited failures (6/6)" in said


def test_a_fault_withholds_the_verdict_of_its_steps(tmp_path):
    found = compared(tmp_path, [GOOD] * 2, [GOOD, walked("NNNN ???? PPNN PPPN PPPP")])
    assert [row.gap is None for row in found.steps.problems[0].rows] == [True, True, False, False]


def test_three_sides_have_figures_and_no_verdict_and_one_may_lack_a_plan(tmp_path):
    unplanned = graded([LETTERS["P"]] * 4, CHECKS)
    row = compared(tmp_path, [GOOD], [unplanned], [CARELESS]).steps.problems[0].rows[1]
    assert row.gap is None and [side and side.broke_pct for side in row.sides] == [0, None, 10]
    alone = evenhand.compare([tmp_path / "r0", tmp_path / "r1"])
    assert alone.steps is None and any(note.startswith("Only A followed a plan") for note in alone.notes)


def test_other_plans_need_a_matching_which_is_labelled_and_shows_what_is_left(tmp_path, capsys):
    bare = compared(tmp_path, [GOOD] * 2, [OWN, GOOD])
    sides = [tmp_path / "r0", tmp_path / "r1"]
    assert f"evenhand match {sides[0]} {sides[1]} --model" in bare.steps.how_to_match
    assert bare.steps.problems[0].rows == ()

    plans = {plan_hash(t.steps): [PlanStep(id=s.id, goal=s.goal) for s in t.steps] for t in (GOOD, OWN)}
    anchor, own = plans
    pairs = [("a b", "base"), ("c integration", "third integration")]
    groups = [StepMatch(anchor=ours.split(), steps=theirs.split()) for ours, theirs in pairs]
    problems = {"0": Alignment(anchor=anchor, plans=plans, groups={own: groups})}
    path = sides[1] / matchings.FOLDER / "one" / matchings.FILE
    write_record(path, Matching(matcher=ModelKey(name="mm"), scripted=False, prompt="", made="", problems=problems))
    found = evenhand.compare(sides)
    (problem,) = found.steps.problems
    assert problem.rows[0].steps == (("a", "b"), ("base", "a", "b"))
    assert [[(s.attempts, s.gained_pct) for s in row.sides] for row in problem.rows] == [[(2, 30)] * 2, [(2, 70)] * 2]
    assert [[step.id for step in side] for side in problem.unmatched] == [[], ["<b>docs</b>"]]
    print_comparison(found)
    page, markdown = ("".join(comparison_text(found, kind)) for kind in ("html", "markdown"))
    for said in (capsys.readouterr().out, page, markdown):
        assert "model-made, by mm" in said and "Unmatched" in said and "docs" in said
    assert "<b>docs" not in page and "<b>docs" not in markdown

    path.write_text("{")
    damaged = evenhand.compare(sides)
    assert damaged.verdict == found.verdict and "is damaged" in damaged.steps.how_to_match
