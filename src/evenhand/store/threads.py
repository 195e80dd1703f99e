"""Which of a caller's earlier requests a new one continues from. An agent may keep several conversations at once."""

from typing import NamedTuple

from evenhand.store.packing import RepeatedSpan, copies

KEPT = 6
# With no more new bytes than this, no better predecessor is looked for.
_LITTLE = 4096


class Thread(NamedTuple):
    """A conversation's latest request."""

    call: int
    request: bytes


class Threads:
    def __init__(self) -> None:
        self._newest_first: list[Thread] = []

    def nearest(self, request: bytes) -> tuple[int | None, list[RepeatedSpan]]:
        """Return the earlier call that this request repeats most of, and the repeated spans."""
        best: tuple[int | None, list[RepeatedSpan]] = None, []
        most = 0
        for call, earlier in self._newest_first:
            if len(earlier) > most and (size := _size(found := copies(request, earlier))) > most:
                best, most = (call, found), size
            if len(request) - most <= min(_LITTLE, most):
                break
        return best

    def add(self, call: int, request: bytes, follows: int | None, repeated: list[RepeatedSpan]) -> None:
        """Remember a request. It replaces the one that it follows, if it holds nearly all of that."""
        held = _size(repeated)
        others = [one for one in self._newest_first if one.call != follows or held < 0.9 * len(one.request)]
        self._newest_first = [Thread(call, request), *others[: KEPT - 1]]


def _size(repeated: list[RepeatedSpan]) -> int:
    return sum(copy.size for copy in repeated)
