"""What sets one hosted provider apart from another. This base accepts every request."""

import base64
import hashlib
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal, TypeVar

import orjson

from evenhand.providers.scripted.billing import ModelOutput
from evenhand.providers.scripted.protocol import ScriptedProtocol
from evenhand.providers.scripted.protocols import all_twins
from evenhand.providers.scripted.quota import Kind, LimitHit, QuotaLeft
from evenhand.providers.scripted.script import Json, Reply, Request
from evenhand.records.provider import Api

T = TypeVar("T")
THOUGHT = "The scripted model thinks this over, in more than one piece."


class RejectedError(Exception):
    """A strict mode rejects the request, as its provider would."""

    def __init__(self, message: str, status: int = 400, **fields: Any) -> None:
        super().__init__(message)
        self.reply = Reply(status=status, error={"message": message, **fields})


def speaking(*dialects: ScriptedProtocol) -> dict[Api, ScriptedProtocol]:
    return {dialect.api: dialect for dialect in dialects}


class ScriptedHost:
    """A provider's rules. The quota here is OpenAI's: developers.openai.com/api/docs/guides/rate-limits."""

    dialects: ClassVar[dict[Api, ScriptedProtocol]] = all_twins()
    limit_field: ClassVar[Literal["max_tokens", "max_completion_tokens"]] = "max_tokens"
    wrong_key: ClassVar[Reply] = Reply(status=401, error="The API key is wrong.")

    def admit(self, request: Request) -> Request:
        """Return the request with the output limit that applies to it. Raise RejectedError if it breaks a rule."""
        return request

    def under_way(self, request: Request) -> Reply | None:
        """Return the rest of an earlier reply, if the request continues one."""
        return None

    def shape(self, request: Request, reply: Reply) -> Reply:
        """Give the script's reply the reasoning and the signature that this model would."""
        return reply

    def failure(self, request: Request, made: ModelOutput) -> RejectedError | None:
        """Return the error that comes in place of a reply, if how that reply went calls for one."""
        return None

    def charge(self, request: Request) -> dict[Kind, int]:
        """Return what a request takes from the quota: the larger of its output limit and its input."""
        return {"requests": 1, "tokens": max((request.limit or 0) * request.choices, request.input_tokens)}

    def settle(self, allowance: QuotaLeft, request: Request, made: ModelOutput) -> None:
        """Corrects the charge once the reply is known."""

    def announce(self, allowance: QuotaLeft) -> dict[str, str]:
        headers: dict[str, str] = {}
        for kind, bucket in allowance.buckets.items():
            if kind != "output_tokens":
                told = {"limit": bucket.size, "remaining": bucket.left, "reset": _duration(bucket.full_in)}
                headers |= {f"x-ratelimit-{name}-{kind}": str(value) for name, value in told.items()}
        return headers

    def too_many(self, request: Request, allowance: QuotaLeft, short: LimitHit) -> Reply:
        if short.kind != "requests":
            # A request that fails counts too.
            allowance.add("requests", 1)
        headers = self.announce(allowance)
        where = f"for {request.model} on {short.kind} per min ({short.kind[0].upper()}PM): Limit {short.limit}"
        if short.requested > short.limit:
            said = (
                f"Request too large {where}, Requested {short.requested}. The input or output tokens must be reduced."
            )
        else:
            said = f"Rate limit reached {where}, Used {short.used}, Requested {short.requested}."
            said += f" Please try again in {_duration(short.wait)}."
            headers |= {"retry-after": str(math.ceil(short.wait)), "retry-after-ms": str(math.ceil(1000 * short.wait))}
        return Reply(status=429, error={"message": said, "type": short.kind}, headers=headers)


def _duration(seconds: float) -> str:
    minutes, rest = divmod(math.ceil(1000 * seconds), 60_000)
    if minutes:
        return f"{minutes}m{rest / 1000:g}s"
    return f"{rest}ms" if 0 < rest < 1000 else f"{rest / 1000:g}s"


def pause(allowance: QuotaLeft, seconds: float) -> str:
    """Round a pause to whole seconds as providers do, unless the minute is shortened."""
    return str(math.ceil(seconds) if allowance.minute >= 60 else math.ceil(1000 * seconds) / 1000)


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def unknown(fields: Collection[str], known: Collection[str]) -> str | None:
    return next((name for name in fields if name not in known), None)


def by_name(model: str, table: Mapping[str, T]) -> T:
    """Return the entry of the first pattern that the name starts with."""
    return next(entry for pattern, entry in table.items() if re.match(pattern, model))


def limited(request: Request, default: int) -> Request:
    return request if request.limit else replace(request, limit=default)


def seal(*parts: Any) -> str:
    """Hash these values to twelve characters of base64."""
    return base64.b64encode(hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).digest()[:9]).decode()


def check_chat_results(messages: list[Json]) -> None:
    """Check that each tool call, and nothing else, is answered at once. Quoted widely."""
    waiting: set[str] = set()
    for message in [*messages, {"role": "end"}]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                raise RejectedError("A message with role 'tool' must be a response to a message with 'tool_calls'.")
            waiting.remove(message["tool_call_id"])
        elif waiting:
            raise RejectedError(f"These tool_call_ids did not have response messages: {', '.join(sorted(waiting))}")
        else:
            waiting = {call["id"] for call in message.get("tool_calls") or ()}
