"""Asking a model one question through the relay, in whichever protocol its provider speaks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import aiohttp
import orjson

from evenhand.records.call import Endpoint
from evenhand.records.provider import Api

Json = dict[str, Any]
# Messages has no default output limit. --max-tokens replaces this one.
MESSAGES_LIMIT = 16_384


class ModelError(Exception):
    """The relay gave no reply. Its record says why."""


class _Dialect(NamedTuple):
    path: str
    request: Callable[[str, str | None, str], Json]
    text: Callable[[Json], str]


def _chat_request(model: str, system: str | None, prompt: str) -> Json:
    opening = [{"role": "system", "content": system}] if system else []
    return {"model": model, "messages": [*opening, {"role": "user", "content": prompt}]}


def _responses_request(model: str, system: str | None, prompt: str) -> Json:
    return {"model": model, "input": [{"role": "user", "content": prompt}]} | (
        {"instructions": system} if system else {}
    )


def _messages_request(model: str, system: str | None, prompt: str) -> Json:
    body = {"model": model, "max_tokens": MESSAGES_LIMIT, "messages": [{"role": "user", "content": prompt}]}
    return body | ({"system": system} if system else {})


def _gemini_request(model: str, system: str | None, prompt: str) -> Json:
    body: Json = {"contents": [{"role": "user", "parts": [{"text": prompt}]}]}
    return body | ({"systemInstruction": {"parts": [{"text": system}]}} if system else {})


def _joined(content: Any) -> str:
    """The text of a string or a list of parts, without the model's thoughts."""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or "" for part in content or () if not part.get("thought"))


def _responses_text(reply: Json) -> str:
    return "".join(_joined(item.get("content")) for item in reply["output"] if item.get("type") == "message")


def _gemini_text(reply: Json) -> str:
    return "".join(_joined((one.get("content") or {}).get("parts")) for one in reply.get("candidates", [])[:1])


DIALECTS = {
    Api.CHAT: _Dialect(
        "/v1/chat/completions", _chat_request, lambda reply: _joined(reply["choices"][0]["message"].get("content"))
    ),
    Api.RESPONSES: _Dialect("/v1/responses", _responses_request, _responses_text),
    Api.MESSAGES: _Dialect("/v1/messages", _messages_request, lambda reply: _joined(reply["content"])),
    Api.GEMINI: _Dialect("/v1beta/models/{model}:generateContent", _gemini_request, _gemini_text),
}


class Client:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def ask(self, endpoint: Endpoint, system: str | None, prompt: str) -> str:
        # The relay has the deadlines and does the retrying.
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        )
        dialect = DIALECTS[endpoint.api]
        url = endpoint.url + dialect.path.format(model=endpoint.model.removeprefix("models/"))
        body = orjson.dumps(dialect.request(endpoint.model, system, prompt))
        headers = {"Authorization": f"Bearer {endpoint.token}", "Content-Type": "application/json"}
        if endpoint.api is Api.MESSAGES:
            # Later versions take no temperature.
            headers["anthropic-version"] = "2023-06-01"
        while True:
            async with self._session.post(url, data=body, headers=headers) as reply:
                answer = await reply.read()
            if reply.headers.get("x-should-retry") != "true":
                break
        if "x-should-retry" in reply.headers:
            raise ModelError(f"HTTP {reply.status}: {answer[:300].decode(errors='replace')}")
        return dialect.text(orjson.loads(answer))

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
