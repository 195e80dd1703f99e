"""Reads requests strictly, and writes replies."""

import json
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from tally.ledger import Entry, RefusalError, Request

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
RFC_3339 = r"\d{4}-\d\d-\d\d[Tt]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,6})?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)"


def invalid(what: str) -> RefusalError:
    return RefusalError(400, "invalid_request", f"The {what} is missing or does not fit the contract.")


def text(what: str, value: object, pattern: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(pattern, value, re.ASCII | re.DOTALL):
        raise invalid(what)
    return value


def whole(what: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, Decimal) or not low <= value <= high or value != int(value):
        raise invalid(what)
    return int(value)


def parameter(what: str, value: str, low: int, high: int) -> int:
    return whole(what, Decimal(text(what, value, r"-?\d+")), low, high)


def units(what: str, value: object, digits: int, places: int) -> int:
    head, _, tail = text(what, value, rf"\d{{1,{digits}}}(\.\d{{1,{places}}})?").partition(".")
    if not (count := int(f"{head}{tail:0<{places}}")):
        raise invalid(what)
    return count


def _not_json(constant: str) -> None:
    raise ValueError(constant)


def fields(body: bytes) -> dict:
    try:
        found = json.loads(body.decode(), parse_int=Decimal, parse_float=Decimal, parse_constant=_not_json)
    except (ValueError, ArithmeticError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise invalid("body")
    return found


def request(resource: str, body: bytes) -> Request:
    get = fields(body).get
    if resource != "orders":
        return Request("DEPOSIT" if resource == "deposits" else "WITHDRAWAL", units("amount", get("amount"), 15, 2))
    return Request(
        text("side", get("side"), "BUY|SELL"),
        symbol=text("symbol", get("symbol"), "[A-Z]{1,8}"),
        quantity=whole("quantity", get("quantity"), 1, 1_000_000),
        price=units("price", get("price"), 9, 4),
    )


def instant(value: str) -> int:
    value = text("as_of", value, RFC_3339).upper()
    # datetime has no year 0. The year 400 has the same calendar, and is also before every account.
    value = re.sub(r"^0000", "0400", value)
    value, leap = re.subn(r"(?<=T\d\d:\d\d:)60(\.\d+)?", "59.999999", value)
    try:
        elapsed = datetime.fromisoformat(value) - EPOCH
    except ValueError:
        raise invalid("as_of") from None
    if leap and elapsed.seconds != 86_399:
        raise invalid("as_of")
    return elapsed // MICROSECOND


def stamp(microseconds: int) -> str:
    return f"{EPOCH + timedelta(microseconds=microseconds):%Y-%m-%dT%H:%M:%S.%fZ}"


def decimal(count: int, places: int = 2) -> str:
    return f"{Decimal(f'{count}e-{places}'):f}"


def transaction(entry: Entry) -> dict:
    asked = entry.request
    shown = {
        "sequence": entry.sequence,
        "type": asked.type,
        "timestamp": stamp(entry.timestamp),
        "amount": decimal(entry.amount),
        "cash_after": decimal(entry.cash),
    }
    if asked.symbol:
        shown.update(symbol=asked.symbol, quantity=asked.quantity, price=decimal(asked.price, 4))
    if asked.type == "SELL":
        shown.update(realized_gain=decimal(entry.realized_gain))
    return shown


def portfolio(entries: list[Entry]) -> dict:
    latest = {entry.request.symbol: entry for entry in entries}
    return {
        "cash": decimal(entries[-1].cash if entries else 0),
        "realized_gain": decimal(sum(entry.realized_gain for entry in entries)),
        "positions": [
            {"symbol": symbol, "quantity": entry.held, "cost_basis": decimal(entry.cost_basis)}
            for symbol, entry in sorted(latest.items())
            if entry.held
        ],
    }
