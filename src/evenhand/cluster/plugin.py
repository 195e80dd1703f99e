"""What runs in Dask's own worker: a plugin that keeps a process for the run, and the tasks that use it.

A run has a process of its own because it imports the user's modules and sets variables. In Dask's worker those would
outlast the run, and clash with those of another.
"""

import asyncio
import hashlib
import json
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import distributed

from evenhand.cluster.transport import ConnectionLostError, RpcClient, dask
from evenhand.records.errors import EvenhandError


@dataclass(frozen=True)
class ProcessConfig:
    plugin: str
    """The plugin's name, by which the coordinator also knows the process."""
    coordinator: str
    # Dask logs the arguments of what fails.
    certificate: str = field(repr=False)


class RunPlugin(distributed.WorkerPlugin):
    """Starts the run's process, and ends it when the run or the worker ends."""

    def __init__(self, config: ProcessConfig) -> None:
        self._config, self._stack, self._lock = config, AsyncExitStack(), asyncio.Lock()

    async def setup(self, worker: Any) -> None:
        config, stack = self._config, self._stack
        root = tempfile.TemporaryDirectory(prefix="evenhand-", dir=worker.local_directory, ignore_cleanup_errors=True)
        async with self._lock:
            port, ended = await stack.enter_async_context(started(config, stack.enter_context(root)))
            self.process = await stack.enter_async_context(RpcClient(f"tls://127.0.0.1:{port}", config.certificate))
        # A coordinator that was killed removes nothing.
        ended.add_done_callback(lambda _: worker.loop.add_callback(remove, config.plugin, worker))

    async def teardown(self, worker: Any) -> None:
        async with self._lock:
            await self._stack.aclose()


@asynccontextmanager
async def started(config: ProcessConfig, root: str) -> AsyncIterator[tuple[int, asyncio.Future[Any]]]:
    """Run `process`. Yields its port, and a future of its end."""
    pipe, command = asyncio.subprocess.PIPE, (sys.executable, "-P", "-m", "evenhand.cluster.process", root)
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True)
    assert process.stdin and process.stdout
    try:
        # The pipe stays open. However this process ends, the other sees it close, and ends its sandboxes.
        process.stdin.write(f"{json.dumps(asdict(config))}\n".encode())
        if not (said := (await process.stdout.readline()).decode().strip()).isdecimal():
            raise EvenhandError(said or f"its Evenhand process ended with status {await process.wait()}")
        yield int(said), asyncio.create_task(process.wait())
    finally:
        process.stdin.close()
        await process.wait()


def versions() -> dict[str, str]:
    """Return what must be equal on two machines before they exchange anything. The comparison key holds the rest."""
    code = "".join(path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.py")))
    return {
        "Evenhand": version("evenhand"),
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "the cluster's code": hashlib.sha256(code.encode()).hexdigest()[:12],
    }


async def install(config: ProcessConfig, dask_worker: Any) -> None:
    """Add the plugin to one worker.

    `Client.register_plugin` would leave it on the scheduler after a coordinator is killed, and a worker that cannot
    unpickle it could no longer join.
    """
    await dask_worker.plugin_add(RunPlugin(config), config.plugin, catch_errors=False)


async def remove(plugin: str, dask_worker: Any) -> None:
    if found := dask_worker.plugins.get(plugin):
        # The name goes last, so that a second caller also waits for the process to end.
        await found.teardown(dask_worker)
        dask_worker.plugins.pop(plugin, None)


async def call(plugin: str, method: str, *args: object, dask_worker: Any) -> Any:
    """Call a method of the run's process."""
    if plugin not in dask_worker.plugins:
        raise ConnectionLostError("its Evenhand process has ended")
    return await dask_worker.plugins[plugin].process.call(method, *args)


def task(function: Callable[..., Any], *args: object) -> Any:
    """Run `install` or `call` as a Dask task. It only waits, so it secedes from Dask's thread pool."""
    worker = dask.get_worker()
    dask.secede()
    return asyncio.run_coroutine_threadsafe(function(*args, dask_worker=worker), worker.loop.asyncio_loop).result()
