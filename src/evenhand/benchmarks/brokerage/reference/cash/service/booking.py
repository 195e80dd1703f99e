"""Adding a transaction to a book."""

from service.clock import stamp
from service.money import number, text
from service.web import RefusedError

GUARDS = []
"""Each takes the request, the book and what is asked, and may give a reply in place of the booking."""


def book_once(request, book, asked, change, outcome=dict):
    """`change` is to the cash. `outcome` gives the transaction's other fields, or refuses."""
    for guard in GUARDS:
        if reply := guard(request, book, asked):
            return reply
    cash = number(book.cash) + change
    if cash < 0:
        raise RefusedError(422, "insufficient_funds", f"the account has {book.cash}")
    transaction = {
        "sequence": len(book.entries) + 1,
        "timestamp": stamp(book.latest),
        **asked,
        **outcome(),
        "cash_after": text(cash),
    }
    book.entries.append((request.headers.get("Idempotency-Key"), transaction))
    return 201, transaction
