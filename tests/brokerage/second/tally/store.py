"""Two append-only tables, in PostgreSQL or else SQLite. Every change is one INSERT, so it is whole or absent."""

import json
import re
import sqlite3
import time
from pathlib import Path
from typing import TYPE_CHECKING

from tally.ledger import Entry, Request

if TYPE_CHECKING:
    import psycopg

SCHEMA = (
    "CREATE TABLE IF NOT EXISTS accounts (id TEXT PRIMARY KEY, name TEXT, name_json TEXT, created_at BIGINT)",
    """CREATE TABLE IF NOT EXISTS journal (
        account TEXT, sequence BIGINT, stamp BIGINT, symbol TEXT, token TEXT, entry TEXT,
        PRIMARY KEY (account, sequence), UNIQUE (account, token))""",
    "CREATE INDEX IF NOT EXISTS positions ON journal (account, symbol, sequence)",
)


class Store:
    """For one thread at a time."""

    def __init__(self, url: str | None, folder: str) -> None:
        self.url = url
        if url:
            self.db = _connect(url, attempts=600)
        else:
            self.db = sqlite3.connect(Path(folder, "tally.db"), isolation_level=None, check_same_thread=False)
            self.db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        for statement in SCHEMA:
            self._run(statement)

    def _run(self, statement: str, *values: object) -> list:
        if self.url:
            statement = statement.replace("?", "%s")
            if self.db.closed:
                self.db = _connect(self.url, attempts=1)
        cursor = self.db.execute(statement, values)
        return cursor.fetchall() if cursor.description else []

    def open(self, account: str, name: str, created_at: int) -> None:
        # A text column cannot hold NUL or half a surrogate pair, so the exact name is also kept as JSON.
        legible = re.sub(r"[\x00\ud800-\udfff]", "\ufffd", name)
        self._run("INSERT INTO accounts VALUES (?, ?, ?, ?)", account, legible, json.dumps(name), created_at)

    def account(self, account: str) -> tuple[str, int] | None:
        rows = self._run("SELECT name_json, created_at FROM accounts WHERE id = ?", account)
        return (json.loads(rows[0][0]), rows[0][1]) if rows else None

    def append(self, account: str, entry: Entry, key: str | None) -> None:
        row = account, entry.sequence, entry.timestamp, entry.request.symbol, key, json.dumps(entry)
        self._run("INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?)", *row)

    def _entries(self, account: str, clause: str, *values: object) -> list[Entry]:
        rows = self._run(f"SELECT entry FROM journal WHERE account = ? {clause}", account, *values)
        return [Entry(Request(*request), *rest) for request, *rest in (json.loads(row[0]) for row in rows)]

    def latest(self, account: str, symbol: str | None = None) -> Entry | None:
        clause, values = ("", ()) if symbol is None else ("AND symbol = ?", (symbol,))
        return next(iter(self._entries(account, f"{clause} ORDER BY sequence DESC LIMIT 1", *values)), None)

    def keyed(self, account: str, key: str) -> Entry | None:
        return next(iter(self._entries(account, "AND token = ?", key)), None)

    def page(self, account: str, after: int, limit: int) -> list[Entry]:
        return self._entries(account, "AND sequence > ? ORDER BY sequence LIMIT ?", after, limit)

    def until(self, account: str, as_of: int | None) -> list[Entry]:
        clause, values = ("", ()) if as_of is None else ("AND stamp <= ?", (as_of,))
        return self._entries(account, f"{clause} ORDER BY sequence", *values)


def _connect(url: str, attempts: int) -> "psycopg.Connection":
    """The database may still be starting."""
    import psycopg  # Slow to load, and SQLite does without it.

    while True:
        try:
            return psycopg.connect(url, autocommit=True, connect_timeout=3, client_encoding="utf8")
        except psycopg.OperationalError:
            if not (attempts := attempts - 1):
                raise
            time.sleep(0.2)
