"""`--by`: dividing a run's problems by the values of a column."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from evenhand.inputs.rows import plain_name
from evenhand.records.errors import InputError, suggest
from evenhand.records.words import some

MAX_VALUES = 1000
EMPTY = "(empty)"

Slices = dict[str, dict[str, list[str]]]
"""For each column and each of its values, the ids of the problems."""


def slices(columns: Sequence[str], problems: Iterable[tuple[str, Mapping[str, str]]]) -> Slices:
    """Divide problems, given by their id and their tags. Refuses a column that none of them has."""
    found: Slices = {column: defaultdict(list) for column in columns}
    names, known = {column: plain_name(column) for column in found}, dict[str, None]()
    for problem, tags in problems if columns else ():
        known.update(dict.fromkeys(tags))
        for column, values in found.items():
            values[tags.get(column) or tags.get(names[column]) or EMPTY].append(problem)
    for column, values in found.items():
        if not known:
            raise InputError(
                f"--by {column}: these problems have no columns to divide them by. If an earlier Evenhand stored "
                "the run, `evenhand regrade` makes a copy that has them."
            )
        if column not in known and names[column] not in known:
            raise InputError(
                f"--by {column}: there is no such column.{suggest(names[column], known)} Give one of {some(known, 30)}."
            )
        if len(values) > MAX_VALUES:
            raise InputError(f"--by {column}: it has {len(values):,} values, and the limit is {MAX_VALUES:,}.")
    return {column: {value: values[value] for value in sorted(values, key=_order)} for column, values in found.items()}


def _order(value: str) -> tuple[bool, str]:
    """Put level 2 before level 10, and the empty value last."""
    return value == EMPTY, re.sub(r"\d+", lambda number: number[0].zfill(20), value.casefold())
