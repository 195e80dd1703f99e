"""Which attempt a scripted model is being asked for, since its luck depends on that."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

AttemptNumbers = Mapping[str, Sequence[int]]
"""By prompt, the attempts of a run that makes only some. With them it draws what the whole run would have."""


class AttemptCounter:
    """Counts how often each prompt has been asked, and draws each attempt's luck."""

    def __init__(self, own: AttemptNumbers | None = None) -> None:
        self._own = own or {}
        self._asked: Counter[Hashable] = Counter()

    def next(self, question: Hashable, prompt: str) -> int:
        asked, own = self._asked[question], self._own.get(prompt, ())
        self._asked[question] += 1
        return own[asked] if asked < len(own) else asked

    def luck(self, model: str, prompt: str, *step: str, apart: bool = False) -> float:
        """Draw from 0 to 1 for the next attempt at a prompt or its step. Calls that differ in `apart` count apart."""
        question = hashlib.sha256("\0".join((model, prompt, *step)).encode()).digest()
        attempt = self.next((question, apart), prompt)
        return int.from_bytes(hashlib.sha256(b"%b%d" % (question, attempt)).digest()[:4]) / 2**32
