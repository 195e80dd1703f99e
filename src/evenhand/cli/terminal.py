"""Printing text that came from users, models and servers, so that it stays text."""

from typing import TYPE_CHECKING

from evenhand.records.text import printable as printable

if TYPE_CHECKING:
    from rich.console import Console


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
