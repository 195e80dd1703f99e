"""What `compare` finds. Rates, scores and their differences lie between -1 and 1; a difference is A minus B."""

from typing import Literal

from pydantic import Field

from evenhand.records.base import Money, Record
from evenhand.records.call import Ending
from evenhand.records.corrections import ComparedWithout
from evenhand.records.key import Key
from evenhand.records.reasons import Gap
from evenhand.records.result import Metric
from evenhand.records.review import Reviews
from evenhand.records.steps import StepComparison
from evenhand.records.varied import VariedField

Verdict = Literal["a_better", "b_better", "cannot_tell"]


class Difference(Record):
    """The interval, the p-value and the verdict hold whichever way the redrawn and the unscored units fall."""

    difference: float | None
    """As observed. None while any unit is unscored, and `bounds` then has what those allow."""
    bounds: tuple[float, float] | None = None
    interval: tuple[float, float]
    p_value: float
    verdict: Verdict


class Pair(Difference):
    """The difference in pass rate between two sides."""

    a: str
    b: str
    won: int
    """How many problems `a` passes more often than `b`, whichever way their unscored units fall."""
    lost: int
    weighted: Difference | None
    """Withheld while any check is undecided."""
    redrawn_as_misses: Difference | None
    """The pass rates again, if any redrawn unit passed."""
    depends_on_redrawn: bool
    """No winner is named, though there is one for some outcomes of the redrawn units."""
    depends_on_unscored: bool = False
    """No winner is named, though finishing the runs may bring one."""
    metrics: dict[str, Difference] = Field(default_factory=dict)
    """Of the metrics that both sides have, corrected for their number too."""


class SideUsage(Record):
    """What a side's compared, scored units used. None means unknown, which is never 0."""

    cost_usd: Money | None
    unsettled_usd: Money
    cost_per_attempt_usd: Money | None
    cost_per_pass_usd: Money | None
    """Also None if nothing passed."""
    input_tokens: int | None
    """The agent's own. So too `output_tokens`."""
    output_tokens: int | None
    seconds: float | None


class Side(Record):
    letter: str
    name: str
    """What tells it from the other sides, such as its model."""
    runs: tuple[str, ...]
    scripted: bool
    units: int
    passed: int
    redrawn: int
    unscored: int = 0
    """They count among `units` and `attempts`."""
    endings: dict[Ending, int] = Field(default_factory=dict)
    """The replies in its scored units that the model did not finish."""
    attempts: tuple[int, int]
    """The fewest and the most at any problem."""
    pass_rate: float | None
    """None while any unit is unscored, and `bounds` then has what those allow."""
    bounds: tuple[float, float] | None = None
    interval: tuple[float, float]
    weighted_score_pct: float | None
    metrics: dict[str, Metric] = Field(default_factory=dict)
    """Empty while any unit is unscored."""
    usage: SideUsage
    reviews: Reviews | None = None
    key: Key


class RankedSide(Record):
    side: str
    rank: int
    """One more than the number of sides shown to be better."""
    beats: tuple[str, ...]
    tied_with: tuple[str, ...]


class CheckRates(Record):
    """One check's rates. Each tuple here and in ProblemRates has an entry for each side."""

    id: str
    problem: str | None
    """None for a check that most problems have, which is counted over all of those."""
    pass_rates: tuple[float | None, ...]
    """Of the times that it was decided. None also where an unscored unit has it."""
    bounds: tuple[tuple[float, float] | None, ...] = ()
    """Empty unless an unscored unit has it."""
    undecided: tuple[int, ...]
    judged: bool = False


class ProblemRates(Record):
    id: str
    passes: tuple[int, ...]
    attempts: tuple[int, ...]
    unscored: tuple[int, ...] = ()
    """Empty unless there are any."""


class SliceGap(Difference):
    a: str
    b: str


class ComparedSlice(Record):
    """The problems that have one value in a column. Each tuple but `pairs` has an entry for each side."""

    problems: int
    pass_rates: tuple[float | None, ...]
    """None while any unit is unscored."""
    intervals: tuple[tuple[float, float], ...]
    pairs: tuple[SliceGap, ...]
    """Corrected for the number of pairs in all the slices of all columns."""


class LeftOutProblems(Record):
    changed: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """Not on every side."""


class Gate(Record):
    max_drop: float
    """In percentage points."""
    status: Literal["passed", "worse", "too_little_evidence", "undecided"]
    summary: str


class Stopping(Record):
    """The looks of an experiment that may stop early."""

    looks: tuple[int, ...]
    """How many problems each planned look covers. The last covers all."""
    taken: int
    problems: tuple[int, ...]
    """For each side, how many problems its figures are of. A pair's are of no more than either side's."""
    units_saved: int
    saved_usd: Money | None
    """Estimated from the units that ran. None if their cost is unknown, or none was saved."""
    summary: str


class Comparison(Record):
    """A comparison's result. With more than two sides, its own figures are those of the first of the `pairs`."""

    format: Literal[1] = 1
    cautions: tuple[str, ...]
    """What a reader must know before the verdict."""
    summary: str
    difference: float | None
    bounds: tuple[float, float] | None = None
    interval: tuple[float, float]
    p_value: float
    verdict: Verdict
    weighted: Difference | None
    depends_on_redrawn: bool
    depends_on_unscored: bool = False
    detectable_difference: float | None
    """The least true difference in pass rate that such a sample finds four times in five. None if it finds none."""
    method: str
    gate: Gate | None
    benchmark: str
    provisional: bool
    scripted: bool
    budget_mismatch: bool
    unknown: tuple[str, ...]
    """The fields of the key that could not be checked, as an import does not know them."""
    varied: tuple[VariedField, ...]
    notes: tuple[str, ...]
    sides: tuple[Side, ...]
    ranking: tuple[RankedSide, ...]
    pairs: tuple[Pair, ...]
    won: tuple[str, ...]
    """The problems that A passes more often than B, the widest gap first. So too `lost`."""
    lost: tuple[str, ...]
    left_out: LeftOutProblems
    checks: tuple[CheckRates, ...]
    problems: tuple[ProblemRates, ...]
    idle_pass_rate: float = 0
    """The share of the problems compared that doing nothing passes."""
    step: str | None = None
    """The step that every side ran alone."""
    steps: StepComparison | None = None
    gap: Gap | None = None
    """By reason. With more than two sides, it is that between the first and the last in the ranking."""
    without_corrections: ComparedWithout | None = None
    chosen_by_failure: bool = False
    """Its problems are those that an earlier run missed, so it says nothing of the whole benchmark."""
    by: dict[str, dict[str, ComparedSlice]] = Field(default_factory=dict)
    stopped_early: bool = False
    """The sides' rates are then of a sample, and the differences are corrected for the stop."""
    stopping: Stopping | None = None
