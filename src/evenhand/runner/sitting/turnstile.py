"""Spacing the starts of units by the CPU time that a unit has lately taken.

Units that start at once get their replies at once, and queue for the one event loop, which then idles until their
successors' replies come. Spaced out, they keep it evenly busy.
"""

import asyncio
import time

BEAT = 0.05
"""Those due within one beat start together: one at a time, they would find the CPU's caches cold."""
LONGEST_GAP = 0.005
# Below 1, so that the spacing never is what limits the rate.
_SHARE = 0.95
_LATELY = 500


class Turnstile:
    def __init__(self) -> None:
        self._cpu_before = time.thread_time()
        self._cpu_so_far = self._cpu_a_unit = 0.0
        self._passed = 0
        self._free_at = 0.0

    async def enter(self) -> None:
        """Always yields, so that units which never wait, such as a control's, still let a Ctrl-C in."""
        await asyncio.sleep(self.wait(time.monotonic(), time.thread_time() - self._cpu_before))

    def wait(self, now: float, cpu_seconds: float) -> float:
        self._passed += 1
        self._cpu_a_unit += (cpu_seconds - self._cpu_so_far - self._cpu_a_unit) / min(self._passed, _LATELY)
        self._cpu_so_far = cpu_seconds
        due = max(self._free_at, now)
        self._free_at = due + min(_SHARE * self._cpu_a_unit, LONGEST_GAP)
        return max(due // BEAT * BEAT - now, 0)
