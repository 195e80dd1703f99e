"""Finding a model's price: the user's override, else the price list's entry."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol

from evenhand.providers.rates import Rates
from evenhand.records.base import ZERO
from evenhand.records.errors import InputError, suggest
from evenhand.records.price import PriceOverride
from evenhand.records.provider import Route

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# Listed prices change only on the half hour, so rates are kept for this long.
_SLOT, _KEPT = 1800, 64
_MEDIA = [f"{side}_{kind}" for side in ("input", "output") for kind in ("audio", "image", "video")]
# An OpenAI project can make one of these its default. Elsewhere a tier applies only when a request names it.
_PROJECT_TIERS = ("priority", "fast")


class Price(Protocol):
    window: int | None

    def rates(self, input_tokens: int, tier: str | None, when: float) -> Rates: ...

    def possible(self, input_tokens: int, tier: str | None, when: float) -> list[Rates]:
        """All the rates at which a call of up to this size may be billed. No tier means the account's default."""


class FixedPrice:
    window: int | None = None

    def __init__(self, given: PriceOverride) -> None:
        self._rates = Rates(
            given.input, given.output, given.cache_read, given.cache_write, given.cache_write_1h, given.search
        )

    def rates(self, input_tokens: int, tier: str | None, when: float) -> Rates:
        return self._rates

    def possible(self, input_tokens: int, tier: str | None, when: float) -> list[Rates]:
        return [self._rates]


class ListedPrice:
    """An entry of genai-prices, whose rates can depend on the prompt's length, the service tier and the time."""

    def __init__(self, provider: str, entry: "ModelInfo") -> None:
        self.window = entry.context_window
        self._entry = entry
        self._default_tiers = _PROJECT_TIERS if provider == "openai" else ()
        # DeepSeek's peak hours are on weekdays only, which the list cannot say.
        self._weekends_off_peak = provider == "deepseek" and entry.id.startswith(("deepseek-v4", "deepseek-flash"))
        self._steps = lru_cache(_KEPT)(self._read)
        self._possible = lru_cache(_KEPT)(self._distinct_steps)

    def rates(self, input_tokens: int, tier: str | None, when: float) -> Rates:
        return [rates for above, rates in self._steps(tier, int(when // _SLOT)) if input_tokens > above][-1]

    def possible(self, input_tokens: int, tier: str | None, when: float) -> list[Rates]:
        return [rates for above, rates in self._possible(tier, int(when // _SLOT)) if input_tokens > above]

    def _distinct_steps(self, tier: str | None, slot: int) -> list[tuple[int, Rates]]:
        # A provider may serve a call at the standard tier whatever was asked, and bill it by the time it ended.
        tiers = (None, "default", *((tier,) if tier else self._default_tiers))
        steps = [step for one in tiers for at in (slot, slot + 1) for step in self._steps(one, at)]
        return [step for place, step in enumerate(steps) if step not in steps[:place]]

    def _read(self, tier: str | None, slot: int) -> list[tuple[int, Rates]]:
        """The rates for prompts above each length at which they change."""
        from genai_prices.types import TieredPrices

        when = datetime.fromtimestamp(slot * _SLOT, UTC)
        if self._weekends_off_peak and when.weekday() >= 5:
            when = when.replace(hour=12)
        context = {"service_tier": tier, "speed": tier, "processing": tier} if tier else None
        listed = vars(self._entry.get_prices(when, context))

        def rates(above: int) -> Rates:
            def rate(name: str, per: int = 1) -> Decimal | None:
                price = listed.get(name)
                if isinstance(price, TieredPrices):
                    price = next((step.price for step in reversed(price.tiers) if above >= step.start), price.base)
                return None if price is None else price / per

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


def find_price(route: Route, override: PriceOverride | None = None) -> Price | None:
    listed = _listed(route)
    if override is None:
        return listed
    fixed = FixedPrice(override)
    fixed.window = listed.window if listed else None
    return fixed


def checked_price_list(name: str) -> str:
    from genai_prices.data_snapshot import get_snapshot

    known = sorted(listed.id for listed in get_snapshot().providers)
    if name not in known:
        raise InputError(f"genai-prices has no list '{name}'.{suggest(name, known)} It has: {', '.join(known)}.")
    return name


def _listed(route: Route) -> ListedPrice | None:
    provider = route.provider
    if provider.local and not provider.price_list:
        return None
    from genai_prices.data_snapshot import get_snapshot

    url = next(iter(provider.urls.values()))
    for listed in get_snapshot().providers:
        if listed.id == provider.price_list if provider.price_list else re.match(listed.api_pattern, url):
            entry = listed.find_model(route.model.removeprefix("models/"))
            return ListedPrice(listed.id, entry) if entry and _by_the_token(entry, route) else None
    return None


def _by_the_token(entry: "ModelInfo", route: Route) -> bool:
    """An entry with no token rate (a router, a model billed by the hour) must not read as free."""
    return entry.get_prices(datetime.now(UTC)).input_mtok is not None or route.model.endswith(":free")
