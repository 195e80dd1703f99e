"""How many calls go to one model at a time: halved on a fault, and one more for each reply."""

import asyncio
import math
import time
from collections import deque

# A bad key or setting is refused faster than this, so it costs one call and not one for each slot.
FIRST_CALL_LEAD = 1.0
# Calls that were held back go on in groups: all at once, their replies would queue for the one event loop.
GROUP, GROUP_EVERY = 24, 0.05


class Pace:
    def __init__(self, *, cautious: bool) -> None:
        self.limit = math.inf
        self._leading = cautious
        self._lead_ends = math.inf
        self._active = 0
        self._lowered = -math.inf
        self._paused_until = 0.0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._next_group: asyncio.TimerHandle | None = None

    async def enter(self) -> None:
        if self._leading and not self._active:
            self._lead_ends = time.monotonic() + FIRST_CALL_LEAD
            asyncio.get_running_loop().call_later(FIRST_CALL_LEAD + 0.01, self._admit)
        if not self._waiting and self._has_room():
            self._active += 1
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

    def leave(self) -> None:
        self._active -= 1
        self._admit()

    def answered(self) -> None:
        self._leading = False
        self.limit += 1

    def faulted(self, sent_at: float, retry_after: float | None) -> None:
        now = time.monotonic()
        self._leading = False
        # Calls that were already out met the same trouble, and must not halve the limit again.
        if sent_at > self._lowered:
            self.limit = max(1, min(self.limit, self._active + len(self._waiting)) // 2)
            self._lowered = now
        if retry_after:
            self._paused_until = max(self._paused_until, now + retry_after)
            asyncio.get_running_loop().call_later(retry_after + 0.01, self._admit)

    def _has_room(self) -> bool:
        now = time.monotonic()
        if self._leading and self._active and now < self._lead_ends:
            return False
        return self._active < self.limit and now >= self._paused_until

    def _admit(self) -> None:
        most = self._active + GROUP
        while self._waiting and (self._waiting[0].cancelled() or self._has_room()):
            if self._active == most:
                if self._next_group:
                    self._next_group.cancel()
                self._next_group = asyncio.get_running_loop().call_later(GROUP_EVERY, self._admit)
                return
            turn = self._waiting.popleft()
            if not turn.cancelled():
                self._active += 1
                turn.set_result(None)
