"""The syntax of a Dockerfile and of a .dockerignore."""

import json
import posixpath
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from evenhand.inputs.text import read_text

MAX_BYTES = 2**20
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:(:?[-+])((?:[^{}]|\{\w+\})*))?\})")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Instruction(NamedTuple):
    """One instruction of a Dockerfile. Its methods take the variables known at that line, and raise ValueError."""

    line: int
    word: str
    text: str
    escape: str = "\\"

    def whole(self, known: Mapping[str, str]) -> str:
        return "".join(self._read(self.text, known, split=False))

    def words(self, known: Mapping[str, str]) -> list[str]:
        with suppress(json.JSONDecodeError, RecursionError):
            if isinstance(listed := json.loads(self.text), list):
                return ["".join(self._read(str(each), known, split=False)) for each in listed]
        return self._read(self.text, known, split=True)

    def pairs(self, known: Mapping[str, str]) -> dict[str, str]:
        """`A=1 B=2`, or the older `A all the rest`."""
        if older := re.fullmatch(r"([^\s=]+)\s+(.*)", self.text):
            return {older[1]: self._replace(text=older[2]).whole(known)}
        parts = [word.partition("=") for word in self._read(self.text, known, split=True)]
        if not parts or not all(name and equals for name, equals, _ in parts):
            raise ValueError(f"{self.word} needs NAME=value")
        return {name: value for name, _, value in parts}

    def flags(self, known: Mapping[str, str]) -> tuple[dict[str, str], Self]:
        """Its leading `--name=value` words, and the instruction without them."""
        flags, text = {}, self.text
        while found := re.match(r"--([^\s=]+)=?(\S*)\s*", text):
            flags[found[1]], text = self._replace(text=found[2]).whole(known), text[found.end() :]
        return flags, self._replace(text=text)

    def _read(self, text: str, known: Mapping[str, str], *, split: bool) -> list[str]:
        words: list[str] = []
        quote, at, between, size = "", 0, True, 0
        while at < len(text):
            char, piece = text[at], ""
            at += 1
            if split and not quote and char.isspace():
                between = True
                continue
            if char == quote or (not quote and char in "'\""):
                quote = "" if quote else char
            elif quote == "'":
                piece = char
            elif char == self.escape and (not quote or text[at : at + 1] in ('"', "$", char)):
                piece, at = text[at : at + 1], at + 1
            elif found := _VARIABLE.match(text, at - 1):
                piece, at = self._value(found, known), found.end()
            elif text.startswith("${", at - 1):
                raise ValueError("only ${NAME}, ${NAME:-word} and ${NAME:+word} are understood")
            else:
                piece = char
            if (size := size + len(piece)) > MAX_BYTES // 8:
                raise ValueError("it is too long")
            if between:
                words.append("")
            words[-1], between = words[-1] + piece, False
        if quote:
            raise ValueError("a quote is not closed")
        return words

    def _value(self, found: re.Match[str], known: Mapping[str, str]) -> str:
        name, operator = found[1] or found[2], found[3] or ""
        value = known.get(name, "")
        present = bool(value) if operator.startswith(":") else name in known
        if operator.endswith("+" if present else "-"):
            return "".join(self._read(found[4], known, split=False))
        return value


def instructions(path: Path) -> list[Instruction]:
    text = read_text(path, MAX_BYTES)
    directive = re.match(r"(?:#\s*\w+\s*=.*\n)*?#\s*escape\s*=\s*([\\`])", text, re.IGNORECASE)
    escape, found, first = directive[1] if directive else "\\", [], 0
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), None], 1):
        if line is not None:
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            first, line = first if parts else number, line.rstrip()
            parts.append(line.removesuffix(escape))
            if line.endswith(escape):
                continue
        if words := "".join(parts).strip().split(None, 1):
            found.append(Instruction(first, words[0].upper(), "".join(words[1:]), escape))
        parts = []
    return found


def ignoring(context: Path) -> Callable[[str], bool]:
    """Whether a path in the folder is left out. The last line that matches it, or a folder above it, decides."""
    path = next(filter(Path.is_file, (context / "Dockerfile.dockerignore", context / ".dockerignore")), None)
    lines = [line.strip() for line in read_text(path, MAX_BYTES).splitlines() if line[:1] != "#"] if path else []
    rules = [(_pattern(line.removeprefix("!").strip()), line[0] != "!") for line in reversed(lines) if line]
    return lambda name: next((ignored for pattern, ignored in rules if pattern.fullmatch(name)), False)


def _pattern(line: str) -> re.Pattern[str]:
    def translate(found: re.Match[str]) -> str:
        if found[1]:
            members = "-".join(map(re.escape, found[1].removeprefix("^").split("-")))
            return f"[{'^' if found[1].startswith('^') else ''}{members}]"
        return _WILDCARDS.get(found[0]) or re.escape(found[0][-1])

    name = posixpath.normpath(line).lstrip("/")
    try:
        return re.compile(re.sub(r"\*\*/?|\[([^\]]+)\]|\\?.", translate, name) + "(?:/.*)?", re.DOTALL)
    except re.error as error:
        raise OSError(f"the pattern {line} in .dockerignore is malformed") from error
