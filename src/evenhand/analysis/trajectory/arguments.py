"""A tool call's arguments, which ATIF wants as an object whatever the model wrote."""

from contextlib import suppress
from typing import Any

import orjson

from evenhand.relay.wire.base import Json

# JSON readers and writers refuse much more.
MAX_DEPTH = 64


def as_object(arguments: Any) -> Json | None:
    if isinstance(arguments, str) and arguments:
        with suppress(orjson.JSONDecodeError):
            arguments = orjson.loads(arguments)
    if arguments in (None, ""):
        return {}
    return arguments if isinstance(arguments, dict) and shallow(arguments) else None


def as_text(arguments: Any) -> str:
    if isinstance(arguments, str):
        return arguments
    return orjson.dumps(arguments).decode() if shallow(arguments) else f"[nested more than {MAX_DEPTH} deep]"


def shallow(value: Any, room: int = MAX_DEPTH) -> bool:
    if not isinstance(value, dict | list):
        return True
    return room > 0 and all(shallow(one, room - 1) for one in (value.values() if isinstance(value, dict) else value))
