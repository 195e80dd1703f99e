"""One exchange with a provider: send the request, read how it went, and give the caller its response."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

import aiohttp
import orjson
from aiohttp import web

from evenhand.ledger.accounts import CallRefusal
from evenhand.protocols import PROTOCOLS
from evenhand.protocols.chat import without_usage_event
from evenhand.protocols.common.base import ApiProtocol, ReplySummary
from evenhand.protocols.common.errors import ProviderFault, diagnose, ending_in, error_in, plainly_refused
from evenhand.protocols.common.fields import MALFORMED, Json
from evenhand.protocols.common.replies import Gatherer, events_in, opens_with_error
from evenhand.protocols.other import OTHER
from evenhand.providers.adapter import OutgoingRequest, ProviderResponse, UnsentError, blanked, once
from evenhand.providers.clouds import adapter_of
from evenhand.providers.urls import tls_context
from evenhand.records.call import ENDING, Ending, Refused
from evenhand.records.clock import awake
from evenhand.records.outcome import Cause
from evenhand.records.provider import Api, Route
from evenhand.relay.admission import IncomingRequest

MAX_REPLY_BYTES = 256 * 2**20
# A reply that keeps trickling in may take this many times the longest silence.
DEADLINE_FACTOR = 6
_REQUEST_HEADERS = (*(name for protocol in PROTOCOLS.values() for name in protocol.forwarded_headers), "user-agent")
_REPLY_HEADERS = ("Content-Type", "Retry-After", "request-id", "x-request-id", "x-generation-id")
_HIDDEN_ERROR = (
    "Ollama ended its stream early and gave no reason. It does so for a tool call that it cannot parse, and when it "
    "fails. Its log says which."
)
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
)
CONNECT_SECONDS = 30
# A call that meets a connection as the server closes it is lost, and may have been billed. llama.cpp, uvicorn and
# Node.js close an idle one after five seconds.
IDLE_SECONDS = 4
_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 404: "not_found_error"}

_REFUSAL_TYPES = {
    Refused.RUN: "spending_cap",
    Refused.UNIT: "unit_spending_cap",
    Refused.PRICE: "no_price",
    Refused.LEDGER: "ledger_error",
}


class Downstream:
    """The caller's end of a stream. Writes after the caller has left are dropped, so the reply is still read."""

    def __init__(self, request: web.BaseRequest, headers: Mapping[str, str]) -> None:
        self.response = web.StreamResponse(headers=headers)
        self._request = request
        self._gone = False
        # A caller who reads slowly must not hold up the provider, who would then get the blame.
        if request.transport:
            request.transport.set_write_buffer_limits(high=2**30)

    async def write(self, data: bytes) -> None:
        if self._gone:
            return
        try:
            if not self.response.prepared:
                await self.response.prepare(self._request)
            await self.response.write(data)
        except ConnectionError:
            self._gone = True

    def break_off(self) -> None:
        """Close the connection, so that a broken reply does not end like a whole one."""
        if self._request.transport:
            self._request.transport.close()


@dataclass(slots=True)
class Exchange:
    """One request to a provider and its reply. It is filled in as the reply arrives, so a break loses nothing."""

    protocol: ApiProtocol
    request: bytes
    streams: bool = False
    hides_usage: bool = False
    notes: Mapping[str, str] = field(default_factory=dict)
    """The relay's own headers for the caller."""
    limit: int | None = None
    """The output limit in the request."""
    held: bool = False
    """Whether a stream is passed on only once it is whole, since it may have to be withheld."""
    held_for: float = math.inf
    """The seconds after which a held stream is passed on all the same."""
    gather: Gatherer | None = None
    """Set if only the relay asked for a stream. Its caller gets the reply in one piece."""
    may_be_silent: bool = False
    """Whether only the deadline bounds the wait, because the relay could not ask for a stream."""
    hides_errors: bool = False
    """Whether the server ends a failed stream without an error, as Ollama does."""
    on_headers: Callable[[int, Mapping[str, str]], None] | None = None

    sent_at: float = field(default_factory=awake)
    first_at: float | None = None
    """When the reply began."""
    tokens_a_minute: int | None = None
    """The quota, from a provider that names it as OpenAI does."""
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    downstream: Downstream | None = None
    """Set once some of the reply has gone to the caller, after which there can be no retry."""
    events: list[Json] = field(default_factory=list)
    summary: ReplySummary = field(default_factory=ReplySummary)
    fault: ProviderFault | None = None
    unbilled: bool = False

    def recall(self, status: int | None, body: bytes) -> None:
        """Fill in a replayed reply. The record has no headers, so its type is told from its body."""
        is_events = body.lstrip()[:1] not in (b"{", b"[") and b"data:" in body[:4096]
        self.headers["Content-Type"] = "text/event-stream" if is_events else "application/json"
        self.status, self.body, self.held = status or 200, bytearray(body), True
        _read_outcome(self, {}, None, 0)


class Upstream:
    """Sends requests to providers. `silence` is how many seconds a provider may send nothing."""

    def __init__(self, silence: float) -> None:
        self._silence = silence
        self.sending = 0
        self._transport = Transport(silence)

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def send(self, exchange: Exchange, route: Route, api: Api, path: str, caller: IncomingRequest) -> None:
        """Send a caller's request on, and fill in the exchange. A stream is passed back as it arrives."""
        query = (exchange.gather and exchange.protocol.stream_query) or caller.query()
        request = OutgoingRequest(api, caller.method, path, query, forwarded(caller.headers), exchange.request)
        await self.send_own(exchange, route, request, stream_to=caller.http)

    async def send_own(
        self, exchange: Exchange, route: Route, request: OutgoingRequest, stream_to: web.BaseRequest | None = None
    ) -> None:
        """Send a request that the relay has put together, and fill in the exchange."""
        secrets: Sequence[str] = ()
        broken: Exception | None = None
        reply_headers: Mapping[str, str] = {}

        async def read(reply: ProviderResponse) -> None:
            nonlocal reply_headers, secrets
            exchange.status, reply_headers, secrets = reply.status, reply.headers, reply.secrets
            if exchange.on_headers:
                exchange.on_headers(reply.status, reply.headers)
            exchange.headers = {name: reply.headers[name] for name in _REPLY_HEADERS if name in reply.headers}
            exchange.headers.update(exchange.notes)
            if (quota := reply.headers.get("x-ratelimit-limit-tokens", "")).isdecimal():
                exchange.tokens_a_minute = int(quota[:18])
            await _receive(exchange, reply, stream_to)

        self.sending += 1
        try:
            async with asyncio.timeout(self._silence * DEADLINE_FACTOR):
                await self._transport.send(route, request, read, may_be_silent=exchange.may_be_silent)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            broken = error
        finally:
            self.sending -= 1
        _read_outcome(exchange, reply_headers, broken, self._silence)
        if exchange.gather and not (exchange.fault or exchange.summary.error):
            _gather(exchange, exchange.gather, secrets)


def forwarded(headers: Mapping[str, str]) -> dict[str, str]:
    """Return those of a caller's headers that go on to the provider."""
    return {name: headers[name] for name in _REQUEST_HEADERS if name in headers}


def _gather(exchange: Exchange, gather: Gatherer, secrets: Sequence[str]) -> None:
    """Replace a stream that only the relay asked for with the same reply in one piece."""
    if exchange.body.lstrip()[:1] == b"{":
        return
    try:
        whole = gather(exchange.events)
        exchange.events, exchange.body = [whole], bytearray(_blanked(orjson.dumps(whole), secrets, 200))
        exchange.headers["Content-Type"] = "application/json"
    except (*MALFORMED, RecursionError):
        exchange.fault = ProviderFault(
            Cause.PROVIDER, "HTTP 200, but the stream's events make no reply", transient=True
        )


def _blanked(data: bytes | bytearray, secrets: Sequence[str], status: int) -> bytes:
    """Remove the credentials. A short one, such as `ollama`, stays in a good reply, since a model may use the word."""
    for secret in secrets:
        if len(secret) >= (16 if status < 300 else 4):
            data = data.replace(secret.encode(), b"[key]")
    return bytes(data)


async def _receive(exchange: Exchange, reply: ProviderResponse, stream_to: web.BaseRequest | None) -> None:
    """Read the reply's body, and pass a stream on in whole lines once it is known not to open with an error."""
    body, passed = exchange.body, 0
    is_events = reply.content_type == "text/event-stream"
    streamed = is_events or (exchange.streams and exchange.protocol.streams_as_json)
    live = reply.status < 300 and streamed and not exchange.gather
    due = exchange.sent_at + exchange.held_for if exchange.held else None
    try:
        async for chunk in reply.chunks:
            exchange.first_at = None if exchange.gather else exchange.first_at or awake()
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise ValueError(f"the reply passed {MAX_REPLY_BYTES >> 20} MB")
            # Events go on as whole lines, so that none of what is looked for can be split.
            end = chunk.rfind(b"\n") + 1 if is_events else len(chunk)
            if not (live and end and stream_to) or (due and awake() < due):
                continue
            end += len(body) - len(chunk)
            if exchange.downstream is None:
                failed = opens_with_error(bytes(body[passed:end])) if is_events else False
                if failed is not False:
                    live, passed = not failed, end
                    continue
                exchange.downstream = Downstream(stream_to, exchange.headers)
                passed = 0
            await _pass_on(exchange, _blanked(body[passed:end], reply.secrets, reply.status))
            passed = end
        if exchange.downstream and passed < len(body):
            await _pass_on(exchange, _blanked(body[passed:], reply.secrets, reply.status))
    finally:
        if any(secret.encode() in body for secret in reply.secrets):
            exchange.body = bytearray(_blanked(body, reply.secrets, reply.status))


async def _pass_on(exchange: Exchange, lines: bytes) -> None:
    assert exchange.downstream
    if lines := without_usage_event(lines) if exchange.hides_usage else lines:
        await exchange.downstream.write(lines)


def _described(error: Exception) -> str:
    """Describe an error without the URL that aiohttp adds, which for a proxy may hold a password."""
    detail = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else error
    return f"{type(error).__name__}: {detail}"


def _stalled(exchange: Exchange, error: Exception, silence: float) -> str:
    if exchange.status is None:
        return "no reply within the call's deadline"
    if isinstance(error, aiohttp.SocketTimeoutError):
        return f"the reply stalled after {len(exchange.body):,} bytes: nothing came for {silence:g} s (--call-timeout)"
    return f"the reply had not ended after {silence * DEADLINE_FACTOR:g} s, {DEADLINE_FACTOR} times --call-timeout"


def _take_error(exchange: Exchange, status: int, error: object, headers: Mapping[str, str]) -> None:
    """Record a provider's error: as the reply's ending if it is about what the model wrote, and else as a fault."""
    summary = exchange.summary
    if not (ending := ending_in(error, exchange.request) if exchange.protocol.limit_fields else None):
        exchange.fault = diagnose(status, error, headers, exchange.request)
    elif ending is Ending.CUT_OFF:
        # The model has written up to its limit, which may be billed.
        summary.error, summary.complete, summary.truncated, exchange.unbilled = error, True, True, False
    else:
        summary.error, summary.complete, summary.ending = error, True, ending


def _read_outcome(exchange: Exchange, headers: Mapping[str, str], broken: Exception | None, silence: float) -> None:
    """Read the reply's usage and ending, and decide whether the exchange failed and may have been billed."""
    status, body = exchange.status, bytes(exchange.body)
    if status is not None and status >= 300:
        exchange.unbilled = plainly_refused(status, awake() - exchange.sent_at)
        _take_error(exchange, status, error_in(body), headers)
        return
    is_events = exchange.headers.get("Content-Type", "").startswith("text/event-stream")
    try:
        parsed = events_in(body) if is_events else orjson.loads(body)
        exchange.events = parsed if isinstance(parsed, list) else [parsed]
        exchange.summary = exchange.protocol.read(exchange.events)
    except MALFORMED:
        # Other routes may answer with sound or a picture.
        exchange.summary.complete = exchange.protocol is OTHER and not broken
    summary = exchange.summary
    exchange.protocol.amend(summary, limit=exchange.limit, stream=body if is_events and not broken else None)
    if status and summary.error:
        _take_error(exchange, status, summary.error, headers)
    elif broken and not (summary.complete and summary.usage):
        exchange.unbilled = isinstance(broken, _NEVER_SENT)
        silent = isinstance(broken, TimeoutError)
        why = _stalled(exchange, broken, silence) if silent else _described(broken)
        away = exchange.unbilled or silent
        exchange.fault = ProviderFault(Cause.PROVIDER, why, transient=True, unreachable=away, outage=away)
    elif not summary.complete and is_events and exchange.hides_errors:
        # It may be the model's own bad tool call, so it is not drawn again unasked.
        summary.ending, exchange.fault = Ending.UNKNOWN, ProviderFault(Cause.PROVIDER, _HIDDEN_ERROR)
    elif not summary.complete:
        start = body[:200].decode(errors="replace")
        exchange.fault = ProviderFault(Cause.PROVIDER, f"HTTP {status}, but no whole reply: {start!r}", transient=True)


class Transport:
    """Addresses, signs and sends a request over HTTP, and gives the reply in the protocol's own form."""

    def __init__(self, silence: float) -> None:
        self._usual = aiohttp.ClientTimeout(sock_connect=min(CONNECT_SECONDS, silence), sock_read=silence)
        self._patient = aiohttp.ClientTimeout(sock_connect=self._usual.sock_connect)
        self._pooled = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS))
        self._unpooled = _session(aiohttp.TCPConnector(limit=0, force_close=True))
        self._llama_cpp: set[str] = set()
        """These providers close the connection after a stream, though their headers promise to keep it."""

    async def aclose(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()

    async def send(
        self,
        route: Route,
        request: OutgoingRequest,
        read: Callable[[ProviderResponse], Awaitable[None]],
        *,
        may_be_silent: bool = False,
    ) -> None:
        """Send the request and `read` the response. One that cannot be sent gets an error, as if from the provider."""
        adapter = adapter_of(route.provider)
        try:
            try:
                addressed = adapter.address(route, request)
            except MALFORMED as error:
                raise UnsentError(400, f"The body is not a valid {request.api} request.") from error
            ready = await adapter.authorise(route, addressed)
        except UnsentError as unsent:
            body = PROTOCOLS[request.api].error_body(
                unsent.status, _ERROR_TYPES.get(unsent.status, "api_error"), str(unsent)
            )
            kind = "application/json"
            await read(ProviderResponse(unsent.status, {"Content-Type": kind}, kind, once(orjson.dumps(body)), ()))
            return
        session = self._unpooled if route.provider.name in self._llama_cpp else self._pooled
        try:
            async with session.request(
                request.method,
                ready.url,
                data=ready.body or None,
                headers=ready.headers,
                allow_redirects=False,
                proxy=ready.proxy,
                timeout=self._patient if may_be_silent else self._usual,
                ssl=tls_context() if ready.url.scheme == "https" else True,
            ) as reply:
                if reply.headers.get("Server") == "llama.cpp":
                    self._llama_cpp.add(route.provider.name)
                came = ProviderResponse(
                    reply.status, reply.headers, reply.content_type, reply.content.iter_any(), ready.secrets
                )
                await read(await adapter.reply(route, request, came))
        except aiohttp.ClientError as error:
            _blank_error(error, ready.secrets if ready.url.raw_query_string else ())
            raise


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def _blank_error(error: Exception, secrets: Sequence[str]) -> None:
    """Remove the credentials from one of aiohttp's errors, which may quote the URL and its query."""
    error.args = tuple(blanked(part, secrets) if isinstance(part, str) else part for part in error.args)
    if isinstance(error, OSError) and error.strerror:
        error.strerror = blanked(error.strerror, secrets)


def error_response(api: Api, status: int, kind: str, message: str, *, retry: bool = False) -> web.Response:
    """Build an error response. Its header tells SDKs whether to try again."""
    body = orjson.dumps(PROTOCOLS[api].error_body(status, kind, message))
    headers = {"x-should-retry": "true" if retry else "false"}
    return web.Response(status=status, body=body, headers=headers, content_type="application/json")


def refusal_response(api: Api, refused: CallRefusal) -> web.Response:
    """Build the response for a call that a cap, or the lack of a price, has kept back."""
    response = error_response(api, 402, _REFUSAL_TYPES[refused.kind], refused.event.detail)
    response.headers["x-evenhand-refused"] = refused.kind.value
    return response


def passed_on(api: Api, exchange: Exchange) -> web.StreamResponse:
    """Pass on the provider's answer as it came. The relay has done the retrying, so the caller is told not to."""
    if exchange.downstream:
        if exchange.fault and not exchange.summary.error:
            exchange.downstream.break_off()
        return exchange.downstream.response
    if not exchange.fault:
        hides = exchange.held and exchange.hides_usage and exchange.body.lstrip()[:1] != b"{"
        body = without_usage_event(bytes(exchange.body)) if hides else exchange.body
        summary, headers = exchange.summary, dict(exchange.headers)
        if summary.ending or summary.truncated:
            headers[ENDING] = (summary.ending or Ending.CUT_OFF).value
        if summary.error:
            headers["x-should-retry"] = "false"
        return web.Response(status=exchange.status or 200, body=body, headers=headers)
    if exchange.fault.cause is Cause.PROMPT_CUT:
        # As the server should have answered, so that an agent which can shorten its history does.
        response = error_response(api, 400, "context_length_exceeded", exchange.fault.message)
        response.headers["x-evenhand-fault"] = Cause.CONTEXT_WINDOW.value
        return response
    if exchange.status is None or (exchange.status < 400 and not exchange.summary.error):
        return error_response(api, 502, "provider_error", exchange.fault.message)
    headers = {**exchange.headers, "x-should-retry": "false", "x-evenhand-fault": exchange.fault.cause.value}
    return web.Response(status=exchange.status, body=exchange.body, headers=headers)
