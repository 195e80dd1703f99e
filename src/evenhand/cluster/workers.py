"""A session's workers. Each is checked and prepared when it joins, and dropped when it is lost or refused."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from evenhand.cluster import plugin
from evenhand.cluster.arms import SharedArm
from evenhand.cluster.scheduler import Client, require_same, require_same_versions
from evenhand.cluster.transport import Comm, ConnectionLostError, dask
from evenhand.comparison.key_fields import flag_or_name
from evenhand.records.errors import EvenhandError
from evenhand.records.words import sentence

SILENT_SECONDS = 120.0
_LOADING_FACTOR = 15
"""A process sends no beat while it imports, downloads or reads a benchmark, so it may then be silent for longer."""
_POLL_SECONDS, _ANSWER_SECONDS, _START_SECONDS, _END_SECONDS = 0.5, 60, 120, 30


class Worker:
    """A Dask worker, for as long as one process of the run's lives on it."""

    task: asyncio.Task[None]
    """Starts, prepares and stops it."""

    def __init__(self, client: Client, address: str, threads: int) -> None:
        self._client, self.address, self.threads = client, address, threads
        self.plugin = f"evenhand-{secrets.token_hex(8)}"
        self.prepared = self.load = 0
        """The number of arms that it has prepared, and of tries that it is making."""
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """Why its process can no longer be used."""

    def lose(self, why: str) -> None:
        if not self.lost.done():
            self.lost.set_result(why)

    async def start(self, coordinator: str, certificate: str) -> None:
        if not self.address.startswith("tls://"):
            raise EvenhandError("it does not use TLS")
        starting = asyncio.create_task(self._start(plugin.ProcessConfig(self.plugin, coordinator, certificate)))
        try:
            either: list[asyncio.Future[Any]] = [starting, self.lost]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            # Dask cannot call a running task off, so a start that was overtaken would install its plugin after `stop`.
            await asyncio.wait([starting], timeout=_END_SECONDS)
        finally:
            unfinished = starting.cancel()
        if unfinished:
            raise ConnectionLostError(self.lost.result())
        starting.result()

    async def _start(self, config: plugin.ProcessConfig) -> None:
        try:
            async with asyncio.timeout(_START_SECONDS):
                await require_same_versions(self._run(plugin.versions))
                # As a task, which shows that the worker has a thread free for the run's other tasks.
                await self._submit(("start",), plugin.install, config)
        except TimeoutError:
            raise EvenhandError(f"it did not start Evenhand within {_START_SECONDS} s, and may be busy") from None

    async def stop(self) -> None:
        """Wait until its process has ended its sandboxes."""
        self.lose("the run has ended")
        with suppress(Exception):
            await asyncio.wait_for(self._run(plugin.remove, self.plugin), _END_SECONDS)

    async def submit(self, key: tuple[str, ...], method: str, number: int) -> Any:
        """Call a method of its process from a Dask task. The dashboard groups tasks by the first part of `key`."""
        return await self.unless_lost(self._submit(key, plugin.call, self.plugin, method, number))

    async def call(self, method: str, *args: object) -> Any:
        """Call a method of its process at once, ahead of any task."""
        return await self.unless_lost(self._run(plugin.call, self.plugin, method, *args))

    async def unless_lost(self, work: Awaitable[Any]) -> Any:
        """Return the result of `work`, or raise ConnectionLostError as soon as the worker is lost."""
        task = asyncio.ensure_future(work)
        try:
            await asyncio.wait([task, self.lost], return_when=asyncio.FIRST_COMPLETED)
        finally:
            unfinished = task.cancel()
        if unfinished:
            raise ConnectionLostError(self.lost.result())
        return task.result()

    async def _run(self, function: Callable[..., Any], *args: object) -> Any:
        try:
            return (await self._client.run(function, *args, workers=[self.address]))[self.address]
        except OSError as error:
            raise ConnectionLostError("it does not answer") from error

    async def _submit(self, key: tuple[str, ...], *call: object) -> Any:
        if self._client.status != "running":
            raise ConnectionLostError("the scheduler was lost")
        future = self._client.submit(plugin.task, *call, key=(*key, secrets.token_hex(8)), workers=[self.address])
        # Dask fetches several results in one call, so this is never cancelled. Releasing the future ends it.
        fetching = asyncio.ensure_future(future)
        fetching.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            await asyncio.wait([fetching])
            return fetching.result()
        except (dask.KilledWorker, dask.client.FutureCancelledError, OSError) as error:
            raise ConnectionLostError("Dask gave its task up") from error
        finally:
            future.release()


class Workers:
    def __init__(self, client: Client, arms: Sequence[SharedArm]) -> None:
        self._client, self._arms = client, arms
        self._workers: dict[str, Worker] = {}
        self._closing = False
        self.refused: dict[str, str] = {}
        """Why, by address."""
        self.scheduler_lost = False
        self.begun = False
        """Whether units have started. From then on no arm is added."""

    @property
    def ready(self) -> list[Worker]:
        return [one for one in self._workers.values() if one.prepared == len(self._arms) and not one.lost.done()]

    @property
    def preparing(self) -> bool:
        return len(self._workers) > len(self.ready)

    @property
    def empty(self) -> bool:
        return not (self._workers or self.refused)

    @asynccontextmanager
    async def watched(self, coordinator: str, certificate: str) -> AsyncIterator[None]:
        """Follow the scheduler's list of workers. Their processes reach this one at `coordinator`."""

        async def watch() -> None:
            # It ends by itself, since a cancel that meets Dask's reply may be swallowed.
            while not self.scheduler_lost and (self._workers or not self._closing):
                await asyncio.sleep(_POLL_SECONDS)
                await self._poll(coordinator, certificate)

        await self._poll(coordinator, certificate)
        watching = asyncio.create_task(watch())
        try:
            yield
        finally:
            self._closing = True
            for worker in self._workers.values():
                worker.lose("the run has ended")
            try:
                await asyncio.gather(*(worker.task for worker in self._workers.values()), return_exceptions=True)
            finally:
                watching.cancel()
                await asyncio.gather(watching, return_exceptions=True)

    async def lease(self, comm: Comm, name: str) -> None:
        """Listen to a process's beats. When either end closes the connection, the other knows that it is gone."""
        for worker in [one for one in self._workers.values() if one.plugin == name]:
            while not worker.lost.done():
                beat, silence = asyncio.create_task(worker.unless_lost(comm.read())), 0.0
                # Counted in polls, so that a pause of the coordinator's own is not held against the worker.
                while not (await asyncio.wait([beat], timeout=_POLL_SECONDS))[0]:
                    silence += _POLL_SECONDS / (1 if worker.prepared == len(self._arms) else _LOADING_FACTOR)
                    if silence > SILENT_SECONDS:
                        worker.lose(f"its Evenhand process was silent for {SILENT_SECONDS:g} s")
                if beat.exception():
                    worker.lose("its connection closed")

    def refuse(self, worker: Worker, why: str) -> None:
        """Leave a worker out for the rest of the session."""
        worker.lose("it was refused")
        if not (self._closing or worker.address in self.refused):
            self.refused[worker.address] = f"The worker {worker.address} was refused: {sentence(why)}"
            if self.begun and not self.scheduler_lost:
                logging.getLogger("evenhand").warning("%s", self.refused[worker.address])

    async def _poll(self, coordinator: str, certificate: str) -> None:
        """Take on new workers, and drop those that Dask has given up, as when their heartbeats stop."""
        try:
            if self._client.status != "running":
                raise ConnectionError
            async with asyncio.timeout(_ANSWER_SECONDS):
                identity = await self._client.scheduler.identity(n_workers=-1)
            listed = {at: one for at, one in identity["workers"].items() if one["status"] in ("running", "paused")}
        except OSError:
            listed, self.scheduler_lost = {}, True
        for address in self._workers.keys() - listed.keys():
            self._workers[address].lose("Dask no longer has it")
            self._workers[address].task.cancel()
        for address in () if self._closing else listed.keys() - self._workers.keys() - self.refused.keys():
            worker = self._workers[address] = Worker(self._client, address, listed[address]["nthreads"])
            worker.task = asyncio.create_task(self._use(worker, coordinator, certificate))
            worker.task.add_done_callback(partial(self._workers.pop, address))

    async def _use(self, worker: Worker, coordinator: str, certificate: str) -> None:
        """Start a worker, have it prepare each arm, and stop it once it is lost or the session ends."""
        try:
            await worker.start(coordinator, certificate)
            while not worker.lost.done():
                if (arm := worker.prepared) < len(self._arms):
                    differences = self._arms[arm].key.differences(await worker.submit(("prepare",), "prepare", arm))
                    require_same([(flag_or_name(path), ours, theirs) for path, ours, theirs in differences])
                    worker.prepared += 1
                else:
                    await asyncio.wait([worker.lost], timeout=None if self.begun else 0.02)
        except Exception as error:
            self.refuse(worker, str(error) or repr(error))
        await worker.stop()
