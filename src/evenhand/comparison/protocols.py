"""One model that was called over two protocols. They differ in their defaults and in the reasoning that they carry."""

from collections.abc import Sequence
from itertools import combinations_with_replacement, product

from evenhand.comparison.keys import PROTOCOL
from evenhand.records.errors import KeyMismatchError
from evenhand.records.result import Result
from evenhand.records.varied import VariedField
from evenhand.records.words import letter


def varied_protocols(
    sides: Sequence[Sequence[Result]], varied: Sequence[VariedField], *, allowed: bool
) -> tuple[VariedField, ...]:
    """Return the protocols as a field that varies, if they do while the agent and the models stay the same.

    Unless that is `allowed`, refuse it where it would pass for another factor's doing, or is hidden within a side.
    """
    values = [sorted({str(api) for run in side for api in run.protocols}) for side in sides]
    field = VariedField(field="protocols", factor=PROTOCOL, values=tuple(list(one) for one in values))
    found = False
    for a, b in combinations_with_replacement(range(len(sides)), 2):
        others = [one for one in varied if one.factor != "common" and one.values[a] != one.values[b]]
        if any(one.factor == "agent" or one.field.startswith("models.") for one in others):
            continue
        if not any(_clash(*runs) for runs in product(sides[a], sides[b])):
            continue
        if (others or a == b) and not allowed:
            each = "; ".join(f"{', '.join(one) or 'none'} for {letter(n)}" for n, one in enumerate(values))
            raise KeyMismatchError(
                "These runs cannot be compared, because one model was called over different protocols, and that "
                f"alone can change its score:\n  The protocol: {each}\n    If that is meant, give --vary {PROTOCOL}",
                [field],
            )
        found = True
    return (field,) if found else ()


def _clash(a: Result, b: Result) -> bool:
    """Whether each used a protocol that the other did not. One that only lacks one may not have called its judge."""
    ours, theirs = set(a.protocols), set(b.protocols)
    return bool(ours - theirs and theirs - ours)
