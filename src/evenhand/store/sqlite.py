"""Opening a SQLite file at its current format."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from evenhand.records.errors import InputError


def connect(path: Path, migrations: Sequence[Sequence[str]]) -> sqlite3.Connection:
    """Open `path` for writing, in autocommit. Its format number is the count of `migrations` applied so far."""
    db = None
    try:
        db = sqlite3.connect(path, isolation_level=None, timeout=30)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")
        # Pages that many commits rewrite are then copied back once, not eight times.
        db.execute("PRAGMA wal_autocheckpoint = 8000")
        with db:
            db.execute("BEGIN IMMEDIATE")
            for number in range(format_of(db, path, len(migrations)), len(migrations)):
                for statement in migrations[number]:
                    db.execute(statement)
                db.execute(f"PRAGMA user_version = {number + 1}")
    except (sqlite3.Error, InputError) as error:
        if db:
            db.close()
        raise InputError(f"Cannot open {path}: {error}") from error
    return db


def format_of(db: sqlite3.Connection, path: Path, newest: int) -> int:
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    if found > newest:
        raise InputError(f"{path.name} has format {found}, and this Evenhand reads up to {newest}. Upgrade Evenhand.")
    return found
