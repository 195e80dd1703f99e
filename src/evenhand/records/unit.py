"""One attempt at one problem: as planned, as tried, and as reported."""

from dataclasses import dataclass
from typing import Self

from pydantic import ConfigDict, Field

from evenhand.records.base import ZERO, Money, Record, WithUnknowns
from evenhand.records.call import Ending, Role
from evenhand.records.check import CheckResult, Finding
from evenhand.records.checkpoint import Checkpoint
from evenhand.records.corrections import Corrected
from evenhand.records.outcome import Cause, Event, Outcome
from evenhand.records.problem import Problem, Snapshot
from evenhand.records.reasons import Reason
from evenhand.records.review import Rating, SelfReview
from evenhand.records.steps import StepRecord, StepScore


def unit_id(problem: str, attempt: int) -> str:
    return f"{problem}#{attempt}"


@dataclass(frozen=True, slots=True)
class Unit:
    problem: Problem
    attempt: int

    @property
    def id(self) -> str:
        return unit_id(self.problem.id, self.attempt)


class Tokens(Record):
    calls: int = 0
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


class Measures(Record):
    """The measures of one try. One is None if the record lacks its data, as when a provider reports no usage."""

    turns: int = 0
    side_calls: int = 0
    failed_calls: int = 0
    conversations: int = 0
    compactions: int = 0
    tool_calls: int = 0
    repeated_calls: int = 0
    final_repeats: int | None = None
    context_peak: int | None = None
    context_growth: float | None = None
    cache_hit_rate: float | None = None
    tokens_per_second: float | None = None
    stalls: int = 0


class Claim(Record):
    """What a unit used in calls that this run does not hold: an import's, or those of a regrade's source."""

    cost_usd: Money | None = None
    unsettled_usd: Money = ZERO
    tokens: Tokens | None = None
    seconds: float | None = None


class Try(Record):
    """The evidence of one go at a unit. Until it is graded and classified, it reads as interrupted."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    number: int
    outcome: Outcome = Outcome.INFRASTRUCTURE
    cause: Cause | None = Cause.INTERRUPTED
    detail: str = "Evenhand was stopped before this unit ended."
    events: tuple[Event, ...] = ()
    """Up to the agent's end, in the order in which they count."""
    snapshot: Snapshot | None = None
    began_with: str | None = None
    """The archive of the work folder as the agent found it. It is only shown, and never graded."""
    gradable: bool = Field(default=False, validation_alias="stands", serialization_alias="stands")
    """The agent's part is final, so that only grading can need another try. It is stored as `stands`."""
    reviewed: tuple[Finding, ...] = ()
    steps: tuple[StepRecord, ...] = ()
    log: str = ""
    """The end of what the agent printed."""
    measures: Measures | None = None
    redrawn: bool = False
    """Its agent had a reply in an earlier try, or in another run, that it did not have in this one."""
    endings: dict[Ending, int] = Field(default_factory=dict)
    """In a regrade, which has none of the agent's calls: how those ended."""
    carried: tuple[float, ...] | None = None
    """Once the unit has been stopped: the replies that this try stands on, each by the time its call was sent."""
    clock: float | None = None
    """The agent's time when it was stopped."""
    spoilt: tuple[float, ...] = ()
    """Of those, the ones that could not be used, and are not given to a later try."""
    checkpoint: Checkpoint | None = None
    checks: tuple[CheckResult, ...] = ()
    graded: dict[str, tuple[CheckResult, ...]] = Field(default_factory=dict)
    """The oracle's verdict on each snapshot before or after a step, by archive."""
    self_review: SelfReview | None = None
    rating: Rating | None = None
    seconds: float = 0
    worker: str | None = None
    """On a cluster, its address."""
    claim: Claim | None = None
    reason: Reason | None = None
    """In an import, why it missed, where the source shows that."""

    @property
    def first_archive(self) -> str | None:
        """The work folder from which the agent started, if it was kept."""
        return (self.steps[0].before if self.steps else None) or self.began_with

    @property
    def final_archives(self) -> tuple[str, ...]:
        """What the benchmark grades. To it, a plan's steps are one piece of work, and leave one archive."""
        archives = self.snapshot.archives if self.snapshot else ()
        return archives[-1:] if self.steps else archives

    def without_snapshots(self) -> Self:
        """Return the try without its snapshots, and without all that rests on them."""
        gone = dict.fromkeys(("snapshot", "began_with", "checkpoint"))
        return self.model_copy(update=gone | {"gradable": False, "steps": (), "graded": {}, "checks": ()})

    @property
    def archives(self) -> set[str]:
        """The names of all the snapshots that this try keeps."""
        last = self.snapshot.archives if self.snapshot else ()
        between = (archive for step in self.steps if step.after for archive in (step.before, step.after))
        saved = self.checkpoint.archives if self.checkpoint else ()
        return set(filter(None, (self.began_with, *last, *between, *saved)))


class UnitResult(WithUnknowns):
    """A line of `units.jsonl`. Costs and tokens cover all of the unit's tries."""

    id: str
    problem: str
    attempt: int
    redrawn: bool = False
    outcome: Outcome
    cause: Cause | None = None
    reason: Reason | None = None
    """Why it did not pass."""
    detail: str = ""
    question: str = ""
    """The problem's instruction. Empty in a run whose database is of format 3 or earlier, as are `tags`."""
    reply: str = ""
    tags: dict[str, str] = Field(default_factory=dict)
    group: str = ""
    metrics: dict[str, float] = Field(default_factory=dict)
    cost_usd: Money = ZERO
    unsettled_usd: Money = ZERO
    unpriced_calls: int = 0
    tokens: dict[Role, Tokens] = Field(default_factory=dict)
    endings: dict[Ending, int] = Field(default_factory=dict)
    """The agent's replies that the model did not finish."""
    tries: int = 0
    seconds: float = 0
    labels: tuple[str, ...] = ()
    measures: Measures | None = None
    checks: tuple[CheckResult, ...]
    plan: str | None = None
    """The hash of the plan that it followed."""
    steps: tuple[StepScore, ...] = ()
    self_review: SelfReview | None = None
    rating: Rating | None = None
    correction: Corrected | None = None
    """Set if its verdict was corrected. The fields above then hold the corrected verdict."""
    unknown: tuple[str, ...] = ()

    def as_graded(self) -> Self:
        """The unit without its correction."""
        return self.model_copy(update={**dict(self.correction.graded), "correction": None}) if self.correction else self
