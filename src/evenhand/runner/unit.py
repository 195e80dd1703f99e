"""A unit's life: let the agent act, keep its snapshot, grade, classify, record."""

import asyncio
import time

from evenhand.oracle.grading import grade
from evenhand.records.benchmark import Grading
from evenhand.records.call import Role
from evenhand.records.check import CheckResult
from evenhand.records.errors import AgentCrashError
from evenhand.records.outcome import Cause, Event
from evenhand.records.problem import Snapshot
from evenhand.records.unit import Try, Unit
from evenhand.relay.line import Line
from evenhand.runner.classify import classify
from evenhand.runner.plan import Plan
from evenhand.runner.switchboard import Switchboard

_TICK = 0.02


async def try_unit(plan: Plan, board: Switchboard, unit: Unit, earlier: Try | None) -> tuple[Try, bool]:
    """One try, on record. Also says whether another should follow at once, with a higher output limit."""
    began, evidence = time.monotonic(), board.relay.evidence
    line = board.relay.open(unit.id, earlier.number + 1 if earlier else 0, plan.key.budgets)
    snapshot: Snapshot | None
    try:
        if earlier and earlier.snapshot:
            events, snapshot = earlier.events, earlier.snapshot
        else:
            events, snapshot = await _act(plan, board, unit, line)
        checks: tuple[CheckResult, ...] = ()
        later: tuple[Event, ...] = ()
        if events and not events[0].cause.outcome.scored:
            snapshot = None
        else:
            # Kept first, so that a kill during grading does not pay for the agent twice.
            evidence.put_try(unit.id, Try(number=line.try_number, events=events, snapshot=snapshot))
            checks, later = await _grade(plan, board, unit, line, snapshot)
            checks = _keeping_decided(earlier, checks)
    finally:
        board.relay.close(line)
    outcome, cause, detail = classify((*events, *later), checks)
    tried = Try(
        number=line.try_number,
        outcome=outcome,
        cause=cause,
        detail=detail,
        events=events,
        snapshot=snapshot,
        checks=checks,
        seconds=time.monotonic() - began,
    )
    evidence.put_try(unit.id, tried)
    return tried, line.rerun and cause is Cause.LOWERED_LIMIT


async def _act(plan: Plan, board: Switchboard, unit: Unit, line: Line) -> tuple[tuple[Event, ...], Snapshot]:
    """What the agent left, and what befell it, in the order in which that counts."""
    snapshot, ending, known = Snapshot(), [], None
    seconds = plan.key.budgets.seconds
    acting = asyncio.create_task(plan.agent.act(unit, board.endpoints(line, Role.AGENT).get(Role.AGENT)))
    try:
        while seconds and not acting.done() and line.clock.used < seconds:
            await asyncio.wait([acting], timeout=max(seconds - line.clock.used, _TICK))
        if seconds and not acting.done():
            ending, known = [Event(Cause.AGENT_TIMEOUT, f"The agent used all of its {seconds:g} s.")], len(line.events)
        else:
            snapshot = await acting
    except AgentCrashError as error:
        ending = [Event(Cause.AGENT_CRASH, str(error))]
    except Exception as error:
        ending = [Event(Cause.INTERNAL, f"{type(error).__name__}: {error}")]
    finally:
        acting.cancel()
    # A call that outlives the agent may yet show that the provider, not the model, took the time.
    await line.hang_up((Role.AGENT, Role.USER))
    return (*line.events[:known], *line.setbacks, *ending), snapshot


async def _grade(
    plan: Plan, board: Switchboard, unit: Unit, line: Line, snapshot: Snapshot
) -> tuple[tuple[CheckResult, ...], tuple[Event, ...]]:
    line.forget()
    grading = Grading(plan.sandbox, board.endpoints(line, Role.JUDGE, Role.BENCHMARK))
    checks = await grade(plan.benchmark, unit.problem, snapshot, grading)
    await line.hang_up(Role)
    return checks, (*line.events, *line.setbacks)


def _keeping_decided(earlier: Try | None, checks: tuple[CheckResult, ...]) -> tuple[CheckResult, ...]:
    """Where grading alone failed, only the checks that could not be carried out get a new status."""
    if earlier is None or earlier.cause is not Cause.CHECK:
        return checks
    return tuple(old if old.status.decided else new for old, new in zip(earlier.checks, checks, strict=True))
