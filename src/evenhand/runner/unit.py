"""A unit's life: let the agent act, keep its snapshot, grade, classify, record."""

import asyncio
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from evenhand.agents.fixed import Solution
from evenhand.oracle.grading import grade
from evenhand.records.benchmark import Grading
from evenhand.records.call import Role
from evenhand.records.check import CheckResult
from evenhand.records.errors import SandboxError
from evenhand.records.outcome import Cause, Event
from evenhand.records.problem import Snapshot
from evenhand.records.unit import Try, Unit
from evenhand.relay.line import Line
from evenhand.runner.attempt import Attempt
from evenhand.runner.classify import classify
from evenhand.runner.plan import Plan
from evenhand.runner.switchboard import Switchboard
from evenhand.runner.tracing import trace
from evenhand.store.snapshots import Snapshots


async def try_unit(plan: Plan, board: Switchboard, folder: Path, unit: Unit, earlier: Try | None) -> tuple[Try, bool]:
    """One try, on record. Also says whether another should follow at once, with a higher output limit."""
    began, evidence, snapshots = time.monotonic(), board.relay.evidence, Snapshots(folder)
    line = board.relay.open(unit.id, earlier.number + 1 if earlier else 0, plan.key.budgets)
    checks: tuple[CheckResult, ...] = ()
    later: tuple[Event, ...] = ()
    try:
        if earlier and earlier.stands:
            tried = agents_part(earlier, line.try_number)
        else:
            earlier, tried = None, await _act(plan, board, folder, unit, line)
        if tried.stands:
            # Kept first, so that a kill during grading does not pay for the agent twice.
            evidence.put_try(unit.id, tried)
            checks, later = await _grade(plan, board, snapshots, unit, line, tried)
            checks = _keeping_decided(earlier, checks)
    finally:
        board.relay.close(line)
    outcome, cause, detail = classify((*tried.events, *later), checks)
    # What was found in the agent's live box cannot be looked at again.
    lost = {c.id for c in checks if not c.status.decided} & {finding.check for finding in tried.reviewed}
    seconds = time.monotonic() - began + tried.seconds
    ended = {"outcome": outcome, "cause": cause, "detail": detail, "checks": checks, "seconds": seconds}
    tried = tried.model_copy(update=ended | {"stands": tried.stands and (outcome.scored or not lost)})
    evidence.put_try(unit.id, tried)
    return tried, line.rerun and cause is Cause.LOWERED_LIMIT


def agents_part(tried: Try, number: int) -> Try:
    """A try that is yet to be graded."""
    kept = ("events", "snapshot", "stands", "reviewed", "steps", "log", "measures", "redrawn", "seconds")
    return Try(number=number, **{name: getattr(tried, name) for name in kept})


async def _act(plan: Plan, board: Switchboard, folder: Path, unit: Unit, line: Line) -> Try:
    attempt, evidence = Attempt(plan, plan.agent, unit, line, board, Snapshots(folder)), board.relay.evidence

    async def so_far(*, stands: bool) -> Try:
        return Try(
            number=line.try_number,
            events=attempt.events,
            snapshot=attempt.snapshot,
            stands=stands,
            reviewed=attempt.reviewed,
            steps=attempt.steps,
            log=attempt.log,
            measures=await trace(folder, evidence, plan.agent.info, unit.id, line.try_number),
        )

    try:
        await attempt.make()
    except asyncio.CancelledError:
        evidence.put_try(unit.id, await so_far(stands=False))
        raise
    return await so_far(stands=not attempt.events or attempt.events[0].cause.outcome.scored)


async def _grade(
    plan: Plan, board: Switchboard, snapshots: Snapshots, unit: Unit, line: Line, tried: Try
) -> tuple[tuple[CheckResult, ...], tuple[Event, ...]]:
    assert tried.snapshot
    line.forget()
    endpoints = board.endpoints(line, Role.JUDGE, Role.BENCHMARK)

    async def solved() -> tuple[Snapshot, Grading] | None:
        if plan.staged and not all(step.solution for step in plan.staged.steps(unit.problem)):
            return None
        scratch = Snapshots(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="evenhand-control-"))))
        control = Attempt(plan, Solution(), unit, Line(unit.id, 0, None), None, scratch)
        await control.make()
        if control.events:
            raise SandboxError(control.events[0].detail)
        return control.snapshot, Grading(plan.sandbox, endpoints, scratch.paths(control.snapshot), control.reviewed)

    with ExitStack() as stack:
        grading = Grading(plan.sandbox, endpoints, snapshots.paths(tried.snapshot), tried.reviewed)
        checks = await grade(plan.benchmark, unit.problem, tried.snapshot, grading, solved if plan.staged else None)
    await line.hang_up(Role)
    return checks, (*line.events, *line.setbacks)


def _keeping_decided(earlier: Try | None, checks: tuple[CheckResult, ...]) -> tuple[CheckResult, ...]:
    """Where grading alone failed, only the checks that could not be carried out get a new status."""
    if earlier is None or earlier.cause is not Cause.CHECK:
        return checks
    return tuple(old if old.status.decided else new for old, new in zip(earlier.checks, checks, strict=True))
