"""Adding up calls: money, tokens, and what the wire showed."""

from collections import Counter, defaultdict
from decimal import Decimal
from typing import Any

from evenhand.records.base import ZERO
from evenhand.records.call import Call, Refused, Role, Source
from evenhand.records.unit import Tokens, UnitResult

KEPT_SAMPLERS = 20


class Totals:
    """The money and tokens of some calls."""

    def __init__(self) -> None:
        self.spent = self.unsettled = ZERO
        self.unpriced = 0
        self._tokens: dict[Role, list[int]] = {}

    @property
    def tokens(self) -> dict[Role, Tokens]:
        return {role: Tokens(**dict(zip(_COUNTS, counts, strict=True))) for role, counts in self._tokens.items()}

    def add(self, call: Call) -> None:
        end = call.settled
        if end.refused:
            return
        if end.source is Source.UNSETTLED:
            self.unsettled += end.cost_usd
        else:
            self.spent += end.cost_usd
        self.unpriced += end.source is Source.UNPRICED
        counts = self._tokens.setdefault(call.sent.role, [0] * len(_COUNTS))
        counts[0] += 1
        if end.usage:
            for place, name in enumerate(_COUNTS[1:], 1):
                counts[place] += getattr(end.usage, name)


class RunTotals(Totals):
    """A whole run's totals, also by role and source, with the models served and the settings sent."""

    def __init__(self) -> None:
        super().__init__()
        self.by_role: defaultdict[Role, Decimal] = defaultdict(Decimal)
        self.by_source: defaultdict[Source, Decimal] = defaultdict(Decimal)
        self.refusals: Counter[Refused] = Counter()
        self.served: defaultdict[tuple[Role, str], set[str]] = defaultdict(set)
        self.samplers: list[dict[str, Any]] = []
        self.paths: set[str] = set()
        """Those of the agent's calls that got a reply."""
        self.overrun = ZERO
        self.lowered = 0

    def add(self, call: Call) -> None:
        super().add(call)
        sent, end = call.sent, call.settled
        if end.refused:
            self.refusals[end.refused] += 1
            return
        if end.source in (Source.REPORTED, Source.COMPUTED, Source.UNSETTLED):
            self.by_source[end.source] += end.cost_usd
            self.by_role[sent.role] += ZERO if end.source is Source.UNSETTLED else end.cost_usd
            self.overrun += call.overrun_usd if sent.booked_usd else ZERO
        if end.served and end.replied and not end.fault:
            self.served[sent.role, sent.model].add(end.served)
        self.lowered += sent.limit_sent != sent.limit_asked
        if sent.role is Role.AGENT:
            if end.replied:
                self.paths.add(sent.path)
            own = sent.sampler if sent.limit_sent == sent.limit_asked else _as_asked(sent.sampler, sent.limit_asked)
            if own not in self.samplers and len(self.samplers) < KEPT_SAMPLERS:
                self.samplers.append(own)

    def add_imported(self, unit: UnitResult) -> None:
        """Add an imported unit, which has no calls, by what its source reports."""
        self.unpriced += unit.unpriced_calls
        if "cost_usd" not in unit.unknown:
            self.spent += unit.cost_usd
            self.by_role[Role.AGENT] += unit.cost_usd
            self.by_source[Source.REPORTED] += unit.cost_usd
        for role, tokens in unit.tokens.items():
            counts = self._tokens.setdefault(role, [0] * len(_COUNTS))
            for place, name in enumerate(_COUNTS):
                counts[place] += getattr(tokens, name)


_COUNTS = tuple(Tokens.model_fields)


def _as_asked(sampler: dict[str, Any], limit: int | None) -> dict[str, Any]:
    """Put back the caller's output limit, since the ledger's own differs from call to call."""
    settings = {
        name: limit if name.startswith("max") and name.lower().endswith("tokens") else value
        for name, value in sampler.items()
    }
    return {name: value for name, value in settings.items() if value is not None}
