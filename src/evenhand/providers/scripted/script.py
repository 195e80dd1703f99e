"""What a script is asked, and what it may answer."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from evenhand.records.provider import Api

Json = dict[str, Any]
BYTES_A_TOKEN = 4
FREE_TEXT: Json = {"type": "string"}


class ToolCall(NamedTuple):
    """A tool call for a scripted reply to make."""

    name: str
    arguments: Json | str
    """A string is sent as it stands, where the protocol carries arguments as text."""


class UserInput(NamedTuple):
    """A text of the user's, or a tool's result."""

    source: Literal["user", "tool"]
    text: str


@dataclass(frozen=True, slots=True)
class Request:
    """A call as the script gets it, whatever its protocol."""

    api: Api
    path: str
    model: str
    body: Json
    headers: Mapping[str, str]
    prompt: str
    """The last user text."""
    stream: bool
    limit: int | None
    """The output limit, for each choice."""
    input_tokens: int
    number: int
    """The order of arrival, from 0."""
    choices: int = 1
    tools: Mapping[str, Json] = field(default_factory=dict)
    """The schema of each tool offered, by name. For one that takes free text, FREE_TEXT."""
    heard: tuple[UserInput, ...] = ()
    """The user's texts and the tools' results, in order."""

    @property
    def tool_results(self) -> tuple[str, ...]:
        return tuple(text for source, text in self.heard if source == "tool")


@dataclass(frozen=True, slots=True)
class Reply:
    """What the script wants sent back: a model's reply, an error or a fault."""

    text: str = "ok"
    input_tokens: int | None = None
    """Includes cache reads and writes, on every protocol. By default, the request's count."""
    output_tokens: int | None = None
    """For each choice, reasoning included. By default, the count of the text and the calls, plus the reasoning."""
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    delay: float = 0.0
    chunk_delay: float = 0.0
    status: int = 200
    error: str | Json | None = None
    """A message, or fields to lay over the protocol's error object."""
    headers: Mapping[str, str] = field(default_factory=dict)
    served: str | None = None
    """The model that the reply names."""
    fault: Literal["drop", "cut", "stall", "error_in_200", "error_midstream"] | None = None
    """All are billed in full, but for `error_in_200`."""
    ignore_limit: bool = False
    extra_usage: Mapping[str, Any] = field(default_factory=dict)
    """Laid over the usage object. It does not change the bill."""
    tool_calls: tuple[ToolCall, ...] = ()
    thought: str = ""
    """Reasoning that is shown, with a signature where the protocol has one. `reasoning` is what is billed for it."""
    finish: str | None = None
    """The protocol's own word for why the reply ended, sent as it stands. On Responses it is the reason why the reply
    is incomplete, or "failed"."""
    refusal: str = ""
    """The model refuses with these words, in place of the text and in the protocol's own way."""
    signature: str | None = None
    """The signature of its reasoning. A strict mode sets it."""
    continuation: str | None = None
    """The token for continuing with a long reply. A strict mode sets it."""


Script = Callable[[Request], Reply | Awaitable[Reply]]


def tokens_in(size: int) -> int:
    return -(-size // BYTES_A_TOKEN)
