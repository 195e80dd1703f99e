"""`server.sqlite`: the queue, which the server and its workers share, and what the pages keep, such as sessions."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from pydantic import JsonValue

from evenhand.records.base import Record
from evenhand.records.errors import InputError, StoreError
from evenhand.store.sqlite import connect

MAX_WAITING = 1000
MIGRATIONS = [
    [
        """CREATE TABLE jobs (id INTEGER PRIMARY KEY, name TEXT NOT NULL, folder TEXT NOT NULL UNIQUE,
            options TEXT NOT NULL, changes TEXT NOT NULL DEFAULT '{}', priority INTEGER NOT NULL,
            state TEXT NOT NULL DEFAULT 'queued', cancelling INTEGER NOT NULL DEFAULT 0,
            detail TEXT NOT NULL DEFAULT '', queued REAL NOT NULL, started REAL, ended REAL)""",
        "CREATE INDEX jobs_by_state ON jobs (state)",
        "CREATE TABLE draft (only INTEGER PRIMARY KEY CHECK (only = 1), json TEXT NOT NULL)",
    ],
    [
        "CREATE TABLE sessions (id TEXT PRIMARY KEY, until REAL NOT NULL)",
        "CREATE TABLE protocol_orders (provider TEXT PRIMARY KEY, json TEXT NOT NULL)",
    ],
]
_ACTIVE = "state IN ('queued', 'starting', 'running')"
_AT_ONCE = 2
"""In the column `cancelling`, where 1 waits for the calls in flight."""
_TURN = "priority DESC, queued, id"


class State(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    DONE = "done"
    PARTIAL = "partial"
    CANCELLED = "cancelled"
    FAILED = "failed"

    @property
    def active(self) -> bool:
        return self in (State.QUEUED, State.STARTING, State.RUNNING)


class Job(Record):
    id: int
    name: str
    state: State
    priority: int
    """The highest starts first."""
    cancelling: bool
    at_once: bool = False
    """It was cancelled a second time, and does not wait for its calls in flight."""
    detail: str
    """Why it is not done."""
    folder: str
    options: dict[str, JsonValue]
    """Its recipe, if the server started it. A regrade has its source's folder, as `regrade_of`."""
    changes: dict[str, JsonValue]
    """What its latest resume changed."""
    queued: float
    started: float | None
    ended: float | None


class NewJob(NamedTuple):
    name: str
    folder: Path
    options: Mapping[str, Any]


class Jobs:
    """The queue of jobs. Each change is one statement or transaction, so several processes can share it."""

    def __init__(self, home: Path) -> None:
        self.path, self.files = home / "server.sqlite", home / "jobs"

    def add(self, jobs: Sequence[NewJob], priority: int) -> list[Job]:
        """Queue these jobs in one transaction."""
        with self._open() as db, db:
            db.execute("BEGIN IMMEDIATE")
            if db.execute("SELECT count(*) FROM jobs WHERE state = 'queued'").fetchone()[0] + len(jobs) > MAX_WAITING:
                raise InputError(f"At most {MAX_WAITING:,} jobs may wait. Cancel some, or launch this later.")
            insert = "INSERT INTO jobs (name, folder, options, priority, queued) VALUES (?, ?, ?, ?, ?) RETURNING *"
            rows = [(job.name, str(job.folder), _json(job.options), priority, time.time()) for job in jobs]
            return [_job(db.execute(insert, row).fetchall()[0]) for row in rows]

    def again(self, name: str, folder: Path, changes: Mapping[str, Any]) -> Job | None:
        """Queue a folder to be resumed, as the job that it has or as a new one. None if that job is active."""
        return self._one(
            f"""INSERT INTO jobs (name, folder, options, changes, priority, queued) VALUES (?, ?, '{{}}', ?, 0, ?)
            ON CONFLICT (folder) DO UPDATE SET state = 'queued', changes = excluded.changes, queued = excluded.queued,
            cancelling = 0, detail = '', started = NULL, ended = NULL WHERE NOT {_ACTIVE} RETURNING *""",
            *(name, str(folder), _json(changes), time.time()),
        )

    def get(self, job: int) -> Job | None:
        return self._one("SELECT * FROM jobs WHERE id = ?", job)

    def of(self, folder: Path) -> Job | None:
        return self._one("SELECT * FROM jobs WHERE folder = ?", str(folder))

    def active(self) -> list[Job]:
        """Return the running jobs, and then the queued ones in order."""
        return self._all(f"SELECT * FROM jobs WHERE {_ACTIVE} ORDER BY state = 'queued', {_TURN}")

    def past(self, offset: int, limit: int) -> list[Job]:
        return self._all(f"SELECT * FROM jobs WHERE NOT {_ACTIVE} ORDER BY ended DESC LIMIT ? OFFSET ?", limit, offset)

    def count_past(self) -> int:
        with self._open() as db:
            return int(db.execute(f"SELECT count(*) FROM jobs WHERE NOT {_ACTIVE}").fetchone()[0])

    def at_work(self) -> list[Job]:
        return self._all("SELECT * FROM jobs WHERE state IN ('starting', 'running')")

    def claim(self, slots: int) -> Job | None:
        return self._one(
            f"""UPDATE jobs SET state = 'starting', started = ?
            WHERE id = (SELECT id FROM jobs WHERE state = 'queued' ORDER BY {_TURN} LIMIT 1)
            AND (SELECT count(*) FROM jobs WHERE state IN ('starting', 'running')) < ? RETURNING *""",
            *(time.time(), slots),
        )

    def move(self, job: int, old: State, new: State, detail: str = "") -> Job | None:
        """Change a job's state. Return None if it was not in the state `old`."""
        return self._one(
            "UPDATE jobs SET state = ?, detail = ?, ended = ? WHERE id = ? AND state = ? RETURNING *",
            *(new, detail, None if new.active else time.time(), job, old),
        )

    def cancel(self, job: int, *, at_once: bool = False) -> Job | None:
        waiting = self.move(job, State.QUEUED, State.CANCELLED, "It was cancelled before it started.")
        update = f"UPDATE jobs SET cancelling = max(cancelling, ?) WHERE id = ? AND {_ACTIVE} RETURNING *"
        return waiting or self._one(update, _AT_ONCE if at_once else 1, job)

    def prioritise(self, job: int, priority: int) -> Job | None:
        return self._one("UPDATE jobs SET priority = ? WHERE id = ? RETURNING *", priority, job)

    def draft(self) -> dict[str, Any]:
        with self._open() as db:
            return next((orjson.loads(text) for (text,) in db.execute("SELECT json FROM draft")), {})

    def put_draft(self, draft: Mapping[str, Any]) -> None:
        with self._open() as db:
            db.execute("INSERT OR REPLACE INTO draft VALUES (1, ?)", [_json(draft)])

    def begin_session(self, session: str, until: float) -> None:
        with self._open() as db:
            db.execute("DELETE FROM sessions WHERE until <= ?", [time.time()])
            db.execute("INSERT INTO sessions VALUES (?, ?)", [session, until])

    def has_session(self, session: str) -> bool:
        with self._open() as db:
            found = db.execute("SELECT 1 FROM sessions WHERE id = ? AND until > ?", [session, time.time()])
            return bool(found.fetchall())

    def end_session(self, session: str) -> None:
        with self._open() as db:
            # A power cut must not bring it back.
            db.execute("PRAGMA synchronous = FULL")
            db.execute("DELETE FROM sessions WHERE id = ?", [session])

    def protocol_order(self, provider: str) -> list[str]:
        """Return a provider's protocols in the order last saved, including those that have no URL now."""
        with self._open() as db:
            found = db.execute("SELECT json FROM protocol_orders WHERE provider = ?", [provider]).fetchall()
            return next((orjson.loads(text) for (text,) in found), [])

    def put_protocol_order(self, provider: str, order: Sequence[str]) -> None:
        with self._open() as db:
            db.execute("INSERT OR REPLACE INTO protocol_orders VALUES (?, ?)", [provider, _json(order)])

    def _one(self, statement: str, *values: object) -> Job | None:
        return next(iter(self._all(statement, *values)), None)

    def _all(self, statement: str, *values: object) -> list[Job]:
        with self._open() as db:
            return [_job(row) for row in db.execute(statement, values).fetchall()]

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.files.mkdir(exist_ok=True)
            with closing(connect(self.path, MIGRATIONS)) as db:
                db.row_factory = sqlite3.Row
                yield db
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"Cannot use {self.path}: {error}. EVENHAND_HOME moves it.") from error


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()


def _job(row: sqlite3.Row) -> Job:
    stops = {"cancelling": row["cancelling"] > 0, "at_once": row["cancelling"] == _AT_ONCE}
    return Job(**dict(row) | stops | {name: orjson.loads(row[name]) for name in ("options", "changes")})
