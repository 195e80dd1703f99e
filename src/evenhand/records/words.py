"""How amounts, times, counts and lists are written in messages and reports."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from itertools import islice
from typing import Any

from evenhand.records.base import plain
from evenhand.records.outcome import Outcome

SCRIPTED = "The model is scripted: its results say nothing about any real model, and nobody is billed."

UNDETECTABLE = "nothing: this sample is too small to show even the widest difference"


def usd(amount: Decimal) -> str:
    """Write an amount to a millionth of a dollar. A smaller amount keeps its digits, so that it never reads as $0."""
    whole, _, fraction = plain(round(amount, 6) or amount).partition(".")
    return f"${whole}.{fraction:0<2}" if fraction else f"${whole}"


def percent(rate: float) -> str:
    """Write a rate, without rounding to 100% or 0% what is not quite that."""
    return f"{min(max(rate, 0.001), 0.999) if 0 < rate < 1 else rate:.1%}"


def span(ends: tuple[float, float], whole: float = 1) -> str:
    return f"{percent(ends[0] / whole)} to {percent(ends[1] / whole)}"


def points(difference: float, sign: str = "+") -> str:
    """Write a difference in percentage points. One near 0 keeps a digit, since its sign is the verdict."""
    value = 100 * difference
    return f"{value:{sign}.1f}" if abs(value) >= 0.05 else f"{value:{sign}.1g}" if abs(value) > 1e-7 else "0.0"


def p_value(value: float) -> str:
    # Rounded, a p just under the level would read as the level itself.
    return "p < 0.001" if value < 0.001 else f"p = {min(value, 0.0499) if value < 0.05 else value:.3g}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' if number != 1 else ''}"


def outcomes(counts: Mapping[Outcome, int]) -> str:
    return ", ".join(f"{counts[outcome]:,} {outcome}" for outcome in Outcome if counts.get(outcome))


def letter(side: int) -> str:
    """The letter that names a side of a comparison, counted from 0."""
    return chr(ord("A") + side % 26) + (str(side // 26 + 1) if side >= 26 else "")


def short_hashes(text: str) -> str:
    """Cut each SHA-256 in the text to its first eight digits."""
    return re.sub(r"\b(?:sha256:)?([0-9a-f]{8})[0-9a-f]{56}\b", r"#\1", text)


def some(names: Collection[str], most: int = 5) -> str:
    """List the first few items, as in `a, b and 3 more`."""
    return ", ".join(islice(names, most)) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def sentence(text: str) -> str:
    """End another program's message as a sentence, so that more can follow it."""
    return text if text.endswith((".", "?", "!")) else f"{text}."


def reason_of(error: Mapping[str, Any]) -> str:
    """Word one of pydantic's errors to follow a setting's name and a colon."""
    return str(error["msg"]).removeprefix("Value error, ").replace("Input should", "it should")
