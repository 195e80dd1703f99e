"""OpenAI's rules. "The SDK" is openai 3.76.1, and "litellm" is 1.115.1."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from evenhand.providers.scripted.billing import ModelOutput
from evenhand.providers.scripted.protocols.openai import Chat, Embeddings, Responses
from evenhand.providers.scripted.script import Json, Reply, Request
from evenhand.providers.scripted.strict.host import (
    RejectedError,
    ScriptedHost,
    by_name,
    check_chat_results,
    seal,
    speaking,
    unknown,
    words,
)
from evenhand.records.provider import Api


class OpenAIModel(NamedTuple):
    most: int
    """Output tokens. It is also the default."""
    efforts: frozenset[str] = frozenset()
    effort: str = "none"
    """The default."""


# litellm's model table; pydantic-ai 2.85, profiles/openai.py.
_USUAL = words("none low medium high xhigh")
MODELS = {
    r"gpt-4o": OpenAIModel(16_384),
    r"gpt-4\.1": OpenAIModel(32_768),
    r"gpt-5\.\d-pro": OpenAIModel(128_000, words("medium high xhigh"), "medium"),
    r"gpt-5\.1": OpenAIModel(128_000, _USUAL - {"xhigh"}),
    r"gpt-5\.[234]": OpenAIModel(128_000, _USUAL),
    r"gpt-5\.[56]": OpenAIModel(128_000, _USUAL, "medium"),
    r"gpt-6-(sol|luna)|gpt-6\.1-terra": OpenAIModel(128_000, _USUAL | {"max"}, "medium"),
    r"": OpenAIModel(128_000, words("low medium high xhigh max"), "medium"),
}
# `deprecation_date` and `supported_endpoints` in litellm's model table, as of 2026-12-30.
_RETIRED = re.compile(r"gpt-5(-|$)|gpt-5\.[12]-codex|gpt-5\.\d-chat|gpt-4(-|$)|gpt-4\.1-nano|gpt-3|o[134](-|$)")
_RESPONSES_ONLY = re.compile(r"-(codex|pro|healthcare)\b|^gpt-daybreak")
# The SDK's completion_create_params.py and response_create_params.py. `client_metadata` is Codex's.
_SHARED = """model metadata moderation parallel_tool_calls prompt_cache_key prompt_cache_options prompt_cache_retention
    safety_identifier service_tier store stream stream_options temperature tool_choice tools top_logprobs top_p user"""
CHAT_FIELDS = words(
    f"""{_SHARED} messages audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens
    max_tokens modalities n prediction presence_penalty reasoning_effort response_format seed stop verbosity
    web_search_options"""
)
_RESPONSES_FIELDS = words(
    f"""{_SHARED} access_programs background background_options client_metadata context_management conversation image
    include input instructions max_output_tokens max_tool_calls previous_response_id prompt reasoning storage_routing
    text truncation"""
)
_LEAST_LIMIT = 16


class OpenAI(ScriptedHost):
    dialects = speaking(Responses(), Chat(), Embeddings())
    limit_field = "max_completion_tokens"

    def __init__(self) -> None:
        self._reasoned: set[str] = set()

    def admit(self, request: Request) -> Request:
        if request.api is Api.EMBEDDINGS:
            return request
        if _RETIRED.match(request.model):
            raise RejectedError(f"The model `{request.model}` has been deprecated.", 404)
        body, model, chat = request.body, by_name(request.model, MODELS), request.api is Api.CHAT
        if name := unknown(body, CHAT_FIELDS if chat else _RESPONSES_FIELDS):
            raise RejectedError(f"Unknown parameter: '{name}'.", param=name, code="unknown_parameter")
        # The SDK, on `stream_options`.
        if body.get("stream_options") and not request.stream:
            raise RejectedError("'stream_options' is only allowed when 'stream' is enabled.", param="stream_options")
        _check_reasoning(request, model)
        if chat:
            _check_chat(request, model)
        else:
            self._check_responses(request)
        # Quoted widely.
        if chat and request.limit and request.limit > model.most:
            said = f"This model supports at most {model.most} completion tokens, whereas you provided {request.limit}."
            raise RejectedError(f"max_tokens is too large: {request.limit}. {said}", param="max_tokens")
        return replace(request, limit=min(request.limit or model.most, model.most))

    def shape(self, request: Request, reply: Reply) -> Reply:
        if request.api is not Api.RESPONSES or _effort(request) == "none":
            return replace(reply, thought="")
        self._reasoned.add(str(request.number))
        return replace(reply, signature=seal(f"rs_{request.number}"))

    def failure(self, request: Request, made: ModelOutput) -> RejectedError | None:
        # Quoted widely, for a limit that reasoning used up.
        if request.api is Api.CHAT and not request.stream and made.truncated and (made.calls or not made.text):
            said = "Could not finish the message because max_tokens or model output limit was reached."
            return RejectedError(f"{said} Please try again with higher max_tokens.")
        return None

    def _check_responses(self, request: Request) -> None:
        body = request.body
        # Quoted widely.
        if request.limit and request.limit < _LEAST_LIMIT:
            said = f"integer below minimum value. Expected a value >= {_LEAST_LIMIT}, but got {request.limit} instead."
            raise RejectedError(f"Invalid 'max_output_tokens': {said}", param="max_output_tokens")
        # The SDK's StreamOptions for Responses.
        if name := unknown(body.get("stream_options") or (), ("include_obfuscation",)):
            raise RejectedError(f"Unknown parameter: 'stream_options.{name}'.", code="unknown_parameter")
        items = [] if isinstance(body["input"], str) else body["input"]
        if not (body.get("previous_response_id") or body.get("conversation")):
            _check_outputs(items)
        ids = {item.get("id") for item in items}
        for item, following in pairwise([*items, {"role": "user"}]):
            name = item.get("id") or ""
            if item.get("type") == "reasoning":
                _check_reasoning_item(item, following, stored=body.get("store") is not False)
            made = re.match(r"(?:msg|fc_call|ctc_call)_(\d+)(?:_|$)", name)
            # openai/openai-python 2561: an item that keeps its id needs the reasoning that came before it.
            if made and made[1] in self._reasoned and f"rs_{made[1]}" not in ids:
                said = f"was provided without its required 'reasoning' item: 'rs_{made[1]}'."
                raise RejectedError(f"Item '{name}' of type '{item.get('type')}' {said}", param="input")


def _asked_effort(body: Json) -> str | None:
    return body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")


def _effort(request: Request) -> str:
    return _asked_effort(request.body) or by_name(request.model, MODELS).effort


def _check_reasoning(request: Request, model: OpenAIModel) -> None:
    chat = request.api is Api.CHAT
    # litellm, responses/bridge_check.py: only Responses takes "max".
    efforts, field = (model.efforts - {"max"}, "reasoning_effort") if chat else (model.efforts, "reasoning.effort")
    # livekit/agents 7169.
    if (asked := _asked_effort(request.body)) and asked not in efforts:
        said = f"does not support '{asked}' with this model. Supported values are: {', '.join(sorted(efforts))}."
        raise RejectedError(f"Unsupported value: '{field}' {said}", param=field, code="unsupported_value")
    # pydantic-ai 2.85, profiles/openai.py; ItzCrazyKns/Vane 1173.
    for name, default in (("temperature", 1), ("top_p", 1), ("logprobs", False), ("top_logprobs", 0)):
        if request.body.get(name) not in (None, default) and _effort(request) != "none":
            raise _unsupported(name)


def _check_chat(request: Request, model: OpenAIModel) -> None:
    body, name = request.body, request.model
    if _RESPONSES_ONLY.search(name):
        said = "This model is only supported in v1/responses and not in v1/chat/completions."
        raise RejectedError(said, 404, param="model", code=None)
    # The SDK, on `max_tokens` and `stop`.
    if model.efforts and body.get("max_tokens") is not None:
        raise _unsupported("max_tokens", " Use 'max_completion_tokens' instead.")
    if body.get("stop") and name.startswith(("gpt-6.3-astra", "gpt-6-luna")):
        raise _unsupported("stop")
    # BerriAI/litellm 34569 for gpt-5.6 on; pipecat-ai/pipecat 4043 for gpt-5.4 and 5.5.
    effort = _asked_effort(body) or "none" if re.match(r"gpt-5\.[45]", name) else _effort(request)
    if request.tools and effort != "none" and not re.match(r"gpt-5\.[123]", name):
        said = f"Function tools with reasoning_effort are not supported for {name} in /v1/chat/completions."
        how = "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        raise RejectedError(f"{said} {how}", param="reasoning_effort")
    check_chat_results(body["messages"])


def _check_outputs(items: list[Json]) -> None:
    """Each call has an output, and each output a call. Quoted widely."""
    calls, outputs = (
        {item["call_id"] for item in items if item.get("type") in (f"function_{kind}", f"custom_tool_{kind}")}
        for kind in ("call", "call_output")
    )
    if calls - outputs:
        raise RejectedError(f"No tool output found for function call {min(calls - outputs)}.", param="input")
    if outputs - calls:
        raise RejectedError(f"No tool call found for function call output {min(outputs - calls)}.", param="input")


def _check_reasoning_item(item: Json, following: Json, *, stored: bool) -> None:
    name, content = item.get("id"), item.get("encrypted_content")
    # The SDK, on a reasoning item's `encrypted_content`.
    if not (content or stored):
        raise RejectedError(f"Item with id '{name}' not found. Items are not persisted when `store` is false.", 404)
    if name and content and content != seal(name):
        said = f"The encrypted content for item {name} could not be verified."
        raise RejectedError(said, code="invalid_encrypted_content")
    # openai/openai-python 2561.
    if name and (following.get("role", "assistant") != "assistant" or "output" in following):
        said = "was provided without its required following item."
        raise RejectedError(f"Item '{name}' of type 'reasoning' {said}", param="input")


def _unsupported(name: str, more: str = "") -> RejectedError:
    said = f"Unsupported parameter: '{name}' is not supported with this model.{more}"
    return RejectedError(said, param=name, code="unsupported_parameter")
