"""Starting, restarting and calling the service, through a bridge program that runs beside it."""

import asyncio
import itertools
import secrets
import time
from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import orjson
from pydantic import BaseModel

from evenhand.benchmarks.service.boxes import ProjectBox
from evenhand.benchmarks.service.client import MAX_REPLY, REQUEST_SECONDS, NoReplyError, Reply, Request
from evenhand.benchmarks.service.conventions import DATA_DIR
from evenhand.benchmarks.service.failures import FailedError, output_tail
from evenhand.benchmarks.tasks.verifier import CHORE_SECONDS
from evenhand.records.errors import SandboxError
from evenhand.records.sandbox import Ran

COMMAND = ("python3", "-I", "-S", "-c", Path(__file__).with_name("bridge.py").read_text(encoding="utf-8"))
AT_ONCE = 64
_PAUSE = 0.03
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _Answer(BaseModel):
    id: int
    error: str = ""
    status: int = 0
    headers: dict[str, str] = {}
    body: str = ""


class BridgeConnection:
    """Sends requests through the bridge. The service could tamper with the bridge, so its answers are validated."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, port: int) -> None:
        self._reader, self._writer, self._address = reader, writer, {"host": host, "port": port}
        self._waiting: dict[int, asyncio.Future[_Answer]] = {}
        self._numbers, self._slots = itertools.count(), asyncio.Semaphore(AT_ONCE)
        self._reading = asyncio.create_task(self._read())

    async def send(self, request: Request, seconds: float = REQUEST_SECONDS) -> Reply:
        number, parts = next(self._numbers), vars(request) | {"body": b64encode(request.body).decode()}
        # The bridge waits longer, so that it is always this side that says the time is up.
        line = orjson.dumps({"id": number, "seconds": seconds + 5, "most": MAX_REPLY, **self._address, **parts})
        async with self._slots:
            answered = self._waiting[number] = asyncio.get_running_loop().create_future()
            try:
                if not self._reading.done():
                    self._writer.write(line + b"\n")
                either: list[asyncio.Future[Any]] = [answered, self._reading]
                await asyncio.wait(either, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            finally:
                del self._waiting[number]
        if not answered.done():
            why = "the connection to the service's box was lost" if self._reading.done() else f"{seconds:g} s passed"
            raise NoReplyError(f"No reply to {request}: {why}.", doubtful=True)
        if (answer := answered.result()).error:
            raise NoReplyError(f"No reply to {request}: {answer.error}.")
        return Reply(request, answer.status, answer.headers, b64decode(answer.body))

    async def aclose(self) -> None:
        self._reading.cancel()
        await asyncio.wait([self._reading])
        self._writer.close()

    async def _read(self) -> None:
        rest = b""
        with suppress(OSError, ValueError):
            while len(rest) < 2 * MAX_REPLY and (piece := await self._reader.read(MAX_REPLY)):
                *lines, rest = (rest + piece).split(b"\n")
                for answer in map(_Answer.model_validate_json, lines):
                    if (waiting := self._waiting.get(answer.id)) and not waiting.done():
                        waiting.set_result(answer)


class RunningService(ABC):
    """A service that can be started, restarted and called."""

    def __init__(self, health: str, seconds: float) -> None:
        self._health, self._seconds = Request("GET", health), seconds
        self._link: BridgeConnection | None = None

    async def send(self, request: Request, seconds: float = REQUEST_SECONDS) -> Reply:
        if self._link is None:
            raise NoReplyError(f"No reply to {request}: the service is not running.")
        return await self._link.send(request, seconds)

    async def start(self, *, afresh: bool) -> None:
        """Start or restart it, without its data if `afresh`. Raises FailedError unless it becomes healthy."""
        await self._disconnect()
        self._link = await self._launch(afresh=afresh)
        end = time.monotonic() + self._seconds
        while fault := await self.unhealthy(min(REQUEST_SECONDS, self._seconds)):
            if how := await self._ended():
                raise how
            if time.monotonic() > end:
                said = f"The service was not healthy within {self._seconds:g} s. {fault} {await self._log()}"
                raise FailedError(said, doubtful=True)
            await asyncio.sleep(_PAUSE)

    async def unhealthy(self, seconds: float = REQUEST_SECONDS) -> str | None:
        """Return what is wrong with its health route, or None if that answers 200."""
        try:
            reply = await self.send(self._health, seconds)
        except NoReplyError as error:
            return str(error)
        return None if reply.status == 200 else str(reply)

    async def _disconnect(self) -> None:
        link, self._link = self._link, None
        if link:
            await link.aclose()

    @abstractmethod
    async def _launch(self, *, afresh: bool) -> BridgeConnection: ...

    @abstractmethod
    async def _ended(self) -> FailedError | None: ...

    @abstractmethod
    async def _log(self) -> str: ...


class BridgeListener:
    """Accepts the bridge's connection. A box reaches it in the way that an agent's box reaches the relay."""

    url: str

    def __init__(self) -> None:
        self._token, self._connections = b"", asyncio.Queue[_Streams]()

    @classmethod
    @asynccontextmanager
    async def opened(cls) -> AsyncIterator[Self]:
        listener = cls()
        server = await asyncio.start_server(listener._accept, "127.0.0.1", 0)
        listener.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield listener
        finally:
            server.close()

    def new_token(self) -> str:
        """Return a token that is good for one connection."""
        self._token = secrets.token_hex(16).encode()
        return self._token.decode()

    async def next_connection(self) -> _Streams:
        try:
            async with asyncio.timeout(CHORE_SECONDS):
                return await self._connections.get()
        except TimeoutError:
            raise SandboxError("The bridge to the service did not start.") from None

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError):
            async with asyncio.timeout(CHORE_SECONDS):
                token = await reader.readexactly(32)
            if token == self._token:
                self._token = b""
                self._connections.put_nowait((reader, writer))
                return
        writer.close()


class SandboxedService(RunningService):
    """A service that its toolchain's start command runs, in the box where it was built."""

    def __init__(self, project: ProjectBox, listener: BridgeListener, health: str, seconds: float) -> None:
        super().__init__(health, seconds)
        self._project, self._listener = project, listener
        self._commands: list[asyncio.Task[Ran]] = []

    async def aclose(self) -> None:
        await self._disconnect()
        for command in self._commands:
            command.cancel()
        await asyncio.gather(*self._commands, return_exceptions=True)

    async def _launch(self, *, afresh: bool) -> BridgeConnection:
        project, box = self._project, self._project.box
        if self._commands:
            await self._kill()
            if afresh:
                await box.remove(DATA_DIR)
        address = urlsplit(box.relay_url or "")
        bridge = [*COMMAND, str(address.hostname), str(address.port), self._listener.new_token()]
        self._commands = [asyncio.create_task(box.exec(bridge, cwd="/"))]
        link = BridgeConnection(*await self._listener.next_connection(), "127.0.0.1", project.port)
        self._commands.append(asyncio.create_task(project.run(project.toolchain.start)))
        return link

    async def _kill(self) -> None:
        # All that runs in the box, since a process that left its parent could otherwise carry the data across.
        await self._project.box.end_processes()
        await asyncio.wait(self._commands, timeout=CHORE_SECONDS)
        await self.aclose()

    async def _ended(self) -> FailedError | None:
        if not (service := self._commands[-1]).done():
            return None
        ran = service.result()
        return FailedError(f"The service {ran.ending} before it was healthy. {output_tail(ran)}", ran=ran)

    async def _log(self) -> str:
        await self._kill()
        return "" if self._commands[-1].cancelled() else output_tail(self._commands[-1].result())
