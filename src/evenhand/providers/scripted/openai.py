"""Chat Completions, Responses and embeddings, from the provider's side."""

import base64
import hashlib
import itertools
import struct
import time
from typing import Any

from evenhand.providers.scripted.billing import Output
from evenhand.providers.scripted.dialect import Dialect, Stream, event, named_event, pieces
from evenhand.providers.scripted.script import Json, Reply, Request
from evenhand.records.provider import Api

DIMENSIONS = 8
_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}


class _OpenAI(Dialect):
    def error(self, status: int, fields: Json) -> Json:
        kind = "server_error" if status >= 500 else "requests" if status == 429 else "invalid_request_error"
        return {"error": {"type": kind, "param": None, "code": _CODES.get(status), **fields}}

    def model_list(self, names: list[str]) -> Json:
        models = [{"id": name, "object": "model", "created": 0, "owned_by": "scripted"} for name in names]
        return {"object": "list", "data": models}


class Chat(_OpenAI):
    api = Api.CHAT
    turns_field = "messages"
    other_input = ("tools",)

    def limit(self, body: Json) -> Any:
        return body.get("max_completion_tokens") or body.get("max_tokens")

    def choices(self, body: Json) -> Any:
        return body.get("n")

    def whole(self, request: Request, reply: Reply, made: Output) -> Json:
        choice = {
            "message": {"role": "assistant", "content": made.text, "refusal": None},
            "logprobs": None,
            "finish_reason": "length" if made.truncated else "stop",
        }
        return {
            **self._head(request, reply, "chat.completion"),
            "choices": [{"index": index, **choice} for index in range(request.choices)],
            "usage": self._usage(reply, made),
        }

    def stream(self, request: Request, reply: Reply, made: Output) -> Stream:
        head = self._head(request, reply, "chat.completion.chunk")
        with_usage = (request.body.get("stream_options") or {}).get("include_usage")
        if with_usage:
            head["usage"] = None

        def chunks(deltas: list[Json], reason: str | None = None) -> list[bytes]:
            return [
                event({**head, "choices": [{"index": index, "delta": delta, "finish_reason": reason}]})
                for delta in deltas
                for index in range(request.choices)
            ]

        text = chunks([{"role": "assistant", "content": ""}, *({"content": piece} for piece in pieces(made.text))])
        ending = chunks([{}], "length" if made.truncated else "stop")
        if with_usage:
            ending.append(event({**head, "choices": [], "usage": self._usage(reply, made)}))
        return Stream(text, [*ending, b"data: [DONE]\n\n"])

    def _head(self, request: Request, reply: Reply, kind: str) -> Json:
        model = reply.served or request.model
        return {"id": f"chatcmpl-{request.number}", "object": kind, "created": int(time.time()), "model": model}

    def _usage(self, reply: Reply, made: Output) -> Json:
        return {
            "prompt_tokens": made.input,
            "completion_tokens": made.output,
            "total_tokens": made.input + made.output,
            "prompt_tokens_details": {"cached_tokens": made.cache_read, "cache_write_tokens": made.cache_write},
            "completion_tokens_details": {"reasoning_tokens": made.reasoning},
            **reply.extra_usage,
        }


class Responses(_OpenAI):
    api = Api.RESPONSES
    turns_field = "input"
    other_input = ("instructions", "tools")

    def limit(self, body: Json) -> Any:
        return body.get("max_output_tokens")

    def whole(self, request: Request, reply: Reply, made: Output) -> Json:
        status = "incomplete" if made.truncated else "completed"
        part = {"type": "output_text", "text": made.text, "annotations": []}
        item = {"id": f"msg_{request.number}", "type": "message", "role": "assistant", "status": status}
        return {
            **empty_response(f"resp_{request.number}", reply.served or request.model, status),
            "incomplete_details": {"reason": "max_output_tokens"} if made.truncated else None,
            "output": [{**item, "content": [part]}],
            "usage": {
                "input_tokens": made.input,
                "input_tokens_details": {"cached_tokens": made.cache_read, "cache_write_tokens": made.cache_write},
                "output_tokens": made.output,
                "output_tokens_details": {"reasoning_tokens": made.reasoning},
                "total_tokens": made.input + made.output,
                **reply.extra_usage,
            },
        }

    def stream(self, request: Request, reply: Reply, made: Output) -> Stream:
        final = self.whole(request, reply, made)
        item = final["output"][0]
        part, at = item["content"][0], {"item_id": item["id"], "output_index": 0, "content_index": 0}
        begun, numbers = empty_response(final["id"], final["model"], "in_progress"), itertools.count()

        def step(kind: str, **fields: Any) -> bytes:
            return named_event(f"response.{kind}", sequence_number=next(numbers), **fields)

        text = [
            step("created", response=begun),
            step("in_progress", response=begun),
            step("output_item.added", output_index=0, item={**item, "status": "in_progress", "content": []}),
            step("content_part.added", **at, part={**part, "text": ""}),
            *(step("output_text.delta", **at, delta=piece, logprobs=[]) for piece in pieces(made.text)),
        ]
        ending = [
            step("output_text.done", **at, text=made.text, logprobs=[]),
            step("content_part.done", **at, part=part),
            step("output_item.done", output_index=0, item=item),
            step(final["status"], response=final),
        ]
        return Stream(text, ending)

    def error_event(self, status: int, fields: Json) -> bytes:
        error = self.error(status, fields)["error"]
        code = error["code"] or error["type"]
        return named_event("error", code=code, message=error["message"], param=None, sequence_number=0)


def empty_response(name: str, model: str, status: str) -> Json:
    return {
        "id": name,
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": status,
        "error": None,
        "incomplete_details": None,
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": None,
    }


class Embeddings(_OpenAI):
    api = Api.EMBEDDINGS
    turns_field = "input"

    def whole(self, request: Request, reply: Reply, made: Output) -> Json:
        given = request.body["input"]
        texts = [given] if isinstance(given, str) or (given and isinstance(given[0], int)) else given
        packed = request.body.get("encoding_format") == "base64"
        return {
            "object": "list",
            "model": reply.served or request.model,
            "data": [
                {"object": "embedding", "index": index, "embedding": _vector(str(text), packed)}
                for index, text in enumerate(texts)
            ],
            "usage": {"prompt_tokens": made.input, "total_tokens": made.input, **reply.extra_usage},
        }


def _vector(text: str, packed: bool) -> list[float] | str:
    vector = [byte / 128 - 1 for byte in hashlib.shake_128(text.encode()).digest(DIMENSIONS)]
    return base64.b64encode(struct.pack(f"<{DIMENSIONS}f", *vector)).decode() if packed else vector
