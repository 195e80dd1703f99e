"""The text of a request that any chat template shows the model, and bounds on its tokens that need no tokenizer."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import orjson

from evenhand.relay.wire.base import Json, Wire

# What a template may put around one text.
AROUND_A_TEXT = 12
_BESIDE_THE_TURNS = ("system", "instructions", "systemInstruction", "tools")
# Labels, media, and reasoning, which most templates leave out of earlier turns.
_UNSHOWN = frozenset(
    (
        *("role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "status", "cache_control", "$schema"),
        *("image_url", "input_audio", "file", "file_data", "source", "inlineData", "data"),
        *("reasoning", "reasoning_content", "reasoning_details", "thinking", "summary", "signature"),
        "encrypted_content",
    )
)
_SHORTEST_TOKENS = re.compile(r"[A-Z]?[a-z]{1,3}|[A-Z]{1,2}|\s{2,8}| (?=\d)|[^ ]")
_ENCODED = re.compile(r"[A-Za-z0-9+/]{24,}")
_LONGEST_TOKENS = re.compile(r"[^\W\d_]{1,12}|\d{1,3}")


def texts_of(wire: Wire, body: Json) -> Iterator[str]:
    return _strings([body.get(name) for name in (*_BESIDE_THE_TURNS, wire.turns_field)])


def most_tokens(texts: Iterable[str]) -> int:
    """As by a poor tokenizer: three letters at a time, and each digit, sign and character of base64 alone."""
    tokens = 0
    for text in texts:
        rest = _ENCODED.sub("", text)
        encoded, wide = len(text) - len(rest), len(text.encode()) - len(text)
        tokens += _SHORTEST_TOKENS.subn("", rest)[1] + encoded + wide // 2 + AROUND_A_TEXT
    return tokens


def least_tokens(texts: Iterable[str]) -> int:
    """As by the best: a token for each word, and none for signs or space."""
    return sum(min(_LONGEST_TOKENS.subn("", text)[1], len(text.encode()) // 4) for text in texts)


def _strings(value: Any) -> Iterator[str]:
    # Not by recursion: JSON may nest deeper than Python's stack.
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value.rpartition("</think>")[2]
        elif isinstance(value, list):
            waiting += value
        elif isinstance(value, dict) and value.get("type") != "reasoning":
            waiting += (_unescaped(name, part) for name, part in value.items() if name not in _UNSHOWN)


def _unescaped(name: str, value: Any) -> Any:
    """Some templates show a call's arguments without their JSON."""
    if name == "arguments" and isinstance(value, str):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(value)
    return value
