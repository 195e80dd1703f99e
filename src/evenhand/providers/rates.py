"""A model's rates under one set of conditions, and the cost of a usage at those rates."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from evenhand.records.base import ZERO
from evenhand.records.call import Usage
from evenhand.records.price import CacheWrites, RateCard

MILLION = 10**6
# What Anthropic and OpenAI both charge, for a price that does not name these rates.
WRITE_FACTOR, LONG_WRITE_FACTOR, SEARCH_USD = Decimal("1.25"), 2, Decimal("0.01")
US_ONLY_FACTOR = Decimal("1.1")


@dataclass(frozen=True, slots=True)
class Rates:
    """A model's rates in USD per million tokens. `search` and `request` are for a single one."""

    input: Decimal
    output: Decimal
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    cache_write_long: Decimal | None = None
    search: Decimal | None = None
    request: Decimal = ZERO
    media: Mapping[str, Decimal] = field(default_factory=dict, hash=False)

    def cost(self, usage: Usage) -> Decimal:
        long_writes = min(usage.cache_write_long, usage.cache_write)
        tokens = (
            max(usage.input - usage.cache_read - usage.cache_write, 0) * self.input
            + usage.cache_read * _or(self.cache_read, self.input)
            + (usage.cache_write - long_writes) * self._write(CacheWrites.SHORT)
            + long_writes * self._write(CacheWrites.LONG)
            + usage.output * self.output
        )
        for kind, count in usage.media.items():
            if kind in self.media:
                tokens += count * (self.media[kind] - (self.input if kind.startswith("input") else self.output))
        if usage.us_only:
            tokens *= US_ONLY_FACTOR
        return tokens / MILLION + usage.searches * _or(self.search, SEARCH_USD) + self.request

    def card(self, above: int = -1, *, tier: str | None = None, hours_utc: str | None = None) -> RateCard:
        """Return the rates for the record, with the defaults that stand in for those which the price does not name."""
        return RateCard(
            above_tokens=above if above >= 0 else None,
            tier=tier,
            hours_utc=hours_utc,
            input=self.input,
            output=self.output,
            cache_read=_or(self.cache_read, self.input),
            cache_write=self._write(CacheWrites.SHORT),
            cache_write_1h=self._write(CacheWrites.LONG),
            search=_or(self.search, SEARCH_USD),
            request=self.request,
            media=dict(self.media),
        )

    def highest_input(self, writes: CacheWrites, media: bool) -> Decimal:
        rate = max(self.input, self.cache_read or ZERO, self._write(writes))
        if writes is CacheWrites.LONG:
            rate = max(rate, self._write(CacheWrites.SHORT))
        return max([rate, *self._media_rates("input")]) if media else rate

    def highest_output(self) -> Decimal:
        return max([self.output, *self._media_rates("output")])

    def _media_rates(self, side: str) -> list[Decimal]:
        return [rate for kind, rate in self.media.items() if kind.startswith(side)]

    def _write(self, writes: CacheWrites) -> Decimal:
        if writes is CacheWrites.LONG:
            return _or(self.cache_write_long, self.input * LONG_WRITE_FACTOR)
        if writes is CacheWrites.SHORT:
            return _or(self.cache_write, self.input * WRITE_FACTOR)
        return _or(self.cache_write, self.input) if writes is CacheWrites.AUTOMATIC else self.input


def _or(rate: Decimal | None, default: Decimal) -> Decimal:
    # A rate of zero is a rate.
    return default if rate is None else rate
