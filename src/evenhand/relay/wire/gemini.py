"""Gemini's generateContent. Every field of a request may be spelt in camel case or with underscores."""

from contextlib import suppress
from typing import Any

from evenhand.providers.rates import Writes
from evenhand.records.call import Usage
from evenhand.records.provider import Api
from evenhand.relay.wire.base import MALFORMED, Demands, Json, Reading, Wire, count, required, text

TOOL_FRAMING = 1024
_CALLER_RUNS = ("functionDeclarations", "function_declarations")
_STATUS = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 402: "RESOURCE_EXHAUSTED", 403: "PERMISSION_DENIED"}


class Gemini(Wire):
    api = Api.GEMINI
    turns_field = "contents"
    limit_fields = ("maxOutputTokens", "max_output_tokens")
    media_marks = (b'"inlineData":', b'"inline_data":', b'"fileData":', b'"file_data":')
    sampler_fields = ("temperature", "topP", "top_p", "topK", "top_k", "seed", "thinkingConfig", "thinking_config")

    def settings(self, body: Json) -> Json:
        return body.get("generationConfig") or body.get("generation_config") or {}

    def pin(self, body: Json, name: str, value: Any) -> None:
        body["generationConfig"] = {**self.settings(body), name: value}
        body.pop("generation_config", None)

    def key_headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def error_body(self, status: int, kind: str, message: str) -> Json:
        return {
            "error": {"code": status, "message": message, "status": _STATUS.get(status, "UNAVAILABLE"), "type": kind}
        }

    def demands(self, body: Json, raw: bytes) -> Demands:
        settings, tools = self.settings(body), body.get("tools") or []
        names = [name for tool in (tools if isinstance(tools, list) else [tools]) for name in tool]
        return Demands(
            choices=max(count(settings.get("candidateCount")), count(settings.get("candidate_count")), 1),
            tier=str(body.get("serviceTier") or body.get("service_tier") or "standard").lower(),
            writes=Writes.NONE,
            hidden_tokens=TOOL_FRAMING if tools else 0,
            provider_tool=next((name for name in names if name not in _CALLER_RUNS), None),
            stored_input=bool(body.get("cachedContent") or body.get("cached_content")),
        )

    def read(self, events: list[Json]) -> Reading:
        reading, usage = Reading(), None
        searches: set[str] = set()
        for event in events:
            reading.error = event.get("error") or reading.error
            reading.served = text(event.get("modelVersion")) or reading.served
            # Each chunk carries the running totals.
            usage = event.get("usageMetadata") or usage
            reading.complete |= bool((event.get("promptFeedback") or {}).get("blockReason"))
            for candidate in event.get("candidates") or ():
                reading.complete |= bool(candidate.get("finishReason"))
                reading.truncated |= candidate.get("finishReason") == "MAX_TOKENS"
                searches.update((candidate.get("groundingMetadata") or {}).get("webSearchQueries") or ())
        if reading.complete and usage:
            with suppress(*MALFORMED):
                reading.usage = _read_usage(usage, len(searches))
        return reading


def _read_usage(usage: Json, searches: int) -> Usage:
    prompt, fetched = required(usage.get("promptTokenCount")), count(usage.get("toolUsePromptTokenCount"))
    output, thoughts = count(usage.get("candidatesTokenCount")), count(usage.get("thoughtsTokenCount"))
    if count(usage.get("totalTokenCount")) != prompt + fetched + output:
        output += thoughts
    media = {
        "input_audio": _of_modality(usage, "promptTokensDetails", "AUDIO")
        - _of_modality(usage, "cacheTokensDetails", "AUDIO"),
        "output_audio": _of_modality(usage, "candidatesTokensDetails", "AUDIO"),
        "output_image": _of_modality(usage, "candidatesTokensDetails", "IMAGE"),
    }
    return Usage(
        # What a search retrieves is paid for by the search, not by the token.
        input=prompt + (0 if searches else fetched),
        output=output,
        cache_read=count(usage.get("cachedContentTokenCount")),
        reasoning=thoughts,
        searches=searches,
        media={kind: tokens for kind, tokens in media.items() if tokens > 0},
        tier=(text(usage.get("serviceTier")) or "").lower() or None,
    )


def _of_modality(usage: Json, details: str, modality: str) -> int:
    return sum(count(part.get("tokenCount")) for part in usage.get(details) or () if part.get("modality") == modality)
