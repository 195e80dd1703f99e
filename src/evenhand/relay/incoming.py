"""How a request reached the relay: over its socket, or from a caller on its own event loop."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from aiohttp import web

from evenhand.records.outcome import Cause
from evenhand.relay.admission import Rejection

MAX_REQUEST_BYTES = 64 * 2**20


class Incoming(Protocol):
    method: str
    path: str
    headers: Mapping[str, str]

    @property
    def http(self) -> web.BaseRequest | None:
        """Without it, a reply cannot be streamed, and is passed on whole."""

    @property
    def gone(self) -> bool:
        """Nobody is waiting for the reply any more."""

    def tokens(self) -> Iterable[str]: ...

    def query(self) -> list[tuple[str, str]]:
        """What of it goes on to the provider."""

    async def read(self) -> bytes: ...


class OverSocket:
    def __init__(self, http: web.BaseRequest) -> None:
        self.http, self.method, self.path = http, http.method, http.path
        self.headers: Mapping[str, str] = http.headers

    @property
    def gone(self) -> bool:
        return self.http.transport is None or self.http.transport.is_closing()

    def tokens(self) -> Iterable[str]:
        """Wherever one of the SDKs puts its key."""
        yield self.headers.get("Authorization", "").partition(" ")[2]
        yield self.headers.get("x-api-key", "")
        yield self.headers.get("x-goog-api-key", "")
        yield self.http.query.get("key", "")

    def query(self) -> list[tuple[str, str]]:
        # Gemini's callers may put their token there.
        return [pair for pair in self.http.query.items() if pair[0] != "key"] if self.http.query_string else []

    async def read(self) -> bytes:
        http = self.http
        _require_within_limit(http.content_length or 0)
        if http.headers.get("Expect", "").lower() == "100-continue" and http.transport:
            http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        chunks, size = [], 0
        try:
            async for chunk in http.content.iter_any():
                chunks.append(chunk)
                size += len(chunk)
                _require_within_limit(size)
        except (ConnectionError, web.RequestPayloadError) as error:
            raise Rejection(400, None, "The request's body broke off.") from error
        return b"".join(chunks)


class FromNearby:
    http = None

    def __init__(self, token: str, path: str, headers: Mapping[str, str], body: bytes) -> None:
        self.method, self.path, self.headers = "POST", path, headers
        self.gone = False
        self._token, self._body = token, body

    def tokens(self) -> Iterable[str]:
        return (self._token,)

    def query(self) -> list[tuple[str, str]]:
        return []

    async def read(self) -> bytes:
        _require_within_limit(len(self._body))
        return self._body


def _require_within_limit(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise Rejection(413, Cause.INVALID_REQUEST, f"A request may have at most {MAX_REQUEST_BYTES >> 20} MB.")
