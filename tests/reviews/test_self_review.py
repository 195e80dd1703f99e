"""The agent's probabilities: what it is asked, what they come to, and that they change nothing else."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenhand
from evenhand import InputError, Requirement, Role, Status
from evenhand.benchmarks.brokerage import Brokerage
from evenhand.providers.scripted import Reply, ScriptedProvider, ToolCall
from evenhand.records.review import Belief, SelfReview
from evenhand.reviews.section import brier_bounds, review_rows, unit_review_rows
from evenhand.reviews.self_review import read_review
from tests.reviews.letters import believing, is_self_review, recipe, task_of
from tests.runs import result_in, units_in
from tests.sandboxes import opened
from tests.tasks import making

ANSWERS = ["a b c", "a c"]


def agent(review, answers=ANSWERS):
    return lambda request: review(request) if is_self_review(request) else Reply(answers[task_of(request)])


async def reviewed(folder, review, answers=ANSWERS, **more):
    async with ScriptedProvider(agent(review, answers)) as provider:
        return await evenhand.run(recipe(folder, provider, **{"self_review": True} | more))


def shown(run):
    return " ".join(text for _, text in review_rows(run.result))


async def test_the_brier_score_is_against_the_oracle_and_no_part_of_the_score(tmp_path):
    run = await reviewed(tmp_path, lambda request: believing(first=0.9, last="50%"))
    plain = await reviewed(tmp_path / "plain", None, self_review=False)

    found = result_in(run.folder)["reviews"]["self_review"]
    assert found["brier"] == pytest.approx((0.1**2 + 0.5**2 + 0.9**2 + 0.5**2) / 4)
    assert (found["met"], found["baseline"], found["asked"], found["unanswered"]) == (0.75, 0.1875, 4, 0)
    assert run.result.score == plain.result.score and plain.result.reviews is None
    assert [belief["probability"] for belief in units_in(run.folder)[1]["self_review"]["beliefs"]] == [0.9, 0.5]
    assert "Brier score 0.330" in shown(run)
    assert ("", "first: said 90.0%, not met") in unit_review_rows(list(run.units())[1])
    assert run.result.key.differences(plain.result.key)

    work, review = run.calls("1#0")
    assert review.sent.role is Role.AGENT and b"Self-review" not in work.sent.request
    assert all(part in review.sent.request for part in (b"Task 1.", b"\\na c\\n", b"It has the first two letters."))
    assert b"hidden" not in review.sent.request and b"oracle says" not in review.sent.request


@pytest.mark.parametrize(
    ("reply", "unanswered"),
    [
        (Reply("I would rather not say."), 2),
        (believing(last=1), 1),
        (believing(first=80, last=1), 1),
        (Reply(status=400, error="This model's maximum context length is 10 tokens."), 2),
    ],
)
async def test_keeping_quiet_about_a_miss_counts_as_the_worst_error(tmp_path, reply, unanswered):
    run = await reviewed(tmp_path, lambda request: reply if task_of(request) else believing(first=1, last=1))
    found = run.result.reviews.self_review
    assert (found.brier, found.unanswered) == (unanswered / 4, unanswered)
    assert f"{unanswered} of 4 requirements unanswered" in shown(run) and "1#0" in shown(run)
    assert [unit.outcome for unit in run.units()] == ["passed", "failed"]


async def test_a_review_that_the_provider_lost_withholds_the_figure_until_a_resume(tmp_path):
    down = {1}

    def review(request):
        return Reply(status=500) if task_of(request) in down else believing(first=1, last=1)

    async with ScriptedProvider(agent(review)) as provider:
        run = await evenhand.run(recipe(tmp_path, provider, self_review=True))
        found = run.result.reviews.self_review
        assert (found.brier, found.brier_bounds, found.open, found.unanswered) == (None, (0, 0.5), 1, 0)
        assert run.result.score.pass_rate == 0.5 and "withheld" in shown(run)
        down.clear()
        before = len(provider.requests)
        run = await evenhand.resume(run.folder)
    assert [is_self_review(request) for request in provider.requests[before:]] == [True]
    assert run.result.reviews.self_review.brier == 0.25
    assert [(unit.tries, unit.redrawn) for unit in run.units()] == [(1, False)] * 2


async def test_an_undecided_check_gives_bounds(tmp_path):
    run = await reviewed(tmp_path, lambda request: believing(first=0, last=0.8), ["a c?", "a c"])
    found = run.result.reviews.self_review
    assert found.brier is None and found.brier_bounds == pytest.approx((0.02, 0.17))


async def test_it_has_turns_of_its_own_but_the_units_cap_holds(tmp_path):
    run = await reviewed(tmp_path, lambda request: believing(first=1, last=1), max_turns=1, max_calls_per_unit=1)
    assert run.result.reviews.self_review.unanswered == 0

    def dear(request):
        return believing(first=1, last=1) if is_self_review(request) else Reply("a b c", output_tokens=1040)

    async with ScriptedProvider(dear) as provider:
        run = await evenhand.run(recipe(tmp_path / "capped", provider, self_review=True, max_usd_per_unit="0.011"))
    assert run.result.score.pass_rate == 1 and run.result.budget.over_unit == ()
    assert provider.bill <= Decimal("0.022") and not any(map(is_self_review, provider.requests))
    assert run.result.reviews.self_review.brier == 1 and "spending cap" in shown(run)


@pytest.mark.parametrize("sandbox", making.ISOLATED)
async def test_it_sees_a_copy_of_its_work_and_no_test_and_cannot_mend_the_work(tmp_path, sandbox):
    """In Docker the task is graded while the box where the agent worked is open."""
    test = making.rewarding("test -f done") + "echo '1 failed in 0s' # SECRET\n"
    folder = making.task(tmp_path / "task", making.CLOSED, test=test, solve=None)

    def script(request):
        if request.tool_results:
            return believing(correct=0.75) if is_self_review(request) else Reply("Done.")
        command = "cat draft /tests/* /logs/verifier/*; touch done" if is_self_review(request) else "echo mine > draft"
        return Reply("", tool_calls=(ToolCall("bash", {"command": command}),))

    options = {"benchmark": str(folder), "agent": "reference", "sandbox": sandbox, "self_review": True}
    async with opened(sandbox), ScriptedProvider(script) as provider:
        run = await evenhand.run(recipe(tmp_path, provider, **options))
    (unit,), (seen,) = run.units(), provider.requests[-1].tool_results
    assert ("graded-apart" in unit.labels) == (sandbox == "docker")
    assert "mine" in seen and "SECRET" not in seen and "No such file" in seen
    assert (unit.outcome, run.result.reviews.self_review.brier) == ("failed", 0.75**2)
    assert unit.measures.turns == 2


async def test_a_command_may_write_its_answer_and_then_crash(tmp_path):
    answer = """echo '{"probabilities": {"correct": 0.5}}' > self-review.json; exit 1"""
    line = f"if test -f done; then {answer}; fi; touch done"
    run = await making.run(making.task(tmp_path / "task", making.CLOSED), line, model="scripted/good", self_review=True)
    assert (run.result.score.pass_rate, run.result.reviews.self_review.brier) == (1, 0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"benchmark": "tests.reviews.letters:misnamed", "self_review": True}, "no check 'hiden-a'.*'hidden-a'"),
        ({"reviewer_weight": 0.5}, "--reviewer-model"),
    ],
)
async def test_what_cannot_be_reviewed_is_refused_before_any_call(tmp_path, options, message):
    async with ScriptedProvider(agent(None)) as provider:
        with pytest.raises(InputError, match=message):
            await evenhand.run(recipe(tmp_path, provider, **options))
    assert not provider.requests


def test_each_of_brokerages_checks_is_in_one_requirement():
    benchmark = Brokerage()
    for problem in benchmark.problems:
        named = [check for requirement in benchmark.requirements(problem) for check in requirement.checks]
        assert sorted(named) == sorted(check.id for check in problem.checks)


@given(st.lists(st.tuples(st.floats(0, 1), st.sampled_from(Status), st.booleans()), min_size=1))
def test_no_silence_lowers_the_brier_score(answers):
    def bounds(*, quiet):
        beliefs = tuple(
            Belief(id="r", text="r", checks=(str(n),), probability=None if quiet and dropped else p)
            for n, (p, _, dropped) in enumerate(answers)
        )
        return brier_bounds(SelfReview(beliefs=beliefs), {str(n): answer[1] for n, answer in enumerate(answers)})

    assert all(0 <= said <= quiet <= 1 for said, quiet in zip(bounds(quiet=False), bounds(quiet=True), strict=True))


@given(st.text(), st.sampled_from(["NaN", "true", "-0.1", "1e999", "null", "[1]", '"high"', "9" * 5000, "[" * 5000]))
def test_only_a_number_from_0_to_1_is_a_probability(prose, value):
    asked = [Requirement(id="r", text="r", checks=("c",))]
    assert read_review(asked, [f'{prose}{{"probabilities": {{"R": 0.25}}}}'], None).beliefs[0].probability == 0.25
    assert read_review(asked, [f'{prose}{{"probabilities": {{"r": {value}}}}}'], None).beliefs[0].probability is None
