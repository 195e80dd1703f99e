"""The options of a multiple-choice table, and which one each row's answer means."""

import ast
import re
import warnings
from collections.abc import Callable, Sequence
from string import ascii_uppercase as LETTERS

from evenhand.graders.choices import OPTION_COLUMN, letter_alone, letters_alone
from evenhand.graders.replies import folded
from evenhand.inputs.rows import NestedCell, Row, Table
from evenhand.records.errors import InputError

MAX_LIST = 100_000
Options = tuple[str, ...]
Reading = Callable[[str, Options], int | None]
"""From one answer to the position of the option that it names."""


def option_columns(table: Table) -> list[str]:
    """`A`, `B`, ... or `option_1`, `option_2`, ..., in that order, as far as they run unbroken."""
    families: dict[str, dict[int, str]] = {}
    for name in table.columns:
        if name not in table.roles.values() and (match := OPTION_COLUMN.fullmatch(name)):
            position = LETTERS.index(match["letter"].upper()) + 1 if match["letter"] else int(match["number"])
            families.setdefault(name[: match.start(match.lastgroup or 0)], {})[position] = name
    for family in families.values():
        first = min(family)
        run = [family[at] for index, at in enumerate(sorted(family)) if at == first + index]
        if first <= 1 and len(run) > 1:
            return run
    return []


def options_of(table: Table, row: Row, columns: Sequence[str]) -> Options:
    if "choices" in table.roles:
        options = _split(row.cells.get(table.roles["choices"], ""))
    elif columns:
        options = [row.cells.get(name, "").strip() for name in columns]
        while options and not options[-1]:
            options.pop()
    else:
        return ()
    if not 2 <= len(options) <= len(LETTERS) or not all(options):
        raise table.error(
            row,
            'give 2 to 26 options, with no empty one between them. In one cell, write them as ["one", "two"], '
            "as one|two, or each on a line. If this is not multiple choice, pass --grader default.",
        )
    labels = [re.match(rf"\(?{letter}[.):]\s+", text, re.I) for letter, text in zip(LETTERS, options, strict=False)]
    if all(labels):
        options = [option[label.end() :] for option, label in zip(options, labels, strict=True) if label]
    return tuple(options)


def _split(cell: str) -> list[str]:
    parts: object = cell.parts if isinstance(cell, NestedCell) else None
    if parts is None and cell.lstrip().startswith(("[", "{")):
        parts = literal(cell.strip())
    elif parts is None:
        separator = next((mark for mark in "\n|;" if mark in cell.strip()), "\n")
        parts = cell.strip().split(separator)
    if isinstance(parts, dict):
        # {"A": "one", "B": "two"}, or {"label": ["A", "B"], "text": ["one", "two"]}.
        labels, texts = (parts.get("label"), parts["text"]) if "text" in parts else (list(parts), list(parts.values()))
        names = [str(label).upper() for label in labels] if isinstance(labels, list) else []
        lettered = sorted(names) == list(LETTERS[: len(names)]) and isinstance(texts, list) and len(texts) == len(names)
        parts = [texts[names.index(letter)] for letter in sorted(names)] if lettered else None
    if not isinstance(parts, list) or not all(isinstance(part, str | int | float) for part in parts):
        return []
    return [str(part).strip() for part in parts]


def literal(text: str) -> object:
    """A list as JSON or as pandas writes it. NumPy's has no commas, and Python would join its items into one."""
    if len(text) > MAX_LIST or re.search(r"""[^\s,:\[{]['"]\s+['"]""", text):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return _joined_pairs(value)


def _joined_pairs(value: object) -> object:
    # JSON writes an emoji as two escapes, which Python reads as two halves.
    if isinstance(value, list):
        return [_joined_pairs(part) for part in value]
    if isinstance(value, dict):
        return {key: _joined_pairs(part) for key, part in value.items()}
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(value, str) else value


def by_letter(answer: str, options: Options) -> int | None:
    letter = letter_alone(answer)
    if letter is None and (labelled := re.fullmatch(r"\(?([A-Z])[.):]\s+(.+)", answer)):
        at = LETTERS.index(labelled[1])
        return at if not options or list(map(folded, options[at : at + 1])) == [folded(labelled[2])] else None
    return LETTERS.index(letter) if letter and letter in LETTERS[: len(options) or None] else None


def _by_text(answer: str, options: Options) -> int | None:
    same = [at for at, option in enumerate(options) if option == answer]
    same = same or [at for at, option in enumerate(options) if folded(option) == folded(answer)]
    return same[0] if len(same) == 1 else None


def _by_position(first: int) -> Reading:
    def read(answer: str, options: Options) -> int | None:
        at = int(float(answer)) - first if re.fullmatch(r"\d\d?(\.0)?", answer) else -1
        return at if 0 <= at < len(options) else None

    return read


_READINGS: dict[str, Reading] = {
    "letters": by_letter,
    "the options' text": _by_text,
    "positions counted from 0": _by_position(0),
    "positions counted from 1": _by_position(1),
}


def named(read: Reading, answer: str, options: Options) -> str | None:
    """The letters of the options that an answer names: one, or several as a list or as `A,C`."""
    if not isinstance(answer, NestedCell) and (at := read(answer, options)) is not None:
        return LETTERS[at]
    parts: object = answer.parts if isinstance(answer, NestedCell) else literal(answer) if answer[0] == "[" else None
    if not isinstance(parts, list):
        parts = list(letters_alone(answer) or "") if read is by_letter else re.split(r"\s*[,;|]\s*", answer)
    found = [read(str(part).strip(), options) for part in parts]
    return None if None in found else "".join(sorted({LETTERS[at] for at in found if at is not None})) or None


def right_letters(table: Table, answers: Sequence[str], options: Sequence[Options]) -> tuple[list[str], str]:
    """Each row's right letters, and how the answers were read. One reading must fit the whole table."""
    tried = {
        name: [named(read, *row) for row in zip(answers, options, strict=True)] for name, read in _READINGS.items()
    }
    fitting = {name: found for name, found in tried.items() if None not in found}
    if not fitting:
        name = min(tried, key=lambda name: tried[name].count(None))
        at = tried[name].index(None)
        fix = "Give each answer as its option's letter."
        if not options[at]:
            fix += " Options are read from columns A, B, C... or from a column 'choices'."
        raise table.error(table.rows[at], f"the answer '{answers[at][:80]}' does not name one option. {fix}")
    name, found = next(iter(fitting.items()))
    if name != "letters" and (others := [other for other in fitting if fitting[other] != found]):
        raise InputError(
            f"{table.place(table.rows[0])}: the answers, such as '{answers[0]}', could be {name} or {others[0]}. "
            "Give each answer as its option's letter."
        )
    return [letters for letters in found if letters], name
