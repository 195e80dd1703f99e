"""A long task's plan, what became of each step, and its scores. A `_pct` is in points of the weighted score.

Tries, results and comparisons store these, and benchmarks implement the Protocols. The logic is in `steps/`.
"""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from pydantic import Field

from evenhand.records.base import ZERO, Money, Record
from evenhand.records.box import Host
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
    """It builds, at least one of the agent's tests ran, and none failed."""
    UNFINISHED = "unfinished"
    """It does not, or the last reply was empty or cut off, or a step other than `integration` changed no file."""
    INCONCLUSIVE = "inconclusive"
    """Evenhand could not run the tests."""
    UNVERIFIED = "unverified"
    """`--no-verify` was given, or a fault ended the unit here."""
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


class StepUsage(Record):
    """What the agent itself used in a step. None means unknown, which is never 0."""

    cost_usd: Money | None = None
    unsettled_usd: Money = ZERO
    calls: float | None = None
    input_tokens: float | None = None
    output_tokens: float | None = None
    seconds: float = 0


class StepScore(Record):
    """One step of one unit. The tuples hold checks' ids."""

    id: str
    goal: str
    status: StepStatus
    """The harness's word, from the build and the agent's own tests. The rest is the oracle's."""
    ended: Cause | None = None
    model: str | None = None
    rescued: bool = False
    stopped: bool = False
    """By the checkpoint judge."""
    gained: tuple[str, ...] = ()
    """Better than they had ever been."""
    repaired: tuple[str, ...] = ()
    """Won back after an earlier step broke them."""
    broke: tuple[str, ...] = ()
    inherited: tuple[str, ...] = ()
    """Failing before and after, since an earlier step broke them or should have gained them."""
    due: tuple[str, ...] = ()
    """What the reference plan asks of this step."""
    missed: tuple[str, ...] = ()
    """Of those, the ones that fail after it."""
    met_before: bool = False
    """They all passed before it."""
    undecided: tuple[str, ...] = ()
    """Not carried out before it or after it, and so neither a gain nor a loss."""
    fault: str = ""
    """Why its grading is not whole, if it is not."""
    gained_pct: float = 0
    repaired_pct: float = 0
    broke_pct: float = 0
    after_pct: float | None = None
    """The weighted score of what it left. None while a check of that is undecided."""
    usage: StepUsage = StepUsage()


class StepMeans(Record):
    """Means over several attempts at a step, or at a group of steps. A step never reached has gained nothing."""

    attempts: int
    ungraded: int
    """Attempts with an undecided check. They are in none of the oracle's means, which are None if no other is left."""
    gained_pct: float | None
    repaired_pct: float | None
    broke_pct: float | None
    after_pct: float | None
    met: int | None
    """Attempts that left all its due checks passing. None if it has none."""
    met_before: int = 0
    """Attempts that found them all passing already."""
    inheriting: int
    """Attempts that were left with an earlier step's failure."""
    usage: StepUsage
    """The mean of an attempt."""


class StepSummary(StepMeans):
    id: str
    goal: str
    statuses: dict[StepStatus, int]
    ended: dict[Cause, int] = Field(default_factory=dict)
    rescued: int = 0
    stopped: int = 0
    models: tuple[str, ...] = ()
    gained: dict[str, int] = Field(default_factory=dict)
    """In how many attempts, by check. So too the next four."""
    repaired: dict[str, int] = Field(default_factory=dict)
    broke: dict[str, int] = Field(default_factory=dict)
    missed: dict[str, int] = Field(default_factory=dict)
    inherited: dict[str, int] = Field(default_factory=dict)
    fault: str = ""


class PlanScores(Record):
    """The scored units of one problem that followed one plan."""

    problem: str
    plan: str
    """Its hash."""
    units: tuple[str, ...]
    steps: tuple[StepSummary, ...]


class StepGap(Record):
    """The difference in what a step gained, less what it broke, as a share of the weighted score."""

    difference: float
    p_value: float
    """Corrected for the number of rows."""
    verdict: Literal["a_better", "b_better", "cannot_tell"]


class StepRow(Record):
    """One piece of work. Each tuple has an entry for each side."""

    steps: tuple[tuple[str, ...], ...]
    sides: tuple[StepMeans | None, ...]
    """None for a side whose plans lack it."""
    gap: StepGap | None
    """None with more than two sides, or if any attempt was redrawn or not wholly graded."""


class ProblemSteps(Record):
    problem: str
    matched_by: Literal["id", "model"] | None
    """None if the plans differ and no matching is stored."""
    rows: tuple[StepRow, ...]
    unmatched: tuple[tuple[StepSummary, ...], ...]
    """For each side, its steps that are in no row."""


class StepComparison(Record):
    problems: tuple[ProblemSteps, ...]
    matching: str | None
    """Who made it, if one was used."""
    how_to_match: str | None
