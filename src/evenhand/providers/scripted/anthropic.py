"""Anthropic Messages, from the provider's side."""

from typing import Any

from evenhand.providers.scripted.billing import Output
from evenhand.providers.scripted.dialect import Dialect, Stream, named_event, pieces
from evenhand.providers.scripted.script import Json, Reply, Request
from evenhand.records.provider import Api

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Messages(Dialect):
    api = Api.MESSAGES
    turns_field = "messages"
    other_input = ("system", "tools")

    def limit(self, body: Json) -> Any:
        return body["max_tokens"]

    def whole(self, request: Request, reply: Reply, made: Output) -> Json:
        return {
            "id": f"msg_{request.number}",
            "type": "message",
            "role": "assistant",
            "model": reply.served or request.model,
            "content": [{"type": "text", "text": made.text}],
            "stop_reason": "max_tokens" if made.truncated else "end_turn",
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

    def stream(self, request: Request, reply: Reply, made: Output) -> Stream:
        final = self.whole(request, reply, made)
        so_far = {**final["usage"], "output_tokens": min(made.output, 1), "output_tokens_details": None}
        totals = {name: n for name, n in final["usage"].items() if name not in ("cache_creation", "service_tier")}
        deltas = ({"type": "text_delta", "text": piece} for piece in pieces(made.text))
        text = [
            named_event("message_start", message={**final, "content": [], "stop_reason": None, "usage": so_far}),
            named_event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
            named_event("ping"),
            *(named_event("content_block_delta", index=0, delta=delta) for delta in deltas),
        ]
        stop = {"stop_reason": final["stop_reason"], "stop_sequence": None}
        ending = [
            named_event("content_block_stop", index=0),
            named_event("message_delta", delta=stop, usage=totals),
            named_event("message_stop"),
        ]
        return Stream(text, ending)

    def error(self, status: int, fields: Json) -> Json:
        kind = _TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, **fields}}

    def error_event(self, status: int, fields: Json) -> bytes:
        return named_event("error", error=self.error(status, fields)["error"])

    def model_list(self, names: list[str]) -> Json:
        made = "1970-01-01T00:00:00Z"
        models = [{"id": name, "type": "model", "display_name": name, "created_at": made} for name in names]
        return {"data": models, "has_more": False, "first_id": None, "last_id": None}
