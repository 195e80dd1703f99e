"""Numbers as people write them, and the one number that a reply gives as its answer."""

import re
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from evenhand.oracle.replies import MAX_MARKED, marked, undecorated

_GROUP = "[ '’\u00a0\u2009\u202f]"
_NUMBER = re.compile(
    rf"""
    (?P<sign>(?<![\w)%])[-−+][$€£¥]?)?
    (?<![A-Za-z\d_^])(?<!\d[.,]) [$€£¥]?
    (?:
        (?:(?P<whole>\d{{1,9}})\ )? (?P<over>\d{{1,99}})/(?P<under>(?!0)\d{{1,99}})
      | (?:
            (?P<point>[1-9]\d{{0,2}}(?:(?:,\d\d){{0,9}}(?:,\d{{3}}){{1,99}}|(?:{_GROUP}\d{{3}}){{1,99}})(?:\.\d{{1,999}})?(?!,\d))
          | (?P<comma>[1-9]\d{{0,2}}(?:(?:\.|{_GROUP})\d{{3}}){{1,99}},\d{{1,999}}
                     |[1-9]\d{{0,2}}(?:\.\d{{3}}){{2,99}} | \d{{1,999}},\d{{1,999}})
          | (?P<plain>\d{{1,999}}(?:\.\d{{1,999}})? | (?<![\w.])\.\d{{1,999}})
        )
        (?:[eE](?P<power>[-+]?\d{{1,3}}))?
    )
    (?![.,]?\d)
    (?:\s?(?P<scale>%|(?:percent|thousand|million|billion)\b)|\s?[€£¥])?
    """,
    re.VERBOSE,
)
_PERCENT = Fraction(1, 100)
_SCALES: dict[str, Fraction | int] = {
    "%": _PERCENT,
    "percent": _PERCENT,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
}
_EITHER_WAY = re.compile(r"\D{0,3}[1-9]\d{0,2}[.,]\d{3}\D*")
_IN_A_LIST = re.compile(r"[\s,;|/–-]*(?:and|to)?[\s,]*|.{0,30}\b(?:or|maybe|perhaps|possibly)\b.{0,30}")
_ASIDE = re.compile(r"\((?![^()]*\b(?:or|maybe)\b)[^()]*\)")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")
_NOISE = Fraction(1, 10**12)


class Written(NamedTuple):
    value: Fraction
    scale: Fraction | int = 1

    def equals(self, other: "Written") -> bool:
        """`50%` is 50 or 0.5 against a bare number, since a table seldom says which it holds."""
        if self.scale != 1 and other.scale != 1:
            return _close(self.value * self.scale, other.value * other.scale)
        return _close(self.value, other.value) or _close(self.value * self.scale, other.value * other.scale)


def _close(one: Fraction, other: Fraction) -> bool:
    if one.denominator == 1 and other.denominator == 1:
        return one == other
    # Enough for a float's last digits, and never as much as a cent.
    return abs(one - other) <= min(abs(one) * _NOISE, Fraction(1, 10**6))


def parse_number(text: str, *, decimal_comma: bool = False) -> Written | None:
    """The text as a whole, if it is a number. `decimal_comma` settles `1.234` and `1,234`."""
    match = _NUMBER.fullmatch(re.sub(r"^([$€£¥]) ?(-?)", r"\2\1", text.strip()))
    return _written(match, decimal_comma) if match else None


def reads_either_way(text: str) -> bool:
    """`1.234` and `1,234` are each about one in some countries, and over a thousand in others."""
    return bool(_EITHER_WAY.fullmatch(text) and parse_number(text))


def decimal_mark(text: str) -> str | None:
    """The decimal mark of whoever wrote this number, if the number proves it."""
    match = _NUMBER.fullmatch(text)
    if not match or reads_either_way(text):
        return None
    return "," if match["comma"] else "." if re.search("[.,]", text) else None


def _written(match: re.Match[str], decimal_comma: bool = False) -> Written:
    if match["over"]:
        value = int(match["whole"] or 0) + Fraction(int(match["over"]), int(match["under"]))
    else:
        digits = match["point"] or match["comma"] or match["plain"]
        comma = match["comma"] or (decimal_comma and _EITHER_WAY.fullmatch(digits))
        digits = re.sub(r"[^\d,]", "", digits).replace(",", ".") if comma else re.sub(r"[^\d.]", "", digits)
        value = Fraction(Decimal(f"{digits}e{match['power'] or 0}"))
    negative = (match["sign"] or "+")[0] != "+"
    return Written(-value if negative else value, _SCALES.get(match["scale"], 1))


def final_number(reply: str, question: str = "") -> str | None:
    """The number that the reply commits to, as written. None if it gives none, or offers several.

    The expected answer plays no part, so no reply can be right for two different answers.
    """
    given = {_written(match) for match in _NUMBER.finditer(question)}
    reply = _plain_maths(reply)
    passages = [passage for passage in marked(reply) if _NUMBER.search(undecorated(passage))]
    if passages:
        picks = [_pick(passage, given, declared=True) for passage in passages]
        values = {parse_number(pick) for pick in picks if pick}
        return picks[-1] if len(values) <= MAX_MARKED else None
    sentences = [part for part in _SENTENCE_END.split(reply) if _NUMBER.search(undecorated(part))]
    # Two closing sentences that differ only in their numbers are items of a list.
    closing = {undecorated(part).strip("-•.,;?() ") for part in sentences[-2:]}
    if not sentences or (len(closing) == 2 and len({_NUMBER.sub("", part) for part in closing}) == 1):
        return None
    return _pick(sentences[-1], given, declared=False)


def _plain_maths(text: str) -> str:
    text = re.sub(r"(\d?)\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", lambda m: f"{m[1]}{' ' * len(m[1])}{m[2]}/{m[3]}", text)
    text = re.sub(r"(?<=\d)(?:\{,\}|,\\!|\\,)(?=\d)", ",", text)
    text = re.sub(r"(?<=\d) ?(?:\\times|[×x]) ?10\^\{?([-+]?\d+)\}?", r"e\1", text)
    return re.sub(r"<<[^<>\n]*>>|\^\{\d\}|(?<=\d):00\b", "", text)


def _pick(passage: str, given: set[Written], *, declared: bool) -> str | None:
    """The answer among the numbers of one sentence."""
    bold = [found for part in passage.split("**")[1::2] for found in _NUMBER.finditer(undecorated(part))]
    text = undecorated(passage)
    if _NUMBER.search(without_asides := _ASIDE.sub(" ", text)):
        text = without_asides
    working, _, result = text.rpartition("=")
    if _NUMBER.search(result) and not re.search(r"\bor\b", working):
        text = result
    found = [match for match in _NUMBER.finditer(text) if not text.endswith(("not ", "n't "), 0, match.start())]
    if not found:
        return None
    for left, right in pairwise(found):
        between = text[left.end() : right.start()]
        if _IN_A_LIST.fullmatch(between[:200]) and not _written(left).equals(_written(right)):
            return None
    if len(bold) == 1 and bold[0][0] in (match[0] for match in found):
        return bold[0][0]
    new = [match for match in found if _written(match) not in given]
    if declared and not text[: found[0].start()].strip():
        # "Answer: 18 dollars a day for 9 eggs", but not the unfinished "Answer: 9 * 2".
        unfinished = len(found) > 1 and not re.search(r"[^\W\dx]", text[found[0].end() : found[1].start()])
        return None if unfinished else found[0][0]
    return (new or found)[-1][0]
