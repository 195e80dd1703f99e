"""A unit's connection to its run from a worker. Each call is carried out by a `RemoteTry` on the coordinator."""

import asyncio
import inspect
import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evenhand.cluster.transport import CHUNK, RpcClient
from evenhand.records.agent import AgentInfo
from evenhand.records.call import Endpoint, Role
from evenhand.records.checkpoint import ToolResultEntry
from evenhand.records.errors import StoreError
from evenhand.records.key import Budgets
from evenhand.records.unit import Measures, Try
from evenhand.relay.rules import Rules
from evenhand.relay.server import new_token
from evenhand.relay.session import ConversationHandler, SessionState
from evenhand.runner.connection import RunConnection, SessionHandle
from evenhand.runner.planning.models import Model
from evenhand.runner.planning.plan import Plan
from evenhand.store.snapshots import Snapshots


class Coordinator:
    """Calls to the coordinator, which take effect in the order in which they were made."""

    def __init__(self, rpc: RpcClient) -> None:
        self.rpc = rpc
        self._told: asyncio.Queue[tuple[Any, ...] | asyncio.Event] = asyncio.Queue()

    def tell(self, *call: object) -> None:
        """Make a call without waiting for it."""
        self._told.put_nowait(call)

    async def deliver(self) -> None:
        """Make the calls that `tell` has queued, until one fails."""
        while True:
            if isinstance(told := await self._told.get(), asyncio.Event):
                told.set()
            else:
                await self.rpc.call(*told)

    async def flush(self) -> None:
        """Wait until the calls that are queued so far have taken effect."""
        self._told.put_nowait(reached := asyncio.Event())
        if not self.rpc.closed:
            await reached.wait()

    async def ask(self, name: str, *args: object) -> Any:
        """Make a call after those that are queued, and return its result."""
        await self.flush()
        return await self.rpc.call(name, *args)

    async def download(self, into: Path, name: str, *args: object) -> None:
        """Save what a handler gives piece by piece. If it has no such file, none is made."""
        try:
            into.parent.mkdir(exist_ok=True)
            with into.open("wb") as file:
                while data := await self.ask(name, *args, file.tell()):
                    file.write(data)
            if data is None:
                into.unlink()
        except OSError as error:
            raise StoreError(f"Cannot write in {into.parent}: {error.strerror}.") from error


class RemoteSession:
    """Stands for a `UnitSession` on the coordinator, and keeps a copy of what a unit reads without waiting."""

    def __init__(self, run: "RemoteConnection", number: int, try_number: int, budgets: Budgets) -> None:
        self._run, self.number, self.try_number, self.budgets = run, number, try_number, budgets
        self.converse: ConversationHandler | None = None
        self._ended: set[Role] = set()

    def __getattr__(self, method: str) -> Any:
        """Forward any other method. Only those that are async wait for the coordinator."""
        waits = inspect.iscoroutinefunction(getattr(SessionHandle, method))
        return partial(self._run.ask if waits else self._run.tell, "session", self.number, method)

    def set_budgets(self, budgets: Budgets) -> None:
        self.budgets = budgets
        self._run.tell("session", self.number, "set_budgets", budgets)

    def resume_calls(self, roles: Iterable[Role], share: Budgets | None = None) -> None:
        self._ended -= (roles := set(roles))
        self._run.tell("session", self.number, "resume_calls", roles, share)

    def has_ended(self, role: Role) -> bool:
        return role in self._ended

    def serve_conversation(self, converse: ConversationHandler | None) -> None:
        self.converse = converse
        self._run.tell("serve_conversation", self.number, converse is not None)

    async def end_calls(self, roles: Iterable[Role], gone: bool = False) -> SessionState:
        self._ended |= (roles := set(roles))
        state: SessionState = await self._run.ask("session", self.number, "end_calls", roles, gone)
        return state


class RemoteConnection(RunConnection[RemoteSession]):
    def __init__(self, coordinator: Coordinator, number: int, plan: Plan, url: str, folder: Path) -> None:
        """`number` is the coordinator's for this try, and `url` leads to the relay."""
        super().__init__(plan.models, Rules.of(plan.recipe))
        self._coordinator, self._number, self._url, self._snapshots = coordinator, number, url, Snapshots(folder)
        self._numbers = itertools.count()
        self.sessions: dict[int, RemoteSession] = {}

    def tell(self, method: str, *args: object) -> None:
        self._coordinator.tell("try", self._number, method, *args)

    async def ask(self, method: str, *args: object) -> Any:
        return await self._coordinator.ask("try", self._number, method, *args)

    def open_session(self, unit: str, try_number: int, budgets: Budgets) -> RemoteSession:
        self.tell("open_session", number := next(self._numbers), try_number, budgets)
        return self.sessions.setdefault(number, RemoteSession(self, number, try_number, budgets))

    async def reopen_session(self, unit: str, budgets: Budgets) -> RemoteSession:
        try_number = await self.ask("reopen_session", number := next(self._numbers), budgets)
        return self.sessions.setdefault(number, RemoteSession(self, number, try_number, budgets))

    async def load_replies(self, session: RemoteSession, done: Sequence[float]) -> None:
        await self.ask("load_replies", session.number, done)

    async def read_journal(self, unit: str) -> list[ToolResultEntry]:
        entries: list[ToolResultEntry] = await self.ask("forward", "read_journal", unit)
        return entries

    async def write_journal(self, unit: str, entry: ToolResultEntry | None) -> None:
        await self.ask("forward", "write_journal", unit, entry)

    def close_session(self, session: RemoteSession) -> None:
        self.tell("close_session", session.number)

    def issue(self, session: RemoteSession, model: Model) -> Endpoint:
        # The tunnel flushes before it sends, so a call that bears the token cannot come first.
        self.tell("issue", session.number, self.models.index(model), token := new_token())
        return self._endpoint(self._url, token, model)

    async def save_try(self, unit: str, tried: Try) -> None:
        for name in await self.ask("missing_snapshots", tried.archives) if tried.archives else ():
            if (path := self._snapshots.path(name)).exists():
                with path.open("rb") as file:
                    while data := file.read(CHUNK):
                        await self.ask("write_snapshot", name, file.tell() - len(data), data)
                    await self.ask("write_snapshot", name, file.tell(), b"")
        await self.ask("save_try", tried)

    async def save_trajectory(
        self, agent: AgentInfo, unit: str, try_number: int, carried: Sequence[float]
    ) -> Measures | None:
        measures: Measures | None = await self.ask("forward", "save_trajectory", agent, unit, try_number, carried)
        return measures

    async def download_snapshots(self, tried: Try) -> None:
        for name in tried.archives:
            await self._coordinator.download(self._snapshots.path(name), "try", self._number, "read_snapshot", name)
