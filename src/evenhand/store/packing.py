"""A body in few bytes: what it repeats of an earlier body is only pointed at, and the rest is deflated.

A common start is not enough. SDKs put the tools after the turns, or an output limit before them, and agents move cache
marks and mask old results. So past that start, each JSON string that the earlier body has too begins another copy.

An agent may keep several conversations at once, so `Threads` finds the earlier request that a new one continues.
"""

import re
import struct
import zlib
from bisect import bisect_left
from collections import defaultdict
from itertools import islice
from typing import NamedTuple

_TEXT = re.compile(rb'"[^"]{16,}+')
# Bounds the time that one body can take. What lies beyond is stored again.
_MOST_TEXTS = 100_000
_NEAR_ENOUGH, _WORTH_DEFLATING = 16, 512
# Whether the own bytes are deflated, and how many copies are listed before them.
_HEAD = struct.Struct("<?I")
_COPY = struct.Struct("<III")


class RepeatedSpan(NamedTuple):
    at: int
    source: int
    size: int


def copies(body: bytes, earlier: bytes) -> list[RepeatedSpan]:
    """Find the spans of `body` that `earlier` also has, in order."""
    at = source = _alike(body, 0, earlier, 0)
    found = [RepeatedSpan(0, 0, at)] if at else []
    places = defaultdict(list)
    for text in islice(_TEXT.finditer(earlier, source), _MOST_TEXTS):
        places[text[0]].append(text.start())
    for _ in range(_MOST_TEXTS if places else 0):
        if not (match := _TEXT.search(body, at)):
            break
        start, at = match.span()
        if known := places.get(match[0]):
            # Of a text that comes several times, the next in order is likeliest to go on alike.
            source = known[bisect_left(known, source) % len(known)]
            size = len(match[0]) + _alike(body, at, earlier, source + len(match[0]))
            found.append(RepeatedSpan(start, source, size))
            at, source = start + size, source + size
    return found


def pack(body: bytes, repeated: list[RepeatedSpan]) -> bytes:
    listed, pieces, end = [], [], 0
    for at, source, size in repeated:
        listed.append(_COPY.pack(at, source, size))
        pieces.append(body[end:at])
        end = at + size
    own = b"".join([*pieces, body[end:]])
    deflated = len(own) >= _WORTH_DEFLATING
    return b"".join([_HEAD.pack(deflated, len(listed)), *listed, _deflate(own) if deflated else own])


def unpack(packed: bytes, earlier: bytes) -> bytes:
    """Rebuild a body from its packed form and the earlier body. Raise ValueError if they do not fit."""
    try:
        deflated, count = _HEAD.unpack_from(packed)
        listed = [_COPY.unpack_from(packed, _HEAD.size + n * _COPY.size) for n in range(count)]
        own = packed[_HEAD.size + count * _COPY.size :]
        own = zlib.decompress(own) if deflated else own
    except (struct.error, zlib.error, TypeError) as error:
        raise ValueError(f"a call's body is damaged ({error})") from error
    pieces: list[bytes] = []
    end = taken = 0
    for at, source, size in listed:
        if at < end or taken + at - end > len(own) or source + size > len(earlier):
            raise ValueError("a call's body repeats what is not on record")
        pieces += own[taken : taken + at - end], earlier[source : source + size]
        taken, end = taken + at - end, at + size
    return b"".join((*pieces, own[taken:]))


def _deflate(own: bytes) -> bytes:
    """Compress with tables no larger than needed. For a kilobyte, clearing the usual ones is the larger cost."""
    bits = min(len(own).bit_length(), zlib.MAX_WBITS)
    deflater = zlib.compressobj(1, wbits=bits, memLevel=min(bits - 6, zlib.DEF_MEM_LEVEL))
    return deflater.compress(own) + deflater.flush()


def _alike(body: bytes, at: int, earlier: bytes, source: int) -> int:
    """Return a lower bound on how many bytes agree from these offsets. It bisects, so that C compares the bytes."""
    low, high, view = 0, min(len(body) - at, len(earlier) - source), memoryview(earlier)[source:]
    while high - low > _NEAR_ENOUGH:
        middle = (low + high) // 2
        low, high = (middle, high) if body.startswith(view[low:middle], at + low) else (low, middle)
    return low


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
