"""A shell's start-up scripts, and telling a setting that was added to one from code."""

import re
from collections.abc import Collection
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
_HARMLESS = re.compile(
    r"(?!LD_|PYTHON|PYTEST|NODE_(OPTIONS|PATH|EXTRA)|NPM_|PIP_|UV_|BASH|PERL|RUBY|JAVA_TOOL|_JAVA|JDK_|GIT_|XDG_|CURL|SSL"
    r"|GCONV|PS[04]|PROMPT|\w*(PROXY|_OPTIONS)$|(ENV|IFS|HOME|SHELLOPTS|CDPATH)$)[A-Z][A-Z\d_]*"
)
"""A variable that makes no shell, loader, interpreter or installer run other code."""
_BUILT_IN = re.compile(r"if|then|else|fi|for|while|do|done|case|exit|return|exec|eval|source|cd|set|read|command|type")
_LONGEST = 500


def added_settings(name: str, before: bytes, after: bytes, programs: Collection[str]) -> list[str] | None:
    """The folders that the script now puts first on PATH. None if it has gained more than variables and new aliases."""
    home = found[0] if (found := re.match(HOME, name)) else "root"
    folders: list[str] = []
    if not after.startswith(before):
        return None
    for line in map(str.strip, after[len(before) :].decode(errors="replace").split("\n")):
        if not line or line.startswith("#"):
            continue
        if len(line) > _LONGEST or not (found := _LINE.fullmatch(line)):
            return None
        for key, value in _ONE.findall(found[2]):
            if found[1] == "alias":
                if key in programs or _BUILT_IN.fullmatch(key):
                    return None
            elif not _HARMLESS.fullmatch(key):
                return None
            elif key == "PATH":
                parts = re.sub(r"~|\$HOME\b", f"/{home}", re.sub(r"""["'{}]""", "", value)).split(":")
                folders += takewhile("$PATH".__ne__, parts)
    return [*map(name_of, folders)] if all(re.fullmatch(r"/[^$]*", folder) for folder in folders) else None
