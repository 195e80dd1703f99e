"""A scripted provider's limits on requests and tokens a minute."""

import time
from dataclasses import dataclass
from typing import Literal, NamedTuple

Kind = Literal["requests", "tokens", "output_tokens"]


@dataclass(frozen=True, slots=True)
class Quota:
    """The limits of each model. What counts as `tokens` depends on the strict mode; without one, it is as at OpenAI."""

    requests: int | None = None
    tokens: int | None = None
    output_tokens: int | None = None
    """Only Anthropic limits these apart."""
    minute: float = 60.0
    """The length of a minute, in seconds. Every time that the provider announces is in real seconds."""


class Bucket:
    """One limit. It starts full, and fills again at an even rate."""

    def __init__(self, size: int, minute: float) -> None:
        self.size, self._rate = size, size / minute
        self._full_at = 0.0

    @property
    def full_in(self) -> float:
        return max(self._full_at - time.monotonic(), 0.0)

    @property
    def left(self) -> int:
        return max(int(self.size - self.full_in * self._rate), 0)

    def wait_for(self, amount: int) -> float:
        return max(self.full_in - (self.size - amount) / self._rate, 0.0)

    def take(self, amount: int) -> None:
        self._full_at = time.monotonic() + self.full_in + amount / self._rate


class LimitHit(NamedTuple):
    """The limit that a request ran into, and the seconds until it has room."""

    kind: Kind
    limit: int
    used: int
    requested: int
    wait: float


class QuotaLeft:
    """What is left of one model's quota."""

    def __init__(self, quota: Quota) -> None:
        self.minute = quota.minute
        self._sizes: dict[Kind, int | None] = {
            "requests": quota.requests,
            "tokens": quota.tokens,
            "output_tokens": quota.output_tokens,
        }
        self.buckets = {kind: Bucket(size, quota.minute) for kind, size in self._sizes.items() if size}

    def take(self, charge: dict[Kind, int]) -> LimitHit | None:
        """Take all of the charge, or take none and return the limit that is in the way."""
        for kind, amount in charge.items():
            if self._sizes[kind] == 0:
                return LimitHit(kind, 0, 0, amount, self.minute)
            if (bucket := self.buckets.get(kind)) and (wait := bucket.wait_for(amount)):
                return LimitHit(kind, bucket.size, bucket.size - bucket.left, amount, wait)
        for kind, amount in charge.items():
            self.add(kind, amount)
        return None

    def add(self, kind: Kind, amount: int) -> None:
        """Charges what is already used, or with a negative amount gives some back."""
        if bucket := self.buckets.get(kind):
            bucket.take(amount)
