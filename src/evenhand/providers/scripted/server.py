"""The scripted provider's server: routes, its key, its bill and its faults."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from types import TracebackType
from typing import Self

import orjson
from aiohttp import web

from evenhand.providers.scripted.billing import ModelOutput, produce
from evenhand.providers.scripted.protocol import ScriptedProtocol
from evenhand.providers.scripted.quota import Quota, QuotaLeft
from evenhand.providers.scripted.script import Json, Reply, Request, Script
from evenhand.providers.scripted.strict import Strict, host_of
from evenhand.providers.scripted.strict.host import RejectedError, ScriptedHost
from evenhand.providers.scripted.window import Window
from evenhand.records.provider import Api, Provider

# Lets the caller read what came before a break, and sets how soon a stall sees that its caller has left.
_MOMENT = 0.02
_PROTOCOLS = list(ScriptedHost.dialects.values())
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


class ScriptedProvider:
    """Serves `script` on loopback, in every protocol, for as long as it is entered.

    With `strict`, it speaks only the protocols of that hosted provider, rejects what it rejects, and has its defaults.
    """

    def __init__(
        self,
        script: Script,
        *,
        key: str | None = None,
        models: Iterable[str] | None = None,
        keep: bool = True,
        window: Window | int | None = None,
        strict: Strict | None = None,
        quota: Quota | None = None,
    ) -> None:
        self.script = script
        self.requests: list[Request] = []
        """Every call to a model, refused or not. Free routes are left out."""
        self.bill = Decimal(0)
        self.bills: list[tuple[Request, Decimal]] = []
        self.peak = 0
        self.window = Window(window) if isinstance(window, int) else window
        self.overflows = 0
        """The prompts that did not fit the window, whether refused or cut."""
        self.rejected: list[tuple[Request, str]] = []
        """What the strict mode turned down, and why."""
        self.throttled = 0
        """The calls that ran into the quota."""
        self._host, self._quota = host_of(strict), quota
        self._allowances: dict[str, QuotaLeft] = {}
        self._loaded: set[str] = set()
        self._key, self._keep = key, keep
        self._models = None if models is None else list(models)
        self._arrived = self._open = 0

    async def __aenter__(self) -> Self:
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=_MOMENT)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        root = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{root}/v1"
        urls = {api: root + dialect.base_path for api, dialect in self._host.dialects.items()}
        self.provider = Provider(name="scripted", urls=urls, local=True, limit_field=self._host.limit_field)
        return self

    async def __aexit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        await self._runner.cleanup()

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        call = _call_at(http.path)
        api, model = call or (_api_of(http), None)
        if not (dialect := self._host.dialects.get(api)):
            return web.Response(status=404)
        try:
            raw = await http.content.read()
            body = orjson.loads(raw) if raw else {}
            if http.method != "POST" or not call:
                return self._free(dialect, http, body)
            request = dialect.read(http.path, model or body["model"], body, http.headers, self._arrived)
        except (*_MALFORMED, ConnectionError) as error:
            return _error(dialect, Reply(status=400, error=f"The request is not valid: {error!r}"))
        self._arrived += 1
        if self._keep:
            self.requests.append(request)
        self._open += 1
        self.peak = max(self.peak, self._open)
        try:
            return await self._answer(dialect, request, http)
        finally:
            self._open -= 1

    async def _answer(self, dialect: ScriptedProtocol, request: Request, http: web.BaseRequest) -> web.StreamResponse:
        if not self._has_key(http):
            return _error(dialect, self._host.wrong_key)
        if self._models is not None and request.model not in self._models:
            return _error(dialect, Reply(status=404, error=f"There is no model named {request.model}."))
        self._loaded.add(request.model)
        try:
            admitted = self._host.admit(request)
        except RejectedError as error:
            return self._reject(dialect, request, error)
        except _MALFORMED as error:
            return self._reject(dialect, request, RejectedError(f"The request is not valid: {error!r}"))
        allowance = self._quota and self._allowances.setdefault(request.model, QuotaLeft(self._quota))
        if allowance and (shortage := allowance.take(self._host.charge(request))):
            self.throttled += 1
            return _error(dialect, self._host.too_many(request, allowance, shortage))
        request = admitted
        if self.window:
            self.overflows += request.input_tokens >= self.window.tokens
            fitted = self.window.fitted(dialect, request)
            if isinstance(fitted, Reply):
                return _error(dialect, fitted)
            request = fitted
        scripted = self._host.under_way(request) or self.script(request)
        reply = self._host.shape(request, scripted if isinstance(scripted, Reply) else await scripted)
        made = produce(request, reply)
        if reply.status < 300 and (failure := self._host.failure(request, made)):
            return self._reject(dialect, request, failure)
        if allowance:
            if reply.status < 300:
                self._host.settle(allowance, request, made)
            reply = replace(reply, headers={**self._host.announce(allowance), **reply.headers})
        # Billed at once, so that nothing the caller does later can undo it.
        if reply.status < 300 and reply.fault != "error_in_200":
            self.bill += made.usd
            if self._keep:
                self.bills.append((request, made.usd))
        if reply.delay:
            await asyncio.sleep(reply.delay)
        if reply.status >= 300:
            return _error(dialect, reply)
        if request.stream or reply.fault:
            return await _send_in_parts(http, reply, *_parts(dialect, request, reply, made))
        return _json(dialect.whole(request, reply, made), reply)

    def _reject(self, dialect: ScriptedProtocol, request: Request, error: RejectedError) -> web.Response:
        self.rejected.append((request, str(error)))
        return _error(dialect, error.reply)

    def _free(self, dialect: ScriptedProtocol, http: web.BaseRequest, body: Json) -> web.Response:
        if not self._has_key(http):
            return _error(dialect, self._host.wrong_key)
        path, posted = http.path, http.method == "POST"
        if not posted and self.window and (report := self.window.report(path, self._models or ["m"], self._loaded)):
            return _json(report)
        if http.method == "GET" and path in (f"{one.base_path}/models" for one in _PROTOCOLS):
            return _json(dialect.model_list(self._models or []))
        if posted and (answer := dialect.free_reply(path, body)):
            return _json(answer)
        return _error(dialect, Reply(status=404, error={"message": f"There is no route {path}.", "code": 404}))

    def _has_key(self, http: web.BaseRequest) -> bool:
        return self._key is None or any(self._key in one.keys_in(http.headers, http.query) for one in _PROTOCOLS)


@lru_cache(maxsize=64)
def _call_at(path: str) -> tuple[Api, str | None] | None:
    """Return the protocol of a call to this path, and the model if the path names it. None for any other route."""
    for protocol in _PROTOCOLS:
        if match := re.fullmatch(protocol.call_path, path):
            return protocol.api, match[1] if match.groups() else None
    return None


def _api_of(http: web.BaseRequest) -> Api:
    """Return the protocol of a request that is not a call. Of two that claim it, the later in the list has it."""
    return next((one.api for one in reversed(_PROTOCOLS) if one.claims(http.path, http.headers)), Api.CHAT)


def _json(body: Json, reply: Reply | None = None) -> web.Response:
    status, headers = (reply.status, reply.headers) if reply else (200, {})
    return web.Response(status=status, body=orjson.dumps(body), headers={"Content-Type": "application/json", **headers})


def _error(dialect: ScriptedProtocol, reply: Reply) -> web.Response:
    return _json(dialect.error_body(reply.status, _error_fields(reply)), reply)


def _error_fields(reply: Reply) -> Json:
    given = {"message": reply.error} if isinstance(reply.error, str) else reply.error or {}
    return {"message": "The script asked for this error.", **given}


def _parts(dialect: ScriptedProtocol, request: Request, reply: Reply, made: ModelOutput) -> tuple[str, list[bytes]]:
    """Return the content type, and all that is written before the reply ends, breaks or stalls."""
    failing = reply.fault in ("error_in_200", "error_midstream")
    if not request.stream:
        whole = orjson.dumps(
            dialect.error(500, _error_fields(reply)) if failing else dialect.whole(request, reply, made)
        )
        cut = [whole[: whole.rfind(b'"usage') // 2]] if reply.fault == "cut" else []
        return "application/json", [whole] if failing else cut
    text, ending = dialect.stream(request, reply, made)
    if reply.fault:
        ending = [dialect.error_event(500, _error_fields(reply))] if failing else []
    return "text/event-stream", ending if reply.fault in ("drop", "error_in_200") else text + ending


async def _send_in_parts(http: web.BaseRequest, reply: Reply, kind: str, parts: list[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(status=reply.status, headers={"Content-Type": kind, **reply.headers})
    with suppress(ConnectionError):
        for index, part in enumerate(parts):
            if not index:
                await response.prepare(http)
            elif reply.chunk_delay:
                await asyncio.sleep(reply.chunk_delay)
            await response.write(part)
    if reply.fault == "cut":
        await asyncio.sleep(_MOMENT)
    while reply.fault == "stall" and http.transport and not http.transport.is_closing():
        await asyncio.sleep(_MOMENT)
    if reply.fault in ("drop", "cut") and http.transport:
        http.transport.close()
    return response
