"""OpenAI Responses."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from evenhand.protocols.common.base import (
    EFFORT_WORDS,
    TOOL_FRAMING,
    ConversationProtocol,
    CostFactors,
    ReplySummary,
    reported_usd,
    required_count,
    router_tool,
    text_or_none,
    token_count,
)
from evenhand.protocols.common.dialect import Dialect, joined_text, non_empty, read_tool_call, sum_counts
from evenhand.protocols.common.fields import COMMON_FIELDS, MALFORMED, Json, names, unescaped, unknown_reasoning
from evenhand.protocols.common.transcript import TranscriptReader
from evenhand.protocols.common.turns import Message, ToolResult, ToolSpec, Turn, UserTurn
from evenhand.protocols.messages import is_claudes_reasoning
from evenhand.records.call import Usage
from evenhand.records.price import CacheWrites
from evenhand.records.provider import Api, Provider

BUILT_IN_TOOL = 2048
_CALLERS_OWN = ("function", "custom", "namespace")
_BUILT_IN = ("local_shell", "apply_patch", "computer", "computer_use_preview")
# OpenAI would otherwise keep every question and reply.
_UNSTORED = {"store": False}


class ResponsesDialect(Dialect):
    """Writes and reads conversations in Responses."""

    path = "/v1/responses"

    def without_bound_reasoning(self, turn: Turn) -> Turn:
        return replace(turn, verbatim=[item for item in turn.verbatim if not is_claudes_reasoning(item)])

    def user_with_pictures(self, turn: UserTurn) -> Json:
        images = [{"type": "input_image", "image_url": one.url, "detail": "auto"} for one in turn.pictures]
        return {"role": "user", "content": [*images, {"type": "input_text", "text": turn.text}]}

    def argument_holders(self, verbatim: Sequence[Json]) -> list[tuple[Json, str]]:
        return [(item, "arguments") for item in verbatim if item.get("type") == "function_call"]

    def limit(self, tokens: int, chat_field: str) -> Json:
        return {"max_output_tokens": tokens}

    def results(self, results: list[ToolResult]) -> list[Json]:
        return [{"type": "function_call_output", "call_id": one.call.id, "output": one.text} for one in results]

    def body(
        self, model: str, system: str | None, history: Sequence[Message], tools: Sequence[ToolSpec], prefix: str = ""
    ) -> Json:
        # A strict schema could have no optional argument.
        declared = [{"type": "function", "strict": False, **tool._asdict()} for tool in tools]
        return non_empty(model=model, input=self.turns(history), instructions=system, tools=declared) | _UNSTORED

    def read(self, reply: Json, number: int) -> Turn:
        items = reply["output"] or []
        contents = [item.get("content") or () for item in items if item.get("type") == "message"]
        calls = [
            read_tool_call(item["call_id"], item, "arguments") for item in items if item.get("type") == "function_call"
        ]
        return Turn(
            "".join(map(joined_text, contents)),
            calls,
            items,
            prompt_tokens=sum_counts(reply.get("usage"), "input_tokens"),
        )


class ResponsesTranscript(TranscriptReader):
    """Reads a Responses conversation, and finds the tools that a request offers among its input items."""

    def declared_tools(self, body: Json) -> list[Json]:
        return _tools_in(body)


class ResponsesProtocol(ConversationProtocol):
    """OpenAI's /responses."""

    api = Api.RESPONSES
    dialect = ResponsesDialect()
    transcript = ResponsesTranscript()
    path = path_prefix = "/responses"
    free_posts = ("/responses/input_tokens", r"/responses/[\w-]+/cancel")
    free_gets = (r"/responses/[\w-]+(/input_items)?",)
    blocked_paths = ("/responses$",)
    served_locally = True
    turns_field = "input"
    limit_fields = ("max_output_tokens",)
    known_fields = COMMON_FIELDS | names(
        """input instructions text include truncation previous_response_id conversation prompt background
        background_options access_programs storage_routing image client_metadata"""
    )
    media_marks = (
        b'"image_url":',
        b'"file_id":',
        b'"file_url":',
        b'"file_data":',
        b'"input_audio":',
        b'"audio_url":',
        b'"video_url":',
        b'"image_generation_call"',
        b'"item_reference"',
    )
    count_path = "/responses/input_tokens"
    countable_fields = names(
        "input instructions tools tool_choice parallel_tool_calls text reasoning truncation previous_response_id"
    )

    def pin_effort(self, body: Json, effort: str, provider: Provider) -> tuple[str, ...]:
        kept = {name: v for name, v in (body.get("reasoning") or {}).items() if name not in ("max_tokens", "enabled")}
        body["reasoning"] = {**kept, "effort": effort}
        return EFFORT_WORDS

    def unknown_field(self, body: Json) -> str | None:
        if _items(body, "compaction_trigger"):
            return "compaction_trigger"
        updates = (unknown_reasoning(item.get("reasoning")) for item in _items(body, "configuration_update"))
        return super().unknown_field(body) or next(filter(None, updates), None)

    def cost_factors(self, body: Json, raw: bytes) -> CostFactors:
        updates = [item.get("tools") or {} for item in _items(body, "configuration_update")]
        entries = [entry for one in updates for how in ("add", "replace") for entry in one.get(how) or ()]
        offered = _tools_in(body) + [entry["definition"] for entry in entries if entry.get("definition")]
        tools = [tool for tool in offered if tool.get("type") not in _CALLERS_OWN]
        tool = next((str(tool.get("type")) for tool in tools if not _caller_runs(tool)), None)
        tier = text_or_none(body.get("service_tier"))
        return CostFactors(
            tier=None if tier == "auto" else tier,
            # Any part of the input can ask for it too.
            writes=CacheWrites.LONG if b'"12h"' in unescaped(body, raw) else CacheWrites.AUTOMATIC,
            hidden_tokens=TOOL_FRAMING + BUILT_IN_TOOL * len(tools) if offered or body.get("text") else 0,
            provider_tool="context_management" if body.get("context_management") else tool or router_tool(body),
            continues=text_or_none(body.get("previous_response_id")),
            stored_input=bool(body.get("conversation") or body.get("prompt") or _names_stored_reasoning(body)),
        )

    def read(self, events: list[Json]) -> ReplySummary:
        summary = ReplySummary()
        for event in events:
            if event.get("type") == "error":
                summary.error = event.get("error") or event
                continue
            reply = event.get("response") or event
            summary.error = reply.get("error") or summary.error
            if "output" not in reply or "output_index" in reply:
                continue
            summary.id, summary.served = text_or_none(reply.get("id")), text_or_none(reply.get("model"))
            pending = reply.get("status") in ("queued", "in_progress")
            if not pending:
                summary.end((reply.get("incomplete_details") or {}).get("reason") or _word_for(reply))
            # A background call is answered before it has run, so its cost stays unknown.
            summary.complete = not pending or reply is event
            if reply.get("usage") and not pending:
                with suppress(*MALFORMED):
                    summary.reported_usd = reported_usd(reply["usage"])
                    summary.usage = read_usage(reply)
        return summary

    def amend(self, summary: ReplySummary, *, limit: int | None, stream: bytes | None) -> None:
        # llama.cpp calls a cut reply complete.
        if limit and summary.usage:
            summary.truncated |= summary.usage.output == limit

    def has_uncounted_input(self, body: Json, factors: CostFactors) -> bool:
        return bool(body.get("conversation") or body.get("prompt"))

    def gather(self, events: list[Json]) -> Json:
        reply: Json = {}
        items: dict[Any, Json] = {}
        pieces: dict[Any, list[str]] = {}
        for event in events:
            index = event.get("output_index")
            if "item" in event:
                index = event["item"].get("id") if index is None else index
                items[index] = event["item"]
                pieces.pop(index, None)
            elif isinstance(event.get("delta"), str):
                pieces.setdefault(event.get("item_id") if index is None else index, []).append(event["delta"])
            elif index is None and ("response" in event or "output" in event):
                reply = event.get("response") or event
        for index in pieces.keys() & items.keys():
            field = {"function_call": "arguments", "custom_tool_call": "input"}.get(items[index]["type"], "content")
            items[index] = items[index] | {field: "".join(pieces[index])}
        return reply | {"output": reply.get("output") or list(items.values())}

    def reply_turns(self, reply: Json) -> list[Json]:
        return list(reply["output"])


PROTOCOL = ResponsesProtocol()


def _word_for(reply: Json) -> object:
    """Return the word for why a response ended, where it names no reason."""
    contents = (item.get("content") for item in reply["output"] or () if item.get("type") == "message")
    if any(part.get("type") == "refusal" for parts in contents if isinstance(parts, list) for part in parts):
        return "refusal"
    # vLLM gives no reason for a reply that was cut.
    return "length" if reply.get("status") == "incomplete" else reply.get("status")


def read_usage(reply: Json) -> Usage:
    usage = reply["usage"]
    given = usage.get("input_tokens_details") or {}
    return Usage(
        input=required_count(usage.get("input_tokens")),
        output=required_count(usage.get("output_tokens")),
        cache_read=token_count(given.get("cached_tokens")),
        cache_write=token_count(given.get("cache_write_tokens")),
        cache_write_long=token_count((given.get("cache_write_tokens_details") or {}).get("ttl_12h_tokens")),
        reasoning=token_count((usage.get("output_tokens_details") or {}).get("reasoning_tokens")),
        searches=token_count(((reply.get("tool_usage") or {}).get("web_search") or {}).get("num_requests")),
        tier=text_or_none(reply.get("service_tier")),
    )


def _tools_in(body: Json) -> list[Json]:
    """Return the request's tools, with those that an input item such as `additional_tools` offers."""
    offering = _items(body, "additional_tools", "tool_search_output")
    return [tool for holder in (body, *offering) for tool in holder.get("tools") or ()]


def _items(body: Json, *kinds: str) -> list[Json]:
    items = body.get("input")
    return [item for item in items if item.get("type") in kinds] if isinstance(items, list) else []


def _caller_runs(tool: Json) -> bool:
    if tool.get("type") == "shell":
        return (tool.get("environment") or {}).get("type") in (None, "local")
    return tool.get("type") in _BUILT_IN or tool.get("execution") == "client"


def _names_stored_reasoning(body: Json) -> bool:
    """Return whether the provider fills in an item from its store: a bare id, or reasoning without its text."""
    items = body.get("input")
    return isinstance(items, list) and any(
        item.keys() == {"id"} or (item.get("type") == "reasoning" and not item.get("encrypted_content"))
        for item in items
    )
