"""Numbers as people write them."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

_GROUP = "[ '’\u00a0\u2009\u202f]"
_PERCENT = Fraction(1, 100)
_SCALES: dict[str, Fraction | int] = {
    r"%|percent\b": _PERCENT,
    r"thousand\b|(?<=\d)[kK]\b": 10**3,
    "万": 10**4,
    r"(?:[Mm]illion(?:en|s)?|mill[oó]n(?:es)?|milion[ei]|milh(?:ão|ões)|Mio|млн|миллион\w*|(?<=\d)M)\b": 10**6,
    "[亿億]": 10**8,
    r"(?:billion|[Mm]illiard(?:en?|s)?|млрд|миллиард\w*|bn|(?<=\d)B)\b": 10**9,
    r"trillion\b": 10**12,
}
_SCALE = "|".join(_SCALES)
NUMBER = re.compile(
    rf"""
    (?P<sign>(?<![\w)%])[-−+][$€£¥₹]?)?
    (?<![A-Za-z\d_^])(?<!\d[.,]) [$€£¥₹]?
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
    (?:\s?(?P<scale>{_SCALE})|\s?[€£¥])?
    """,
    re.VERBOSE,
)
_EITHER_WAY = re.compile(r"\D{0,3}[1-9]\d{0,2}[.,]\d{3}\D*")
_NOISE = Fraction(1, 10**12)
_WIDE = str.maketrans("０１２３４５６７８９．％－⁄", "0123456789.%-/")
_SUPERSCRIPT = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_ONES = re.findall(
    r"\w+",
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
    eighteen nineteen""",
)
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_WORDS = {word: n for n, word in enumerate(_ONES)} | {word: 20 + 10 * n for n, word in enumerate(_TENS)}
_BELOW_100 = rf"(?:(?:{'|'.join(_TENS)})(?:[- ](?:{'|'.join(_ONES[1:10])})\b)?|(?:{'|'.join(_ONES)})\b)"
_BELOW_1000 = rf"{_BELOW_100}(?: hundred(?: (?:and )?{_BELOW_100})?)?"
_IN_WORDS = re.compile(
    rf"\b(?<!no )(?<!the )(?<!this )(?<!that )(?<!each ){_BELOW_1000}(?: thousand(?:,? (?:and )?{_BELOW_1000})?)?"
    r"\b(?!(?<=one) (?:of|another|who|can|could|might|must)\b|[- ](?:half|third|quarter|fourth|fifth)s?\b)",
    re.IGNORECASE,
)
_UNITS = dict(
    unit.split("=")
    for unit in re.findall(
        r"\S+",
        r"""km=kilomet(?:er|re) cm=centimet(?:er|re) mm=millimet(?:er|re) m=met(?:er|re) mi=mile ft=foot|feet
        inch=inches kg=kilogram mg=milligram g=gram lb=pound|lb oz=ounce ml=millilit(?:er|re) l=lit(?:er|re)
        s=second|sec min=minute|min h=hour|hr day=day week=week year=year
        C=(?:degrees?\s)?celsius F=(?:degrees?\s)?fahrenheit K=kelvin""",
    )
)
UNIT = re.compile(
    r"(?<![^\W\d])(?<![’'])(?:"
    + "|".join(f"(?P<{short}>{short}|(?i:{long})s?)" for short, long in _UNITS.items())
    + r")\b"
)
"""A unit of measure. The name of the group that matches is its symbol."""


class WrittenNumber(NamedTuple):
    value: Fraction
    scale: Fraction | int = 1

    def equals(self, other: "WrittenNumber") -> bool:
        """Whether two written numbers are the same.

        `50%` is 50 or 0.5 against a bare number, since a table seldom says which it holds.
        """
        if self.scale != 1 and other.scale != 1:
            return _close(self.value * self.scale, other.value * other.scale)
        return _close(self.value, other.value) or _close(self.value * self.scale, other.value * other.scale)


def _close(one: Fraction, other: Fraction) -> bool:
    if one.denominator == 1 and other.denominator == 1:
        return one == other
    # Enough for a float's last digits, and never as much as a cent.
    return abs(one - other) <= min(abs(one) * _NOISE, Fraction(1, 10**6))


def parse_number(text: str, *, decimal_comma: bool = False) -> WrittenNumber | None:
    """Parse the whole text as a number, or return None. `decimal_comma` settles `1.234` and `1,234`."""
    match = NUMBER.fullmatch(re.sub(r"^([$€£¥₹]) ?(-?)", r"\2\1", in_digits(text.strip())))
    return written(match, decimal_comma) if match else None


def reads_either_way(text: str) -> bool:
    """True for `1.234` and `1,234`, which are about one in some countries, and over a thousand in others."""
    return bool(_EITHER_WAY.fullmatch(text) and parse_number(text))


def decimal_mark(text: str) -> str | None:
    """The decimal mark of whoever wrote this number, if the number proves it."""
    match = NUMBER.fullmatch(text)
    if not match or reads_either_way(text):
        return None
    return "," if match["comma"] else "." if re.search("[.,]", text) else None


def written(match: re.Match[str], decimal_comma: bool = False) -> WrittenNumber:
    if match["over"]:
        value = int(match["whole"] or 0) + Fraction(int(match["over"]), int(match["under"]))
    else:
        digits = match["point"] or match["comma"] or match["plain"]
        comma = match["comma"] or (decimal_comma and _EITHER_WAY.fullmatch(digits))
        digits = re.sub(r"[^\d,]", "", digits).replace(",", ".") if comma else re.sub(r"[^\d.]", "", digits)
        value = Fraction(Decimal(f"{digits}e{match['power'] or 0}"))
    negative = (match["sign"] or "+")[0] != "+"
    if match["scale"] == "k":
        # Unlike K and M, it is no unit that a table could have left out.
        return WrittenNumber(1000 * (-value if negative else value))
    scales = (scale for name, scale in _SCALES.items() if match["scale"] and re.search(name, match[0]))
    return WrittenNumber(-value if negative else value, next(scales, 1))


def in_digits(text: str) -> str:
    """Rewrite numbers that are in LaTeX or special characters, so that NUMBER matches them."""
    if not text.isascii():
        text = re.sub(r"(\d?) ?([¼-¾⅐-⅞])", _vulgar_fraction, text).translate(_WIDE)
        text = re.sub(r"(?<=10)[⁰¹²³⁴-⁹⁻]+", lambda power: "^" + power[0].translate(_SUPERSCRIPT), text)
        text = re.sub(r"(?<![\w%])[–—‑‒−](?=[$€£]?\.?\d)", "-", text).replace("−", "-")
    if "\\" in text or "{" in text:
        text = re.sub(r"(?<=\d)(?:\{,\}|,\\! ?|\\,)(?=\d)", ",", text)
        text = re.sub(r"(\d ?)?\\[dtc]?frac ?(?:\{(-?\d+)\}|(\d)) ?(?:\{(\d+)\}|(\d))", _latex_fraction, text)
        text = re.sub(r"\\(?=[$%])", "", text)
    return re.sub(r"(?<=\d) ?(?:\\times|\\cdot|[×x*·]) ?10\^[{(]?([-+]?\d{1,3})\b[})]?", r"e\1", text)


def _vulgar_fraction(match: re.Match[str]) -> str:
    return (
        f"{match[1]} {unicodedata.normalize('NFKC', match[2])}" if match[1] else unicodedata.normalize("NFKC", match[0])
    )


def _latex_fraction(match: re.Match[str]) -> str:
    whole = f"{match[1].strip()} " if match[1] else ""
    return f"{whole}{match[2] or match[3]}/{match[4] or match[5]}"


def words_to_digits(text: str) -> str:
    """`twenty-one` becomes 21. English only, and below a million."""

    def value(match: re.Match[str]) -> str:
        total = group = 0
        for word in re.findall("[a-z]+", match[0].lower()):
            if word == "thousand":
                total, group = group * 1000, 0
            else:
                group = group * 100 if word == "hundred" else group + _WORDS.get(word, 0)
        return str(total + group)

    return _IN_WORDS.sub(value, text)
