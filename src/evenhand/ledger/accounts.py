"""The ledger's values: accounts, the order of running units, calls' estimates and bookings, and replies' lengths."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from itertools import count, takewhile
from typing import NamedTuple

from evenhand.records.base import ZERO
from evenhand.records.call import Refused, Settled, Source
from evenhand.records.outcome import Cause, Event

NO_CAP = Decimal("Infinity")
LONGEST_REPLY = 1_000_000
"""The tokens that stand in for a model's longest reply while that is unknown."""
# A conversation that is half over has cost a quarter, since each turn sends all the earlier ones.
UNKNOWN_REST = 3


@dataclass(slots=True, eq=False)
class UnitPlace:
    """A unit's place in the order, which it keeps from try to try."""

    number: int
    kind: Hashable
    """Units of one kind cost about the same."""
    spent: Decimal = ZERO


class UnitOrder:
    """The running units, oldest first, with the mean cost of those that have ended."""

    def __init__(self) -> None:
        self.to_come = 0
        """How many units have not ended."""
        self.acting: dict[UnitPlace, None] = {}
        """The units whose agent is not done."""
        self._numbers = count(1)
        self._ended: Counter[Hashable] = Counter()
        self._costs: defaultdict[Hashable, Decimal] = defaultdict(Decimal)
        self._costliest = ZERO

    def place(self, kind: Hashable) -> UnitPlace:
        """Return a place behind all others, for a new unit."""
        return UnitPlace(next(self._numbers), kind)

    def charge(self, place: UnitPlace, usd: Decimal) -> None:
        place.spent += usd
        self._costliest = max(self._costliest, place.spent)

    def learn(self, kind: Hashable, usd: Decimal) -> None:
        """Note what a whole unit of this kind has cost."""
        self._ended[kind] += 1
        self._costs[kind] += usd
        self._costliest = max(self._costliest, usd)

    def rest(self, place: UnitPlace) -> Decimal:
        """Return what the unit is still likely to cost."""
        if not (ended := self._ended[place.kind]):
            return UNKNOWN_REST * place.spent
        return max(self._costs[place.kind] / ended - place.spent, place.spent / 2)

    def leaves_enough(self, place: UnitPlace, left: Decimal) -> bool:
        """Return whether this money is likely to finish the units that are older than this one."""
        if left >= len(self.acting) * UNKNOWN_REST * self._costliest:
            return True
        kept = sum(map(self.rest, takewhile(lambda other: other is not place, self.acting)))
        return not kept or left >= kept

    def outlook(self) -> Decimal:
        """Return what the rest of the run is likely to cost."""
        return self.to_come * sum(self._costs.values(), ZERO) / max(self._ended.total(), 1)


class CallRefusal(Exception):
    """A call may not go out, because of a cap, a budget or a missing price."""

    def __init__(self, kind: Refused, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind
        self.event = Event(cause, detail)

    def again(self) -> "CallRefusal":
        """Return the same refusal for another call, without this one's traceback."""
        return CallRefusal(self.kind, *self.event)


@dataclass(slots=True, eq=False)
class Account:
    """The money of a run, or of one try of a unit, against its cap."""

    cap: Decimal = NO_CAP
    settled: Decimal = ZERO
    unsettled: Decimal = ZERO
    booked: Decimal = ZERO
    closed: CallRefusal | None = None
    """Once set, every further call gets this refusal."""
    place: UnitPlace | None = None
    wasted: Decimal = ZERO
    """The part of a unit's settled money that went on replies which were thrown away."""

    @property
    def capped(self) -> bool:
        return self.cap.is_finite()

    @property
    def left(self) -> Decimal:
        """The money that would be left with nothing in flight."""
        return self.cap - self.settled - self.unsettled

    @property
    def free(self) -> Decimal:
        """The money that is left and not booked."""
        return self.left - self.booked

    @property
    def in_doubt(self) -> Decimal:
        """The money that is gone from the account, though its owner may have had nothing for it."""
        return self.unsettled + self.wasted

    def count(self, end: Settled) -> None:
        """Add a call that was settled earlier."""
        if end.source is Source.UNSETTLED:
            self.unsettled += end.cost_usd
        else:
            self.settled += end.cost_usd


@dataclass(slots=True)
class ReplyStats:
    """One model's calls in flight, and the lengths in tokens of its replies in this run."""

    count: int = 0
    total: int = 0
    longest: int = 0
    flying: int = 0

    def add(self, tokens: int) -> None:
        self.count += 1
        self.total += tokens
        self.longest = max(self.longest, tokens)

    def mean(self, before_any: int) -> int:
        return -(-self.total // self.count) if self.count else before_any


class CallEstimate(NamedTuple):
    """What a call can cost, as a function of its output limit."""

    model: str
    input_usd: Decimal
    token_usd: Decimal
    """What one more token of output limit can cost, over all of the call's choices."""
    limit: int | None = None
    """The output limit that the request has without the ledger."""
    least: int = 1
    """The lowest limit that keeps the request valid."""
    most: int = LONGEST_REPLY
    """The longest reply that the model can give."""
    quota: int | None = None
    """The limit that a provider's tokens a minute leave room for, if it charges limits against those."""
    roof: int | None = None
    """The highest limit that the quota can ever take. It is set once the provider has rejected a call for that."""
    likely_usd: Decimal = ZERO
    """What the input is likely to cost, where `input_usd` is only a bound."""

    def cost(self, tokens: int) -> Decimal:
        """Return the call's cost with so many tokens of output."""
        return self.input_usd + tokens * self.token_usd

    def is_loose(self, money: Decimal) -> bool:
        """Return whether the input's bound exceeds its likely cost by more than a twentieth of this money."""
        return bool(self.likely_usd) and self.input_usd - self.likely_usd > money / 20

    def tokens_for(self, usd: Decimal) -> int:
        """Return the output that this money pays for, beside the input."""
        return int((usd - self.input_usd) // self.token_usd)


class LimitSource(Enum):
    """What set a call's output limit, and so who answers for a reply that it cuts."""

    CALLER = auto()
    UNIT = auto()
    RUN = auto()


@dataclass(slots=True, eq=False)
class Booking:
    """Money that is set aside for a call until it is settled."""

    estimate: CallEstimate
    unit: Account | None
    usd: Decimal
    limit: int | None = None
    """The output limit that must be sent. None leaves the request as it is."""
    bound: LimitSource = LimitSource.CALLER
