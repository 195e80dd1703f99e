"""Graders of a short answer. Each fails closed: a reply passes only if it commits to the expected answer."""

import asyncio
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from evenhand.oracle import patterns
from evenhand.oracle.numbers import final_number, parse_number
from evenhand.oracle.options import picked
from evenhand.oracle.replies import TAIL, folded, without_reasoning
from evenhand.records.check import Finding, Status

VERSION = 1
"""Part of the oracle's name, so raise it when a verdict may change."""


class Expected(NamedTuple):
    """All that a grader needs to know of a problem."""

    answer: str
    question: str = ""
    options: tuple[str, ...] = ()
    decimal_comma: bool = False


Verdict = tuple[bool, str]
"""Whether the reply passes, and what was read from it."""


def _exact(reply: str, expected: Expected) -> Verdict:
    return unicodedata.normalize("NFC", reply) == unicodedata.normalize("NFC", expected.answer), _quoted(reply)


def _numeric(reply: str, expected: Expected) -> Verdict:
    found = reply if reply == expected.answer else final_number(reply[-TAIL:], expected.question)
    wanted = parse_number(expected.answer, decimal_comma=expected.decimal_comma)
    # A reply's `1,234` is read the English way, unless it is the table's own spelling.
    given = wanted if found == expected.answer else parse_number(found or "")
    if not (found and given and wanted):
        return False, "no single number"
    return given.equals(wanted), _quoted(found)


def _choice(reply: str, expected: Expected) -> Verdict:
    letter = picked(reply[-TAIL:], expected.options)
    return letter == expected.answer, _quoted(letter) if letter else "no single option"


def _contains(reply: str, expected: Expected) -> Verdict:
    text = " ".join(folded(expected.answer).split())
    # Whole words and numbers only: "no" is not in "know", nor 4 in 42 or 4.5. Scripts without spaces have no edges.
    word = r"[^\W_\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7ff]"
    before = rf"(?<!{word})" * bool(re.match(word, text)) + r"(?<!\d[.,])" * text[0].isdigit()
    after = rf"(?!{word})" * bool(re.match(word, text[-1])) + r"(?![.,]\d)" * text[-1].isdigit()
    return bool(re.search(before + re.escape(text) + after, " ".join(folded(reply).split()))), _quoted(reply)


def _regex(reply: str, expected: Expected) -> Verdict:
    return patterns.found_in(expected.answer, reply), _quoted(reply)


def _default(reply: str, expected: Expected) -> Verdict:
    if folded(reply) == folded(expected.answer):
        return True, _quoted(reply)
    return _numeric(reply, expected) if is_quantity(expected.answer) else (False, _quoted(reply))


def is_quantity(text: str) -> bool:
    """False for 007, whose zeros make it a code."""
    return parse_number(text) is not None and not re.fullmatch(r"0\d+", text)


GRADERS: dict[str, Callable[[str, Expected], Verdict]] = {
    "default": _default,
    "exact": _exact,
    "numeric": _numeric,
    "choice": _choice,
    "contains": _contains,
    "regex": _regex,
}
SLOW_GRADERS = ("regex",)


def grade_reply(grader: str, reply: str, expected: Expected) -> Finding:
    """The finding for the check `answer`."""
    reply = without_reasoning(reply).replace("\r\n", "\n").strip()
    if not reply:
        return Finding(check="answer", status=Status.FAIL, detail="The reply holds no answer.")
    try:
        passed, read = GRADERS[grader](reply, expected)
    except TimeoutError:
        detail = f"The pattern took more than {patterns.SECONDS:g} s on this reply."
        return Finding(check="answer", status=Status.FAIL, detail=detail, doubtful=True)
    detail = f"Expected {_quoted(expected.answer)}, and the reply gives {read}."
    return Finding(check="answer", status=Status.PASS if passed else Status.FAIL, detail=detail)


async def grade_in_run(grader: str, reply: str, expected: Expected) -> Finding:
    """The same, with a slow pattern kept from holding up other units' calls."""
    if grader in SLOW_GRADERS:
        return await asyncio.to_thread(grade_reply, grader, reply, expected)
    return grade_reply(grader, reply, expected)


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 200 else f"{text[:100]} ... {text[-100:]}")
