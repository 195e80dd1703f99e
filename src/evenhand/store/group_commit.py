"""Writing rows that come at about the same time in one transaction, which costs little more than one row."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, NamedTuple

_TURNS, _ENOUGH = 6, 16
"""A commit waits so many turns of the event loop for calls that are on their way, unless it has so many rows.

An idle loop's turns take microseconds, so a call that is alone is not held up.
"""


class Row(NamedTuple):
    """A row that is ready to be inserted."""

    statement: str
    values: Sequence[Any]
    on_stored: Callable[[int], None]
    """Is given the row's id once the row is committed."""


class GroupCommit:
    """Queues rows, and commits them together. If their transaction fails, each goes through `put_alone`."""

    def __init__(self, db: sqlite3.Connection, put_alone: Callable[[Row], int]) -> None:
        self._db, self._put_alone = db, put_alone
        self._queued: list[tuple[Row, asyncio.Future[int]]] = []

    def put(self, row: Row) -> asyncio.Future[int]:
        """Return the row's id, once it is committed. The row is written even if nobody waits for that."""
        loop = asyncio.get_running_loop()
        if not self._queued:
            loop.call_soon(self._wait, _TURNS)
        self._queued.append((row, stored := loop.create_future()))
        return stored

    def _wait(self, turns: int) -> None:
        if turns and len(self._queued) < _ENOUGH:
            asyncio.get_running_loop().call_soon(self._wait, turns - 1)
        else:
            self.flush()

    def flush(self) -> None:
        queued, self._queued = self._queued, []
        numbers = self._insert([row for row, _ in queued]) if len(queued) > 1 else []
        for (row, stored), number in zip_longest(queued, numbers):
            # Its waiter may have been cancelled.
            with suppress(asyncio.InvalidStateError):
                try:
                    number = number or self._put_alone(row)
                except Exception as error:
                    stored.set_exception(error)
                else:
                    stored.set_result(number)

    def _insert(self, rows: list[Row]) -> list[int]:
        """Insert all the rows and return their ids, or insert none. One call's fault must not become another's."""
        try:
            with self._db:
                self._db.execute("BEGIN")
                numbers = [self._db.execute(row.statement, row.values).lastrowid or 0 for row in rows]
        except Exception:
            return []
        for row, number in zip(rows, numbers, strict=True):
            row.on_stored(number)
        return numbers
