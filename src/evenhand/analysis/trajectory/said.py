"""Reading the turns of any of the four protocols into one form. Their shapes differ enough to share a reader."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from evenhand.analysis.trajectory.arguments import as_text
from evenhand.relay.wire.base import Json

Source = Literal["system", "user", "agent", "tool"]
_SOURCES: dict[str, Source] = {"system": "system", "developer": "system", "assistant": "agent", "model": "agent"}
_MEDIA = ("inlineData", "inline_data", "fileData", "file_data")
_SCHEMAS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")


class Use(NamedTuple):
    id: str
    name: str
    arguments: Any


class Said(NamedTuple):
    source: Source
    text: str = ""
    reasoning: str = ""
    uses: tuple[Use, ...] = ()
    answers: str = ""
    """The id of the call whose result this is."""

    @property
    def key(self) -> int:
        """The same however an agent words it when it sends it back: with or without reasoning or cache marks."""
        uses = tuple((use.name, use.id or str(use.arguments)) for use in self.uses)
        return hash((self.source, uses or self.text.strip(), self.answers))

    @property
    def size(self) -> int:
        return len(self.text) + sum(len(as_text(use.arguments)) for use in self.uses)

    def echoes(self, reply: "Said") -> bool:
        """It is that reply sent back, though its arguments may be masked and ids added."""
        return (self.text.strip(), len(self.uses)) == (reply.text.strip(), len(reply.uses)) and all(
            sent.name == made.name and made.id in ("", sent.id)
            for sent, made in zip(self.uses, reply.uses, strict=True)
        )


def asked(body: Json) -> list[Said]:
    """All that a request holds, system prompt first."""
    system = _any_of(body, "system", "instructions", "systemInstruction", "system_instruction")
    turns = _any_of(body, "messages", "input", "contents", "prompt")
    return [*[Said("system", _text(system))] * bool(system), *read(_listed(turns))]


def read(turns: Iterable[Any]) -> list[Said]:
    """What the model said in one go becomes one entry, in however many pieces the protocol has it."""
    whole: list[Said] = []
    for one in (one for turn in turns for one in _turn(turn)):
        if whole and one.source == whole[-1].source == "agent":
            last = whole[-1]
            whole[-1] = Said("agent", last.text + one.text, last.reasoning + one.reasoning, last.uses + one.uses)
        else:
            whole.append(one)
    return whole


def offered(tools: Any) -> Iterator[tuple[str, Json]]:
    """Each tool by name, as Chat Completions would declare it."""
    for tool in _listed(tools):
        if inner := _any_of(tool, "functionDeclarations", "function_declarations", "tools"):
            yield from offered(inner)
            continue
        given = tool.get("function") or tool.get("custom") or tool
        name, schema = str(_any_of(given, "name", "type") or next(iter(given), "")), _any_of(given, *_SCHEMAS)
        function = {"name": name, "description": given.get("description") or "", "parameters": schema or {}}
        yield name, {"type": "function", "function": function}


def forbids_tools(body: Json) -> bool:
    gemini = _any_of(_any_of(body, "toolConfig", "tool_config") or {}, "functionCallingConfig") or {}
    return body.get("tool_choice") in ("none", {"type": "none"}) or gemini.get("mode") == "NONE"


def _turn(turn: Any) -> Iterator[Said]:
    if not isinstance(turn, dict):
        yield Said("user", _text(turn))
        return
    kind, role = str(turn.get("type") or "message"), turn.get("role")
    if role in ("tool", "function"):
        yield Said("tool", _text(turn.get("content")), answers=_word(turn.get("tool_call_id")))
    elif kind == "message":
        yield from _message(_SOURCES.get(str(role), "user"), turn)
    elif kind == "reasoning":
        yield Said("agent", reasoning=_text(_any_of(turn, "content", "summary")))
    elif kind.endswith("_output"):
        yield Said("tool", _text(turn.get("output")), answers=_word(turn.get("call_id")))
    elif kind.endswith("_call"):
        arguments = turn.get(
            "arguments", {name: turn[name] for name in ("input", "action", "operation") if name in turn}
        )
        yield Said(
            "agent", uses=(Use(_word(_any_of(turn, "call_id", "id")), _word(turn.get("name") or kind), arguments),)
        )
    else:
        yield Said("system", f"[{kind}]")


def _message(source: Source, turn: Json) -> Iterator[Said]:
    texts, uses = [], []
    thoughts = [_text(_any_of(turn, "reasoning_content", "reasoning"))]
    for part in _listed(_any_of(turn, "content", "parts", "refusal")):
        if not isinstance(part, dict):
            texts.append(_text(part))
        elif (kind := str(part.get("type"))).endswith("tool_use"):
            uses.append(Use(_word(part.get("id")), _word(part.get("name")), part.get("input")))
        elif kind == "tool_result":
            yield Said("tool", _text(part.get("content")), answers=_word(part.get("tool_use_id")))
        elif kind.endswith("thinking") or part.get("thought"):
            thoughts.append(_text(_any_of(part, "thinking", "text")))
        elif call := _any_of(part, "functionCall", "function_call"):
            uses.append(Use(_word(call.get("id")), _word(call.get("name")), call.get("args")))
        elif result := _any_of(part, "functionResponse", "function_response"):
            values = (result.get("response") or {}).values()
            yield Said("tool", "\n".join(map(str, values)), answers=_word(result.get("id")))
        else:
            texts.append(_text(part))
    for call in turn.get("tool_calls") or ():
        function = _any_of(call, "function", "custom") or {}
        uses.append(Use(_word(call.get("id")), _word(function.get("name")), _any_of(function, "arguments", "input")))
    if source == "agent":
        yield Said(source, "".join(texts), "".join(thoughts), tuple(uses))
    elif texts:
        yield Said(source, "\n".join(texts))


def _text(content: Any) -> str:
    """A picture or a file is named by its kind, and stays in the relay's record."""
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if not isinstance(content, dict):
        return _word(content)
    if words := [content[name] for name in ("text", "parts", "refusal") if name in content]:
        return _text(words[0])
    media = _any_of(content, *_MEDIA)
    kind = _any_of(media, "mimeType", "mime_type") or "file" if media else content.get("type")
    return f"[{kind}]" if kind else ""


def _word(value: Any) -> str:
    return "" if value is None else str(value)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _any_of(given: Json, *names: str) -> Any:
    for name in names:
        if value := given.get(name):
            return value
    return None
