"""What is said of a unit's tries and calls, and in which words. `show --unit` and the unit's pages both draw it."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from evenhand.records.base import Money, Record
from evenhand.records.call import Call, Ending, Refused, Role, Source
from evenhand.records.layout import Fact
from evenhand.records.outcome import Cause
from evenhand.records.unit import Try, UnitResult
from evenhand.records.words import usd
from evenhand.report.run import ENDINGS

_REFUSALS = {
    Refused.UNIT: "the cap per problem",
    Refused.RUN: "the run's cap",
    Refused.PRICE: "its cost has no bound",
    Refused.LEDGER: "its booking could not be written",
}


class CallFacts(Record):
    number: int
    """Among the unit's calls, from 1."""
    try_number: int
    role: Role
    model: str
    path: str
    started: float
    seconds: float
    status: int | None
    fault: str | None
    refused: Refused | None
    truncated: bool
    ending: Ending | None = None
    """Set if the model did not finish its reply."""
    in_flight: bool = False
    source: Source
    cost_usd: Money
    booked_usd: Money
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None

    @classmethod
    def of(cls, number: int, call: Call, *, running: bool = False, **more: Any) -> Self:
        """Describe a call. `running` says that its unit is at work, and `more` are a subclass's fields."""
        sent, end, usage = call.sent, call.settled, call.settled.usage
        in_flight = running and end.source is Source.UNSETTLED and end.status is None and not end.seconds
        return cls(
            number=number,
            **{name: getattr(sent, name) for name in ("try_number", "role", "model", "path", "started", "booked_usd")},
            **{name: getattr(end, name) for name in ("seconds", "status", "refused", "truncated", "source")},
            in_flight=in_flight,
            fault=None if in_flight else end.fault,
            ending=call.ending,
            cost_usd=end.cost_usd,
            input_tokens=usage.input if usage else None,
            output_tokens=usage.output if usage else None,
            cached_tokens=usage.cache_read if usage else None,
            **more,
        )

    @property
    def outcome(self) -> str:
        """Say how the call ended, such as "HTTP 200, cut off at an output limit"."""
        if self.refused:
            return f"Refused: {_REFUSALS[self.refused]}"
        status = f"HTTP {self.status}" if self.status else "In flight" if self.in_flight else "No answer"
        ending = self.ending or (Ending.CUT_OFF if self.truncated else None)
        return f"{status}, {ENDINGS[ending]}" if ending else status

    @property
    def cost(self) -> str:
        return "unknown" if self.source is Source.UNPRICED else usd(self.cost_usd)


def own_tries(tries: Sequence[Try], origin: str) -> Sequence[Try]:
    """Leave out a regrade's first try, which only brought the agent's work over from the source run."""
    return tries[1:] if origin == "regrade" and tries[1:] and tries[0].cause is Cause.INTERRUPTED else tries


def unit_facts(unit: UnitResult) -> Iterator[Fact]:
    """Yield what a reader must know of a unit beside its outcome."""
    if unit.endings:
        yield "Replies", ", ".join(f"{count:,} {ENDINGS[ending]}" for ending, count in unit.endings.items()) + "."
    if unit.redrawn:
        yield "Redrawn", "It had a second chance at a reply."
    if unit.labels:
        yield "Conditions", ", ".join(unit.labels)
