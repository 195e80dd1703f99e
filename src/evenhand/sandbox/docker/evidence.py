"""Whether a task's instruction or tests ask for a change to HOME or a system folder."""

import posixpath
import re

from evenhand.sandbox.archives import name_of
from evenhand.sandbox.copying import Wanted
from evenhand.sandbox.docker.places import METADATA, MODULE, OTHER, PROGRAM, RECORDS, START_UP, from_home, place_of
from evenhand.sandbox.inside.files import parents

_PATH = re.compile(r"(?<![\w./}-])(~|\$HOME|\$\{HOME\})?(/[\w./+@-]*[\w+@-])")
_WORD = re.compile(r"\w+(?:[-.]\w+)*")
_ASKS = re.compile(
    r"\b((re)?install|(up|down)grade|(re)?configure|configuration|set up|enable|repair|patch|listen|serve)\b", re.I
)
_INSTALL = re.compile(r"\b(re)?install\b", re.I)
_SHELL = re.compile(
    r"(?i:environment variable|\balias|\b(login|new|every|each) (shell|session|terminal))|\bPATH\b"
    r"|\b([Ss]et|[Ee]xport) \W{0,2}[A-Z][A-Z_]+\W?( to |=)"
)
_FOR_ANY_TESTS = re.compile(r"pytest\w*|curl|wget|uvx?|pip3?|env")


class Evidence:
    """Names are spelt as in `places`."""

    def __init__(self, wanted: Wanted, home: str) -> None:
        self._wanted, text = wanted, wanted.instruction
        self._paths, self._tests_paths = _paths(text, home), _paths(wanted.tests, home)
        self._words, self._tests_words = _words(text), _words(wanted.tests)
        self._files = set(re.findall(r"[\w-]*(?:\.[\w-]+)+", text))
        asking = filter(_ASKS.search, re.split(r"[.!?]\s|\n\s*\n", _PATH.sub("", text)))
        self._asked = _words(" ".join(asking)).difference(wanted.installs)
        self._installs, self._shell = bool(_INSTALL.search(text)), bool(_SHELL.search(text))

    def names(self, name: str) -> bool:
        """The instruction gives that very path."""
        return name in self._paths

    def names_file(self, name: str) -> bool:
        return posixpath.basename(name) in self._files

    def asks_for(self, name: str, *, new: bool, code: bool) -> bool:
        """`new` says that the image has nothing of that name, there or elsewhere."""
        if not self._wanted.by_text:
            return False
        kind, word, path = place_of(name)
        if kind == RECORDS:
            return self._installs
        within = {one for one in (name, *parents(name)) if one == name or (kind == OTHER and len(one) >= len(path))}
        if word in self._asked or (within & self._paths and (new or kind != PROGRAM)):
            return True
        if kind == START_UP:
            return self._shell or self.names_file(name)
        if kind in (MODULE, METADATA, PROGRAM):
            return new and self._is_missing(word)
        if kind != OTHER:
            return False
        if self.names_file(name) and (not code or posixpath.dirname(name) == "~"):
            return True
        if within & self._tests_paths and not code and (new or name.startswith("etc/")):
            return True
        return new and not _words(name[len(path) :].replace(".", " ")).isdisjoint(self._asked & self._tests_words)

    def _is_missing(self, word: str) -> bool:
        """The tests use that program or module, and it is not theirs to install."""
        installs = self._wanted.installs
        if word not in self._tests_words or word in installs or _FOR_ANY_TESTS.fullmatch(word):
            return False
        # A package may have another name than what it brings.
        return all(map(_FOR_ANY_TESTS.fullmatch, installs)) and (self._installs or word in self._words)


def _paths(text: str, home: str) -> set[str]:
    return {f"~/{name_of(path)}" if tilde else from_home(name_of(path), home) for tilde, path in _PATH.findall(text)}


def _words(text: str) -> set[str]:
    whole = {word.lower().replace("-", "_") for word in _WORD.findall(text)}
    return whole | {word.partition(".")[0] for word in whole}
