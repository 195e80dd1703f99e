"""How fast calls go to one model: how many at a time, and within which requests and tokens a minute."""

import asyncio
import math
import operator
import re
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from evenhand.records.call import Usage
from evenhand.records.clock import awake

# A bad key or setting is refused faster than this, so it costs one call and not one for each slot.
FIRST_CALL_LEAD = 1.0
# Calls that were held back go on in groups: all at once, their replies would queue for the one event loop.
GROUP, GROUP_EVERY = 24, 0.05
MINUTE = 60
REQUESTS, TOKENS, INPUT, OUTPUT = range(4)
_HEADERS = (
    ("x-ratelimit-{}-requests", REQUESTS),
    ("x-ratelimit-{}-tokens", TOKENS),
    ("x-ratelimit-{}-project-tokens", TOKENS),
    ("anthropic-ratelimit-requests-{}", REQUESTS),
    ("anthropic-ratelimit-input-tokens-{}", INPUT),
    ("anthropic-ratelimit-output-tokens-{}", OUTPUT),
)
_NAMES = [(name.format("limit"), name.format("remaining"), name.format("reset"), kind) for name, kind in _HEADERS]
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001, "": 1}
Amounts = tuple[float, ...]
"""A number for each of REQUESTS, TOKENS, INPUT and OUTPUT."""


class Pacer:
    """Limits the calls in flight to one model. The limit is halved on a fault, and grows by one with each reply.

    While the provider is down, one call at a time probes it, and the rest wait. A `cautious` pacer gives the first call
    a head start.
    """

    def __init__(self, *, cautious: bool) -> None:
        self.limit = math.inf
        self.quotas = Quotas()
        self.answered_sent = -math.inf
        """When the latest call that has been answered was sent."""
        self.failing_since = math.inf
        self.last_fault: str | None = None
        """The last fault, if no reply has followed it."""
        self.probes = 0
        """The probes that have failed since the provider went down."""
        self._retrying = 0
        """The calls that are pausing after a fault."""
        self._failing: set[object] = set()
        self._probing = False
        self._leading = cautious
        self._lead_ends = math.inf
        self._active = 0
        self._lowered = -math.inf
        self._paused_until = 0.0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._wake: asyncio.TimerHandle | None = None

    @property
    def down(self) -> bool:
        """Whether two different calls have failed, and none has been answered since."""
        return len(self._failing) > 1

    @property
    def holds_calls(self) -> bool:
        return self.down or self._retrying > 0 or awake() < self._paused_until

    async def enter(self) -> None:
        """Wait until a call may go to the provider. The caller must `leave` afterwards."""
        if self._leading and not self._active:
            self._lead_ends = awake() + FIRST_CALL_LEAD
        if not self._waiting and self._has_room():
            self._let_in()
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave()
            raise

    async def back_off(self, seconds: float) -> None:
        self._retrying += 1
        try:
            await asyncio.sleep(seconds)
        finally:
            self._retrying -= 1

    def leave(self) -> None:
        self._active -= 1
        self._probing = False
        self._admit()

    def answered(self, sent_at: float) -> None:
        self._leading = False
        self.limit += 1
        self.answered_sent = max(self.answered_sent, sent_at)
        self.failing_since, self.last_fault, self.probes = math.inf, None, 0
        self._failing.clear()

    def faulted(self, sent_at: float, why: str, call: object | None) -> None:
        """Note a passing fault, and lower the limit. With a `call`, the fault counts toward an outage."""
        now = awake()
        self._leading, self.last_fault, self.failing_since = False, why, min(self.failing_since, now)
        # Calls that were already out met the same trouble, and must not halve the limit again.
        if sent_at > self._lowered:
            self.probes += self.down
            self.limit = self.limit if self.down else max(1, min(self.limit, self._active + len(self._waiting)) // 2)
            self._lowered = now
        if call is not None and not self.down:
            self._failing.add(call)

    def pause(self, seconds: float) -> None:
        """Let no call out for so many seconds."""
        self._paused_until = max(self._paused_until, awake() + seconds)

    def _opens_at(self) -> float:
        return max(self._paused_until, self._lead_ends if self._leading and self._active else 0)

    def _has_room(self) -> bool:
        # A call that hangs from before the outage must not keep the probe out.
        free = not self._probing if self.down else self._active < self.limit
        return free and awake() >= self._opens_at()

    def _let_in(self) -> None:
        self._active += 1
        self._probing = self.down

    def _admit(self) -> None:
        most = self._active + GROUP
        while self._waiting and self._active < most and (self._waiting[0].cancelled() or self._has_room()):
            turn = self._waiting.popleft()
            if not turn.cancelled():
                self._let_in()
                turn.set_result(None)
        if self._waiting and (self._active == most or self._opens_at() > awake() - GROUP_EVERY):
            if self._wake:
                self._wake.cancel()
            later = GROUP_EVERY if self._active == most else max(self._opens_at() - awake(), 0) + 0.01
            self._wake = asyncio.get_running_loop().call_later(later, self._admit)


class QuotaUse(NamedTuple):
    """What one call took from the quotas, and when."""

    at: float
    taken: Amounts
    """The total of all calls so far, this one included."""
    tokens: float
    limit: int


@dataclass(slots=True)
class TokenBucket:
    """One quota, which refills at an even rate."""

    kind: int
    size: float
    rate: float
    level: float
    at: float

    def wait(self, cost: Amounts, now: float) -> float:
        """Return the seconds until the bucket holds that much, or is full."""
        self.level, self.at = min(self.size, self.level + self.rate * (now - self.at)), now
        return (min(cost[self.kind], self.size) - self.level) / self.rate


class Quotas:
    """Keeps to one model's requests and tokens a minute, as the provider's headers or the user name them.

    A reply's headers say what was left when its request arrived, so the calls that were sent after it are taken off.
    """

    def __init__(self) -> None:
        self.waiting_until = 0.0
        self._buckets: dict[str, TokenBucket] = {}
        self._taken: Amounts = (0, 0, 0, 0)
        self._newest_read = -1.0
        self._charges_limits = True
        self._uncached, self._output = 1.0, 0.0
        self._turn, self._updated = asyncio.Lock(), asyncio.Event()

    def set_limits(self, rpm: int | None, tpm: int | None) -> None:
        """Apply the user's own limits. They allow no burst, so no minute has more calls, however it is counted."""
        for name, kind, most in (("rpm", REQUESTS, rpm), ("tpm", TOKENS, tpm)):
            if most and name not in self._buckets:
                self._buckets[name] = TokenBucket(kind, 0, most / MINUTE, 0, awake())

    async def take(self, tokens: int, limit: int) -> QuotaUse:
        """Wait until there is room for a call with about this much input and this output limit."""
        async with self._turn:
            while True:
                cost = (1, tokens + limit if self._charges_limits else tokens, tokens * self._uncached, self._output)
                now = awake()
                if (seconds := max((one.wait(cost, now) for one in self._buckets.values()), default=0)) <= 0:
                    break
                self.waiting_until = now + seconds
                self._updated.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await self._updated.wait()
        for bucket in self._buckets.values():
            bucket.level -= cost[bucket.kind]
        self.waiting_until, self._taken = 0, tuple(map(operator.add, self._taken, cost))
        return QuotaUse(now, self._taken, cost[TOKENS], limit)

    def read_headers(self, use: QuotaUse, status: int, headers: Mapping[str, str]) -> None:
        """Update the quotas from a reply's headers, unless those of a later call have been read."""
        if use.at < self._newest_read:
            return
        now = awake()
        for name, kind, size, left, reset in _announced(headers):
            rate = max(size / MINUTE, (size - left) / reset if reset > 0 else 0)
            level = left + rate * (now - use.at) - (self._taken[kind] - use.taken[kind])
            self._buckets[name], self._newest_read = TokenBucket(kind, size, rate, level, now), use.at
            if name == "x-ratelimit-limit-tokens" and use.limit and status < 300:
                self._charges_limits = size - left >= use.limit / 2
            self._updated.set()

    def settle(self, use: QuotaUse, usage: Usage) -> None:
        """Correct the estimates once a call's usage is known."""
        # Anthropic does not count what it reads from its cache.
        self._uncached = 1 - min(usage.cache_read / usage.input, 1) if usage.input else 1
        self._output += (usage.output - self._output) / 4
        if own := self._buckets.get("tpm"):
            own.level -= max(usage.input + usage.output - use.tokens, 0)


def _announced(headers: Mapping[str, str]) -> Iterator[tuple[str, int, int, int, float]]:
    for limit, remaining, reset, kind in _NAMES:
        if limit not in headers:
            continue
        size, left = headers[limit][:18], headers.get(remaining, "")[:18]
        if size.isdecimal() and left.isdecimal() and int(size):
            yield limit, kind, int(size), int(left), _seconds_until(headers.get(reset, ""))


def _seconds_until(reset: str) -> float:
    """Read a reset time, which OpenAI writes as a duration such as 1m30s, and Anthropic as a date. Else 0."""
    with suppress(ValueError, OverflowError):
        if "T" in reset:
            return datetime.fromisoformat(reset).timestamp() - time.time()
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d{1,9}(?:\.\d+)?)(ms|[hms]|)", reset))
