"""Passing a streamed reply on as it arrives, and reading its events afterwards."""

from collections.abc import Mapping
from typing import Any

import orjson
from aiohttp import web

from evenhand.relay.wire.base import Json

DONE = b"[DONE]"


class Downstream:
    """The caller's end of a stream. Writing to one who has left does nothing, so the reply is still read to its end."""

    def __init__(self, request: web.BaseRequest, headers: Mapping[str, str]) -> None:
        self.response = web.StreamResponse(headers=headers)
        self._request = request
        self._gone = False
        # A caller who reads slowly must not hold up the provider, who would then get the blame.
        if request.transport:
            request.transport.set_write_buffer_limits(high=2**30)

    async def write(self, data: bytes) -> None:
        if self._gone:
            return
        try:
            if not self.response.prepared:
                await self.response.prepare(self._request)
            await self.response.write(data)
        except ConnectionError:
            self._gone = True

    def break_off(self) -> None:
        """A broken reply must not end like a whole one."""
        if self._request.transport:
            self._request.transport.close()


def events_in(stream: bytes) -> list[Json]:
    """The JSON events of a server-sent stream. One that was cut short is left out."""
    events = []
    data: list[bytes] = []
    for line in (*stream.splitlines(), b""):
        if line.startswith(b"data:"):
            data.append(line[5:])
        elif data and not line:
            if isinstance(event := _parse(b"\n".join(data)), dict):
                events.append(event)
            data = []
    return events


def opens_with_error(lines: bytes) -> bool | None:
    """Whether the first event is an error, or None while no event has come."""
    for line in lines.splitlines():
        if line.startswith(b"data:"):
            event = _parse(line[5:])
            return isinstance(event, dict) and bool(event.get("error") or event.get("type") == "error")
    return None


def without_usage_event(lines: bytes) -> bytes:
    """Drop the chunk with no choices, which the relay asked for and the caller may trip over."""
    if b'"prompt_tokens"' not in lines:
        return lines

    def is_usage(line: bytes) -> bool:
        event = _parse(line[5:])
        return isinstance(event, dict) and not event.get("choices") and not event.get("error")

    kept, dropped = [], False
    for line in lines.splitlines(keepends=True):
        # The blank line that ends the event goes with it.
        ends_it, dropped = dropped and not line.strip(), b'"prompt_tokens"' in line and is_usage(line)
        if not (dropped or ends_it):
            kept.append(line)
    return b"".join(kept)


def _parse(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return None
