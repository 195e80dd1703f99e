"""What a script is asked, and what it may answer."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from evenhand.records.provider import Api

Json = dict[str, Any]
BYTES_A_TOKEN = 4


@dataclass(frozen=True, slots=True)
class Request:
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


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = "ok"
    input_tokens: int | None = None
    """Includes cache reads and writes, on every protocol. By default, the request's count."""
    output_tokens: int | None = None
    """For each choice, reasoning included. By default, the text's count plus the reasoning."""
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


Script = Callable[[Request], Reply | Awaitable[Reply]]


def tokens_in(size: int) -> int:
    return -(-size // BYTES_A_TOKEN)
