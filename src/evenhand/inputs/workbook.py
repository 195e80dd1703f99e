"""A sheet of an xlsx workbook as a table."""

import datetime
import io
import re
import zipfile
import zlib
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from evenhand.inputs.grid import HEADER_WITHIN, Line, blank, no_header, positional_table, table_of
from evenhand.inputs.rows import Constant, Number, Table, WantedColumns, plain_name
from evenhand.inputs.text import MAX_BYTES
from evenhand.records.errors import InputError, suggest

MAX_CELLS = 20_000_000
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]{1,3})(\d{1,10})["'][^<>]*(?<!/)>""")


def read_workbook(raw: bytes, path: Path, wanted: WantedColumns, sheet: str | None) -> Table:
    try:
        _check_extent(raw, path)
        with CalamineWorkbook.from_filelike(io.BytesIO(raw)) as book:
            grids = {name: _grid(book.get_sheet_by_name(name)) for name in _candidates(book, path, sheet)}
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError) as error:
        raise InputError(f"Cannot read {path} as an xlsx workbook: {error}. Save it again as .xlsx.") from error

    if wanted.positions and (filled := [name for name, grid in grids.items() if grid]):
        if len(filled) > 1:
            raise InputError(f"{path} has cells on several sheets: {', '.join(filled)}. Choose one with --sheet.")
        if found := positional_table(iter(grids[filled[0]]), wanted, f"{path}, sheet '{filled[0]}'"):
            return found
    headers = {name: at for name, grid in grids.items() if (at := _header_index(grid, wanted)) is not None}
    if len(headers) > 1:
        raise InputError(f"{path} has a table on several sheets: {', '.join(headers)}. Choose one with --sheet.")
    if not headers:
        name = next((name for name, grid in grids.items() if grid), None)
        if name is None:
            raise InputError(f"{path} has no rows" + (f" on the sheet '{sheet}'." if sheet else " on a visible sheet."))
        raise no_header(grids[name][:HEADER_WITHIN], wanted, f"{path}, sheet '{name}'", "row")
    [(name, at)] = headers.items()
    grid = grids[name]
    table = table_of(grid[at], grid[at + 1 :], wanted, f"{path}, sheet '{name}'")
    if at:
        note = f"{table.source}: the header is on row {grid[at][0]}. What stands above it was left out."
        return replace(table, notes=(note, *table.notes))
    return table


def _check_extent(raw: bytes, path: Path) -> None:
    """The reader allocates a sheet's whole rectangle, so one stray far cell would end the process."""
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
            raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES // 2**20} MiB.")
        if not any(name.lower().endswith("workbook.xml") for name in archive.namelist()):
            raise InputError(f"{path} is not an xlsx workbook. Save it as .xlsx or as CSV UTF-8.")
        for part in archive.infolist():
            letters, height = b"", 0
            for cell in _FILLED_CELL.finditer(archive.read(part)):
                letters, height = max(letters, cell[1].rjust(3, b"@")), max(height, int(cell[2]))
            width = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))
            if width * height > MAX_CELLS:
                raise InputError(
                    f"{path} has a sheet that reaches {letters.decode().lstrip('@')}{height}, which is more than the "
                    f"limit of {MAX_CELLS:,} cells. Delete the stray cells."
                )


def _candidates(book: CalamineWorkbook, path: Path, sheet: str | None) -> list[str]:
    sheets = [found for found in book.sheets_metadata if found.typ == SheetTypeEnum.WorkSheet]
    names = [found.name for found in sheets]
    if sheet is None:
        return [found.name for found in sheets if found.visible == SheetVisibleEnum.Visible]
    if chosen := [sheet] if sheet in names else [name for name in names if plain_name(name) == plain_name(sheet)]:
        return chosen
    raise InputError(f"{path} has no sheet '{sheet}'.{suggest(sheet, names)} Its sheets are: {', '.join(names)}.")


def _grid(sheet: CalamineSheet) -> list[Line]:
    """The rows that hold anything, by their number."""
    top, left = sheet.start or (0, 0)
    rows = [[_shown(value) for value in row] for row in sheet.to_python()]
    # A cell merged downwards is seen in each of its rows, but stored in the first.
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if 0 <= first - top < len(rows) and 0 <= column - left < len(rows[0]):
            for row in rows[first - top + 1 : last - top + 1]:
                if not blank(row):
                    row[column - left] = rows[first - top][column - left]
    return [(top + index + 1, [""] * left + row) for index, row in enumerate(rows) if not blank(row)]


def _header_index(grid: list[Line], wanted: WantedColumns) -> int | None:
    return next((at for at, (_, cells) in enumerate(grid[:HEADER_WITHIN]) if not wanted.missing(cells)), None)


def _shown(value: object) -> str:
    match value:
        case bool():
            return Constant("TRUE" if value else "FALSE")
        case int() | float():
            # A spreadsheet shows 15 digits, which hides the noise in 0.1 + 0.2.
            return Number(int(value) if float(value).is_integer() else format(Decimal(f"{value:.15g}"), "f"))
        case datetime.datetime() if value.time() == datetime.time():
            return str(value.date())
        case datetime.timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' if value.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value).replace("\r\n", "\n").replace("\r", "\n")
