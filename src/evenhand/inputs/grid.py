"""Turns lines of cells, as in a CSV file or a sheet, into rows under a header."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from evenhand.inputs.compact import CompactList
from evenhand.inputs.rows import Row, Table, WantedColumns, check_size, plain_name, trimmed
from evenhand.records.errors import InputError

HEADER_WITHIN = 100
"""Lines, so that a title and notes may stand above it."""

_LIKE_A_NAME = re.compile(r"[^\W\d][\w ()/#&'’-]{1,39}:?")

Line = tuple[int, Sequence[str]]


def blank(cells: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in cells)


def no_header(candidates: Iterable[Line], wanted: WantedColumns, source: str, counts: str) -> InputError:
    """Build the error for a missing header, from the line that looks most like one."""
    lines = [(number, cells) for number, cells in candidates if not blank(cells)]
    if not lines:
        return InputError(f"{source} has no header in its first {HEADER_WITHIN} {counts}s: they are empty.")
    number, cells = min(lines, key=lambda line: (len(wanted.missing(line[1])), sum(map(bool, line[1])) < 2, line[0]))
    return wanted.not_found(wanted.missing(cells)[0], cells, f"{source}, {counts} {number}")


def positional_table(
    lines: Iterator[Line], wanted: WantedColumns, source: str, separator: str | None = None
) -> Table | None:
    """Read a table whose columns are given by their places. Returns None if the numbers are its columns' names."""
    number, cells = next((line for line in lines if not blank(line[1])), (1, ()))
    if not wanted.missing(cells) and all(re.fullmatch(r"\w*", cell.strip()) for cell in cells):
        return None
    where = f"{source}, {'line' if separator else 'row'} {number}"
    if min(wanted.positions) < 1 or max(wanted.positions) > len(cells):
        raise InputError(f"{where}: --columns gives places that it lacks. Its columns are 1 to {len(cells)}.")
    # A data frame with no names for its columns writes 0, 1 and so on.
    is_numbered = list(filter(None, cells)) == list(map(str, range(max(sum(map(bool, cells)), 2))))
    is_header = is_numbered or all(plain_name(cells[at - 1]) in wanted.usual_names for at in wanted.positions)
    header = [wanted.positions.get(at, cell if is_header else str(at)) for at, cell in enumerate(cells, 1)]
    table = table_of(
        (number, header), lines if is_header else chain([(number, cells)], lines), wanted, source, separator
    )
    if not is_header and _may_be_a_header(table.rows, list(wanted.positions.values())):
        raise InputError(
            f"{where} may be a header or a problem: {', '.join(cells)[:200]}. If it is a header, give --columns its "
            "names instead of places. If it is a problem, put a header above it, such as question,answer."
        )
    note = f"{where} was taken as the header." if is_header else f"{where} was taken as a problem, and not as a header."
    return replace(table, notes=(note, *table.notes))


def _may_be_a_header(rows: Sequence[Row], columns: Sequence[str]) -> bool:
    """Whether the first row's cells all read like names, and none is like a name further down its column."""

    def start(cell: str) -> str:
        return cell.split()[0] if _LIKE_A_NAME.fullmatch(cell := cell.strip()) else ""

    first = {name: start(row.cells[name]) for row in rows[:1] for name in columns}
    later = (start(row.cells[name]) == first[name] for row in islice(rows, 1, 1000) for name in columns)
    return len(rows) > 1 and all(first.values()) and not any(later)


def table_of(
    header: Line, body: Iterable[Line], wanted: WantedColumns, source: str, separator: str | None = None
) -> Table:
    counts = "line" if separator else "row"
    where = f"{source}, {counts} {header[0]}"
    check_size(0, sum(map(bool, header[1])), source)
    positions: dict[str, int] = {}
    for position, name in enumerate(map(plain_name, header[1])):
        if name and positions.setdefault(name, position) != position:
            raise InputError(f"{where}: duplicate column '{name}'. Rename or remove one of the two.")
    roles = wanted.roles(positions, where)

    named, width = set(positions.values()), len(header[1])
    last = max(named)
    # An unquoted separator pushes cells to the right. With an optional last column, all that shows is an empty cell.
    can_hide_a_shift = last not in (positions[roles[column.role]] for column in wanted.columns if column.required)
    rows = CompactList[Row]()
    notes: dict[str, str] = {}
    first_width = 0
    for number, cells in body:
        if blank(cells):
            continue
        first_width = first_width or len(cells)
        uneven = len(cells) > width and can_hide_a_shift and len(cells) != first_width
        if len(cells) <= last or not blank(cells[width:]) or uneven:
            fix = f"Put quotes around a cell that holds {separator!r} or a line break."
            raise InputError(
                f"{source}, {counts} {number}: ragged row, with {len(cells)} cell{'s' if len(cells) > 1 else ''} "
                f"where the header has {width}. {fix}"
            )
        if all(plain_name(cells[position]) == name for name, position in positions.items()):
            notes.setdefault("header", f"{source}, {counts} {number} repeats the header, and was left out.")
            continue
        if "unnamed" not in notes and any(cell.strip() for at, cell in enumerate(cells) if at not in named):
            notes["unnamed"] = f"{source}, {counts} {number}: cells in a column with no name were left out."
        rows.append(Row(number, {name: cells[position] for name, position in positions.items()}))
        check_size(len(rows), 0, source)
    spelt = {name: trimmed(str(header[1][position])) for name, position in positions.items()}
    return Table(source, tuple(positions), roles, rows, separator, counts, tuple(notes.values()), spelt)
