"""Many connections over one byte stream. As a program, it listens on loopback and its stdio is that stream.

Each side sends a connection's next piece only once the other has passed the last one on, so one that is not read
holds up no other, and fills no memory.
"""

from __future__ import annotations

import asyncio
import socket
import struct
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

PIECE = 2**16
MAX_CONNECTIONS = 64
"""More wait their turn."""
_HEAD = struct.Struct("!BII")
_OPEN, _DATA, _TAKEN, _CLOSE = range(4)


class _Lane:
    def __init__(self) -> None:
        # One piece, its end, and the close.
        self.arrived: asyncio.Queue[bytes | None] = asyncio.Queue(3)
        self.taken = asyncio.Event()
        self.all_read = False


class Multiplexer:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._lanes: dict[int, _Lane] = {}
        self._tasks: set[asyncio.Future[None]] = set()
        self._turn = asyncio.Lock()
        self._room = asyncio.Semaphore(MAX_CONNECTIONS)
        self._count = 0

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Carry a connection to the other side."""

        async def connected() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
            return reader, writer

        async with self._room:
            number = self._count = self._count + 1
            self._lanes[number] = _Lane()
            await self._send(_OPEN, number)
            await asyncio.wait([self._start(number, connected)])

    async def run(
        self, connect: Callable[[], Awaitable[tuple[asyncio.StreamReader, asyncio.StreamWriter]]] | None = None
    ) -> None:
        """Forward until the stream ends or breaks the rules. `connect` makes each connection that is asked for."""
        try:
            with suppress(asyncio.IncompleteReadError, asyncio.QueueFull, OSError):
                while True:
                    kind, number, size = _HEAD.unpack(await self._reader.readexactly(_HEAD.size))
                    if size > PIECE or kind > _CLOSE:
                        return
                    data, lane = await self._reader.readexactly(size), self._lanes.get(number)
                    if lane and kind == _TAKEN:
                        lane.taken.set()
                    elif lane:
                        lane.arrived.put_nowait(data if kind == _DATA else None)
                    elif kind == _OPEN and connect and len(self._lanes) < 2 * MAX_CONNECTIONS:
                        self._lanes[number] = _Lane()
                        self._start(number, connect)
                    elif kind == _OPEN:
                        await self._send(_CLOSE, number)
        finally:
            self._writer.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(
        self, number: int, connect: Callable[[], Awaitable[tuple[asyncio.StreamReader, asyncio.StreamWriter]]]
    ) -> asyncio.Future[None]:
        async def carry() -> None:
            with suppress(OSError):
                await self._carry(number, *await connect())
            with suppress(OSError):
                await self._send(_CLOSE, number)
            del self._lanes[number]

        task = asyncio.ensure_future(carry())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _carry(self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        lane = self._lanes[number]
        # So that a drain leaves nothing for the abort to lose.
        writer.transport.set_write_buffer_limits(0)

        async def outward() -> None:
            while True:
                data = await reader.read(PIECE)
                lane.all_read = not data
                lane.taken.clear()
                await self._send(_DATA, number, data)
                if not data:
                    return
                await lane.taken.wait()

        async def inward() -> None:
            while data := await lane.arrived.get():
                writer.write(data)
                await writer.drain()
                await self._send(_TAKEN, number)
            if data is None:
                raise ConnectionResetError
            writer.write_eof()
            # Whichever side sees both ends first closes; the other may be waiting for a piece to be taken.
            if not lane.all_read:
                await lane.arrived.get()
                raise ConnectionResetError

        ways = [asyncio.ensure_future(outward()), asyncio.ensure_future(inward())]
        try:
            await asyncio.gather(*ways)
        finally:
            writer.transport.abort()
            for way in ways:
                way.cancel()

    async def _send(self, kind: int, number: int, data: bytes = b"") -> None:
        async with self._turn:
            if self._writer.is_closing():
                raise ConnectionResetError
            self._writer.write(_HEAD.pack(kind, number, len(data)) + data)
            await self._writer.drain()


async def main(port: int) -> None:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    pipe, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sys.stdout
    )
    multiplexer = Multiplexer(reader, asyncio.StreamWriter(pipe, protocol, None, loop))
    listener = socket.create_server(("127.0.0.1", port))
    pipe.write(b"%d\n" % listener.getsockname()[1])
    server = await asyncio.start_server(multiplexer.accept, sock=listener)
    await multiplexer.run()
    server.close()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
