"""`live.json`: what a run is doing this moment. It is there only while the run is in progress, or after a kill."""

from typing import Literal

from evenhand.records.base import Money, Record
from evenhand.records.call import Role
from evenhand.records.outcome import Cause, Outcome

Phase = Literal["agent", "grading"]


class EndedUnit(Record):
    outcome: Outcome
    cause: Cause | None


class LiveStatus(Record):
    format: Literal[1] = 1
    time: float = 0
    """When it was written, by the clock of the calls' records."""
    outcomes: dict[Outcome, int]
    """Of the units that have ended, with those scored in earlier sessions."""
    by_role: dict[Role, Money]
    unsettled_usd: Money
    seconds_left: float | None
    stopping: str | None
    waiting: str | None = None
    working: dict[str, Phase]
    ended: dict[str, EndedUnit]
    """The first of this session, which `units.jsonl` may not have yet."""
