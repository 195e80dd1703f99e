"""Estimating a request's cost for the ledger: an upper bound under `strict`, and a likely cost under `average`.

The bound is a token for each byte of text that the provider has not counted yet, and for an image the most that its
provider documents. Files, sound and video are booked at the whole context window, and refused if that is unknown.
"""

import base64
import re
import struct
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from decimal import ROUND_UP, Decimal
from functools import cache, lru_cache
from typing import Any, NamedTuple

import orjson

from evenhand.ledger.accounts import CallEstimate, CallRefusal
from evenhand.protocols.common.base import INLINE_IMAGE, ApiProtocol, CostFactors
from evenhand.protocols.common.fields import Json
from evenhand.protocols.other import COMPACT, OTHER
from evenhand.providers.prices import MILLION, US_ONLY_FACTOR, Price, Rates
from evenhand.records.base import ZERO
from evenhand.records.call import Refused, Usage
from evenhand.records.outcome import Cause
from evenhand.records.price import CacheWrites
from evenhand.records.provider import Route
from evenhand.relay.admission import AdmittedRequest

# A chat template's own tokens, and the system prompt that some add.
FRAMING = 128
BYTES_A_TOKEN, LIKELY_BYTES_A_TOKEN = 4, 3
KEPT_PROMPTS, KEPT_REPLIES = 8, 1000
# Keeps sums of bookings exact, whatever digits a price has.
_GRAIN = Decimal("1e-15")
# Agents move these marks from turn to turn; they are not part of the prompt.
_CACHE_MARK = re.compile(rb',"cache_control":\{[^{}]*\}|"cache_control":\{[^{}]*\},')
# Each is the provider's own figure, rounded up for the tokens that frame an image.
CLAUDE_IMAGE, GEMINI_IMAGE = 4_800, 2_300
# OpenAI rejects more than 30,000 patches of 32 pixels, which cost 1.2 tokens each.
ORDINARY_IMAGE = 36_100
# gpt-4o-mini bills 2,833 tokens and 5,667 for each of eight tiles: some 34 for each that takes room in its window.
INFLATED_IMAGE, INFLATION = 48_200, 34
# The costliest patch, which is gpt-4.1-nano's.
_A_PATCH = 2.5
# A router may choose that model.
_INFLATING = re.compile(r"4o-mini|(^|/)auto\b|router\b(?!/)", re.I)
_BY_MODEL = ((_INFLATING.pattern, INFLATED_IMAGE), ("claude", CLAUDE_IMAGE), (r"gemini-[3-9]", GEMINI_IMAGE))


@dataclass(slots=True)
class Prompt:
    """A request's input as bytes, in a form that shows whether it extends an earlier one."""

    head: bytes
    """Everything but the turns: the model, the tools and the system prompt."""
    turns: bytes
    """The turns as JSON without the closing bracket, so that a longer conversation starts with it."""
    length: int = 0
    """How many turns there are, if they are a list."""

    @classmethod
    def of(cls, protocol: ApiProtocol, model: str, body: Json, factors: CostFactors) -> "Prompt":
        unread = (protocol.turns_field, *protocol.limit_fields)
        head = orjson.dumps([model, {name: value for name, value in body.items() if name not in unread}])
        listed = body.get(protocol.turns_field)
        turns = orjson.dumps(listed)
        if factors.writes in (CacheWrites.SHORT, CacheWrites.LONG):
            head, turns = _CACHE_MARK.sub(b"", head), _CACHE_MARK.sub(b"", turns)
        return cls(head, turns.removesuffix(b"]"), len(listed) if isinstance(listed, list) else 0)


class InputSize(NamedTuple):
    """The size of a call's input in tokens, at most and most likely."""

    most: int
    likely: int
    media: bool = False


class CountedInput(NamedTuple):
    """The provider's count of an earlier input, with which a later one starts."""

    tokens: int
    media: bool


class PromptCounts:
    """The provider's token counts for one unit's latest prompts and stored replies."""

    def __init__(self) -> None:
        self._prompts: deque[tuple[Prompt, CountedInput]] = deque(maxlen=KEPT_PROMPTS)
        self._replies: dict[str, CountedInput] = {}

    def learn(self, prompt: Prompt, reply_id: str | None, usage: Usage) -> None:
        """Remember the provider's count of a prompt, and of its reply if that is stored under an id."""
        self._prompts.appendleft((prompt, CountedInput(usage.input, bool(usage.media))))
        if reply_id:
            self._replies[reply_id] = CountedInput(usage.input + usage.output, bool(usage.media))
            if len(self._replies) > KEPT_REPLIES:
                del self._replies[next(iter(self._replies))]

    def start_of(self, prompt: Prompt) -> tuple[Prompt, CountedInput] | None:
        """Return the latest prompt that this one extends, with its count."""
        for earlier, counted in self._prompts:
            if prompt.turns.startswith(earlier.turns) and earlier.head == prompt.head:
                return earlier, counted
        return None

    def reply(self, reply_id: str | None) -> CountedInput | None:
        """Return the count of the stored reply that a request continues, or None if it is not known."""
        return self._replies.get(reply_id) if reply_id else CountedInput(0, False)


def input_size(request: AdmittedRequest, prompt: Prompt, memory: PromptCounts, window: int | None) -> InputSize:
    """Bound a request's input tokens. Raise CallRefusal if its cost has no known bound."""
    if why := why_unbounded(request, window):
        raise CallRefusal(Refused.PRICE, Cause.NO_PRICE, why)
    protocol, factors, route = request.to.protocol, request.factors, request.target.route
    stored = memory.reply(factors.continues)
    known, size = stored or CountedInput(0, False), len(prompt.head) + factors.hidden_tokens
    rest, seen = prompt.turns, 0
    if start := memory.start_of(prompt):
        earlier, known = start
        size, rest, seen = 0, rest[len(earlier.turns) :], earlier.length
    images: list[int] = []
    if media := holds_media(protocol, rest):
        turns = request.body[protocol.turns_field]
        rest = orjson.dumps(without_images(protocol, turns[seen:] if seen else turns, route, images))
    size += len(rest)
    most = known.tokens + size + FRAMING
    # Few images are larger than the largest that Claude reads.
    inflating = inflates(route)
    pictured = sum(images if inflating else (min(tokens, CLAUDE_IMAGE) for tokens in images))
    likely = known.tokens + -(-size // LIKELY_BYTES_A_TOKEN) + pictured
    full = window and window * (INFLATION if inflating else 1)
    if stored is not None and not factors.stored_input and not (media and holds_media(protocol, rest)):
        # The images that a provider accepts fit in the window.
        most += min(sum(images), full) if full else sum(images)
        return InputSize(most, min(likely, most), media or known.media)
    if full:
        return InputSize(full, min(likely, full), media=True)
    raise CallRefusal(
        Refused.PRICE,
        Cause.NO_PRICE,
        "The request holds a file, sound, video or stored input, which a strict cap books at the context window, and "
        f"that of {route.name} is unknown. Give --context-window, or use --cap-mode average.",
    )


def why_unbounded(request: AdmittedRequest, window: int | None) -> str | None:
    """Explain why no count of the request's input bounds its cost, or return None if one does."""
    protocol, otherwise = request.to.protocol, "or use --cap-mode average."
    if protocol is OTHER and request.path != COMPACT:
        return f"A strict cap knows no bound on the cost of {request.path:.80}. Do without that route, {otherwise}"
    if protocol is OTHER and not window:
        return f"Only the context window bounds the reply of {COMPACT}. Give --context-window, {otherwise}"
    if tool := request.factors.provider_tool:
        return (
            f"The provider runs '{tool:.80}' itself, at a cost that a strict cap cannot bound. Turn it off, {otherwise}"
        )
    if field := protocol.unknown_field(request.body):
        return f"A strict cap knows no bound on what the field '{field:.80}' may cost. Leave it out, {otherwise}"
    return None


def holds_media(protocol: ApiProtocol, turns: bytes) -> bool:
    return bool(protocol.media_marks and _any_of(protocol.media_marks).search(turns))


@cache
def _any_of(marks: tuple[bytes, ...]) -> re.Pattern[bytes]:
    """Compile a pattern that finds any of the marks in one pass. It skips nulls, which SDKs write for absent fields."""
    return re.compile(b"(?:%s)(?!null)" % b"|".join(map(re.escape, marks)))


def estimate_tokens(body_bytes: int) -> int:
    return -(-body_bytes // BYTES_A_TOKEN)


@lru_cache(maxsize=64)
def _highest_rates(possible: tuple[Rates, ...], writes: CacheWrites, media: bool, us_only: bool) -> tuple[Decimal, ...]:
    """Return the highest rates for input and for output, and the highest fee for a request."""
    factor = US_ONLY_FACTOR if us_only else 1
    return (
        max(rates.highest_input(writes, media) for rates in possible) * factor,
        max(rates.highest_output() for rates in possible) * factor,
        max(rates.request for rates in possible),
    )


def estimate_call(
    model: str,
    price: Price | None,
    tokens: int,
    limit: int | None,
    factors: CostFactors,
    *,
    worst_case: bool,
    media: bool = False,
) -> CallEstimate:
    """Price a call with this much input: at the highest rates that may apply if `worst_case`, else at usual ones."""
    if price is None:
        return CallEstimate(model, ZERO, ZERO, limit, factors.least_limit)
    if worst_case:
        possible = tuple(price.possible(tokens, factors.tier, time.time()))
        input_rate, output_rate, fee = _highest_rates(possible, factors.writes, media, factors.us_only)
    else:
        rates = price.rates(tokens, factors.tier, time.time())
        input_rate, output_rate, fee = rates.input, rates.output, rates.request
    return CallEstimate(
        model,
        (tokens * input_rate / MILLION + fee).quantize(_GRAIN, ROUND_UP),
        (factors.choices * output_rate / MILLION).quantize(_GRAIN, ROUND_UP),
        limit,
        factors.least_limit,
    )


def inflates(route: Route) -> bool:
    """Return whether the model may bill an image at many times the tokens that it takes in the window."""
    return bool(_INFLATING.search(route.model))


def without_images(protocol: ApiProtocol, value: Any, route: Route, found: list[int]) -> Any:
    """Return a copy of the turns without their images, and add the most tokens of each image to `found`."""
    if isinstance(value, list):
        return [without_images(protocol, part, route, found) for part in value]
    if not isinstance(value, dict):
        return value
    field, start = protocol.find_image(value)
    inline = INLINE_IMAGE.match(start)
    # A gateway may take a document or a film at an image's URL.
    if field and (inline or route.provider.price_list in ("openai", "anthropic")):
        found.append(_most_image_tokens(route.model, start[inline.end() :] if inline else ""))
        return {name: part for name, part in value.items() if name != field}
    return {
        name: without_images(protocol, part, route, found) if name in protocol.part_holders else part
        for name, part in value.items()
    }


def _most_image_tokens(model: str, encoded: str) -> int:
    """Return the most tokens that an image can cost. `encoded` is the start of its base64, if it is inline."""
    most = next((tokens for pattern, tokens in _BY_MODEL if re.search(pattern, model, re.I)), ORDINARY_IMAGE)
    with suppress(ValueError, struct.error):
        start, width, height = struct.unpack(">16sII", base64.b64decode(encoded[:32]))
        if most == ORDINARY_IMAGE and start == b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR":
            # Some models enlarge a small image, or give each the same number of tokens.
            return min(most, max(CLAUDE_IMAGE, int((width // 32 + 1) * (height // 32 + 1) * _A_PATCH)))
    return most
