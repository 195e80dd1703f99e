"""DeepSeek's rules, from api-docs.deepseek.com: api/create-chat-completion, and guides/thinking_mode."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from evenhand.providers.scripted.billing import ModelOutput
from evenhand.providers.scripted.protocols.anthropic import Messages
from evenhand.providers.scripted.protocols.openai import Chat, Responses
from evenhand.providers.scripted.quota import LimitHit, QuotaLeft
from evenhand.providers.scripted.script import Json, Reply, Request
from evenhand.providers.scripted.strict.host import THOUGHT, RejectedError, ScriptedHost, check_chat_results, speaking
from evenhand.records.provider import Api

MOST, WINDOW = 393_216, 1_048_576
_DEFAULT_LIMITS, _USUAL_LIMIT = {"none": 8192, "max": 131_072}, 65_536
_RETIRED = ("deepseek-chat", "deepseek-reasoner")
_REASONING = {Api.CHAT: "reasoning_content", Api.RESPONSES: "reasoning_text", Api.MESSAGES: "content[].thinking"}


class DeepSeekChat(Chat):
    def limit(self, body: Json) -> int | None:
        """Return the output limit. DeepSeek silently ignores `max_completion_tokens`."""
        return body.get("max_tokens")

    def usage(self, reply: Reply, made: ModelOutput) -> Json:
        cache = {"prompt_cache_hit_tokens": made.cache_read, "prompt_cache_miss_tokens": made.input - made.cache_read}
        return super().usage(reply, made) | cache


class DeepSeekResponses(Responses):
    def reasoning(self, reply: Reply) -> Json:
        return {"summary": [], "content": [{"type": "reasoning_text", "text": reply.thought}]}


class DeepSeek(ScriptedHost):
    dialects = speaking(DeepSeekChat(), DeepSeekResponses(), Messages())

    def admit(self, request: Request) -> Request:
        body, effort = request.body, _effort(request.body)
        if request.model in _RETIRED:
            raise RejectedError("Model Not Exist")
        if request.limit and request.limit > MOST:
            raise RejectedError(f"Invalid max_tokens value, the valid range of max_tokens is [1, {MOST}]")
        # inspect-ai 0.3.298, _providers/deepseek.py, for this rule and the next.
        if (asked := request.input_tokens + (request.limit or 0)) > WINDOW:
            parts = f"{request.input_tokens} in the messages, {request.limit or 0} in the completion"
            said = f"you requested {asked} tokens ({parts})"
            raise RejectedError(f"This model's maximum context length is {WINDOW} tokens. However, {said}.")
        if (body.get("response_format") or {}).get("type") == "json_schema":
            raise RejectedError("This response_format type is unavailable now")
        if request.api is Api.CHAT:
            _check_chat(body, effort)
        if effort != "none" and request.tools and not all(_steps_have_reasoning(request)):
            raise RejectedError(f"The `{_REASONING[request.api]}` in the thinking mode must be passed back to the API.")
        return replace(request, limit=request.limit or _DEFAULT_LIMITS.get(effort, _USUAL_LIMIT))

    def shape(self, request: Request, reply: Reply) -> Reply:
        return replace(reply, thought="" if _effort(request.body) == "none" else reply.thought or THOUGHT)

    def announce(self, allowance: QuotaLeft) -> dict[str, str]:
        return {}

    def too_many(self, request: Request, allowance: QuotaLeft, short: LimitHit) -> Reply:
        """Refuse a request over the quota. DeepSeek names neither its limit nor a pause."""
        return Reply(status=429, error="Rate Limit Reached")


def _effort(body: Json) -> str:
    if (body.get("thinking") or {}).get("type") == "disabled":
        return "none"
    named = body.get("reasoning") or body.get("output_config") or {}
    return str(body.get("reasoning_effort") or named.get("effort") or "high")


def _check_chat(body: Json, effort: str) -> None:
    for message in body["messages"]:
        if message["role"] not in ("system", "user", "assistant", "tool"):
            raise RejectedError(f"Failed to deserialize the JSON body: unknown variant `{message['role']}`")
    if effort != "none" and body.get("tool_choice") not in (None, "auto", "none"):
        raise RejectedError("Thinking mode does not support this tool_choice")
    check_chat_results(body["messages"])


def _steps_have_reasoning(request: Request) -> Iterator[bool]:
    """Yield, for each of the model's turns that called a tool, whether it kept its reasoning."""
    turns = request.body.get("messages") or request.body["input"]
    if request.api is Api.CHAT:
        yield from (turn.get("reasoning_content") is not None for turn in turns if turn.get("tool_calls"))
    elif request.api is Api.MESSAGES:
        kinds = ({one["type"] for one in turn["content"]} for turn in turns if isinstance(turn["content"], list))
        yield from ("thinking" in held for held in kinds if "tool_use" in held)
    elif isinstance(turns, list):
        for _, step in groupby(
            turns, lambda item: item.get("role", "assistant") == "assistant" and "output" not in item
        ):
            items = list(step)
            if any(item.get("type") == "function_call" for item in items):
                yield any(item.get("type") == "reasoning" and item.get("content") for item in items)
