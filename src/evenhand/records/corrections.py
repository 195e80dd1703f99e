"""A person's correction of a verdict. It is kept beside the evidence, and laid over it when a run is read."""

from typing import Literal

from evenhand.records.base import Record
from evenhand.records.check import CheckResult
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.reasons import Reason


class Correction(Record):
    """A line of `corrections.jsonl`. A unit's last line is the one that counts."""

    format: Literal[1] = 1
    unit: str
    passed: bool | None
    """None undoes the unit's earlier corrections."""
    reason: str
    time: str
    work: str
    """A hash of what the agent left. The correction holds for that work, however often it is graded."""


class Graded(Record):
    """The fields of a unit that a correction replaces."""

    outcome: Outcome
    cause: Cause | None
    reason: Reason | None
    detail: str
    checks: tuple[CheckResult, ...]


class Corrected(Record):
    """What a corrected unit keeps of its correction, and of the grader's verdict."""

    reason: str
    time: str
    graded: Graded


class CorrectionSummary(Record):
    """A run's corrections, and its score without them."""

    to_passed: int
    to_failed: int
    without_effect: int
    """The grader now agrees with these, or their unit no longer holds the work that was corrected."""
    pass_rate_without: float | None
    interval_without: tuple[float, float] | None
    bounds_without: tuple[float, float] | None
    """In place of those two, while the run has no score."""


class ComparedWithout(Record):
    """What a comparison finds without its sides' corrections."""

    corrected: tuple[int, ...]
    """How many units of each side are corrected."""
    summary: str
    difference: float | None
    changes_verdict: bool
    """A pair's verdict, or the gate's, rests on the corrections."""
