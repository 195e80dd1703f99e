"""The Engine API, for the calls that every unit makes. A process of the CLI's for each would cost more than the call.

An engine that is not on a Unix socket is reached through `docker system dial-stdio`, so TLS, SSH and contexts stay the
CLI's business.
"""

import asyncio
import io
import json
import socket
import struct
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode

import aiohttp

from evenhand.records.errors import SandboxError
from evenhand.sandbox.docker import engine as calls
from evenhand.sandbox.docker.engine import CHUNK, Engine, deadline
from evenhand.sandbox.trees import MARK

_FRAME = struct.Struct(">BxxxI")
"""Before each piece of a command's output: which stream it is of, and its length."""


class RefusalError(SandboxError):
    """The engine has answered, with an error."""


class Api:
    def __init__(self, engine: Engine, folder: Path) -> None:
        self.engine, self._folder = engine, folder
        self._path, self._version = "", ""
        self._session: aiohttp.ClientSession | None = None
        self._opening = asyncio.Lock()
        self._dialling: asyncio.Task[None] | None = None

    async def call(
        self, method: str, path: str, body: Any = None, /, *, unless: Collection[int] = (), **query: str
    ) -> Any:
        """The answer's JSON. None if it has none, or its status is among `unless`."""
        # The standard library's JSON can hold an argument that is not UTF-8.
        data = None if body is None else io.BytesIO(json.dumps(body).encode())
        async with self.answer(method, path, data, seconds=calls.CALL_SECONDS, **query) as answer:
            text = await answer.read()
        if answer.status in unless:
            return None
        if answer.status >= 400:
            raise RefusalError(f"Docker refused: {_message(text)}")
        return json.loads(text) if text else None

    async def upload(self, path: str, tar: IO[bytes], /, **query: str) -> str | None:
        """Send a tar to the engine. Returns why it was refused, if it was."""

        async def chunks() -> AsyncIterator[bytes]:
            tar.seek(0)
            while chunk := tar.read(4 * CHUNK):
                yield chunk

        # An engine that refuses a large tar may hang up before all of it is sent.
        try:
            async with self.answer("PUT", path, chunks(), seconds=calls.COPY_SECONDS, **query) as answer:
                text = await answer.read()
        except SandboxError as error:
            if type(error) is SandboxError and isinstance(error.__cause__, aiohttp.ClientError):
                return str(error)
            raise
        return _message(text) if answer.status >= 400 else None

    @asynccontextmanager
    async def answer(
        self, method: str, target: str, data: Any = None, /, *, seconds: float, **query: str
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        kind = "application/x-tar" if method == "PUT" else "application/json"
        async with self._watched(seconds, target):
            session = await self._opened()
            url = f"http://docker{self._version}{target}?{urlencode(query, errors='surrogateescape')}"
            async with session.request(method, url, data=data, headers={"Content-Type": kind}) as got:
                yield got

    @asynccontextmanager
    async def attached(self, command: str, stdin: bytes) -> AsyncIterator[asyncio.StreamReader]:
        """Start a command that has been created. The connection then stops being HTTP, and carries `frames`."""
        await self._opened()
        head = f"POST {self._version}/exec/{command}/start HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\n"
        request = f"{head}Upgrade: tcp\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{{}}"
        async with self._watched(calls.CALL_SECONDS, "/exec"):
            reader, writer = await asyncio.open_unix_connection(self._path)
        try:
            async with self._watched(calls.CALL_SECONDS, "/exec"):
                writer.write(request.encode())
                status = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0].decode()
            if status.split()[1] not in ("101", "200"):
                raise RefusalError(f"Docker did not start a command: {status}")
            if stdin:
                writer.write(stdin)
                writer.write_eof()
            yield reader
        finally:
            writer.transport.abort()

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
        if self._dialling:
            self._dialling.cancel()
            await asyncio.wait([self._dialling])

    @asynccontextmanager
    async def _watched(self, seconds: float, target: str) -> AsyncIterator[None]:
        """Give a call a deadline, and raise OutageError if what failed is the engine itself."""
        try:
            async with deadline(seconds, f"Docker's call {target}"):
                yield
        except (aiohttp.ClientError, ConnectionError, FileNotFoundError, asyncio.IncompleteReadError) as error:
            await self.engine.doubt()
            raise SandboxError(f"The connection to the Docker engine was lost: {error}") from error
        except SandboxError:
            await self.engine.doubt()
            raise

    async def _opened(self) -> aiohttp.ClientSession:
        async with self._opening:
            if not self._session:
                address = await self.engine.address()
                self._path = address.removeprefix("unix://") if address.startswith("unix://") else self._listen()
                connector = aiohttp.UnixConnector(self._path, limit=0)
                self._session = aiohttp.ClientSession(
                    connector=connector, timeout=aiohttp.ClientTimeout(), skip_auto_headers=["Accept-Encoding"]
                )
            if not self._version:
                async with self._session.get("http://docker/_ping") as answer:
                    self._version = f"/v{answer.headers.get('Api-Version', '1.41')}"
        return self._session

    def _listen(self) -> str:
        listener, path = socket.socket(socket.AF_UNIX), str(self._folder / "s")
        try:
            listener.bind(path)
        except OSError as error:
            listener.close()
            raise SandboxError(f"Cannot make the socket {path}: {error}. Give TMPDIR a shorter path.") from error
        listener.listen(1024)
        listener.setblocking(False)
        self._dialling = asyncio.create_task(self._dial(listener))
        return path

    async def _dial(self, listener: socket.socket) -> None:
        with listener:
            async with asyncio.TaskGroup() as group:
                while True:
                    group.create_task(self._serve((await asyncio.get_running_loop().sock_accept(listener))[0]))

    async def _serve(self, connection: socket.socket) -> None:
        # If the CLI cannot be started, the caller sees its connection close.
        with suppress(OSError):
            with connection:
                connection.setblocking(True)
                process = await asyncio.create_subprocess_exec(
                    *(self.engine.program, "system", "dial-stdio"),
                    env={**self.engine.env, MARK: self.engine.mark},
                    stdin=connection.fileno(),
                    stdout=connection.fileno(),
                    stderr=asyncio.subprocess.DEVNULL,
                    start_new_session=True,
                )
            try:
                await process.wait()
            finally:
                calls.end(process)
                await process.wait()


async def frames(reader: asyncio.StreamReader) -> AsyncIterator[tuple[int, bytes]]:
    """Each piece of output, with 1 for stdout or 2 for stderr, until the connection ends."""
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            stream, size = _FRAME.unpack(await reader.readexactly(_FRAME.size))
            yield stream, await reader.readexactly(size)


def _message(body: bytes) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(body)["message"])
    return body[:500].decode(errors="replace").strip()
