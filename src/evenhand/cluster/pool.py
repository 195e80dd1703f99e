"""A session's cluster: admitting each plan to it, and running each try as a Dask task."""

import asyncio
import itertools
import logging
import os
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from evenhand.cluster import certificates
from evenhand.cluster.arms import SharedArm
from evenhand.cluster.packing import Packer
from evenhand.cluster.scheduler import Client, connected, own_host
from evenhand.cluster.transport import CHUNK, Comm, ConnectionLostError, Handlers, dask, rpc_server, splice
from evenhand.cluster.tries import RemoteTry
from evenhand.cluster.workers import Worker, Workers
from evenhand.records.errors import EvenhandError, InputError, LostSnapshotError, OutageError, StoreError
from evenhand.records.outcome import Cause, Event
from evenhand.records.unit import Try, Unit
from evenhand.runner.connection import LocalConnection
from evenhand.runner.planning.plan import Plan

LISTEN = "EVENHAND_CLUSTER_LISTEN"
NO_WORKER = 60.0
"""The seconds to wait for a worker, when there is none."""
MOST_LOSSES = 3
"""How many workers one unit may lose in a session, since it may be what kills them."""
_CANCEL_SECONDS = 15
"""The time that a cancelled try gets to save its snapshot."""
_POLL_SECONDS = 0.05


class WorkerPool:
    def __init__(self, address: str, client: Client, held: ExitStack) -> None:
        self._address, self._client, self._held, self._packer = address, client, held, Packer()
        self._arms: list[SharedArm] = []
        self._workers = Workers(client, self._arms)
        self._tries: dict[int, RemoteTry] = {}
        self._numbers = itertools.count()
        self._losses: Counter[tuple[int, str]] = Counter()
        self._freed, self._queue = asyncio.Event(), asyncio.Lock()
        self.threads = 0
        """The threads of all workers that were ready at the start."""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Listen for the workers' processes. Their certificate is this session's alone, and reaches them by Dask."""
        calls = {"arm": lambda arm, name, *args: getattr(self._arms[arm], name)(*args), "try": self._for_try}
        streams: Handlers = {"lease": self._workers.lease, "relay": self._to_relay}
        certificate = certificates.make()
        async with AsyncExitStack() as stack:
            try:
                where = urlsplit(f"//{os.environ.get(LISTEN, '').strip()}")
                at = partial(dask.comm.unparse_host_port, where.hostname or own_host(self._client))
                server = rpc_server(f"tls://{at(where.port)}", certificate, calls, streams)
                port = await stack.enter_async_context(server)
            except (OSError, ValueError) as error:
                raise InputError(
                    f"Cannot listen for the workers: {error}. Set {LISTEN} to a HOST or HOST:PORT of this machine's."
                ) from error
            async with self._workers.watched(f"tls://{at(port)}", certificate):
                yield

    @property
    def notes(self) -> list[str]:
        return [f"Warning: {why}" for why in self._workers.refused.values()]

    async def admit(self, plan: Plan) -> Plan:
        """Wait until every worker has prepared the plan or been refused. Nothing has been spent."""
        workers, arm = self._workers, len(self._arms)
        archive = self._held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (held closes it)
        moved = await asyncio.to_thread(self._packer.pack, plan, archive)
        self._arms.append(SharedArm(plan, moved, archive, self._held))
        if workers.empty:
            logging.getLogger("evenhand").warning("Waiting up to %g s for a worker at %s.", NO_WORKER, self._address)
        give_up = time.monotonic() + NO_WORKER
        while not workers.scheduler_lost and (workers.preparing or (workers.empty and time.monotonic() < give_up)):
            await asyncio.sleep(_POLL_SECONDS)
        if not workers.ready:
            raise InputError("\n".join([f"{self._why_idle()} Nothing was spent.", *workers.refused.values()]))
        self.threads = sum(worker.threads for worker in workers.ready)
        return replace(plan, notes=(*plan.notes, *self.notes), workers=_ArmWorkers(self, arm))

    async def try_unit(
        self, arm: int, plan: Plan, run: LocalConnection, folder: Path, unit: Unit, earlier: Try | None
    ) -> tuple[Try | None, bool]:
        """Make one try at a unit on a worker. A try that is lost with its worker asks for another."""
        if not (worker := await self._free_worker(plan, run)):
            return earlier, False
        self._arms[arm].plan, self._arms[arm].relay_port = plan, urlsplit(run.relay.url).port or 0
        converse = partial(worker.call, "converse", number := next(self._numbers))
        remote = self._tries[number] = RemoteTry(arm, plan, run, folder, unit, earlier, worker.address, converse)
        worker.load += 1
        try:
            again = await self._run_task(worker, number, unit)
        except LostSnapshotError:
            raise
        except EvenhandError as error:
            await remote.record_loss(self._handle_failure(worker, remote, error))
            self._losses[arm, unit.id] += 1
            again = self._losses[arm, unit.id] < MOST_LOSSES
        finally:
            remote.close()
            worker.load -= 1
            self._freed.set()
        return remote.latest(), again

    async def _run_task(self, worker: Worker, number: int, unit: Unit) -> bool:
        try:
            again: bool | None = await worker.submit(("unit", unit.id), "attempt", number)
        except asyncio.CancelledError:
            with suppress(TimeoutError, EvenhandError):
                await asyncio.wait_for(worker.call("cancel", number), _CANCEL_SECONDS)
            raise
        finally:
            # From here on, nothing that the worker says of this try counts.
            del self._tries[number]
        if again is None:
            raise ConnectionLostError("Dask ran its task again")
        return again

    async def _free_worker(self, plan: Plan, run: LocalConnection) -> Worker | None:
        """Wait for a worker with room, and return the least busy. Without any, stop the run and return None.

        Dask is not left to choose, since it leaves a task that has seceded out of a worker's occupancy.
        """
        workers, each = self._workers, plan.concurrency / self.threads
        workers.begun = True
        async with self._queue:
            give_up = time.monotonic() + NO_WORKER
            while not run.relay.stopped:
                if available := bool(workers.ready or workers.preparing):
                    give_up = time.monotonic() + NO_WORKER
                if workers.scheduler_lost or (not available and time.monotonic() > give_up):
                    last_refusal = [] if workers.scheduler_lost else [*workers.refused.values()][-1:]
                    run.relay.stop(Event(Cause.CLUSTER, " ".join([self._why_idle(), *last_refusal])))
                # No worker takes on a lost one's share, since agents on a crowded machine would run out of time.
                elif free := [worker for worker in workers.ready if worker.load < each * worker.threads]:
                    return min(free, key=lambda worker: worker.load / worker.threads)
                else:
                    self._freed.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_POLL_SECONDS):
                            await self._freed.wait()
        return None

    def _handle_failure(self, worker: Worker, remote: RemoteTry, error: EvenhandError) -> str:
        """Drop the worker or stop the run, so that no more units are paid for and fail alike. Returns the reason."""
        if remote.failure:
            raise remote.failure
        if isinstance(error, ConnectionLostError) or worker.lost.done():
            worker.lose(str(error))
            return f"The worker {worker.address} was lost: {worker.lost.result()}."
        why = f"The worker {worker.address} failed on {remote.unit.id}: {error}"
        if isinstance(error, OutageError | StoreError):
            self._workers.refuse(worker, str(error))
        else:
            remote.run.relay.stop(Event(Cause.CLUSTER, why))
        return why

    def _why_idle(self) -> str:
        if self._workers.scheduler_lost:
            return f"The Dask scheduler at {self._address} was lost. Start it again, or give --cluster none."
        return f"The cluster at {self._address} has no worker that can take units."

    def _for_try(self, number: int, method: str, *args: object) -> object:
        return self._tries[number].call(method, *args) if number in self._tries else None

    async def _to_relay(self, comm: Comm, arm: int) -> None:
        await splice(comm, *await asyncio.open_connection("127.0.0.1", self._arms[arm].relay_port, limit=CHUNK))


class _ArmWorkers:
    """The pool as one arm's plan holds it."""

    def __init__(self, pool: WorkerPool, arm: int) -> None:
        self._pool, self.try_unit = pool, partial(pool.try_unit, arm)

    @property
    def threads(self) -> int:
        return self._pool.threads


@asynccontextmanager
async def joined(address: str) -> AsyncIterator[WorkerPool]:
    with ExitStack() as held:
        async with connected(address) as client, (pool := WorkerPool(address, client, held)).open():
            yield pool
