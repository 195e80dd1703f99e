"""Holds a conversation live, between an agent and the simulated user."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import aclosing, asynccontextmanager

import orjson

from evenhand.benchmarks.conversation.episode import Episode, cut_off
from evenhand.benchmarks.conversation.tools import ToolCrashError
from evenhand.benchmarks.conversation.user import SimulatedUser, SimulatedUserError
from evenhand.client.client import ModelClient, ModelError
from evenhand.records.call import Endpoint, Role
from evenhand.records.dialogue import MAX_MOVE_BYTES, Dialogue, DialogueSession, OfferedTool, is_shallow
from evenhand.records.outcome import Cause, Event

OVER = "The conversation is over."
_HOW = 'POST {"say": TEXT}, or {"tool": NAME, "arguments": OBJECT}.'


@asynccontextmanager
async def open_dialogue(
    episode: Episode, tools: Sequence[OfferedTool], brief: str, setting: str, user: Endpoint, session: DialogueSession
) -> AsyncIterator[Dialogue]:
    """Start the simulated user, and have the relay serve the conversation to an agent in a box."""
    async with aclosing(ModelClient()) as client:
        dialogue = LiveDialogue(episode, tools, setting, SimulatedUser(client, user, brief), session)
        session.serve_conversation(dialogue.serve)
        try:
            yield dialogue
        finally:
            session.serve_conversation(None)


class LiveDialogue:
    """A fault on this side is noted in the session, which ends the agent's part. The agent sees only `over`."""

    def __init__(
        self,
        episode: Episode,
        tools: Sequence[OfferedTool],
        setting: str,
        user: SimulatedUser,
        session: DialogueSession,
    ) -> None:
        self.tools, self._episode, self._user, self._session = tools, episode, user, session
        self._setting = setting
        self._begun = self._broken = False
        self._turn = asyncio.Lock()

    @property
    def moves(self) -> int:
        return len(self._episode.moves)

    @property
    def over(self) -> bool:
        return self._broken or self._episode.over or self._session.has_ended(Role.AGENT)

    @property
    def record(self) -> str:
        return self._episode.transcript.model_copy(update={"setting": self._setting}).model_dump_json()

    async def begin(self) -> str:
        async with self._turn:
            if not self._begun:
                self._begun = True
                self._episode.opening = await self._hear(self._user.open())
        return self._episode.opening or ""

    async def say(self, text: str) -> str:
        await self.begin()
        async with self._turn:
            if self.over:
                return ""
            self._episode.say(text)
            reply = await self._hear(self._user.answer(text))
            self._episode.hear(reply)
            self._check_length()
            return reply or ""

    async def call(self, tool: str, arguments: dict[str, object] | None) -> tuple[str, bool]:
        await self.begin()
        async with self._turn:
            if self.over:
                return OVER, True
            try:
                # In a thread, so that a slow tool holds up no other unit.
                made = await asyncio.to_thread(self._episode.call, tool, arguments if is_shallow(arguments) else None)
            except ToolCrashError as error:
                self._break(Event(Cause.CHECK, str(error)))
                return OVER, True
            self._check_length()
            return made.result or "", made.failed

    async def serve(self, sent: bytes | None) -> tuple[int, bytes]:
        """The same moves over HTTP, for an agent in a box."""
        if sent is None:
            return self._reply(user=await self.begin(), tools=[tool._asdict() for tool in self.tools])
        if len(sent) > MAX_MOVE_BYTES:
            return self._reply(413, error=f"A move may have at most {MAX_MOVE_BYTES >> 20} MiB.")
        try:
            move = orjson.loads(sent)
        except orjson.JSONDecodeError:
            move = None
        match move:
            case {"say": str(text)} if len(move) == 1:
                return self._reply(user=await self.say(text))
            case {"tool": str(tool)} if move.keys() <= {"tool", "arguments"}:
                arguments = move.get("arguments", {})
                result, failed = await self.call(tool, arguments if isinstance(arguments, dict) else None)
                return self._reply(result=result, failed=failed)
        return self._reply(400, error=_HOW)

    def _reply(self, status: int = 200, **fields: object) -> tuple[int, bytes]:
        return status, orjson.dumps(fields | {"over": self.over})

    async def _hear(self, speaking: Awaitable[str]) -> str | None:
        try:
            return await speaking
        except Exception as error:
            if isinstance(error, ModelError) and (await self._session.state()).faults:
                # The relay has put the reason on the session: a cap, or the provider.
                self._break(None)
            else:
                known = isinstance(error, SimulatedUserError)
                self._break(Event(Cause.SIMULATED_USER, str(error) if known else f"The simulated user failed: {error}"))
            return None

    def _check_length(self) -> None:
        if self._episode.cut_off and not self._broken:
            self._break(Event(Cause.TURN_BUDGET, cut_off(self._episode)))

    def _break(self, why: Event | None) -> None:
        self._broken = True
        self._session.refuse(None if self._session.has_ended(Role.AGENT) else why)
