"""Parquet and Arrow files as tables."""

import base64
import io
import math
from collections.abc import Callable, Iterator
from datetime import datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from arro3.core import DataType, RecordBatch
from arro3.io import read_ipc, read_ipc_stream, read_parquet

from evenhand.inputs.objects import cell_of
from evenhand.inputs.rows import Number, Row, Table, WantedColumns, check_size, plain_name
from evenhand.records.compact import CompactList
from evenhand.records.errors import InputError

MAX_BYTES = 2 * 2**30
"""As unpacked. It is more than for text, since these files may hold images."""
_PARQUET, _ARROW_FILE = b"PAR1", b"ARROW1"


def read_columnar(path: Path, start: bytes, wanted: WantedColumns) -> Table:
    """Read a file that begins with `start`. Bytes in a cell become a data URL."""
    rows, roles, spelt, size = CompactList[Row](), {}, dict[str, str](), 0
    for number, (batch, columns) in enumerate(_batches(path, start)):
        if not number:
            for name in batch.column_names:
                if spelt.setdefault(plain_name(name), name) is not name:
                    raise InputError(f"{path}: duplicate column '{plain_name(name)}'. Rename or remove one of the two.")
            roles = wanted.roles(spelt, str(path))
        for values in zip(*columns, strict=True):
            size += 1
            cells = {name: cell_of(value, f"{path}, row {size}") for name, value in zip(spelt, values, strict=True)}
            if any(cell.strip() for cell in cells.values()):
                rows.append(Row(size, cells))
        check_size(size, len(spelt), str(path))
    return Table(str(path), tuple(spelt), roles, rows, counts="record", spelt=spelt)


def _batches(path: Path, start: bytes) -> Iterator[tuple[RecordBatch, list[list[Any]]]]:
    size = 0
    try:
        with path.expanduser().open("rb") as file:
            for batch in _reader(file, start)(file):
                if (size := size + batch.nbytes) > MAX_BYTES:
                    raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES // 2**30} GiB.")
                yield batch, [_values(column) for column in batch.columns]
    except (InputError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # A panic of the reader is not an Exception.
        kind = "Parquet" if start.startswith(_PARQUET) else "Arrow"
        raise InputError(f"Cannot read {path} as {kind}: {error}. It may be cut short: get it again.") from None


def _reader(file: io.BufferedReader, start: bytes) -> Callable[[Any], Any]:
    if not start.startswith(_PARQUET):
        return read_ipc if start.startswith(_ARROW_FILE) else read_ipc_stream
    # The reader would print a panic for this, the most common damage.
    file.seek(-len(_PARQUET), io.SEEK_END)
    if file.read() != _PARQUET:
        raise ValueError("its end is missing")
    file.seek(0)
    return read_parquet


def _values(column: Any) -> list[Any]:
    values = column.to_pylist()
    if DataType.is_float32(column.type):
        # As a double, 0.1 would be 0.10000000149011612.
        values = [None if value is None else float(str(np.float32(value))) for value in values]
    return [_as_json(value) for value in values]


def _as_json(value: Any) -> Any:
    match value:
        case None | bool() | str():
            return value
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        case int() | float() | Decimal():
            return Number(value)
        case bytes():
            return f"data:;base64,{base64.b64encode(value).decode()}"
        case dict():
            return {str(name): _as_json(part) for name, part in value.items()}
        case list() | tuple():
            return [_as_json(part) for part in value]
        case datetime() if value.time() == time():
            return str(value.date())
    return str(value)
