"""What all records share: immutability, exact money, storable text, figures that may be unknown, and a hash."""

import hashlib
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, FieldSerializationInfo, PlainSerializer, field_serializer, field_validator

ZERO = Decimal(0)

_MONEY, _NUMBERS = ("cost_usd", "spent_usd"), ("seconds", "idle_pass_rate")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def plain(amount: Decimal) -> str:
    """Write a number with every digit, no exponent and no trailing zeros."""
    return format(amount.normalize(), "f")


Money = Annotated[Decimal, PlainSerializer(plain, return_type=str, when_used="json")]
CapMode = Literal["strict", "average"]


def digest(value: Any) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()


def storable(text: str) -> str:
    """Make text safe for UTF-8. JSON and file names may hold half a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()


class WithUnknowns(Record):
    """A figure named in its `unknown` is null in JSON. In Python it is 0, so that what is known can be added up."""

    if TYPE_CHECKING:
        unknown: tuple[str, ...] = ()

    @field_serializer(*_MONEY, when_used="json", check_fields=False)
    def _money(self, value: Decimal, info: FieldSerializationInfo) -> str | None:
        return None if info.field_name in self.unknown else plain(value)

    @field_serializer(*_NUMBERS, when_used="json", check_fields=False)
    def _number(self, value: float, info: FieldSerializationInfo) -> float | None:
        return None if info.field_name in self.unknown else value

    @field_validator(*_MONEY, *_NUMBERS, mode="before", check_fields=False)
    @classmethod
    def _null(cls, value: Any) -> Any:
        return 0 if value is None else value
