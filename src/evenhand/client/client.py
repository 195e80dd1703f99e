"""Calling a model through the relay, in whichever protocol its provider speaks."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import aiohttp
import orjson

from evenhand.client.dialects import DIALECTS, counted
from evenhand.client.messages import PLAIN, Message, Options, Tool, Turn
from evenhand.client.nearby import RELAYS, Answer
from evenhand.records.call import Endpoint
from evenhand.records.outcome import Cause
from evenhand.records.provider import Api

__all__ = ["DIALECTS", "Client", "ModelError", "PromptTooLongError", "UnreadableReplyError"]


class ModelError(Exception):
    """The relay gave no reply. Its record says why."""


class PromptTooLongError(ModelError):
    """The request did not fit the model's context window."""


class UnreadableReplyError(Exception):
    """The provider's reply breaks its protocol, which no model can make it do."""


class Client:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def ask(self, endpoint: Endpoint, system: str | None, prompt: str) -> str:
        return (await self.reply(endpoint, system, [prompt])).text

    async def reply(
        self,
        endpoint: Endpoint,
        system: str | None,
        history: Sequence[Message],
        tools: Sequence[Tool] = (),
        options: Options = PLAIN,
    ) -> Turn:
        dialect = DIALECTS[endpoint.api]
        path = dialect.path.format(model=endpoint.model.removeprefix("models/"))
        body = dialect.body(endpoint.model, system, history, tools, options.prefix)
        if options.limit:
            body |= dialect.limit(options.limit, endpoint.limit_field)
        if options.text_only and tools:
            body |= dialect.text_only
        answer = await self._post(endpoint, path, orjson.dumps(body))
        try:
            reply = orjson.loads(answer)
            turn = dialect.read(reply, options.number or len(history))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            start = answer[:300].decode(errors="replace")
            raise UnreadableReplyError(f"The reply is not valid in the {endpoint.api} protocol: {start!r}") from error
        limit = endpoint.pinned_limit or options.limit
        # llama.cpp's Responses calls a cut reply complete.
        if limit and endpoint.api is Api.RESPONSES and counted(reply.get("usage"), "output_tokens") == limit:
            return replace(turn, cut=True)
        return turn

    async def _post(self, endpoint: Endpoint, path: str, body: bytes) -> bytes:
        # Later versions take no temperature.
        headers = {"anthropic-version": "2023-06-01"} if endpoint.api is Api.MESSAGES else {}
        while True:
            post = RELAYS.get((asyncio.get_running_loop(), endpoint.url)) or partial(self._over_socket, endpoint.url)
            reply = await post(endpoint.token, path, headers, body)
            if reply.headers.get("x-should-retry") != "true":
                break
        if "x-should-retry" in reply.headers:
            too_long = reply.headers.get("x-evenhand-fault") == Cause.CONTEXT_WINDOW
            raise (PromptTooLongError if too_long else ModelError)(
                f"HTTP {reply.status}: {reply.body[:300].decode(errors='replace')}"
            )
        return reply.body

    async def _over_socket(self, url: str, token: str, path: str, headers: Mapping[str, str], body: bytes) -> Answer:
        # The relay has the deadlines and does the retrying.
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        )
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", **headers}
        async with self._session.post(url + path, data=body, headers=headers) as reply:
            return Answer(reply.status, reply.headers, await reply.read())

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
