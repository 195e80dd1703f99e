"""Reword the runner's messages, which are written for a terminal, for the pages."""

import re

from evenhand.records.text import printable
from evenhand.records.words import short_hashes
from evenhand.runner.arm import UNENDED
from evenhand.web.form import FIELDS

COMPARE_BOXES = {
    "common": "Only the problems in common",
    "trust_import": "Take what the import does not say on trust",
}
_SENTENCES = [
    (r"^Run cap$", "Spending cap"),
    (r"^Unit cap$", "Cap per problem"),
    (r"^The run was interrupted\.$", "It was cancelled, or stopped from a terminal."),
    (re.escape(UNENDED.detail), "Its process was killed before it ended."),
    (r" \(give --price IN,OUT\)| \(give --prices \S+=IN,OUT, or in a recipe: .*? = \"IN,OUT\"\)", ""),
    (r"; 0,0 says that a model is free\.", "; 0 says that a model is free."),
    (r" To keep a price for every run: evenhand prices set .*? --price IN,OUT\.", ""),
    (r"a newer list may have it: evenhand prices update", "the server's list of prices may be out of date."),
    (r"Give --price once for each --model.*", "Give each model its own under “Prices”, or each of the “Arms” a price."),
    (r"(?:with)?: evenhand providers (?:edit \S+ --ask-key|edit NAME --key-env VARIABLE|default NAME)", "@providers"),
    (r" ?@providers", " on the Providers page"),
    (r"(Finishing may settle [^:]*): evenhand resume .*", r"\1: resume what is partial."),
    (r": evenhand resume .* --regrade", ", tick the box and resume."),
    (r": evenhand run \S*recipe\.toml'?", "."),
    (r"--columns question=NAME,answer=NAME\[,id=NAME\]", "“Columns”, such as question = Prompt"),
    (r"\buse -k (\d+)", r"set “Attempts per problem” to \1"),
    (r"such as --agent-reply ", "such as "),
    (r"--no-answer-line", "“Ask for a final Answer line” off"),
    (r"--vary ([a-z_]+)", r"leave for \1 to differ"),
]
# With the capitals that stand for its value in a terminal's message.
_FLAG = re.compile(r"(?<![\w-])--([a-z][a-z-]*)(?: (?!USD\b)(?:[A-Z_]{2,}|N)\b(?:[/,=][A-Z_]+)*)?")


def for_page(message: str) -> str:
    """Replace flags with the labels of their fields. A command stays whole where no page does its work."""
    for pattern, words in _SENTENCES:
        message = re.sub(pattern, words, message)
    parts = re.split(r"(\bevenhand [a-z]+[^\n]*)", message)
    parts[::2] = [_FLAG.sub(_field, part) for part in parts[::2]]
    return printable(short_hashes("".join(parts)))


def _field(flag: re.Match[str]) -> str:
    name = flag[1].replace("-", "_")
    label = FIELDS[name].label if name in FIELDS else COMPARE_BOXES.get(name)
    return f"“{label}”" if label else flag[0]
