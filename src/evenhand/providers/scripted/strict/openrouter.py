"""OpenRouter's rules, and those of a model's maker that come through it. "The SDK" is openrouter 1.3.277."""

import time
from dataclasses import replace

from evenhand.providers.scripted.billing import ModelOutput
from evenhand.providers.scripted.protocol import Stream, pieces
from evenhand.providers.scripted.protocols.anthropic import Messages
from evenhand.providers.scripted.protocols.openai import Chat, Embeddings, Responses
from evenhand.providers.scripted.quota import Kind, LimitHit, QuotaLeft
from evenhand.providers.scripted.script import Json, Reply, Request
from evenhand.providers.scripted.strict import anthropic, deepseek, gemini, openai, thinking
from evenhand.providers.scripted.strict.host import (
    THOUGHT,
    RejectedError,
    ScriptedHost,
    by_name,
    check_chat_results,
    speaking,
)
from evenhand.records.provider import Api

# An open model's endpoint often has no output limit but its window.
WINDOW, OPEN_WINDOW = 1_000_000, 131_072
_LEAST_LIMIT = 16


class RouterChat(Chat):
    """OpenRouter's chat replies, as its SDK's ChatStreamChunk and ChatUsage describe them."""

    always_counts = True

    def reasoning(self, reply: Reply, made: ModelOutput) -> Json:
        details = _details(reply, made)
        return {"reasoning": reply.thought or None, "reasoning_details": details} if details else {}

    def reasoning_deltas(self, reply: Reply, made: ModelOutput) -> list[Json]:
        """One block comes in fragments of one index, and its signature last: agno-agi/agno 8794."""
        deltas: list[Json] = []
        for detail in _details(reply, made):
            if "text" not in detail:
                deltas.append({"reasoning_details": [detail]})
                continue
            head = {name: detail[name] for name in ("type", "format", "index")}
            deltas += (
                {"reasoning": piece, "reasoning_details": [head | {"text": piece}]} for piece in pieces(reply.thought)
            )
            if "signature" in detail:
                deltas.append({"reasoning_details": [head | {"signature": detail["signature"]}]})
        return deltas

    def usage(self, reply: Reply, made: ModelOutput) -> Json:
        return super().usage(reply, made) | {"cost": float(made.usd), "is_byok": False}

    def stream(self, request: Request, reply: Reply, made: ModelOutput) -> Stream:
        text, ending = super().stream(request, reply, made)
        return Stream([b": OPENROUTER PROCESSING\n\n", *text], ending)

    def error(self, status: int, fields: Json) -> Json:
        return {"error": {**fields, "code": status}}


class OpenRouter(ScriptedHost):
    dialects = speaking(RouterChat(), Responses(), Embeddings(), Messages())

    def admit(self, request: Request) -> Request:
        if request.api is Api.EMBEDDINGS:
            return request
        body, (maker, slash, name) = request.body, request.model.partition("/")
        if not slash:
            raise RejectedError(f"{request.model} is not a valid model ID")
        # The SDK's ChatRequest, on `reasoning.max_tokens` and `max_tokens`.
        reasoning = body.get("reasoning") or {}
        if reasoning.get("max_tokens") and (reasoning.get("effort") or body.get("reasoning_effort")):
            raise RejectedError('Only one of "reasoning.effort" and "reasoning.max_tokens" can be specified')
        if maker == "openai" and (request.limit or _LEAST_LIMIT) < _LEAST_LIMIT:
            raise RejectedError(f"Provider returned error: the output limit must be at least {_LEAST_LIMIT}.")
        most, window = _most(maker, name)
        # Quoted widely.
        if (asked := request.input_tokens + (request.limit or 0)) > window:
            parts = f"{request.input_tokens} of text input" + (
                f", {request.limit} in the output" if request.limit else ""
            )
            said = f"However, you requested about {asked} tokens ({parts})."
            raise RejectedError(f"This endpoint's maximum context length is {window} tokens. {said}")
        if request.api is Api.CHAT:
            _check_chat(request)
        elif request.api is Api.MESSAGES and (claude := _claude(request)):
            anthropic.check_messages(request, claude)
        return replace(request, limit=min(request.limit or most, most))

    def shape(self, request: Request, reply: Reply) -> Reply:
        if claude := _claude(request):
            asked = request.body.get("reasoning") or request.body.get("reasoning_effort")
            if request.api is Api.RESPONSES or not (asked or anthropic.thinks(request.body, claude)):
                return replace(reply, thought="")
            thought = reply.thought or THOUGHT
            return replace(reply, thought=thought, signature=thinking.sign(request.body, thought))
        return replace(reply, signature=gemini.SIGNATURE) if _signs_calls(request) else reply

    # Only requests are limited, and only the error tells of it. Quoted widely.

    def charge(self, request: Request) -> dict[Kind, int]:
        return {"requests": 1}

    def announce(self, allowance: QuotaLeft) -> dict[str, str]:
        return {}

    def too_many(self, request: Request, allowance: QuotaLeft, short: LimitHit) -> Reply:
        told = {"Limit": short.limit, "Remaining": 0, "Reset": int(1000 * (time.time() + short.wait)) + 1}
        headers = {f"X-RateLimit-{name}": str(value) for name, value in told.items()}
        error = {"message": "Rate limit exceeded", "metadata": {"headers": headers}}
        return Reply(status=429, error=error, headers=headers)


def _details(reply: Reply, made: ModelOutput) -> list[Json]:
    details: list[Json] = []
    encrypted = reply.signature == gemini.SIGNATURE
    if reply.thought:
        signed = (
            {"format": "anthropic-claude-v1", "signature": reply.signature} if reply.signature and not encrypted else {}
        )
        details.append({"type": "reasoning.text", "text": reply.thought, "format": "unknown", "index": 0, **signed})
    if encrypted:
        # In a stream, blocks of different types share an index: OpenRouterTeam/ai-sdk-provider 519.
        call = {"id": made.calls[0].id} if made.calls else {}
        details.append(
            {"type": "reasoning.encrypted", "data": reply.signature, "format": "google-gemini-v1", "index": 0, **call}
        )
    return details


def _claude(request: Request) -> anthropic.ClaudeModel | None:
    maker, _, name = request.model.partition("/")
    return by_name(name.replace(".", "-"), anthropic.MODELS) if maker == "anthropic" else None


def _signs_calls(request: Request) -> bool:
    return request.model.startswith("google/gemini") and not request.model.startswith("google/gemini-2")


def _most(maker: str, name: str) -> tuple[int, int]:
    """The model's longest reply, and its window."""
    most = {
        "openai": by_name(name, openai.MODELS).most,
        "anthropic": by_name(name.replace(".", "-"), anthropic.MODELS).most,
        "google": gemini.HOP,
        "deepseek": deepseek.MOST,
    }
    return (most[maker], WINDOW) if maker in most else (OPEN_WINDOW, OPEN_WINDOW)


def _check_chat(request: Request) -> None:
    messages = request.body["messages"]
    check_chat_results(messages)
    if claude := _claude(request):
        thinking.check(request.body, bound=claude.bound)
    # microsoft/vscode-copilot-chat 2649.
    for message in gemini.steps_of_this_turn(messages) if _signs_calls(request) else ():
        data = next((one["data"] for one in message.get("reasoning_details") or () if "data" in one), None)
        gemini.check_signature(data, message["tool_calls"][0]["function"]["name"])
