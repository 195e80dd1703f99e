"""Anthropic Messages, from the provider's side."""

from collections.abc import Iterator, Mapping
from typing import Any

from evenhand.providers.scripted.billing import ModelOutput
from evenhand.providers.scripted.protocol import ScriptedProtocol, Stream, named_event, pieces, signed
from evenhand.providers.scripted.script import Json, Reply, Request
from evenhand.records.provider import Api

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class Messages(ScriptedProtocol):
    api = Api.MESSAGES
    call_path = "/v1/messages"
    turns_field = "messages"
    other_input = ("system", "tools")

    def claims(self, path: str, headers: Mapping[str, str]) -> bool:
        return path.startswith(self.call_path) or "anthropic-version" in headers

    def keys_in(self, headers: Mapping[str, str], query: Mapping[str, str]) -> tuple[str | None, ...]:
        return (headers.get("x-api-key"),)

    def free_reply(self, path: str, body: Json) -> Json | None:
        return {"input_tokens": self.input_tokens(body)} if path == "/v1/messages/count_tokens" else None

    def limit(self, body: Json) -> Any:
        return body["max_tokens"]

    def whole(self, request: Request, reply: Reply, made: ModelOutput) -> Json:
        thinking = (
            [{"type": "thinking", "thinking": reply.thought, "signature": signed(reply)}] if signed(reply) else []
        )
        text = [{"type": "text", "text": made.text}] if made.text or not (made.calls or reply.signature) else []
        calls = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed} for call in made.calls]
        usual = "max_tokens" if made.truncated else "tool_use" if calls else "end_turn"
        return {
            "id": f"msg_{request.number}",
            "type": "message",
            "role": "assistant",
            "model": reply.served or request.model,
            "content": [*thinking, *text, *calls],
            "stop_reason": reply.finish or ("refusal" if reply.refusal else usual),
            "stop_sequence": None,
            "usage": {
                "input_tokens": made.uncached,
                "cache_read_input_tokens": made.cache_read,
                "cache_creation_input_tokens": made.cache_write,
                "cache_creation": {"ephemeral_5m_input_tokens": made.cache_write, "ephemeral_1h_input_tokens": 0},
                "output_tokens": made.output,
                "output_tokens_details": {"thinking_tokens": made.reasoning},
                "service_tier": "standard",
                **reply.extra_usage,
            },
        }

    def stream(self, request: Request, reply: Reply, made: ModelOutput) -> Stream:
        final = self.whole(request, reply, made)
        so_far = {**final["usage"], "output_tokens": min(made.output, 1), "output_tokens_details": None}
        totals = {name: n for name, n in final["usage"].items() if name not in ("cache_creation", "service_tier")}
        arguments = {call.id: call.arguments for call in made.calls}
        opening, *text = [
            named_event("message_start", message={**final, "content": [], "stop_reason": None, "usage": so_far}),
            *(one for index, block in enumerate(final["content"]) for one in _block_events(index, block, arguments)),
        ]
        stop = {"stop_reason": final["stop_reason"], "stop_sequence": None}
        ending = [*text[-1:], named_event("message_delta", delta=stop, usage=totals), named_event("message_stop")]
        return Stream([opening, *text[:-1]], ending)

    def error(self, status: int, fields: Json) -> Json:
        kind = _TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, **fields}}

    def too_long(self, sent: int, window: int) -> Json:
        return {"message": f"prompt is too long: {sent} tokens > {window} maximum"}

    def error_event(self, status: int, fields: Json) -> bytes:
        return named_event("error", error=self.error(status, fields)["error"])

    def model_list(self, names: list[str]) -> Json:
        made = "1970-01-01T00:00:00Z"
        models = [{"id": name, "type": "model", "display_name": name, "created_at": made} for name in names]
        return {"data": models, "has_more": False, "first_id": None, "last_id": None}


def _block_events(index: int, block: Json, arguments: dict[str, str]) -> Iterator[bytes]:
    empty: Json
    if block["type"] == "tool_use":
        empty = {"input": {}}
        deltas = [
            {"type": "input_json_delta", "partial_json": piece} for piece in ("", *pieces(arguments[block["id"]]))
        ]
    elif block["type"] == "thinking":
        empty = {"thinking": "", "signature": ""}
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(block["thinking"]) if piece]
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    else:
        empty = {"text": ""}
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(block["text"])]
    yield named_event("content_block_start", index=index, content_block=block | empty)
    if not index:
        yield named_event("ping")
    yield from (named_event("content_block_delta", index=index, delta=delta) for delta in deltas)
    yield named_event("content_block_stop", index=index)


TWINS = (Messages(),)
