"""Reading a table in any of its formats."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evenhand.inputs.delimited import read_delimited
from evenhand.inputs.objects import read_objects, values
from evenhand.inputs.rows import Table, WantedColumns
from evenhand.inputs.text import decode, read_bytes, read_text
from evenhand.records.errors import InputError

_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')


def read_table(path: Path, wanted: WantedColumns, *, sheet: str | None = None, keep_spaces: bool = False) -> Table:
    """Read a table that has the wanted columns and at least one row. `keep_spaces` is for cells that may hold code."""
    raw = read_bytes(path)
    if raw.startswith(_OLD_OFFICE):
        raise InputError(f"{path} is an old .xls workbook, or has a password. Save it as .xlsx with no password.")
    if raw.startswith(_ZIP):
        from evenhand.inputs.workbook import read_workbook

        table = read_workbook(raw, path, wanted, sheet)
    elif sheet is not None:
        raise InputError(f"--sheet is for an xlsx workbook, which {path} is not.")
    elif not (text := decode(raw, path)) or text.isspace():
        raise InputError(f"{path} is empty.")
    elif Path(path.name.lower().removesuffix(".gz")).suffix in _JSON_SUFFIXES or _JSON_START.match(text):
        table = read_objects(text, str(path), wanted)
    else:
        table = read_delimited(text, str(path), wanted, keep_spaces=keep_spaces)
    if not table.rows:
        raise InputError(f"{table.source} has a header but no rows.")
    return table


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object of a JSON Lines file with its line number, and with its keys and types untouched."""
    for line, _, value in values(read_text(path), str(path), json.JSONDecoder()):
        if not isinstance(value, dict):
            raise InputError(f"{path}, line {line}: each line must hold one JSON object.")
        yield line, value
