"""Anthropic Messages."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import orjson

from evenhand.protocols.common.base import (
    EFFORT_WORDS,
    LEAST_LIMIT,
    TOOL_FRAMING,
    ConversationProtocol,
    CostFactors,
    ReplySummary,
    SdkVariables,
    reported_usd,
    required_count,
    router_tool,
    text_or_none,
    token_count,
)
from evenhand.protocols.common.dialect import Dialect, joined_text, non_empty, read_tool_call, sum_counts
from evenhand.protocols.common.fields import COMMON_FIELDS, MALFORMED, Json, cache_writes, names, unescaped
from evenhand.protocols.common.replies import latest_fields, merge_deltas, without_field
from evenhand.protocols.common.turns import Message, ToolResult, ToolSpec, Turn, UserTurn
from evenhand.records.call import Usage
from evenhand.records.provider import Api, Provider

BUILT_IN_TOOL = 8192
_CALLER_RUNS = ("bash_", "text_editor_", "memory_", "computer_", "browser_")
FIRST_VERSION = "2023-06-01"
_CACHED = {"cache_control": {"type": "ephemeral"}}


class MessagesDialect(Dialect):
    """Writes and reads conversations in Messages."""

    path = "/v1/messages"
    text_only: ClassVar[Json] = {"tool_choice": {"type": "none"}}

    def without_bound_reasoning(self, turn: Turn) -> Turn:
        kept = [block for block in turn.verbatim[0]["content"] if "thinking" not in block.get("type", "")]
        return replace(turn, verbatim=[{"role": "assistant", "content": kept}])

    def model_turn(self, text: str) -> Turn:
        return Turn(text, (), [{"role": "assistant", "content": [{"type": "text", "text": text}]}])

    def user_with_pictures(self, turn: UserTurn) -> Json:
        sources = (
            {"type": "base64", "media_type": one.media_type, "data": one.encoded}
            if one.encoded
            else {"type": "url", "url": one.url}
            for one in turn.pictures
        )
        images = [{"type": "image", "source": source} for source in sources]
        return {"role": "user", "content": [*images, {"type": "text", "text": turn.text}]}

    def argument_holders(self, verbatim: Sequence[Json]) -> list[tuple[Json, str]]:
        return [(block, "input") for turn in verbatim for block in turn["content"] if block.get("type") == "tool_use"]

    def limit(self, tokens: int, chat_field: str) -> Json:
        return {"max_tokens": tokens}

    def results(self, results: list[ToolResult]) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": one.call.id, "content": one.text, "is_error": one.failed}
            for one in results
        ]
        return [{"role": "user", "content": blocks}]

    def body(
        self, model: str, system: str | None, history: Sequence[Message], tools: Sequence[ToolSpec], prefix: str = ""
    ) -> Json:
        # A write to the cache costs extra, so a lone question makes none.
        turns = with_cache_marks(self.turns(history), prefix) if tools else self.turns(history)
        declared = [{"name": name, "description": about, "input_schema": schema} for name, about, schema in tools]
        return non_empty(model=model, messages=turns, system=system, tools=declared)

    def read(self, reply: Json, number: int) -> Turn:
        content = reply.get("content") or []
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        calls = [read_tool_call(block["id"], block, "input") for block in content if block.get("type") == "tool_use"]
        # Anthropic sends blank text that it does not take back.
        kept = [block for block in content if block.get("type") != "text" or joined_text([block]).strip()]
        inputs = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        return Turn(
            joined_text(content),
            calls,
            [{"role": "assistant", "content": kept}],
            cut=reply.get("stop_reason") == "model_context_window_exceeded",
            prompt_tokens=sum_counts(reply.get("usage"), *inputs),
        )


class MessagesProtocol(ConversationProtocol):
    """Anthropic's /messages."""

    api = Api.MESSAGES
    dialect = MessagesDialect()
    path = path_prefix = "/messages"
    free_posts = ("/messages/count_tokens",)
    blocked_paths = ("/messages$",)
    lists_models_in_pages = served_locally = True
    # Later versions take no temperature.
    required_headers: ClassVar[Mapping[str, str]] = {"anthropic-version": FIRST_VERSION}
    forwarded_headers = ("anthropic-version", "anthropic-beta")
    key_header = "x-api-key"
    sdk_variables = SdkVariables("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")
    sdk_base_path = ""
    turns_field = "messages"
    limit_fields = ("max_tokens",)
    known_fields = COMMON_FIELDS | names(
        """messages system stop_sequences output_config output_format context_management speed inference_geo thread
        resumption diagnostics billing_policy fallback_credit_token"""
    )
    media_marks = (b'"source":{',)
    requires_limit = True
    may_charge_limits = False
    count_path = "/messages/count_tokens"
    countable_fields = names("messages system tools tool_choice thinking output_config context_management")

    def sampler(self, body: Json) -> Json:
        # The rest of output_config is a schema, which is no setting.
        config = body.get("output_config")
        effort = config.get("effort") if isinstance(config, dict) else None
        return super().sampler(body) | ({"output_config": {"effort": effort}} if effort else {})

    def pin_effort(self, body: Json, effort: str, provider: Provider) -> tuple[str, ...]:
        config = {name: value for name, value in (body.pop("output_config", None) or {}).items() if name != "effort"}
        if effort == "none":
            body["thinking"] = {"type": "disabled"}
        else:
            config["effort"] = effort
            # Some models think at no level unless asked to. A call that forces a tool cannot be asked.
            if (body.get("tool_choice") or {}).get("type") not in ("any", "tool"):
                shown = {name: value for name, value in (body.get("thinking") or {}).items() if name == "display"}
                body["thinking"] = {"type": "adaptive", **shown}
        if config:
            body["output_config"] = config
        return (*EFFORT_WORDS, "thinking.type", "adaptive")

    def thinking_budget(self, budget: int, provider: Provider) -> tuple[str, Any] | None:
        # These servers ignore Anthropic's field.
        if provider.name.startswith(("vllm", "ollama", "lmstudio", "omlx")):
            return super().thinking_budget(budget, provider)
        return claude_thinking(budget, provider)

    def key_headers(self, key: str) -> dict[str, str]:
        # Anthropic takes either; the servers that imitate it take one or the other.
        return super().key_headers(key) | {"x-api-key": key}

    def error_body(self, status: int, kind: str, message: str) -> Json:
        return {"type": "error", "error": {"type": kind, "message": message}}

    def cost_factors(self, body: Json, raw: bytes) -> CostFactors:
        tools = [*(body.get("tools") or ()), *_added_tools(body, raw)]
        kinds = [tool["type"] for tool in tools if tool.get("type") not in (None, "custom")]
        edits = [str(edit.get("type")) for edit in (body.get("context_management") or {}).get("edits") or ()]
        unbounded = [
            *(kind for kind in kinds if not kind.startswith(_CALLER_RUNS)),
            *(edit for edit in edits if not edit.startswith("clear_")),
            *(name for name in ("mcp_servers", "container", "fallbacks", "compaction") if body.get(name)),
        ]
        framed = tools or body.get("output_config")
        return CostFactors(
            least_limit=max(LEAST_LIMIT, token_count((body.get("thinking") or {}).get("budget_tokens")) + 1),
            tier=text_or_none(body.get("speed")) or "standard",
            writes=cache_writes(body, raw),
            # Unless the request says otherwise, the workspace's own setting decides.
            us_only=body.get("inference_geo") != "global",
            hidden_tokens=TOOL_FRAMING + BUILT_IN_TOOL * len(kinds) if framed else 0,
            provider_tool=unbounded[0] if unbounded else router_tool(body),
            continues=text_or_none((body.get("thread") or {}).get("previous_message_id")),
            stored_input=bool((body.get("resumption") or {}).get("token")),
        )

    def read(self, events: list[Json]) -> ReplySummary:
        summary = ReplySummary()
        usage: Json = {}
        final = False
        for event in events:
            kind = event.get("type")
            summary.error = event.get("error") or summary.error
            if kind in ("content_block_delta", "content_block_start", "content_block_stop", "ping"):
                continue
            message = event.get("message") or event
            summary.id = text_or_none(message.get("id")) or summary.id
            summary.served = text_or_none(message.get("model")) or summary.served
            # A stream's counts are running totals: later ones replace earlier ones.
            usage.update({name: value for name, value in (message.get("usage") or {}).items() if value is not None})
            # The count of output that opens a stream is not the reply's.
            final |= kind != "message_start" and (message.get("usage") or {}).get("output_tokens") is not None
            reason = (event.get("delta") or event).get("stop_reason")
            summary.complete |= bool(reason) or kind == "message_stop" or "content" in event
            summary.end(reason)
        if summary.complete and final:
            with suppress(*MALFORMED):
                summary.reported_usd = reported_usd(usage)
                summary.usage = _read_usage(usage)
        return summary

    def has_uncounted_input(self, body: Json, factors: CostFactors) -> bool:
        return bool(factors.continues or factors.stored_input)

    def gather(self, events: list[Json]) -> Json:
        reply: Json = {}
        blocks: dict[Any, list[Json]] = {}
        for event in events:
            if "content" in event:
                return event
            if "content_block" in event:
                blocks[event.get("index")] = [event["content_block"]]
            elif "index" in event and "delta" in event:
                blocks.setdefault(event["index"], [{}]).append(without_field(event["delta"], "type"))
            else:
                more = event.get("message") or event.get("delta") or {}
                usage = latest_fields(one.get("usage") or {} for one in (reply, more, event))
                reply |= more | ({"usage": usage} if usage else {})
        return reply | {"content": list(map(_block, blocks.values()))}

    def reply_turns(self, reply: Json) -> list[Json]:
        return [{"role": "assistant", "content": reply["content"]}]


PROTOCOL = MessagesProtocol()


def _added_tools(body: Json, raw: bytes) -> list[Json]:
    """Return the tools that the request's turns define."""
    if b'"tool_addition"' not in unescaped(body, raw):
        return []
    blocks = (block for turn in body["messages"] if isinstance(turn.get("content"), list) for block in turn["content"])
    return [block["tool"].get("definition") or {} for block in blocks if block.get("type") == "tool_addition"]


def claude_thinking(budget: int, provider: Provider) -> tuple[str, Json]:
    """Return Anthropic's field for a thinking budget, and its value."""
    # llama.cpp reads nothing but a budget.
    enabled = budget or provider.name.startswith("llamacpp")
    return "thinking", {"type": "enabled", "budget_tokens": budget} if enabled else {"type": "disabled"}


def with_cache_marks(turns: list[Json], prefix: str) -> list[Json]:
    """Add cache marks where the prefix, the last request and this one end. Each turn keeps its form throughout."""
    first = turns[0]["content"]
    if prefix.strip() and isinstance(first, str) and first.startswith(prefix) and first[len(prefix) :].strip():
        blocks = [{"type": "text", "text": prefix} | _CACHED, {"type": "text", "text": first[len(prefix) :]}]
        turns = [{**turns[0], "content": blocks}, *turns[1:]]
    turns = [
        {**turn, "content": [{"type": "text", "text": turn["content"]}]}
        if turn["role"] != "assistant" and isinstance(turn["content"], str)
        else turn
        for turn in turns
    ]
    before_replies = [at - 1 for at, turn in enumerate(turns) if turn["role"] == "assistant"]
    for at in (*before_replies[-1:], -1):
        *rest, last = turns[at]["content"]
        turns[at] = {**turns[at], "content": [*rest, last | _CACHED]}
    return turns


def is_claudes_reasoning(reasoning: Json) -> bool:
    """Return whether OpenRouter has marked this reasoning as Claude's."""
    return str(reasoning.get("format")).startswith("anthropic")


def _read_usage(usage: Json) -> Usage:
    # The top-level counts leave out the passes that are not part of the reply.
    passes = [usage, *(one for one in usage.get("iterations") or () if one.get("type") == "compaction")]
    reads = sum(token_count(one.get("cache_read_input_tokens")) for one in passes)
    writes = sum(token_count(one.get("cache_creation_input_tokens")) for one in passes)
    return Usage(
        input=sum(required_count(one.get("input_tokens")) for one in passes) + reads + writes,
        output=sum(required_count(one.get("output_tokens")) for one in passes),
        cache_read=reads,
        cache_write=writes,
        cache_write_long=sum(
            token_count((one.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")) for one in passes
        ),
        reasoning=token_count((usage.get("output_tokens_details") or {}).get("thinking_tokens")),
        searches=token_count((usage.get("server_tool_use") or {}).get("web_search_requests")),
        tier="fast" if usage.get("speed") == "fast" else text_or_none(usage.get("service_tier")),
        us_only=usage.get("inference_geo") == "us",
    )


def _block(deltas: list[Json]) -> Json:
    block = merge_deltas(deltas)
    if written := block.pop("partial_json", None):
        # A call that was cut off stays as its text.
        block["input"] = written
        with suppress(orjson.JSONDecodeError):
            block["input"] = orjson.loads(written)
    return block
