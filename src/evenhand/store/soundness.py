"""Finding what is wrong with a run's database. Each finding continues from the words "run.sqlite"."""

import sqlite3
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from evenhand.records.base import ZERO, Record, plain
from evenhand.records.call import Source
from evenhand.records.outcome import Outcome
from evenhand.records.result import Result
from evenhand.store.evidence import Evidence
from evenhand.store.live import LiveStatus

GARBLED = (sqlite3.DatabaseError, ValueError, ArithmeticError, TypeError, LookupError, AttributeError)
"""What reading a garbled row can raise."""
_BROKEN = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_TOUCHED = "SELECT unit FROM tries UNION SELECT unit FROM calls"
_R = TypeVar("_R", bound=Record)


@dataclass(frozen=True)
class DerivedFiles:
    """Files that were derived from the database. If they are read before it is, they can only lag behind it."""

    result: Result | None
    live: LiveStatus | None


def parsed(kind: type[_R], path: Path) -> _R | None:
    try:
        return kind.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None


def is_broken(error: sqlite3.DatabaseError) -> bool:
    """Return whether the error means damage, and not a busy or unreachable file. One in a row's content has no code."""
    code = getattr(error, "sqlite_errorcode", None)
    return code & 0xFF in _BROKEN if code else not isinstance(error, sqlite3.ProgrammingError)


def broken_pages(db: sqlite3.Connection) -> str | None:
    (said,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    return None if said == "ok" else f"is damaged ({said.splitlines()[-1]})"


def garbled_rows(db: sqlite3.Connection) -> str | None:
    """Describe a row that cannot be parsed, if any. This is slow, so call it only after something has failed."""
    evidence = Evidence(db)
    try:
        evidence.manifest()
        tries = (evidence.tries(unit) for (unit,) in db.execute(_TOUCHED))
        for rows in (evidence.described(), evidence.calls(bodies=True), tries):
            sum(1 for _ in rows)
    except GARBLED:
        return "is damaged (a record in it is garbled)"
    return None


def shortfall(db: sqlite3.Connection, witnesses: DerivedFiles) -> str | None:
    """Say what the derived files have and the database lacks. SQLite silently drops a log that is cut or garbled."""
    evidence, result, live = Evidence(db), witnesses.result, witnesses.live
    if result and result.origin == "import":
        return None
    calls, spent = 0, ZERO
    for _, _, source, cost in evidence.costs(0, []):
        calls, spent = calls + 1, spent + (ZERO if source is Source.UNSETTLED else cost)
    (units,) = db.execute(f"SELECT count(*) FROM ({_TOUCHED})").fetchone()
    (problems,) = db.execute("SELECT count(*) FROM problems").fetchone()
    figures: list[tuple[str, Decimal | int, Decimal | int]] = []
    if result:
        figures += [
            ("{} problems", problems, result.problems),
            ("{} units", units, result.planned - result.outcomes.get(Outcome.NOT_RUN, 0)),
            ("{} calls", calls, sum(tokens.calls for tokens in result.tokens.values())),
            ("${} spent", spent, result.budget.spent_usd),
        ]
    if live:
        figures += [("{} units", units, sum(live.outcomes.values())), ("${} spent", spent, sum(live.by_role.values()))]
    for words, has, had in figures:
        if has < had:
            holds, held = (words.format(plain(ZERO + figure)) for figure in (has, had))
            return f"has lost records: it holds {holds}, and the run had {held}"
    return None
