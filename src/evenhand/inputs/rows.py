"""A table as read, whatever its format: rows of text that know their line, and the columns that the caller wants."""

import json
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evenhand.records.errors import InputError, suggest

MAX_ROWS = 1_000_000
MAX_COLUMNS = 1000
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u200e\u200f\u00ad\ufeff"


class Number(str):
    """A cell that its file stores as a number, so its point is known to be a decimal point."""

    __slots__ = ()


class Constant(str):
    """A cell that its file stores as true, false or null. Null is the empty text."""

    __slots__ = ()


class NestedCell(str):
    """A JSON list or object in a cell: its text, and its parts."""

    parts: list[Any] | dict[str, Any]


@dataclass(frozen=True)
class Column:
    """A column that the caller wants."""

    role: str
    names: tuple[str, ...]
    """What it may be called, as plain names."""
    required: bool = True
    ranked: int = 1
    """So many of the first names win over any later one. Two of the rest together are ambiguous."""
    spare: int = 0
    """So many of the last names count only if the table has none of the others."""


@dataclass(frozen=True)
class WantedColumns:
    columns: tuple[Column, ...]
    hint: str = "Rename the column."
    """How the user can say which column is meant."""
    positions: dict[int, str] = field(default_factory=dict)
    """For a table that may have no header: the names to give its columns, by their place from 1."""
    usual_names: frozenset[str] = frozenset()
    """A first row that has one of these at each of `positions` is a header after all."""
    has_header: bool | None = None
    """Whether a table with `positions` has a header, if the user has said."""

    def missing(self, header: Iterable[str]) -> list[Column]:
        names = {plain_name(cell) for cell in header}
        return [column for column in self.columns if column.required and names.isdisjoint(column.names)]

    def roles(self, names: Collection[str], where: str) -> dict[str, str]:
        """The name of the column that plays each role."""
        if missing := self.missing(names):
            raise self.not_found(missing[0], names, where)
        found = {}
        for column in self.columns:
            present = [name for name in column.names if name in names]
            rivals = [name for name in present if name in column.names[: len(column.names) - column.spare]]
            if len(rivals) > 1 and present[0] not in column.names[: column.ranked]:
                raise InputError(
                    f"{where}: both '{present[0]}' and '{present[1]}' could be the {column.role}. {self.hint}"
                )
            if present:
                found[column.role] = present[0]
        return found

    def not_found(self, column: Column, header: Iterable[str], where: str) -> InputError:
        names = [plain_name(cell)[:40] for cell in header if cell.strip()][:30]
        others = f" (or {', '.join(column.names[1:])})" if column.names[1:] else ""
        return InputError(
            f"{where}: there is no column '{column.names[0]}'{others}. The header, which must name the columns, "
            f"reads: {', '.join(names)}.{suggest(column.names[0], names)} {self.hint}"
        )


class Row(NamedTuple):
    line: int
    """Where it starts, counted from 1. In a workbook, its row."""
    cells: dict[str, str]
    """By plain name. An object in a JSON file may lack some that others have."""
    file: str = ""
    """In a table made of several files, the one that it is from."""


@dataclass(frozen=True)
class Table:
    source: str
    """The file, and the sheet if it has any."""
    columns: tuple[str, ...]
    roles: dict[str, str]
    rows: Sequence[Row]
    separator: str | None = None
    counts: str = "line"
    notes: tuple[str, ...] = ()
    spelt: dict[str, str] = field(default_factory=dict)
    """Each column's name as the file has it, by its plain name."""

    def place(self, row: Row) -> str:
        return f"{row.file or self.source}, {self.counts} {row.line}"

    def values(self, row: Row) -> dict[str, Any]:
        """The row under the file's own column names, with the types that the file gives its cells."""
        return {self.spelt.get(name, name): typed(cell) for name, cell in row.cells.items()}

    def error(self, row: Row, message: str) -> InputError:
        return InputError(f"{self.place(row)}: {message}")

    def cell(self, row: Row, role: str) -> str:
        """The single value that plays this role in the row. It may be empty."""
        name = self.roles[role]
        if name not in row.cells:
            raise self.error(row, f"'{name}' is missing.")
        if isinstance(row.cells[name], NestedCell):
            raise self.error(row, f"'{name}' is a list or an object. Give one text or number.")
        return row.cells[name]

    def filled(self, row: Row, role: str) -> str:
        """The same, without outer spaces, and refused if empty."""
        cell = self.cell(row, role)
        text = cell if isinstance(cell, Number) else trimmed(cell)
        if not text:
            formulas = " A formula needs a saved value that is not an error." if self.counts == "row" else ""
            raise self.error(row, f"'{self.roles[role]}' is empty. Fill it in, or remove the row.{formulas}")
        return text

    def unique(self, role: str) -> list[str]:
        """Each row's value for the role, refused if two are the same."""
        seen: dict[str, int] = {}
        for row in self.rows:
            value = str(self.filled(row, role))
            if value in seen:
                raise self.error(row, f"duplicate {role} '{value}', first used on {self.counts} {seen[value]}.")
            seen[value] = row.line
        return list(seen)


def typed(cell: Any) -> Any:
    """Convert a cell, or a part of one, to plain JSON. A number too large for 64 bits stays text."""
    if type(cell) is str:
        return cell
    if isinstance(cell, NestedCell):
        return typed(cell.parts)
    if isinstance(cell, list):
        return [typed(part) for part in cell]
    if isinstance(cell, dict):
        return {name: typed(part) for name, part in cell.items()}
    if isinstance(cell, Constant):
        return json.loads(cell.lower() or "null")
    if not isinstance(cell, Number):
        return cell
    if cell.lstrip("-").isdigit():
        return int(cell) if len(cell) < 21 and abs(int(cell)) < 2**63 else str(cell)
    return float(cell) if math.isfinite(float(cell)) else str(cell)


def trimmed(text: str) -> str:
    """Strip the outer spaces, including the invisible ones that pasted text brings along."""
    return text.strip(_SPACES)


def plain_name(name: str) -> str:
    """Normalise a column's name, so that `Task ID`, `task-id` and ` task_id ` are the same."""
    if len(name) > 200:
        return name
    visible = "".join(c for c in unicodedata.normalize("NFKC", name) if unicodedata.category(c) != "Cf")
    return re.sub(r"[\s_-]+", "_", visible.strip().casefold())


def check_size(rows: int, columns: int, source: str) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{source} has more rows than the limit of {MAX_ROWS:,}.")
    if columns > MAX_COLUMNS:
        raise InputError(f"{source} has more columns than the limit of {MAX_COLUMNS:,}.")
