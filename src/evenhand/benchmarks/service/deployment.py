"""Running the agent's own Compose project on Docker, with the same restrictions as a task's."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from evenhand.benchmarks.service.boxes import ServiceBoxes, classic_engine
from evenhand.benchmarks.service.conventions import APP, DB, POSTGRES, STACK_PORT
from evenhand.benchmarks.service.failures import FailedError, MachineError, output_tail
from evenhand.benchmarks.service.running import COMMAND, BridgeConnection, RunningService
from evenhand.benchmarks.service.sources import Sources
from evenhand.benchmarks.service.stack_rules import (
    DOCKERFILE,
    in_temporary_folder,
    pinned_dockerfile,
    with_compose_file,
)
from evenhand.records.box import DEFAULT_IMAGE, Environment
from evenhand.records.errors import SandboxError
from evenhand.sandbox.boxes import finished
from evenhand.sandbox.docker import compose
from evenhand.sandbox.docker.access import ContainerAccess
from evenhand.sandbox.docker.api import Api
from evenhand.sandbox.docker.compose import MAIN, Config
from evenhand.sandbox.docker.container import Container
from evenhand.sandbox.docker.engine import Engine, complaint
from evenhand.sandbox.docker.images import PreparedImages
from evenhand.sandbox.docker.launch import Launch
from evenhand.sandbox.docker.leftovers import LABEL, OwnershipLock, clear, new_name

BUILD_SECONDS, DUMP_SECONDS = 600, 120
_LOOK_EVERY = 1.0
_DUMP = 'PGPASSWORD=$POSTGRES_PASSWORD pg_dumpall -a -U "${POSTGRES_USER:-postgres}" | grep -qF -e "$1" -e "$2"'
_LIMITS = ("deploy", "mem_limit", "mem_reservation", "pids_limit", "cpus", "shm_size", "ulimits")


@asynccontextmanager
async def deploy(sources: Sources, boxes: ServiceBoxes, health: str, seconds: float) -> AsyncIterator["ComposeService"]:
    """Build the project, without starting it. The sources must have passed the checks in `stack_rules`."""
    engine, stack = classic_engine(), AsyncExitStack()
    try:
        try:
            owner = OwnershipLock(engine, (await engine.facts()).id)
        except SandboxError as error:
            raise MachineError(str(error)) from error
        name = new_name(engine)
        # Last, since a container holds its image.
        stack.push_async_callback(_remove_images, engine, name)
        stack.push_async_callback(owner.aclose)
        stack.push_async_callback((api := Api(engine, owner.folder)).aclose)
        folder = stack.enter_context(in_temporary_folder(with_compose_file(sources)[1]))
        environment = Environment("the stack", context=folder, image=DEFAULT_IMAGE, build_seconds=seconds + 120)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                config = await compose.resolve(engine, environment, Path(scratch))
        except SandboxError as error:
            await _require_engine(engine)
            raise FailedError(f"Compose refuses the project. {error}".replace(f"{folder}/", "")) from error
        await _build(engine, name, folder, compose.plain(config["services"][APP]["build"]), boxes.images)
        digests = {MAIN: boxes.images[DEFAULT_IMAGE], APP: name, DB: boxes.images[POSTGRES]}
        launch = Launch(
            api, name, environment, PreparedImages(digests, None, _adapted(config)), ContainerAccess(), None
        )
        deployment = ComposeService(launch, health, seconds)
        stack.push_async_callback(deployment.aclose)
        yield deployment
    finally:
        await finished(stack.aclose())


async def _build(engine: Engine, name: str, folder: Path, build: Config, images: Mapping[str, str]) -> None:
    allowed = {known: image for known, image in images.items() if known not in (DEFAULT_IMAGE, POSTGRES)}
    (folder / DOCKERFILE).write_text(pinned_dockerfile(folder, allowed, f"{LABEL}={name}"), encoding="utf-8")
    memory = f"{Environment('').memory_mb}m"
    ran = await engine.attempt(
        # No cache: what one agent's steps left must not stand in for another's.
        *("build", "--force-rm", "--no-cache", "--network=none", f"--memory={memory}", f"--memory-swap={memory}"),
        *(f"--tag={name}", f"--label={LABEL}={name}"),
        *(f"--build-arg={key}={value}" for key, value in build.get("args", {}).items() if value is not None),
        *([f"--target={build['target']}"] if build.get("target") else []),
        str(folder),
        seconds=BUILD_SECONDS,
    )
    if ran.exit_status:
        await _require_engine(engine)
        raise FailedError(f"The image did not build: {complaint(ran)}. {output_tail(ran)}")


async def _remove_images(engine: Engine, name: str) -> None:
    """Remove the project's images by label, since those of earlier stages and failed builds have no tag."""
    with suppress(SandboxError):
        if images := (await engine.call("image", "ls", "--quiet", f"--filter=label={LABEL}={name}")).split():
            await engine.call("image", "rm", "--force", *images)


async def _require_engine(engine: Engine) -> None:
    """Raise MachineError if Docker is down, so that a failure is not blamed on the agent's files."""
    try:
        await engine.call("version")
    except SandboxError as error:
        raise MachineError(str(error)) from error


def _adapted(config: Config) -> Config:
    """Add Evenhand's own container to `app`'s networks, and make `app`'s volumes end with its container."""
    services = config["services"]
    if services.keys() != {MAIN, APP, DB}:
        raise FailedError(f"As Compose reads it, the project's services are not just `{APP}` and `{DB}`.")
    # Every stack has the same limits, whatever it asks for.
    for name, service in services.items():
        services[name] = {key: value for key, value in service.items() if key not in _LIMITS}
    services[MAIN] |= {"networks": dict.fromkeys(services[APP]["networks"])}
    for volume in services[APP].get("volumes", ()):
        if volume["type"] == "volume":
            volume.pop("source", None)
        elif volume["type"] == "bind" and Path(volume["source"]).exists():
            volume["read_only"] = True
        elif volume["type"] == "bind":
            target = volume["target"]
            volume.clear()
            volume |= {"type": "volume", "target": target}
    return config


class ComposeService(RunningService):
    """The service of a stack level, run from its Compose file."""

    def __init__(self, launch: Launch, health: str, seconds: float) -> None:
        super().__init__(health, seconds)
        self._launcher, self._engine = launch, launch.engine
        self._containers: dict[str, Container] = {}
        self._bridge, self._next_look = AsyncExitStack(), 0.0

    async def require_stored(self, text: str) -> None:
        command = ["sh", "-c", _DUMP, "sh", text, text.encode().hex()]
        ran = await self._containers[DB].exec(command, seconds=DUMP_SECONDS, cwd="/", user="postgres")
        if not ran or ran.exit_status:
            said = output_tail(ran) if ran else "Its container has stopped."
            raise FailedError(f"A dump of PostgreSQL does not hold '{text}', which was stored. {said}", ran=ran)

    async def aclose(self) -> None:
        await self._disconnect()
        await self._bridge.aclose()
        for container in self._containers.values():
            await container.aclose()

    async def _launch(self, *, afresh: bool) -> BridgeConnection:
        if self._containers:
            if not afresh:
                await self._engine.call("rm", "--force", "--volumes", self._containers[APP].name)
            await self.aclose()
            if afresh:
                await clear(self._engine, self._launcher.name)
        try:
            self._containers = await self._launcher.start()
        except SandboxError as error:
            await _require_engine(self._engine)
            raise FailedError(str(error), doubtful=True) from error
        bridging = self._engine.started("exec", "--interactive", self._containers[MAIN].name, *COMMAND, stdin=None)
        bridge = await self._bridge.enter_async_context(bridging)
        assert bridge.stdout and bridge.stdin
        self._next_look = asyncio.get_running_loop().time() + _LOOK_EVERY
        return BridgeConnection(bridge.stdout, bridge.stdin, APP, STACK_PORT)

    async def _ended(self) -> FailedError | None:
        if (now := asyncio.get_running_loop().time()) < self._next_look:
            return None
        self._next_look = now + _LOOK_EVERY
        # One that Compose is to restart counts as running.
        if (state := await self._containers[APP].state())["Running"]:
            return None
        said = f"`{APP}` ended with exit status {state['ExitCode']} before it was healthy. {await self._log()}"
        return FailedError(said, doubtful=state["OOMKilled"])

    async def _log(self) -> str:
        return output_tail(await self._engine.attempt("logs", "--tail=30", self._containers[APP].name))
