"""Where a cluster's scheduler listens."""

import re
from typing import Annotated

from pydantic import BeforeValidator

USUAL_PORT = 8786
"""Dask's."""


def _address(given: object) -> str | None:
    if given is None or (text := str(given).strip().lower()) == "none":
        return None
    found = re.fullmatch(r"(?:(\w+)://)?([\w.-]{1,253}|\[[\da-f:.]{2,45}\])(?::(\d{1,5}))?/?", text, re.ASCII)
    if not found or found[2].isdigit() or not 0 < (port := int(found[3] or USUAL_PORT)) < 2**16:
        raise ValueError("give the Dask scheduler as tls://HOST:PORT, or none for this machine")
    if found[1] not in (None, "tls"):
        raise ValueError("only tls:// is authenticated and encrypted. `evenhand certificate` says how to start one")
    return f"tls://{found[2]}:{port}"


ClusterAddress = Annotated[str | None, BeforeValidator(_address)]
