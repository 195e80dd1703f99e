"""A run's folder: one writer at a time, any number of readers, and result files that are never half written."""

import os
import shlex
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from evenhand.records.base import Record
from evenhand.records.errors import DamageError, InputError, StoreError
from evenhand.records.result import Result
from evenhand.store import seal, soundness
from evenhand.store.corrections import CORRECTIONS
from evenhand.store.evidence import MIGRATIONS, Evidence
from evenhand.store.live import LiveStatus
from evenhand.store.sqlite import connect, format_of

DATABASE, RESULT, UNITS, RECIPE, LOCK = "run.sqlite", "result.json", "units.jsonl", "recipe.toml", ".lock"
LAYOUT, LIVE = "experiment.json", "live.json"
LOG, INDEX_OF_LOG, JOURNAL = (f"{DATABASE}-{suffix}" for suffix in ("wal", "shm", "journal"))
FOLDERS = ("snapshots", "trajectories", "journals")
LEAST_ROOM = 2**19


def require_unused(folder: Path) -> None:
    if ((folder / DATABASE).exists() and not _is_blank(folder)) or (folder / LAYOUT).exists():
        raise InputError(f"{folder} holds a run already. Go on with `evenhand resume {folder}`, or give another --out.")
    for name in (RESULT, UNITS, RECIPE, CORRECTIONS, *FOLDERS):
        if (folder / name).exists():
            raise InputError(f"A run would overwrite {folder / name}. Give another --out.")


def _is_blank(folder: Path) -> bool:
    """Return whether this is the folder of a run that was killed before its plan was written."""
    with suppress(InputError), read_only(folder) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        used = any(db.execute(f'SELECT 1 FROM "{table}"').fetchone() for (table,) in tables)
        return not used and not (folder / RESULT).exists()
    return False


@contextmanager
def locked(folder: Path) -> Iterator[None]:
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
        if (usage := shutil.disk_usage(folder)).total and usage.free < LEAST_ROOM:
            raise InputError(f"Cannot write to {folder}: its disk is full. Make room, or move the folder to another.")
        yield
    finally:
        lock.release()


@contextmanager
def writing(folder: Path) -> Iterator[Evidence]:
    path = folder / DATABASE
    with locked(folder):
        if path.exists() and not _is_blank(folder):
            require_sound(folder)
        with suppress(OSError):
            seal.path_of(path).unlink()
        with closing(connect(path, MIGRATIONS)) as db:
            try:
                yield Evidence(db)
            finally:
                # One plain file opens from a read-only copy too. A reader may be in the way, which does no harm.
                with suppress(sqlite3.Error):
                    db.execute("PRAGMA busy_timeout = 0")
                    if db.execute("PRAGMA journal_mode = DELETE").fetchone() == ("delete",):
                        db.close()
                        seal.seal(path)


def checkpoint(folder: Path) -> None:
    """Move SQLite's log into the database, so that the run's plan survives a power cut or a lost log."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(folder / DATABASE)) as db:
        db.execute("PRAGMA wal_checkpoint")


def sync_log(folder: Path) -> None:
    """Flush SQLite's log to disk. Any thread may, whereas before SQLite 3.51.3 a racing `checkpoint` can lose rows."""
    # Closing a file drops the process's locks on it, but SQLite holds none on its log.
    with suppress(OSError), (folder / LOG).open("rb") as log:
        os.fsync(log)


def require_sound(folder: Path) -> None:
    """Read the whole database, and refuse a damaged one. Call it before deriving a result or adding to a run."""
    if _is_blank(folder):
        raise InputError(f"{folder} holds no planned run: it was stopped before it began. Start it again.")
    if sealed := seal.holds(folder / DATABASE):
        return
    witnesses = witnesses_in(folder)
    with read_only(folder) as db:
        if sealed is False:
            raise damage(folder, "is damaged (its checksum has changed since it was last written)")
        if flaw := soundness.broken_pages(db):
            raise damage(folder, flaw)
        logged = db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        unlogged = logged and not ((folder / LOG).exists() and (folder / LOG).stat().st_size)
        flaw = soundness.shortfall(db, witnesses)
        if not flaw and unlogged and not (folder / RESULT).exists() and Evidence(db).manifest():
            flaw = "may have lost records"
    if flaw:
        no_log = f". Its log, {LOG}, is missing, and holds the latest while a run is in progress or after a kill"
        hint = no_log if unlogged else ""
        raise damage(folder, flaw + hint)


def witnesses_in(folder: Path) -> soundness.DerivedFiles:
    return soundness.DerivedFiles(
        soundness.parsed(Result, folder / RESULT), soundness.parsed(LiveStatus, folder / LIVE)
    )


def damage(folder: Path, flaw: str) -> DamageError:
    return DamageError(
        f"{folder / DATABASE} {flaw}. Nothing was changed.\nIf there is a whole copy of the folder, use that. "
        f"Otherwise, to keep what can be kept: evenhand repair {shlex.quote(str(folder))}"
    )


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
    """Yield one consistent view of the evidence, even while a run is writing it."""
    with read_only(folder) as db:
        yield Evidence(db, folder)


@contextmanager
def read_only(folder: Path) -> Iterator[sqlite3.Connection]:
    path = folder / DATABASE
    if (folder / LAYOUT).is_file():
        raise InputError(f"{folder} is an experiment. Give one of its arms, which are the folders inside it.")
    if not path.is_file():
        if soundness.parsed(Result, folder / RESULT):
            raise DamageError(f"{path}, which holds the run's evidence, is missing. Only a copy can bring it back.")
        raise InputError(f"{folder} is not a run's folder: it has no {DATABASE}.")
    # A kill while the database was being opened or closed leaves a journal, which only a writer may roll back.
    mode = "rw" if (folder / JOURNAL).exists() else "ro"
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode={mode}", uri=True, isolation_level=None)) as db:
            db.execute("BEGIN")
            format_of(db, path, len(MIGRATIONS))
            try:
                yield db
            except soundness.GARBLED as error:
                if not isinstance(error, sqlite3.Error) and (flaw := soundness.garbled_rows(db)):
                    raise damage(folder, flaw) from error
                raise
    except sqlite3.DatabaseError as error:
        if soundness.is_broken(error):
            raise damage(folder, f"is damaged ({error!s:.80})") from error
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


def write_record(path: Path, record: Record) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from error
    with replacing(path) as file:
        file.write(record.model_dump_json(indent=2).encode() + b"\n")


def discard(folder: Path) -> None:
    """Remove the files of a run that never began, and nothing else."""
    sealed = seal.path_of(folder / DATABASE).name
    for name in (DATABASE, sealed, RESULT, UNITS, RECIPE, CORRECTIONS, LOCK, LAYOUT, LIVE):
        (folder / name).unlink(missing_ok=True)
    for name in FOLDERS:
        shutil.rmtree(folder / name, ignore_errors=True)
    with suppress(OSError):
        folder.rmdir()
