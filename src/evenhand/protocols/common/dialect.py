"""The base class for writing a conversation in a protocol, and reading the model's next turn."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import orjson

from evenhand.protocols.common.fields import Json
from evenhand.protocols.common.turns import Message, ToolRequest, ToolResult, ToolSpec, Turn, UserTurn


class Dialect(ABC):
    """How one protocol writes the requests of Evenhand's own callers, and reads their replies."""

    path: ClassVar[str]
    """The relay's path for a call, with its version. It may hold `{model}`."""
    text_only: ClassVar[Json] = {"tool_choice": "none"}
    """The fields that forbid tool calls."""
    calls_arrive_whole: ClassVar[bool] = False
    """Whether a tool call can be used even in a reply that was cut off."""

    def turns(self, history: Sequence[Message]) -> list[Json]:
        """Return a history in the protocol's own form."""
        turns: list[Json] = []
        for message in history:
            if isinstance(message, str):
                turns.append(self.user(message))
            elif isinstance(message, UserTurn):
                turns.append(self.user_with_pictures(message))
            else:
                turns += message.verbatim if isinstance(message, Turn) else self.results(message)
        return turns

    def user(self, text: str) -> Json:
        """Return a turn in which the user says this."""
        return {"role": "user", "content": text}

    def model_turn(self, text: str) -> Turn:
        """Make up a turn in which the model says this."""
        return Turn(text, (), [{"role": "assistant", "content": text}])

    def with_arguments(self, turn: Turn, arguments: Sequence[Json | None]) -> Turn:
        """Return a copy of the turn with other arguments for its calls. Ids, reasoning and signatures stay."""
        verbatim = orjson.loads(orjson.dumps(turn.verbatim))
        calls = [call._replace(arguments=given) for call, given in zip(turn.calls, arguments, strict=True)]
        for (holder, field), old, new in zip(self.argument_holders(verbatim), turn.calls, arguments, strict=True):
            if new != old.arguments:
                holder[field] = orjson.dumps(new).decode() if isinstance(holder[field], str) else new
        return replace(turn, calls=calls, verbatim=verbatim)

    def without_bound_reasoning(self, turn: Turn) -> Turn:
        """Drop the reasoning that Claude takes back only after the very messages that led to it."""
        return turn

    @abstractmethod
    def user_with_pictures(self, turn: UserTurn) -> Json:
        """Return a turn in which the user shows images and says something."""

    @abstractmethod
    def argument_holders(self, verbatim: Sequence[Json]) -> list[tuple[Json, str]]:
        """Return, for each tool call, the object and the field that hold its arguments."""

    @abstractmethod
    def limit(self, tokens: int, chat_field: str) -> Json:
        """Return the fields that limit a reply. `chat_field` is the provider's name for it on Chat Completions."""

    @abstractmethod
    def results(self, results: list[ToolResult]) -> list[Json]:
        """Return the turns that carry these tools' results."""

    @abstractmethod
    def body(
        self, model: str, system: str | None, history: Sequence[Message], tools: Sequence[ToolSpec], prefix: str = ""
    ) -> Json:
        """Return a request's body. `prefix` is the start of the first message, which is worth caching."""

    @abstractmethod
    def read(self, reply: Json, number: int) -> Turn:
        """Read a reply. What is absent is empty, and a wrong type raises. `number` goes into ids that are missing."""

    def continuation_fields(self, turn: Turn) -> Json:
        """Return the fields that ask for the rest of a reply which comes in parts. Empty if the reply is whole."""
        return {}

    def join(self, turn: Turn, rest: Turn) -> Turn:
        """Join two parts of one reply."""
        return replace(
            rest,
            text=turn.text + rest.text,
            calls=[*turn.calls, *rest.calls],
            verbatim=[*turn.verbatim, *rest.verbatim],
            prompt_tokens=turn.prompt_tokens,
        )


def sum_counts(usage: Any, *names: str) -> int | None:
    """Add up these counts of a usage. The relay judges a reply's usage, so here an odd count is only unknown."""
    counts = (usage.get(name) for name in names) if isinstance(usage, dict) else ()
    return sum(count for count in counts if type(count) is int and count > 0) or None


def non_empty(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}


def joined_text(content: Any) -> str:
    """Return the text of a string or a list of parts, without the model's thoughts."""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or "" for part in content or () if not part.get("thought"))


def read_tool_call(name: str, holder: Json, field: str) -> ToolRequest:
    """Read a tool call.

    Arguments that are no object are emptied in `holder`, since servers refuse them in a history.
    """
    given = holder.get(field)
    try:
        arguments = orjson.loads(given) if isinstance(given, str) else given or {}
        # What is nested too deep to be written again is of no use either.
        orjson.dumps([[[[[[[[arguments]]]]]]]])
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        arguments = None
    if not isinstance(arguments, dict):
        arguments, holder[field] = None, "{}" if field == "arguments" else {}
    return ToolRequest(name, str(holder.get("name") or ""), arguments)
