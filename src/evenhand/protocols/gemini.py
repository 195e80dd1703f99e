"""Gemini's own protocol. Every field of a request may be spelt in camel case or with underscores."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

from evenhand.options.extra_body import folded
from evenhand.protocols.common.base import (
    INLINE_IMAGE,
    TOOL_FRAMING,
    ApiProtocol,
    ConversationProtocol,
    CostFactors,
    Destination,
    ReplySummary,
    SdkVariables,
    data_url_start,
    required_count,
    text_or_none,
    token_count,
)
from evenhand.protocols.common.dialect import Dialect, joined_text, non_empty, read_tool_call, sum_counts
from evenhand.protocols.common.fields import (
    MALFORMED,
    Json,
    asks_for_images,
    first_of,
    merge_patch,
    names,
    unescaped,
    unknown_in,
)
from evenhand.protocols.common.replies import first_choices, latest_fields, merge_deltas
from evenhand.protocols.common.transcript import ToolUse, TranscriptItem, TranscriptReader, as_string
from evenhand.protocols.common.turns import Message, ToolResult, ToolSpec, Turn, UserTurn
from evenhand.protocols.other import OTHER
from evenhand.records.call import Usage
from evenhand.records.price import CacheWrites
from evenhand.records.provider import Api, Provider

_CALLER_RUNS = ("functionDeclarations", "function_declarations")
_STORED = ("cachedContent", "cached_content", "continuationToken", "continuation_token")
_SETTINGS = names(
    """stopSequences responseMimeType responseSchema responseJsonSchema responseFormat responseModalities
    responseLogprobs thinkingConfig mediaResolution speechConfig audioTimestamp enableEnhancedCivicAnswers"""
)
# The model then reads a film as often as it likes.
_ROAMING = re.compile(rb'"media_?processing":\s*"agentic"', re.I)
_STATUS = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 402: "RESOURCE_EXHAUSTED", 403: "PERMISSION_DENIED"}
_CALL = re.compile(r"/models/(.+):(\w+)")
_MEDIA = ("inlineData", "inline_data", "fileData", "file_data")
OUTPUT_OF_A_REQUEST = 65_536
"""The output of one streamed request. For a longer reply Gemini must be given a higher limit, and asked to continue."""


class GeminiDialect(Dialect):
    """Writes and reads conversations in generateContent."""

    path = "/v1beta/models/{model}:generateContent"
    text_only: ClassVar[Json] = {"toolConfig": {"functionCallingConfig": {"mode": "NONE"}}}
    calls_arrive_whole = True

    def model_turn(self, text: str) -> Turn:
        return Turn(text, (), [{"role": "model", "parts": [{"text": text}]}])

    def user_with_pictures(self, turn: UserTurn) -> Json:
        images = [
            {"inlineData": {"mimeType": one.media_type, "data": one.encoded}}
            if one.encoded
            else {"fileData": {"mimeType": one.media_type, "fileUri": one.url}}
            for one in turn.pictures
        ]
        return {"role": "user", "parts": [*images, {"text": turn.text}]}

    def argument_holders(self, verbatim: Sequence[Json]) -> list[tuple[Json, str]]:
        return [(call, "args") for turn in verbatim for part in turn["parts"] if (call := part.get("functionCall"))]

    def limit(self, tokens: int, chat_field: str) -> Json:
        return {"generationConfig": {"maxOutputTokens": tokens}}

    def user(self, text: str) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def results(self, results: list[ToolResult]) -> list[Json]:
        answers = (
            non_empty(id=one.call.id, name=one.call.name, response={"error" if one.failed else "output": one.text})
            for one in results
        )
        return [{"role": "user", "parts": [{"functionResponse": answer} for answer in answers]}]

    def body(
        self, model: str, system: str | None, history: Sequence[Message], tools: Sequence[ToolSpec], prefix: str = ""
    ) -> Json:
        # Gemini refuses the schema of an object with no properties, and in `parameters` much of JSON Schema.
        declared = [
            non_empty(name=name, description=about, parametersJsonSchema=schema.get("properties") and schema)
            for name, about, schema in tools
        ]
        return non_empty(
            contents=self.turns(history),
            systemInstruction=system and {"parts": [{"text": system}]},
            tools=tools and [{"functionDeclarations": declared}],
        )

    def read(self, reply: Json, number: int) -> Turn:
        candidate = (reply.get("candidates") or [{}])[0]
        parts = (candidate.get("content") or {}).get("parts") or []
        calls = [
            read_tool_call(call.get("id") or "", call, "args") for part in parts if (call := part.get("functionCall"))
        ]
        return Turn(
            joined_text(parts),
            calls,
            [{"role": "model", "parts": parts}] if parts else [],
            continuation=candidate.get("continuationToken")
            if candidate.get("finishReason") == "CONTINUATION"
            else None,
            prompt_tokens=sum_counts(reply.get("usageMetadata"), "promptTokenCount"),
        )

    def continuation_fields(self, turn: Turn) -> Json:
        return non_empty(continuationToken=turn.continuation)

    def join(self, turn: Turn, rest: Turn) -> Turn:
        parts = [part for one in (*turn.verbatim, *rest.verbatim) for part in one["parts"]]
        return replace(super().join(turn, rest), verbatim=[{"role": "model", "parts": parts}] if parts else [])


class GeminiTranscript(TranscriptReader):
    """Reads Gemini's contents, parts and function declarations."""

    system_fields = ("systemInstruction", "system_instruction")
    turns_fields = ("contents",)
    tool_groups = _CALLER_RUNS
    schema_fields = ("parameters", "parametersJsonSchema", "parameters_json_schema")

    def read_part(self, part: Json) -> ToolUse | TranscriptItem | None:
        if (found := super().read_part(part)) is not None:
            return found
        if call := first_of(part, "functionCall", "function_call"):
            return ToolUse(as_string(call.get("id")), as_string(call.get("name")), call.get("args"))
        if result := first_of(part, "functionResponse", "function_response"):
            values = (result.get("response") or {}).values()
            return TranscriptItem("tool", "\n".join(map(str, values)), answers=as_string(result.get("id")))
        return None

    def media_kind(self, part: Json) -> object:
        if media := first_of(part, *_MEDIA):
            return first_of(media, "mimeType", "mime_type") or "file"
        return super().media_kind(part)

    def forbids_tools(self, body: Json) -> bool:
        calling = first_of(first_of(body, "toolConfig", "tool_config") or {}, "functionCallingConfig") or {}
        return calling.get("mode") == "NONE"


class GeminiProtocol(ConversationProtocol):
    """Google's :generateContent and :streamGenerateContent."""

    api = Api.GEMINI
    dialect = GeminiDialect()
    transcript = GeminiTranscript()
    versions = ("/v1beta", "/v1alpha")
    blocked_paths = ("/(cachedContents|tunedModels)(/|$)", ":(batchGenerate|async|predict)", "generateContent$")
    lists_models_in_pages = True
    key_header, key_parameter = "x-goog-api-key", "key"
    sdk_variables = SdkVariables("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY")
    sdk_base_path = ""
    turns_field = "contents"
    limit_fields: ClassVar[tuple[str, ...]] = ("maxOutputTokens", "max_output_tokens")
    known_fields = names(
        """model contents systemInstruction generationConfig safetySettings tools toolConfig cachedContent
        continuationToken serviceTier labels store cacheControl"""
    )
    media_marks = (b'"inlineData":', b'"inline_data":', b'"fileData":', b'"file_data":')
    sampler_fields = ("temperature", "topP", "top_p", "topK", "top_k", "seed", "thinkingConfig", "thinking_config")
    top_p_field = "topP"
    prompt_fields = ("systemInstruction", "tools")
    media_fields = (*ApiProtocol.media_fields, "inlineData")
    part_holders = (*ApiProtocol.part_holders, "functionResponse", "function_response")
    may_charge_limits = False
    stream_query = (("alt", "sse"),)
    streams_as_json = True
    count_field = "totalTokens"
    countable_fields = names(
        """contents tools systemInstruction system_instruction toolConfig tool_config generationConfig
        generation_config cachedContent cached_content"""
    )

    def destination(self, path: str) -> Destination | None:
        if not (call := _CALL.fullmatch(path)):
            return None
        model, action = call.groups()
        return Destination(_ACTIONS.get(action, OTHER), self.api, path, free=action == "countTokens", model=model)

    def is_conversation(self, path: str) -> bool:
        return path.endswith((":generateContent", ":streamGenerateContent"))

    def path_with_model(self, to: Destination, model: str) -> str:
        return to.path.replace(f"/{to.model}:", f"/{model.removeprefix('models/')}:", 1)

    def key_headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def settings(self, body: Json) -> Json:
        return body.get("generationConfig") or body.get("generation_config") or {}

    def unknown_field(self, body: Json) -> str | None:
        settings = _in_camel_case(self.settings(body))
        if asks_for_images(settings.get("responseModalities")):
            return "generationConfig.responseModalities"
        unknown = unknown_in(_in_camel_case(body), self.known_fields)
        return unknown or unknown_in(settings, _SETTINGS, "generationConfig.")

    def pin(self, body: Json, name: str, value: Any) -> None:
        body["generationConfig"] = {**self.settings(body), name: value}
        body.pop("generation_config", None)

    def pin_effort(self, body: Json, effort: str, provider: Provider) -> tuple[str, ...]:
        settings = self.settings(body)
        own = settings.pop("thinking_config", None) or settings.get("thinkingConfig") or {}
        # Gemini takes a level or a budget, and has no level for none.
        level = {"thinkingBudget": 0} if effort == "none" else {"thinkingLevel": effort.upper()}
        shown = {name: own[name] for name in ("includeThoughts", "include_thoughts") if name in own}
        self.pin(body, "thinkingConfig", shown | level)
        return ("thinking", "budget 0")

    def thinking_budget(self, budget: int, provider: Provider) -> tuple[str, Any] | None:
        return "thinkingConfig", {"thinkingBudget": budget}

    def remove_thinking(self, body: Json, name: str) -> Any:
        settings = self.settings(body)
        return settings.pop("thinking_config", None) or settings.get(name)

    def with_extra(self, body: Json, extra: Json) -> Json:
        merged: Json = merge_patch(body, _extra_in_camel_case(extra), either_case=True)
        return merged

    def extra_names(self, extra: Json) -> dict[str, str]:
        settings = (value if folded(name) == "generationconfig" else [name] for name, value in extra.items())
        return {name: _camel(name) for some in settings for name in some}

    def default_limit(self, maximum: int, *, streamed: bool) -> int | None:
        if maximum <= OUTPUT_OF_A_REQUEST:
            return None
        return OUTPUT_OF_A_REQUEST if streamed else OUTPUT_OF_A_REQUEST // 2

    def shares_limit(self, body: Json) -> bool:
        return "continuationToken" in body

    def find_image(self, part: Json) -> tuple[str | None, str]:
        for field in ("inlineData", "inline_data"):
            if isinstance(blob := part.get(field), dict):
                start = data_url_start(blob)
                return field if INLINE_IMAGE.match(start) else None, start
        return super().find_image(part)

    def count_request(self, model: str, fields: Json) -> tuple[str, Json]:
        name = f"models/{model.removeprefix('models/')}"
        return f"/{name}:countTokens", {"generateContentRequest": {"model": name, **fields}}

    def has_uncounted_input(self, body: Json, factors: CostFactors) -> bool:
        return bool(first_of(body, "continuationToken", "continuation_token"))

    def is_streamed(self, path: str, body: Json) -> bool:
        return path.endswith(":streamGenerateContent") or super().is_streamed(path, body)

    def unstreamed_path(self, path: str) -> str:
        return path.replace(":streamGenerateContent", ":generateContent")

    def as_stream(self, path: str, raw: bytes) -> tuple[str, bytes]:
        return path.replace(":generateContent", ":streamGenerateContent"), raw

    def error_body(self, status: int, kind: str, message: str) -> Json:
        return {
            "error": {"code": status, "message": message, "status": _STATUS.get(status, "UNAVAILABLE"), "type": kind}
        }

    def cost_factors(self, body: Json, raw: bytes) -> CostFactors:
        settings, tools = self.settings(body), body.get("tools") or []
        offered = [
            name
            for tool in (tools if isinstance(tools, list) else [tools])
            for name, value in tool.items()
            if value is not None
        ]
        offered += ["mediaProcessing"] if _ROAMING.search(unescaped(body, raw)) else []
        return CostFactors(
            choices=max(token_count(settings.get("candidateCount")), token_count(settings.get("candidate_count")), 1),
            tier=str(body.get("serviceTier") or body.get("service_tier") or "standard").lower(),
            writes=CacheWrites.NONE,
            hidden_tokens=TOOL_FRAMING if tools else 0,
            provider_tool=next((name for name in offered if name not in _CALLER_RUNS), None),
            stored_input=any(body.get(name) for name in _STORED),
        )

    def read(self, events: list[Json]) -> ReplySummary:
        summary, usage = ReplySummary(), None
        searches: set[str] = set()
        finished: dict[object, bool] = {}
        for event in events:
            summary.error = event.get("error") or summary.error
            summary.served = text_or_none(event.get("modelVersion")) or summary.served
            # Each chunk carries the running totals.
            usage = event.get("usageMetadata") or usage
            if (event.get("promptFeedback") or {}).get("blockReason"):
                summary.complete = True
                summary.end("refusal")
            for candidate in event.get("candidates") or ():
                index = candidate.get("index") or 0
                finished[index] = finished.get(index) or bool(candidate.get("finishReason"))
                summary.end(candidate.get("finishReason"))
                searches.update((candidate.get("groundingMetadata") or {}).get("webSearchQueries") or ())
        summary.complete |= bool(finished) and all(finished.values())
        if summary.complete and usage:
            with suppress(*MALFORMED):
                summary.usage = _read_usage(usage, len(searches))
        return summary

    def gather(self, events: list[Json]) -> Json:
        candidates = first_choices(events, "candidates")
        runs: list[list[Json]] = []
        for part in (part for one in candidates for part in (one.get("content") or {}).get("parts") or ()):
            # A part with a signature must go back as it came.
            if (
                runs
                and part.keys() == runs[-1][0].keys() <= {"text", "thought"}
                and _thought(part) == _thought(runs[-1][0])
            ):
                runs[-1].append(part)
            elif part != {"text": ""}:
                runs.append([part])
        content = {"role": "model", "parts": [merge_deltas(run) if run[1:] else run[0] for run in runs]}
        return latest_fields(events) | (
            {"candidates": [latest_fields(candidates) | {"content": content}]} if candidates else {}
        )

    def reply_turns(self, reply: Json) -> list[Json]:
        return [reply["candidates"][0]["content"]] if "candidates" in reply else []


class GeminiEmbedProtocol(GeminiProtocol):
    """Google's :embedContent."""

    turns_field = "content"
    limit_fields = ()
    known_fields = names("model content requests taskType title embedContentConfig")
    generates = False

    def cost_factors(self, body: Json, raw: bytes) -> CostFactors:
        return CostFactors(writes=CacheWrites.NONE, tier="standard")

    def read(self, events: list[Json]) -> ReplySummary:
        reply = events[-1]
        summary = ReplySummary(complete="embedding" in reply or "embeddings" in reply, error=reply.get("error"))
        with suppress(*MALFORMED):
            summary.usage = _read_usage(reply["usageMetadata"], 0)
        return summary


class GeminiBatchEmbedProtocol(GeminiEmbedProtocol):
    """Google's :batchEmbedContents."""

    turns_field = "requests"


PROTOCOL = GeminiProtocol()
_ACTIONS: dict[str, ApiProtocol] = {
    "generateContent": PROTOCOL,
    "streamGenerateContent": PROTOCOL,
    "embedContent": GeminiEmbedProtocol(),
    "batchEmbedContents": GeminiBatchEmbedProtocol(),
}


def _camel(name: str) -> str:
    return re.sub("_([a-z])", lambda found: found[1].upper(), name)


def _extra_in_camel_case(fields: Json) -> Json:
    """Respell Gemini's own names in camel case, but not those in a user's schema or labels."""
    named = {_camel(name): value for name, value in fields.items()}
    holders = (name for name in ("generationConfig", "thinkingConfig") if isinstance(named.get(name), dict))
    return named | {name: _extra_in_camel_case(named[name]) for name in holders}


def _in_camel_case(fields: Any) -> Json:
    named = fields.items() if isinstance(fields, dict) else ()
    return {_camel(name): value for name, value in named if value is not None}


def _read_usage(usage: Json, searches: int) -> Usage:
    prompt, fetched = required_count(usage.get("promptTokenCount")), token_count(usage.get("toolUsePromptTokenCount"))
    output, thoughts = token_count(usage.get("candidatesTokenCount")), token_count(usage.get("thoughtsTokenCount"))
    if token_count(usage.get("totalTokenCount")) != prompt + fetched + output:
        output += thoughts
    media = {}
    for kind in ("audio", "image", "video"):
        # Embeddings spell the field differently.
        given = _of_modality(usage, "promptTokensDetails", kind) or _of_modality(usage, "promptTokenDetails", kind)
        media[f"input_{kind}"] = given - _of_modality(usage, "cacheTokensDetails", kind)
        media[f"output_{kind}"] = _of_modality(usage, "candidatesTokensDetails", kind)
    return Usage(
        # What a search retrieves is paid for by the search, not by the token.
        input=prompt + (0 if searches else fetched),
        output=output,
        cache_read=token_count(usage.get("cachedContentTokenCount")),
        reasoning=thoughts,
        searches=searches,
        media={kind: tokens for kind, tokens in media.items() if tokens > 0},
        tier=(text_or_none(usage.get("serviceTier")) or "").lower() or None,
    )


def _of_modality(usage: Json, details: str, kind: str) -> int:
    modality = kind.upper()
    return sum(
        token_count(part.get("tokenCount")) for part in usage.get(details) or () if part.get("modality") == modality
    )


def _thought(part: Json) -> bool:
    return bool(part.get("thought"))
