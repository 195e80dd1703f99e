"""Finding a text answer in a sentence, however it is spelt."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache, reduce
from typing import NamedTuple

from evenhand.graders.numbers import UNIT, words_to_digits

UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7ff"
"""Scripts without spaces, in which each character counts as a word."""
SMALL_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an the is are was were be been being am it its s that this these those of in on at by for from to with as
        and or not no he she they his her their i you we has have had do does did which who whom what where when how
        why called would will can could should may might there than but so if about est es ist
        son le la el der die das ma mais sino sondern""",
    )
)
_WORD = re.compile(
    rf"[{UNSPACED}]|(?:(?<![\w)])-)?\d+(?:[.,:]\d+)*|[&%]"
    rf"|(?:(?![{UNSPACED}])[^\W\d_]|[\u0300-\u036f\u0900-\u0dff])+(?:\+\+?|#)?"
)
_MONTHS = re.findall(r"\w+", "January February March April May June July August September October November December")
_SHORT_MONTH = re.compile(rf"\b({'|'.join(month[:3] for month in _MONTHS)})t?\.?(?=[ -]\d)")
_DATE = re.compile(r"\b(?<![./-])(\d{4}|\d\d?)([-/.])(\d\d?|[A-Z][a-z]+)\2(\d{4}|\d\d?)\b(?![./-]\d)")
_MEASURE = re.compile(rf"(?<=\d)(?:\.0+)?(?: ?°| )(?:{UNIT.pattern})")
_MONTH, _DAY = "|".join(_MONTHS), r"(\d\d?)(?:st|nd|rd|th)?"
_FILLERS = ("the", "a", "an", "s")
"""These may stand between the words of an answer, and so may "and" in a list."""
_NAME = re.compile(r"[A-Z][\w.'’-]* (?:[A-Z][\w.'’-]* |d[aei] |v[ao]n ){0,2}[A-Z][\w'’-]{3,}")
_PARTICLES = ("da", "de", "di", "van", "von")
_MIDDLE_NAME = rf"[A-Z]\. ?|[A-Z][\w'’-]* |(?:{'|'.join(_PARTICLES)}) "
_NOT_A_FIRST_NAME = SMALL_WORDS.union(
    re.findall(
        r"\w+",
        """sir dame lord lady king queen prince princess emperor empress pope saint st president general captain justice
        dr mr mrs new north south east west united national royal""",
    )
)
_NAMESAKES = [
    name.split()
    for name in (
        *("John Quincy Adams", "Paul Thomas Anderson", "Richard Dean Anderson", "Charles Galton Darwin"),
        *("James Earl Jones", "John Paul Jones", "Michael Bakari Jordan", "John Neely Kennedy"),
        *("George Raymond Richard Martin", "Robert Louis Stevenson", "Harry Randall Truman"),
    )
]
"""People whom only a middle name tells from another who is well known. No rule can find that out from a name."""
_OPTIONAL = re.compile(r"(?<=\w{3}) \([^()]+\)(?= |$)|^\([^()]+\) (?=\w{3})|^(?:in|on|about|approximately) (?=.*\d)")
"""What a reply may leave out of an answer: an aside, or a word that leads into a date or an amount."""

Span = tuple[int, int]


class Word(NamedTuple):
    key: str
    """In lower case, without accents."""
    start: int
    end: int


def regular(text: str) -> str:
    """Normalise text: numbers in digits, units as symbols, and dates as `July 4 1776`."""
    text = re.sub(r"\^\{?\\circ\}? ?(?=[CF]\b)", "°", words_to_digits(text))
    text = _MEASURE.sub(lambda unit: f" {unit.lastgroup}", text)
    text = re.sub(r"(?<=\d) to (?=\d)", "–", text)
    text = _SHORT_MONTH.sub(lambda short: next(month for month in _MONTHS if month.startswith(short[1])), text)
    text = _DATE.sub(_spelt_date, text)
    text = re.sub(rf"\b{_DAY} (?:of )?({_MONTH})\b,?", r"\2 \1", text)
    return re.sub(rf"\b({_MONTH}) {_DAY}\b(?:,(?= \d{{4}}))?", r"\1 \2", text)


def _spelt_date(date: re.Match[str]) -> str:
    """Spell a date out. `11/09/1989` is left as it is, since countries differ on which number is the month."""
    first, mark, month, last = date.groups()
    year, day = (first, last) if len(first) == 4 else (last, first)
    if month in _MONTHS:
        month = str(_MONTHS.index(month) + 1)
    elif not month.isdigit():
        return date[0]
    elif len(first) < 4 and mark != "." and int(day) <= 12 and int(day) != int(month):
        if int(month) <= 12:
            return date[0]
        day, month = month, day
    valid = len(year) == 4 and 1 <= int(month) <= 12 and 1 <= int(day) <= 31
    return f"{_MONTHS[int(month) - 1]} {int(day)} {year}" if valid else date[0]


@lru_cache(maxsize=256)
def words(text: str) -> tuple[Word, ...]:
    return tuple(Word(_key(word[0]), *word.span()) for word in _WORD.finditer(text))


def _key(word: str) -> str:
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", word.casefold()))
    return "and" if bare == "&" else re.sub(r"(?<=\d),(?=\d{3})", "", bare) or word


def keywords(text: str) -> set[str]:
    """The text's words that carry meaning, in the singular."""
    return {word.key.removesuffix("s") for word in words(text) if word.key not in SMALL_WORDS}


def holds(text: str, answer: str) -> bool:
    """Whether the answer is in the text, whatever the text says of it."""
    return any(_spellings(text, answer))


def mentions(sentence: str, answer: str, question: str) -> Iterator[Span]:
    """Each place that names the answer. The question says whether it is a person, and whether order counts."""
    yield from _spellings(sentence, answer)
    if (bare := _OPTIONAL.sub("", answer)) != answer:
        yield from (span for span in _spellings(sentence, bare) if not sentence.startswith(" (", span[1]))
    if _NAME.fullmatch(answer) and re.search(r"(?i)\bwhom?\b", question):
        yield from _person(sentence, answer.split(), question)
    parts = re.split(r",? (?:and|&) |, ", answer)
    if re.search(" (?:and|&) ", answer) and len(parts) <= 5 and not re.search(r"(?i)order|sort|respectively", question):
        found = [span for part in parts for span in list(_spellings(sentence, part))[:1]]
        if len(found) == len(parts) and not holds(question, parts[0]):
            yield min(found)[0], max(found)[1]


def _spellings(text: str, answer: str) -> Iterator[Span]:
    """Find the answer in any case, spacing or punctuation, without its article, and in the singular or plural."""
    keys, said = [word.key for word in words(answer)], words(text)
    keys = keys[1:] if len(keys) > 1 and keys[0] in ("the", "a", "an") else keys
    whole, fillers = reduce(_joined, keys, ""), (*_FILLERS, "and") if ", " in answer else _FILLERS
    inflects = whole.isalpha() and len(whole) > (2 if answer.islower() else 3)
    forms = {whole, f"{whole}s", f"{whole}es", re.sub("(?<=...)s$", "", whole)} if inflects else {whole}
    is_small = len(said) > len(keys) and whole.isalpha() and (whole in SMALL_WORDS or len(whole) == 1 or whole == "us")
    for at, first in enumerate(said):
        joined = ""
        for last in said[at : at + len(whole) + 2] if first.key[0] == whole[:1] else ():
            if joined and len(keys) > 1 and last.key in fillers and not whole.startswith(joined + last.key):
                continue
            joined = _joined(joined, last.key)
            # H2O is not in H2O2.
            longer = not whole.isalpha() and whole[-1].isalpha() and text[last.end : last.end + 1].isdigit()
            if joined in forms and not longer and (not is_small or _is_meant(text, first.start, last.end, answer)):
                yield first.start, last.end
            if joined == whole or not whole.startswith(joined):
                break


def _joined(start: str, key: str) -> str:
    """Join two parts of a name, but keep numbers apart: `5-7` is not 57, though `1 000` is 1000."""
    return f"{start} {key}" if start[-1:].isdigit() and key.isdigit() and len(key) < 3 else start + key


def _is_meant(text: str, start: int, end: int, answer: str) -> bool:
    """Whether a match is the answer, and not a small word that is spelt alike.

    `US`, `A` and `in` are also small words. They count in quotes, at the end, or in capitals within a sentence.
    """
    quoted = re.match(r"[\"“'‘]\w+[.,]?[\"”'’]", text[max(start - 1, 0) :])
    opens = (
        start == 0 and text[start:end].istitle() and text[start:end].lower() in SMALL_WORDS and text[end:][:2] != " ("
    )
    capitals = text[start:end] in answer and text[start].isupper() and not (opens and text[end:][:1] == " ")
    return bool(quoted or capitals or (text[start:end] in answer and not words(text[end:])))


def _middle_names(text: str) -> list[str]:
    """Each word or initial, without a particle such as "van"."""
    return [word for word in re.findall(r"[^\s.]+", text) if word.lower() not in _PARTICLES]


def _agree(ours: list[str], theirs: list[str]) -> bool:
    """Whether these are the same middle names, each spelt out or as its initial."""
    return len(ours) == len(theirs) and all(
        one == other or one[0] == other or one == other[0] for one, other in zip(ours, theirs, strict=True)
    )


def _is_same_person(name: list[str], said: list[str]) -> bool:
    """Whether a name that begins and ends like `name`, and has the middle names `said`, is that person's."""
    own = _middle_names(" ".join(name[1:-1]))
    if own and said:
        return _agree(own, said)
    # "Pope Paul" is not "Pope John Paul": after a title, the next word is no middle name.
    if name[0].lower().rstrip(".") in _NOT_A_FIRST_NAME or not SMALL_WORDS.isdisjoint(w.lower() for w in said if w[1:]):
        return all(len(word) == 1 for word in own + said)
    return not any(
        (other[0], other[-1]) == (name[0], name[-1]) and _agree(other[1:-1], own + said) for other in _NAMESAKES
    )


def _person(text: str, name: list[str], question: str) -> Iterator[Span]:
    """Find a person's name with its middle names added, left out or as initials, or by the surname alone."""
    first, last = re.escape(name[0]), re.escape(name[-1])
    for found in re.finditer(rf"\b{first} ((?:{_MIDDLE_NAME}){{0,3}}?){last}\b", text):
        # The question names somebody else, as in "Who was John Adams's son?"
        if _is_same_person(name, _middle_names(found[1])) and not holds(question, found[0]):
            yield found.span()
    if re.fullmatch(rf"(?:.* (?:by|is|was) )?(?i:{re.escape(name[-2])} )?{last}(?:\.| [a-z]+ed .*| wrote .*)?", text):
        yield (start := text.index(name[-1])), start + len(name[-1])
