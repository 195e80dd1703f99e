"""Making one run's folder from several: row by row and file by file, and whole or not at all."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from evenhand.records.call import PROBE_UNIT
from evenhand.records.errors import InputError, StoreError
from evenhand.results import corrections
from evenhand.store.evidence import MIGRATIONS
from evenhand.store.folder import DATABASE, FOLDERS, LAYOUT, LOCK, read_only, require_unused
from evenhand.store.sqlite import connect

TABLES = {"tries": (), "calls": ("id", "follows"), "settlements": ("call",)}
"""Those of which each source has its own rows, with the columns that hold a call's number."""
_TOUCHED = "SELECT unit FROM tries UNION SELECT unit FROM calls WHERE unit != ?"
_HOLDS = "SELECT 1 FROM tries WHERE unit = :unit UNION ALL SELECT 1 FROM calls WHERE unit = :unit"


class Overlap(Exception):
    """Raised with the id of a unit that both folders have evidence of."""


def join(source: Path, into: Path) -> None:
    """Add a run's tries, calls and files to a folder that nobody else writes. The first also gives the problems."""
    into.mkdir(exist_ok=True)
    with read_only(source) as theirs, closing(connect(into / DATABASE, MIGRATIONS)) as ours:
        for (unit,) in theirs.execute(_TOUCHED, [PROBE_UNIT]):
            if ours.execute(_HOLDS, {"unit": unit}).fetchone():
                raise Overlap(unit)
        (calls,) = ours.execute("SELECT coalesce(max(id), 0) FROM calls").fetchone()
        first = not ours.execute("SELECT 1 FROM problems").fetchone()
        try:
            with ours:
                ours.execute("BEGIN")
                for table, numbers in ({"problems": ()} | TABLES if first else TABLES).items():
                    rows = theirs.execute(f"SELECT * FROM {table}")
                    names = [name for name, *_ in rows.description]
                    values = ", ".join(f"? + {calls}" if name in numbers else "?" for name in names)
                    ours.executemany(f"INSERT INTO {table} ({', '.join(names)}) VALUES ({values})", rows)
        except sqlite3.Error as error:
            raise StoreError(f"The evidence of {source} could not be copied: {error}.") from error
    corrections.carry_over(source, into)
    for name in FOLDERS:
        # A hidden file is the draft of one that was never finished.
        for path in (source / name).glob("[!.]*"):
            (into / name).mkdir(exist_ok=True)
            shutil.copyfile(path, into / name / path.name)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder to build in, and move its contents into `folder` once they are complete."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".merging-", dir=folder)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        with scratch as draft:
            yield Path(draft)
            require_unused(folder)
            # Last comes the file that makes the folder a run's.
            for path in sorted(Path(draft).iterdir(), key=lambda path: path.name in (DATABASE, LAYOUT)):
                if path.name != LOCK:
                    path.rename(folder / path.name)
    except OSError as error:
        raise StoreError(f"Nothing was merged: {error.filename or folder}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            for path in made:
                path.rmdir()
