"""What package managers have installed in a box, by the records that they keep there.

An agent can forge a record, so none makes a change to the image's tools safe. It only shows that one may be honest.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO
from urllib.parse import unquote

from evenhand.sandbox.archives import name_of
from evenhand.sandbox.docker.files import listed
from evenhand.sandbox.inside.files import parents

SITE = r"(?:.*/)?(?:site|dist)-packages"
DATABASE = re.compile(r"var/lib/dpkg/status|(usr/)?lib/apk/db/installed|(var/lib|usr/lib/sysimage)/rpm/[^/]+")
"""Where the system's package manager looks to see what is installed."""
PATH_FILE = re.compile(rf"{SITE}/[^/]+\.pth")
SYSTEM, PYTHON, NODE = "the system's packages", "Python's packages", "Node's packages"

_DPKG = re.compile(r"var/lib/dpkg/info/[^/]+\.list")
_PIP = re.compile(r".*\.dist-info/RECORD")
_CONDA = re.compile(r".*/conda-meta/[^/]+\.json")
_ENTRY_POINTS = re.compile(rf"{SITE}/[^/]+/entry_points\.txt")
_ORIGIN = re.compile(rf"{SITE}/[^/]+/direct_url\.json")
_OF_THE_SYSTEM = re.compile(r"(usr/(?!local/)|etc/|s?bin/|lib(32|64)?/).*")
_MOST = 2**24


@dataclass
class Packages:
    files: dict[str, str] = field(default_factory=dict)
    """Of the packages that were installed or upgraded, with their folders: the kind of package that brought each."""
    plugins: set[str] = field(default_factory=set)
    """The folders of metadata that make pytest load a plugin which the image does not have."""
    searched: set[str] = field(default_factory=set)
    """The folders that were put on Python's path."""
    editable: dict[str, str] = field(default_factory=dict)
    """The source folder of each package that was installed in place, by the folder of its metadata."""
    unlisted: bool = False
    """apk or rpm has run. Their records do not say which files that changed."""

    def kind_of(self, name: str) -> str:
        """Of the package that brought that file. Empty if none did."""
        return self.files.get(name) or (SYSTEM if self.unlisted and _OF_THE_SYSTEM.fullmatch(name) else "")


def installed(raw: IO[bytes], changes: Mapping[str, str], is_changed: Callable[[str], object]) -> Packages:
    """From a tar that holds the agent's changes, and may hold more."""
    system, others, found = set[str](), set[str](), Packages()
    records = (_DPKG, _PIP, _CONDA, _ENTRY_POINTS, _ORIGIN, PATH_FILE)
    for member, tar in listed(raw):
        name = member.name
        kind = next((kind for kind in records if kind.fullmatch(name)), None)
        if not (kind and is_changed(name)):
            continue
        file = tar.extractfile(member) if member.isreg() else None
        text, folder = file.read(_MOST).decode(errors="replace") if file else "", posixpath.dirname(name)
        if kind is _DPKG:
            # Its lists still say /bin and /lib, where those are links into /usr.
            system.update(name_of(f"{prefix}{line}") for line in text.splitlines() for prefix in ("", "/usr"))
        elif kind is PATH_FILE:
            lines = filter(None, map(str.strip, text.splitlines()))
            found.searched.update(name_of(posixpath.join("/", folder, line)) for line in lines)
        elif kind is _ORIGIN:
            if source := _edited_in(text):
                found.editable[folder] = source
                found.searched.add(source)
        elif kind is not _ENTRY_POINTS:
            paths = (line.rsplit(",", 2)[0] for line in text.splitlines()) if kind is _PIP else _conda_files(text)
            others.update(name_of(posixpath.join("/", posixpath.dirname(folder), path)) for path in paths)
        elif not file or "pytest11" in text:
            found.plugins.add(folder)
    upgraded = {_project(name) for name, kind in changes.items() if kind == "D" and name.endswith("-info")}
    found.plugins = {folder for folder in found.plugins if _project(folder) not in upgraded}
    others |= {parent for name in others for parent in parents(name)}
    found.files = dict.fromkeys(others, PYTHON) | dict.fromkeys(system, SYSTEM)
    found.unlisted = any(DATABASE.fullmatch(name) and "/dpkg/" not in name for name in changes)
    return found


def _edited_in(origin: str) -> str | None:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        found = json.loads(origin)
        folder = name_of(unquote(found["url"].removeprefix("file://")))
        return folder if found["dir_info"]["editable"] and folder.isprintable() else None
    return None


def _conda_files(text: str) -> Iterable[str]:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return [str(path) for path in json.loads(text)["files"]]
    return ()


def _project(metadata: str) -> tuple[str, str]:
    """Its folder, and its name without the version."""
    folder, last = posixpath.split(metadata)
    return folder, last.partition("-")[0].lower()
