"""The live board of a run or an experiment: its result files, updated from live.json."""

from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path

from evenhand.records.base import ZERO, CapMode, Money, Record
from evenhand.records.call import Role
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.result import Result
from evenhand.records.unit import UnitResult
from evenhand.store import seen
from evenhand.store.live import EndedUnit, LiveStatus, Phase
from evenhand.web.library import Status, arms_of, ended_early
from evenhand.web.result_files import live_of, result_of, units_of

MAX_CELLS = 1000


class Cell(Record):
    """One unit in the board's grid."""

    unit: str
    problem: str
    stage: Phase | None
    """Set while it is at work."""
    outcome: Outcome | None
    """None while it waits, or is at work."""
    cause: Cause | None


class ArmProgress(Record):
    """The progress of one run, or of one arm of an experiment."""

    run: str
    arm: str
    planned: int
    outcomes: dict[Outcome, int]
    """Of the units that have ended."""
    cells: tuple[Cell, ...]
    """The first of its units."""


class Board(Record):
    status: Status
    finished: bool
    """Nothing is left to run. A shard is partial even then."""
    shard: str | None
    benchmark: str
    scripted: bool
    planned: int
    outcomes: dict[Outcome, int]
    stages: dict[Phase, int]
    spent_usd: Money
    by_role: dict[Role, Money]
    unsettled_usd: Money
    unpriced_calls: int
    max_usd: Money | None
    unit_max_usd: Money | None
    cap_mode: CapMode | None
    stopped_by_cap: bool
    stopped_early: bool = False
    """Its experiment needed no more of it."""
    stop_reason: str | None
    waiting: str | None = None
    """For a provider that is failing, or for the calls in flight of a run that is stopping."""
    seconds_left: float | None
    lanes: tuple[ArmProgress, ...]


def board(folder: Path) -> Board:
    """Read the board of the run or experiment in `folder`."""
    arms = arms_of(folder)
    lives = {name: live_of(run) for name, run in arms.items()}
    results = {name: result_of(run) for name, run in arms.items()}
    lanes = [_lane(name, run, results[name], lives[name], MAX_CELLS // len(arms)) for name, run in arms.items()]
    by_role: defaultdict[Role, Decimal] = defaultdict(Decimal)
    money = [lives[name] or results[name].budget for name in arms]
    for role, cost in (part for one in money for part in one.by_role.items()):
        by_role[role] += cost
    going, first = [live for live in lives.values() if live], next(iter(results.values()))
    reasons = [live.stopping for live in going] or [
        one.stop_reason for one in results.values() if not one.stopped_early
    ]
    outcomes = sum((Counter(lane.outcomes) for lane in lanes), Counter[Outcome]())
    return Board(
        status="running" if going else "complete" if all(one.score for one in results.values()) else "partial",
        finished=not going and all(one.finished for one in results.values()),
        shard=first.shard.name if first.shard else None,
        benchmark=first.benchmark,
        scripted=any(result.scripted for result in results.values()),
        planned=sum(lane.planned for lane in lanes),
        outcomes={outcome: outcomes[outcome] for outcome in Outcome if outcomes[outcome]},
        stages=Counter(stage for live in going for stage in live.working.values()),
        spent_usd=sum(by_role.values(), ZERO),
        by_role=by_role,
        unsettled_usd=sum((one.unsettled_usd for one in money), ZERO),
        unpriced_calls=sum(result.budget.unpriced_calls for result in results.values()),
        max_usd=first.budget.max_usd,
        unit_max_usd=first.budget.unit_max_usd,
        cap_mode=first.budget.cap_mode,
        stopped_by_cap=not going and any(result.budget.stopped for result in results.values()),
        stopped_early=not going and ended_early(results.values()),
        stop_reason=next(filter(None, reasons), None),
        waiting=next(filter(None, (live.waiting for live in going)), None),
        seconds_left=going[0].seconds_left if going else None,
        lanes=tuple(lanes),
    )


def _lane(arm: str, folder: Path, result: Result, live: LiveStatus | None, most: int) -> ArmProgress:
    units = units_of(folder, 0, most // result.k * result.k or most).units
    outcomes = live.outcomes if live else result.outcomes
    return ArmProgress(
        run=seen.id_of(folder),
        arm=arm,
        planned=result.planned,
        outcomes={outcome: count for outcome, count in outcomes.items() if count},
        cells=tuple(_cell(unit, live) for unit in units),
    )


def _cell(unit: UnitResult, live: LiveStatus | None) -> Cell:
    stage = live.working.get(unit.id) if live else None
    ended: UnitResult | EndedUnit | None = unit
    if live:
        waits = unit.outcome is Outcome.NOT_RUN or unit.cause is Cause.INTERRUPTED
        ended = None if stage else live.ended.get(unit.id) or (None if waits else unit)
    outcome, cause = (ended.outcome, ended.cause) if ended else (None, None)
    return Cell(unit=unit.id, problem=unit.problem, stage=stage, outcome=outcome, cause=cause)
