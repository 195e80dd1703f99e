"""Which attempt a scripted model is being asked for, since its luck depends on that."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

Own = Mapping[str, Sequence[int]]
"""By prompt, the attempts that a shard holds. It then draws what the whole run would have."""


class Attempts:
    def __init__(self, own: Own | None = None) -> None:
        self._own = own or {}
        self._asked: Counter[Hashable] = Counter()

    def next(self, question: Hashable, prompt: str) -> int:
        asked, own = self._asked[question], self._own.get(prompt, ())
        self._asked[question] += 1
        return own[asked] if asked < len(own) else asked
