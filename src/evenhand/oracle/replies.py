"""What every grader needs to know of how models write: reasoning, Markdown, LaTeX and "Answer:"."""

import re
import unicodedata

MAX_MARKED = 2
"""A reply may correct itself once. One that declares more different answers is listing them."""
TAIL = 20_000
"""Characters at the end of a reply in which its final answer is looked for."""

_MARK = re.compile(
    r"(?P<boxed>\\boxed\s?\{)"
    r"|^[ \t]*####(?=[ \t]*\S+[ \t]*$)"
    r"|(?i:\banswer(?: to [^\n.:]{1,40}?)?[*_\"]{0,3}[ \t]?(?::|=|(?:is|would be|should be|will be)\b:?))"
    r"|(?i:^[#* ]{0,8}(?:final )?answer[* ]{0,4}$)"
    r"|<answer>",
    re.MULTILINE,
)
_REACH = 500
_LEAD_IN = re.compile(r"(?:[\s*_:`]|\$\$|\\\[)*")
_NEXT_SENTENCE = re.compile(r"(?<=[^A-Z][.!?])\s+(?=[A-Z][a-z' ])")
_BARE_ITEM = re.compile(r"\W*(?:\d[\d.,]*|[A-Z])\W*")
_LABELLED_ITEM = re.compile(r"\W*[A-Z][.)] .*")
_UNSEEN = str.maketrans("\u00a0\u202f", "  ", "\u200b\u200e\u200f\u00ad\ufeff")
_DECORATION = re.compile(r"\\(?:text|math)[a-z]{0,4}\b|\\boxed|\\[()\[\]!]|\\(?=[$%])|</?answer>|[*`${}\"]")


def without_reasoning(reply: str) -> str:
    """Local servers leave a model's thinking in the reply, at times without the opening tag."""
    after = reply.rpartition("</think>")[2]
    return "" if after.lstrip().startswith("<think>") else after


def folded(text: str) -> str:
    """The same for texts that differ only in case, outer spaces, or characters that cannot be seen."""
    return unicodedata.normalize("NFC", text.translate(_UNSEEN).strip().casefold())


def undecorated(text: str) -> str:
    return _DECORATION.sub("", text).strip()


def marked(reply: str) -> list[str]:
    """Each passage that the reply declares to be its answer: the rest of that line, or a box's content."""
    passages: list[str] = []
    box_end = -1
    for mark in _MARK.finditer(reply):
        if not mark["boxed"]:
            passages.append(_passage(reply[mark.end() : mark.end() + _REACH]))
            continue
        content = _box(reply[mark.end() : mark.end() + _REACH])
        # Boxes side by side are alternatives, so they are read together.
        if box_end >= 0 and re.fullmatch(r"[\s$,\\()]*(?:or|and)?[\s$\\()]*", reply[box_end : mark.start()][:40]):
            passages[-1] = f"{passages[-1][-_REACH:]} or {content}"
        else:
            passages.append(content)
        box_end = mark.end() + len(content) + 1
    return passages


def _passage(after: str) -> str:
    lead_in = match[0] if (match := _LEAD_IN.match(after)) else ""
    line, _, rest = after[len(lead_in) :].partition("\n")
    following = rest.partition("\n")[0]
    # A list that goes on in the next line is part of what was declared.
    if _BARE_ITEM.fullmatch(following) or ("\n" in lead_in and _LABELLED_ITEM.fullmatch(following)):
        return f"{line} or {following}"
    return _NEXT_SENTENCE.split(line)[0]


def _box(text: str) -> str:
    depth = 1
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[: brace.start()]
    return text
