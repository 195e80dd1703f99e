"""Parquet and Arrow files as tables."""

import base64
import math
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import arro3.io
import numpy as np
from arro3.core import DataType, RecordBatch

from evenhand.inputs.compact import CompactList
from evenhand.inputs.objects import cell_of
from evenhand.inputs.rows import Number, Row, Table, WantedColumns, check_size, plain_name
from evenhand.records.errors import InputError

MAX_BYTES = 2 * 2**30
"""As unpacked. It is more than for text, since these files may hold images."""
_READERS = {b"PAR1": "read_parquet", b"ARROW1": "read_ipc"}
_TRIAL = """
import itertools, sys, arro3.io
sizes = itertools.accumulate(batch.nbytes for batch in getattr(arro3.io, sys.argv[1])(sys.argv[2]))
print(end="too large" if any(size > int(sys.argv[3]) for size in sizes) else "")
"""


def read_columnar(path: Path, start: bytes, wanted: WantedColumns) -> Table:
    """Read a file that begins with `start`. Bytes that are not text become a data URL."""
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
    reader = next((name for magic, name in _READERS.items() if start.startswith(magic)), "read_ipc_stream")
    file = str(path.expanduser().absolute())
    # A damaged file can make the reader end its process, so another process reads it first.
    trial = subprocess.run([sys.executable, "-P", "-c", _TRIAL, reader, file, str(MAX_BYTES)], capture_output=True)
    if trial.stdout:
        raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES // 2**30} GiB.")
    kind, advice = "Parquet" if reader == "read_parquet" else "Arrow", "It may be damaged or cut short: get it again."
    if trial.returncode:
        said = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2] if trial.returncode > 0 else ""
        raise InputError(f"Cannot read {path} as {kind}. {advice} {said:.200}".strip())
    try:
        for batch in getattr(arro3.io, reader)(file):
            yield batch, [_values(column) for column in batch.columns]
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # A panic of the reader is not an Exception.
        raise InputError(f"Cannot read a cell of {path}: {error}. Leave its column out, or store it as text.") from None


def _values(column: Any) -> list[Any]:
    return [_as_json(_as_meant(value, column.type)) for value in column.to_pylist()]


def _as_meant(value: Any, kind: DataType) -> Any:
    """Restore what the reader loses. It gives a map as a list of pairs, and a float32's 0.1 as 0.10000000149011612."""
    match value:
        case float() if DataType.is_float32(kind):
            return float(str(np.float32(value)))
        case dict() if DataType.is_struct(kind):
            return {field.name: _as_meant(value[field.name], field.type) for field in kind.fields}
        case list() if DataType.is_map(kind):
            return dict(value)
        case list() if (inner := kind.value_type) is not None:
            return [_as_meant(part, inner) for part in value]
    return value


def _as_json(value: Any) -> Any:
    match value:
        case None | bool() | str():
            return value
        case float() if not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        case int() | float() | Decimal():
            return Number(value)
        case bytes():
            # Some writers do not mark a column as text.
            with suppress(UnicodeDecodeError):
                if b"\0" not in value:
                    return value.decode()
            return f"data:;base64,{base64.b64encode(value).decode()}"
        case dict():
            return {str(name): _as_json(part) for name, part in value.items()}
        case list() | tuple():
            return [_as_json(part) for part in value]
        case datetime() if value.time() == time():
            return str(value.date())
    return str(value)
