"""Accounts in SQLite. A request's entries are committed before its reply is sent."""

import json
import os
import sqlite3
import threading
from contextlib import contextmanager
from pathlib import Path

from service.book import Book

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS accounts (id TEXT PRIMARY KEY, account TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS entries (id TEXT, sequence INTEGER, key TEXT, booked TEXT, PRIMARY KEY (id, sequence));
"""


class Store:
    def __init__(self):
        self.db = sqlite3.connect(Path(os.environ["DATA_DIR"], "brokerage.db"), check_same_thread=False)
        self.db.executescript(SCHEMA)
        self.lock = threading.Lock()

    def add(self, account):
        with self.lock, self.db:
            self.db.execute("INSERT INTO accounts VALUES (?, ?)", (account["id"], json.dumps(account)))

    @contextmanager
    def book(self, account_id):
        with self.lock, self.db:
            found = self.db.execute("SELECT account FROM accounts WHERE id = ?", (account_id,)).fetchone()
            rows = self.db.execute("SELECT key, booked FROM entries WHERE id = ? ORDER BY sequence", (account_id,))
            entries = [(key, json.loads(booked)) for key, booked in rows]
            known = len(entries)
            yield found and Book(json.loads(found[0]), entries)
            for key, booked in entries[known:]:
                row = (account_id, booked["sequence"], key, json.dumps(booked))
                self.db.execute("INSERT INTO entries VALUES (?, ?, ?, ?)", row)
