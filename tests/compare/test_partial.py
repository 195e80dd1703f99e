"""Partial runs are judged by their bounds."""

import json
from pathlib import Path

import pytest

import evenhand as api
from evenhand.cli.summary import comparison_status, report_experiment
from evenhand.exchange.exporting import comparison_text
from evenhand.options.experiment import ExperimentLayout
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.records.comparison import Comparison
from evenhand.records.outcome import Cause, Event
from evenhand.runner.experiments import slots
from evenhand.store.experiments import write_layout
from evenhand.store.folder import writing
from tests.compare.made import changed, made
from tests.runs import asked, evenhand, flags, recipe, right
from tests.sizes import full_size

STUCK = 7


def script(request):
    """The model `m80` gets 80 of 100 questions right. One question never gets a reply from a model named `stuck`."""
    if asked(request) == STUCK and "stuck" in request.model:
        return Reply(status=500)
    return right(request) if asked(request) < int(request.model[-2:]) else Reply("no")


def compared(folder, *rows, **options):
    keys = [changed(models__agent__0__name=f"m{n}") for n in range(len(rows))]
    return api.compare([made(folder / str(n), row, keys[n]) for n, row in enumerate(rows)], **options)


def run(passes, unscored=0):
    return "P " * passes + "? " * unscored + "F " * (100 - passes - unscored)


async def test_one_stuck_unit_leaves_a_verdict_in_every_format(tmp_path):
    async with ScriptedProvider(script) as provider:
        for model in ("stuck30", "m10", "m25"):
            await api.run(recipe(tmp_path, provider, 40, model=model, retries=0, out=tmp_path / model))
    found = api.compare([tmp_path / "stuck30", tmp_path / "m10"])
    side = found.sides[0]
    assert (side.pass_rate, side.bounds, side.weighted_score_pct) == (None, (0.725, 0.75), None)
    assert (side.units, side.unscored, found.checks[0].pass_rates) == (40, 1, (None, 0.25))
    assert (found.verdict, found.difference, found.bounds) == ("a_better", None, (0.475, 0.5))
    ended = await evenhand("compare", "stuck30", "m10", cwd=tmp_path)
    assert ended.status == 0
    for report in (ended.out, *("".join(comparison_text(found, kind)) for kind in ("markdown", "html"))):
        text = " ".join(report.replace("&#39;", "'").split())
        assert "1 of A's 40 units is unscored. The verdict holds whichever way it falls." in text
        assert "it passes 72.5% to 75.0% of attempts against 25.0%" in text and "+47.5 to +50.0 points" in text
        assert "74.4%" not in text and "could not be carried out" not in text

    ended = await evenhand("compare", "stuck30", "m25", "--json", cwd=tmp_path)
    found = json.loads(ended.out)
    assert (ended.status, found["verdict"], found["depends_on_unscored"]) == (3, "cannot_tell", True)
    assert found["cautions"][-1] == "Finishing may settle the verdict: evenhand resume stuck30"


@pytest.mark.parametrize(
    ("a", "b", "verdict", "status"),
    [
        (run(80, 1), run(50), "a_better", 0),
        (run(50, 5), run(80, 5), "b_better", 0),
        (run(80, 1), run(80), "cannot_tell", 0),
        (run(80, 10), run(80), "cannot_tell", 3),
        (run(80), run(70, 10), "cannot_tell", 3),
        (run(0, 100), run(80), "cannot_tell", 3),
        (run(0, 100), run(0, 100), "cannot_tell", 3),
        ("PPPPPPPPP?", "FFFFFFFFF?", "a_better", 0),
        ("PPP??", "FFFFF", "cannot_tell", 3),
    ],
    ids=range(9),
)
def test_the_status_is_3_only_while_the_verdict_could_change(tmp_path, a, b, verdict, status):
    found = compared(tmp_path, a, b)
    assert (found.verdict, comparison_status(found)) == (verdict, status)
    assert ("evenhand resume" in "".join(comparison_text(found, "html"))) == bool(status)


@pytest.mark.parametrize(
    ("a", "b", "gate", "status"),
    [
        (run(79, 1), run(80), "passed", 0),
        (run(80, 20), run(80), "passed", 0),
        (run(70, 10), run(80), "undecided", 3),
        (run(80), run(80, 10), "undecided", 3),
        (run(0, 100), run(80), "undecided", 3),
        (run(50, 5), run(80), "worse", 5),
        (run(77, 1), run(80), "too_little_evidence", 5),
    ],
    ids=range(7),
)
def test_the_gate_is_decided_if_all_ways_agree(tmp_path, a, b, gate, status):
    found = compared(tmp_path, a, b, max_drop=5)
    assert (found.gate.status, comparison_status(found)) == (gate, status)


@pytest.mark.parametrize(("rows", "empty"), [(("? ?", "P F"), "A"), (("? ?", "P F", "? ?"), "A or C")])
def test_a_side_with_no_scored_unit_is_named_and_chance_is_not_blamed(tmp_path, rows, empty):
    assert compared(tmp_path, *rows).summary.endswith(f": no unit of {empty} is scored.")


def test_the_baselines_unscored_units_that_are_left_out_may_be_passes(tmp_path):
    found = compared(tmp_path, run(80), run(80) + "? " * 10, max_drop=5, common=True)
    assert (found.gate.status, found.depends_on_unscored) == ("undecided", False)
    assert found.cautions[0].startswith("Finishing may settle the gate")


def test_a_run_that_stopped_for_a_change_of_model_has_no_bounds_to_compare(tmp_path):
    a, b = made(tmp_path / "a", run(90, 1)), made(tmp_path / "b", run(10))
    with writing(a) as evidence:
        evidence.put_manifest(evidence.manifest().model_copy(update={"stop": Event(Cause.MODEL_CHANGED, "Another.")}))
    with pytest.raises(api.KeyMismatchError, match="Another"):
        api.compare([a, b], max_drop=5)


@pytest.mark.parametrize("folder", ["experiment-format-1", "tables-format-1/experiment"])
def test_a_stored_comparison_opens(folder):
    found = Comparison.model_validate_json(
        (Path(__file__).parents[1] / "fixtures" / folder / "comparison.json").read_text()
    )
    assert found.summary[:12] in "".join(comparison_text(found, "html"))


def test_a_ranking_and_the_problems_won_hold_every_way(tmp_path):
    found = compared(tmp_path, run(50, 30), run(10), run(70))
    assert [(place.side, place.rank) for place in found.ranking] == [("C", 1), ("A", 1), ("B", 3)]
    assert [pair.depends_on_unscored for pair in found.pairs] == [False, True, False]
    assert (comparison_status(found), len(found.won), found.lost) == (3, 40, ())
    assert "| 50.0% to 80.0% |" in "".join(comparison_text(found, "markdown"))


@pytest.mark.parametrize(
    ("floor", "status", "words"),
    [
        ("0.7", 0, "passed: "),
        ("0.75", 3, "undecided: "),
        ("0.8", 3, "undecided: "),
        ("0.81", 5, "failed: "),
        ("0", 3, ""),
    ],
)
async def test_fail_under_judges_a_partial_run_by_its_bounds(tmp_path, floor, status, words):
    async with ScriptedProvider(script) as provider:
        ended = await evenhand(*flags(tmp_path, provider, 10, model="stuck08", retries=0, fail_under=floor))
        again = await evenhand("resume", tmp_path / "run")
    assert (ended.status, again.status, "Gate" in ended.out) == (status, status, bool(words))
    assert words in ended.out and "No score" in ended.out and "To finish it" in ended.out
    assert (f"Gate: {words}" in "".join(api.export_text(tmp_path / "run", "markdown"))) == bool(words)


@pytest.mark.parametrize(
    ("other", "floor", "verdict", "status"),
    [
        ("m10", None, "a_better", 0),
        ("m25", None, "cannot_tell", 3),
        ("m10", "0.5", "a_better", 5),
        ("m40", "0.74", "b_better", 3),
    ],
)
@full_size
async def test_an_experiment_with_a_stuck_unit(tmp_path, other, floor, verdict, status):
    async with ScriptedProvider(script) as provider:
        arms = [*flags(tmp_path, provider, 40, model="stuck30", k=1, retries=0, fail_under=floor), "--model", other]
        ended = await evenhand(*arms, "--price", "2,10", "--json")
    whole = json.loads(ended.out)
    found = whole["comparison"]
    assert (ended.status, whole["status"], found["verdict"], found["provisional"]) == (
        status,
        "partial",
        verdict,
        False,
    )
    assert found == api.compare(tmp_path / "run").model_dump(mode="json")


@pytest.mark.parametrize(("done", "provisional", "units"), [(35, False, 40), (15, True, 15)])
def test_an_experiment_cut_short_is_provisional_only_where_its_bounds_say_nothing(tmp_path, done, provisional, units):
    order = [problem for problem, _ in slots([str(n) for n in range(40)], 1, 0)]
    for arm in "PF":
        rows = {problem: arm if place < done else "?" for place, problem in enumerate(order)}
        made(tmp_path / arm, rows, changed(models__agent__0__name=arm))
    write_layout(tmp_path, ExperimentLayout(arms=("P", "F"), seed=0, vary=(), allow_budget_mismatch=False))
    whole = api.show_experiment(tmp_path)
    found = whole.comparison
    assert (found.verdict, found.provisional, found.sides[0].units) == ("a_better", provisional, units)
    assert report_experiment(whole) == 3
