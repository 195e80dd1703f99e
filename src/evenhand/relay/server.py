"""The relay's server: tokens, lines, and the way from a request to a call."""

import logging
import resource
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import TracebackType
from typing import Self

import orjson
from aiohttp import web

from evenhand.ledger.ledger import Ledger
from evenhand.records.call import Role, Settled
from evenhand.records.errors import InputError
from evenhand.records.key import Budgets
from evenhand.records.outcome import Cause, Event
from evenhand.records.provider import Api
from evenhand.relay import replies
from evenhand.relay.admission import Rejection, Request, admit
from evenhand.relay.call import RelayedCall
from evenhand.relay.line import Caller, Line
from evenhand.relay.rules import Rules
from evenhand.relay.target import Target
from evenhand.relay.upstream import Exchange, Upstream
from evenhand.relay.wire import Destination, destination
from evenhand.store.evidence import Evidence

MAX_REQUEST_BYTES = 64 * 2**20
OPEN_FILES = 65_536
_log = logging.getLogger(__name__)


class Relay:
    def __init__(self, ledger: Ledger, evidence: Evidence, rules: Rules, *, port: int = 0) -> None:
        self.ledger, self.evidence, self.rules = ledger, evidence, rules
        self.url = ""
        self.stopped: Event | None = None
        """Once set, no further call goes out."""
        self.on_settled: Callable[[Role, Settled], None] = lambda role, settled: None
        self._port = port
        self._callers: dict[str, Caller] = {}
        self._lines: dict[Line, list[str]] = {}

    async def __aenter__(self) -> Self:
        _allow_many_sockets()
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=4096).start()
        except OSError as error:
            raise InputError(f"The relay cannot listen on port {self._port}: {error.strerror}.") from error
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.upstream = Upstream(self.rules.silence)
        return self

    async def __aexit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        await self._runner.cleanup()
        await self.upstream.aclose()

    def open(self, unit: str, try_number: int, budgets: Budgets | None) -> Line:
        line = Line(unit, try_number, budgets)
        self._lines[line] = []
        return line

    def issue(
        self, line: Line, role: Role, find: Callable[[str | None], Target | None], token: str | None = None
    ) -> str:
        """A token that names the line and the role, and opens only the models that `find` gives."""
        token = token or new_token()
        self._callers[token] = Caller(line, role, find)
        self._lines[line].append(token)
        return token

    def close(self, line: Line) -> None:
        for token in self._lines.pop(line):
            del self._callers[token]
        self.evidence.forget(line.unit)

    def stop(self, why: Event) -> None:
        """Send nothing more. Calls that are with a provider still settle."""
        self.stopped = self.stopped or why
        for line in self._lines:
            for call in line.open:
                call.stop_waiting()

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        to = destination(http.method, http.path, "anthropic-version" in http.headers)
        api = to.api if to else Api.CHAT
        caller = next(filter(None, map(self._callers.get, _tokens(http))), None)
        if caller is None or caller.role in caller.line.ended:
            return replies.error(
                api, 401, "authentication_error", "This is no token of Evenhand's relay, or its unit has ended."
            )
        if http.path == "/conversation" and caller.role is Role.AGENT and caller.line.converse:
            return await caller.line.converse(http)
        if to is None:
            return replies.error(api, 404, "not_found_error", "The relay does not pass this route on.")
        try:
            return await self._answer(caller, to, http)
        except Rejection as rejection:
            if rejection.cause is Cause.FORBIDDEN_MODEL and caller.role is Role.AGENT:
                caller.line.refuse(Event(rejection.cause, str(rejection)))
            elif rejection.cause:
                caller.line.set_back(caller.role, Event(rejection.cause, str(rejection)))
            return replies.error(api, rejection.status, "invalid_request_error", str(rejection))
        except Exception as error:
            # A fault of the relay's must not read as the caller's crash.
            _log.exception("The relay failed on a call")
            caller.line.note(Event(Cause.INTERNAL, f"The relay failed: {type(error).__name__}"))
            return replies.error(api, 500, "api_error", "The relay failed.")

    async def _answer(self, caller: Caller, to: Destination, http: web.BaseRequest) -> web.StreamResponse:
        request = admit(caller, to, await _read(http), self.rules)
        if to.free:
            return await self._pass_free(request, http)
        try:
            return await RelayedCall(self, caller, request, http).answer()
        except orjson.JSONEncodeError as error:
            # orjson reads deeper JSON than it writes.
            raise Rejection(400, Cause.INVALID_REQUEST, "A request may nest at most 250 levels deep.") from error

    async def _pass_free(self, request: Request, http: web.BaseRequest) -> web.StreamResponse:
        exchange = Exchange(request.to.wire, request.raw)
        await self.upstream.send(exchange, request.target.route, request.to.api, request.path, http)
        return replies.passed_on(request.to.api, exchange)


def new_token() -> str:
    return f"eh-{secrets.token_urlsafe(24)}"


def _allow_many_sockets() -> None:
    """A call holds up to three, and many systems start a process with room for 1,024 or fewer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


def _tokens(http: web.BaseRequest) -> Iterable[str]:
    """Wherever one of the SDKs puts its key."""
    yield http.headers.get("Authorization", "").partition(" ")[2]
    yield http.headers.get("x-api-key", "")
    yield http.headers.get("x-goog-api-key", "")
    yield http.query.get("key", "")


async def _read(http: web.BaseRequest) -> bytes:
    too_large = Rejection(413, Cause.INVALID_REQUEST, f"A request may have at most {MAX_REQUEST_BYTES >> 20} MB.")
    if (http.content_length or 0) > MAX_REQUEST_BYTES:
        raise too_large
    if http.headers.get("Expect", "").lower() == "100-continue" and http.transport:
        http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks, size = [], 0
    try:
        async for chunk in http.content.iter_any():
            chunks.append(chunk)
            size += len(chunk)
            if size > MAX_REQUEST_BYTES:
                raise too_large
    except (ConnectionError, web.RequestPayloadError) as error:
        raise Rejection(400, None, "The request's body broke off.") from error
    return b"".join(chunks)
