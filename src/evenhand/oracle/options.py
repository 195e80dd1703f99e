"""Multiple choice: how options are named, and which one a reply picks."""

import re
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS

from evenhand.oracle.replies import MAX_MARKED, folded, marked, undecorated

OPTION_COLUMN = re.compile(r"(?:(?:option|choice|answer)_?)?(?P<letter>[a-z])|(?:option|choice)_?(?P<number>\d\d?)")
LIST_COLUMNS = ("choices", "options")

_ALONE = re.compile(r"(?:(?:option|choice) )?[(\[]?([a-z])[)\].:]*", re.IGNORECASE)
_LEADING = re.compile(
    r"(?:(?i:option|choice) )?[(\[]?([A-Z]|[a-z](?=\)))"
    r"(?:[)\].:,]|\s+[-–—(]|\s+(?:is(?! not| wrong| incorrect| false)|because|as|since)\b|$)"
)
_NAMED = re.compile(r"(?:\b(?i:option|choice|choose|pick|select|go with|be|is|it's) \(?|\()([A-Z])(?![\w'’]| [a-z])")
_LABEL = re.compile(r"(?<![\w'’.°])\(?([A-Z])(?:[).:](?!\w)|(?=,|/| or\b| and\b|$))", re.MULTILINE)
_HEDGE = re.compile(
    r"(?:\b(?:or|and|maybe)\b|[,/&;])\s*(?:(?i:option|choice) )?\(?([A-Z])(?![\w'’]| (?!or |and )[a-z]{2})"
)
_RUN = re.compile(r"(?<![\w'’])\(?[A-Z][).]?(?: \(?[A-Z][).]?)+(?![\w'’]| [a-z])")


def is_option_column(name: str) -> bool:
    return name in LIST_COLUMNS or bool(OPTION_COLUMN.fullmatch(name))


def listed(options: Sequence[str]) -> str:
    return "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))


def letter_alone(text: str) -> str | None:
    """B, from `B`, `(b)`, `B.` or `Option B`."""
    match = _ALONE.fullmatch(text.strip())
    return match[1].upper() if match else None


def picked(reply: str, options: Sequence[str]) -> str | None:
    """The one letter that the reply commits to. With no options, they are taken to be in the question."""
    letters = set(LETTERS[: len(options) or None])
    if picks := [pick for passage in marked(reply) if (pick := _picks(undecorated(passage), options) & letters)]:
        return picks[-1].copy().pop() if len(picks[-1]) == 1 and len(set().union(*picks)) <= MAX_MARKED else None
    if not (lines := [line for line in map(undecorated, reply.split("\n")) if line]):
        return None
    by_line = [_picks(line, options) & letters for line in lines]
    alone = {letter for line in lines if (letter := letter_alone(line))} & letters
    # A bare letter that opens or closes the reply settles it, whatever the explanation mentions.
    if len(alone) == 1 and (letter_alone(lines[0]) or letter_alone(lines[-1])):
        return alone.pop()
    found = set().union(*by_line)
    return found.pop() if len(found) == 1 else None


def _same(text: str, option: str) -> bool:
    return bool(text) and folded(text).rstrip(".") == folded(undecorated(option)).rstrip(".")


def _picks(line: str, options: Sequence[str]) -> set[str]:
    """Every option that a line puts forward."""
    if (letter := letter_alone(line)) and letter in LETTERS[: len(options) or None]:
        return {letter}
    if same := {LETTERS[at] for at, option in enumerate(options) if _same(line, option)}:
        return same
    if (run := _RUN.search(line)) and not any(run[0] in option for option in options):
        return set(run[0]) & set(LETTERS)
    if line[:1] in LETTERS[: len(options)] and line[1:2] == " " and _same(line[2:], options[LETTERS.index(line[0])]):
        return {line[0]}
    if leading := _LEADING.match(line):
        rest = line[leading.end(1) :]
        # The option's own text may hold letters: "D. Both A and B".
        for option in options[LETTERS.index(leading[1].upper()) :][:1]:
            rest = rest.replace(undecorated(option), "")
        return {leading[1].upper(), *_HEDGE.findall(rest), *re.findall(r"\s\(?([A-Z])[).:](?=\s\S)", rest)}
    named = set(_NAMED.findall(line)) | set(_LABEL.findall(line))
    return set() if re.search(r"(?i)\b(?:not|isn't|neither)\b", line) and len(named) == 1 else named
