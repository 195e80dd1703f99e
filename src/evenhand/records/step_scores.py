"""What the oracle found after each step. A `_pct` is in points of the problem's weighted score."""

from typing import Literal

from pydantic import Field

from evenhand.records.base import ZERO, Money, Record
from evenhand.records.outcome import Cause
from evenhand.records.steps import StepStatus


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
