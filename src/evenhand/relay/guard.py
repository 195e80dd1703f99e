"""Finding out whether a server read all of a prompt, where it might cut one without a word.

Its own count of the prompt is the evidence. That is held against the text's bounds and, where those leave a doubt,
against the same server's count of the text in pieces that are too short to be cut.
"""

import math
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from evenhand.records.call import Usage
from evenhand.records.provider import Api
from evenhand.records.window import Offer
from evenhand.relay.bounds import FRAMING
from evenhand.relay.counting import Count
from evenhand.relay.prompt_text import least_tokens, most_tokens, texts_of

if TYPE_CHECKING:
    from evenhand.relay.admission import Request

KEPT_PROMPTS = 16
# Ollama's and LM Studio's smallest default.
LEAST_WINDOW = 2048
A_PICTURE, NEARLY_FULL = 1024, 0.9
# Dropping a very short turn leaves a count this near the window, which no second count could tell from a whole one.
BRIM = 32

Counting = Callable[[str], Awaitable[Count]]


class Whole(NamedTuple):
    """A prompt that the server read whole, and its count."""

    texts: Counter[str]
    tokens: int


class Guard:
    """For one model."""

    def __init__(self, offer: Offer, api: Api) -> None:
        self.offer, self.api = offer, api
        self.window = offer.tokens or (LEAST_WINDOW if offer.server else math.inf)
        self.earlier: deque[Whole] = deque(maxlen=KEPT_PROMPTS)
        self.framing: int | None = None
        """What the server adds to a prompt of one turn."""


class Watch:
    """For one call."""

    def __init__(self, guard: Guard, request: "Request") -> None:
        self._guard, self._request, self._window = guard, request, guard.window
        marks = request.to.wire.media_marks if guard.window < math.inf else ()
        self._unseen = FRAMING + A_PICTURE * sum(map(request.raw.count, marks))
        # No token is shorter than a byte, so most calls need no closer look.
        self._short = len(request.raw) + self._unseen < self._window

    @property
    def doubtful(self) -> bool:
        return not self._short and self._most >= self._window

    def filled(self, usage: Usage | None) -> bool:
        """Such a server goes on with a long reply by forgetting the prompt's start."""
        offer = self._guard.offer
        return bool(usage and offer.server and offer.tokens and usage.input + usage.output > offer.tokens + 1)

    async def cut(self, usage: Usage | None, count: Counting) -> str | None:
        """Why the reply may not be used, if it may not."""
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
        self._guard.earlier.appendleft(Whole(self._texts, read))
        return None

    def _why(self, evidence: str) -> str:
        offer, name = self._guard.offer, self._request.target.route.name
        size = f" of {offer.tokens:,} tokens" if offer.tokens else ""
        return f"The prompt is too long: it exceeds the context window{size} of {name}. {evidence} {offer.advice}"

    @cached_property
    def _texts(self) -> Counter[str]:
        return Counter(texts_of(self._request.to.wire, self._request.body))

    @cached_property
    def _nearest(self) -> Whole:
        def apart(one: Whole) -> int:
            return sum(map(len, (self._texts - one.texts).elements())) + (one.texts - self._texts).total()

        return min((Whole(Counter(), 0), *self._guard.earlier), key=apart)

    @cached_property
    def _most(self) -> int:
        texts, tokens = self._nearest
        new, gone = (self._texts - texts).elements(), (texts - self._texts).elements()
        return tokens + most_tokens(new) - least_tokens(gone) + self._unseen

    @cached_property
    def _added(self) -> tuple[int, list[str]]:
        """The count of an earlier prompt that this one only adds to, and what it adds."""
        texts, tokens = self._nearest
        if texts <= self._texts:
            return tokens, list((self._texts - texts).elements())
        return 0, list(self._texts.elements())

    @cached_property
    def _least(self) -> int:
        return self._added[0] + least_tokens(self._added[1])

    async def _is_longer(self, read: int, count: Counting) -> bool | None:
        """Whether the text has more tokens than were read. None if a call fails."""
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
