"""Reading a table in any of its formats."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from evenhand.inputs.delimited import read_delimited
from evenhand.inputs.folders import read_folder
from evenhand.inputs.objects import read_objects, values
from evenhand.inputs.rows import Table, WantedColumns
from evenhand.inputs.text import decode, read_bytes, read_text
from evenhand.records.errors import InputError

_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_COLUMNAR = re.compile(rb"PAR1[\x00-\x1f]|ARROW1\0|\xff{4}")
_LFS_POINTER = b"version https://git-lfs"
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')


def read_table(path: Path, wanted: WantedColumns, *, sheet: str | None = None, keep_spaces: bool = False) -> Table:
    """Read a table that has the wanted columns and at least one row. `keep_spaces` is for cells that may hold code.

    `path` may be a folder of tables.
    """
    if os.path.isdir(os.path.expanduser(path)):  # noqa: PTH111, PTH112 (those of Path raise for an odd name)
        return read_folder(path, lambda file: read_table(file, wanted, sheet=sheet, keep_spaces=keep_spaces))
    if _COLUMNAR.match(start := _start_of(path)) and sheet is None:
        from evenhand.inputs.columnar import read_columnar

        if not (table := read_columnar(path, start, wanted)).rows:
            raise InputError(f"{path} has no rows.")
        return table
    raw = read_bytes(path)
    if raw.startswith(_LFS_POINTER):
        raise InputError(f"{path} is only a Git LFS pointer. Get the file itself with `git lfs pull`.")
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


def _start_of(path: Path) -> bytes:
    """A file's first bytes. Empty for a pipe, which can be read only once, and for what `read_bytes` will refuse."""
    with suppress(OSError, ValueError, RuntimeError):
        if path.expanduser().is_file():
            with path.expanduser().open("rb") as file:
                return file.read(8)
    return b""


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object of a JSON Lines file with its line number, and with its keys and types untouched."""
    for line, _, value in values(read_text(path), str(path), json.JSONDecoder()):
        if not isinstance(value, dict):
            raise InputError(f"{path}, line {line}: each line must hold one JSON object.")
        yield line, value
