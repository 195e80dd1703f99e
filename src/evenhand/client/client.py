"""Calling a model through the relay, in whichever protocol its provider speaks."""

from collections.abc import Sequence
from dataclasses import replace

import aiohttp
import orjson

from evenhand.client.dialects import DIALECTS, counted
from evenhand.client.messages import PLAIN, Message, Options, Tool, Turn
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
        # The relay has the deadlines and does the retrying.
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        )
        headers = {"Authorization": f"Bearer {endpoint.token}", "Content-Type": "application/json"}
        if endpoint.api is Api.MESSAGES:
            # Later versions take no temperature.
            headers["anthropic-version"] = "2023-06-01"
        while True:
            async with self._session.post(endpoint.url + path, data=body, headers=headers) as reply:
                answer = await reply.read()
            if reply.headers.get("x-should-retry") != "true":
                break
        if "x-should-retry" in reply.headers:
            too_long = reply.headers.get("x-evenhand-fault") == Cause.CONTEXT_WINDOW
            raise (PromptTooLongError if too_long else ModelError)(
                f"HTTP {reply.status}: {answer[:300].decode(errors='replace')}"
            )
        return answer

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
