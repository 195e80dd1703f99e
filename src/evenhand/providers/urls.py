"""Checking a provider's URL, and finding the way to it."""

import ipaddress
from functools import cache
from urllib.parse import urlsplit

from evenhand.records.errors import InputError

LONGEST_URL = 2000
_EXAMPLE = "such as http://localhost:8000/v1"
# People copy these from a provider's example along with the base.
_ROUTES = ("/chat/completions", "/responses", "/embeddings", "/messages")


def checked_url(given: str, option: str) -> str:
    """The URL without a closing slash or route. No message repeats it, since it may hold a key."""
    url = given.strip().rstrip("/")
    if len(url) > LONGEST_URL:
        raise InputError(f"{option} may have at most {LONGEST_URL} characters.")
    try:
        parts = urlsplit(url)
        valid = (
            parts.scheme in ("http", "https") and parts.hostname and parts.hostname.encode("idna") and parts.port != 0
        )
    except ValueError:
        valid = False
    if not valid or " " in url or not url.isprintable():
        raise InputError(f"{option} must be an http:// or https:// URL with a valid host and port, {_EXAMPLE}.")
    if "@" in parts.netloc:
        raise InputError(
            f"{option} holds credentials, which would be recorded. Put the key in an environment variable."
        )
    if "?" in url or "#" in url:
        raise InputError(f"{option} must end with the version, with no query or fragment, {_EXAMPLE}.")
    return next((url.removesuffix(route) for route in _ROUTES if parts.path.endswith(route)), url)


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    # Servers print 0.0.0.0 as their address, and calling it reaches this machine.
    return address.is_loopback or address.is_unspecified


@cache
def proxy_for(url: str) -> str | None:
    """The environment's proxy, looked up once: aiohttp's `trust_env` costs a thread hop for every call."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    return None if is_loopback(url) or proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
