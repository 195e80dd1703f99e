"""A model's context window, and asking a server what it is and what window it gives. Nothing here calls a model."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any
from urllib.parse import urlencode

import aiohttp
import orjson

from evenhand.protocols.common.fields import MALFORMED
from evenhand.providers.probe import ProbeError, fetch, models_url, new_session
from evenhand.records.provider import Route

SECONDS = 5
LARGEST_WINDOW = 100_000_000
# vLLM's name for it, OpenRouter's, Groq's, Mistral's, Anthropic's and Google's.
_IN_A_LIST = (
    *("max_model_len", "context_length", "context_window", "max_context_length"),
    *("max_input_tokens", "inputTokenLimit"),
)


class ServerKind(StrEnum):
    """The servers that Evenhand recognises."""

    LLAMA_CPP = "llama.cpp"
    VLLM = "vLLM"
    OLLAMA = "Ollama"
    LM_STUDIO = "LM Studio"
    OMLX = "oMLX"

    @property
    def cuts(self) -> bool:
        """Whether the server may silently truncate a prompt that is too long."""
        return self in (ServerKind.OLLAMA, ServerKind.LM_STUDIO)

    @property
    def how_to_raise(self) -> str:
        return _HOW_TO_RAISE[self]


_HOW_TO_RAISE = {
    ServerKind.LLAMA_CPP: "start llama-server with a larger --ctx-size, or a smaller --parallel, whose slots divide it",
    ServerKind.VLLM: "start vllm serve with a larger --max-model-len",
    ServerKind.OLLAMA: (
        "restart ollama serve with a larger OLLAMA_CONTEXT_LENGTH, or set PARAMETER num_ctx in the model's Modelfile"
    ),
    ServerKind.LM_STUDIO: "unload the model, and load it again with: lms load MODEL --context-length N",
    ServerKind.OMLX: "set a larger max_context_window in the model's settings, in oMLX's dashboard",
}
_OWNERS = {"vllm": ServerKind.VLLM, "llamacpp": ServerKind.LLAMA_CPP, "omlx": ServerKind.OMLX}


@dataclass(frozen=True, slots=True)
class ServerWindow:
    """A server's window for one model."""

    tokens: int | None = None
    server: ServerKind | None = None
    reported: int | None = None
    """What the server said, where a trial call found less."""
    tried: bool = False
    """A trial call showed what it does with a prompt that is too long."""
    refuses: bool = False
    """That call got an error."""
    counts: bool = False
    """Its token counts have proved sound, so that a prompt in doubt can be counted again."""

    @property
    def advice(self) -> str:
        return f"To raise it, {self.server.how_to_raise}." if self.server else "Only its server can raise it."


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
