"""Accounts in PostgreSQL. A request holds its account's row until its entries are committed."""

import os
from contextlib import contextmanager

from psycopg.types.json import Json
from psycopg_pool import ConnectionPool
from service.book import Book

SCHEMA = """
CREATE TABLE IF NOT EXISTS accounts (id text PRIMARY KEY, account json NOT NULL);
CREATE TABLE IF NOT EXISTS entries (
    id text REFERENCES accounts, sequence integer, key text, booked json NOT NULL,
    PRIMARY KEY (id, sequence), UNIQUE (id, key)
);
"""


class Store:
    def __init__(self):
        self.pool = ConnectionPool(os.environ["DATABASE_URL"], min_size=1, max_size=8, open=True)
        # The database may still be starting.
        with self.pool.connection(timeout=55) as db:
            db.execute(SCHEMA)

    def add(self, account):
        with self.pool.connection() as db:
            db.execute("INSERT INTO accounts VALUES (%s, %s)", (account["id"], Json(account)))

    @contextmanager
    def book(self, account_id):
        with self.pool.connection() as db:
            found = db.execute("SELECT account FROM accounts WHERE id = %s FOR UPDATE", (account_id,)).fetchone()
            rows = db.execute("SELECT key, booked FROM entries WHERE id = %s ORDER BY sequence", (account_id,))
            entries = rows.fetchall()
            known = len(entries)
            yield found and Book(found[0], entries)
            for key, booked in entries[known:]:
                row = (account_id, booked["sequence"], key, Json(booked))
                db.execute("INSERT INTO entries VALUES (%s, %s, %s, %s)", row)
