"""A run's process on a worker. It plans each arm for itself, and tries the units that Dask's tasks pass to it."""

import asyncio
import json
import logging
import os
import shutil
import signal
import sys
import tarfile
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from evenhand.cluster.arms import MODULES, ArmSettings
from evenhand.cluster.plugin import ProcessConfig
from evenhand.cluster.remote import Coordinator, RemoteConnection
from evenhand.cluster.transport import BEAT_SECONDS, CHUNK, Comm, RpcClient, rpc_server, splice
from evenhand.records.collector import spare_the_collector
from evenhand.records.errors import OutageError
from evenhand.records.key import Key
from evenhand.records.sandbox import Sandbox
from evenhand.records.unit import Unit
from evenhand.runner.faults import outage
from evenhand.runner.planning.plan import CoordinatorFacts, Plan, planned
from evenhand.runner.unit import try_unit
from evenhand.sandbox.docker.host import Docker


@dataclass
class PreparedArm:
    plan: Plan
    places: dict[str, int]
    """Each problem's index in the plan, by its id."""
    relay_url: str
    measured: bool = False


class RunProcess:
    """Dask's worker calls its public methods."""

    def __init__(self, coordinator: Coordinator, root: Path, stack: AsyncExitStack) -> None:
        self._coordinator, self._root, self._stack = coordinator, root, stack
        self._arms: dict[int, PreparedArm] = {}
        self._running: dict[int, tuple[asyncio.Task[Any] | None, RemoteConnection]] = {}

    async def prepare(self, arm: int) -> Key:
        """Fetch an arm's files, plan it and test its sandbox. Returns the comparison key that it has here."""
        coordinator, archive = self._coordinator, self._root / "files.tar"
        settings: ArmSettings = await coordinator.ask("arm", arm, "settings")
        await coordinator.download(archive, "arm", arm, "files")
        await asyncio.to_thread(_unpack, archive, self._root)
        os.environ.update(settings.variables)

        async def saved_images() -> Path:
            await coordinator.download(archive, "arm", arm, "images")
            return archive

        async def load_images(sandbox: Sandbox) -> None:
            if settings.images and isinstance(sandbox, Docker):
                await sandbox.borrow(settings.images, saved_images)
                archive.unlink(missing_ok=True)

        known = CoordinatorFacts(settings.models, settings.offers, load_images)
        plan = await self._stack.enter_async_context(planned(settings.recipe_in(self._root), known=known, given=()))
        plan = replace(plan, conditions=replace(plan.conditions, hidden=(*plan.conditions.hidden, self._root)))
        tunnel = await asyncio.start_server(partial(self._tunnel, arm), "127.0.0.1", 0, backlog=4096, limit=CHUNK)
        self._stack.callback(tunnel.close)
        places = {problem.id: place for place, problem in enumerate(plan.problems)}
        self._arms[arm] = PreparedArm(plan, places, f"http://127.0.0.1:{tunnel.sockets[0].getsockname()[1]}")
        return plan.key

    async def attempt(self, number: int) -> bool | None:
        """Make the try with this number. Returns whether another should follow, or None if it was already claimed."""
        if not (claimed := await self._coordinator.ask("try", number, "claim")):
            return None
        arm_number, problem, attempt, earlier = claimed
        if not (arm := self._arms[arm_number]).measured:
            models, key = await self._coordinator.ask("arm", arm_number, "measured")
            arm.plan, arm.measured = replace(arm.plan, models=models, key=key), True
        unit = Unit(arm.plan.problems[arm.places[problem]], attempt)
        with tempfile.TemporaryDirectory(dir=self._root) as scratch:
            run = RemoteConnection(self._coordinator, number, arm.plan, arm.relay_url, Path(scratch))
            self._running[number] = asyncio.current_task(), run
            try:
                if earlier and (earlier.gradable or earlier.outcome.scored or earlier.checkpoint):
                    await run.download_snapshots(earlier)
                tried, again = await try_unit(arm.plan, run, Path(scratch), unit, earlier)
            finally:
                del self._running[number]
        if await outage(tried, arm.plan.sandbox):
            raise OutageError(tried.detail)
        return again

    async def cancel(self, number: int) -> None:
        """Cancel a try, and wait until it has saved what it has."""
        if number in self._running and (task := self._running[number][0]):
            task.cancel()
            await asyncio.wait([task])

    async def converse(self, number: int, session: int, move: bytes | None) -> tuple[int, bytes] | None:
        serve = self._running[number][1].sessions[session].converse if number in self._running else None
        return await serve(move) if serve else None

    async def _tunnel(self, arm: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Carry a connection to the arm's relay, which listens only on the coordinator's loopback."""
        try:
            with suppress(OSError, asyncio.CancelledError):
                comm = await self._coordinator.rpc.stream("relay", arm)
                await splice(comm, reader, writer, self._coordinator.flush)
        finally:
            writer.close()


def _unpack(archive: Path, root: Path) -> None:
    with tarfile.open(archive) as tar:
        # A task's links and modes are part of it, and the coordinator may run anything here in any case.
        tar.extraction_filter = lambda member, path: member
        tar.extractall(root)
    archive.unlink()


async def work(config: ProcessConfig, root: Path, report: Callable[[object], None], leaving: asyncio.Event) -> None:
    """Serve until the coordinator goes or `leaving` is set. `report` gets the port, or why it could not begin."""
    async with RpcClient(config.coordinator, config.certificate) as rpc, AsyncExitStack() as stack:
        try:
            lease = await rpc.stream("lease", config.plugin)
        except OSError as error:
            return report(
                f"it cannot reach the coordinator at {config.coordinator} ({error.__cause__ or 'no answer'}). "
                "Set EVENHAND_CLUSTER_LISTEN to a HOST:PORT of the coordinator's that the workers can reach"
            )
        coordinator = Coordinator(rpc)
        process = RunProcess(coordinator, root, stack)
        calls = (process.prepare, process.attempt, process.cancel, process.converse)
        async with rpc_server("tls://127.0.0.1:0", config.certificate, {one.__name__: one for one in calls}) as port:
            duties = (lease.read(), _beat(lease), leaving.wait(), coordinator.deliver())
            ends = [asyncio.create_task(one) for one in duties]
            try:
                report(port)
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            finally:
                # Closed first, so that an agent whose sandbox is ended here is not recorded as having failed.
                rpc.closed = True
                lease.abort()
                for task in ends:
                    task.cancel()
                await asyncio.gather(*ends, return_exceptions=True)


async def _beat(lease: Comm) -> None:
    while True:
        await asyncio.sleep(BEAT_SECONDS)
        await lease.write(b"")


async def _work_until_told(config: ProcessConfig, root: Path, report: Callable[[object], None]) -> None:
    loop, leaving = asyncio.get_running_loop(), asyncio.Event()

    def leave() -> None:
        leaving.set()
        loop.remove_reader(sys.stdin)

    loop.add_reader(sys.stdin, leave)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, leave)
    await work(config, root, report, leaving)


def main() -> None:
    spare_the_collector()
    root, config = Path(sys.argv[1]), ProcessConfig(**json.loads(sys.stdin.readline()))
    logging.getLogger("distributed").setLevel(logging.ERROR)
    # What a user's module prints goes to the worker's log, and not to the plugin that reads this.
    with os.fdopen(os.dup(1), "w") as output:
        os.dup2(2, 1)
        if home := os.environ.get("EVENHAND_HOME"):
            os.environ["EVENHAND_HOME"] = str(Path(home).expanduser().absolute())
        (root / MODULES).mkdir()
        os.chdir(root / MODULES)
        try:
            asyncio.run(_work_until_told(config, root, partial(print, file=output, flush=True)))
        finally:
            shutil.rmtree(root, ignore_errors=True)


if __name__ == "__main__":
    main()
