"""A long task's plan, and what became of each of its steps."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Protocol, runtime_checkable

from evenhand.records.base import Record
from evenhand.records.outcome import Cause
from evenhand.records.problem import Problem


class PlanStep(Record):
    id: str
    goal: str
    needs: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    """In a reference plan, those that must pass from this step on. The agent never sees them."""


class StepStatus(StrEnum):
    DONE = "done"
    UNFINISHED = "unfinished"
    INCONCLUSIVE = "inconclusive"
    UNVERIFIED = "unverified"
    NOT_REACHED = "not_reached"


class StepRecord(PlanStep):
    status: StepStatus = StepStatus.NOT_REACHED
    ended: Cause | None = None
    """The limit that ended it, if one did."""
    model: str | None = None
    rescued: bool = False
    before: str | None = None
    """The archive that it started from, in the run's snapshots/ folder. None for an empty work folder."""
    after: str | None = None
    started: float = 0
    """By the clock of the calls' records. Its calls are the agent's from then until `finished`."""
    finished: float = 0
    note: str = ""
    verification: str = ""


@runtime_checkable
class Planned(Protocol):
    """A staged benchmark that comes with a plan for its problems."""

    def plan(self, problem: Problem) -> Sequence[PlanStep]: ...
