"""A price that the user sets in place of the price list's."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from evenhand.records.base import Money, Record


def dollars(value: Any) -> Any:
    """`$5` and `5 USD` are 5."""
    if isinstance(value, bool):
        raise ValueError("give an amount of USD, such as 2.50")
    if not isinstance(value, str):
        return value
    if "," in value:
        raise ValueError("write it with a decimal point and no commas, such as 1250.50")
    return re.sub(r"(?i)^(?:US)?\$|^USD|USD$|\$$", "", value.strip()).strip()


Rate = Annotated[Money, Field(ge=0, le=10**9), BeforeValidator(dollars)]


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
