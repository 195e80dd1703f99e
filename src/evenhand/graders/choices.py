"""Multiple choice: how options are named, and which of them a reply picks."""

import re
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS

from evenhand.graders.final import FinalAnswer
from evenhand.graders.numbers import in_digits
from evenhand.graders.replies import folded, sentences, undecorated

OPTION_COLUMN = re.compile(r"(?:(?:option|choice|answer)_?)?(?P<letter>[a-z])|(?:option|choice)_?(?P<number>\d\d?)")
LIST_COLUMNS = ("choices", "options")

_WORD = r"(?:(?i:options?|choices?|letter|opci[oó]n|opção|вариант) |选项)"
_END = r"(?![A-Za-z\d'’])"
_ALONE = re.compile(rf"{_WORD}?[(\[]?([a-z])[)\].:。]*", re.IGNORECASE)
_SEVERAL = re.compile(r"\(?[A-Z]\)?(?:(?:[ ,;&+、和]|and )*\(?[A-Z]\)?)+\.?")
_LEADING = re.compile(
    rf"{_WORD}?[(\[]?([A-Z]|(?!i\))[a-z](?=\)|[.:] ))"
    r"(?:[)\].:,]|\s+[-–—(]|\s+(?:is(?! not| wrong| incorrect| false)|because|as|since)\b|\s*(?=[^\x00-\u024f])|$)"
)
_NAMED = re.compile(
    rf"(?:\b{_WORD}\(?|\b(?i:choose|pick|select|go with|be|is|it's|matches|corresponds to):? \(?"
    r"|(?<![\w)])\((?=[A-Z]\)))"
    rf"([A-Z]){_END}(?! [a-z]{{3}}(?<=[AI] ...)| ?[=+*/^-] ?\w)"
)
_LABEL = re.compile(r"(?:^|(?<=[a-z,:;.] ))(?<!\d[,:;.] )\(?([A-Z])(?:[).:](?!\w)|(?=,|/| or\b| and\b|$))")
_HEDGE = re.compile(rf"(?:\b(?:or|and|maybe)\b|[,/&;、或和])\s*{_WORD}?\(?([A-Z]){_END}(?! (?!or |and )[a-z]{{2}})")
_RUN = re.compile(r"(?<![\w'’])\(?[A-Z][).]?(?: \(?[A-Z][).]?)+(?![\w'’]| [a-z])")
_REJECTS = re.compile(r"(?i)\b(?:not|isn't|neither|wrong|incorrect|eliminated?|ruled? out|anything but)\b")
_WRONG = re.compile(r"^\W*[A-Z][).:].*\bis (?:wrong|incorrect)\b")
_EXPLAINS = re.compile(r",? (?:because|since|as|not|rather than|unlike|while|whereas|but)\b")
_CONCLUDES = re.compile(r"(?i)\b(?:so|therefore|thus|hence|correct|best|closest|answer|choose|go with)\b")
_DOUBTS = re.compile(r"(?i)\b(?:no,|(?:wait|actually|maybe|or)\b)")
_IN_QUESTION = re.compile(
    r"(?<![A-Za-z(\\])(?:[(（]([A-Z])[)）]|([A-Z])(?:[).:](?=\s|[^\x00-\x7f])|[．、]))", re.MULTILINE
)


def is_option_column(name: str) -> bool:
    return name in LIST_COLUMNS or bool(OPTION_COLUMN.fullmatch(name))


def listed(options: Sequence[str]) -> str:
    return "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))


def letter_alone(text: str) -> str | None:
    """Read one letter, as B from `B`, `(b)`, `B.` or `Option B`."""
    match = _ALONE.fullmatch(text.strip())
    return match[1].upper() if match else None


def letters_alone(text: str) -> str | None:
    """Read one or more letters, as AC from `A,C`, `C and A`, `(A) (C)` or `AC`."""
    if letter := letter_alone(text):
        return letter
    text = text.strip(" 。")
    if re.fullmatch(r"[a-z](?:(?:, ?| and )[a-z])+", text):
        text = text.upper().replace(" AND ", ",")
    letters = re.findall("[A-Z]", text)
    # A word in capitals is seldom in alphabetical order.
    if (
        not _SEVERAL.fullmatch(text)
        or len(set(letters)) < len(letters)
        or (text.isalpha() and letters != sorted(letters))
    ):
        return None
    return "".join(sorted(letters))


def options_in(question: str) -> tuple[str, ...]:
    """The options that a question lists itself, as `(A) one (B) two` or a line each."""
    labels: list[re.Match[str]] = []
    for label in _IN_QUESTION.finditer(question):
        letter = label[1] or label[2]
        if letter == "A":
            labels = [label]
        elif labels and LETTERS.index(letter) == len(labels):
            labels.append(label)
    ends = [*(label.start() for label in labels[1:]), len(question)]
    found = (question[label.end() : end].strip().partition("\n")[0] for label, end in zip(labels, ends, strict=False))
    return tuple(found) if len(labels) > 1 else ()


def final_letters(final: FinalAnswer, options: Sequence[str]) -> str | None:
    """The letters that the reply commits to, in order. None if it names none, or leaves the choice open."""
    letters = set(LETTERS[: len(options) or None])
    for declared in final.declared:
        line = _plain(declared.text)
        if picks := _picks(line, options) & letters or _by_text(line, options):
            return _settled(picks, line, options)
    lines = [line for line in map(_plain, final.prose.split("\n")) if line]
    if not lines:
        return None
    alone = {letter for line in lines if (letter := letter_alone(line))} & letters
    # A bare letter that opens or closes the reply settles it, whatever the explanation mentions.
    if len(alone) == 1 and (letter_alone(lines[0]) or letter_alone(lines[-1])):
        return alone.pop()
    said = sentences("\n".join(lines))
    closing = said[-1]
    if _CONCLUDES.search(closing) and not _LEADING.match(lines[-1]) and (picks := _picks(closing, options) & letters):
        return _settled(picks, closing, options)
    # So does an option that stands alone on the first line, if no other has a line to itself.
    shown = [line for line in lines if (label := _LEADING.match(line)) and _is_option(line[label.end() :], options)]
    reopened = any(_CONCLUDES.search(line) or _DOUBTS.search(line) for line in lines[1:])
    if shown == lines[:1] and lines[1:] and not _LEADING.match(lines[1]) and not reopened:
        return _settled(_picks(lines[0], options), lines[0], options)
    found = set().union(*(_picks(line, options) for line in lines if not _WRONG.search(line))) & letters
    if len(said) == 1 and found:
        return _settled(found, closing, options)
    # A letter in the middle of the working may be a unit or a variable.
    if found and not any(_picks(part, options) for part in (said[0], *said[-2:], lines[-1])):
        return None
    found = found or _by_text(closing, options) or _by_text(said[0], options)
    return found.pop() if len(found) == 1 else None


def _plain(text: str) -> str:
    return undecorated(re.sub("[✅✔✓👉🎯\ufe0f]", "", text)).replace("（", "(").replace("）", ")").strip("\"“”'#{} ")


def _settled(picks: set[str], line: str, options: Sequence[str]) -> str | None:
    for option in options:
        line = line.replace(undecorated(option), "") if len(option) > 1 else line
    either = re.search(r"\b(?:or|maybe)\b|[/或]" if len(picks) > 1 else r"\bor .*\b[A-Z]\)? or\b", line)
    return None if either else "".join(sorted(picks))


def _same(text: str, option: str) -> bool:
    def bare(words: str) -> str:
        return folded(undecorated(in_digits(words))).strip(".()")

    return bool(text) and bare(text) == bare(option)


def _is_option(text: str, options: Sequence[str]) -> bool:
    return any(_same(text, option) for option in options)


def _by_text(sentence: str, options: Sequence[str]) -> set[str]:
    """The option that a sentence ends with, as in "The capital is Rome."."""
    opening = re.match(r"(\w+),", sentence)
    stated = opening if opening and opening[1].lower() in ("yes", "no", "true", "false") else None
    stated = stated or re.search(
        r"(?:\b(?:is|are|be|was)|[=:]) (?:approximately |about |around |most likely )?\"?([^\"]*)", sentence[-300:]
    )
    claims = (stated[1], _EXPLAINS.split(stated[1])[0]) if stated else ()
    return {LETTERS[at] for at, option in enumerate(options) if any(_same(claim, option) for claim in claims)}


def _picks(line: str, options: Sequence[str]) -> set[str]:
    """Every option that a line puts forward."""
    letters = LETTERS[: len(options) or None]
    if (letter := letter_alone(line)) and letter in letters:
        return {letter}
    if same := {LETTERS[at] for at, option in enumerate(options) if _same(line, option)}:
        return same
    if (several := letters_alone(line)) and set(several) <= set(letters):
        return set(several)
    if (run := _RUN.search(line)) and not any(run[0] in option for option in options):
        return set(run[0]) & set(LETTERS)
    if line[:1] in LETTERS[: len(options)] and line[1:2] == " " and _same(line[2:], options[LETTERS.index(line[0])]):
        return {line[0]}
    if leading := _LEADING.match(line):
        rest = line[leading.end(1) :]
        # One option's letter with another's text picks both.
        named = {LETTERS[at] for at, option in enumerate(options) if _same(line[leading.end() :], option)}
        if named and leading[1].upper() not in named:
            return {leading[1].upper(), *named}
        # The option's own text may hold letters: "D. Both A and B".
        for option in options[LETTERS.index(leading[1].upper()) :][:1]:
            rest = re.sub(re.escape(undecorated(option).rstrip(".")), "", rest, count=1, flags=re.IGNORECASE)
        rest = _EXPLAINS.split(rest)[0]
        return {leading[1].upper(), *_HEDGE.findall(rest), *re.findall(r"\s\(?([A-Z])[).:](?=\s\S)", rest)}
    claim = _EXPLAINS.split(line)[0]
    for part in (claim, line):
        if named := {*_NAMED.findall(part), *_LABEL.findall(part)}:
            before = part[: min(part.rindex(letter) for letter in named)] + " ".join(part.split()[-3:])
            return set() if len(named) == 1 and _REJECTS.search(before) else named | set(_HEDGE.findall(part))
    return set()
