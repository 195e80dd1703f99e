"""Gemini's generateContent, from the provider's side."""

from collections.abc import Mapping
from typing import Any

from evenhand.providers.scripted.billing import ModelOutput
from evenhand.providers.scripted.protocol import ScriptedProtocol, Stream, event, pieces, signed
from evenhand.providers.scripted.script import Json, Reply, Request
from evenhand.records.provider import Api

_STATUS = {
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


class Gemini(ScriptedProtocol):
    api = Api.GEMINI
    base_path = "/v1beta"
    call_path = "/v1(?:beta)?/models/(.+):(?:generateContent|streamGenerateContent)"
    turns_field = "contents"
    other_input = ("systemInstruction", "system_instruction", "tools")

    def claims(self, path: str, headers: Mapping[str, str]) -> bool:
        return path.startswith(self.base_path) or ":" in path

    def keys_in(self, headers: Mapping[str, str], query: Mapping[str, str]) -> tuple[str | None, ...]:
        return headers.get("x-goog-api-key"), query.get("key")

    def free_reply(self, path: str, body: Json) -> Json | None:
        if not path.endswith(":countTokens"):
            return None
        return {"totalTokens": self.input_tokens(body.get("generateContentRequest") or body)}

    def streams(self, path: str, body: Json) -> bool:
        return path.endswith(":streamGenerateContent") or super().streams(path, body)

    def limit(self, body: Json) -> Any:
        return _setting(body, "maxOutputTokens", "max_output_tokens")

    def choices(self, body: Json) -> Any:
        return _setting(body, "candidateCount", "candidate_count")

    def whole(self, request: Request, reply: Reply, made: ModelOutput) -> Json:
        return _last_chunk(request, reply, made, _thoughts(reply), made.text)

    def stream(self, request: Request, reply: Reply, made: ModelOutput) -> Stream:
        if reply.refusal:
            return Stream([], [event(self.whole(request, reply, made))])
        so_far = {"promptTokenCount": made.input, "totalTokenCount": made.input}
        parts = [*_thoughts(reply), *({"text": piece} for piece in pieces(made.text))]
        text = [event(_chunk(request, reply, [part], {}, so_far)) for part in parts]
        return Stream(text, [event(_last_chunk(request, reply, made, [], ""))])

    def error(self, status: int, fields: Json) -> Json:
        name = _STATUS.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": status, "status": name, **fields}}

    def too_long(self, sent: int, window: int) -> Json:
        return {"message": f"The input token count ({sent}) exceeds the maximum number of tokens allowed ({window})."}

    def model_list(self, names: list[str]) -> Json:
        return {"models": [{"name": f"models/{name}", "displayName": name} for name in names]}


def _setting(body: Json, camel: str, snake: str) -> Any:
    settings = body.get("generationConfig") or body.get("generation_config") or {}
    return settings.get(camel, settings.get(snake))


def _thoughts(reply: Reply) -> list[Json]:
    return [{"text": reply.thought, "thought": True}] if reply.thought else []


def _last_chunk(request: Request, reply: Reply, made: ModelOutput, thoughts: list[Json], text: str) -> Json:
    # Gemini sends a call whole or not at all.
    whole = made.calls[:-1] if made.truncated else made.calls
    calls: list[Json] = [{"functionCall": {"name": call.name, "args": call.parsed}} for call in whole]
    said: list[Json] = [{"text": text}] if text or not calls else []
    if calls and signed(reply):
        calls[0]["thoughtSignature"] = signed(reply)
    elif reply.signature:
        said[0]["thoughtSignature"] = reply.signature
    counts = {
        "cachedContentTokenCount": made.cache_read,
        "candidatesTokenCount": made.output - made.reasoning,
        "thoughtsTokenCount": made.reasoning,
    }
    usage = {
        "promptTokenCount": made.input,
        # Gemini leaves out a count of zero.
        **{name: count for name, count in counts.items() if count},
        "totalTokenCount": made.input + made.output,
        **reply.extra_usage,
    }
    ending = {"finishReason": reply.finish or ("MAX_TOKENS" if made.truncated else "STOP")}
    if reply.continuation:
        ending["continuationToken"] = reply.continuation
    chunk = _chunk(request, reply, [*thoughts, *said, *calls], ending, usage)
    if reply.refusal:
        del chunk["candidates"]
        chunk["promptFeedback"] = {"blockReason": "PROHIBITED_CONTENT"}
    return chunk


def _chunk(request: Request, reply: Reply, parts: list[Json], ending: Json, usage: Json) -> Json:
    content = {"role": "model", "parts": parts}
    return {
        "candidates": [{"content": content, "index": index, **ending} for index in range(request.choices)],
        "usageMetadata": usage,
        "modelVersion": reply.served or request.model,
        "responseId": f"reply-{request.number}",
    }


TWINS = (Gemini(),)
