"""A judge's fault beside checks that need no judge."""

import pytest

import evenhand
from evenhand import BenchmarkInfo, Cause, Check, Finding, Problem, Recipe, Status
from evenhand.providers.scripted import ScriptedProvider
from tests.judges.panel import by_name, judged_by


class Mixed:
    """Each problem's id is the status of its plain check."""

    info = BenchmarkInfo(name="mixed", oracle="mixed/1")

    def __init__(self, recipe):
        self.problems = [
            Problem(id=name, instruction=name, solution="Hi.", checks=(plain, Check(id="tone", judged=True)))
            for name, plain in {
                "FAIL": Check(id="plain"),
                "PASS": Check(id="plain"),
                "FAIL but optional": Check(id="plain", required=False),
                "PASS and the fault is reported as a failure": Check(id="plain"),
            }.items()
        ]

    async def grade(self, problem, snapshot, grading):
        tone = await evenhand.ask_judges(grading, "tone", question="", answer=snapshot.answer, rubric="Is polite.")
        if "reported" in problem.id:
            tone = Finding(check="tone", status=Status.FAIL)
        return [Finding(check="plain", status=Status(problem.id[:4])), tone]


@pytest.mark.parametrize(
    ("problem", "more", "outcome", "cause"),
    [
        ("FAIL", {}, "failed", None),
        ("FAIL", {"max_usd": "0.000001"}, "failed", None),
        ("PASS", {}, "infrastructure", Cause.PROVIDER),
        ("*optional", {}, "infrastructure", Cause.PROVIDER),
        ("*failure", {}, "infrastructure", Cause.PROVIDER),
    ],
)
async def test_only_a_required_check_that_failed_by_itself_makes_a_miss(tmp_path, problem, more, outcome, cause):
    async with ScriptedProvider(by_name) as provider:
        options = judged_by(provider, "down", retries=0, include=problem, out=tmp_path, **more)
        run = await evenhand.run(Recipe(benchmark=f"{__name__}:Mixed", agent="solution", **options))
    assert [(unit.outcome, unit.cause) for unit in run.units()] == [(outcome, cause)]
    if outcome == "failed":
        assert (run.result.score.pass_rate, run.result.score.weighted_score_pct) == (0, None)
