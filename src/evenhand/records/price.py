"""A price that the user sets in place of the price list's."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from evenhand.records.base import Money, Record

Rate = Annotated[Money, Field(ge=0, le=10**9)]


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
            value = [part.strip().removeprefix("$") for part in value.split(",")]
        if isinstance(value, dict | cls):
            return value
        if not isinstance(value, list | tuple) or not 2 <= len(value) <= 5:
            raise ValueError(
                "give IN,OUT in USD per million tokens, then optionally CACHE_READ,CACHE_WRITE,CACHE_WRITE_1H"
            )
        return dict(zip(cls.model_fields, value, strict=False))
