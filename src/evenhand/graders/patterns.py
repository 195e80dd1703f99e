"""A user's regular expression: searched within a time limit, and turned into a text that it matches."""

import re
import warnings
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import regex

SECONDS = 1.0
MAX_LENGTH = 10_000
MAX_REPEATS = 100_000
_CHARACTERS = "a1 A-_.,:;/@#xyzXYZ0789é\n"
_CATEGORIES = {"DIGIT": r"\d", "NOT_DIGIT": r"\D", "SPACE": r"\s", "NOT_SPACE": r"\S", "WORD": r"\w", "NOT_WORD": r"\W"}


def check(pattern: str) -> None:
    """Raise ValueError, with the reason, for a pattern that cannot be used."""
    if len(pattern) > MAX_LENGTH:
        raise ValueError(f"it is longer than the limit of {MAX_LENGTH:,} characters")
    try:
        # Compiling writes out counted repeats, so a short pattern could take all memory.
        if _size(_parse(pattern)) > MAX_REPEATS:
            raise ValueError(f"its counted repeats come to more than the limit of {MAX_REPEATS:,}")
        regex.compile(pattern)
    except (re.error, regex.error, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None


def found_in(pattern: str, text: str) -> bool:
    """Search a text, or raise TimeoutError. Python's own `re` can be neither limited nor interrupted."""
    try:
        return regex.search(pattern, text, timeout=SECONDS, concurrent=True) is not None
    except TimeoutError:
        raise TimeoutError(f"The pattern took more than {SECONDS:g} s on this reply.") from None


def examples(pattern: str) -> Iterator[str]:
    """Short texts that probably match, the same ones in every process. The caller tries them."""
    for least, looks in ((0, False), (1, False), (0, True), (1, True)):
        text = _Example(least, looks).of(_parse(pattern))
        yield from (text, f"a {text} a")


def _parse(pattern: str) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return _parser.parse(pattern)


def _size(node: Any) -> int:
    if isinstance(node, tuple) and "_REPEAT" in str(node[0]):
        least, _, inner = node[1]
        return max(int(least), 1) * _size(inner)
    if isinstance(node, tuple | list | _parser.SubPattern):
        return max(sum(map(_size, node)), 1)
    return 0


class _Example:
    def __init__(self, least: int, looks: bool) -> None:
        self._least, self._looks = least, looks
        self._groups: dict[int, str] = {}

    def of(self, nodes: Any) -> str:
        return "".join(self._one(str(kind), value) for kind, value in nodes)[:MAX_REPEATS]

    def _one(self, kind: str, value: Any) -> str:
        match kind:
            case "LITERAL":
                return chr(value)
            case "ANY":
                return "a"
            case "NOT_LITERAL":
                return "b" if chr(value) == "a" else "a"
            case "IN":
                return _member([(str(kind), value) for kind, value in value])
            case "BRANCH":
                return self.of(value[1][0])
            case "SUBPATTERN":
                self._groups[value[0]] = self.of(value[-1])
                return self._groups[value[0]]
            case "ATOMIC_GROUP":
                return self.of(value)
            case "GROUPREF":
                return self._groups.get(value, "")
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                text = self.of(value[2])
                times: int = min(max(int(value[0]), self._least), int(value[1]), MAX_REPEATS // (len(text) or 1))
                return text * times
            case "ASSERT" if self._looks:
                return self.of(value[1]) + (" " if value[0] > 0 else "")
        return ""


def _member(items: list[tuple[str, Any]]) -> str:
    def holds(kind: str, value: Any, character: str) -> bool:
        if kind == "CATEGORY":
            return bool(re.match(_CATEGORIES[str(value).removeprefix("CATEGORY_")], character))
        return bool(value[0] <= ord(character) <= value[1] if kind == "RANGE" else value == ord(character))

    kind, value = items[0]
    if kind in ("LITERAL", "RANGE"):
        return chr(value if kind == "LITERAL" else value[0])
    return next((c for c in _CHARACTERS if any(holds(*item, c) for item in items) != (kind == "NEGATE")), "")
