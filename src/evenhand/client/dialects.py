"""A conversation, and how each protocol spells it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import orjson

from evenhand.records.provider import Api

Json = dict[str, Any]
# Messages has no default output limit. --max-tokens replaces this one.
MESSAGES_LIMIT = 16_384
_CACHED = {"cache_control": {"type": "ephemeral"}}


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Json


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Json | None
    """None if what the model wrote is not a JSON object."""


class Result(NamedTuple):
    call: ToolCall
    text: str
    failed: bool = False


@dataclass(frozen=True, slots=True)
class Turn:
    """One reply of the model."""

    text: str
    calls: Sequence[ToolCall]
    verbatim: Sequence[Json]
    """As the provider sent it, with the signatures and the reasoning that it wants back."""
    garbled: bool = False
    """The model tried to call a tool, and the provider could make nothing of it."""


Message = str | Turn | list[Result]
"""The user's text, the model's turn, or the results of all that turn's calls."""


class Dialect(ABC):
    path: ClassVar[str]

    def request(self, model: str, system: str | None, prompt: str) -> Json:
        return self.body(model, system, [prompt], ())

    def turns(self, history: Sequence[Message]) -> list[Json]:
        turns: list[Json] = []
        for message in history:
            if isinstance(message, str):
                turns.append(self.user(message))
            else:
                turns += message.verbatim if isinstance(message, Turn) else self.results(message)
        return turns

    def user(self, text: str) -> Json:
        return {"role": "user", "content": text}

    @abstractmethod
    def results(self, results: list[Result]) -> list[Json]: ...

    @abstractmethod
    def body(self, model: str, system: str | None, history: Sequence[Message], tools: Sequence[Tool]) -> Json: ...

    @abstractmethod
    def read(self, reply: Json, number: int) -> Turn:
        """What is absent is empty, and what has the wrong type raises. `number` goes into ids that are missing."""


class Chat(Dialect):
    path = "/v1/chat/completions"

    def results(self, results: list[Result]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": one.call.id, "content": one.text} for one in results]

    def body(self, model: str, system: str | None, history: Sequence[Message], tools: Sequence[Tool]) -> Json:
        turns = self.turns(history)
        # Behind a router, too, Anthropic caches only what is marked.
        if tools and model.startswith("anthropic/"):
            turns = _marked(turns)
        opening = [{"role": "system", "content": system}] if system else []
        declared = [{"type": "function", "function": tool._asdict()} for tool in tools]
        return _present(model=model, messages=[*opening, *turns], tools=declared)

    def read(self, reply: Json, number: int) -> Turn:
        message, calls = {**(reply["choices"][0].get("message") or {}), "role": "assistant"}, []
        for index, call in enumerate(message.get("tool_calls") or ()):
            call["id"] = call.get("id") or f"call_{number}_{index}"
            calls.append(_call(call["id"], call["function"], "arguments"))
        return Turn(_joined(message.get("content")), calls, [message])


class Responses(Dialect):
    path = "/v1/responses"

    def results(self, results: list[Result]) -> list[Json]:
        return [{"type": "function_call_output", "call_id": one.call.id, "output": one.text} for one in results]

    def body(self, model: str, system: str | None, history: Sequence[Message], tools: Sequence[Tool]) -> Json:
        # A strict schema could have no optional argument.
        declared = [{"type": "function", "strict": False, **tool._asdict()} for tool in tools]
        return _present(model=model, input=self.turns(history), instructions=system, tools=declared)

    def read(self, reply: Json, number: int) -> Turn:
        items = reply["output"] or []
        text = "".join(_joined(item.get("content")) for item in items if item.get("type") == "message")
        calls = [_call(item["call_id"], item, "arguments") for item in items if item.get("type") == "function_call"]
        return Turn(text, calls, items)


class Messages(Dialect):
    path = "/v1/messages"

    def results(self, results: list[Result]) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": one.call.id, "content": one.text, "is_error": one.failed}
            for one in results
        ]
        return [{"role": "user", "content": blocks}]

    def body(self, model: str, system: str | None, history: Sequence[Message], tools: Sequence[Tool]) -> Json:
        # A write to the cache costs extra, so a lone question makes none.
        turns = _marked(self.turns(history)) if tools else self.turns(history)
        declared = [{"name": name, "description": about, "input_schema": schema} for name, about, schema in tools]
        return _present(model=model, max_tokens=MESSAGES_LIMIT, messages=turns, system=system, tools=declared)

    def read(self, reply: Json, number: int) -> Turn:
        content = reply.get("content") or []
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        calls = [_call(block["id"], block, "input") for block in content if block.get("type") == "tool_use"]
        # Anthropic sends blank text that it does not take back.
        kept = [block for block in content if block.get("type") != "text" or _joined([block]).strip()]
        return Turn(_joined(content), calls, [{"role": "assistant", "content": kept}])


class Gemini(Dialect):
    path = "/v1beta/models/{model}:generateContent"

    def user(self, text: str) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def results(self, results: list[Result]) -> list[Json]:
        answers = (
            _present(id=one.call.id, name=one.call.name, response={"error" if one.failed else "output": one.text})
            for one in results
        )
        return [{"role": "user", "parts": [{"functionResponse": answer} for answer in answers]}]

    def body(self, model: str, system: str | None, history: Sequence[Message], tools: Sequence[Tool]) -> Json:
        return _present(
            contents=self.turns(history),
            systemInstruction=system and {"parts": [{"text": system}]},
            tools=tools and [{"functionDeclarations": [tool._asdict() for tool in tools]}],
        )

    def read(self, reply: Json, number: int) -> Turn:
        candidate = (reply.get("candidates") or [{}])[0]
        parts = (candidate.get("content") or {}).get("parts") or []
        calls = [_call(call.get("id") or "", call, "args") for part in parts if (call := part.get("functionCall"))]
        garbled = candidate.get("finishReason") == "MALFORMED_FUNCTION_CALL"
        return Turn(_joined(parts), calls, [{"role": "model", "parts": parts}] * bool(parts), garbled)


DIALECTS: dict[Api, Dialect] = {
    Api.CHAT: Chat(),
    Api.RESPONSES: Responses(),
    Api.MESSAGES: Messages(),
    Api.GEMINI: Gemini(),
}


def _present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}


def _joined(content: Any) -> str:
    """The text of a string or a list of parts, without the model's thoughts."""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or "" for part in content or () if not part.get("thought"))


def _call(name: str, holder: Json, field: str) -> ToolCall:
    """Arguments that are no object are emptied in `holder`, since servers refuse a history that has them."""
    given = holder.get(field)
    try:
        arguments = orjson.loads(given) if isinstance(given, str) else given or {}
        # What is nested too deep to be written again is of no use either.
        orjson.dumps([[[[[[[[arguments]]]]]]]])
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        arguments = None
    if not isinstance(arguments, dict):
        arguments, holder[field] = None, "{}" if field == "arguments" else {}
    return ToolCall(name, str(holder.get("name") or ""), arguments)


def _marked(turns: list[Json]) -> list[Json]:
    """With a cache mark where this request ends, and one where the last ended. Each turn keeps its form throughout."""
    turns = [
        {**turn, "content": [{"type": "text", "text": turn["content"]}]}
        if turn["role"] != "assistant" and isinstance(turn["content"], str)
        else turn
        for turn in turns
    ]
    before_replies = [at - 1 for at, turn in enumerate(turns) if turn["role"] == "assistant"]
    for at in (*before_replies[-1:], -1):
        *rest, last = turns[at]["content"]
        turns[at] = {**turns[at], "content": [*rest, last | _CACHED]}
    return turns
