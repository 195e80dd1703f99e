"""`run.sqlite`: the plan, every try and every call. Results are derived from it."""

import sqlite3
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from pydantic import TypeAdapter

from evenhand.records.base import plain
from evenhand.records.call import Call, Ending, Refused, Role, Sent, Settled, Source, Usage
from evenhand.records.check import Check
from evenhand.records.corrections import Correction
from evenhand.records.errors import StoreError
from evenhand.records.problem import Problem
from evenhand.records.unit import Try
from evenhand.store import format_1
from evenhand.store.corrections import standing
from evenhand.store.group_commit import GroupCommit, Row
from evenhand.store.manifest import RunManifest
from evenhand.store.packing import Threads, copies, pack, unpack

# Bodies are each row's last column, so that a scan of the figures never reads them. They are packed: a request
# against the one that it `follows`, so that a conversation is not stored again at each turn, and a response against its
# request.
MIGRATIONS = [
    [
        "CREATE TABLE manifest (only INTEGER PRIMARY KEY CHECK (only = 1), json TEXT NOT NULL)",
        """CREATE TABLE problems (position INTEGER PRIMARY KEY, id TEXT NOT NULL, hash TEXT NOT NULL,
            instruction_hash TEXT NOT NULL, checks TEXT NOT NULL)""",
        "CREATE TABLE tries (unit TEXT, number INTEGER, json TEXT NOT NULL, PRIMARY KEY (unit, number))",
        """CREATE TABLE calls (id INTEGER PRIMARY KEY, unit TEXT, try INTEGER, role TEXT, model TEXT, path TEXT,
            started REAL, booked_usd TEXT, limit_asked INTEGER, limit_sent INTEGER, sampler TEXT,
            follows INTEGER REFERENCES calls, request BLOB)""",
        "CREATE INDEX calls_by_unit ON calls (unit)",
        """CREATE TABLE settlements (call INTEGER PRIMARY KEY REFERENCES calls, source TEXT, cost_usd TEXT,
            status INTEGER, fault TEXT, refused TEXT, replied INTEGER, truncated INTEGER, served TEXT, seconds REAL,
            usage TEXT, response BLOB)""",
    ],
    ["ALTER TABLE problems ADD COLUMN shown TEXT"],
    ["ALTER TABLE settlements ADD COLUMN ending TEXT"],
    [f"ALTER TABLE problems ADD COLUMN {column} TEXT" for column in ("sampling_group", "tags", "question")],
]

_CALLS = """SELECT unit, try, role, model, path, started, booked_usd, limit_asked, limit_sent, sampler, {request},
    source, cost_usd, status, fault, refused, replied, truncated, served, seconds, usage, {ending}, {response},
    id, follows FROM calls LEFT JOIN settlements ON call = id {where} ORDER BY id"""
# Of two rows with one number, the later counts.
_TRIES = "SELECT try, NULL FROM calls WHERE unit = :id UNION ALL SELECT number, json FROM tries WHERE unit = :id"
_FOLLOWERS = "SELECT follows, id FROM calls {where} ORDER BY id"
# Its replies repeat the request's instructions and tools.
_ECHOING = "/responses"
_CHECKS = TypeAdapter(tuple[Check, ...])


class ProblemHashes(NamedTuple):
    """The hashes by which a run knows a problem."""

    hash: str
    instruction: str
    shown: dict[str, str]
    """Of each tag that the run's template showed."""


class StoredProblem(NamedTuple):
    """What a run keeps of a problem for its results. Formats 1 to 3 kept only the first two."""

    id: str
    checks: tuple[Check, ...]
    group: str
    tags: dict[str, str]
    question: str


# Up to here, making a trajectory takes less than handing it to a thread.
SHORT_BYTES, SHORT_CALLS = 65_536, 8


class RecentRequests:
    """Keeps in memory a running try's latest requests, and all its calls while they are few."""

    def __init__(self) -> None:
        self.threads: defaultdict[Role, Threads] = defaultdict(Threads)
        self._calls: dict[int, Call] = {}
        self._sent = self._size = 0

    @property
    def calls(self) -> list[Call] | None:
        """Return the calls in the order of booking, or None unless all are settled and kept."""
        return [self._calls[call] for call in sorted(self._calls)] if len(self._calls) == self._sent else None

    def note_sent(self) -> None:
        self._sent += 1

    def note_settled(self, call: int, sent: Sent, end: Settled) -> None:
        self._size += len(sent.request) + len(end.response)
        if self._size <= SHORT_BYTES and self._sent <= SHORT_CALLS:
            self._calls[call] = Call(sent, end)


class Evidence:
    def __init__(self, db: sqlite3.Connection, folder: Path | None = None) -> None:
        """With its `folder`, it also offers the corrections that lie beside it."""
        self._db, self._folder = db, folder
        self.on_failure: Callable[[str], None] = lambda why: None
        """Told of a write that failed, which is then tried once more."""
        self._recent: defaultdict[str, RecentRequests] = defaultdict(RecentRequests)
        self._in_flight: dict[int, tuple[Sent, RecentRequests]] = {}

    def plan(self, manifest: RunManifest, problems: Iterable[Problem], tries: Iterable[tuple[str, Try]] = ()) -> None:
        """Fix the run's denominator, and each problem's checks. To plan again, give the `tries` that this reopens."""
        columns = manifest.key.columns
        rows = (
            (
                *(p.id, p.hash, p.asked, _CHECKS.dump_json(p.checks).decode(), _json(p.shown(columns))),
                *(p.group, _json(p.reported_tags), p.instruction),
            )
            for p in problems
        )
        try:
            with self._db:
                self._db.execute("BEGIN")
                self._db.execute("DELETE FROM problems")
                self._db.executemany("INSERT INTO problems VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
                for unit, tried in tries:
                    self.put_try(unit, tried)
                self.put_manifest(manifest)
        except sqlite3.Error as error:
            raise StoreError(f"The run's plan could not be written: {error}") from error

    def put_manifest(self, manifest: RunManifest) -> None:
        self._write("INSERT OR REPLACE INTO manifest VALUES (1, ?)", [manifest.model_dump_json()])

    def put_try(self, unit: str, tried: Try) -> None:
        self._write(
            "INSERT INTO tries VALUES (?, ?, ?) ON CONFLICT (unit, number) DO UPDATE SET json = excluded.json",
            [unit, tried.number, tried.model_dump_json()],
        )

    def put_tries(self, tries: Iterable[tuple[str, Try]]) -> None:
        """Store several tries in one transaction."""
        with self._db:
            self._write("BEGIN", [])
            for unit, tried in tries:
                self.put_try(unit, tried)

    def put_sent(self, sent: Sent) -> int:
        """Store a call as it left, and return its number."""
        return self._put(self._sent_row(sent))

    def put_settled(self, call: int, end: Settled) -> None:
        self._put(self._settled_row(call, end))

    def queue_sent(self, sent: Sent) -> Awaitable[int]:
        """Do as `put_sent`, in one transaction with other calls that come at about the same time."""
        return self._together.put(self._sent_row(sent))

    def queue_settled(self, call: int, end: Settled) -> Awaitable[int]:
        """Do as `put_settled`, in one transaction with other calls that come at about the same time."""
        return self._together.put(self._settled_row(call, end))

    def flush(self) -> None:
        """Write at once what is queued."""
        self._together.flush()

    def forget(self, unit: str) -> None:
        """Drop what is kept in memory of a unit's calls, once its try has ended."""
        self._recent.pop(unit, None)

    def short_record(self, unit: str) -> list[Call] | None:
        """Return the calls of the unit's current try from memory, or None unless they are few and all settled."""
        return self._recent[unit].calls if unit in self._recent else None

    def write_off(self, killed_at: float) -> None:
        """Note how long each call that was in flight at a kill had run. Its booking stays held."""
        self._write(
            """INSERT INTO settlements SELECT id, ?, booked_usd, NULL, ?, NULL, 0, 0, NULL, max(? - started, 0), NULL,
            ?, NULL FROM calls WHERE id NOT IN (SELECT call FROM settlements)""",
            [Source.UNSETTLED.value, "Evenhand was killed before the reply came.", killed_at, pack(b"", [])],
        )

    def manifest(self) -> RunManifest | None:
        row = self._db.execute("SELECT json FROM manifest").fetchone()
        manifest = RunManifest.model_validate_json(row[0]) if row else None
        return format_1.upgraded(manifest) if manifest and manifest.format == 1 else manifest

    def problems(self, only: str | None = None) -> Iterator[tuple[str, tuple[Check, ...]]]:
        query = "SELECT id, checks FROM problems WHERE :only IS NULL OR id = :only ORDER BY position"
        for problem, checks in self._db.execute(query, {"only": only}):
            yield problem, _checks(checks)

    def described(self, only: str | None = None) -> Iterator[StoredProblem]:
        more = "sampling_group, tags, question" if self._format > 3 else "NULL, NULL, NULL"
        query = f"SELECT id, checks, {more} FROM problems WHERE :only IS NULL OR id = :only ORDER BY position"
        for problem, checks, group, tags, question in self._db.execute(query, {"only": only}):
            yield StoredProblem(problem, _checks(checks), group or "", orjson.loads(tags or "{}"), question or "")

    def hashes(self) -> dict[str, ProblemHashes]:
        # Format 1 has no last column.
        rows, renamed = self._db.execute("SELECT * FROM problems ORDER BY position"), format_1.renamed()
        return {
            problem: ProblemHashes(renamed.get(whole, whole), instruction, orjson.loads((more and more[0]) or "{}"))
            for _, problem, whole, instruction, _, *more in rows
        }

    def tries(self, unit: str) -> list[Try]:
        """Return a unit's tries in order. One that was killed before it wrote anything is known by its calls."""
        rows = sorted(dict(self._db.execute(_TRIES, {"id": unit})).items())
        return [Try.model_validate_json(text) if text else Try(number=number) for number, text in rows]

    def begun(self) -> bool:
        """Return whether any unit has a try."""
        query = "SELECT EXISTS (SELECT 1 FROM tries) OR EXISTS (SELECT 1 FROM calls WHERE role != ?)"
        return bool(self._db.execute(query, [Role.PROBE.value]).fetchone()[0])

    def tried(self, units: Iterable[str]) -> set[str]:
        """Return those of these units that have a stored try."""
        query = "SELECT unit FROM tries WHERE unit IN (SELECT value FROM json_each(?))"
        return {unit for (unit,) in self._db.execute(query, [_json(list(units))])}

    def calls(self, unit: str | None = None, *, bodies: bool = False) -> Iterator[Call]:
        """Yield a unit's calls, or the whole run's, in the order in which they were booked."""
        where, values = ("", []) if unit is None else ("WHERE unit = ?", [unit])
        request, response = ("request", "response") if bodies else ("x''", "x''")
        query = _CALLS.format(request=request, response=response, ending=self._ending, where=where)
        # A request is held only until the last that follows it has been rebuilt.
        wanted_until = dict(self._db.execute(_FOLLOWERS.format(where=where), values)) if bodies else {}
        held: dict[int, bytes] = {}
        for *row, call, follows in self._db.execute(query, values):
            if bodies:
                row[10] = _unpacked(row[10], held.get(follows, b""))
                row[-1] = row[11] and _unpacked(row[-1], row[10])
                if call in wanted_until:
                    held[call] = row[10]
                if wanted_until.get(follows) == call:
                    held.pop(follows, None)
            sent = _sent(*row[:11])
            yield Call(sent, _settled(*row[11:]) if row[11] else Settled(Source.UNSETTLED, sent.booked_usd))

    def costs(self, after: int, again: Sequence[int]) -> Iterator[tuple[int, Role, Source | None, Decimal]]:
        """Yield the costs of the calls after number `after`, and of those in `again`. One in flight has no source."""
        query = "SELECT id, role, source, cost_usd FROM calls LEFT JOIN settlements ON call = id WHERE"
        both = f"{query} id > ? UNION ALL {query} id IN (SELECT value FROM json_each(?))"
        for call, role, source, cost in self._db.execute(both, [after, _json(again)]):
            yield call, Role(role), source and Source(source), Decimal(cost or 0)

    @cached_property
    def corrections(self) -> dict[str, Correction]:
        return standing(self._folder) if self._folder else {}

    def without_corrections(self) -> "Evidence":
        return Evidence(self._db)

    @cached_property
    def _together(self) -> GroupCommit:
        return GroupCommit(self._db, self._put)

    @cached_property
    def _format(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    @property
    def _ending(self) -> str:
        """Return the SQL for a reply's ending. Formats 1 and 2 have no such column."""
        return "ending" if self._format > 2 else "NULL"

    def _sent_row(self, sent: Sent) -> Row:
        recent = self._recent[sent.unit]
        threads = recent.threads[sent.role]
        follows, repeated = threads.nearest(sent.request)

        def remember(call: int) -> None:
            threads.add(call, sent.request, follows, repeated)
            recent.note_sent()
            self._in_flight[call] = sent, recent

        values = (
            *(sent.unit, sent.try_number, sent.role.value, sent.model, sent.path, sent.started),
            *(plain(sent.booked_usd), sent.limit_asked, sent.limit_sent, _json(sent.sampler)),
            *(follows, pack(sent.request, repeated)),
        )
        return Row("INSERT INTO calls VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values, remember)

    def _settled_row(self, call: int, end: Settled) -> Row:
        sent, recent = self._in_flight.pop(call)
        response = pack(end.response, copies(end.response, sent.request) if sent.path == _ECHOING else [])
        values = (
            *(call, end.source.value, plain(end.cost_usd), end.status, end.fault, end.refused, end.replied),
            *(end.truncated, end.served, end.seconds, end.usage and _json(end.usage), response, end.ending),
        )
        statement = "INSERT INTO settlements VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        return Row(statement, values, lambda _: recent.note_settled(call, sent, end))

    def _put(self, row: Row) -> int:
        row.on_stored(number := self._write(row.statement, row.values))
        return number

    def _write(self, statement: str, values: Sequence[Any], *, again: bool = True) -> int:
        alone = not self._db.in_transaction
        try:
            return self._db.execute(statement, values).lastrowid or 0
        except sqlite3.Error as error:
            self.on_failure(str(error))
            if again and alone:
                return self._write(statement, values, again=False)
            raise StoreError(f"The run's evidence could not be written: {error}") from error


def _unpacked(packed: bytes, earlier: bytes) -> bytes:
    try:
        return unpack(packed, earlier)
    except ValueError as error:
        raise sqlite3.DatabaseError(str(error)) from error


@lru_cache(maxsize=16)
def _checks(stored: str) -> tuple[Check, ...]:
    """Parse a problem's checks. The result is cached, since most problems of a benchmark have the same."""
    return _CHECKS.validate_json(stored)


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()


def _sent(*row: Any) -> Sent:
    unit, number, role, model, path, started, booked, asked, limit, sampler, request = row
    return Sent(
        unit, number, Role(role), model, path, started, Decimal(booked), asked, limit, orjson.loads(sampler), request
    )


def _settled(*row: Any) -> Settled:
    source, cost, status, fault, refused, replied, truncated, served, seconds, usage, ending, response = row
    return Settled(
        source=Source(source),
        cost_usd=Decimal(cost),
        status=status,
        fault=fault,
        refused=refused and Refused(refused),
        replied=bool(replied),
        truncated=bool(truncated),
        served=served,
        seconds=seconds,
        usage=usage and Usage(**orjson.loads(usage)),
        response=response,
        ending=ending and Ending(ending),
    )
