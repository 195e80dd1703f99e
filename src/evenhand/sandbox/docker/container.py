"""Commands in a running container. Whatever its root has done to it, they can be ended, and Docker is not blamed."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from evenhand.records.clock import awake
from evenhand.records.errors import SandboxError, outage_in
from evenhand.records.sandbox import Ran
from evenhand.sandbox.docker import engine as calls
from evenhand.sandbox.docker import scripts
from evenhand.sandbox.docker.api import Api, RefusalError, frames
from evenhand.sandbox.docker.leftovers import LABEL
from evenhand.sandbox.docker.output import Output, new_token
from evenhand.sandbox.trees import MARK

CANNOT_RUN, KILLED = 126, 137
CHORE_SECONDS = 60.0
_STDERR, _REST = 2, 0.02
_AT_REST = 2
"""The processes of KEEP_ALIVE: its shell and its sleep."""


class Container:
    def __init__(self, api: Api, box: str, name: str, image: str) -> None:
        self.api, self.engine, self.box, self.name, self.image = api, api.engine, box, name, image
        self.url = f"/containers/{name}"
        self.passed: set[str] = set()
        """The limits that the kernel has had to enforce. Each command says so as it ends."""
        self.counted = 0.0
        """When one last did."""
        self._lingering: set[asyncio.Task[None]] = set()
        self._intervening = asyncio.Lock()

    async def inspect(self, *, size: bool = False) -> Any:
        """Return the engine's description of the container.

        Raises SandboxError if the engine or the container is gone, which nothing inside can bring about.
        """
        return await self.api.call("GET", f"{self.url}/json", size=str(int(size)))

    async def state(self) -> Any:
        return (await self.inspect())["State"]

    async def start(self) -> None:
        await self.api.call("POST", f"{self.url}/start")

    async def stop(self) -> None:
        """Kill all its processes, and keep its files."""
        with suppress(RefusalError):
            await self.api.call("POST", f"{self.url}/kill")
        await self.api.call("POST", f"{self.url}/wait")

    async def discard(self) -> None:
        # The end of its box, or of the run, tries again.
        with suppress(SandboxError):
            await self.api.call("DELETE", self.url, force="1", v="1")

    async def busy(self) -> bool:
        """Whether it runs more than what keeps it alive. True also if the engine cannot tell."""
        try:
            return len((await self.api.call("GET", f"{self.url}/top"))["Processes"] or ()) > _AT_REST
        except RefusalError:
            return True

    async def exec(
        self,
        command: Sequence[str],
        *,
        seconds: float | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str = "",
        user: str | None = None,
        stdin: bytes = b"",
        if_cancelled: Callable[[bytes], None] | None = None,
        sole: bool = False,
    ) -> Ran | None:
        """Run a command. Returns None if the container has stopped."""
        token, counters = new_token(), new_token()
        # Under other names, so that they mean nothing to the shell that starts the command.
        given = [f"EVENHAND_{n}={k}={v}" for n, (k, v) in enumerate({**(env or {}), MARK: token}.items())]
        words = ["sh", "-c", scripts.SOLE if sole else scripts.EXEC, "sh", token, counters, cwd, str(len(given))]
        if any("\0" in word for word in (*command, *given, cwd)):
            return Ran(CANNOT_RUN, b"", b"The command cannot be run: embedded null byte\n")
        settings = {
            "Cmd": [*words, *command],
            "Env": given,
            "WorkingDir": "/" if cwd else "",
            "User": "0" if user == "root" else user or "",
            "AttachStdin": bool(stdin),
            "AttachStdout": True,
            "AttachStderr": True,
        }
        # With no closing token, the exit status is the engine's to give.
        out, err = Output(closing="" if sole else token), Output(token, "" if sole else token)
        async with AsyncExitStack() as stack:
            try:
                made = (await self.api.call("POST", f"{self.url}/exec", settings))["Id"]
                pieces = frames(await stack.enter_async_context(self.api.attached(made, stdin)))
            except RefusalError as error:
                return Ran(CANNOT_RUN, b"", f"{error}\n".encode()) if (await self.state())["Running"] else None
            following = asyncio.create_task(self._follow(made, pieces, out, err))
            try:
                await asyncio.wait([err.session], timeout=calls.CALL_SECONDS)
                if err.session.done():
                    await wait_awake(following, seconds)
            except asyncio.CancelledError:
                if if_cancelled:
                    stack.callback(lambda: if_cancelled(out.both_ends + self._counted(err, counters)))
                raise
            finally:
                if cut := not following.done():
                    await self._cut(err.session, following, token)
            printed = out.both_ends, self._counted(err, counters)
            if cut:
                return Ran(KILLED, *printed, "time")
            status = following.result()
            if out.status is not None:
                self._lingering.add(task := asyncio.create_task(_linger(stack.pop_all(), pieces)))
                task.add_done_callback(self._lingering.discard)
        if err.session.result():
            return Ran(status, *printed)
        return Ran(CANNOT_RUN, b"", b"".join(printed)) if (await self.state())["Running"] else None

    async def shell(self, script: str, *arguments: str, user: str | None = None) -> list[str]:
        """The lines that a script of ours prints, as far as it can still run there."""
        ran = await self.exec(["sh", "-c", script, "sh", *arguments], seconds=CHORE_SECONDS, cwd="/", user=user)
        return ran.stdout.decode(errors="replace").splitlines() if ran else []

    async def end(self, sessions: Sequence[str], mark: str = "") -> None:
        """See scripts.KILL. If that is hindered, the whole container is stopped, with its files kept."""
        if not await self.intervene(scripts.KILL, mark, " ".join(sessions)):
            await self.stop()

    async def intervene(self, script: str, *arguments: str) -> bool:
        """Run a script among its processes, but on the image's untouched tools and outside its limits."""
        helper = Container(self.api, self.box, f"{self.box}-{new_token()[:8]}", self.image)
        host = {
            "ReadonlyRootfs": True,
            "SecurityOpt": ["no-new-privileges"],
            "PidMode": f"container:{self.name}",
            "CapDrop": ["ALL"],
            "CapAdd": ["KILL", "SYS_PTRACE", "DAC_OVERRIDE", "FOWNER"],
            "NetworkMode": "none",
        }
        async with self._intervening:
            try:
                await helper.create(["sh", "-c", script, "sh", *arguments], host, User="0", NetworkDisabled=True)
                await helper.start()
                async with asyncio.timeout(CHORE_SECONDS):
                    return not (await self.api.call("POST", f"{helper.url}/wait"))["StatusCode"]
            except (SandboxError, TimeoutError) as error:
                if outage_in(error):
                    raise
                return False
            finally:
                await helper.discard()

    async def create(self, command: Sequence[str], host: Mapping[str, Any], **config: Any) -> None:
        """Create it with this command in place of the image's ENTRYPOINT, and with no health check and no log."""
        own = {"Image": self.image, "Entrypoint": command, "Labels": {LABEL: self.box}, "WorkingDir": "/"}
        quiet = {"Healthcheck": {"Test": ["NONE"]}, "HostConfig": {**host, "LogConfig": {"Type": "none"}}}
        await self.api.call("POST", "/containers/create", own | quiet | config, name=self.name)

    async def aclose(self) -> None:
        for task in self._lingering:
            task.cancel()
        await asyncio.gather(*self._lingering, return_exceptions=True)

    async def _follow(self, command: str, pieces: AsyncIterator[tuple[int, bytes]], out: Output, err: Output) -> int:
        try:
            async for stream, piece in pieces:
                (err if stream == _STDERR else out).feed(piece)
                if out.status is not None and err.status is not None:
                    break
        finally:
            out.close()
            err.close()
        if out.status is not None:
            return out.status
        while (found := await self.api.call("GET", f"/exec/{command}/json", unless=[404])) and found["Running"]:
            await asyncio.sleep(_REST)
        # The engine forgets the commands of a container that has stopped.
        status = found["ExitCode"] if found else None
        if status != 0:
            await self.state()
        return KILLED if status is None else int(status)

    def _counted(self, err: Output, token: str) -> bytes:
        """Note the limits that the shell reported, and return the output without that report."""
        said = re.compile(rf"{token}([a-z ]*);".encode())
        for limits in said.findall(err.both_ends):
            self.passed.update(limits.decode().split())
            self.counted = time.monotonic()
        return said.sub(b"", err.both_ends)

    async def _cut(self, session: asyncio.Future[str | None], following: asyncio.Task[int], token: str) -> None:
        """Closing the connection would leave the command running."""
        try:
            await asyncio.wait([session], timeout=calls.PROBE_SECONDS)
            await self.end([session.result() or ""] if session.done() else [], token)
            # For the last of its output.
            await asyncio.wait([following], timeout=calls.PROBE_SECONDS)
        finally:
            following.cancel()
            await asyncio.gather(following, return_exceptions=True)


async def _linger(connection: AsyncExitStack, pieces: AsyncIterator[tuple[int, bytes]]) -> None:
    """Slowly, so that a flood left in the background costs Evenhand little."""
    async with connection:
        size = 0
        async for _, piece in pieces:
            if (size := size + len(piece)) >= calls.CHUNK:
                size = 0
                await asyncio.sleep(_REST)


async def wait_awake(task: asyncio.Future[Any], seconds: float | None) -> None:
    """Wait until the task is done, or until so many seconds have passed without suspension."""
    end = awake() + (float("inf") if seconds is None else seconds)
    while not task.done() and (left := end - awake()) > 0:
        await asyncio.wait([task], timeout=min(left, 3600))
