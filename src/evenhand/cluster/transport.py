"""Calls and byte streams between Evenhand's processes, over Dask's RPC with mutual TLS.

Messages are pickles, as Dask's own are, so both ends must hold the session's certificate.
"""

import asyncio
import inspect
import pickle
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import distributed

from evenhand.records.errors import EvenhandError, OutageError, outage_in

CHUNK = 2**20
"""Files and streams travel in pieces of this size."""
BEAT_SECONDS = 5.0
"""How often a run's process shows that it still runs. Dask's heartbeats show that only of the worker around it."""
_CONNECT_SECONDS, _MOST_CALLS = 30, 8192
# Dask is only partly annotated.
dask: Any = distributed

Comm = Any
Handlers = Mapping[str, Callable[..., Any]]


class ConnectionLostError(EvenhandError):
    """The other end is gone."""


def _security(pem: str) -> Any:
    return dask.Security(require_encryption=True, tls_ca_file=pem, tls_worker_cert=pem, tls_worker_key=pem)


@asynccontextmanager
async def rpc_server(address: str, pem: str, calls: Handlers, streams: Handlers | None = None) -> AsyncIterator[int]:
    """Listen at `address`, and yield the port. Leaving cancels the calls that are running, and waits for their end.

    A handler in `streams` gets the connection, and the argument of `RpcClient.stream`.
    """

    async def call(request: bytes) -> bytes:
        name, args = pickle.loads(request)
        try:
            return pickle.dumps((await awaited(calls[name](*args)), None))
        except Exception as error:
            return pickle.dumps((None, _portable(error)))

    async def stream(comm: Comm, name: str, argument: object) -> None:
        try:
            with suppress(OSError):
                await (streams or {})[name](comm, argument)
        finally:
            comm.abort()

    # Dask makes a folder for each server and puts it on sys.path. This one has no use for it.
    with tempfile.TemporaryDirectory(prefix="evenhand-") as folder:
        server = dask.core.Server({"call": call, "stream": stream}, local_directory=folder, needs_workdir=False)
        sys.path.remove(server.local_directory)
    async with server:
        await server.listen(address, **_security(pem).get_listen_args("worker"))
        yield server.port


class RpcClient:
    """The calling end of `rpc_server`."""

    def __init__(self, address: str, pem: str) -> None:
        self._address, self._tls = address, _security(pem).get_connection_args("worker")
        self._pool = dask.core.ConnectionPool(_MOST_CALLS, connection_args=self._tls, timeout=_CONNECT_SECONDS)
        self.closed = False

    async def __aenter__(self) -> "RpcClient":
        await self._pool.start()
        return self

    async def __aexit__(self, *error: object) -> None:
        self.closed = True
        await self._pool.close()

    async def call(self, name: str, *args: object) -> Any:
        """Call a handler, and return or raise what it did."""
        if self.closed:
            raise ConnectionLostError("its connection closed")
        try:
            reply = await self._pool(self._address).call(request=pickle.dumps((name, args)))
        except OSError as error:
            raise ConnectionLostError("its connection closed") from error
        result, failure = pickle.loads(reply)
        if failure:
            raise failure
        return result

    async def stream(self, name: str, argument: int | str) -> Comm:
        """Open a connection to a stream's handler. The caller closes it."""
        comm = await dask.comm.connect(self._address, timeout=_CONNECT_SECONDS, **self._tls)
        await comm.write({"op": "stream", "name": name, "argument": argument, "reply": False})
        return comm


async def splice(
    comm: Comm,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    before_sending: Callable[[], Any] | None = None,
) -> None:
    """Carry a socket's bytes both ways over `comm`, until either side closes."""

    async def send() -> None:
        with suppress(OSError, EvenhandError):
            while data := await reader.read(CHUNK):
                if before_sending:
                    await before_sending()
                await comm.write(data)
            await comm.close()
        comm.abort()

    sending = asyncio.create_task(send())
    try:
        with suppress(OSError):
            while True:
                writer.write(await comm.read())
                await writer.drain()
    finally:
        sending.cancel()
        writer.close()
        comm.abort()


async def awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def _portable(error: Exception) -> EvenhandError:
    """Turn an error into one of Evenhand's. Any other class may be unknown at the other end, or hold a secret."""
    if type(error).__module__ in (EvenhandError.__module__, __name__) and isinstance(error, EvenhandError):
        return type(error)(str(error))
    if why := outage_in(error):
        return OutageError(why)
    return EvenhandError(f"{type(error).__name__}: {error}")
