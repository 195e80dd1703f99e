"""Time that stands still while Evenhand is suspended, as by SIGSTOP or a paused virtual machine."""

import threading
import time
from functools import cache

GAP = 2.0
"""So many seconds in which no thread of this process ran are a suspension."""
_BEAT = 0.25


class _SleepDetector:
    def __init__(self) -> None:
        self._lock, self.last, self.slept = threading.Lock(), time.monotonic(), 0.0
        threading.Thread(target=self._beat, name="evenhand-clock", daemon=True).start()

    def look(self) -> None:
        with self._lock:
            now = time.monotonic()
            if now - self.last > GAP:
                self.slept += now - self.last
            self.last = now

    def _beat(self) -> None:
        while True:
            time.sleep(_BEAT)
            self.look()


_watch = cache(_SleepDetector)


def awake() -> float:
    """Return `time.monotonic`, less the time spent suspended."""
    watch, now = _watch(), time.monotonic()
    # After a suspension, the caller may wake before the thread does.
    if now - watch.last > GAP:
        watch.look()
    return now - watch.slept


def slept() -> float:
    """The seconds spent suspended so far."""
    awake()
    return _watch().slept
