"""A long task's plan, and what became of each of its steps."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from evenhand.records.base import Record
from evenhand.records.box import Host
from evenhand.records.outcome import Cause
from evenhand.records.problem import Problem

PLAN_FILE = "/logs/agent/plan.json"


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
    stopped: str | None = None
    """Why the checkpoint judge stopped it, if it did."""
    model: str | None = None
    rescued: bool = False
    before: str | None = None
    """The archive that it started from, in the run's snapshots/ folder. None if it was not reached."""
    after: str | None = None
    started: float = 0
    """By the clock of the calls' records. Its calls are the agent's from then until `finished`."""
    finished: float = 0
    away: float = 0
    """The seconds in between for which its unit was stopped."""
    note: str = ""
    lessons: tuple[str, ...] = ()
    """Those that it added."""
    verification: str = ""
    """What the status rests on."""


class Verification(NamedTuple):
    passed: bool
    output: str
    """The agent reads it, so it holds nothing that only the oracle knows."""


@runtime_checkable
class Verifiable(Protocol):
    """A staged benchmark whose problems are one instruction, and that can build and test any snapshot of the work."""

    async def verify(self, problem: Problem, archive: Path, host: Host, hidden: Sequence[Path]) -> Verification:
        """Run the build and the agent's own tests, out of sight of `hidden`. Raises SandboxError if it cannot."""


@runtime_checkable
class Planned(Protocol):
    """A staged benchmark that comes with a plan for its problems."""

    def plan(self, problem: Problem) -> Sequence[PlanStep]:
        """Return the problem's plan, which is empty if it has none."""

    def solution(self, problem: Problem, step: str) -> Path | None:
        """A folder whose solve.sh, run from /solution, does that step once those before it are done."""
