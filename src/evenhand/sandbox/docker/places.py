"""What a changed file belongs to: a module, a program, or the folder of one piece of software.

Names are relative to the root and normalised, and start with `~` if they are in a HOME.
"""

import re
from typing import NamedTuple

SITE = r"(?:.*/)?(?:site|dist)-packages"
MODULE, PROGRAM, OTHER, METADATA = "module", "program", "files of", "metadata"
PYTHON, START_UP, RECORDS = "Python's own modules", "start-up scripts", "package records"

_HOME = re.compile(r"(root|home/[^/]+|tmp/home)(?=/|$)")
_WHOLE = {
    START_UP: r"~/\.(bashrc|bash_(aliases|profile|login|logout)|profile|zshrc|zshenv|zprofile)$"
    r"|etc/(bash\.bashrc|profile(\.d/.*)?)$",
    RECORDS: r"(var/lib/dpkg|(usr/)?lib/apk/db|(var/lib|usr/lib/sysimage)/rpm)(/|$)",
    PYTHON: r"(.*/)?lib(64)?/python3\.\d+t?/(?!(site|dist)-packages|EXTERNALLY-MANAGED)",
}
_NAMED = (
    (METADATA, rf"{SITE}/([^/-]+)[^/]*-info(?=/|$)"),
    (MODULE, rf"{SITE}/(?:__editable__[._]+)?([^/.-]+)"),
    (MODULE, r"(?:.*?/)??node_modules/(?!\.)(?:@[^/]+/)?([^@/]+)"),
    (PROGRAM, r"(?:(?:.*/)?s?bin|etc/alternatives)/([^/]+)$"),
    (
        OTHER,
        r"(?:~(?:/\.config|/\.cache|/\.local/\w+)?|(?:usr/(?:local/)?)?(?:lib\w*(?:/\w+-linux-\w+)?|share|include|etc)"
        r"|usr/src|opt|run|var/\w+)/([^/]+)",
    ),
)
_PATTERNS = [(kind, re.compile(pattern)) for kind, pattern in (*_WHOLE.items(), *_NAMED)]
_HOLDS_SETTINGS = re.compile(r"(usr/local/)?etc/|~/\.(?!(cache|local|npm)\b)")
_SETTINGS = re.compile(r"(?<=\w\w)(rc|_?config)$")


class Place(NamedTuple):
    kind: str
    word: str
    """As an instruction would call it. /etc/gitconfig and ~/.config/git have the same one."""
    path: str
    """What lies here is given to a verifier whole, or not at all."""

    @property
    def subject(self) -> str:
        """The same wherever it was installed, and by whatever means."""
        if self.kind == OTHER and _HOLDS_SETTINGS.match(self.path):
            # So that an installer's cache or log is no evidence for its settings.
            return f"settings of {self.word}"
        return f"{MODULE if self.kind == METADATA else self.kind} {self.word}".strip()


def place_of(name: str) -> Place:
    for kind, pattern in _PATTERNS:
        if not (found := pattern.match(name)):
            continue
        if kind in _WHOLE:
            return Place(kind, "", found[0] if kind == PYTHON else kind)
        word = found[1].lower().replace("-", "_")
        if kind == OTHER:
            word = _SETTINGS.sub("", word.lstrip(".").partition(".")[0])
        # An installer is satisfied by a package's metadata in any folder.
        return Place(kind, word, f"{kind} {word}" if kind == METADATA else found[0])
    return Place(OTHER, name, name)


def from_home(name: str, home: str) -> str:
    """Spell the box's HOME, and any other user's, as `~`."""
    if home and f"{name}/".startswith(f"{home}/"):
        return f"~{name[len(home) :]}"
    return f"~{name[found.end() :]}" if (found := _HOME.match(name)) else name
