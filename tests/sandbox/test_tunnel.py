import asyncio
import socket
import struct
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from subprocess import PIPE
from urllib.parse import urlsplit

import pytest

from evenhand.records.errors import SandboxError
from evenhand.sandbox import tunnel
from evenhand.sandbox.inside.forwarder import MAX_CONNECTIONS

MB = 2**20


@asynccontextmanager
async def started(*command):
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
    try:
        yield process
    finally:
        process.stdin.close()
        await process.communicate()


@pytest.fixture(params=["stream", "listener"])
async def call(request):
    """Makes a connection through a tunnel, and gives its two ends."""
    arrived = asyncio.Queue()
    async with AsyncExitStack() as stack:
        server = await asyncio.start_server(lambda *end: arrived.put_nowait(end), "127.0.0.1", 0)
        stack.callback(server.close)
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        if request.param == "stream":
            process = await stack.enter_async_context(started(*tunnel.command(sys.executable)))
            opening = tunnel.over_stream(process.stdout, process.stdin, url)
        else:
            opening = tunnel.from_listener(socket.create_server(("127.0.0.1", 0)), url)
        port = urlsplit(await stack.enter_async_context(opening)).port

        async def call():
            near, far = await asyncio.open_connection("127.0.0.1", port), await arrived.get()
            for _, writer in (near, far):
                stack.callback(lambda writer=writer: writer.is_closing() or writer.transport.abort())
            return near, far

        yield call


async def test_pieces_pass_as_they_come_and_each_way_ends_by_itself(call):
    (reader, writer), (far_reader, far_writer) = await call()
    for piece in (b"one", b"two"):
        far_writer.write(piece)
        assert await reader.readexactly(3) == piece
    writer.write(b"x" * 3 * MB)
    writer.write_eof()
    assert await far_reader.read() == b"x" * 3 * MB
    far_writer.write(b"y" * 3 * MB)
    far_writer.close()
    assert await reader.read() == b"y" * 3 * MB


async def test_a_connection_that_is_not_read_is_held_back_and_holds_up_no_other(call):
    _, (_, stuck) = await call()
    stuck.write(bytes(64 * MB))
    (reader, _), (_, writer) = await call()
    writer.write(bytes(64 * MB))
    writer.close()
    assert len(await reader.read()) == 64 * MB
    assert stuck.transport.get_write_buffer_size() > 32 * MB


async def test_connections_beyond_the_limit_wait_until_one_hangs_up(call):
    ends = [await call() for _ in range(MAX_CONNECTIONS)]
    waiting = asyncio.create_task(call())
    assert not (await asyncio.wait([waiting], timeout=0.2))[0]
    (_, writer), (far_reader, far_writer) = ends[0]
    writer.close()
    assert await far_reader.read() == b""
    far_writer.close()
    await waiting


async def test_a_forwarder_that_does_not_start_is_the_sandboxs_failure():
    async with started("true") as process:
        with pytest.raises(SandboxError, match="did not start"):
            async with tunnel.over_stream(process.stdout, process.stdin, "http://127.0.0.1:1"):
                pass


async def test_a_forwarder_that_announces_a_huge_piece_is_cut_off():
    code = f"import os; os.write(1, b'80\\n' + {struct.pack('!BII', 1, 1, 2**31)!r}); os.read(0, 1)"
    async with (
        started(sys.executable, "-c", code) as process,
        tunnel.over_stream(process.stdout, process.stdin, "http://127.0.0.1:1"),
    ):
        assert await process.wait() == 0
