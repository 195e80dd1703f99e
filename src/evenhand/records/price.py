"""A price that the user sets in place of the price list's, and the record of the rates that a run used."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from evenhand.records.base import Money, Record, plain


def dollars(value: Any) -> Any:
    """Strip the currency from an amount, so that `$5` and `5 USD` are 5."""
    if isinstance(value, bool):
        raise ValueError("give an amount of USD, such as 2.50")
    if not isinstance(value, str):
        return value
    if "," in value:
        raise ValueError("write it with a decimal point and no commas, such as 1250.50")
    return re.sub(r"(?i)^(?:US)?\$|^USD|USD$|\$$", "", value.strip()).strip()


Rate = Annotated[Money, Field(ge=0, le=10**9), BeforeValidator(dollars)]


def _require_no_decimal_commas(parts: list[str]) -> None:
    """Refuse a price that seems to be written with decimal commas.

    `0,15,0,60` would be four rates. No model charges for output alone, or more for a cache read than for input.
    """
    if len(parts) == 4 and all(re.fullmatch(r"[0-9]{1,9}", part) for part in parts):
        rate_in, rate_out, cache_read, _ = map(int, parts)
        if rate_in == 0 < rate_out or cache_read > rate_in:
            raise ValueError(
                f"these look like decimal commas. Write {parts[0]}.{parts[1]},{parts[2]}.{parts[3]}, or if four rates "
                f"are meant, write the first as {parts[0]}.0"
            )


class PriceOverride(Record):
    """USD per million tokens, as a table or as `IN,OUT[,CACHE_READ[,CACHE_WRITE[,CACHE_WRITE_1H]]]`."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None
    search: Rate | None = None
    """USD for one provider-side search."""

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = value.split(",")
            _require_no_decimal_commas([part.strip() for part in value])
        if isinstance(value, cls):
            return value
        if isinstance(value, dict):
            names = {str(key).lower().replace("-", "_"): rate for key, rate in value.items()}
            return names if len(names) == len(value) else value
        if not isinstance(value, list | tuple) or not 2 <= len(value) <= 5:
            raise ValueError(
                "give IN,OUT in USD per million tokens, then optionally CACHE_READ,CACHE_WRITE,CACHE_WRITE_1H"
            )
        return dict(zip(cls.model_fields, value, strict=False))


PriceSource = Literal["recipe", "stored", "update", "genai-prices", "scripted"]
_SOURCES: dict[PriceSource, str] = {
    "recipe": "given for this run",
    "stored": "stored by the user on {}",
    "update": "genai-prices' data as updated on {}",
    "genai-prices": "genai-prices {}",
    "scripted": "the scripted provider's, which bills nothing",
}


class RateCard(Record):
    """USD per million tokens, but for `search` and `request`, which are for one. The first three say when it holds."""

    above_tokens: int | None = None
    tier: str | None = None
    hours_utc: str | None = None
    input: Money
    output: Money
    cache_read: Money
    cache_write: Money
    cache_write_1h: Money
    search: Money
    request: Money
    media: dict[str, Money]

    @property
    def condition(self) -> str:
        parts = (
            self.tier,
            self.hours_utc and f"{self.hours_utc} UTC",
            self.above_tokens and f"prompts over {self.above_tokens:,}",
        )
        return ", ".join(part for part in parts if part)


class Quote(Record):
    """A model's rates, and where they came from."""

    model: str
    source: PriceSource
    version: str | None = None
    """genai-prices' version, the date and hash of an update, or the date on which the user stored it."""
    entry: str | None = None
    """In the price list."""
    rates: tuple[RateCard, ...] = Field(min_length=1)
    """The usual ones first."""
    since: str | None = None
    """When a resumed run began to use them."""

    @property
    def origin(self) -> str:
        return _SOURCES[self.source].format(self.version)

    @property
    def summary(self) -> str:
        usual = self.rates[0]
        rates = f"${plain(usual.input)} in, ${plain(usual.output)} out, a million tokens"
        since = f", since {self.since}" if self.since else ""
        return f"{self.model}: {rates}{since} ({self.origin})"


def distinct_quotes(quotes: Iterable[Quote]) -> tuple[Quote, ...]:
    """Keep the first of the quotes that have the same model and rates."""
    kept: list[Quote] = []
    for quote in quotes:
        if all((one.model, one.rates) != (quote.model, quote.rates) for one in kept):
            kept.append(quote)
    return tuple(kept)


class CacheWrites(Enum):
    """The costliest cache write that a request can bring about."""

    NONE = auto()
    AUTOMATIC = auto()
    SHORT = auto()
    LONG = auto()
