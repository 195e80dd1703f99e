"""The order in which running units get scarce money, and what each is still likely to cost."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal
from itertools import count, takewhile

from evenhand.records.base import ZERO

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
