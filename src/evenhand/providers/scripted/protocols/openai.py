"""Chat Completions, Responses and embeddings, from the provider's side."""

import base64
import hashlib
import re
import struct
import time
from collections.abc import Iterator, Mapping
from typing import Any

from evenhand.providers.scripted.billing import ModelOutput, WrittenCall
from evenhand.providers.scripted.protocol import ScriptedProtocol, Stream, event, named_event, pieces, signed
from evenhand.providers.scripted.script import FREE_TEXT, Json, Reply, Request
from evenhand.records.provider import Api

DIMENSIONS = 8
DONE = b"data: [DONE]\n\n"
_CODES = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}


class _OpenAI(ScriptedProtocol):
    def error(self, status: int, fields: Json) -> Json:
        kind = "server_error" if status >= 500 else "requests" if status == 429 else "invalid_request_error"
        return {"error": {"type": kind, "param": None, "code": _CODES.get(status), **fields}}

    def too_long(self, sent: int, window: int) -> Json:
        said = f"This model's maximum context length is {window} tokens. However, your messages have {sent} tokens."
        return {"message": said, "code": "context_length_exceeded", "param": self.turns_field}

    def model_list(self, names: list[str]) -> Json:
        models = [{"id": name, "object": "model", "created": 0, "owned_by": "scripted"} for name in names]
        return {"object": "list", "data": models}


class Chat(_OpenAI):
    api = Api.CHAT
    call_path = "/v1/chat/completions"
    turns_field = "messages"
    other_input = ("tools",)
    always_counts = False
    """Whether a stream ends with its usage even if the request does not ask for it."""

    def limit(self, body: Json) -> Any:
        return body.get("max_completion_tokens") or body.get("max_tokens")

    def choices(self, body: Json) -> Any:
        return body.get("n")

    def whole(self, request: Request, reply: Reply, made: ModelOutput) -> Json:
        message: Json = {"role": "assistant", "content": made.text, "refusal": None}
        if reply.refusal:
            message |= {"content": None, "refusal": made.text}
        if made.calls:
            message |= {"content": made.text or None, "tool_calls": self.calls(reply, made)}
        message |= self.reasoning(reply, made)
        choice = {"message": message, "logprobs": None, "finish_reason": _finish_reason(reply, made)}
        return {
            **self._head(request, reply, "chat.completion"),
            "choices": [{"index": index, **choice} for index in range(request.choices)],
            "usage": self.usage(reply, made) | dict(reply.extra_usage),
        }

    def stream(self, request: Request, reply: Reply, made: ModelOutput) -> Stream:
        head = self._head(request, reply, "chat.completion.chunk")
        with_usage = self.always_counts or (request.body.get("stream_options") or {}).get("include_usage")
        if with_usage:
            head["usage"] = None

        def chunks(deltas: list[Json], reason: str | None = None) -> list[bytes]:
            return [
                event({**head, "choices": [{"index": index, "delta": delta, "finish_reason": reason}]})
                for delta in deltas
                for index in range(request.choices)
            ]

        deltas: list[Json] = [{"role": "assistant", "content": ""}]
        deltas += self.reasoning_deltas(reply, made)
        deltas += ({"refusal" if reply.refusal else "content": piece} for piece in pieces(made.text))
        for index, call in enumerate(made.calls):
            parts = [
                _chat_call(call.id, call.name, ""),
                *({"function": {"arguments": p}} for p in pieces(call.arguments)),
            ]
            deltas += ({"tool_calls": [{"index": index, **part}]} for part in parts)
        text, ending = chunks(deltas), chunks([{}], _finish_reason(reply, made))
        if with_usage:
            ending.append(event({**head, "choices": [], "usage": self.usage(reply, made) | dict(reply.extra_usage)}))
        return Stream(text, [*ending, DONE])

    def calls(self, reply: Reply, made: ModelOutput) -> list[Json]:
        return [_chat_call(*call) for call in made.calls]

    def reasoning(self, reply: Reply, made: ModelOutput) -> Json:
        """The fields of a message that hold its reasoning."""
        return {"reasoning_content": reply.thought} if reply.thought else {}

    def reasoning_deltas(self, reply: Reply, made: ModelOutput) -> list[Json]:
        return [{"reasoning_content": piece} for piece in pieces(reply.thought) if piece]

    def _head(self, request: Request, reply: Reply, kind: str) -> Json:
        model = reply.served or request.model
        return {"id": f"chatcmpl-{request.number}", "object": kind, "created": int(time.time()), "model": model}

    def usage(self, reply: Reply, made: ModelOutput) -> Json:
        return {
            "prompt_tokens": made.input,
            "completion_tokens": made.output,
            "total_tokens": made.input + made.output,
            "prompt_tokens_details": {"cached_tokens": made.cache_read, "cache_write_tokens": made.cache_write},
            "completion_tokens_details": {"reasoning_tokens": made.reasoning},
        }


def _chat_call(name: str, tool: str, arguments: str) -> Json:
    return {"id": name, "type": "function", "function": {"name": tool, "arguments": arguments}}


def _finish_reason(reply: Reply, made: ModelOutput) -> str:
    return reply.finish or ("length" if made.truncated else "tool_calls" if made.calls else "stop")


class Responses(_OpenAI):
    api = Api.RESPONSES
    call_path = "/v1/responses"
    turns_field = "input"
    other_input = ("instructions", "tools")

    def claims(self, path: str, headers: Mapping[str, str]) -> bool:
        return path.startswith(self.call_path)

    def free_reply(self, path: str, body: Json) -> Json | None:
        if path == "/v1/responses/input_tokens":
            return {"object": "response.input_tokens", "input_tokens": self.input_tokens(body)}
        cancelled = re.fullmatch(r"/v1/responses/([\w-]+)/cancel", path)
        return empty_response(cancelled[1], "scripted", "cancelled") if cancelled else None

    def limit(self, body: Json) -> Any:
        return body.get("max_output_tokens")

    def whole(self, request: Request, reply: Reply, made: ModelOutput) -> Json:
        reason = reply.finish or ("max_output_tokens" if made.truncated else None)
        status = "incomplete" if reason else "completed"
        part: Json = {"type": "output_text", "text": made.text, "annotations": []}
        if reply.refusal:
            part = {"type": "refusal", "refusal": made.text}
        item = {"id": f"msg_{request.number}", "type": "message", "role": "assistant", "status": status}
        thought = {"id": f"rs_{request.number}", "type": "reasoning", **self.reasoning(reply)}
        calls = [_call_item(request, call, status) for call in made.calls]
        # A reply that is cut while it reasons has no message.
        said = [{**item, "content": [part]}] if made.text or not (calls or (reason and reply.signature)) else []
        ending: Json = {"incomplete_details": reason and {"reason": reason}}
        if reason == "failed":
            given = {"message": reply.error} if isinstance(reply.error, str) else reply.error or {}
            ending = {"status": reason, "error": {"code": "server_error", "message": "The reply failed.", **given}}
        return {
            **empty_response(f"resp_{request.number}", reply.served or request.model, status),
            **ending,
            "output": [*([thought] if signed(reply) else []), *said, *calls],
            "usage": {
                "input_tokens": made.input,
                "input_tokens_details": {"cached_tokens": made.cache_read, "cache_write_tokens": made.cache_write},
                "output_tokens": made.output,
                "output_tokens_details": {"reasoning_tokens": made.reasoning},
                "total_tokens": made.input + made.output,
                **reply.extra_usage,
            },
        }

    def reasoning(self, reply: Reply) -> Json:
        summary = [{"type": "summary_text", "text": reply.thought}] if reply.thought else []
        return {"summary": summary, "encrypted_content": signed(reply)}

    def stream(self, request: Request, reply: Reply, made: ModelOutput) -> Stream:
        final = self.whole(request, reply, made)
        begun = {"response": empty_response(final["id"], final["model"], "in_progress")}
        steps = [
            ("created", begun),
            ("in_progress", begun),
            *(step for index, item in enumerate(final["output"]) for step in _item_events(index, item)),
            (final["status"], {"response": final}),
        ]
        events = [
            named_event(f"response.{kind}", sequence_number=n, **fields) for n, (kind, fields) in enumerate(steps)
        ]
        part = 1 + max(n for n, (kind, _) in enumerate(steps) if kind.endswith((".delta", "in_progress")))
        return Stream(events[:part], events[part:])

    def error_event(self, status: int, fields: Json) -> bytes:
        error = self.error(status, fields)["error"]
        code = error["code"] or error["type"]
        return named_event("error", code=code, message=error["message"], param=None, sequence_number=0)


def _call_item(request: Request, call: WrittenCall, status: str) -> Json:
    item = {"status": status, "call_id": call.id, "name": call.name}
    if request.tools.get(call.name) == FREE_TEXT:
        return {"id": f"ctc_{call.id}", "type": "custom_tool_call", **item, "input": call.arguments}
    return {"id": f"fc_{call.id}", "type": "function_call", **item, "arguments": call.arguments}


def _item_events(index: int, item: Json) -> Iterator[tuple[str, Json]]:
    at = {"item_id": item["id"], "output_index": index}
    if item["type"] == "message":
        part, at = item["content"][0], {**at, "content_index": 0}
        yield "output_item.added", {"output_index": index, "item": {**item, "status": "in_progress", "content": []}}
        yield from _part_events("content_part", part["type"], at, part)
    elif item["type"] == "function_call":
        yield "output_item.added", {"output_index": index, "item": {**item, "status": "in_progress", "arguments": ""}}
        yield from (("function_call_arguments.delta", {**at, "delta": piece}) for piece in pieces(item["arguments"]))
        yield "function_call_arguments.done", {**at, "name": item["name"], "arguments": item["arguments"]}
    elif item["type"] == "custom_tool_call":
        yield "output_item.added", {"output_index": index, "item": {**item, "status": "in_progress", "input": ""}}
        yield from (("custom_tool_call_input.delta", {**at, "delta": piece}) for piece in pieces(item["input"]))
        yield "custom_tool_call_input.done", {**at, "input": item["input"]}
    else:
        # Only the finished item has what must be sent back.
        yield (
            "output_item.added",
            {"output_index": index, "item": {"id": item["id"], "type": "reasoning", "summary": []}},
        )
        for part in item["summary"]:
            yield from _part_events(
                "reasoning_summary_part", "reasoning_summary_text", {**at, "summary_index": 0}, part
            )
        for part in item.get("content", ()):
            yield from _part_events("content_part", "reasoning_text", {**at, "content_index": 0}, part)
    yield "output_item.done", {"output_index": index, "item": item}


def _part_events(holder: str, kind: str, at: Json, part: Json) -> Iterator[tuple[str, Json]]:
    field = "refusal" if kind == "refusal" else "text"
    more: Json = {**at, "logprobs": []} if kind == "output_text" else at
    yield f"{holder}.added", {**at, "part": {**part, field: ""}}
    yield from ((f"{kind}.delta", {**more, "delta": piece}) for piece in pieces(part[field]))
    yield f"{kind}.done", {**more, field: part[field]}
    yield f"{holder}.done", {**at, "part": part}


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
    call_path = "/v1/embeddings"
    turns_field = "input"

    def whole(self, request: Request, reply: Reply, made: ModelOutput) -> Json:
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


TWINS = (Chat(), Responses(), Embeddings())
