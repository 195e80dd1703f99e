"""The arithmetic. Money is in cents, prices are in ten-thousandths, and time is in microseconds since 1970."""

from fractions import Fraction
from typing import NamedTuple


class RefusalError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Request(NamedTuple):
    """What the client asked for. Equal requests are repeats of each other."""

    type: str
    amount: int = 0
    symbol: str = ""
    quantity: int = 0
    price: int = 0


class Entry(NamedTuple):
    """A transaction, with the balances after it. `held` and `cost_basis` are those of its symbol."""

    request: Request = Request("")
    sequence: int = 0
    timestamp: int = 0
    amount: int = 0
    cash: int = 0
    held: int = 0
    cost_basis: int = 0
    realized_gain: int = 0


def book(request: Request, last: Entry, position: Entry, now: int) -> Entry:
    """`last` is the account's latest entry, and `position` its latest for the symbol."""
    held, cost_basis, realized_gain = position.held, position.cost_basis, 0
    # A Fraction rounds half to even.
    amount = round(Fraction(request.quantity * request.price, 100)) if request.symbol else request.amount
    cash = last.cash + amount if request.type in {"DEPOSIT", "SELL"} else last.cash - amount
    if cash < 0:
        raise RefusalError(422, "insufficient_funds", "There is not enough cash.")
    if request.type == "BUY":
        held += request.quantity
        cost_basis += amount
    elif request.type == "SELL":
        if request.quantity > held:
            raise RefusalError(422, "insufficient_shares", "There are not enough shares.")
        cost = round(Fraction(cost_basis * request.quantity, held))
        realized_gain = amount - cost
        cost_basis -= cost
        held -= request.quantity
    timestamp = max(now, last.timestamp + 1)
    return Entry(request, last.sequence + 1, timestamp, amount, cash, held, cost_basis, realized_gain)
