"""What is known of a run as a whole: `result.json`."""

from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from evenhand.records.base import CapMode, Money, Record, WithUnknowns
from evenhand.records.call import Ending, Refused, Role, Source
from evenhand.records.check import Miss
from evenhand.records.corrections import CorrectionSummary
from evenhand.records.key import Key
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.price import Quote
from evenhand.records.provider import Api
from evenhand.records.reasons import Reason
from evenhand.records.review import Reviews
from evenhand.records.shard import Merged, ShardSummary, only_a_part
from evenhand.records.steps import PlanScores
from evenhand.records.unit import Tokens

Origin = Literal["run", "regrade", "import"]
Audited = Literal["passed", "failed", "none"]
"""What an audit on this machine has found of the benchmark's hash."""


class Metric(Record):
    mean: float
    interval: tuple[float, float]
    missing: int = 0
    """The units that did not report it. They count as 0."""


class Slice(Record):
    """The score of the problems that have one value in a column."""

    pass_rate: float
    interval: tuple[float, float]
    problems: int
    metrics: dict[str, Metric] = Field(default_factory=dict)


class Score(Record):
    pass_rate: float
    interval: tuple[float, float]
    """From the lower end with the redrawn units as misses to the upper end with them as passes."""
    interval_method: str
    weighted_score_pct: float | None
    """Withheld while any check is undecided."""
    weighted_bounds_pct: tuple[float, float]
    categories_pct: dict[str, float | None] = Field(default_factory=dict)
    """The weighted score within each category of checks, over the units that have it. Withheld likewise."""
    pass_at_k: dict[str, float]
    pass_hat_k: dict[str, float]
    redrawn: int
    pass_rate_redrawn_as_misses: float
    groups: int | None = None
    """How many sampling units the problems form, if some share one."""
    metrics: dict[str, Metric] = Field(default_factory=dict)
    by: dict[str, dict[str, Slice]] = Field(default_factory=dict)
    """For each column of `--by`, and each of its values."""


class Provisional(Record):
    rate_of_scored: float | None
    bounds: tuple[float, float]


class Spending(WithUnknowns):
    max_usd: Money | None
    unit_max_usd: Money | None
    cap_mode: CapMode | None
    spent_usd: Money
    unsettled_usd: Money
    over_unit: tuple[str, ...]
    stopped: bool
    """The run's cap cut the run short."""
    shards_stopped: int = 0
    """In a merged run, how many shards ran out of their share."""
    by_role: dict[Role, Money]
    by_source: dict[Source, Money]
    unpriced_calls: int
    """An import knows no calls, and counts each unit whose cost it lacks as one."""
    overrun_usd: Money
    lowered_calls: int
    refusals: dict[Refused, int]
    source_usd: Money | None = None
    """In a regrade, what its attempts cost in the run that made them, without that run's grading. None if unknown."""
    unknown: tuple[str, ...] = ()

    @property
    def used_usd(self) -> Decimal:
        """All that counts against the cap."""
        return self.spent_usd + self.unsettled_usd


class JudgedSummary(Record):
    """The checks whose status is a model's opinion, over all planned units."""

    judges: tuple[str, ...]
    checks: int
    of_checks: int
    weight_pct: float
    split: int
    """How many of them the judges of a panel disagreed on."""


class CauseCount(Record):
    units: int
    example: str


class Result(WithUnknowns):
    format: Literal[1] = 1
    status: Literal["complete", "partial"]
    benchmark: str
    agent: str
    model: str | None
    scripted: bool
    """The replies came from a script, not from a model."""
    origin: Origin
    audit: Audited
    idle_pass_rate: float
    """The share of its problems that doing nothing passes."""
    problems: int
    k: int
    planned: int
    outcomes: dict[Outcome, int]
    causes: dict[Cause, CauseCount]
    reasons: dict[Reason, int] = Field(default_factory=dict)
    """How many misses have each reason, the most common first."""
    misses: dict[Miss, int] = Field(default_factory=dict)
    """How many failed units may have failed for the form of their reply, and not for its answer."""
    endings: dict[Ending, int] = Field(default_factory=dict)
    """The agent's replies that the model did not finish."""
    score: Score | None
    provisional: Provisional | None
    corrections: CorrectionSummary | None = None
    """Set if any verdict was corrected. All other figures are with the corrections."""
    failed_in: str | None = None
    """The run whose misses are this run's problems. The score is then not the benchmark's."""
    shard: ShardSummary | None = None
    merged: Merged | None = None
    step: str | None = None
    """The step that was run alone, which is then all that the score is of."""
    plans: tuple[PlanScores, ...] = ()
    judged: JudgedSummary | None = None
    reviews: Reviews | None = None
    fail_under: float | None
    stop_cause: Cause | None
    stop_reason: str | None
    budget: Spending
    prices: tuple[Quote, ...] = ()
    """The rates that its costs were computed from."""
    tokens: dict[Role, Tokens]
    samplers_sent: tuple[dict[str, Any], ...]
    """The distinct sampler settings in the agent's calls, as the relay forwarded them."""
    protocols: tuple[Api, ...] = ()
    """Those over which the agent's conversations went."""
    notes: tuple[str, ...]
    started: str
    seconds: float
    version: str
    key: Key

    @property
    def unscored(self) -> int:
        return sum(count for outcome, count in self.outcomes.items() if not outcome.scored)

    @property
    def finished(self) -> bool:
        """Whether no unit is left to run in this folder. A shard has no score even then."""
        return self.shard.finished if self.shard else self.score is not None

    @property
    def only_a_part(self) -> str:
        """Why it has no score even when it is finished. Empty for a whole run."""
        return only_a_part(self.shard.name if self.shard else None)

    @property
    def stopped_early(self) -> bool:
        """Whether it is an arm of which its experiment needed no more."""
        return self.stop_cause is Cause.STOPPED_EARLY

    @property
    def gate(self) -> Literal["passed", "failed", "undecided"] | None:
        """The verdict of `fail_under`. A partial run is judged by its bounds, and a shard not at all."""
        if self.fail_under is None or self.shard:
            return None
        if self.score:
            return "failed" if self.score.pass_rate < self.fail_under else "passed"
        # A floor of 0 would pass a run that never started.
        if not (self.provisional and self.fail_under):
            return None
        low, high = self.provisional.bounds
        return "failed" if high < self.fail_under else "passed" if low >= self.fail_under else "undecided"

    @property
    def gate_failed(self) -> bool:
        return self.gate == "failed"

    unknown: tuple[str, ...] = ()
