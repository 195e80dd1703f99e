"""What stands before every route, since the server can start commands and spend money."""

import hmac
import ipaddress
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

import orjson
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evenhand.records.errors import InputError

TOKEN_VARIABLE, SHORTEST_TOKEN = "EVENHAND_TOKEN", 24
COOKIE, SESSION_SECONDS = "evenhand_session", 14 * 86_400
MAX_BODY, MAX_DEPTH = 2**20, 8
_OPEN = ("/login", "/api/v1/session")
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Door:
    """Who may come in, and by which names."""

    host: str = "127.0.0.1"
    names: Sequence[str] = ()
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        make = "python3 -c 'import secrets; print(secrets.token_urlsafe())' makes one."
        if self.token is None and (self.names or not _is_loopback(self.host)):
            raise InputError(
                f"Whoever reaches the server can run commands and spend money, so beyond loopback it needs a token "
                f"in {TOKEN_VARIABLE}. {make}"
            )
        word = self.token
        if word is not None and not (len(word) >= SHORTEST_TOKEN and word.isascii() and word.split() == [word]):
            raise InputError(f"{TOKEN_VARIABLE} must be one word of {SHORTEST_TOKEN} or more ASCII characters. {make}")
        if odd := [name for name in self.names if _hostname(name) != name.lower()]:
            raise InputError(f"--allow-host takes a name alone, such as bench.example.org, and not {odd[0]!r}.")

    def answers_to(self, host: str) -> bool:
        """Another site can point a name of its own at this machine, but cannot own an address."""
        name = _hostname(host)
        known = (self.host.lower(), *map(str.lower, self.names))
        return _is_loopback(name) or name in known or (self.token is not None and _address(name) is not None)

    def is_token(self, given: str) -> bool:
        return self.token is not None and hmac.compare_digest(given.encode(), self.token.encode())

    def session(self, until: int | None = None) -> str:
        """A cookie that lapses, and from which the token cannot be had."""
        until = int(time.time()) + SESSION_SECONDS if until is None else until
        return f"{until}.{hmac.digest((self.token or '').encode(), str(until).encode(), 'sha256').hex()}"

    def admits(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if self.token is None or (scheme.lower() == "bearer" and self.is_token(given.strip())):
            return True
        cookie = request.cookies.get(COOKIE, "")
        until = cookie.partition(".")[0][:12]
        current = until.isdecimal() and int(until) > time.time()
        return current and hmac.compare_digest(cookie.encode(), self.session(int(until)).encode())


class Guard:
    def __init__(self, app: ASGIApp, door: Door) -> None:
        self._app, self._door = app, door

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        async def receiving() -> Message:
            return unread.pop() if unread else await receive()

        request = Request(scope, receive)
        try:
            found = self._refusal(request) or await _body(request)
        except ClientDisconnect:
            return None
        if isinstance(found, Response):
            return await found(scope, receive, sending)
        unread = [{"type": "http.request", "body": found}]
        return await self._app(scope, receiving, sending)

    def _refusal(self, request: Request) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        host, reads = headers.get("host", ""), request.method in ("GET", "HEAD")
        if not self._door.answers_to(host):
            return _no(403, "This server does not answer to that name. Start it with --allow-host NAME.")
        followed_a_link = reads and headers.get("sec-fetch-mode") == "navigate"
        foreign = headers.get("sec-fetch-site", "none") not in ("same-origin", "none") and not followed_a_link
        if foreign or headers.get("origin", f"//{host}").partition("//")[2].lower() != host.lower():
            return _no(403, "A request from another site is refused.")
        if path in _OPEN or path.startswith("/static/") or self._door.admits(request):
            return None
        if reads and "text/html" in headers.get("accept", ""):
            back = f"{quote(path)}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")
            return RedirectResponse(f"/login?next={quote(back, safe='')}", 303)
        return _no(401, "Give the server's token, as Authorization: Bearer TOKEN.", {"www-authenticate": "Bearer"})


async def _body(request: Request) -> bytes | Response:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_BODY:
            return _no(413, f"A request may have at most {MAX_BODY >> 20} MiB.")
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if not body or kind == "application/octet-stream":
        return bytes(body)
    # No page of another site can send these types without asking first, and asking is never answered.
    if kind != "application/json":
        return _no(415, "Send JSON with Content-Type: application/json, and a file as application/octet-stream.")
    try:
        level = [orjson.loads(body)]
    except orjson.JSONDecodeError as error:
        return _no(422, f"The request is not valid JSON: {error}.")
    for _ in range(MAX_DEPTH):
        inner = (one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list))
        level = [part for parts in inner for part in parts]
    return _no(422, f"A request may be nested {MAX_DEPTH} deep at most.") if level else bytes(body)


def _no(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status, headers)


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost"
