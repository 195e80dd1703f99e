"""Anthropic's rules. "The SDK" is anthropic 2.25, and "the profile" is pydantic-ai 2.85's profiles/anthropic.py."""

import re
import time
from dataclasses import replace
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from evenhand.providers.scripted.billing import ModelOutput
from evenhand.providers.scripted.protocols.anthropic import Messages
from evenhand.providers.scripted.protocols.openai import Chat
from evenhand.providers.scripted.quota import Kind, LimitHit, QuotaLeft
from evenhand.providers.scripted.script import Json, Reply, Request
from evenhand.providers.scripted.strict import thinking
from evenhand.providers.scripted.strict.host import (
    RejectedError,
    ScriptedHost,
    by_name,
    check_chat_results,
    limited,
    pause,
    speaking,
    unknown,
    words,
)
from evenhand.records.provider import Api


class ClaudeModel(NamedTuple):
    most: int
    thinking: frozenset[str]
    """The values of `thinking.type` that it takes."""
    efforts: frozenset[str] = words("low medium high xhigh max")
    thinks: bool = False
    """Without being asked to."""
    samplers: bool = False
    bound: bool = False
    """Its thinking blocks are bound to their prefix."""
    forced_tools: bool = True


# The profile; litellm 1.115.1's model table.
MODELS = {
    r"claude-haiku-4-5": ClaudeModel(64_000, words("enabled disabled"), frozenset(), samplers=True),
    r"claude-opus-4-5": ClaudeModel(64_000, words("enabled disabled"), words("low medium high"), samplers=True),
    r"claude-\w+-4-6": ClaudeModel(
        128_000, words("enabled adaptive disabled"), words("low medium high max"), samplers=True
    ),
    r"claude-opus-4-[78]": ClaudeModel(128_000, words("adaptive disabled")),
    r"claude-(opus|sonnet)-5$": ClaudeModel(128_000, words("adaptive disabled"), thinks=True),
    r"claude-(fable|mythos)-5$": ClaudeModel(128_000, words("adaptive"), thinks=True),
    r"claude-haiku-5-5": ClaudeModel(128_000, words("adaptive disabled"), thinks=True, bound=True),
    r"claude-sonnet-5-5": ClaudeModel(
        128_000, words("adaptive between_tools"), thinks=True, bound=True, forced_tools=False
    ),
    r"": ClaudeModel(128_000, words("adaptive"), thinks=True, bound=True, forced_tools=False),
}
_RETIRED = re.compile(r"claude-3|claude-sonnet-4-5|claude-(opus|sonnet)-4(-[01]|-2025|$)")
# The SDK's message_create_params.py, and the one under beta/. Samplers are those of the older API version.
_SAMPLERS = ("temperature", "top_p", "top_k")
_FIELDS = words(
    """model max_tokens messages cache_control container diagnostics inference_geo metadata output_config service_tier
    speed stop_sequences stream system thinking tool_choice tools temperature top_p top_k"""
)
_BETA_FIELDS = _FIELDS | words(
    """billing_policy compaction context_management fallback_credit_token fallbacks mcp_servers output_format
    resumption server_timeout_minutes thread"""
)
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
# What the SDK expects to take ten minutes, after which it insists on a stream (_calculate_nonstreaming_timeout).
LONGEST_UNSTREAMED = 21_333
_MOST_CACHE_MARKS = 4
_NAMES = {"requests": "requests", "tokens": "input-tokens", "output_tokens": "output-tokens"}


class Anthropic(ScriptedHost):
    dialects = speaking(Messages(), Chat())

    def admit(self, request: Request) -> Request:
        model = by_name(request.model, MODELS)
        if _RETIRED.match(request.model):
            raise RejectedError(f"model: {request.model}", 404)
        # Quoted widely.
        if request.limit and request.limit > model.most:
            said = f"which is the maximum allowed number of output tokens for {request.model}"
            raise RejectedError(f"max_tokens: {request.limit} > {model.most}, {said}")
        if request.api is Api.CHAT:
            check_chat_results(request.body["messages"])
            return limited(request, model.most)
        if "anthropic-version" not in request.headers:
            raise RejectedError("anthropic-version: header is required")
        if name := unknown(request.body, _BETA_FIELDS if request.headers.get("anthropic-beta") else _FIELDS):
            raise RejectedError(f"{name}: Extra inputs are not permitted")
        _check_samplers(request, model)
        check_messages(request, model)
        return request

    def shape(self, request: Request, reply: Reply) -> Reply:
        if request.api is Api.MESSAGES and thinks(request.body, by_name(request.model, MODELS)):
            return replace(reply, signature=thinking.sign(request.body, reply.thought))
        return replace(reply, thought="")

    def failure(self, request: Request, made: ModelOutput) -> RejectedError | None:
        if not request.stream and made.output > LONGEST_UNSTREAMED:
            return RejectedError("The request timed out. Use streaming for long requests.", 504)
        return None

    # The quota is that of platform.claude.com/docs/en/api/rate-limits: `max_tokens` and cache reads do not count.

    def charge(self, request: Request) -> dict[Kind, int]:
        return {"requests": 1, "tokens": request.input_tokens, "output_tokens": 1}

    def settle(self, allowance: QuotaLeft, request: Request, made: ModelOutput) -> None:
        allowance.add("tokens", made.input - made.cache_read - request.input_tokens)
        allowance.add("output_tokens", made.output - 1)

    def announce(self, allowance: QuotaLeft) -> dict[str, str]:
        told = {
            _NAMES[kind]: (bucket.size, bucket.left if kind == "requests" else round(bucket.left, -3), bucket.full_in)
            for kind, bucket in allowance.buckets.items()
        }
        if tokens := [one for name, one in told.items() if name != "requests"]:
            sizes, lefts, waits = zip(*tokens, strict=True)
            told["tokens"] = sum(sizes), sum(lefts), max(waits)
        headers: dict[str, str] = {}
        for name, (size, left, wait) in told.items():
            full = datetime.fromtimestamp(time.time() + wait, UTC).replace(tzinfo=None)
            reset = full.isoformat(timespec="seconds" if allowance.minute >= 60 else "milliseconds")
            values = {"limit": str(size), "remaining": str(left), "reset": f"{reset}Z"}
            headers |= {f"anthropic-ratelimit-{name}-{what}": value for what, value in values.items()}
        return headers

    def too_many(self, request: Request, allowance: QuotaLeft, short: LimitHit) -> Reply:
        what = f"{short.limit:,} {_NAMES[short.kind].replace('-', ' ')} per minute"
        headers = {**self.announce(allowance), "retry-after": pause(allowance, short.wait)}
        return Reply(status=429, error=f"This request would exceed your rate limit of {what}.", headers=headers)


def thinks(body: Json, model: ClaudeModel) -> bool:
    kind = (body.get("thinking") or {}).get("type")
    return kind in ("enabled", "adaptive") if kind else model.thinks


def check_messages(request: Request, model: ClaudeModel) -> None:
    body = request.body
    settings, forced = body.get("thinking") or {}, (body.get("tool_choice") or {}).get("type") in ("any", "tool")
    kind, effort = settings.get("type"), (body.get("output_config") or {}).get("effort")
    # The profile.
    if kind and kind not in model.thinking:
        raise RejectedError(f'"thinking.type.{kind}" is not supported for this model.')
    if effort and effort not in model.efforts:
        raise RejectedError(f"output_config.effort: This model does not support effort level '{effort}'.")
    if forced and (kind == "enabled" or not model.forced_tools):
        raise RejectedError('tool_choice: type "tool" and "any" are not supported with this model and its thinking.')
    # The SDK's ThinkingConfigEnabledParam.
    if kind == "enabled" and settings["budget_tokens"] < 1024:
        raise RejectedError("thinking.enabled.budget_tokens: Input should be greater than or equal to 1024")
    if kind == "enabled" and settings["budget_tokens"] >= body["max_tokens"]:
        raise RejectedError("`max_tokens` must be greater than `thinking.budget_tokens`.")
    # The SDK, on `messages`; `supports_assistant_prefill` in litellm's table.
    if body["messages"][-1]["role"] == "assistant" and "adaptive" in model.thinking:
        raise RejectedError("This model does not support assistant message prefill.")
    # anomalyco/opencode 48637.
    if "block_binding" in settings and _BINDING_BETA not in request.headers.get("anthropic-beta", ""):
        raise RejectedError("thinking.block_binding: Extra inputs are not permitted")
    _check_blocks(body)
    drops = (settings.get("block_binding") or {}).get("prefix_mismatch_behavior") == "drop_block"
    thinking.check(body, bound=model.bound and not drops)


def _check_samplers(request: Request, model: ClaudeModel) -> None:
    given = {name: request.body[name] for name in _SAMPLERS if request.body.get(name) is not None}
    # inspect-ai 0.3.298, _providers/anthropic.py.
    if given and request.headers["anthropic-version"] >= "2026-10-21":
        raise RejectedError(f"{min(given)}: Extra inputs are not permitted")
    # The profile.
    if given and not model.samplers and given != {"temperature": 1}:
        raise RejectedError(f"`{min(given)}` is deprecated for this model.")
    if "temperature" in given and "top_p" in given:
        raise RejectedError("`temperature` and `top_p` cannot both be specified for this model.")
    changed = given.get("temperature", 1) != 1 or given.get("top_p", 1) < 0.95 or "top_k" in given
    if changed and thinks(request.body, model):
        raise RejectedError(f"`{min(given)}` may not have that value when thinking is enabled.")


def _check_blocks(body: Json) -> None:
    """The errors that litellm 1.115.1 works around, in llms/anthropic/ and anthropic_cache_control_hook.py."""
    for at, message in enumerate(body["messages"][:-1]):
        if not message["content"] and message["role"] != "system":
            raise RejectedError(f"messages.{at}: all messages must have non-empty content")
    blocks = list(thinking.blocks_of(body["messages"]))
    if any(block.content["type"] == "text" and not block.content["text"].strip() for block in blocks):
        raise RejectedError("messages: text content blocks must be non-empty")
    system = [] if isinstance(body.get("system"), str) else body.get("system") or []
    markable = [body, *system, *(body.get("tools") or ()), *(block.content for block in blocks)]
    if (marks := sum(bool(one.get("cache_control")) for one in markable)) > _MOST_CACHE_MARKS:
        raise RejectedError(f"A maximum of 4 blocks with cache_control may be provided. Found {marks}.")
    waiting: set[str] = set()
    for _, turn in groupby(blocks, lambda block: block.role):
        contents = [block.content for block in turn]
        answered = {one["tool_use_id"] for one in contents if one["type"] == "tool_result"}
        if answered - waiting:
            raise RejectedError(f"unexpected `tool_use_id` found in `tool_result` blocks: {min(answered - waiting)}")
        if waiting - answered:
            said = "`tool_use` ids were found without `tool_result` blocks immediately after"
            raise RejectedError(f"{said}: {min(waiting - answered)}")
        waiting = {one["id"] for one in contents if one["type"] == "tool_use"}
