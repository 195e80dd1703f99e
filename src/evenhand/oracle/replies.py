"""What every grader needs to know of how models write: reasoning, Markdown, LaTeX and "Answer:"."""

import re
import unicodedata

MAX_MARKED = 2
"""A reply may correct itself once. One that declares more different answers is listing them."""
TAIL = 100_000
"""Characters at the end of a reply in which its final answer is looked for."""

_MARK = re.compile(
    r"(?P<boxed>\\boxed\s?\{)"
    r"|^[ \t]*####(?=[ \t]*\S+[ \t]*$)"
    r"|(?i:\banswer(?: to [^\n.:]{1,40}?)?[*_\"]{0,3}[ \t]?(?::|=|(?:is|would be|should be|will be)\b:?))"
    r"|(?i:^[#* ]{0,8}(?:final )?answer[* ]{0,4}$)"
    r"|<answer>",
    re.MULTILINE,
)
_PASSAGE = re.compile(r"(?:[\s*_:`]|\$\$|\\\[)*+(.{0,500})")
_DECORATION = re.compile(r"\\(?:text|math)[a-z]{0,4}\b|\\boxed|\\[()\[\]!]|\\(?=[$%])|</?answer>|[*`${}\"]")


def without_reasoning(reply: str) -> str:
    """Local servers leave a model's thinking in the reply, at times without the opening tag."""
    after = reply.rpartition("</think>")[2]
    return "" if after.lstrip().startswith("<think>") else after


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().casefold())


def undecorated(text: str) -> str:
    return _DECORATION.sub("", text).strip()


def marked(reply: str) -> list[str]:
    """Each passage that the reply declares to be its answer: the rest of that line, or a box's content."""
    passages: list[str] = []
    box_end = -1
    for mark in _MARK.finditer(reply):
        if not mark["boxed"]:
            passage = _PASSAGE.match(reply, mark.end())
            passages.append(re.split(r"(?<=[^A-Z][.!?])\s+(?=[A-Z][a-z' ])", passage[1])[0] if passage else "")
            continue
        content = _box(reply[mark.end() : mark.end() + 500])
        # Boxes side by side are alternatives, so they are read together.
        if box_end >= 0 and re.fullmatch(r"[\s$,\\()]*(?:or|and)?[\s$\\()]*", reply[box_end : mark.start()][:40]):
            passages[-1] = f"{passages[-1][-500:]} or {content}"
        else:
            passages.append(content)
        box_end = mark.end() + len(content) + 1
    return passages


def _box(text: str) -> str:
    depth = 1
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[: brace.start()]
    return text
