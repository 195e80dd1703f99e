"""What an answer cell accepts, and the graders of a short answer. A reply passes only if it commits to that answer."""

import asyncio
import re
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from evenhand.graders import mathematics, patterns
from evenhand.graders.choices import final_letters, letters_alone, options_in
from evenhand.graders.final import TAIL, FinalAnswer, find_final
from evenhand.graders.formulas import final_formula, is_formula
from evenhand.graders.mentions import holds, regular
from evenhand.graders.numbers import WrittenNumber, parse_number
from evenhand.graders.quantities import final_number
from evenhand.graders.replies import folded, spoken, undecorated
from evenhand.graders.text import commits
from evenhand.graders.yes_no import final_polarity, polarity
from evenhand.records.check import Finding, Miss, Status

VERSION = 2
"""Part of the key. Raise it when a verdict may change: tests/golden says so."""
_TEXT_CHANGES = 1
"""Added for the graders that may read an answer as text. Raise this one alone if only their verdicts change."""
_MAY_NEED_ALGEBRA = re.compile(r"[\\^√π]")
_ASKS_FOR_A_SHARE = re.compile(r"(?is)(?!.*(?:%|per ?cent)).*\b(?:probability|fraction|proportion|decimal)\b.*")
_WITH_UNIT = re.compile(r"(-?\d[\d.,]*) ?(?:[a-z°/²³]{2,}(?: [a-z]+)?|(?<= )[a-z]|°[CF])")

Kind = Literal["number", "mathematics", "choice", "yes or no", "text"]


class Expected(NamedTuple):
    """All that a grader needs to know of a problem."""

    answer: str
    """The cell, or for multiple choice the right letters."""
    question: str = ""
    options: tuple[str, ...] = ()
    decimal_comma: bool = False
    """The cell is like `1.234` or `1,234`, in a table that writes decimals with a comma."""
    listed: bool = False
    """The cell is like `-2,1`, and is two numbers."""
    accepted: tuple[str, ...] = ()
    """The answers, if the cell lists several."""
    padded: bool = False
    """The cell is an object from Parquet or Arrow, which give it the fields of all other rows as nulls."""

    @property
    def answers(self) -> tuple[str, ...]:
        """The accepted answers. A worked solution counts as the answer that it ends in."""
        return tuple(map(result_of, self.accepted or (self.answer,)))

    def kind(self, answer: str) -> Kind:
        if self.options:
            return "choice"
        # 3M and 4K are names, and 2k is a formula.
        if parse_number(answer) and not self.listed and not re.fullmatch(r"\d+[kKMB]", answer):
            return "number"
        plain = undecorated(answer)
        if (letters := letters_alone(plain)) and plain.isupper():
            known = len(options_in(self.question))
            if re.fullmatch(r"\([A-Z]\)", plain) or ord(letters[-1]) - ord("A") < known:
                return "choice"
        if polarity(plain) is not None:
            return "yes or no"
        # As mathematics, a time of day would be a ratio, with a unit that does not count.
        if re.fullmatch(r"(?i)\d\d?(?::\d\d)?\s*[ap]\.?m\.?", plain):
            return "text"
        return "mathematics" if is_formula(answer) and not re.fullmatch(r"[^\W\d]{2}[\w .'-]*", plain) else "text"


@lru_cache(maxsize=64)
def result_of(cell: str) -> str:
    """The answer that a worked solution ends in. Any other cell is its own answer."""
    if not re.search(r"(?i)####|\\boxed|answer", cell) or not (declared := find_final(cell).declared):
        return cell[:-1] if re.search(r"[\d$\])]\.$", cell) else cell
    last = declared[0]
    return last.text.strip().removesuffix(".") if last.boxed or not cell[last.end :].strip(" .\n*") else cell


class AnswerVerdict(NamedTuple):
    passed: bool
    read: str | None
    """What the reply gives as its answer. None if it gives none that can be read, or several."""


async def _number(final: FinalAnswer, answers: Sequence[str], expected: Expected) -> AnswerVerdict:
    if (found := final_number(final, expected.question)) is None:
        return AnswerVerdict(False, None)
    wanted = [number for one in answers if (number := parse_number(one, decimal_comma=expected.decimal_comma))]
    if found.plain:
        given = parse_number(found.text)
        if given and abs(given.value) < 1 and _ASKS_FOR_A_SHARE.fullmatch(expected.question):
            # A probability of 0.25% is not 0.25.
            given = WrittenNumber(given.value * given.scale)
        # A reply's `1,234` is read the English way, unless it is the table's own spelling.
        return AnswerVerdict(found.text in answers or any(given and given.equals(one) for one in wanted), found.text)
    return await _any_equal([str(one.value * one.scale) for one in wanted], found.text, expected.question)


async def _mathematics(final: FinalAnswer, answers: Sequence[str], expected: Expected) -> AnswerVerdict:
    if (found := final_formula(final, expected.question)) is None:
        return AnswerVerdict(False, None)
    return await _any_equal(answers, found, expected.question)


async def _any_equal(answers: Sequence[str], formula: str, question: str) -> AnswerVerdict:
    # "What is 9 * 2?" is not answered by 9 * 2, though that equals 18.
    squeezed = "".join(formula.split())
    if re.search(r"\w(?:[-+*^!]|\\times|\\cdot)", squeezed) and squeezed in "".join(question.split()):
        return AnswerVerdict(any(squeezed == "".join(answer.split()).strip("$") for answer in answers), formula)
    for answer in answers:
        if await mathematics.equal(answer, formula):
            return AnswerVerdict(True, formula)
    return AnswerVerdict(False, formula)


async def _choice(final: FinalAnswer, answers: Sequence[str], expected: Expected) -> AnswerVerdict:
    letters = final_letters(final, expected.options or options_in(expected.question))
    right = {letters_alone(undecorated(answer)) or answer for answer in answers}
    return AnswerVerdict(letters in right, letters and ", ".join(letters))


async def _yes_or_no(final: FinalAnswer, answers: Sequence[str], expected: Expected) -> AnswerVerdict:
    said = final_polarity(final, expected.question)
    right = {polarity(undecorated(answer)) for answer in answers}
    return AnswerVerdict(said in right, None if said is None else "yes" if said else "no")


async def _text(final: FinalAnswer, answers: Sequence[str], expected: Expected) -> AnswerVerdict:
    read = final.declared[0].text if final.declared else final.prose or final.opening
    passed = commits(final, [undecorated(answer) or answer for answer in answers], expected.question)
    if not passed and (amounts := [found[1] for found in map(_WITH_UNIT.fullmatch, answers) if found]):
        # The number alone answers too, but not with another unit.
        number = await _number(final, amounts, expected)
        with_unit = rf"{re.escape(str(number.read))} ?°?[^\W\d]"
        passed = number.passed and not re.search(with_unit, regular(undecorated(read)))
    return AnswerVerdict(passed, read if passed or not final.opening else None)


_BY_KIND: dict[Kind, Callable[[FinalAnswer, Sequence[str], Expected], Awaitable[AnswerVerdict]]] = {
    "number": _number,
    "mathematics": _mathematics,
    "choice": _choice,
    "yes or no": _yes_or_no,
    "text": _text,
}
_KIND_OF_GRADER: dict[str, Kind | None] = {"default": None, "numeric": "number", "math": None, "choice": "choice"}


async def _by_final_answer(grader: str, reply: str, expected: Expected, cut: bool) -> AnswerVerdict:
    answers = expected.answers
    if not cut and any(folded(reply) == folded(answer) for answer in (expected.answer, *answers)):
        return AnswerVerdict(True, reply)
    by_kind: dict[Kind, list[str]] = {}
    for answer in answers:
        kind = _KIND_OF_GRADER[grader] or expected.kind(answer)
        if grader == "math" and kind == "text" and not re.search(r"[^\W\d]{4}", answer):
            # Such as 3:4, 2AB or xy, which the default grader takes for text.
            kind = "mathematics"
        by_kind.setdefault(kind, []).append(answer)
    final = find_final(reply, expected.question, cut=cut)
    verdicts = [await _BY_KIND[kind](final, some, expected) for kind, some in by_kind.items()]
    return max(verdicts, key=lambda verdict: (verdict.passed, verdict.read is not None))


def _exact(reply: str, answer: str) -> bool:
    return unicodedata.normalize("NFC", reply) == unicodedata.normalize("NFC", answer)


def _contains(reply: str, answer: str) -> bool:
    text = " ".join(folded(answer).split())
    # Whole words and numbers only: "no" is not in "know", nor 4 in 42 or 4.5. Scripts without spaces have no edges.
    word = r"[^\W_\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7ff]"
    before = (rf"(?<!{word})" if re.match(word, text) else "") + (r"(?<!\d[.,])" if text[0].isdigit() else "")
    after = (rf"(?!{word})" if re.match(word, text[-1]) else "") + (r"(?![.,]\d)" if text[-1].isdigit() else "")
    return bool(re.search(before + re.escape(text) + after, " ".join(folded(reply).split())))


def _whole_reply(reply: str, expected: Expected, cut: bool) -> str:
    """The text to match. Of a reply that was cut off, only an answer that it had declared counts."""
    return next((one.text for one in find_final(reply, expected.question, cut=True).declared), "") if cut else reply


async def _by_whole_reply(
    matches: Callable[[str, str], bool], reply: str, expected: Expected, cut: bool
) -> AnswerVerdict:
    if not (text := _whole_reply(reply, expected, cut)):
        return AnswerVerdict(False, None)
    return AnswerVerdict(any(matches(text, answer) for answer in (expected.answer, *expected.accepted)), text)


async def _by_pattern(reply: str, expected: Expected, cut: bool) -> AnswerVerdict:
    if not (text := _whole_reply(reply, expected, cut)):
        return AnswerVerdict(False, None)
    return AnswerVerdict(await asyncio.to_thread(patterns.found_in, expected.answer, text), text)


GRADERS: dict[str, Callable[[str, Expected, bool], Awaitable[AnswerVerdict]]] = {
    **{name: partial(_by_final_answer, name) for name in _KIND_OF_GRADER},
    "exact": partial(_by_whole_reply, _exact),
    "contains": partial(_by_whole_reply, _contains),
    "regex": _by_pattern,
}
"""Each is given the reply, the expected answer, and whether the reply was cut off. To add a grader, add it here."""


def version_of(grader: str) -> int:
    return VERSION + _TEXT_CHANGES if grader in ("default", "math") else VERSION


def may_wait(grader: str, reply: str, answer: str) -> bool:
    """Whether grading may leave the event loop, for a pattern or for algebra."""
    return grader in ("regex", "math") or bool(_MAY_NEED_ALGEBRA.search(reply)) or is_formula(answer)


async def grade_reply(grader: str, reply: str, expected: Expected, *, cut: bool = False) -> Finding:
    """Grade a reply, for the check `answer`. With `cut`, the reply ended at an output limit."""
    said = spoken(reply)
    try:
        passed, read = await GRADERS[grader](said, expected, cut) if said else (False, None)
    except TimeoutError as error:
        return Finding(check="answer", status=Status.FAIL, detail=str(error), doubtful=True)
    wanted = " or ".join(map(_quoted, expected.answers[:3])) + (" or the like" if len(expected.answers) > 3 else "")
    if read:
        detail = f"Expected {wanted}, and the reply gives {_quoted(read)}."
    elif cut:
        detail = f"Expected {wanted}, and the reply was cut off before a final answer."
    else:
        detail = f"Expected {wanted}, and the reply gives no single answer." if said else "The reply holds no answer."
    if passed:
        return Finding(check="answer", status=Status.PASS, detail=detail)
    return Finding(check="answer", status=Status.FAIL, detail=detail, miss=_miss(grader, said, read, expected, cut))


def _miss(grader: str, reply: str, read: str | None, expected: Expected, cut: bool) -> Miss | None:
    """Classify a miss that may be due to the reply's form and not to its answer."""
    if not read:
        return "cut_off" if cut else "no_answer"
    answers = [answer for answer in expected.answers if expected.kind(answer) in ("number", "mathematics", "text")]
    # Working often passes through the right value, so a reply that declares another is simply wrong.
    declared = find_final(reply, expected.question, cut=cut).declared if grader in _KIND_OF_GRADER else ()
    where = declared[0].text if declared else reply[-TAIL:]
    # And prose repeats the question.
    asked = expected.question if grader in _KIND_OF_GRADER else ""
    held = grader != "regex" and any(holds(where, one) and not holds(asked, one) for one in answers)
    return "holds_answer" if held else None


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 200 else f"{text[:100]} ... {text[-100:]}")
