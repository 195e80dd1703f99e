"""The relays that share an event loop with their callers. HTTP to one would be a fifth of a short unit's CPU."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


Post = Callable[[str, str, Mapping[str, str], bytes], Awaitable[Answer]]
"""Takes a token, a path, headers and a body, and answers as the relay's socket would."""

RELAYS: dict[tuple[asyncio.AbstractEventLoop, str], Post] = {}
"""By loop and URL. A relay is listed for as long as it listens."""
