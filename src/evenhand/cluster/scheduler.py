"""Connecting to Dask's scheduler, and checking that a machine has the same Evenhand."""

import asyncio
import ipaddress
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from evenhand.cluster import certificates
from evenhand.cluster.plugin import versions
from evenhand.cluster.transport import dask
from evenhand.records.errors import EvenhandError, InputError

Client = Any
_CONNECT_SECONDS, _ANSWER_SECONDS, _DIFFERENCES_SHOWN = 10, 60, 3


@asynccontextmanager
async def connected(address: str) -> AsyncIterator[Client]:
    # Dask would print a traceback for what Evenhand reports in a line.
    for name in ("distributed", "distributed.client", "tornado.general"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    security = _security()
    client = dask.Client(address, security=security, asynchronous=True, set_as_default=False, timeout=_CONNECT_SECONDS)
    try:
        try:
            await client
            # The scheduler unpickles each task, so it needs Evenhand too.
            async with asyncio.timeout(_ANSWER_SECONDS):
                await require_same_versions(client.run_on_scheduler(versions))
        except OSError as error:
            why = str(error.__cause__ or error).rpartition(">: ")[2].rstrip(".") or "no answer"
            raise InputError(
                f"Cannot connect to the Dask scheduler at {address}: {why}. "
                f"Is it running, with TLS and the certificate {security.tls_client_cert}? "
                "To run on this machine, give --cluster none."
            ) from error
        except EvenhandError as error:
            raise InputError(f"The Dask scheduler at {address} cannot be used: {error}.") from None
        yield client
    finally:
        with suppress(OSError):
            await client.close()


def own_host(client: Client) -> str:
    """Return this machine's address on the scheduler's network."""
    addresses = (client.scheduler_comm.comm.local_address, client.scheduler_info()["address"])
    own, schedulers = (urlsplit(address).hostname or "" for address in addresses)
    # The scheduler is on this machine then, and its workers may not be.
    return schedulers if ipaddress.ip_address(own).is_loopback else own


async def require_same_versions(answer: Awaitable[dict[str, str]]) -> None:
    """Compare another machine's answer to `versions` with this one's."""
    try:
        theirs = await answer
    except (ImportError, AttributeError):
        raise EvenhandError("Evenhand is not installed there, or is another version") from None
    require_same([(name, own, theirs.get(name)) for name, own in versions().items() if own != theirs.get(name)])


def require_same(differences: Sequence[tuple[str, object, object]]) -> None:
    named = [f"{name} is {theirs} there, and {ours} here" for name, ours, theirs in differences[:_DIFFERENCES_SHOWN]]
    if len(differences) > _DIFFERENCES_SHOWN:
        named.append(f"and {len(differences) - _DIFFERENCES_SHOWN} more")
    if named:
        raise EvenhandError("; ".join(named))


def _security() -> Any:
    """Use Evenhand's own certificate, or else those of Dask's configuration."""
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
