"""Finding out whether a server read all of a prompt, where it might cut one without saying so.

The server's own count of the prompt is the evidence. It is compared with bounds on the text's tokens and, where those
leave a doubt, with the same server's count of the text in pieces that are too short to be cut.

These cuts can pass unnoticed: a small one on a remote or unrecognised server, which gets no counting calls; most where
the window is unknown; a few tokens just after a history was rewritten; and one in input that the server has stored, as
with `previous_response_id`.
"""

import math
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import orjson

from evenhand.protocols.common.base import ApiProtocol
from evenhand.protocols.common.errors import ProviderFault
from evenhand.protocols.common.fields import Json
from evenhand.records.call import Usage
from evenhand.relay.admission import AdmittedRequest
from evenhand.relay.bounds import FRAMING
from evenhand.relay.rules import ContextGuard, CountedPrompt

A_PICTURE, NEARLY_FULL = 1024, 0.9
# Dropping a very short turn leaves a count this near the window, which no second count could tell from a whole one.
BRIM = 32


class TokenCount(NamedTuple):
    """A server's count of a prompt, or the fault that it answered with. Neither is set if it gave no usage."""

    tokens: int | None = None
    fault: ProviderFault | None = None


CountTokens = Callable[[str], Awaitable[TokenCount]]


# What a template may put around one text.
AROUND_A_TEXT = 12
# Labels, and reasoning, which most templates leave out of earlier turns.
_UNSHOWN = frozenset(
    (
        *("role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "status", "cache_control", "$schema"),
        *("reasoning", "reasoning_content", "reasoning_details", "thinking", "summary", "signature"),
        "encrypted_content",
    )
)
_SHORTEST_TOKENS = re.compile(r"[A-Z]?[a-z]{1,3}|[A-Z]{1,2}|\s{2,8}| (?=\d)|[^ ]")
_ENCODED = re.compile(r"[A-Za-z0-9+/]{24,}")
_LONGEST_TOKENS = re.compile(r"[^\W\d_]{1,12}|\d{1,3}")


class PromptCheck:
    """Checks whether the server read all of one call's prompt."""

    def __init__(self, guard: ContextGuard, request: AdmittedRequest) -> None:
        self._guard, self._request, self._window = guard, request, guard.window
        marks = request.to.protocol.media_marks if guard.window < math.inf else ()
        self._unseen = FRAMING + A_PICTURE * sum(map(request.raw.count, marks))
        # No token is shorter than a byte, so most calls need no closer look.
        self._short = len(request.raw) + self._unseen < self._window

    @property
    def doubtful(self) -> bool:
        """Whether the prompt may be too long for the window."""
        return not self._short and self._most >= self._window

    def filled(self, usage: Usage | None) -> bool:
        """Return whether the reply ran past the window, where a local server forgets the prompt's start."""
        offer = self._guard.offer
        return bool(usage and offer.server and offer.tokens and usage.input + usage.output > offer.tokens + 1)

    async def cut(self, usage: Usage | None, count: CountTokens) -> str | None:
        """Explain why the reply may not be used, or return None if the whole prompt was read."""
        offer, read = self._guard.offer, usage.input if usage else None
        if read is None:
            lost = self.doubtful if offer.server else self.doubtful and self._least > self._window
            return self._why("The server did not say how much of it was read.") if lost else None
        shown = f"The server read only {read:,} tokens of it, and gave no error."
        # Windows come in multiples of 1,024, so this tells even of a window that nobody has reported.
        if read > FRAMING and (read + 2) % 1024 <= 4 and least_tokens(self._texts.elements()) > read:
            return self._why(shown)
        if self._short or (read > self._window and not offer.server):
            return None
        if offer.tokens and read >= offer.tokens - (BRIM if offer.server else 1):
            return self._why(f"The server counted {read:,} tokens, which fill it, and gave no error.")
        # The upper bound is an estimate, so a count that looks wrong near it is a doubt too.
        near = max(read, self._most if self._least > read else 0) >= NEARLY_FULL * self._window
        if self.doubtful or near:
            # A server that is not recognised may count in any way, so a low count alone says nothing.
            if self._least > read and (offer.server or self._least > self._window or 3 * read >= self._window):
                return self._why(shown)
            if offer.counts and (longer := await self._is_longer(read, count)) is not False:
                return self._why(shown if longer else "It could not be counted again, to see whether all was read.")
        self._guard.earlier.appendleft(CountedPrompt(self._texts, read))
        return None

    def _why(self, evidence: str) -> str:
        offer, name = self._guard.offer, self._request.target.route.name
        size = f" of {offer.tokens:,} tokens" if offer.tokens else ""
        return f"The prompt is too long: it exceeds the context window{size} of {name}. {evidence} {offer.advice}"

    @cached_property
    def _texts(self) -> Counter[str]:
        return Counter(texts_of(self._request.to.protocol, self._request.body))

    @cached_property
    def _nearest(self) -> CountedPrompt:
        """The earlier counted prompt that differs least from this one."""

        def apart(one: CountedPrompt) -> int:
            return sum(map(len, (self._texts - one.texts).elements())) + (one.texts - self._texts).total()

        return min((CountedPrompt(Counter(), 0), *self._guard.earlier), key=apart)

    @cached_property
    def _most(self) -> int:
        texts, tokens = self._nearest
        new, gone = (self._texts - texts).elements(), (texts - self._texts).elements()
        return tokens + most_tokens(new) - least_tokens(gone) + self._unseen

    @cached_property
    def _added(self) -> tuple[int, list[str]]:
        """The count of an earlier prompt that this one only adds to, and the texts that it adds."""
        texts, tokens = self._nearest
        if texts <= self._texts:
            return tokens, list((self._texts - texts).elements())
        return 0, list(self._texts.elements())

    @cached_property
    def _least(self) -> int:
        return self._added[0] + least_tokens(self._added[1])

    async def _is_longer(self, read: int, count: CountTokens) -> bool | None:
        """Count the text in pieces, and return whether it has more tokens than were read.

        None if a call fails.
        """
        guard, (tokens, texts) = self._guard, self._added
        if guard.framing is None:
            guard.framing = (await count(".")).tokens
        if guard.framing is None:
            return None
        text, size = "".join(texts).encode(), int(max(self._window - guard.framing - 8, self._window / 2))
        for start in range(0, len(text), size):
            if not (piece := text[start : start + size].decode(errors="ignore")).strip():
                continue
            if (counted := (await count(piece)).tokens) is None:
                return None
            # Parting a text may add a token.
            tokens += counted - guard.framing - 1
            if tokens > read:
                return True
        return False


def texts_of(protocol: ApiProtocol, body: Json) -> Iterator[str]:
    """Yield the texts of a request that any chat template shows the model."""
    unshown = _UNSHOWN.union(protocol.media_fields)
    return _strings([body.get(name) for name in (*protocol.prompt_fields, protocol.turns_field)], unshown)


def most_tokens(texts: Iterable[str]) -> int:
    """Count as a poor tokenizer would: three letters at a time, and each digit, sign or base64 character alone."""
    tokens = 0
    for text in texts:
        rest = _ENCODED.sub("", text)
        encoded, wide = len(text) - len(rest), len(text.encode()) - len(text)
        tokens += _SHORTEST_TOKENS.subn("", rest)[1] + encoded + wide // 2 + AROUND_A_TEXT
    return tokens


def least_tokens(texts: Iterable[str]) -> int:
    """Count tokens as the best tokenizer would: one for each word, and none for signs or space."""
    return sum(min(_LONGEST_TOKENS.subn("", text)[1], len(text.encode()) // 4) for text in texts)


def _strings(value: Any, unshown: frozenset[str]) -> Iterator[str]:
    # Not by recursion: JSON may nest deeper than Python's stack.
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value.rpartition("</think>")[2]
        elif isinstance(value, list):
            waiting += value
        elif isinstance(value, dict) and value.get("type") != "reasoning":
            waiting += (_unescaped(name, part) for name, part in value.items() if name not in unshown)


def _unescaped(name: str, value: Any) -> Any:
    """Parse a tool call's arguments, since some templates show them without their JSON."""
    if name == "arguments" and isinstance(value, str):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(value)
    return value
