"""Fetching newer prices, and the limits in the providers' lists of models. Nothing is stored until it is checked."""

import hashlib
import re
import time
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import orjson

from evenhand.inputs.text import decode, read_bytes
from evenhand.providers.price_lists import PriceList, installed, parsed, price_lists
from evenhand.providers.price_store import (
    LARGEST_FILE,
    MOST_TOKENS,
    ModelFacts,
    ReportedModels,
    UpdatedList,
    locked,
    model_id,
)
from evenhand.providers.prices import ListedPrice
from evenhand.providers.probe import ProbeError, fetch, models_url, new_session
from evenhand.providers.urls import proxy_for
from evenhand.records.errors import InputError
from evenhand.records.provider import Provider, Route

SECONDS = 60
DEAREST = 10**9
# The providers whose lists of models have limits, by price list.
_TELLING = ("anthropic", "google", "openrouter")
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, re.error)


class PriceUpdate(NamedTuple):
    """What an update of the price list brought."""

    models: int
    new: int
    """How many of them had no entry before."""
    leads: bool
    """Whether it is newer than the installed list. If not, it serves only for the models that one lacks."""


async def update_list(source: str | None) -> PriceUpdate:
    """Fetch, check and store a price list: from a URL or a file, or else from where genai-prices publishes it."""
    from genai_prices import update_prices

    source = source or update_prices.DEFAULT_UPDATE_URL
    remote = re.match(r"(?i)https?://", source)
    # A URL may hold a token.
    name = re.sub(r"(?<=//)[^/]*@|[?#].*", "", source) if remote else source
    raw = await _download(source, name) if remote else read_bytes(Path(source), LARGEST_FILE)
    stored, fresh = _checked(raw, name)
    with locked():
        before = price_lists()
        if any(one.updated and fresh.lags(one) for one in before):
            raise InputError(
                f"{name} has fewer models than the list that is stored, so it is older or only a part, and nothing was "
                "changed. To take it all the same, first run: evenhand prices reset"
            )
        stored.write()
    new = fresh.models.difference(*(one.models for one in before))
    return PriceUpdate(len(fresh.models), len(new), leads=not fresh.lags(installed()))


async def _download(url: str, name: str) -> bytes:
    body = bytearray()
    try:
        async with new_session(SECONDS) as session, session.get(url, proxy=proxy_for(url)) as reply:
            if reply.status != 200:
                raise ProbeError(f"{name} said HTTP {reply.status}. The prices are as they were.")
            async for chunk in reply.content.iter_any():
                body += chunk
                if len(body) > LARGEST_FILE:
                    raise InputError(f"{name} is larger than the limit of {LARGEST_FILE >> 20} MiB.")
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        why = error.strerror if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        raise ProbeError(
            f"Cannot download {name} ({why}). The prices are as they were. "
            "Get the file another way and give it with --from, or run: pip install --upgrade genai-prices"
        ) from None
    return bytes(body)


def _checked(raw: bytes, name: str) -> tuple[UpdatedList, PriceList]:
    text, where = decode(raw, Path(name)), ""
    try:
        data = orjson.loads(text)
        providers = data["providers"] if isinstance(data, dict) else data
        stored = UpdatedList(
            date=date.today().isoformat(),
            sha256=hashlib.sha256(raw).hexdigest(),
            installed=installed().version,
            # Evenhand reads usage itself.
            providers=[{key: value for key, value in one.items() if key != "extractors"} for one in providers],
        )
        # What is written must read back, whatever its size and depth.
        written = stored.model_dump_json(indent=2).encode()
        if len(written) >= LARGEST_FILE:
            raise ValueError(f"it would take more than {LARGEST_FILE >> 20} MiB")
        fresh = parsed(UpdatedList.model_validate_json(written))
        for provider in fresh.providers:
            re.compile(provider.api_pattern)
            provider.find_model("no such model")
            for entry in provider.models:
                where = f" at {provider.id}/{entry.id}"
                _require_sane(ListedPrice(provider.id, entry, fresh))
    except (ImportError, *_MALFORMED) as error:
        why = " ".join(str(error).split())[:200]
        raise InputError(
            f"{name} is not a price list that genai-prices {installed().version} can read{where}: {why}. "
            "The prices are as they were. If its form is newer, run: pip install --upgrade genai-prices"
        ) from None
    if not fresh.models:
        raise InputError(f"{name} lists no model. The prices are as they were.")
    return stored, fresh


def _require_sane(price: ListedPrice) -> None:
    if price.window is not None and not 0 <= price.window <= MOST_TOKENS:
        raise ValueError("its context window is out of range")
    for rates in price.possible(MOST_TOKENS, None, time.time()):
        named = (rates.input, rates.output, rates.cache_read, rates.cache_write, rates.cache_write_long, rates.search)
        if not all(0 <= (rate or 0) <= DEAREST for rate in (*named, rates.request, *rates.media.values())):
            raise ValueError("a rate is out of range")


def reports_limits(provider: Provider) -> bool:
    return provider.price_list in _TELLING and not provider.cloud


async def update_limits(route: Route) -> int:
    """Store the limits in the provider's list of models, which is free. Returns how many models have one."""
    provider = route.provider
    url = models_url(provider)
    async with new_session(SECONDS) as session:
        body = await fetch(session, route, url)
    try:
        said = orjson.loads(body)
        listed = {model_id(one.get("id") or one["name"]): _limits(one) for one in said.get("data") or said["models"]}
    except _MALFORMED:
        raise ProbeError(f"{url} answered, but not with a list of models.") from None
    found = {name: facts for name, facts in listed.items() if facts.context_window or facts.max_output}
    with locked():
        stored = ReportedModels.read()
        stored.replacing(provider.name, stored.providers.get(provider.name, {}) | found).write()
    return len(found)


def _limits(model: dict[str, Any]) -> ModelFacts:
    said = model | {name: value for name, value in (model.get("top_provider") or {}).items() if value}

    def tokens(*names: str) -> int | None:
        return next((size for size in map(said.get, names) if type(size) is int and 0 < size <= MOST_TOKENS), None)

    # Anthropic's name for it, Google's and OpenRouter's.
    return ModelFacts(
        context_window=tokens("max_input_tokens", "inputTokenLimit", "context_length"),
        max_output=tokens("max_tokens", "outputTokenLimit", "max_completion_tokens"),
        date=date.today().isoformat(),
    )
