"""Opinions of a snapshot, the agent's own and an independent reviewer's. Neither decides an outcome."""

from typing import Annotated

from pydantic import Field

from evenhand.records.base import Record

Share = Annotated[float, Field(ge=0, le=1)]


class Requirement(Record):
    id: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,63}$")
    text: str = Field(min_length=1)
    """For the agent and the reviewer, so it says only what the instruction does."""
    checks: tuple[str, ...] = Field(min_length=1)
    """It is met if all of these pass. Neither of them sees these."""


class Belief(Requirement):
    probability: Share | None = None
    """None if the agent gave none."""


class SelfReview(Record):
    beliefs: tuple[Belief, ...]
    lost: bool = False
    """The machine, not the agent, is why there are no answers."""
    detail: str = ""
    """Why any are missing."""


class Rating(Record):
    model: str
    prompt: str
    """The hash of what the reviewer is told."""
    value: Share | None = None
    """None if the reviewer gave no rating."""
    detail: str = ""
    """Its reason, or why there is none."""
    files: int = 0
    left_out: int = 0
    """Of those files, how many it was not shown whole."""


class Calibration(Record):
    """The self-reviews of a run. Every unit weighs the same, and so does each of its requirements."""

    brier: float | None
    """An unanswered requirement counts as 1, the worst. Withheld while any unit is open."""
    brier_bounds: tuple[float, float]
    baseline: float | None
    """The Brier score of giving `met` as every probability."""
    met: float | None
    confidence: float | None
    """The mean of the probabilities given."""
    asked: int
    unanswered: int
    """Of the requirements asked about."""
    open: int
    """Units that are unscored, have lost their review, or have a requirement whose checks are undecided."""
    example: str = ""
    """Why one is unanswered or open."""


class Ratings(Record):
    model: str
    prompts: tuple[str, ...] = ()
    weight: float
    rated: int
    unrated: int
    rating_pct: float | None
    """The mean over all planned units. Withheld while any has none."""
    blended_pct: float | None
    """None with no weight, and withheld while the rating or the weighted score is."""
    blended_bounds_pct: tuple[float, float] | None
    partly_seen: int
    """Units whose files did not all fit the reviewer's window."""
    example: str = ""
    """Why a scored unit has no rating."""


class Reviews(Record):
    self_review: Calibration | None = None
    reviewer: Ratings | None = None
