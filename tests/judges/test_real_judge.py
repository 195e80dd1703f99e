"""One judgment by the real llama.cpp server."""

import evenhand
from evenhand import Role, Status
from tests.judges.panel import quiz
from tests.test_real_model import url  # noqa: F401


async def test_a_judgment_runs_to_a_recorded_outcome(tmp_path, url):  # noqa: F811
    # The cap is the only limit on a judge's reply. This one leaves it 20 tokens in all.
    options = {"judge_model": "smollm2-360M", "base_url": url, "prices": {"smollm2-360M": "0,1000"}, "max_usd": "0.02"}
    run = await evenhand.run(
        evenhand.Recipe(benchmark=quiz(tmp_path), agent="solution", limit=1, out=tmp_path / "run", **options)
    )
    (unit,) = run.units()
    (check,), call = unit.checks, next(call for call in run.calls() if call.sent.role is Role.JUDGE)
    assert (call.settled.status, run.result.scripted) == (200, False)
    assert (
        call.settled.usage.input > 200
        and 0 < run.result.budget.spent_usd * 1000 == run.result.tokens[Role.JUDGE].output <= 20
    )
    # So small a model may give either verdict, or none.
    assert check.status is {True: Status.PASS, False: Status.FAIL, None: Status.INFRA}[check.ballots[0].passed]
    assert unit.outcome.scored == check.status.decided
