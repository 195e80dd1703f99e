"""The moves of a conversation over HTTP, for an agent in a box. The relay only carries them."""

from collections.abc import Awaitable, Callable

from aiohttp import web

MAX_MOVE_BYTES = 2**20

Converse = Callable[[bytes | None], Awaitable[tuple[int, bytes]]]
"""From a move, or None for the opening, to a status and JSON. A move that is too long is cut just past the limit."""


async def answer(converse: Converse, http: web.BaseRequest) -> web.StreamResponse:
    status, body = await converse(None if http.method == "GET" else await _move(http))
    return web.Response(status=status, body=body, content_type="application/json")


async def _move(http: web.BaseRequest) -> bytes:
    move = bytearray()
    try:
        while more := await http.content.read(MAX_MOVE_BYTES + 1 - len(move)):
            move += more
    except (ConnectionError, web.RequestPayloadError):
        return b""
    return bytes(move)
