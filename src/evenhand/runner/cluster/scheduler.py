"""All that is asked of Dask: which workers there are, and to start Evenhand on one."""

import asyncio
import ipaddress
import logging
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import distributed

from evenhand.records.errors import EvenhandError, InputError
from evenhand.runner.cluster import certificates
from evenhand.runner.cluster.launch import Ticket, launch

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
        return {address: worker["nthreads"] for address, worker in found.items() if worker["status"] == "running"}

    async def require_evenhand(self, worker: str | None = None) -> None:
        """On a worker, or else on the scheduler. Both unpickle the task, which needs the same version."""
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

    async def launch(self, worker: str, ticket: Ticket) -> None:
        """Until Evenhand ends there. Tied to that worker, the task cannot be run again on another."""
        key = f"evenhand-{secrets.token_hex(8)}"
        task = self._client.submit(launch, ticket, key=key, pure=False, retries=0, workers=[worker])
        try:
            await task
        finally:
            task.release()


@asynccontextmanager
async def connected(address: str) -> AsyncIterator[Scheduler]:
    # Dask would print a traceback for what Evenhand reports in a line.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    dask: Any = distributed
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
    dask: Any = distributed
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
