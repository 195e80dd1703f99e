"""A shell's start-up scripts, and telling a setting that was added to one from code."""

import re
from collections.abc import Callable, Collection
from itertools import takewhile

from evenhand.sandbox.archives import name_of

HOME = r"(?:root|home/[^/]+|tmp/home)"
PROFILE = re.compile(
    rf"{HOME}/\.(bashrc|bash_(aliases|profile|login|logout)|profile|zshrc|zshenv|zprofile)"
    r"|etc/(bash\.bashrc|profile|profile\.d/[^/]+)"
)

_VALUE = r"""(?:[\w/.:,+@%~=$-]|\$\{\w+\}|'[^'\\]*'|"(?:[^"`$\\]|\$\w|\$\{\w+\})*")*"""
_ONE = re.compile(rf"([\w-]+)=({_VALUE})")
_LINE = re.compile(rf"(?:(export|alias) +)?((?:[\w-]+={_VALUE}(?: +|$))+)(?:#.*)?")
_USUAL = re.compile(r"PATH|LANG(UAGE)?|LC_[A-Z]+|TZ|TERM|EDITOR|VISUAL|HIST[A-Z]+")
"""Other variables count only if the instruction names them, since every tool has some that make it run other code."""
_RUNS_CODE = re.compile(
    r"(LD_|PYTHON|PYTEST|NODE_(OPTIONS|PATH|EXTRA)|NPM_|PIP_|UV_|BASH|PERL|RUBY|JAVA_TOOL|_JAVA|JDK_|GIT_|XDG_|CURL|SSL"
    r"|GCONV|PS[04]|PROMPT)\w*|\w*(PROXY|_OPTIONS|_OPTS|FLAGS)|ENV|IFS|HOME|SHELLOPTS|CDPATH|.*[^A-Z\d_].*"
)
"""These do not count even then."""
_BUILT_IN = re.compile(r"if|then|else|fi|for|while|do|done|case|exit|return|exec|eval|source|cd|set|read|command|type")
_LONGEST = 500


def settings_in(
    name: str, added: bytes, programs: Collection[str], instruction: str, hides_programs: Callable[[str], bool]
) -> tuple[bytes, bool]:
    """The lines added to that script which only set variables and new aliases, and whether there are no others.

    `hides_programs` says whether a folder may do so if it comes first on PATH.
    """
    home = found[0] if (found := re.match(HOME, name)) else "root"
    named = set(re.findall(r"\w+", instruction))

    def is_setting(command: str | None, key: str, value: str) -> bool:
        if command == "alias":
            return key not in programs and not _BUILT_IN.fullmatch(key)
        if key != "PATH":
            return bool(_USUAL.fullmatch(key)) or (key in named and not _RUNS_CODE.fullmatch(key))
        parts = re.sub(r"~|\$HOME\b", f"/{home}", re.sub(r"""["'{}]""", "", value)).split(":")
        first = takewhile("$PATH".__ne__, parts)
        return all(re.fullmatch(r"/[^$]*", folder) and not hides_programs(name_of(folder)) for folder in first)

    def is_plain(line: str) -> bool:
        found = _LINE.fullmatch(line) if len(line) <= _LONGEST else None
        return found is not None and all(is_setting(found[1], *one) for one in _ONE.findall(found[2]))

    lines = [line for line in map(str.strip, added.decode(errors="replace").split("\n")) if line and line[0] != "#"]
    plain = list(filter(is_plain, lines))
    return "".join(f"\n{line}\n" for line in plain).encode(), plain == lines
