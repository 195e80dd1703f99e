"""What a conversation is made of, whatever the protocol."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evenhand.protocols.common.fields import Json


class ToolSpec(NamedTuple):
    """A tool that the model is offered. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Json


class ToolRequest(NamedTuple):
    """A model's call of a tool."""

    id: str
    name: str
    arguments: Json | None
    """None if what the model wrote is not a JSON object."""


class ToolResult(NamedTuple):
    """What a tool call gave."""

    call: ToolRequest
    text: str
    failed: bool = False


@dataclass(frozen=True, slots=True)
class Turn:
    """One reply of the model."""

    text: str
    calls: Sequence[ToolRequest]
    verbatim: Sequence[Json]
    """The turn as the provider sent it, with the signatures and the reasoning that it wants back."""
    garbled: bool = False
    """The model tried to call a tool, and the provider could make nothing of it."""
    cut: bool = False
    """The reply ran into an output limit or the end of the window."""
    declined: bool = False
    """The model refused, or the provider's filter did."""
    continuation: str | None = None
    """The provider's token for the rest of a reply that is too long for one request."""
    prompt_tokens: int | None = None
    """The provider's count of the request that it answers."""


class Picture(NamedTuple):
    media_type: str
    url: str
    """A data URL, or a web address."""

    @property
    def encoded(self) -> str:
        """Its content in base64. Empty if it has a web address."""
        return self.url.partition(",")[2] if self.url.startswith("data:") else ""


@dataclass(frozen=True, slots=True)
class UserTurn:
    """The user's text, with the images that go before it."""

    text: str
    pictures: Sequence[Picture]


Message = str | UserTurn | Turn | list[ToolResult]
"""The user's turn, the model's turn, or the results of all that turn's calls."""


class ReplyOptions(NamedTuple):
    """The optional settings of one call."""

    limit: int | None = None
    """The output limit, in tokens."""
    prefix: str = ""
    """The start of the first message, which other conversations share."""
    text_only: bool = False
    """The tools are declared, as a history with calls needs, but may not be called."""
    number: int = 0
    """Goes into the ids of calls that come without one. By default, the length of the history."""


PLAIN = ReplyOptions()
