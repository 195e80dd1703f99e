"""The relay's HTTP server. It issues tokens, keeps each unit's session, and turns a request into a call."""

import asyncio
import logging
import resource
import secrets
from collections.abc import Mapping
from contextlib import suppress
from types import TracebackType
from typing import Self

import aiohttp
import orjson
from aiohttp import web

from evenhand.ledger.ledger import Ledger
from evenhand.protocols import PROTOCOLS, api_in_headers, destination
from evenhand.protocols.common.base import Destination
from evenhand.protocols.common.errors import diagnose, error_in
from evenhand.protocols.common.fields import Json
from evenhand.records.call import PROBE_UNIT, RelayReply, Role
from evenhand.records.errors import InputError
from evenhand.records.key import Budgets
from evenhand.records.outcome import Cause, Event
from evenhand.records.provider import Api
from evenhand.relay.admission import (
    AdmittedRequest,
    BadRequestError,
    DirectRequest,
    FindModel,
    HttpRequest,
    IncomingRequest,
    ModelLookupPending,
    admit,
)
from evenhand.relay.call import RelayedCall
from evenhand.relay.context_guard import TokenCount
from evenhand.relay.rules import Rules
from evenhand.relay.session import Caller, UnitSession
from evenhand.relay.target import ModelTarget
from evenhand.relay.upstream import Exchange, Upstream, error_response, passed_on
from evenhand.store.evidence import Evidence

OPEN_FILES = 65_536
_log = logging.getLogger(__name__)


class Relay:
    """The proxy, which listens on loopback for as long as it is entered."""

    def __init__(self, ledger: Ledger, evidence: Evidence, rules: Rules, *, port: int = 0) -> None:
        self.ledger, self.evidence, self.rules = ledger, evidence, rules
        self.url = ""
        self.stopped: Event | None = None
        """Once set, no further call goes out."""
        self._port = port
        self._callers: dict[str, Caller] = {}
        self._sessions: dict[UnitSession, list[str]] = {}
        self._direct: set[asyncio.Task[web.StreamResponse]] = set()

    async def __aenter__(self) -> Self:
        _allow_many_sockets()
        server = web.Server(lambda http: self._handle(HttpRequest(http)), access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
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
        for task in self._direct:
            task.cancel()
        await asyncio.gather(*self._direct, return_exceptions=True)
        # A call that was cancelled has not waited for its record.
        self.evidence.flush()
        await self.upstream.aclose()

    def open(self, unit: str, try_number: int, budgets: Budgets | None) -> UnitSession:
        """Open a session for one try of a unit."""
        session = UnitSession(unit, try_number, budgets)
        self._sessions[session] = []
        return session

    def issue(
        self,
        session: UnitSession,
        role: Role,
        find: FindModel,
        token: str | None = None,
    ) -> str:
        """Return a token that names the session and the role, and opens only the models that `find` gives."""
        token = token or new_token()
        self._callers[token] = Caller(session, role, find)
        self._sessions[session].append(token)
        return token

    def close(self, session: UnitSession) -> None:
        """Close a session and revoke its tokens."""
        for token in self._sessions.pop(session):
            del self._callers[token]
        self.evidence.forget(session.unit)

    def stop(self, why: Event) -> None:
        """Send nothing more. Calls that are with a provider still settle."""
        self.stopped = self.stopped or why
        for session in self._sessions:
            for call in session.open_calls:
                call.stop_waiting()

    async def count_prompt(self, model: ModelTarget, api: Api, *turns: str) -> TokenCount:
        """Have a server count a prompt's tokens, by a call for one token that is booked and recorded as any other.

        `turns` are the user's and the model's, in turn.
        """
        protocol, target = PROTOCOLS[api], ModelTarget(model.route, model.price)
        messages = [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(turns)]
        body: Json = {"model": target.route.model, protocol.turns_field: messages}
        protocol.set_limit(body, 1, target.route.provider)
        session = self.open(PROBE_UNIT, 0, None)
        token = self.issue(session, Role.PROBE, lambda name: target)
        headers = {"Authorization": f"Bearer {token}", **protocol.required_headers}
        url, endless = f"{self.url}/v1{protocol.path}", aiohttp.ClientTimeout()
        try:
            async with aiohttp.request("POST", url, data=orjson.dumps(body), headers=headers, timeout=endless) as reply:
                answer = await reply.read()
        finally:
            self.close(session)
        if "x-should-retry" in reply.headers:
            return TokenCount(fault=diagnose(reply.status, error_in(answer), {}, b""))
        try:
            usage = protocol.read([orjson.loads(answer)]).usage
        except orjson.JSONDecodeError:
            return TokenCount()
        return TokenCount(usage.input if usage else None)

    async def post(self, path: str, headers: Mapping[str, str], body: bytes) -> RelayReply:
        """Answer a caller on the relay's own event loop, just as over its socket."""
        incoming = DirectRequest(path, headers, body)
        # A call that is with the provider outlives its caller, and is settled.
        self._direct.add(answering := asyncio.create_task(self._handle(incoming)))
        answering.add_done_callback(self._direct.discard)
        try:
            await asyncio.wait([answering])
        finally:
            incoming.gone = True
        if answering.cancelled():
            raise aiohttp.ServerDisconnectedError
        reply = answering.result()
        assert isinstance(reply, web.Response) and isinstance(reply.body, bytes | bytearray)
        return RelayReply(reply.status, reply.headers, bytes(reply.body))

    async def _handle(self, incoming: IncomingRequest) -> web.StreamResponse:
        """Answer one request: check its token and its route, and report any fault in the caller's protocol."""
        to = destination(incoming.method, incoming.path, api_in_headers(incoming.headers))
        api = to.api if to else Api.CHAT
        caller = next(filter(None, map(self._callers.get, incoming.tokens())), None)
        if caller is None or caller.role in caller.session.ended_roles:
            return error_response(
                api, 401, "authentication_error", "This is no token of Evenhand's relay, or its unit has ended."
            )
        if incoming.path == "/conversation" and caller.role is Role.AGENT and caller.session.converse and incoming.http:
            return await caller.session.converse(incoming.http)
        if to is None:
            return error_response(api, 404, "not_found_error", "The relay does not pass this route on.")
        try:
            return await self._answer(caller, to, incoming)
        except BadRequestError as rejection:
            if rejection.cause is Cause.FORBIDDEN_MODEL and caller.role is Role.AGENT:
                caller.session.refuse(Event(rejection.cause, str(rejection)))
            elif rejection.cause:
                caller.session.note_setback(caller.role, Event(rejection.cause, str(rejection)))
            return error_response(api, rejection.status, "invalid_request_error", str(rejection))
        except Exception as error:
            # A fault of the relay's must not read as the caller's crash.
            _log.exception("The relay failed on a call")
            caller.session.note(Event(Cause.INTERNAL, f"The relay failed: {type(error).__name__}"))
            return error_response(api, 500, "api_error", "The relay failed.")

    async def _answer(self, caller: Caller, to: Destination, incoming: IncomingRequest) -> web.StreamResponse:
        raw, request = await incoming.read(), None
        while request is None:
            try:
                request = admit(caller.role, caller.find, to, raw, self.rules)
            except ModelLookupPending as looking:
                try:
                    await asyncio.shield(looking.done)
                except InputError as error:
                    raise BadRequestError(404, None, str(error)) from error
        if to.free:
            return await self._pass_free(request, incoming)
        try:
            return await RelayedCall(self, caller, request, incoming).answer()
        except orjson.JSONEncodeError as error:
            # orjson reads deeper JSON than it writes.
            raise BadRequestError(400, Cause.INVALID_REQUEST, "A request may nest at most 250 levels deep.") from error

    async def _pass_free(self, request: AdmittedRequest, incoming: IncomingRequest) -> web.StreamResponse:
        """Forward a request that costs nothing, without booking or recording it."""
        exchange = Exchange(request.to.protocol, request.raw)
        await self.upstream.send(exchange, request.target.route, request.to.api, request.path, incoming)
        return passed_on(request.to.api, exchange)


def new_token() -> str:
    return f"eh-{secrets.token_urlsafe(24)}"


def _allow_many_sockets() -> None:
    """Raise the limit on open files. A call holds up to three sockets, and many systems allow only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))
