"""Finding the number that a reply gives as its answer, without looking at the expected one."""

import re
from itertools import pairwise
from typing import NamedTuple

from evenhand.graders.final import FinalAnswer, MarkedAnswer
from evenhand.graders.formulas import formula_in
from evenhand.graders.numbers import NUMBER, UNIT, WrittenNumber, in_digits, words_to_digits, written
from evenhand.graders.replies import sentences, undecorated
from evenhand.graders.stance import DENIED, DENIED_AFTER, OR, UNSURE, is_a_bound

_MONTH = r"(?:Jan|Febr)uary|March|April|May|June|July|August|(?:Septem|Octo|Novem|Decem)ber"
_NO_QUANTITY = re.compile(
    r"<<[^<>\n]*>>|(?<=[\w.])\[\^?\d+\^?\]|(?<=\d):00\b|\^\{?\\circ\}?|\\degree|°"
    r"|(?:(?<=[A-Za-z]{2})|(?<=\bm)|(?<=\dm)|(?<=/s)|(?<=[a-z]\}))(?:\^\{?-?[123]\}?|[²³])"
    r"|(?i:\b(?:question|problem|step|figure|equation|(?<=in )week) #?\d+\b)|^[ \t#*]*\d{1,2}[.)](?=\**[ \t]+\S)"
    rf"|(?:(?:{_MONTH}) \d\d?(?:st|nd|rd|th)?,|\b\d\d?(?:st|nd|rd|th)? (?:{_MONTH}),?)(?= \d{{4}})",
    re.MULTILINE,
)
_LATEX_UNIT = re.compile(r"\\(?:text[a-z]*|mathrm|mbox)\s?\{\s?([^\d{}][^{}]*)\}")
_REFUSES = re.compile(r"(?i)\b(?:I|we) (?:can[’']?t|cannot|won[’']t|do(?:n[’']t| not) know|am (?:unable|not able))\b")
_SUPPOSES = re.compile(r"(?i)(?!.*=)(?:if (?=.*\b(?:were|had)\b).*\bwould|.*\bused to be)\b")
_SUPPOSING = re.compile(r"(?i)\b(?:if|would|used to)\b")
_IN_A_LIST = re.compile(rf"[\s,;|/–、-]*(?:and|to)?[\s,]*|.{{0,30}}(?:{OR}|\b(?:maybe|perhaps|possibly)\b).{{0,12}}")
_MATHS = re.compile(r"\$[^$\s](?:[^$]*[^$\s])?\$(?!\d)|\\\(.*?\\\)")
_ASIDE = re.compile(r"(?<![\w)^*/])\((?![^()]*\b(?:or|maybe)\b)[^()]*\)(?![\w(^*/])")
_OPERATOR = r"[-+*/×÷·^]|\\(?:times|cdot|div)\b"
_FORMULA_BEFORE = re.compile(
    rf"(?:[√∛^_±∓<>≤≥!]|\\(?!approx|boxed|text|math|[lL]?[rR]ightarrow|implies)[a-zA-Z]+|\b(?:sqrt|log|ln|sin|cos|tan|exp)"
    rf"|(?:[\d)}}π]|\b[b-z]) ?(?:{_OPERATOR})|\d x|\}}(?=\{{))[ ({{\[]*$"
)
_FORMULA_AFTER = re.compile(
    rf"[^\S\n]?(?:[π√∛^²³⁴-⁹]|\\(?!approx|text|math|mbox|end|\\)[a-zA-Z]+|(?:pi|sqrt)\b"
    rf"|(?:{_OPERATOR}|x ) ?(?:[\d(\\π√]|[b-z]\b))"
    r"|[a-fijknp-rt-z](?![A-Za-z./])|\("
)
_ADJUNCT = re.compile(
    r"\b(?:in|for|after|over|per|every|each|within|from|on|at|during|with|by|into|among|across"
    r"|(?<!total )of the|out of)"
    r"(?: (?:the|all|those|these|her|his|their|its|an?))? $"
    r"|\b(?:the|first|last|next|past|remaining|other|than|(?:from|by|for|after) \w+ing) $",
    re.IGNORECASE,
)
_CONCLUDES = re.compile(r"(?i)=|\b(?:so|therefore|thus|hence|total|altogether|finally|actually|overall)\b")
_ASKS_FOR_A_YEAR = re.compile(r"(?i)\b(?:what|which) year\b|^when (?:did|was|were|is|does|will)\b")
_SUMS_UP = re.compile(r"(?i)\W*(?:so|therefore|thus|hence|(?:in |the )?total|altogether|finally|actually)\b")


class Quantity(NamedTuple):
    text: str
    plain: bool = True
    """False for a formula, whose digits are not its value."""


def final_number(final: FinalAnswer, question: str) -> Quantity | None:
    """Return the reply's final number, or None if it gives none or offers several."""
    for declared in final.declared:
        passage = _readable(declared.text)
        if NUMBER.search(undecorated(passage)) or NUMBER.search(passage := _readable(words_to_digits(passage))):
            return _pick(passage, question, declared)
        if declared.boxed and "\\" in passage:
            return Quantity(declared.text, plain=False)
    prose = _readable(final.prose)
    return _in_prose(
        _counts_in_digits(prose, question) if NUMBER.search(prose) else _spelt_out(prose, question), question
    )


def _counted(question: str) -> str:
    """A pattern for what the question counts."""
    return "".join(re.findall(r"(?i)how many (?:more |fewer )?(\w+?)s?\b", question)[-1:]) or "(?!)"


def _spelt_out(prose: str, question: str) -> str:
    """Turn number words into digits, for a reply that has no digits."""
    return _readable(words_to_digits(re.sub(rf"(?i)^none(?=[.!]|$)|\bno(?= {_counted(question)})", "0", prose)))


def _counts_in_digits(prose: str, question: str) -> str:
    """Beside digits, a number in words counts only if it opens the reply alone, or with what the question counts."""
    first = sentences(prose)[0]
    spelt = words_to_digits(first)
    answers = re.search(rf"^\W*\d+\W*$|\d\** {_counted(question)}", spelt) and not re.search(r"\d", question)
    return prose.replace(first, spelt, 1) if answers else prose


def _readable(text: str) -> str:
    """Remove digits that are no quantity, such as a step's number or a unit's power, and write signs as `-`."""
    text = _LATEX_UNIT.sub(r" \1 ", _NO_QUANTITY.sub(" ", in_digits(text)))
    return re.sub(r"(?i)(?:\bnegative |^minus |(?<=\bis )(?:minus|-) )(?=\d)", "-", text)


def _in_prose(prose: str, question: str) -> Quantity | None:
    said = [part for part in sentences(prose) if NUMBER.search(undecorated(part))]
    said = [part for part in said if not part.endswith("?") and not _REFUSES.search(part)]
    said = [part for part in said if not _SUPPOSES.match(part)] if not _SUPPOSING.search(question) else said
    # Two closing sentences that differ only in their numbers are items of a list.
    closing = {undecorated(part).strip("-•.,;() ") for part in said[-2:] if not re.search(r"\d ?[-+*/×] ?\d+ =", part)}
    if not said or (len(closing) == 2 and len({NUMBER.sub("", part) for part in closing}) == 1):
        return None
    return _pick(_answering(said, prose, question), question, None)


def _answering(said: list[str], prose: str, question: str) -> str:
    """The sentence that answers. Working leads up to it, and a fact that is looked up comes first."""
    if prose.startswith(said[0]) and NUMBER.fullmatch(undecorated(said[0]).strip(".!")):
        return said[0]
    bold = [part for part in said if any(number not in question for number in _bold(part))]
    if len(bold) == 1 and not _SUMS_UP.match(said[-1]):
        return bold[0]
    if len(said) > 1 and not _CONCLUDES.search(prose):
        asked = _ASKS_FOR_A_YEAR.search(question)
        if asked or not NUMBER.search(words_to_digits(question)):
            return said[0]
    return said[-1]


def _bold(passage: str) -> list[str]:
    """The numbers in bold, but for those of a label such as **Day 1:**."""
    parts = [*passage.split("**"), ""]
    spans = (span for span, then in zip(parts[1::2], parts[2::2], strict=False) if ":" not in (span[-1:], then[:1]))
    return [match[0] for span in spans for match in NUMBER.finditer(undecorated(span))]


def _is_put_forward(match: re.Match[str], question: str) -> bool:
    before, after = match.string[: match.start()][-60:], match.string[match.end() :][:30]
    dismissed = (
        DENIED.search(before)
        or UNSURE.search(before)
        or DENIED_AFTER.match(after)
        or re.match(" is (?:wrong|incorrect)", after)
    )
    return not dismissed and not is_a_bound(before, match[0], after, question)


def _unit(match: re.Match[str]) -> str | None:
    unit = UNIT.match(match.string[match.end() :][:30].lstrip())
    return unit and unit.lastgroup


def _asked_unit(question: str) -> str | None:
    asked = re.findall(r"(?i)\b(?:how many|in) (?=(\w+(?: \w+)?))", question)
    return next((unit.lastgroup for unit in map(UNIT.match, reversed(asked)) if unit), None)


def _pick(passage: str, question: str, declared: MarkedAnswer | None) -> Quantity | None:
    """The answer among the numbers of one sentence."""
    text = undecorated(passage)
    if declared:
        text = re.sub(r"^-\s+", "-", text)
    if not (declared and declared.boxed) and NUMBER.search(without_asides := _ASIDE.sub(" ", text)):
        text = without_asides
    *working, result = re.split(r"=|≈|\\approx|\b(?:gives us|giving us|resulting in)\b", text)
    if NUMBER.search(result) and not any(re.search(r"\d(?: \w+)?\W+or\b|\d, *[a-z] ?$", part) for part in working):
        text = result
    found = [match for match in NUMBER.finditer(text) if _is_put_forward(match, question)]
    if not found:
        return None
    # "120 minutes or 2 hours" is one answer, and the question says which to read.
    units = list(map(_unit, found)) if len(found) == 2 else []
    if all(units) and len(set(units)) == 2 and (asked := _asked_unit(question)) in units:
        found = [found[units.index(asked)]] if re.search(OR, text[found[0].end() : found[1].start()]) else found
    chosen = _likeliest(found, text, question, _bold(passage), opens=declared is not None)
    factorial = declared and declared.boxed and text.startswith("!", chosen.end())
    in_formula = _FORMULA_BEFORE.search(text[: chosen.start()][-40:]) or _FORMULA_AFTER.match(text, chosen.end())
    # "2k" is a formula where the question has a k, and "5m" is otherwise a length.
    letter = re.search(r"\d([a-zA-Z])\b", text[chosen.start() : chosen.end() + 2])
    variable = letter and any(re.search(rf"(?<![\\a-zA-Z]){letter[1]}\b", one) for one in _MATHS.findall(question))
    if factorial or variable or in_formula or _holds_formula(text, found, declared):
        formula = formula_in(declared._replace(text=text) if declared else MarkedAnswer(text), question)
        return Quantity(formula or text, plain=False)
    for left, right in pairwise(found):
        between = text[left.end() : right.start()]
        if between == " " and re.match(r"[ -][a-z]", text[right.end() :]) and right[0] in question:
            continue
        listed = _IN_A_LIST.fullmatch(between[:200]) and (declared or chosen in (left, right))
        if listed and not written(left).equals(written(right)):
            return None
    return Quantity(chosen[0])


def _holds_formula(text: str, found: list[re.Match[str]], declared: MarkedAnswer | None) -> bool:
    """A box holds a plain number only if all else in it is words."""
    if not (declared and declared.boxed):
        return False
    return bool(
        re.search(r"[\\(\[<>+|:^_]|\d ?[a-fijknp-rt-z]\b(?![.a-z ])", NUMBER.sub("0", _ASIDE.sub("", text) or text))
    )


def _likeliest(found: list[re.Match[str]], text: str, question: str, bold: list[str], *, opens: bool) -> re.Match[str]:
    if len(found) == 1:
        return found[0]
    if len(bold) == 1 and (same := [match for match in found if match[0] == bold[0]]):
        return same[0]
    given: set[WrittenNumber] = {written(match) for match in NUMBER.finditer(words_to_digits(in_digits(question)))}
    # "Answer: 18 dollars a day for 9 eggs", but not "Answer: 3 loaves cost $4 more", where 3 is the question's.
    if (
        opens
        and not text[: found[0].start()].strip(" ({[")
        and (written(found[0]) not in given or len(text.split()) < 6)
    ):
        return found[0]

    asks_year = _ASKS_FOR_A_YEAR.search(question)

    def rank(match: re.Match[str]) -> tuple[bool, ...]:
        year = bool(asks_year and re.fullmatch(r"\d{4}", match[0]))
        named = bool(re.match(f" {_counted(question)}", text[match.end() :][:40]))
        return written(match) not in given, year, not _ADJUNCT.search(text[: match.start()][-40:]), named

    return max(reversed(found), key=rank)
