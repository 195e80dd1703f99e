"""Kinds of value that options take."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from evenhand.records.base import Money
from evenhand.records.price import dollars

LEAST_CAP = Decimal("0.000001")
DASK_PORT = 8786

Count = Annotated[int, Field(ge=1, le=10**12)]
Seconds = Annotated[float, Field(gt=0, le=10**7)]
Cap = Annotated[Money, Field(ge=LEAST_CAP, le=10**9), BeforeValidator(dollars)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

ANY_CASE = BeforeValidator(lambda value: value.lower().replace("-", "_") if isinstance(value, str) else value)


def as_text(name: Any) -> Any:
    """Ids and sheets are often called by a number."""
    return str(name) if type(name) is int else name


def as_names(value: Any) -> list[Any]:
    return [as_text(name) for name in (value if isinstance(value, list | tuple) else [value])]


def as_columns(value: Any) -> tuple[Any, ...]:
    """One column's name, or several."""
    return tuple(dict.fromkeys(name.strip() if isinstance(name, str) else name for name in as_names(value)))


def _address(given: object) -> str | None:
    if given is None or (text := str(given).strip().lower()) == "none":
        return None
    found = re.fullmatch(r"(?:(\w+)://)?([\w.-]{1,253}|\[[\da-f:.]{2,45}\])(?::(\d{1,5}))?/?", text, re.ASCII)
    if not found or found[2].isdigit() or not 0 < (port := int(found[3] or DASK_PORT)) < 2**16:
        raise ValueError("give the Dask scheduler as tls://HOST:PORT, or none for this machine")
    if found[1] not in (None, "tls"):
        raise ValueError("only tls:// is authenticated and encrypted. `evenhand certificate` says how to start one")
    return f"tls://{found[2]}:{port}"


ClusterAddress = Annotated[str | None, BeforeValidator(_address)]
