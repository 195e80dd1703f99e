"""What the protocols' replies have in common: server-sent events, streamed parts, and the words that end a reply."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import Any

import orjson

from evenhand.protocols.common.fields import Json, names

Gatherer = Callable[[list[Json]], Json]
# The fields of a delta that come piece by piece. Any other is sent whole, and some servers repeat it.
_GROWING = frozenset(
    ("content", "refusal", "reasoning", "reasoning_content", "arguments", "text", "thinking", "summary", "partial_json")
)


def events_in(stream: bytes) -> list[Json]:
    """Parse the JSON events of a server-sent stream. One that was cut short is left out."""
    events = []
    data: list[bytes] = []
    for line in (*stream.splitlines(), b""):
        if line.startswith(b"data:"):
            data.append(line[5:])
        elif data and not line:
            if isinstance(event := parse_event(b"\n".join(data)), dict):
                events.append(event)
            data = []
    return events


def opens_with_error(lines: bytes) -> bool | None:
    """Return whether the first event is an error, or None while no event has come."""
    for line in lines.splitlines():
        if line.startswith(b"data:"):
            event = parse_event(line[5:])
            return isinstance(event, dict) and bool(event.get("error") or event.get("type") == "error")
    return None


def merge_deltas(deltas: Iterable[Json]) -> Json:
    """Merge a stream's deltas into one object: text and lists are joined, and other fields replaced."""
    whole: Json = {}
    pieces: dict[str, list[Any]] = {}
    for delta in deltas:
        for name, value in delta.items():
            if isinstance(value, dict | list) or (name in _GROWING and isinstance(value, str)):
                pieces.setdefault(name, []).append(value)
            elif value or whole.get(name) is None:
                whole[name] = value
    return whole | {name: _joined(some) for name, some in pieces.items()}


def _joined(pieces: list[Any]) -> Any:
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if isinstance(pieces[0], dict):
        return merge_deltas(pieces)
    # Mistral's content is a list of parts while the model thinks, and text after that.
    listed = ([{"type": "text", "text": one}] if isinstance(one, str) else one for one in pieces if one)
    return [part for some in listed for part in some]


def latest_fields(events: Iterable[Json]) -> Json:
    """Return the last value that each field had, leaving out empty ones."""
    return {name: value for event in events for name, value in event.items() if value not in (None, "")}


def first_choices(events: list[Json], field: str) -> list[Json]:
    """Return the pieces of the first choice, from a field that lists the choices."""
    return [one for event in events for one in event.get(field) or () if not one.get("index")]


def without_field(fields: Json, name: str) -> Json:
    return {other: value for other, value in fields.items() if other != name}


def parse_event(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return None


class EndKind(Enum):
    """Why a reply ended."""

    WHOLE = auto()
    CUT = auto()
    OVERFLOWED = auto()
    REFUSED = auto()
    """The model refused, or a filter did that is part of what the provider sells."""
    MALFORMED = auto()
    """The model wrote something that its server could not use, such as a tool call."""
    UNSUITED = auto()
    """The caller does not speak the protocol as this model needs it."""
    ACCOUNT = auto()
    """The account is barred."""
    PASSING = auto()
    """The provider failed, and a retry may help."""
    UNKNOWN = auto()


# One table serves every protocol, since routers and compatible endpoints pass each other's words on.
_WORDS = {
    EndKind.WHOLE: names(
        """stop end_turn stop_sequence tool_calls tool_call tool_use function_call pause_turn compaction steered eos
        eos_token completed continuation"""
    ),
    EndKind.CUT: names("length max_tokens max_output_tokens model_length max_messages reasoning_deadline_exceeded"),
    EndKind.OVERFLOWED: names("model_context_window_exceeded"),
    EndKind.REFUSED: names(
        """refusal content_filter content_filtered guardrail_intervened sensitive safety recitation language blocklist
        prohibited_content spii escalation model_armor image_safety image_prohibited_content image_recitation"""
    ),
    EndKind.MALFORMED: names(
        """malformed_function_call unexpected_tool_call too_many_tool_calls malformed_response no_image
        schema_enforcement_failed repetition"""
    ),
    EndKind.UNSUITED: names("missing_thought_signature"),
    EndKind.ACCOUNT: names("pup_limited_disabled"),
    EndKind.PASSING: names("error failed abort aborted network_error insufficient_system_resource server_timeout"),
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words}


def kind_of(word: object) -> EndKind:
    """Classify a provider's word. Google's OpenAI-style endpoint puts its own word after a colon."""
    general, _, own = str(word).lower().partition(":")
    return _KINDS.get(own.strip()) or _KINDS.get(general, EndKind.UNKNOWN)
