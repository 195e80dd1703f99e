"""Why a unit did not pass, and how much of a gap between two sides each reason makes up."""

from enum import StrEnum

from evenhand.records.base import Record


class Reason(StrEnum):
    """Why a unit did not pass. `results/reasons.py` decides that."""

    WRONG_ANSWER = "wrong_answer"
    UNMATCHED_ANSWER = "unmatched_answer"
    NO_ANSWER = "no_answer"
    CUT_OFF = "cut_off"
    REFUSED = "refused"
    FAILED_TESTS = "failed_tests"
    WRONG_STATE = "wrong_state"
    MISSING_FACT = "missing_fact"
    FAILED_CHECKS = "failed_checks"
    LOOP = "loop"
    BUDGET = "budget"
    CONTEXT_OVERFLOW = "context_overflow"
    MALFORMED = "malformed"
    CRASHED = "crashed"
    REPORTED_FAILED = "reported_failed"
    CORRECTED = "corrected"
    UNSCORED = "unscored"
    """The only one that is not a miss."""

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Reason.WRONG_ANSWER: "an answer other than the expected one",
    Reason.UNMATCHED_ANSWER: "no match to the expected text, though it may be right in other words",
    Reason.NO_ANSWER: "no answer that could be read",
    Reason.CUT_OFF: "cut off at an output limit",
    Reason.REFUSED: "refused by the model or its filter",
    Reason.FAILED_TESTS: "tests failed",
    Reason.WRONG_STATE: "the conversation left the wrong state",
    Reason.MISSING_FACT: "the user was not told a required fact",
    Reason.FAILED_CHECKS: "another check of the conversation failed",
    Reason.LOOP: "the agent repeated itself to the end",
    Reason.BUDGET: "a budget ran out",
    Reason.CONTEXT_OVERFLOW: "the context window overflowed",
    Reason.MALFORMED: "a request, tool call or plan could not be used",
    Reason.CRASHED: "the agent crashed",
    Reason.REPORTED_FAILED: "the imported results give no more than a failing score",
    Reason.CORRECTED: "passed, and corrected to a miss",
    Reason.UNSCORED: "not scored yet",
}


class GapPart(Record):
    """What one reason adds to the difference in pass rate between two sides."""

    reason: Reason
    difference: float
    """The share of the second side's attempts that it cost, less the share of the first side's."""
    counts: tuple[int, int]
    """The units with this reason on each side."""


class Gap(Record):
    """The difference in pass rate between two sides, split by reason. The parts add up to it."""

    sides: tuple[str, str]
    """Their letters."""
    difference: float
    """The first side's pass rate less the second's. An unscored unit counts as not passed, in a part of its own."""
    parts: tuple[GapPart, ...]
    """The one that adds most to the gap first, and those that narrow it last."""
    summary: str
    """A sentence that names the largest. Empty if there is no gap."""
