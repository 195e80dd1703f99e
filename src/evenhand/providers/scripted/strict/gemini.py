"""The Gemini API's rules. "The SDK" is google-genai 3.12."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from evenhand.providers.scripted.billing import ModelOutput, produce
from evenhand.providers.scripted.protocol import Stream, event, pieces
from evenhand.providers.scripted.protocols.gemini import Gemini
from evenhand.providers.scripted.protocols.openai import DONE, Chat, Embeddings
from evenhand.providers.scripted.quota import Kind, LimitHit, QuotaLeft
from evenhand.providers.scripted.script import Json, Reply, Request
from evenhand.providers.scripted.strict.host import (
    RejectedError,
    ScriptedHost,
    by_name,
    check_chat_results,
    limited,
    pause,
    seal,
    speaking,
    unknown,
    words,
)
from evenhand.providers.scripted.strict.openai import CHAT_FIELDS
from evenhand.records.provider import Api


class GeminiModel(NamedTuple):
    most: int
    levels: frozenset[str]
    """Of thinking."""


# litellm 1.115.1's model table; pydantic-ai 2.85, profiles/google.py.
MODELS = {
    r"gemini-2": GeminiModel(65_536, frozenset()),
    r"gemini-3\.([78]|1-pro)|gemini-\D*latest": GeminiModel(65_536, words("low medium high")),
    r"gemini-3": GeminiModel(65_536, words("minimal low medium high")),
    r"gemini-4-carbon": GeminiModel(1_048_576, words("low medium high")),
    r"": GeminiModel(1_048_576, words("low medium high xhigh")),
}
_RETIRED = re.compile(r"gemini-(1|2\.0|2\.5-(pro|flash)$|3-pro|4-argon)")
# What one request to a Gemini 4 model gives: ai.google.dev/gemini-api/docs/generate-content/long-decode.
HOP, UNSTREAMED_HOP = 65_536, 32_768
# The SDK's GenerateContent converter, GenerationConfig and Schema.
_FIELDS = words(
    """model contents systemInstruction tools toolConfig safetySettings generationConfig cachedContent serviceTier
    continuationToken labels"""
)
_SETTINGS = words(
    """candidateCount enableEnhancedCivicAnswers frequencyPenalty imageConfig logprobs maxOutputTokens mediaResolution
    presencePenalty responseFormat responseJsonSchema responseLogprobs responseMimeType responseModalities
    responseSchema seed speechConfig stopSequences temperature thinkingConfig topK topP"""
)
_SCHEMA = words(
    """anyOf default description enum example format items maxItems maxLength maxProperties maximum minItems minLength
    minProperties minimum nullable pattern properties propertyOrdering required title type"""
)
SIGNATURE = seal("gemini")
# The others stand in on a call that no Gemini model made: pi 1.10, google-interactions.js.
_ACCEPTED = (SIGNATURE, "skip_thought_signature_validator", "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=")
_RPC = "type.googleapis.com/google.rpc"


class CompatibleChat(Chat):
    """Its OpenAI-style endpoint, as in replies recorded in November 2026 and in earendil-works/pi 7745."""

    def calls(self, reply: Reply, made: ModelOutput) -> list[Json]:
        first, *rest = super().calls(reply, made)
        return [first | _signed(reply), *rest]

    def reasoning(self, reply: Reply, made: ModelOutput) -> Json:
        return {} if made.calls else _signed(reply)

    def usage(self, reply: Reply, made: ModelOutput) -> Json:
        """Thinking shows only in the total."""
        cached = {"prompt_tokens_details": {"cached_tokens": made.cache_read}} if made.cache_read else {}
        counts = {"prompt_tokens": made.input, "completion_tokens": made.output - made.reasoning}
        return {**counts, **cached, "total_tokens": made.input + made.output}

    def stream(self, request: Request, reply: Reply, made: ModelOutput) -> Stream:
        """Each call comes whole and has no index (discuss.ai.google.dev/t/59886), and each chunk has the usage."""
        final = self.whole(request, reply, made)
        choice, head = final.pop("choices")[0], final | {"object": "chat.completion.chunk"}
        if not (request.body.get("stream_options") or {}).get("include_usage"):
            del head["usage"]

        def chunk(delta: Json, **more: str) -> bytes:
            return event({**head, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}, **more}]})

        text = [chunk({"content": piece}) for piece in pieces(made.text) if piece]
        text += (chunk({"tool_calls": [call]}) for call in choice["message"].get("tool_calls", ()))
        reason = "stop" if choice["finish_reason"] == "tool_calls" else choice["finish_reason"]
        return Stream(text, [chunk(self.reasoning(reply, made), finish_reason=reason), DONE])

    def error(self, status: int, fields: Json) -> Json:
        return Gemini().error(status, fields)

    def error_body(self, status: int, fields: Json) -> Any:
        return [self.error(status, fields)]

    def too_long(self, sent: int, window: int) -> Json:
        return Gemini().too_long(sent, window)


class Google(ScriptedHost):
    dialects = speaking(Gemini(), CompatibleChat(), Embeddings())
    wrong_key = Reply(
        status=400,
        error={
            "message": "API key not valid. Please pass a valid API key.",
            "details": [{"@type": f"{_RPC}.ErrorInfo", "reason": "API_KEY_INVALID"}],
        },
    )

    def __init__(self) -> None:
        self._unfinished: dict[str, tuple[Reply, int]] = {}
        """By continuation token: the rest of a reply, and the tokens that it has had."""

    def admit(self, request: Request) -> Request:
        if request.api is Api.EMBEDDINGS:
            return request
        name = request.model.removeprefix("models/")
        if _RETIRED.match(name):
            raise RejectedError(f"This model models/{name} is no longer available.", 404)
        model, signs = by_name(name, MODELS), not name.startswith("gemini-2")
        # Quoted widely, from Vertex AI.
        if request.limit and request.limit > model.most:
            said = f"but the supported range is from 1 (inclusive) to {model.most + 1} (exclusive)."
            raise RejectedError(f"The request has a maxOutputTokens value of {request.limit} {said}")
        if request.api is Api.CHAT:
            _check_chat(request.body, model, signs=signs)
            return replace(request, limit=min(request.limit or HOP, HOP))
        _check_native(_camel(request.body), model, signs=signs)
        if model.most <= HOP:
            return limited(request, model.most)
        if token := request.body.get("continuationToken"):
            if token not in self._unfinished:
                raise RejectedError("The continuation token is not valid.")
            # What the earlier hops made is input to this one.
            made = self._unfinished[token][1]
            if (request.limit or HOP) <= made:
                raise RejectedError(f"Continuation token has already used output tokens: {made}.")
            return replace(request, limit=(request.limit or HOP) - made, input_tokens=request.input_tokens + made)
        # The guide says so under "Default output limits", though its own example of a loop sends more.
        if not request.stream and (request.limit or 0) > UNSTREAMED_HOP:
            raise RejectedError(f"max_output_tokens may exceed {UNSTREAMED_HOP} only in a streaming request.")
        return limited(request, _hop(request))

    def under_way(self, request: Request) -> Reply | None:
        return self._unfinished[token][0] if (token := request.body.get("continuationToken")) else None

    def shape(self, request: Request, reply: Reply) -> Reply:
        wanted, hop = produce(replace(request, limit=None, choices=1), reply).output, _hop(request)
        long_decode = request.api is Api.GEMINI and by_name(request.model, MODELS).most > HOP
        if not long_decode or reply.status >= 300 or min(wanted, request.limit or 0) <= hop:
            return replace(reply, signature=SIGNATURE)
        # It thinks until the last hop.
        token, earlier = seal(request.number), self._unfinished.get(request.body.get("continuationToken", ""))
        rest = replace(reply, reasoning=max(reply.reasoning - hop, 0), output_tokens=wanted - hop)
        self._unfinished[token] = rest, hop + (earlier[1] if earlier else 0)
        return Reply("", reasoning=hop, finish="CONTINUATION", continuation=token)

    # Only input counts as tokens, and no header tells of the quota: errors recorded in November 2026.

    def charge(self, request: Request) -> dict[Kind, int]:
        return {"requests": 1, "tokens": request.input_tokens}

    def announce(self, allowance: QuotaLeft) -> dict[str, str]:
        return {}

    def too_many(self, request: Request, allowance: QuotaLeft, short: LimitHit) -> Reply:
        metric, name = "generate_content_paid_tier_input_token_count", "GenerateContentInputTokensPerModelPerMinute"
        if short.kind == "requests":
            metric, name = "generate_requests_per_model", "GenerateRequestsPerMinutePerProjectPerModel"
        metric = f"generativelanguage.googleapis.com/{metric}"
        violation = {"quotaMetric": metric, "quotaId": name, "quotaDimensions": {"model": request.model}}
        if short.limit:
            violation["quotaValue"] = str(short.limit)
        said = (
            "You exceeded your current quota, please check your plan and billing details.\n"
            f"* Quota exceeded for metric: {metric}, limit: {short.limit}, model: {request.model}\n"
            f"Please retry in {math.ceil(1000 * short.wait) / 1000}s."
        )
        details = [
            {"@type": f"{_RPC}.QuotaFailure", "violations": [violation]},
            {"@type": f"{_RPC}.RetryInfo", "retryDelay": f"{pause(allowance, short.wait)}s"},
        ]
        return Reply(status=429, error={"message": said, "details": details})


def _hop(request: Request) -> int:
    return HOP if request.stream else UNSTREAMED_HOP


def _signed(reply: Reply) -> Json:
    return {"extra_content": {"google": {"thought_signature": reply.signature}}}


def _camel(fields: Json | None) -> Json:
    return {re.sub(r"_(\w)", lambda found: found[1].upper(), name): value for name, value in (fields or {}).items()}


def _check_known(fields: Json, known: frozenset[str]) -> None:
    if name := unknown(fields, known):
        raise RejectedError(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')


def _check_level(level: str | None, model: GeminiModel) -> None:
    if level and level.lower() not in model.levels:
        raise RejectedError(f"Thinking level {level.upper()} is not supported for this model.")


def check_signature(signature: str | None, name: str) -> None:
    """The first call of each step of this turn needs it: discuss.ai.google.dev/t/109823."""
    if not signature:
        raise RejectedError(f"Function call is missing a thought_signature in functionCall parts: `{name}`.")
    if signature not in _ACCEPTED:
        raise RejectedError("Corrupted thought signature.")


def steps_of_this_turn(messages: list[Json]) -> Iterator[Json]:
    """The assistant's messages with tool calls, back to the user's last."""
    for message in reversed(messages):
        if message["role"] == "user":
            return
        if message.get("tool_calls"):
            yield message


def _check_chat(body: Json, model: GeminiModel, *, signs: bool) -> None:
    # Quoted widely, for `store`.
    _check_known(body, CHAT_FIELDS - {"store"} | {"extra_body"})
    if signs and body.get("reasoning_effort") != "none":
        _check_level(body.get("reasoning_effort"), model)
    check_chat_results(body["messages"])
    for message in steps_of_this_turn(body["messages"]) if signs else ():
        call = message["tool_calls"][0]
        signature = (call.get("extra_content") or {}).get("google", {}).get("thought_signature")
        check_signature(signature, call["function"]["name"])


def _check_native(body: Json, model: GeminiModel, *, signs: bool) -> None:
    settings = _camel(body.get("generationConfig"))
    _check_known(body, _FIELDS)
    _check_known(settings, _SETTINGS)
    # pydantic-ai 2.85, profiles/google.py.
    if settings.get("presencePenalty") or settings.get("frequencyPenalty"):
        raise RejectedError("Penalty is not enabled for this model")
    thinking = _camel(settings.get("thinkingConfig"))
    _check_level(thinking.get("thinkingLevel"), model)
    # Quoted widely.
    if thinking.get("thinkingLevel") and thinking.get("thinkingBudget") is not None:
        raise RejectedError("You can only set only one of thinking budget and thinking level.")
    for tool in body.get("tools") or ():
        for declared in _camel(tool).get("functionDeclarations", ()):
            if schema := declared.get("parameters"):
                _check_schema(schema)
                # litellm 1.115.1, vertex_and_google_ai_studio_gemini.py.
                if not schema.get("properties"):
                    raise RejectedError("parameters.properties: should be non-empty for OBJECT type")
    _check_contents([[_camel(part) for part in turn["parts"]] for turn in body["contents"]], body, signs=signs)


def _check_contents(turns: list[list[Json]], body: Json, *, signs: bool) -> None:
    if not all(turns):
        raise RejectedError("contents.parts must not be empty.")
    # Quoted widely.
    for parts, following in pairwise([[], *turns, []]):
        if sum("functionCall" in one for one in parts) != sum("functionResponse" in one for one in following):
            raise RejectedError("The number of function response parts must equal the number of function call parts.")
    for turn, parts in reversed(list(zip(body["contents"], turns, strict=True))):
        if turn.get("role") != "model" and not any("functionResponse" in part for part in parts):
            break
        if signs and (call := next((part for part in parts if "functionCall" in part), None)):
            check_signature(call.get("thoughtSignature"), call["functionCall"]["name"])


def _check_schema(schema: Json) -> None:
    """Reject a tool's schema that Gemini would.

    `parameters` takes a part of OpenAPI's schemas. Any JSON Schema goes in `parametersJsonSchema`.
    """
    _check_known(fields := _camel(schema), _SCHEMA)
    if isinstance(schema.get("type"), list):
        raise RejectedError('Invalid JSON payload received. Unknown name "type": Proto field is not repeating.')
    for inner in (*schema.get("properties", {}).values(), *fields.get("anyOf", ()), schema.get("items")):
        if inner:
            _check_schema(inner)
