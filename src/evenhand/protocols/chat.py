"""OpenAI Chat Completions, as OpenAI, OpenRouter, DeepSeek and local servers speak it."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

from evenhand.protocols.common.base import (
    LEAST_LIMIT,
    TOOL_FRAMING,
    ConversationProtocol,
    CostFactors,
    Destination,
    ReplySummary,
    SdkVariables,
    reported_usd,
    required_count,
    router_tool,
    text_or_none,
    token_count,
)
from evenhand.protocols.common.dialect import Dialect, joined_text, non_empty, read_tool_call, sum_counts
from evenhand.protocols.common.fields import COMMON_FIELDS, MALFORMED, Json, cache_writes, names
from evenhand.protocols.common.replies import (
    EndKind,
    first_choices,
    kind_of,
    latest_fields,
    merge_deltas,
    parse_event,
    without_field,
)
from evenhand.protocols.common.turns import Message, ToolResult, ToolSpec, Turn, UserTurn
from evenhand.protocols.messages import claude_thinking, is_claudes_reasoning, with_cache_marks
from evenhand.records.call import Usage
from evenhand.records.price import CacheWrites
from evenhand.records.provider import Api, Provider

DONE = b"[DONE]"


class ChatDialect(Dialect):
    """Writes and reads conversations in Chat Completions."""

    path = "/v1/chat/completions"

    def without_bound_reasoning(self, turn: Turn) -> Turn:
        (message,) = turn.verbatim
        if not any(is_claudes_reasoning(part) for part in message.get("reasoning_details") or ()):
            return turn
        return replace(turn, verbatim=[{name: v for name, v in message.items() if not name.startswith("reasoning")}])

    def user_with_pictures(self, turn: UserTurn) -> Json:
        images = [{"type": "image_url", "image_url": {"url": one.url}} for one in turn.pictures]
        return {"role": "user", "content": [*images, {"type": "text", "text": turn.text}]}

    def argument_holders(self, verbatim: Sequence[Json]) -> list[tuple[Json, str]]:
        return [(call["function"], "arguments") for turn in verbatim for call in turn.get("tool_calls") or ()]

    def limit(self, tokens: int, chat_field: str) -> Json:
        return {chat_field: tokens}

    def results(self, results: list[ToolResult]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": one.call.id, "content": one.text} for one in results]

    def body(
        self, model: str, system: str | None, history: Sequence[Message], tools: Sequence[ToolSpec], prefix: str = ""
    ) -> Json:
        turns = self.turns(history)
        # Behind a router, too, Anthropic caches only what is marked.
        if tools and model.startswith("anthropic/"):
            turns = with_cache_marks(turns, prefix)
        opening = [{"role": "system", "content": system}] if system else []
        declared = [{"type": "function", "function": tool._asdict()} for tool in tools]
        return non_empty(model=model, messages=[*opening, *turns], tools=declared)

    def read(self, reply: Json, number: int) -> Turn:
        choice = reply["choices"][0]
        message, calls = {**(choice.get("message") or {}), "role": "assistant"}, []
        for index, call in enumerate(message.get("tool_calls") or ()):
            call["id"] = call.get("id") or f"call_{number}_{index}"
            calls.append(read_tool_call(call["id"], call["function"], "arguments"))
        return Turn(
            joined_text(message.get("content")),
            calls,
            [message],
            prompt_tokens=sum_counts(reply.get("usage"), "prompt_tokens"),
        )


class ChatProtocol(ConversationProtocol):
    """OpenAI's /chat/completions."""

    api = Api.CHAT
    dialect = ChatDialect()
    path: ClassVar[str] = "/chat/completions"
    blocked_paths = ("/completions(/.+)?$",)
    served_locally = True
    forwarded_headers = ("openai-beta",)
    sdk_variables = SdkVariables("OPENAI_BASE_URL", "OPENAI_API_KEY")
    turns_field = "messages"
    # llama.cpp lets n_predict override the other two.
    limit_fields: ClassVar[tuple[str, ...]] = ("max_completion_tokens", "max_tokens", "n_predict")
    known_fields = COMMON_FIELDS | names("messages functions function_call response_format prediction audio")
    media_marks = (
        *(b'"image_url":', b'"input_audio":', b'"audio":', b'"audio_url":', b'"video_url":', b'"input_video":'),
        *(b'"file":', b'"document_url":', b'"source":{'),
    )
    stream_fields = b',"stream":true,"stream_options":{"include_usage":true}'

    def destination(self, path: str) -> Destination | None:
        return Destination(_COMPLETIONS, self.api, path) if path == _COMPLETIONS.path else super().destination(path)

    def is_conversation(self, path: str) -> bool:
        return path in (self.path, _COMPLETIONS.path)

    def unknown_field(self, body: Json) -> str | None:
        # Google's own fields stand under this name. Its thinking counts against the output limit.
        match body.get("extra_body"):
            case {"google": {"thinking_config": _, **more}, **others} if not (more or others):
                body = {name: value for name, value in body.items() if name != "extra_body"}
        return super().unknown_field(body)

    def limit_field(self, provider: Provider) -> str:
        return provider.limit_field

    def heeded_limit_fields(self, provider: Provider) -> tuple[str, ...]:
        # OpenAI takes two of the three names, and another server may know only one.
        own = self.limit_field(provider)
        return (own, "max_tokens") if provider.price_list == "openai" else (own,)

    def thinking_budget(self, budget: int, provider: Provider) -> tuple[str, Any] | None:
        if provider.price_list == "anthropic":
            return claude_thinking(budget, provider)
        if common := super().thinking_budget(budget, provider):
            return common
        if provider.price_list == "google":
            return "extra_body", {"google": {"thinking_config": {"thinking_budget": budget}}}
        if provider.name.startswith("llamacpp"):
            return "thinking_budget_tokens", budget
        return ("thinking_token_budget", budget) if provider.name.startswith("vllm") else None

    def text_to_count(self, body: Json) -> str | None:
        contents = [message.get("content") for message in body["messages"]]
        parts = [part.get("text") for content in contents if isinstance(content, list) for part in content]
        return "\n".join(one for one in (*contents, *parts) if isinstance(one, str))

    def ask_for_usage(self, body: Json) -> bool:
        options = body.get("stream_options") or {}
        if not body.get("stream") or options.get("include_usage"):
            return False
        body["stream_options"] = {**options, "include_usage": True}
        return True

    def cost_factors(self, body: Json, raw: bytes) -> CostFactors:
        tools = body.get("tools") or ()
        kinds = (tool.get("type") for tool in tools)
        tool = next((kind for kind in kinds if kind not in (None, "function", "custom")), None)
        writes = cache_writes(body, raw)
        tier = text_or_none(body.get("service_tier"))
        searches = body.get("web_search_options") is not None
        return CostFactors(
            choices=choices(body),
            least_limit=max(LEAST_LIMIT, token_count((body.get("reasoning") or {}).get("max_tokens")) + 1),
            tier=None if tier == "auto" else tier,
            writes=CacheWrites.AUTOMATIC if writes is CacheWrites.NONE else writes,
            hidden_tokens=TOOL_FRAMING if tools or body.get("functions") or body.get("response_format") else 0,
            provider_tool="web_search_options" if searches else tool or router_tool(body),
        )

    def read(self, events: list[Json]) -> ReplySummary:
        summary, usage, tier, spoke = ReplySummary(), None, None, False
        finished: dict[object, bool] = {}
        for event in events:
            summary.error = event.get("error") or summary.error
            summary.served = text_or_none(event.get("model")) or summary.served
            usage, tier = event.get("usage") or usage, text_or_none(event.get("service_tier")) or tier
            for choice in event.get("choices") or ():
                reason, said = choice.get("finish_reason"), choice.get("message") or choice.get("delta") or {}
                summary.error = summary.error or choice.get("error")
                spoke |= bool(said.get("content") or said.get("tool_calls") or choice.get("text"))
                if said.get("refusal"):
                    summary.end("refusal")
                if reason:
                    # OpenRouter's word may hide what its provider said. Small servers have words of their own.
                    native = choice.get("native_finish_reason")
                    known = native and kind_of(native) not in (EndKind.WHOLE, EndKind.UNKNOWN)
                    summary.end(native if known else reason, lenient=spoke)
                if reason or isinstance(choice.get("message"), dict):
                    finished[choice.get("index") or 0] = True
                finished.setdefault(choice.get("index") or 0, False)
        # OpenRouter may follow a reply that ended at its limit with a 400, "Token limit reached".
        if summary.truncated and isinstance(summary.error, dict) and summary.error.get("code") == 400:
            summary.error = None
        summary.complete = bool(finished) and all(finished.values())
        # Some servers put running totals in every chunk, so those of a broken stream are not final.
        if usage and (summary.complete or (events[-1].get("usage") and events[-1].get("choices") == [])):
            with suppress(*MALFORMED):
                summary.reported_usd = reported_usd(usage)
                summary.usage = read_usage(usage, tier)
        return summary

    def amend(self, summary: ReplySummary, *, limit: int | None, stream: bytes | None) -> None:
        # Some small servers name no reason for a chat's end.
        if stream:
            summary.complete |= DONE in stream[-32:] and b'"delta"' in stream

    def gather(self, events: list[Json]) -> Json:
        choices = first_choices(events, "choices")
        if any(choice.get("message") for choice in choices):
            return latest_fields(events) | {"choices": [latest_fields(choices)]}
        message = merge_deltas(choice.get("delta") or {"content": choice.get("text")} for choice in choices)
        if calls := _grouped(message.pop("tool_calls", None) or ()):
            message["tool_calls"] = [
                without_field(call, "index") | {"type": call.get("type") or "function"} for call in calls
            ]
        if message.get("reasoning_details"):
            message["reasoning_details"] = _grouped(message["reasoning_details"])
        choice = without_field(latest_fields(choices), "delta") | {
            "message": {"content": None, **message, "role": "assistant"}
        }
        return latest_fields(events) | {"object": "chat.completion", "choices": [choice]}

    def reply_turns(self, reply: Json) -> list[Json]:
        return [{**reply["choices"][0]["message"], "role": "assistant"}]


class CompletionsProtocol(ChatProtocol):
    """The older /completions, which takes a list of prompts."""

    path = "/completions"
    limit_fields = ("max_tokens", "n_predict")
    known_fields = COMMON_FIELDS | names("prompt suffix response_format")

    def limit_field(self, provider: object) -> str:
        return "max_tokens"

    def cost_factors(self, body: Json, raw: bytes) -> CostFactors:
        prompt = body.get("prompt")
        prompts = len(prompt) if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else 1
        return CostFactors(choices=prompts * choices(body), provider_tool=router_tool(body))


PROTOCOL, _COMPLETIONS = ChatProtocol(), CompletionsProtocol()


def choices(body: Json) -> int:
    """Return how many replies a request asks for. `n_cmpl` is llama.cpp's field."""
    return max(1, *map(token_count, map(body.get, ("n", "best_of", "n_cmpl"))))


def read_usage(usage: Json, tier: str | None) -> Usage:
    prompt = required_count(usage.get("prompt_tokens"))
    given, made = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    media = {
        f"{side}_{kind}": tokens
        for side, details in (("input", given), ("output", made))
        if details
        for kind in ("audio", "image")
        if (tokens := token_count(details.get(f"{kind}_tokens")))
    }
    return Usage(
        input=prompt,
        # Some providers leave reasoning out of completion_tokens, but not out of the total.
        output=max(required_count(usage.get("completion_tokens")), token_count(usage.get("total_tokens")) - prompt),
        cache_read=token_count(
            given.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
        ),
        cache_write=token_count(given.get("cache_write_tokens")),
        reasoning=token_count(made.get("reasoning_tokens")),
        media=media,
        tier=tier,
    )


def without_usage_event(lines: bytes) -> bytes:
    """Drop the chunk with no choices, which the relay asked for and the caller may trip over."""
    if b'"prompt_tokens"' not in lines:
        return lines

    def is_usage(line: bytes) -> bool:
        event = parse_event(line[5:])
        return isinstance(event, dict) and not event.get("choices") and not event.get("error")

    kept, dropped = [], False
    for line in lines.splitlines(keepends=True):
        # The blank line that ends the event goes with it.
        ends_it, dropped = dropped and not line.strip(), b'"prompt_tokens"' in line and is_usage(line)
        if not (dropped or ends_it):
            kept.append(line)
    return b"".join(kept)


def _grouped(parts: Iterable[Json]) -> list[Json]:
    """Put tool calls, or OpenRouter's blocks of reasoning, together from their pieces."""
    groups: list[list[Json]] = []
    growing: dict[Any, list[Json]] = {}
    for part in parts:
        group = growing.get(part.get("index"))
        # Some servers give every call the same index, and some calls no id.
        if group is None or _starts_another(part, group):
            groups.append(group := [])
            growing[part.get("index")] = group
        group.append(part)
    return list(map(merge_deltas, groups))


def _starts_another(part: Json, group: list[Json]) -> bool:
    first = group[0]
    if "data" in part or any(part.get(name) and first.get(name, part[name]) != part[name] for name in ("id", "type")):
        return True
    return not part.get("id") and not first.get("id") and all(map(_names_a_function, (part, first)))


def _names_a_function(part: Json) -> bool:
    return bool((part.get("function") or {}).get("name"))
