"""The results of an unfinished unit's tool calls, in a run's journals/ folder: a line of JSON for each."""

import hashlib
from contextlib import suppress
from pathlib import Path

import orjson

from evenhand.records.checkpoint import ToolResultEntry
from evenhand.records.errors import StoreError

FOLDER = "journals"


def _path(run: Path, unit: str) -> Path:
    return run / FOLDER / f"{hashlib.sha256(unit.encode()).hexdigest()[:32]}.jsonl"


def read(run: Path, unit: str) -> list[ToolResultEntry]:
    """Read a unit's journal. An entry replaces the one at its position, and all that followed that."""
    entries: list[ToolResultEntry] = []
    with suppress(FileNotFoundError), _path(run, unit).open("rb") as file:
        for line in file:
            # A kill may have left half a line.
            with suppress(ValueError, TypeError):
                if (entry := ToolResultEntry(*orjson.loads(line))).position <= len(entries):
                    entries[entry.position :] = [entry]
    return entries


def append(run: Path, unit: str, entry: ToolResultEntry) -> None:
    try:
        (run / FOLDER).mkdir(exist_ok=True)
        with _path(run, unit).open("ab") as file:
            file.write(b"\n" + orjson.dumps(tuple(entry)))
    except OSError as error:
        raise StoreError(f"Cannot write in {run / FOLDER}: {error.strerror}.") from error


def remove(run: Path, unit: str) -> None:
    _path(run, unit).unlink(missing_ok=True)
    with suppress(OSError):
        (run / FOLDER).rmdir()
