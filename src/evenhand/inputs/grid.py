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

_LONGEST_NAME = 200
_LETTER = re.compile(r"[^\W\d_]")
# Scripts without spaces have about two characters to a word.
_WORD = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7ff]{1,3}|\S+")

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
    has_numbers = not wanted.missing(cells) and all(re.fullmatch(r"\w*", cell.strip()) for cell in cells)
    if has_numbers and wanted.has_header is not False:
        return None
    where = f"{source}, {'line' if separator else 'row'} {number}"
    if min(wanted.positions) < 1 or max(wanted.positions) > len(cells):
        raise InputError(f"{where}: --columns gives places that it lacks. Its columns are 1 to {len(cells)}.")
    # A data frame with no names for its columns writes 0, 1 and so on.
    is_numbered = list(filter(None, cells)) == list(map(str, range(max(sum(map(bool, cells)), 2))))
    is_named = all(plain_name(cells[at - 1]) in wanted.usual_names for at in wanted.positions)
    is_header = (is_numbered or is_named) if wanted.has_header is None else wanted.has_header
    header = [wanted.positions.get(at, cell if is_header else str(at)) for at, cell in enumerate(cells, 1)]
    table = table_of(
        (number, header), lines if is_header else chain([(number, cells)], lines), wanted, source, separator
    )
    if wanted.has_header is not None:
        return table
    if not (is_header or _opens_with_a_problem(table)):
        raise InputError(
            f"{where} may be a header or a problem: {', '.join(cells)[:200]}. Columns that are given by place do not "
            "say which. Add header=yes or header=no to --columns."
        )
    note = f"{where} was taken as the header." if is_header else f"{where} was taken as a problem, and not as a header."
    return replace(table, notes=(note, *table.notes))


def _opens_with_a_problem(table: Table) -> bool:
    """Whether the first row cannot be a header. A column's name may be any short text, even a question."""
    first = table.rows[0].cells
    question, answer = (first.get(table.roles.get(role, ""), "").strip() for role in ("question", "answer"))
    if max(len(question), len(answer)) > _LONGEST_NAME:
        return True
    if not answer or (_LETTER.search(question) and len(_WORD.findall(question)) < 3):
        return False
    later = (row.cells[table.roles["answer"]].strip() for row in islice(table.rows, 1, 1000))
    return not _LETTER.search(answer) or answer in later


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
