"""Checks fail closed, and blame follows evidence."""

from types import SimpleNamespace

import pytest

from evenhand import Cause, Check, Finding, Grading, Outcome, Problem, SandboxError, Snapshot, Status
from evenhand.benchmarks.grading import grade
from evenhand.records.outcome import Event
from evenhand.runner.unit import classify

PROBLEM = Problem(id="p", instruction="?", solution="right", checks=[Check(id="a"), Check(id="b", required=False)])
PASS, FAIL, INFRA = Status.PASS, Status.FAIL, Status.INFRA


async def graded(grader, answer="given"):
    async def wrapped(problem, snapshot, grading):
        return grader(snapshot.answer)

    return await grade(SimpleNamespace(grade=wrapped), PROBLEM, Snapshot(answer=answer), Grading())


def found(a, b=PASS, **more):
    return [Finding(check="a", status=a, **more), Finding(check="b", status=b)]


def crash(error):
    raise error


@pytest.mark.parametrize(
    ("grader", "statuses", "outcome"),
    [
        (lambda answer: found(PASS), [PASS, PASS], Outcome.PASSED),
        (lambda answer: found(PASS, FAIL), [PASS, FAIL], Outcome.PASSED),
        (lambda answer: [], [FAIL, FAIL], Outcome.FAILED),
        (lambda answer: [True, "PASS", Finding(check="other", status=PASS)], [FAIL, FAIL], Outcome.FAILED),
        (lambda answer: found(PASS) + found(FAIL) + found(PASS), [FAIL, PASS], Outcome.FAILED),
        (lambda answer: found(Status.NOT_ATTEMPTED), [Status.NOT_ATTEMPTED, PASS], Outcome.FAILED),
        (lambda answer: found(PASS, Status.SKIPPED), [PASS, Status.SKIPPED], Outcome.INFRASTRUCTURE),
        (lambda answer: found(FAIL, INFRA), [FAIL, INFRA], Outcome.FAILED),
        (lambda answer: crash(SandboxError("gone")), [INFRA, INFRA], Outcome.INFRASTRUCTURE),
        # A grader that raises has given no verdict, even if it gives one for the solution.
        (
            lambda answer: found(PASS) if answer == "right" else crash(KeyError()),
            [INFRA, INFRA],
            Outcome.INFRASTRUCTURE,
        ),
        (lambda answer: crash(KeyError()), [INFRA, INFRA], Outcome.INFRASTRUCTURE),
        (lambda answer: found(PASS if answer == "right" else FAIL, doubtful=True), [FAIL, PASS], Outcome.FAILED),
        (lambda answer: found(FAIL, doubtful=True), [INFRA, PASS], Outcome.INFRASTRUCTURE),
    ],
)
async def test_each_planned_check_gets_one_status(grader, statuses, outcome):
    checks = await graded(grader)
    assert [check.status for check in checks] == statuses
    assert classify([], checks)[0] is outcome


async def test_work_in_a_sandbox_that_crashes_the_grader_fails_if_the_solution_passes():
    async def grader(problem, snapshot, grading):
        return found(PASS) if snapshot.answer == "right" else crash(KeyError())

    async def solved():
        return Snapshot(answer="right"), Grading()

    checks = await grade(SimpleNamespace(grade=grader), PROBLEM, Snapshot(answer="garbled"), Grading(), solved)
    assert [check.status for check in checks] == [FAIL, FAIL]


async def test_the_first_decisive_event_wins_over_later_ones_and_over_passing_checks():
    checks = await graded(lambda answer: found(PASS))
    crashed, capped = Event(Cause.AGENT_CRASH, "crashed"), Event(Cause.RUN_CAP, "capped")
    assert classify([crashed, capped], checks) == (Outcome.AGENT_ERROR, Cause.AGENT_CRASH, "crashed")
    assert classify([capped, crashed], checks) == (Outcome.SPENDING_CAP, Cause.RUN_CAP, "capped")


def test_a_problem_that_nothing_could_fail_is_refused():
    with pytest.raises(ValueError, match="required check"):
        Problem(id="p", instruction="?", solution="", checks=[Check(id="a", required=False)])
