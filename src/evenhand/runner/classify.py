"""From evidence to outcome. The only place where blame is given."""

from collections.abc import Sequence

from evenhand.records.check import CheckResult, Status
from evenhand.records.outcome import Cause, Event, Outcome


def classify(events: Sequence[Event], checks: Sequence[CheckResult]) -> tuple[Outcome, Cause | None, str]:
    """The outcome, its cause and a sentence of detail. `events` are in order, and the first one decides."""
    if events:
        return events[0].cause.outcome, events[0].cause, events[0].detail
    for check in checks:
        if check.required and check.status in (Status.FAIL, Status.NOT_ATTEMPTED):
            return Outcome.FAILED, None, check.detail
    for check in checks:
        if not check.status.decided:
            return Outcome.INFRASTRUCTURE, Cause.CHECK, check.detail
    if not any(check.required for check in checks):
        return Outcome.FAILED, None, "No required check reported."
    return Outcome.PASSED, None, ""
