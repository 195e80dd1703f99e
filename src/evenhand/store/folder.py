"""A run's folder: one writer at a time, any number of readers, and result files that are never half written."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from evenhand.records.errors import InputError, StoreError
from evenhand.store.evidence import MIGRATIONS, Evidence
from evenhand.store.sqlite import connect, format_of

DATABASE, RESULT, UNITS, RECIPE, LOCK = "run.sqlite", "result.json", "units.jsonl", "recipe.toml", ".lock"
LAYOUT, LIVE = "experiment.json", "live.json"
FOLDERS = ("snapshots", "trajectories")


def require_unused(folder: Path) -> None:
    if (folder / DATABASE).exists() or (folder / LAYOUT).exists():
        raise InputError(f"{folder} holds a run already. Go on with `evenhand resume {folder}`, or give another --out.")
    for name in (RESULT, UNITS, RECIPE, *FOLDERS):
        if (folder / name).exists():
            raise InputError(f"A run would overwrite {folder / name}. Give another --out.")


@contextmanager
def writing(folder: Path) -> Iterator[Evidence]:
    """Hold the folder's lock, which the system frees however this process ends."""
    lock = FileLock(folder / LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is writing to {folder}. Wait for it to end, or stop it.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        with closing(connect(folder / DATABASE, MIGRATIONS)) as db:
            try:
                yield Evidence(db)
            finally:
                # One plain file opens from a read-only copy too. A reader may be in the way, which does no harm.
                with suppress(sqlite3.Error):
                    db.execute("PRAGMA busy_timeout = 0")
                    db.execute("PRAGMA journal_mode = DELETE")
    finally:
        lock.release()


def is_being_written(folder: Path) -> bool:
    if not (folder / LOCK).exists():
        return False
    try:
        with FileLock(folder / LOCK, blocking=False):
            return False
    except OSError as error:
        # Nobody writes to a copy that cannot be written to.
        return isinstance(error, Timeout)


@contextmanager
def reading(folder: Path) -> Iterator[Evidence]:
    """One consistent view of the evidence, also while a run is writing it."""
    with read_only(folder) as db:
        yield Evidence(db)


@contextmanager
def read_only(folder: Path) -> Iterator[sqlite3.Connection]:
    path = folder / DATABASE
    if (folder / LAYOUT).is_file():
        raise InputError(f"{folder} is an experiment. Give one of its arms, which are the folders inside it.")
    if not path.is_file():
        raise InputError(f"{folder} is not a run's folder: it has no {DATABASE}.")
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, isolation_level=None)) as db:
            db.execute("BEGIN")
            format_of(db, path, len(MIGRATIONS))
            yield db
    except sqlite3.DatabaseError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)


def discard(folder: Path) -> None:
    """Remove the files of a run that never began, and nothing else."""
    for name in (DATABASE, RESULT, UNITS, RECIPE, LOCK, LAYOUT, LIVE):
        (folder / name).unlink(missing_ok=True)
    for name in FOLDERS:
        shutil.rmtree(folder / name, ignore_errors=True)
    with suppress(OSError):
        folder.rmdir()
