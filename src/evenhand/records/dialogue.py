"""A conversation with a simulated user: as the agent takes part in it, and as it is kept."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import orjson
from pydantic import ValidationError

from evenhand.records.base import Record
from evenhand.records.call import Role
from evenhand.records.outcome import Event

MAX_DEPTH = 32
MAX_MOVE_BYTES = 2**20
STOP = "###STOP###"
"""With this in a message, the user leaves. It is tau-bench's mark, so that its conversations can be replayed."""


class OfferedTool(NamedTuple):
    """A tool, as it is described to a model."""

    name: str
    description: str
    parameters: dict[str, Any]


class MessageMove(Record):
    """A move: the agent spoke to the user."""

    say: str
    reply: str | None = None


class ToolMove(Record):
    """A move: the agent called a tool."""

    tool: str
    arguments: dict[str, Any] | None
    """None if what the agent wrote is not a JSON object."""
    result: str | None = None
    """Kept if the call was made in this harness."""
    failed: bool = False


Move = MessageMove | ToolMove


class Transcript(Record):
    """A conversation's snapshot."""

    format: Literal[1] = 1
    setting: str | None = None
    """If it was held in this harness: a hash of the user's brief, the tools offered and the limit on moves."""
    opening: str | None = None
    moves: tuple[Move, ...]

    @property
    def said(self) -> list[str]:
        """All that the agent told the user."""
        return [move.say for move in self.moves if isinstance(move, MessageMove)]

    @property
    def calls(self) -> list[ToolMove]:
        return [move for move in self.moves if isinstance(move, ToolMove)]

    def lines(self) -> list[tuple[str, str]]:
        """Who spoke, and what."""
        lines: list[tuple[str, str | None]] = [("user", self.opening)]
        for move in self.moves:
            if isinstance(move, MessageMove):
                lines += [("agent", move.say), ("user", move.reply)]
            else:
                lines += [
                    ("agent calls", f"{move.tool} {orjson.dumps(move.arguments).decode()}"),
                    ("tool", move.result),
                ]
        return [(who, text) for who, text in lines if text is not None]

    @property
    def script(self) -> str:
        """Write the conversation as text.

        A message's further lines are indented, so that none can pass for another speaker's.
        """
        return "\n".join(f"{who}: " + "\n    ".join(text.splitlines()) for who, text in self.lines())


def is_shallow(value: object, depth: int = MAX_DEPTH) -> bool:
    """Whether a call's arguments can be kept in a Transcript, and read again."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth >= 0 and all(is_shallow(part, depth - 1) for part in parts)


def transcript_of(answer: str) -> Transcript | None:
    try:
        return Transcript.model_validate_json(answer)
    except ValidationError:
        return None


def readable(answer: str) -> str:
    """A conversation's snapshot as a script. Any other answer is left as it is."""
    transcript = transcript_of(answer)
    return transcript.script if transcript else answer


class Dialogue(Protocol):
    """One conversation. The harness holds its state and its record, and the agent only makes moves."""

    @property
    def tools(self) -> Sequence[OfferedTool]: ...

    @property
    def moves(self) -> int:
        """The number of moves that the agent has made."""

    @property
    def over(self) -> bool:
        """Whether the conversation has ended, so that no further move counts."""

    @property
    def record(self) -> str:
        """The Transcript so far, as JSON."""

    async def begin(self) -> str:
        """Start the conversation, and return the user's first message."""

    async def say(self, text: str) -> str:
        """Speak to the user, and return the reply."""

    async def call(self, tool: str, arguments: dict[str, Any] | None) -> tuple[str, bool]:
        """Call a tool. Return its result, and whether that is an error."""


class _Faults(Protocol):
    @property
    def faults(self) -> tuple[Event, ...]: ...


class DialogueSession(Protocol):
    """What a conversation needs of its unit's session with the relay."""

    def has_ended(self, role: Role) -> bool: ...

    def refuse(self, event: Event | None) -> None: ...

    def serve_conversation(self, converse: Callable[[bytes | None], Awaitable[tuple[int, bytes]]] | None) -> None: ...

    async def state(self) -> _Faults: ...
