"""Reading a caller's request: its token and body, whether it may use the model that it names, and the recipe's pins."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import orjson
from aiohttp import web

from evenhand.protocols import PROTOCOLS
from evenhand.protocols.common.base import CostFactors, Destination
from evenhand.protocols.common.fields import MALFORMED, Json
from evenhand.protocols.other import OTHER
from evenhand.records.call import Role
from evenhand.records.errors import InputError
from evenhand.records.outcome import Cause
from evenhand.relay import pins
from evenhand.relay.rules import Rules
from evenhand.relay.target import ModelTarget

FindModel = Callable[[str | None], ModelTarget | None]
"""Gives the model of that name, or for None the main one, if the caller may use it. May raise ModelLookupPending."""
MAX_REQUEST_BYTES = 64 * 2**20
_KEY_HEADERS = [one.key_header for one in PROTOCOLS.values() if one.key_header]
_KEY_PARAMETERS = [one.key_parameter for one in PROTOCOLS.values() if one.key_parameter]


class ModelLookupPending(Exception):
    """The model is still being looked up. The request can be admitted once `done` is."""

    def __init__(self, done: asyncio.Future[ModelTarget]) -> None:
        super().__init__()
        self.done = done


class BadRequestError(Exception):
    """The relay rejects a request because of what its caller sent."""

    def __init__(self, status: int, cause: Cause | None, message: str) -> None:
        super().__init__(message)
        self.status, self.cause = status, cause


class HttpRequest:
    """A caller's HTTP request, before its body is read."""

    def __init__(self, http: web.BaseRequest) -> None:
        self.http, self.method, self.path = http, http.method, http.path
        self.headers: Mapping[str, str] = http.headers

    @property
    def gone(self) -> bool:
        """Whether the caller has closed the connection."""
        return (transport := self.http.transport) is None or transport.is_closing()

    def tokens(self) -> Iterable[str]:
        """Yield what stands in each place where an SDK may put its API key."""
        yield self.headers.get("Authorization", "").partition(" ")[2]
        yield from (self.headers.get(name, "") for name in _KEY_HEADERS)
        yield from (self.http.query.get(name, "") for name in _KEY_PARAMETERS)

    def query(self) -> list[tuple[str, str]]:
        """Return the query without the caller's token, to be sent on."""
        if not self.http.query_string:
            return []
        return [pair for pair in self.http.query.items() if pair[0] not in _KEY_PARAMETERS]

    async def read(self) -> bytes:
        """Read the body. Raise BadRequestError if it is too large or breaks off."""
        http = self.http
        _require_within_limit(http.content_length or 0)
        if http.headers.get("Expect", "").lower() == "100-continue" and http.transport:
            http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        chunks, size = [], 0
        try:
            while chunk := await http.content.readany():
                chunks.append(chunk)
                size += len(chunk)
                _require_within_limit(size)
        except (ConnectionError, web.RequestPayloadError) as error:
            raise BadRequestError(400, None, "The request's body broke off.") from error
        return b"".join(chunks)


class DirectRequest:
    """A request from the relay's own process, which has passed no socket. Its reply cannot be streamed."""

    http, method = None, "POST"

    def __init__(self, path: str, headers: Mapping[str, str], body: bytes) -> None:
        self.path, self.headers, self._body, self.gone = path, headers, body, False

    def tokens(self) -> Iterable[str]:
        return [self.headers["Authorization"].partition(" ")[2]]

    def query(self) -> list[tuple[str, str]]:
        return []

    async def read(self) -> bytes:
        _require_within_limit(len(self._body))
        return self._body


IncomingRequest = HttpRequest | DirectRequest


def _require_within_limit(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise BadRequestError(413, Cause.INVALID_REQUEST, f"A request may have at most {MAX_REQUEST_BYTES >> 20} MB.")


@dataclass(slots=True)
class AdmittedRequest:
    """A request that has been checked and pinned, and is ready to be booked."""

    to: Destination
    target: ModelTarget
    path: str
    body: Json
    raw: bytes
    """The body as it would go out now."""
    factors: CostFactors
    streams: bool = False
    pinned: tuple[str, ...] = ()
    """The words by which a provider's error would name what the recipe set."""
    hides_usage: bool = False
    """Whether the relay asked for a usage event that the caller does not expect."""
    pinned_fields: tuple[str, ...] = ()

    def sampler(self, body: Json) -> Json:
        """Return the sampler settings of the body as it goes out, with every field that the recipe set."""
        protocol = self.to.protocol
        fields = body | protocol.settings(body) if self.pinned_fields else {}
        return protocol.sampler(body) | {name: fields[name] for name in self.pinned_fields if name in fields}


def admit(role: Role, find: FindModel, to: Destination, raw: bytes, rules: Rules) -> AdmittedRequest:
    """Parse a request, check its model and apply the pins. Raise BadRequestError if it may not go out."""
    try:
        return _admit(role, find, to, raw, rules)
    except (*MALFORMED, orjson.JSONEncodeError) as error:
        message = f"The body is not a valid {to.api} request: {error}"
        raise BadRequestError(400, None if to.protocol is OTHER else Cause.INVALID_REQUEST, message) from error


def _admit(role: Role, find: FindModel, to: Destination, raw: bytes, rules: Rules) -> AdmittedRequest:
    body = orjson.loads(raw) if raw or not to.free else {}
    name = to.model or body.get("model")
    if not to.free and not isinstance(name, str):
        raise ValueError("it names no model, so its cost cannot be booked")
    target = _allowed(find, name)
    # OpenRouter falls back on these, and bills at their prices.
    if any(_allowed(find, other) is not target for other in body.get("models") or ()):
        raise BadRequestError(403, Cause.FORBIDDEN_MODEL, "A call may name only one model.")
    route = target.route
    if to.api not in route.provider.urls:
        message = f"The provider '{route.provider.name}' has no URL for the {to.api} protocol."
        raise BadRequestError(404, None if to.free else Cause.INVALID_REQUEST, message)

    if (to.protocol.limit(body) or 0) >= 2**63:
        raise ValueError("its output limit is too large to record")
    request = AdmittedRequest(to, target, to.path, body, raw, to.protocol.cost_factors(body, raw))
    renamed = name is not None and name != route.model
    if renamed and to.model:
        request.path = PROTOCOLS[to.api].path_with_model(to, route.model)
    elif renamed:
        body["model"] = route.model
    request.hides_usage = to.protocol.ask_for_usage(body)
    pinned = _pin(request, rules) if role is Role.AGENT and to.protocol.limit_fields else pins.AppliedPins()
    request.pinned, request.pinned_fields = tuple(pinned.words), tuple(pinned.fields)
    request.streams = to.protocol.is_streamed(request.path, body)
    uncut = route.name in rules.told_not_to_cut and not to.free and _forbid_cutting(body)
    if renamed or request.hides_usage or request.pinned or uncut:
        request.raw = orjson.dumps(body)
    if request.pinned:
        # The booking is for what goes out: a pin can change the least limit, the tier or the caching.
        request.factors = to.protocol.cost_factors(body, request.raw)
        request.factors.least_limit = max(request.factors.least_limit, pinned.least_limit)
    return request


def _forbid_cutting(body: Json) -> bool:
    """Tell OpenRouter not to shorten the prompt, unless the caller has chosen. Return whether the body changed."""
    plugins = body.get("plugins") or []
    if any(plugin.get("id") == "context-compression" for plugin in plugins):
        return False
    body["plugins"] = [*plugins, {"id": "context-compression", "enabled": False}]
    return True


def _allowed(find: FindModel, name: str | None) -> ModelTarget:
    """Return the model of that name, or raise BadRequestError if the caller may not use it."""
    try:
        target = find(name)
    except InputError as error:
        raise BadRequestError(404, None, str(error)) from error
    if target is None:
        raise BadRequestError(
            403, Cause.FORBIDDEN_MODEL, f"The model {str(name)[:200]!r} is not one that this run allows."
        )
    return target


def _pin(request: AdmittedRequest, rules: Rules) -> pins.AppliedPins:
    try:
        return pins.apply(rules, request.to.protocol, request.body, request.target.route)
    except InputError as error:
        raise BadRequestError(400, Cause.SETTING_REJECTED, str(error)) from error
