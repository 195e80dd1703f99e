"""Which workers a run has: taking each on as it appears, and letting it go when it is lost or unfit."""

import asyncio
import logging
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from evenhand.records.errors import EvenhandError, InputError
from evenhand.records.words import sentence
from evenhand.runner.cluster import certificates
from evenhand.runner.cluster.launch import Ticket
from evenhand.runner.cluster.link import CHUNK, Link
from evenhand.runner.cluster.order import Order
from evenhand.runner.cluster.post import Post
from evenhand.runner.cluster.scheduler import Scheduler

LISTEN = "EVENHAND_CLUSTER_LISTEN"
_ROLL_CALL, _ARRIVAL, _DEPARTURE = 0.5, 120, 30
_log = logging.getLogger("evenhand")


class Roster:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.orders: list[Order] = []
        self.refused: dict[str, str] = {}
        """Why, by address."""
        self.lost = False
        """The scheduler is."""
        self.begun = False
        self._posts: dict[str, Post] = {}
        self._engaged: dict[str, asyncio.Task[None]] = {}
        self._present: set[str] = set()
        self._expected: dict[bytes, asyncio.Future[Link]] = {}
        self._certificate = certificates.make()
        """For this sitting alone. It reaches the workers over Dask's own TLS."""

    @property
    def ready(self) -> list[Post]:
        return [post for post in self._posts.values() if post.prepared == len(self.orders) and not post.link.lost]

    @property
    def preparing(self) -> bool:
        return len(self._engaged) > len(self.ready)

    @property
    def empty(self) -> bool:
        return not (self._engaged or self.refused)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        server = await self._listen()
        try:
            await self._call_roll()
            watching = asyncio.create_task(self._watch())
            try:
                yield
            finally:
                watching.cancel()
                await asyncio.gather(watching, return_exceptions=True)
        finally:
            server.close()
            engaged = list(self._engaged.values())
            for task in engaged:
                task.cancel()
            await asyncio.gather(*engaged, return_exceptions=True)

    async def _listen(self) -> asyncio.Server:
        given, tls = os.environ.get(LISTEN, "").strip(), certificates.context(self._certificate, server=True)
        try:
            where = urlsplit(f"//{given}")
            self._host = where.hostname or self._scheduler.own_host
            server = await asyncio.start_server(self._let_in, self._host, where.port or 0, ssl=tls, limit=2 * CHUNK)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot listen for the workers: {error}. Set {LISTEN} to a HOST or HOST:PORT of this machine's."
            ) from error
        self._port = server.sockets[0].getsockname()[1]
        return server

    async def _let_in(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        arrival = None
        with suppress(OSError, ValueError):
            arrival = self._expected.pop((await asyncio.wait_for(reader.readline(), _ARRIVAL)).strip(), None)
        if arrival:
            arrival.set_result(Link(reader, writer))
        else:
            writer.transport.abort()

    async def _watch(self) -> None:
        while not self.lost:
            await asyncio.sleep(_ROLL_CALL)
            await self._call_roll()

    async def _call_roll(self) -> None:
        try:
            workers = await self._scheduler.workers()
        except OSError:
            self.lost = True
            return
        self._present = set(workers)
        for address in workers.keys() - self._engaged.keys() - self.refused.keys():
            self._engaged[address] = asyncio.create_task(self._engage(address, workers[address]))

    async def _engage(self, address: str, threads: int) -> None:
        """A worker's whole time with the run."""
        try:
            if not address.startswith("tls://"):
                raise EvenhandError("it does not use TLS")
            await self._scheduler.require_evenhand(address)
            async with self._linked(address) as link:
                await self._employ(Post(address, threads, link, self.orders))
        except Exception as error:
            self.refused[address] = f"The worker {address} was refused: {sentence(str(error) or repr(error))}"
            if self.begun and not self.lost:
                _log.warning("%s", self.refused[address])
        finally:
            del self._engaged[address]

    @asynccontextmanager
    async def _linked(self, address: str) -> AsyncIterator[Link]:
        secret = secrets.token_urlsafe(24)
        arrival = self._expected[secret.encode()] = asyncio.get_running_loop().create_future()
        ticket = Ticket(self._host, self._port, secret, self._certificate)
        running = asyncio.create_task(self._scheduler.launch(address, ticket))
        try:
            async with asyncio.timeout(_ARRIVAL):
                while not (arrival.done() or running.done()) and address in self._present:
                    await asyncio.wait([arrival, running], timeout=_ROLL_CALL, return_when=asyncio.FIRST_COMPLETED)
            if not arrival.done():
                raise (running.done() and running.exception()) or EvenhandError("it left")
            yield arrival.result()
        except TimeoutError:
            raise EvenhandError(f"it did not start Evenhand within {_ARRIVAL} s, and may be busy") from None
        finally:
            self._expected.pop(secret.encode(), None)
            if arrival.done():
                arrival.result().cut("the run has ended")
                await self._see_off(address, running)
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    async def _see_off(self, address: str, running: asyncio.Task[None]) -> None:
        """Until its process has ended its sandboxes, or Dask has noticed that it is gone."""
        with suppress(OSError):
            async with asyncio.timeout(_DEPARTURE):
                while not running.done() and address in await self._scheduler.workers():
                    await asyncio.wait([running], timeout=_ROLL_CALL)

    async def _employ(self, post: Post) -> None:
        self._posts[post.address] = post
        serving = asyncio.create_task(post.serve())
        try:
            while not serving.done():
                if post.prepared < len(self.orders):
                    await post.preflight()
                await asyncio.wait([serving], timeout=None if self.begun else 0.02)
            if post.unfit:
                raise EvenhandError(post.unfit)
        finally:
            del self._posts[post.address]
            post.link.cut("the run has ended")
            await serving
