"""A box made of containers."""

import asyncio
import posixpath
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from evenhand.records.errors import SandboxError
from evenhand.records.sandbox import Limit, Ran
from evenhand.sandbox.archives import name_of
from evenhand.sandbox.boxes import finished
from evenhand.sandbox.copying import BoxCopy, CopySpec
from evenhand.sandbox.disk_space import require_disk_space
from evenhand.sandbox.docker import access, compose, scripts, sockets
from evenhand.sandbox.docker.api import RefusalError
from evenhand.sandbox.docker.changes import Changes
from evenhand.sandbox.docker.compose import MAIN
from evenhand.sandbox.docker.container import CANNOT_RUN, CHORE_SECONDS, Container
from evenhand.sandbox.docker.copies import ChangeCopier, start_beside
from evenhand.sandbox.docker.decoys import Watch
from evenhand.sandbox.docker.engine import complaint
from evenhand.sandbox.docker.files import ROOT, Files, Ids
from evenhand.sandbox.docker.images import Images
from evenhand.sandbox.docker.launch import Launch
from evenhand.sandbox.docker.output import new_token
from evenhand.sandbox.docker.relay import Tunnel
from evenhand.sandbox.docker.tools import Tools
from evenhand.sandbox.supervisor import MB

_LOGS = ("logs/agent", "logs/verifier", "logs/artifacts")
_MADE = ("logs", *_LOGS)
_SPARE_HOME = "/tmp/home"
_ENTRYPOINT_TRIES = 100
_TO_START = 8
"""The threads that the engine needs inside a container to start a command there."""
_WATCH_SECONDS, _QUICK, _REST = 2, 0.25, 10
"""A look at the disk that is not quick is followed by a rest of so many times its length."""


class DockerBox:
    def __init__(
        self, launch: Launch, containers: Mapping[str, Container], images: Images, tunnel: Tunnel | None
    ) -> None:
        self.workdir = "/"
        self.relay_url: str | None = None
        self.exceeded: Limit | None = None
        self._launch, self._containers, self._tunnel = launch, containers, tunnel
        self._engine, self._main, self._disk = launch.engine, containers[MAIN], launch.environment.disk_mb * MB
        self._files = Files(self._main, [name_of(bind.target) for bind in launch.grants.binds])
        self._ids: dict[str | None, Ids] = {}
        self._images, self._homeless = images, False
        self._home, self._decoys = "", Watch(self._files)
        self._busy = False
        """Something was running at the last look."""
        self._sessions: list[str] = []
        self._connected, self._next_measure = True, 0.0
        self._reviving = asyncio.Lock()

    async def set_up(self, *, docker: bool) -> None:
        environment, found = self._launch.environment, await self._main.inspect()
        config = found["Config"]
        self.workdir = config["WorkingDir"] or "/"
        opening = ["sh", "-c", scripts.OPEN, "sh", *(f"/{name}" for name in _LOGS)]
        who = await self._main.exec(opening, seconds=environment.build_seconds, cwd="/")
        if not who or who.exit_status:
            log = who or await self._engine.attempt("logs", "--tail=5", self._main.name)
            raise SandboxError(f"The container of {environment.name} does not stay up and run sh: {complaint(log)}")
        uid, gid, home = who.stdout.decode(errors="replace").split("\n")[:3]
        self._ids[None] = int(uid), int(gid)
        if home in ("", "/"):
            self._homeless, home = True, _SPARE_HOME
        if self._homeless or not who.stdout.endswith(b"\nmade\n"):
            await self._files.make([*_LOGS, *([name_of(home)] if self._homeless else [])])
        written = _volumes(found)
        if environment.context and not any(compose.has(environment, name) for name in ("Dockerfile", compose.FILE)):
            await self.copy(environment.context, self.workdir)
            written += [posixpath.join(self.workdir, path.name) for path in environment.context.iterdir()]
        if docker:
            await self._give_docker()
        waits = bool(config["Entrypoint"]) and tuple(config["Cmd"] or ()) == scripts.KEEP_ALIVE
        if config["Entrypoint"] or self._launch.prepared.config:
            self._sessions = await self._main.shell(scripts.SESSIONS, str(_ENTRYPOINT_TRIES * waits))
        self._home = name_of(home)
        self._changes = Changes(self._files, name_of(self.workdir), self._home, self._disk, _MADE)
        only = not (config["Entrypoint"] or self._launch.prepared.config or docker)
        await self._changes.remember([*map(name_of, written)], only=only)
        if self._tunnel:
            self.relay_url = await self._tunnel.open(self._main)

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        watch = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            self._files.release()
            watch.cancel()
            await asyncio.wait([watch])

    async def _watch(self) -> None:
        while not self.exceeded:
            await asyncio.sleep(_WATCH_SECONDS)
            # If the engine has failed, the next request says so.
            with suppress(SandboxError):
                await self._look()

    def path(self, inside: str) -> str:
        return inside

    async def exec(
        self,
        command: Sequence[str],
        *,
        seconds: float | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        service: str | None = None,
        stdin: bytes = b"",
        if_cancelled: Callable[[bytes], None] | None = None,
        sole: bool = False,
    ) -> Ran:
        self._files.release()
        container, before = self._service(service), self.exceeded
        if main := container is self._main:
            cwd = posixpath.join(self.workdir, cwd) if cwd else self.workdir
            env = {"HOME": _SPARE_HOME, **(env or {})} if self._homeless and not user else env

        async def run() -> Ran | None:
            return await container.exec(
                command,
                seconds=seconds,
                env=env,
                cwd=cwd or "",
                user=user,
                stdin=stdin,
                if_cancelled=if_cancelled,
                sole=sole,
            )

        began = time.monotonic()
        ran = await run() or (await run() if main and await self._revived() else None)
        try:
            await self._look(began)
        except asyncio.CancelledError:
            if ran and if_cancelled:
                if_cancelled(ran.stdout + ran.stderr)
            raise
        require_disk_space((await self._engine.facts()).storage)
        ran = ran or Ran(CANNOT_RUN, b"", b"The container has stopped.\n")
        return replace(ran, exceeded=ran.exceeded or (None if before else self.exceeded))

    async def write(self, files: Mapping[str, bytes], *, user: str | None = None) -> None:
        self._files.release()
        if user not in self._ids:
            said = (await self._main.shell(scripts.WHO, user=user))[:2]
            self._ids[user] = (int(said[0]), int(said[1])) if [n.isdecimal() for n in said] == [True] * 2 else ROOT
        await self._files.write({self._name(path): content for path, content in files.items()}, self._ids[user])

    async def read(self, path: str, most: int) -> bytes | None:
        return await self._files.read(self._name(path), most)

    async def copy(self, folder: Path, into: str) -> None:
        self._files.release()
        await self._files.copy(folder, self._name(into), self._ids[None])

    async def remove(self, *paths: str) -> None:
        self._files.release()
        await self._revived()
        await self._files.remove(
            [name for name in map(self._name, paths) if len(paths) > 1 or await self._files.look(name)]
        )

    async def changed(self) -> list[str]:
        return [f"/{name}" for name in await self._changes.since(await self._files.hold())]

    async def archive(
        self, paths: Sequence[str], into: Path, *, exclude: Sequence[str] = (), service: str | None = None
    ) -> None:
        files = self._files if (container := self._service(service)) is self._main else Files(container)
        if not await files.archive([self._name(path) for path in paths], into, exclude, self._disk):
            self.exceeded = self.exceeded or "disk"

    async def restore(self, archive: Path) -> None:
        self._files.release()
        await self._files.restore(archive)

    async def end_processes(self) -> None:
        if await self._main.busy():
            self._files.release()
            await self._main.end(self._sessions)

    async def connect(self, network: bool) -> None:
        if network != self._connected:
            await self._launch.connect(network)
            self._connected = network

    async def serves(self) -> bool:
        if serving := len(self._containers) > 1 or await self.busy():
            self._files.release()
        return serving

    async def busy(self) -> bool:
        self._busy = await self._main.busy()
        return self._busy

    async def opened(self) -> tuple[set[str], bool]:
        return await self._decoys.opened()

    @asynccontextmanager
    async def copied(self, how: CopySpec) -> AsyncIterator[BoxCopy]:
        await self._revived()
        launch, main, found = self._launch, self._main, await self._main.inspect()
        container = Container(main.api, main.box, f"{main.box}-{new_token()[:8]}", main.image)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(lambda: finished(container.discard()))
            stack.push_async_callback(container.aclose)
            serving = how.joined and self._busy
            files = await start_beside(container, found, joined=how.joined, volumes=[sockets.FOLDER] if serving else [])
            forward = partial(sockets.forwarded, main, container, self._images, stack) if serving else None
            env = dict(pair.partition("=")[::2] for pair in found["Config"]["Env"] or ())
            programs = ":".join(filter(None, (how.path, env.get("PATH"))))
            paths = programs, env.get("LD_LIBRARY_PATH", ""), env.get("PYTHONPATH", "")
            if (key := (main.image, self.workdir, paths)) not in launch.prepared.tools:
                launch.prepared.tools[key] = await Tools.of(container, *paths, self.workdir)
            if startup := env.get("BASH_ENV"):
                how = replace(how, sourced={*how.sourced, posixpath.basename(startup)})
            how = replace(how, volumes=_volumes(found))
            tools, changes = launch.prepared.tools[key], await self._files.differences()
            carrier = ChangeCopier(self._files, files, tools, how, changes, self._home, self._changes.before)
            await carrier.carry(_MADE, self._disk, self._ids[None], forward)
            # In the copy, the image's part of the work folder takes room too.
            roomy = replace(launch.environment, disk_mb=2 * launch.environment.disk_mb)
            box = DockerBox(replace(launch, environment=roomy, outward=[]), {MAIN: container}, self._images, None)
            box.workdir, box._files, box._ids, box._homeless = self.workdir, files, self._ids, self._homeless
            box._decoys = carrier.watch
            await stack.enter_async_context(box.watched())
            yield BoxCopy(box, {f"/{name}": why for name, why in sorted(carrier.suspect.items())})

    async def stop(self) -> None:
        await self._main.stop()

    def _name(self, path: str) -> str:
        return name_of(posixpath.join(self.workdir, path))

    def _service(self, name: str | None) -> Container:
        if (name or MAIN) not in self._containers:
            raise SandboxError(f"{self._launch.environment.name} has no service '{name}'.")
        return self._containers[name or MAIN]

    async def _revived(self) -> bool:
        """Start the main container again if something inside has brought it down, and its files still allow that."""
        async with self._reviving:
            if (await self._main.state())["Running"]:
                return True
            try:
                await self._main.start()
            except RefusalError:
                return False
            self._sessions = await self._main.shell(scripts.SESSIONS, "0")
            if self._tunnel:
                with suppress(SandboxError):
                    await self._tunnel.open(self._main)
            return True

    async def _look(self, since: float = 0) -> None:
        """Check the box's limits: the disk, and the kernel's counters if no command has read them `since` then."""
        if self.exceeded:
            return
        began, main = time.monotonic(), self._main
        found = await main.inspect(size=(size := began >= self._next_measure))
        if (took := time.monotonic() - began) > _QUICK and size:
            self._next_measure = began + _REST * took
        # Older engines tell of memory only once the container has stopped, and none tells of processes.
        if main.counted < since:
            await main.exec(["sh", "-c", ":"], seconds=CHORE_SECONDS, cwd="/")
        if found["State"]["OOMKilled"] or "memory" in main.passed:
            self.exceeded = self.exceeded or "memory"
        elif "processes" in main.passed or (
            main.counted < since and found["State"]["Running"] and await self._crowded()
        ):
            self.exceeded = self.exceeded or "processes"
        elif found.get("SizeRw", 0) > self._disk and not self.exceeded:
            self.exceeded = "disk"
            # The kernel does not hold this limit, and the disk is everyone's.
            await self.end_processes()

    async def _crowded(self) -> bool:
        """Slow, so only for a box in which nothing could be started."""
        count = await self._engine.call("stats", "--no-stream", "--format={{.PIDs}}", self._main.name)
        return count.isdecimal() and int(count) + _TO_START > self._launch.environment.processes

    async def _give_docker(self) -> None:
        if not self._files.own(name_of(access.CLI)):
            program = "/usr/local/bin/docker"
            await self._files.write({name_of(program): scripts.DOCKER.format(label=self._launch.label).encode()}, ROOT)
            await self._main.shell('chmod 755 "$1"', program, user="root")
        ran = await self.exec(["docker", "version", "--format", "{{.Server.Version}}"], seconds=60)
        if ran.exit_status:
            raise SandboxError(
                f"Docker does not work inside {self._launch.environment.name}: {complaint(ran)}. "
                "Where this machine's CLI cannot run in the image, the image must have its own."
            )


def _volumes(container: Any) -> list[str]:
    return [mount["Destination"] for mount in container["Mounts"] if mount["Type"] == "volume"]
