"""Asking a server what it is, and what context window it gives a model. Nothing here calls a model."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import aiohttp
import orjson

from evenhand.protocols.common.fields import MALFORMED
from evenhand.providers.probe import ProbeError, fetch, models_url, new_session
from evenhand.records.provider import Route
from evenhand.records.window import ServerKind, ServerWindow

SECONDS = 5
LARGEST_WINDOW = 100_000_000
# vLLM's name for it, OpenRouter's, Groq's, Mistral's, Anthropic's and Google's.
_IN_A_LIST = (
    *("max_model_len", "context_length", "context_window", "max_context_length"),
    *("max_input_tokens", "inputTokenLimit"),
)
_OWNERS = {"vllm": ServerKind.VLLM, "llamacpp": ServerKind.LLAMA_CPP, "omlx": ServerKind.OMLX}


async def reported(route: Route) -> ServerWindow:
    """Ask a server for the model's window. If it is down or unknown the offer is empty, and the run's calls say why."""
    provider = route.provider
    if provider.cloud:
        return ServerWindow()
    url = next(iter(provider.urls.values())).partition("?")[0]
    asks: dict[str, Callable[[Any, str], ServerWindow]] = {}
    if provider.price_list is None:
        root = url.removesuffix("/v1")
        asks = {
            f"{root}/api/ps": _ollama,
            f"{root}/api/v1/models": _lm_studio,
            f"{root}/api/v0/models": _older_lm_studio,
            f"{root}/props?{urlencode({'model': route.model})}": _llama_cpp,
            f"{url}/models/status": _omlx,
        }
    asks[models_url(provider)] = _listed
    async with new_session(SECONDS) as session:
        offers = await asyncio.gather(*(_ask(session, route, where, read) for where, read in asks.items()))
    # A list may give what the model was trained for, so a recognised server's own route comes first.
    known = [offer for offer in offers if offer.server]
    return next((offer for offer in known if offer.tokens), known[0] if known else offers[-1])


async def _ask(
    session: aiohttp.ClientSession, route: Route, url: str, read: Callable[[Any, str], ServerWindow]
) -> ServerWindow:
    # Only a reply's shape tells a server: LM Studio answers any route with 200.
    with suppress(ProbeError, *MALFORMED):
        return read(orjson.loads(await fetch(session, route, url)), route.model)
    return ServerWindow()


def _ollama(said: Any, model: str) -> ServerWindow:
    tagged = model if ":" in model.rpartition("/")[2] else f"{model}:latest"
    loaded = (one for one in said["models"] or () if one["name"].lower() in (model.lower(), tagged.lower()))
    return ServerWindow(_least(one.get("context_length") for one in loaded), ServerKind.OLLAMA)


def _lm_studio(said: Any, model: str) -> ServerWindow:
    instances = [(one["key"], instance) for one in said["models"] for instance in one["loaded_instances"]]
    own = [one for _, one in instances if one.get("id") == model] or [one for key, one in instances if key == model]
    return ServerWindow(_least(one["config"]["context_length"] for one in own), ServerKind.LM_STUDIO)


def _older_lm_studio(said: Any, model: str) -> ServerWindow:
    states = {one["id"]: one for one in said["data"] if one["state"] in ("loaded", "not-loaded")}
    return ServerWindow(_tokens(states[model].get("loaded_context_length")), ServerKind.LM_STUDIO)


def _llama_cpp(said: Any, model: str) -> ServerWindow:
    return ServerWindow(_tokens(said["default_generation_settings"]["n_ctx"]), ServerKind.LLAMA_CPP)


def _omlx(said: Any, model: str) -> ServerWindow:
    by_name = {name: one for one in said["models"] for name in (one["id"], one.get("model_alias"))}
    return ServerWindow(_tokens(by_name[model]["max_context_window"]), ServerKind.OMLX)


def _listed(said: Any, model: str) -> ServerWindow:
    entries = said if isinstance(said, list) else said.get("data") or said["models"]
    by_name = {(one.get("id") or one["name"]).removeprefix("models/"): one for one in entries}
    entry = by_name[model.removeprefix("models/")]
    # vLLM lists an adapter with no window of its own.
    entry = by_name.get(entry.get("parent"), entry)
    fields = (entry, entry.get("top_provider") or {})
    sizes = [*(part.get(name) for part in fields for name in _IN_A_LIST), (entry.get("meta") or {}).get("n_ctx")]
    return ServerWindow(_least(iter(sizes)), _OWNERS.get(entry.get("owned_by")))


def _least(sizes: Iterator[Any]) -> int | None:
    return min(filter(None, map(_tokens, sizes)), default=None)


def _tokens(value: Any) -> int | None:
    return value if type(value) is int and 0 < value <= LARGEST_WINDOW else None
