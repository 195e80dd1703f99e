"""Trying a provider's URL and key with a call that costs nothing."""

from typing import Any

import aiohttp
import orjson

from evenhand.providers.urls import proxy_for
from evenhand.records.errors import EvenhandError
from evenhand.records.provider import Api, Provider

LARGEST_LIST = 32 * 2**20


class ProbeError(EvenhandError):
    """The provider cannot be used as its row stands."""


def session_for(provider: Provider, key: str | None, seconds: float) -> aiohttp.ClientSession:
    """For the free routes of the provider's first protocol."""
    api, url = next(iter(provider.urls.items()))
    headers = {"anthropic-version": "2023-06-01"} if api is Api.MESSAGES else {}
    if key:
        headers |= {"x-goog-api-key": key} if api is Api.GEMINI else {"Authorization": f"Bearer {key}"}
        headers |= {"x-api-key": key} if api is Api.MESSAGES else {}
    proxy, timeout = None if provider.local else proxy_for(url), aiohttp.ClientTimeout(total=seconds)
    return aiohttp.ClientSession(headers=headers, timeout=timeout, proxy=proxy)


async def list_models(provider: Provider, key: str | None, seconds: float) -> list[str]:
    """The models listed at the URL of the provider's first protocol."""
    url = next(iter(provider.urls.values()))
    async with session_for(provider, key, seconds) as session:
        if provider.price_list == "openrouter":
            # Its list of models is public, and so says nothing of the key.
            await fetch(session, provider, f"{url}/key", key)
        body = await fetch(session, provider, f"{url}/models", key)
    try:
        return _names(orjson.loads(body))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ProbeError(f"{url}/models answered, but not with a list of models. Check the URL.") from error


def _names(listed: Any) -> list[str]:
    if isinstance(listed, dict):
        listed = listed["data" if "data" in listed else "models"] or []
    return [(model.get("id") or model["name"]).removeprefix("models/") for model in listed]


async def fetch(session: aiohttp.ClientSession, provider: Provider, url: str, key: str | None) -> bytes:
    body = bytearray()
    try:
        async with session.get(url, allow_redirects=False) as reply:
            async for chunk in reply.content.iter_any():
                body += chunk
                if len(body) > LARGEST_LIST:
                    raise ProbeError(f"{url} sent more than {LARGEST_LIST >> 20} MB. Check the URL.")
    except TimeoutError as error:
        raise ProbeError(f"{url} did not answer within {session.timeout.total:g} s.") from error
    except aiohttp.ClientError as error:
        advice = "Is the server running?" if provider.local else "Check the URL and the network."
        raise ProbeError(f"Cannot reach {url}: {_blanked(str(error), key)}. {advice}") from error
    if reply.status < 300:
        return bytes(body)
    said = _blanked(body.decode(errors="replace"), key)
    raise ProbeError(f"{_meaning(reply.status, said, provider, key)} {url} said HTTP {reply.status}: {said}")


def _meaning(status: int, said: str, provider: Provider, key: str | None) -> str:
    # Gemini answers a bad key with 400.
    if status in (401, 403) or (status == 400 and "api key" in said.lower()):
        if not key:
            return f"The provider wants a key. Give one with: evenhand providers edit {provider.name} --ask-key."
        return f"The key in {provider.key_env} was refused." if provider.key_env else "The stored key was refused."
    if status < 400:
        return "The URL redirects, and keys are not sent on. Give the final URL."
    if status in (404, 405):
        return "There is no list of models at this URL. It should end with the version, such as /v1."
    return "The account is out of credit." if status == 402 else "The provider failed."


def _blanked(text: str, key: str | None) -> str:
    return " ".join((text.replace(key, "[key]") if key else text)[:300].split())
