"""Reading and merging a request's fields, and the list of those that are known to add no cost."""

import re
from collections.abc import Mapping
from typing import Any

import orjson

from evenhand.options.extra_body import folded
from evenhand.records.price import CacheWrites

Json = dict[str, Any]
# What reading JSON of an unexpected shape can raise.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
_ESCAPED_ASCII = re.compile(rb"\\u00[3-7]")


def names(words: str) -> frozenset[str]:
    """Split words into a set."""
    return frozenset(words.split())


# A strict cap refuses any field that is not known to add no cost beyond its booking. Numbers need no listing.
# A protocol's own list adds those that are safe only because its `cost_factors` reads them.
COMMON_FIELDS = names(
    """
    model stream stream_options user metadata store safety_identifier service_tier prompt_cache_key
    prompt_cache_retention prompt_cache_options stop logit_bias logprobs tools tool_choice parallel_tool_calls
    reasoning reasoning_effort thinking verbosity moderation modalities
    """
    # OpenRouter
    """
    models provider route plugins transforms usage include_reasoning session_id trace debug cache_control
    """
    # DeepSeek, Qwen, Z.ai, Groq and Mistral
    """
    user_id enable_thinking preserve_thinking tool_stream do_sample reasoning_format safe_prompt
    """
    # vLLM
    """
    chat_template_kwargs add_generation_prompt continue_final_message add_special_tokens skip_special_tokens echo
    spaces_between_special_tokens include_stop_str_in_output ignore_eos stop_token_ids allowed_token_ids bad_words
    structured_outputs guided_json guided_regex guided_choice guided_grammar guided_decoding_backend request_id
    return_token_ids return_tokens_as_token_ids cache_salt
    """
    # llama.cpp, Ollama and LM Studio
    """
    cache_prompt samplers grammar json_schema dry_sequence_breakers timings_per_token return_progress return_tokens
    post_sampling_probs parse_tool_calls penalize_nl lora keep_alive think format options
    """
)
_REASONING = names("effort summary generate_summary context enabled exclude")


def unknown_in(fields: Mapping[str, Any], known: frozenset[str], within: str = "") -> str | None:
    """Name the first field that is not known and could switch something on."""
    return next((within + name for name, value in fields.items() if name not in known and not _inert(value)), None)


def unknown_reasoning(reasoning: Any) -> str | None:
    """Name an unknown field of `reasoning`. The `pro` mode, for one, bills several passes of the model."""
    if not isinstance(reasoning, dict):
        return None
    return unknown_in(
        reasoning, _REASONING | {"mode"} if reasoning.get("mode") == "standard" else _REASONING, "reasoning."
    )


def asks_for_images(modalities: Any) -> bool:
    """Return whether a reply may hold more than text and sound. Pictures may be billed outside the output limit."""
    kinds = modalities if isinstance(modalities, list) else [modalities]
    return any(kind and str(kind).lower() not in ("text", "audio") for kind in kinds)


def _inert(value: Any) -> bool:
    """Return whether a field with this value cannot switch anything on."""
    # An empty object is not: it is how a search is switched on with its defaults.
    if isinstance(value, dict):
        return value.get("enabled") is False or value.get("type") == "disabled"
    return not value or type(value) in (int, float)


def unescaped(body: Json, raw: bytes) -> bytes:
    """Return the body as bytes that can be searched, since JSON may spell a letter or a digit as an escape."""
    return orjson.dumps(body) if _ESCAPED_ASCII.search(raw) else raw


def merge_patch(own: Any, extra: Any, *, either_case: bool = False) -> Any:
    """Merge objects as in RFC 7386, where null removes a field. An object of another `type` replaces the old one."""
    if not isinstance(extra, dict):
        return extra
    alike = isinstance(own, dict) and extra.get("type", own.get("type")) == own.get("type")
    merged = dict(own) if alike else {}
    for name, value in extra.items():
        spelt = next((one for one in merged if either_case and folded(one) == folded(name)), name)
        before = merged.pop(spelt, None)
        if value is not None:
            merged[name] = merge_patch(before, value, either_case=either_case)
    return merged


def first_of(given: Json, *names: str) -> Any:
    """Return the value of the first of these fields that is set and not empty."""
    for name in names:
        if value := given.get(name):
            return value
    return None


def cache_writes(body: Json, raw: bytes) -> CacheWrites:
    """Return the costliest cache write that the request's marks can bring about."""
    raw = unescaped(body, raw)
    if b'"cache_control"' not in raw:
        return CacheWrites.NONE
    return CacheWrites.LONG if b'"1h"' in raw else CacheWrites.SHORT
