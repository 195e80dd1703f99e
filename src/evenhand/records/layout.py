"""Tables of words, which the terminal, Markdown and HTML each draw in their own way."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from evenhand.records.words import duration, usd

Row = Sequence[str]
Fact = tuple[str, str]
"""A label and its text. An empty label continues from the one before."""


class Block(NamedTuple):
    title: str
    rows: Sequence[Row]
    text: Sequence[int] = ()
    """A table's columns of words; the rest are figures, and its first row is the header. Without any, each row is
    a label and its text."""
    more: str = ""
    """What was cut."""
    lead: str = ""
    """How to read it. A screen prints the title of a block only if it has this."""
    remarks: Sequence[Row] = ()
    """Labels and their text, under a table."""


def table(title: str, rows: Sequence[Mapping[str, str]], text: Sequence[str]) -> Block:
    """Build a table from each row's cells by heading. A column that is empty in every row is left out."""
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    cells = [[row[h] or ("" if h in text else "-") for h in headings] for row in rows]
    return Block(title, [headings, *cells], [n for n, heading in enumerate(headings) if heading in text])


def short_usd(amount: Decimal | None) -> str:
    return "unknown" if amount is None else usd(round(amount, 2) if amount >= 10 else Decimal(f"{amount:.4g}"))


def short_time(seconds: float) -> str:
    return f"{1000 * seconds:.0f} ms" if 0 < seconds < 1 else duration(seconds)
