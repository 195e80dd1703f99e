"""The coordinator's side of a try that runs on a worker: its sessions with the relay, and what it puts on record."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evenhand.cluster.transport import CHUNK, awaited
from evenhand.records.call import Role
from evenhand.records.clock import slept
from evenhand.records.errors import EvenhandError, StoreError
from evenhand.records.key import Budgets
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.unit import Try, Unit
from evenhand.relay.session import UnitSession
from evenhand.runner.connection import LocalConnection
from evenhand.runner.planning.plan import Plan
from evenhand.store.snapshots import Snapshots

_OVER = (410, b'{"error": "The unit has ended.", "over": true}')


@dataclass
class RemoteTry:
    """One try on a worker, whose `RemoteConnection` reaches these methods through `call`."""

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
    """An error in the run's own folder, for which the worker is not to blame."""
    _claimed: bool = False
    _sessions: dict[int, UnitSession] = field(default_factory=dict)
    _drafts: dict[str, Path] = field(default_factory=dict)
    _held: ExitStack = field(default_factory=ExitStack)
    _slept_before: float = field(default_factory=slept)

    async def call(self, method: str, *args: object) -> Any:
        try:
            return await awaited(getattr(self, method)(*args))
        except StoreError as error:
            self.failure = error
        except OSError as error:
            self.failure = StoreError(f"Cannot use {error.filename or self.folder}: {error.strerror}.")
        raise self.failure

    def forward(self, method: str, *args: object) -> object:
        """Call a method of the run's connection that takes no session."""
        return getattr(self.run, method)(*args)

    def claim(self) -> tuple[int, str, int, Try | None] | None:
        """Return the unit to try, but only once. A task that Dask runs again gets no unit, and so no token."""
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

    def missing_snapshots(self, archives: Iterable[str]) -> list[str]:
        return [name for name in archives if not Snapshots(self.folder).path(name).exists()]

    def read_snapshot(self, name: str, start: int) -> bytes | None:
        """Return a piece of a snapshot, or None if there is no such file."""
        try:
            with Snapshots(self.folder).path(name).open("rb") as file:
                file.seek(start)
                return file.read(CHUNK)
        except FileNotFoundError:
            return None

    def write_snapshot(self, name: str, start: int, data: bytes) -> None:
        """Write a piece of a snapshot. An empty piece is the last, and gives the file its name."""
        snapshots = Snapshots(self.folder)
        if name not in self._drafts:
            self._drafts[name] = self._held.enter_context(snapshots.draft())
        with self._drafts[name].open("r+b" if start else "wb") as file:
            file.seek(start)
            file.write(data)
        if not data:
            self._drafts.pop(name).replace(snapshots.path(name))

    async def save_try(self, tried: Try) -> None:
        before = self.latest()
        await self.run.save_try(self.unit.id, tried.model_copy(update={"worker": self.worker}))
        if before and before.checkpoint:
            Snapshots(self.folder).drop(before.checkpoint.own - tried.archives)

    def latest(self) -> Try | None:
        return next(reversed(self.run.relay.evidence.tries(self.unit.id)), None)

    async def record_loss(self, why: str) -> None:
        """Revoke a lost worker's tokens, wait for its calls in flight to settle, and record the try as lost."""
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
        measures = tried.measures or await self.run.save_trajectory(
            self.plan.agent.info, self.unit.id, tried.number, tried.carried or ()
        )
        await self.save_try(tried.model_copy(update=lost | {"measures": measures}))

    def close(self) -> None:
        for session in self._sessions.values():
            self.run.close_session(session)
        self._held.close()
