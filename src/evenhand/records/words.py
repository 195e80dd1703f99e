"""Phrases that many messages share."""

from collections.abc import Collection, Mapping
from itertools import islice
from typing import Any


def some(names: Collection[str], most: int = 5) -> str:
    """`a, b and 3 more`."""
    return ", ".join(islice(names, most)) + f" and {len(names) - most:,} more" * (len(names) > most)


def sentence(text: str) -> str:
    """Another program's words, ended so that ours can follow."""
    return text if text.endswith((".", "?", "!")) else f"{text}."


def reason_of(error: Mapping[str, Any]) -> str:
    """One of pydantic's errors, to follow a setting's name and a colon."""
    return str(error["msg"]).removeprefix("Value error, ").replace("Input should", "it should")
