"""A difference between comparison keys, which both a comparison and its refusal report."""

from pydantic import JsonValue

from evenhand.records.base import Record


class VariedField(Record):
    """A field of the key in which the sides differ."""

    field: str
    factor: str
    """What let it through: `model`, `agent`, `prompt`, a name given to --vary, `budgets` or `common`."""
    values: tuple[JsonValue, ...]
