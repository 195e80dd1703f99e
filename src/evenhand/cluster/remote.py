"""A unit's connection to its run from a worker. Each call is carried out by a `RemoteTry` on the coordinator."""

import asyncio
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from evenhand.cluster.transport import CHUNK, Peer
from evenhand.records.agent import AgentInfo
from evenhand.records.call import Endpoint, Role
from evenhand.records.checkpoint import ToolResultEntry
from evenhand.records.errors import StoreError
from evenhand.records.key import Budgets
from evenhand.records.outcome import Event
from evenhand.records.unit import Measures, Try
from evenhand.relay.rules import Rules
from evenhand.relay.server import new_token
from evenhand.relay.session import ConversationHandler, DeliveredReplies, SessionState
from evenhand.runner.connection import RunConnection
from evenhand.runner.planning.models import Model
from evenhand.runner.planning.plan import Plan
from evenhand.store.snapshots import Snapshots


class Coordinator:
    """Calls to the coordinator, which take effect in the order in which they were made."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._told: asyncio.Queue[tuple[Any, ...] | asyncio.Event] = asyncio.Queue()

    def tell(self, *call: object) -> None:
        """Make a call without waiting for it."""
        self._told.put_nowait(call)

    async def deliver(self) -> None:
        """Send what is told, until that fails."""
        while True:
            if isinstance(told := await self._told.get(), asyncio.Event):
                told.set()
            else:
                await self._peer.call(*told)

    async def flush(self) -> None:
        """Wait until all that has been told so far has taken effect."""
        self._told.put_nowait(reached := asyncio.Event())
        if not self._peer.closed:
            await reached.wait()

    async def ask(self, name: str, *args: object) -> Any:
        await self.flush()
        return await self._peer.call(name, *args)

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
    def __init__(self, run: "RemoteConnection", number: int, try_number: int, budgets: Budgets) -> None:
        self._run, self.number, self.try_number, self.budgets = run, number, try_number, budgets
        self.converse: ConversationHandler | None = None
        self._ended: set[Role] = set()

    def set_budgets(self, budgets: Budgets) -> None:
        self.budgets = budgets
        self._run.tell("session", self.number, "set_budgets", budgets)

    def resume_calls(self, roles: Iterable[Role], share: Budgets | None = None) -> None:
        self._ended -= (roles := set(roles))
        self._run.tell("session", self.number, "resume_calls", roles, share)

    def has_ended(self, role: Role) -> bool:
        return role in self._ended

    def refuse(self, event: Event | None) -> None:
        self._run.tell("session", self.number, "refuse", event)

    def spend_share(self, event: Event) -> None:
        self._run.tell("session", self.number, "spend_share", event)

    def refund_time(self, seconds: float) -> None:
        self._run.tell("session", self.number, "refund_time", seconds)

    def start_stage(self) -> None:
        self._run.tell("session", self.number, "start_stage")

    def serve_conversation(self, converse: ConversationHandler | None) -> None:
        self.converse = converse
        self._run.tell("serve_conversation", self.number, converse is not None)

    async def state(self) -> SessionState:
        state: SessionState = await self._run.ask("session", self.number, "state")
        return state

    async def delivered(self) -> DeliveredReplies:
        replies: DeliveredReplies = await self._run.ask("session", self.number, "delivered")
        return replies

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
        entries: list[ToolResultEntry] = await self.ask("read_journal")
        return entries

    async def write_journal(self, unit: str, entry: ToolResultEntry | None) -> None:
        await self.ask("write_journal", entry)

    def close_session(self, session: RemoteSession) -> None:
        self.tell("close_session", session.number)

    def issue(self, session: RemoteSession, model: Model) -> Endpoint:
        # The tunnel flushes before it sends, so a call that bears the token cannot come first.
        self.tell("issue", session.number, self.models.index(model), token := new_token())
        return self._endpoint(self._url, token, model)

    async def save_try(self, unit: str, tried: Try) -> None:
        for name in await self.ask("lacking", tried.archives) if tried.archives else ():
            if (path := self._snapshots.path(name)).exists():
                with path.open("rb") as file:
                    while data := file.read(CHUNK):
                        await self.ask("write_snapshot", name, file.tell() - len(data), data)
                    await self.ask("write_snapshot", name, file.tell(), b"")
        await self.ask("save_try", tried)

    async def save_trajectory(
        self, agent: AgentInfo, unit: str, try_number: int, carried: Sequence[float]
    ) -> Measures | None:
        measures: Measures | None = await self.ask("save_trajectory", try_number, carried)
        return measures

    async def download_snapshots(self, tried: Try) -> None:
        for name in tried.archives:
            await self._coordinator.download(self._snapshots.path(name), "try", self._number, "read_snapshot", name)
