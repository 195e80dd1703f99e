"""Isolation by containers, on an environment's own image."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from evenhand.records.box import DEFAULT_IMAGE, Access, Box, Environment
from evenhand.records.errors import SandboxError
from evenhand.records.sandbox import Limits, Ran
from evenhand.sandbox.boxes import finished
from evenhand.sandbox.docker import compose
from evenhand.sandbox.docker.access import Mounter
from evenhand.sandbox.docker.api import Api
from evenhand.sandbox.docker.box import DockerBox
from evenhand.sandbox.docker.engine import COPY_SECONDS, Engine
from evenhand.sandbox.docker.images import Built, Images
from evenhand.sandbox.docker.launch import EgressNetworks, Launch
from evenhand.sandbox.docker.leftovers import LABEL, OwnershipLock, clear, new_name
from evenhand.sandbox.docker.relay import Tunnel
from evenhand.sandbox.docker.single import run_once
from evenhand.sandbox.supervisor import checked

NO_COMPOSE = "the Compose plugin, version 2.20 or later (`apt install docker-compose-plugin`)"


class _Parts(NamedTuple):
    owner: OwnershipLock
    images: Images
    mounter: Mounter
    api: Api
    egresses: EgressNetworks


class Docker:
    name = "docker"
    isolated = True
    images = True
    copies = True
    gives_docker = True
    """It can give the agent Docker itself, as --agent-docker asks."""

    def __init__(self) -> None:
        self._engine = Engine()
        self._composes = True
        self.system = ""
        """What its programs must be built for, as `uname -sm` says it."""
        self._working: _Parts | None = None

    async def preflight(self) -> dict[str, str]:
        facts = await self._engine.facts()
        versions, self.system = facts.versions, f"Linux {facts.machine}"
        self._composes = "compose" in versions
        return dict(versions)

    async def run(
        self, command: Sequence[str], limits: Limits, *, files: Mapping[str, bytes] | None = None, stdin: bytes = b""
    ) -> Ran:
        files = checked(files)
        image = await (await self._start()).images.fetch(DEFAULT_IMAGE)
        return await run_once(self._engine, image, command, limits, files, stdin)

    def lacks(self, environment: Environment) -> str | None:
        if not environment.context or not compose.has(environment, compose.FILE):
            return None
        return compose.refused(environment.context) or (None if self._composes else NO_COMPOSE)

    async def prepare(self, environment: Environment) -> str:
        return str(await (await self._for(environment)).images.prepare(environment))

    @property
    def built(self) -> Built:
        return dict(self._working.images.built) if self._working else {}

    async def save(self, images: Built, into: Path) -> None:
        await self._engine.call("save", f"--output={into}", *{*images.values()}, seconds=COPY_SECONDS)

    async def borrow(self, images: Built, saved: Callable[[], Awaitable[Path]]) -> None:
        """Use another machine's builds, since one of our own would have another digest."""
        (await self._start()).images.borrowed = images
        if (await self._engine.attempt("image", "inspect", "--format={{.Id}}", *{*images.values()})).exit_status:
            await self._engine.call("load", "--quiet", f"--input={await saved()}", seconds=COPY_SECONDS)

    @asynccontextmanager
    async def open(self, environment: Environment, access: Access) -> AsyncIterator[Box]:
        _, images, mounter, api, egresses = await self._for(environment)
        name = new_name(self._engine)
        prepared = await images.prepare(environment)
        grants = await mounter.grants(access, name, prepared.digests[compose.MAIN])
        launch = Launch(
            api, name, environment, prepared, grants, await egresses.take() if environment.network else None
        )
        stack = AsyncExitStack()
        try:
            stack.push_async_callback(self._clear, launch, egresses, thorough=bool(prepared.config or access.docker))
            containers = await launch.start()
            tunnel = Tunnel(images, access.relay_url) if access.relay_url else None
            for part in filter(None, (*containers.values(), tunnel)):
                stack.push_async_callback(part.aclose)
            box = DockerBox(launch, containers, images, tunnel)
            await box.set_up(docker=access.docker)
            await stack.enter_async_context(box.watched())
            yield box
        finally:
            await finished(stack.aclose())

    async def aclose(self) -> None:
        if working := self._working:
            self._working = None
            await working.images.aclose()
            await working.api.aclose()
            await working.owner.aclose()

    async def _for(self, environment: Environment) -> _Parts:
        working = await self._start()
        if not working.images.knows(environment) and (lack := self.lacks(environment)):
            raise SandboxError(f"{environment.name} needs {lack}.")
        return working

    async def _start(self) -> _Parts:
        """Until this, nothing has been written or started."""
        await self.preflight()
        facts = await self._engine.facts()
        if not self._working:
            owner = OwnershipLock(self._engine, facts.id)
            buildkit = "buildx" in facts.plugins and self._engine.env.get("DOCKER_BUILDKIT") != "0"
            api, images = Api(self._engine, owner.folder), Images(self._engine, owner.folder, buildkit)
            self._working = _Parts(owner, images, Mounter(api, owner.folder), api, EgressNetworks(api))
            await owner.sweep()
        return self._working

    async def _clear(self, launch: Launch, egresses: EgressNetworks, *, thorough: bool) -> None:
        """Remove what a box has left on the engine. `thorough` is for one that may have made more than containers."""
        api, own = launch.api, json.dumps({"label": [f"{LABEL}={launch.name}"]})
        # The unit's result stands. The end of the run tries again.
        with suppress(SandboxError):
            if thorough:
                await clear(self._engine, launch.name)
            for found in await api.call("GET", "/containers/json", all="1", filters=own):
                # 409 says that its removal is under way.
                await api.call("DELETE", f"/containers/{found['Id']}", unless=[404, 409], force="1", v="1")
            if launch.egress:
                egresses.give_back(launch.egress)
