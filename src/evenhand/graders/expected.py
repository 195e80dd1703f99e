"""What an answer cell means: the answers that it accepts, and the kind of each."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from evenhand.graders.choices import letters_alone, options_in
from evenhand.graders.final import find_final
from evenhand.graders.formulas import is_formula
from evenhand.graders.numbers import parse_number
from evenhand.graders.replies import undecorated
from evenhand.graders.yes_no import polarity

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
