"""The one way out of a box that has no network: from a port on its own loopback to the relay."""

import asyncio
import socket
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from evenhand.records.errors import SandboxError
from evenhand.sandbox.inside import forwarder
from evenhand.sandbox.inside.forwarder import MAX_CONNECTIONS, PIECE, Multiplexer

_START_SECONDS = 60


def command(python: str = "python3", port: int = 0) -> list[str]:
    """Return the command to run in the box, with pipes for its stdin and stdout. It ends when its stdin does."""
    return [python, "-I", "-S", "-c", Path(forwarder.__file__).read_text(encoding="utf-8"), str(port)]


@asynccontextmanager
async def over_stream(stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter, relay_url: str) -> AsyncIterator[str]:
    """Serve a running `command`, which need not be trusted. Yields the relay's URL inside."""
    try:
        async with asyncio.timeout(_START_SECONDS):
            port = int(await stdout.readline())
    except (ValueError, TimeoutError) as error:
        raise SandboxError("The tunnel to the relay did not start. It needs Python 3.8 or later.") from error
    async with _running(Multiplexer(stdout, stdin).run(lambda: _connect(relay_url))):
        yield _inside(relay_url, port)


@asynccontextmanager
async def from_listener(listener: socket.socket, relay_url: str) -> AsyncIterator[str]:
    """Serve a socket that was made in the box's network and handed out, which leaves nothing inside to kill."""
    with listener:
        listener.setblocking(False)
        async with _running(_accept(listener, relay_url)):
            yield _inside(relay_url, listener.getsockname()[1])


@asynccontextmanager
async def _running(work: Coroutine[None, None, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def _inside(relay_url: str, port: int) -> str:
    return urlsplit(relay_url)._replace(netloc=f"127.0.0.1:{port}").geturl()


async def _connect(relay_url: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    url = urlsplit(relay_url)
    return await asyncio.open_connection(url.hostname, url.port or 80)


async def _accept(listener: socket.socket, relay_url: str) -> None:
    # Each connection costs Evenhand descriptors, which all units share.
    room = asyncio.Semaphore(MAX_CONNECTIONS)
    async with asyncio.TaskGroup() as group:
        while await room.acquire():
            try:
                inner, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:
                room.release()
                await asyncio.sleep(0.1)
            else:
                group.create_task(_join(inner, relay_url)).add_done_callback(lambda _: room.release())


async def _join(inner: socket.socket, relay_url: str) -> None:
    with inner, suppress(OSError):
        inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        near = await asyncio.open_connection(sock=inner)
        try:
            far = await _connect(relay_url)
            try:
                # The relay's end decides: once it has closed, nothing more can come of the connection.
                async with _running(_pour(near[0], far[1])):
                    await _pour(far[0], near[1])
            finally:
                far[1].transport.abort()
        finally:
            near[1].transport.abort()


async def _pour(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # So that a drain leaves nothing for an abort to lose.
    writer.transport.set_write_buffer_limits(0)
    with suppress(OSError):
        while data := await reader.read(PIECE):
            writer.write(data)
            await writer.drain()
    with suppress(OSError):
        writer.write_eof()
