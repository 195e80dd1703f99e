"""Finding a model's price, and the cost of a usage at its rates.

The price is the recipe's, else the one that the user stored, else the price list's.
"""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import groupby
from typing import TYPE_CHECKING, Protocol

from evenhand.providers.model_limits import known_windows
from evenhand.providers.price_lists import PriceList, find_listing, installed, lookalike
from evenhand.providers.price_store import OwnModels
from evenhand.providers.registry import RESERVED
from evenhand.records.base import ZERO
from evenhand.records.call import Usage
from evenhand.records.price import CacheWrites, PriceOverride, PriceSource, Quote, RateCard
from evenhand.records.provider import Route

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# Listed prices change only on the half hour, so rates are kept for this long.
_SLOT, _KEPT, _DAY = 1800, 64, 86_400
_MEDIA = [f"{side}_{kind}" for side in ("input", "output") for kind in ("audio", "image", "video")]
# An OpenAI project can make one of these its default. Elsewhere a tier applies only when a request names it.
_PROJECT_TIERS = ("priority", "fast")
_QUOTED_TIERS = ("flex", "priority", "fast", "ultrafast")
# The list has Vertex's global rates. Its regions charge more, from Claude 4.5 and Gemini 3.1 Flash-Lite on.
_REGIONAL = re.compile(r"claude-[a-z]+-(4-[5-9]|[5-9])|gemini-(3\.1-flash|3\.[2-9]|[4-9])")
_REGIONAL_FACTOR = Decimal("1.1")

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


_Steps = list[tuple[int, Rates]]
"""The rates for prompts above each length at which they change."""


class Price(Protocol):
    """A model's rates, which may depend on the prompt's length, the service tier and the time."""

    window: int | None

    def rates(self, input_tokens: int, tier: str | None, when: float) -> Rates: ...

    def possible(self, input_tokens: int, tier: str | None, when: float) -> list[Rates]:
        """Return all the rates at which a call of up to this size may be billed.

        No tier means the account's default.
        """

    def quote(self, model: str, when: float) -> Quote:
        """Return the rates on that day, for the record."""


class FixedPrice:
    """A price that the user gave, which is the same for every call."""

    window: int | None = None

    def __init__(self, given: PriceOverride, source: PriceSource = "recipe", version: str | None = None) -> None:
        self._source, self._version = source, version
        self._rates = Rates(
            given.input, given.output, given.cache_read, given.cache_write, given.cache_write_1h, given.search
        )

    def rates(self, input_tokens: int, tier: str | None, when: float) -> Rates:
        return self._rates

    def possible(self, input_tokens: int, tier: str | None, when: float) -> list[Rates]:
        return [self._rates]

    def quote(self, model: str, when: float) -> Quote:
        return Quote(model=model, source=self._source, version=self._version, rates=(self._rates.card(),))


class ListedPrice:
    """An entry of genai-prices, whose rates can depend on the prompt's length, the service tier and the time."""

    def __init__(
        self, provider: str, entry: "ModelInfo", source: PriceList | None = None, factor: Decimal = Decimal(1)
    ) -> None:
        self.window = entry.context_window
        self._entry, self._factor = entry, factor
        source = source or installed()
        self._source: PriceSource = "update" if source.updated else "genai-prices"
        self._version, self._entry_name = source.version, f"{provider}/{entry.id}"
        self._default_tiers = _PROJECT_TIERS if provider == "openai" else ()
        # DeepSeek's peak hours are on weekdays only, which the list cannot say.
        self._weekends_off_peak = provider == "deepseek" and entry.id.startswith(("deepseek-v4", "deepseek-flash"))
        # Plain dictionaries, since a price is pickled for a cluster's workers.
        self._steps: dict[tuple[str | None, int], _Steps] = {}
        self._possible: dict[tuple[str | None, int], _Steps] = {}

    def rates(self, input_tokens: int, tier: str | None, when: float) -> Rates:
        steps = _kept(self._steps, self._in_slot, tier, when)
        return [rates for above, rates in steps if input_tokens > above][-1]

    def possible(self, input_tokens: int, tier: str | None, when: float) -> list[Rates]:
        steps = _kept(self._possible, self._distinct_steps, tier, when)
        return [rates for above, rates in steps if input_tokens > above]

    def quote(self, model: str, when: float) -> Quote:
        midnight = datetime.fromtimestamp(when - when % _DAY, UTC)
        spans = []
        for steps, same in groupby(
            range(0, _DAY, _SLOT), lambda at: self._read(None, midnight + timedelta(seconds=at))
        ):
            starts = list(same)
            spans.append((steps, starts[0], starts[-1] + _SLOT))
        usual, cards = spans[0][0], []
        for steps, start, end in spans:
            if start == 0 or steps != usual:
                hours = f"{_clock(start)}-{_clock(end)}" if start else None
                cards += [rates.card(above, hours_utc=hours) for above, rates in steps]
        for tier in _QUOTED_TIERS:
            if (steps := self._read(tier, midnight)) != usual:
                cards += [rates.card(above, tier=tier) for above, rates in steps]
        return Quote(
            model=model, source=self._source, version=self._version, entry=self._entry_name, rates=tuple(cards)
        )

    def _distinct_steps(self, tier: str | None, slot: int) -> _Steps:
        # A provider may serve a call at the standard tier whatever was asked, and bill it by the time it ended.
        tiers = (None, "default", *((tier,) if tier else self._default_tiers))
        steps = [step for one in tiers for at in (slot, slot + 1) for step in self._in_slot(one, at)]
        return [step for place, step in enumerate(steps) if step not in steps[:place]]

    def _in_slot(self, tier: str | None, slot: int) -> _Steps:
        when = datetime.fromtimestamp(slot * _SLOT, UTC)
        return self._read(tier, when.replace(hour=12) if self._weekends_off_peak and when.weekday() >= 5 else when)

    def _read(self, tier: str | None, when: datetime) -> _Steps:
        from genai_prices.types import TieredPrices

        context = {"service_tier": tier, "speed": tier, "processing": tier} if tier else None
        listed = vars(self._entry.get_prices(when, context))

        def rates(above: int) -> Rates:
            def rate(name: str, per: int = 1) -> Decimal | None:
                price = listed.get(name)
                if isinstance(price, TieredPrices):
                    price = next((step.price for step in reversed(price.tiers) if above >= step.start), price.base)
                if price is None:
                    return None
                found: Decimal = price * self._factor if name.endswith("_mtok") else price / per
                return found

            return Rates(
                input=rate("input_mtok") or ZERO,
                output=rate("output_mtok") or ZERO,
                cache_read=rate("cache_read_mtok"),
                cache_write=rate("cache_write_mtok"),
                cache_write_long=rate("cache_write_1h_mtok"),
                search=rate("web_searches_kcount", 1000),
                request=rate("requests_kcount", 1000) or ZERO,
                media={kind: value for kind in _MEDIA if (value := rate(f"{kind}_mtok")) is not None},
            )

        starts = {step.start for price in listed.values() if isinstance(price, TieredPrices) for step in price.tiers}
        return [(above, rates(above)) for above in sorted({-1, *starts})]


def _kept(
    kept: dict[tuple[str | None, int], _Steps], read: Callable[[str | None, int], _Steps], tier: str | None, when: float
) -> _Steps:
    key = (tier, int(when // _SLOT))
    if key not in kept:
        if len(kept) >= _KEPT:
            kept.clear()
        kept[key] = read(*key)
    return kept[key]


def _clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds % 3600 // 60:02}"


def find_price(route: Route, override: PriceOverride | None = None) -> Price | None:
    """Return the model's price, or None if it has none."""
    listing, own = find_listing(route), OwnModels.read().of(route)
    price: Price
    if given := override or own.price:
        price = FixedPrice(given) if override else FixedPrice(given, "stored", own.date)
    elif listing:
        price = ListedPrice(listing.provider, listing.entry, listing.source, _surcharge(route, listing.entry.id))
    else:
        return None
    # It bounds what a call can cost, so the largest is the safe one.
    price.window = max(known_windows(route).values(), default=None)
    return price


def ways_to_price(route: Route) -> str:
    """Return advice for a message about a model with no price."""
    ways = []
    if near := lookalike(route):
        ways.append(f"The price list has {near}, but a model with a longer name may cost more.")
    if route.provider.name not in RESERVED:
        ways.append(f"To keep a price for every run: evenhand prices set {shlex.quote(route.name)} --price IN,OUT.")
    if route.provider.price_list:
        ways.append("If the model is new, a newer list may have it: evenhand prices update")
    return " ".join(ways)


def _surcharge(route: Route, entry: str) -> Decimal:
    row = route.provider
    regional = row.cloud == "vertex" and row.region not in (None, "global")
    return _REGIONAL_FACTOR if regional and _REGIONAL.match(entry) else Decimal(1)
