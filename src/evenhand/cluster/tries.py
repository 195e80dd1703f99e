"""The coordinator's side of a try that runs on a worker: its sessions with the relay, and what it puts on record."""

import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evenhand.cluster.transport import CHUNK
from evenhand.records.call import Role
from evenhand.records.checkpoint import ToolResultEntry
from evenhand.records.clock import slept
from evenhand.records.errors import EvenhandError, StoreError
from evenhand.records.key import Budgets
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.unit import Measures, Try, Unit
from evenhand.relay.session import UnitSession
from evenhand.runner.connection import LocalConnection
from evenhand.runner.planning.plan import Plan
from evenhand.store.snapshots import Snapshots

_OVER = (410, b'{"error": "The unit has ended.", "over": true}')


@dataclass
class RemoteTry:
    """The worker's `RemoteConnection` calls its methods, up to `latest`."""

    arm: int
    plan: Plan
    run: LocalConnection
    folder: Path
    unit: Unit
    earlier: Try | None
    worker: str
    converse: Callable[[int, bytes | None], Awaitable[Any]]
    """Passes a session's move in a conversation to the worker."""
    failure: StoreError | None = None
    """Of the coordinator's own folder."""
    _claimed: bool = False
    _sessions: dict[int, UnitSession] = field(default_factory=dict)
    _drafts: dict[str, Path] = field(default_factory=dict)
    _slept_before: float = field(default_factory=slept)

    def claim(self) -> tuple[int, str, int, Try | None] | None:
        """Say what is to be tried, but only once. A task that Dask runs again gets no unit, and so no token."""
        claimed, self._claimed = self._claimed, True
        return None if claimed else (self.arm, self.unit.problem.id, self.unit.attempt, self.earlier)

    def open_session(self, session: int, try_number: int, budgets: Budgets) -> None:
        self._sessions[session] = self.run.open_session(self.unit.id, try_number, budgets)
        # The worker does not wait for this, so its agent may have started in a suspension that has just ended.
        self._sessions[session].slept_before = self._slept_before

    async def reopen_session(self, session: int, budgets: Budgets) -> int:
        self._sessions[session] = await self.run.reopen_session(self.unit.id, budgets)
        return self._sessions[session].try_number

    def close_session(self, session: int) -> None:
        self.run.close_session(self._sessions.pop(session))

    def load_replies(self, session: int, done: Sequence[float]) -> Awaitable[None]:
        return self.run.load_replies(self._sessions[session], done)

    def issue(self, session: int, model: int, token: str) -> None:
        self.run.issue(self._sessions[session], self.run.models[model], token)

    def session(self, session: int, method: str, *args: object) -> object:
        # A move of a conversation may outlast its unit.
        return getattr(self._sessions[session], method)(*args) if session in self._sessions else None

    def serve_conversation(self, session: int, wanted: bool) -> None:
        async def converse(move: bytes | None) -> tuple[int, bytes]:
            with suppress(EvenhandError):
                return await self.converse(session, move) or _OVER
            return _OVER

        self._sessions[session].serve_conversation(converse if wanted else None)

    def read_journal(self) -> Awaitable[list[ToolResultEntry]]:
        return self.run.read_journal(self.unit.id)

    def write_journal(self, entry: ToolResultEntry | None) -> Awaitable[None]:
        return self.run.write_journal(self.unit.id, entry)

    def save_trajectory(self, try_number: int, carried: Sequence[float]) -> Awaitable[Measures | None]:
        return self.run.save_trajectory(self.plan.agent.info, self.unit.id, try_number, carried)

    def lacking(self, archives: Iterable[str]) -> list[str]:
        return [name for name in archives if not Snapshots(self.folder).path(name).exists()]

    def read_snapshot(self, name: str, start: int) -> bytes | None:
        """Return a piece of a snapshot, or None if there is no such file."""
        try:
            with Snapshots(self.folder).path(name).open("rb") as file:
                file.seek(start)
                return file.read(CHUNK)
        except FileNotFoundError:
            return None
        except OSError as error:
            self.failure = StoreError(f"Cannot read {error.filename}: {error.strerror}.")
            raise self.failure from error

    def write_snapshot(self, name: str, start: int, data: bytes) -> None:
        """An empty piece is the last. Until then the file has another name."""
        path = Snapshots(self.folder).path(name)
        draft = self._drafts.setdefault(name, path.with_name(f".{secrets.token_hex(8)}.draft"))
        try:
            path.parent.mkdir(exist_ok=True)
            draft.touch()
            with draft.open("r+b") as file:
                file.seek(start)
                file.write(data)
            if not data:
                draft.replace(path)
        except OSError as error:
            self.failure = StoreError(f"Cannot write in {path.parent}: {error.strerror}.")
            raise self.failure from error

    async def save_try(self, tried: Try) -> None:
        before = self.latest()
        try:
            await self.run.save_try(self.unit.id, tried.model_copy(update={"worker": self.worker}))
        except StoreError as error:
            self.failure = error
            raise
        if before and before.checkpoint:
            Snapshots(self.folder).drop(before.checkpoint.own - tried.archives)

    def latest(self) -> Try | None:
        return next(reversed(self.run.relay.evidence.tries(self.unit.id)), None)

    async def write_off(self, why: str) -> None:
        """Record that the worker is lost. Its tokens die at once, and its calls that are with a provider settle."""
        for session in self._sessions.values():
            session.ended_roles.update(Role)
        for session in self._sessions.values():
            await session.end_calls(Role)
        tried, earlier = self.latest(), self.earlier
        if tried and tried.outcome.scored:
            return
        if tried is None or (earlier and tried.number == earlier.number):
            if earlier and earlier.gradable:
                return
            tried = Try(number=earlier.number + 1, checkpoint=earlier.checkpoint) if earlier else Try(number=0)
        elif tried.cause is not Cause.INTERRUPTED:
            return
        # If the agent's part is on record it still stands, and only the grading is done again.
        lost = {"outcome": Outcome.INFRASTRUCTURE, "cause": Cause.WORKER_LOST, "detail": why}
        measures = tried.measures or await self.save_trajectory(tried.number, tried.carried or ())
        await self.save_try(tried.model_copy(update=lost | {"measures": measures}))

    def close(self) -> None:
        for session in self._sessions.values():
            self.run.close_session(session)
        for draft in self._drafts.values():
            draft.unlink(missing_ok=True)
