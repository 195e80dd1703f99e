"""What stands beside the score reaches every output."""

import csv
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

import evenhand
from evenhand import Check, Status
from evenhand.cli.main import app
from evenhand.exchange.exporting import comparison_text, export_text
from evenhand.records.check import Ballot
from evenhand.records.dialogue import MessageMove, Transcript
from evenhand.records.problem import Snapshot
from evenhand.records.review import Belief, Rating, SelfReview
from evenhand.store.folder import writing
from tests.compare.made import changed, graded, made

CHECKS = (Check(id="state", weight=3), Check(id="tone", judged=True))
BALLOTS = (Ballot(judge="j1", passed=False, reason="<i>Curt</i>."), Ballot(judge="j2", passed=True))
KEY = changed(models__judge=[{"name": name, "prompt": name[0] * 64} for name in ("j1", "j2", "rater")])


def tried(tone):
    talk = Transcript(
        opening="I want a refund.", moves=[MessageMove(say=f"No {n}.", reply="Please.") for n in range(30)]
    )
    one = graded(
        [Status.PASS, tone],
        CHECKS,
        snapshot=Snapshot(answer=talk.model_dump_json()),
        self_review=SelfReview(beliefs=[Belief(id="all", text="All.", checks=("tone",), probability=0.9)]),
        rating=Rating(model="rater", prompt="r", value=0.25),
    )
    ballots = BALLOTS if tone is Status.FAIL else BALLOTS[1:]
    return one.model_copy(update={"checks": (one.checks[0], one.checks[1].model_copy(update={"ballots": ballots}))})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = made(tmp_path_factory.mktemp("beside"), [[tried(Status.FAIL)], [tried(Status.PASS)]], KEY, CHECKS)
    with writing(folder) as evidence:
        manifest = evidence.manifest()
        reviewed = {"self_review": True, "reviewer_model": "rater", "reviewer_weight": 0.2}
        update = {"recipe": manifest.recipe.model_copy(update=reviewed), "idle_passes": ("1",)}
        evidence.put_manifest(manifest.model_copy(update=update))
    return folder


def shown(folder, *options):
    return CliRunner().invoke(app, ["show", str(folder), *options]).output


@pytest.mark.parametrize("kind", ["terminal", "markdown", "html"])
def test_a_report_has_them_and_the_oracles_score_alone(folder, kind):
    said = shown(folder) if kind == "terminal" else "".join(export_text(folder, kind))
    judged = ("2 of 4 checks, with 25.0% of the weight", "by j1, j2 (prompt #jjjjjjjj)", "disagreed on 1 check")
    reviews = ("Brier score 0.410", "rater rates the work 25.0%", "87.5%", "75.0% (0.8 of")
    for words in ("oing nothing passes 50.0%", *judged, *reviews, "simulated by user-model", "1,000 tokens"):
        assert words in said.replace("\\#", "#")


def test_a_miss_shows_its_conversation_and_each_judges_reason(folder):
    one, page = shown(folder, "--unit", "0"), "".join(export_text(folder, "html"))
    assert "Check tone (judged): FAIL" in one and "j1: fail. <i>Curt</i>." in one and "agent: No 7." in one
    assert "j1: fail. &lt;i&gt;Curt" in page and page.count(">judged</span>") == 2
    assert "I want a refund." in page and "No 29." in page and "No 7." not in page and "44 more" in page


def test_the_tables_have_them(folder):
    rows = csv.DictReader("".join(export_text(folder, "csv")).splitlines())
    found = [(row["weighted_score"], row["judged_checks"], row["brier"], row["reviewer_rating"]) for row in rows]
    assert found == [("0.75", "1", "0.81", "0.25"), ("1", "1", "0.01", "0.25")]
    suite = ElementTree.fromstring("".join(export_text(folder, "junit")))
    facts = {one.get("name"): one.get("value") for one in suite.iter("property")}
    assert (facts["idle_pass_rate"], facts["judges"], facts["weighted_score_pct"]) == ("0.5", "j1 j2", "87.5")
    assert float(facts["blended_pct"]) == pytest.approx(75) and "tone (judged): FAIL" in suite.findtext(".//failure")


def test_a_comparison_has_them_for_the_units_that_it_compares(folder):
    said = "".join(comparison_text(evenhand.compare([folder, folder]), "markdown"))
    for words in ("doing nothing passes 50.0%", "tone (judged)", "by j1 and j2", "| 0.410 | 0.410 |", "| 75.0% |"):
        assert words in said
    part = evenhand.compare([folder, folder], only=["0#0"])
    assert (part.idle_pass_rate, part.sides[0].reviews.self_review.brier) == (0, pytest.approx(0.81))
