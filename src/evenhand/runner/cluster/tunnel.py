"""A worker's connections to the relay, carried byte for byte over its link. The relay stays on its own loopback."""

import asyncio
import itertools
from contextlib import suppress

from evenhand.records.errors import EvenhandError
from evenhand.runner.cluster.link import CHUNK, Handlers, Link


class Tunnel:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._numbers = itertools.count()
        self._writers: dict[int, asyncio.StreamWriter] = {}
        self._pumps: set[asyncio.Task[None]] = set()

    @property
    def handlers(self) -> Handlers:
        return {"pour": self._pour, "shut": self._shut}

    async def listen(self, arm: int) -> asyncio.Server:
        """On a worker: a port that leads to that arm's relay."""

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._carry(next(self._numbers), reader, writer, arm)

        return await asyncio.start_server(accept, "127.0.0.1", 0, backlog=4096, limit=CHUNK)

    async def dial(self, port: int, number: int) -> None:
        """On the coordinator."""
        self._carry(number, *await asyncio.open_connection("127.0.0.1", port, limit=CHUNK))

    async def aclose(self) -> None:
        for pump in self._pumps:
            pump.cancel()
        await asyncio.gather(*self._pumps, return_exceptions=True)
        for writer in self._writers.values():
            writer.close()

    def _carry(
        self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, arm: int | None = None
    ) -> None:
        async def pump() -> None:
            with suppress(OSError, EvenhandError):
                if arm is not None:
                    await self._link.ask("dial", arm, number)
                # Each piece is answered before the next is read, so neither end hoards what the other cannot take.
                while data := await reader.read(CHUNK):
                    await self._link.ask("pour", number, data)
            self._link.tell("shut", number)
            self._shut(number)

        self._writers[number] = writer
        self._pumps.add(task := asyncio.create_task(pump()))
        task.add_done_callback(self._pumps.discard)

    async def _pour(self, number: int, data: bytes) -> None:
        writer = self._writers[number]
        writer.write(data)
        await writer.drain()

    def _shut(self, number: int) -> None:
        if writer := self._writers.pop(number, None):
            writer.close()
