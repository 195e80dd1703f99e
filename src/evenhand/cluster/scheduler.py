"""The connection to Dask's scheduler: which workers there are, and running tasks on them."""

import asyncio
import ipaddress
import logging
import os
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from evenhand.cluster import certificates
from evenhand.cluster.transport import ConnectionLostError, dask
from evenhand.records.errors import EvenhandError, InputError

CONNECT_SECONDS, ANSWER_SECONDS = 10, 60


class Scheduler:
    def __init__(self, client: Any) -> None:
        self._client = client

    @property
    def own_host(self) -> str:
        """This machine, as the scheduler's network knows it."""
        addresses = (self._client.scheduler_comm.comm.local_address, self._client.scheduler_info()["address"])
        own, schedulers = (urlsplit(address).hostname or "" for address in addresses)
        # The scheduler is on this machine then, and its workers may not be.
        return schedulers if ipaddress.ip_address(own).is_loopback else own

    async def workers(self) -> dict[str, int]:
        """The threads of each, by its address. Raises OSError if the scheduler is lost."""
        if self._client.status != "running":
            raise ConnectionError
        async with asyncio.timeout(ANSWER_SECONDS):
            found = (await self._client.scheduler.identity(n_workers=-1))["workers"]
        return {address: one["nthreads"] for address, one in found.items() if one["status"] in ("running", "paused")}

    async def require_evenhand(self, worker: str | None = None) -> None:
        """Check Evenhand's version on a worker, or else on the scheduler. Both unpickle the task, which needs ours."""
        client = self._client
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                if worker:
                    theirs = (await client.run(version, "evenhand", workers=[worker]))[worker]
                else:
                    theirs = await client.run_on_scheduler(version, "evenhand")
        except OSError:
            raise EvenhandError("it does not answer") from None
        except ImportError:
            raise EvenhandError("Evenhand is not installed there") from None
        if theirs != version("evenhand"):
            raise EvenhandError(f"Evenhand is {theirs} there, and {version('evenhand')} here")

    async def run(self, worker: str, function: Callable[..., Any], *args: object) -> Any:
        """Call a function in a worker at once, ahead of its tasks."""
        try:
            return (await self._client.run(function, *args, workers=[worker]))[worker]
        except OSError as error:
            raise ConnectionLostError("it does not answer") from error

    async def submit(self, worker: str, key: tuple[str, ...], function: Callable[..., Any], *args: object) -> Any:
        """Run a task on one worker. The dashboard groups tasks by the first part of their `key`."""
        if self._client.status != "running":
            raise ConnectionLostError("the scheduler was lost")
        future = self._client.submit(function, *args, key=(*key, secrets.token_hex(8)), workers=[worker], retries=0)
        try:
            return await future
        except (dask.KilledWorker, dask.client.FutureCancelledError, OSError) as error:
            raise ConnectionLostError("Dask gave its task up") from error
        finally:
            future.release()


@asynccontextmanager
async def connected(address: str) -> AsyncIterator[Scheduler]:
    # Dask would print a traceback for what Evenhand reports in a line.
    for name in ("distributed", "distributed.client", "tornado.general"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    security = _security()
    client = dask.Client(address, security=security, asynchronous=True, set_as_default=False, timeout=CONNECT_SECONDS)
    try:
        try:
            await client
        except OSError as error:
            why = str(error.__cause__ or error).rpartition(">: ")[2].rstrip(".")
            raise InputError(
                f"Cannot connect to the Dask scheduler at {address}: {why}. "
                f"Is it running, with TLS and the certificate {security.tls_client_cert}? "
                "To run on this machine, give --cluster none."
            ) from error
        scheduler = Scheduler(client)
        try:
            await scheduler.require_evenhand()
        except EvenhandError as error:
            raise InputError(f"The Dask scheduler at {address} cannot be used: {error}.") from None
        yield scheduler
    finally:
        with suppress(OSError):
            await client.close()


def _security() -> Any:
    """Evenhand's own certificate, or else those of Dask's configuration."""
    path = certificates.usual_path()
    if os.environ.get(certificates.VARIABLE) and not path.exists():
        raise InputError(f"{certificates.VARIABLE} names {path}, which does not exist.")
    own = {"tls_ca_file": str(path), "tls_client_cert": str(path), "tls_client_key": None} if path.exists() else {}
    security = dask.Security(require_encryption=True, **own)
    if not (security.tls_ca_file and security.tls_client_cert):
        raise InputError(
            f"A cluster needs a certificate, and there is none at {path}. Make one with `evenhand certificate`, or "
            f"set {certificates.VARIABLE} to the cluster's."
        )
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise InputError(f"{security.tls_client_cert} is no certificate with its key: {error}.") from error
    return security
