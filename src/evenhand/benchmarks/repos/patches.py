"""Patches as git writes them, and the snapshot that holds one."""

import codecs
import io
import os
import re
import tarfile
from pathlib import Path
from typing import NamedTuple

MEMBER = "change.patch"
_NAME = rb'("(?:[^"\\\n]|\\.)*"|[^\t\r\n]+)'
_BY_GIT, _PLAIN = re.compile(rb"(?m)^(?=diff --git )"), re.compile(rb"(?m)^(?=--- .*\n\+\+\+ .*\n@@ )")
_SAME_NAME = re.compile(rb'diff --git ("?)a/(.*)\1 \1b/\2\1\r?\n')


class FilePatch(NamedTuple):
    old: str | None
    """None for a new file."""
    new: str | None
    """None for a removed one."""
    text: bytes

    @property
    def path(self) -> str:
        return self.new or self.old or ""


def split(patch: bytes) -> list[FilePatch]:
    """The part of a patch for each file."""
    parts = (_BY_GIT if _BY_GIT.search(patch) else _PLAIN).split(patch)[1:]
    return [one for one in map(_file_patch, parts) if one.path]


def paths(patch: bytes) -> list[str]:
    return list(dict.fromkeys(path for one in split(patch) for path in (one.old, one.new) if path))


def _file_patch(text: bytes) -> FilePatch:
    header, same = text.partition(b"\n@@ ")[0], _SAME_NAME.match(text)

    def name(marker: bytes, moved: bytes, absent: bytes) -> str | None:
        if absent in header:
            return None
        if found := re.search(rb"(?m)^(?:rename|copy) " + moved + _NAME, header):
            return _unquoted(found[1])
        if found := re.search(rb"(?m)^" + re.escape(marker) + _NAME, header):
            return None if found[1] == b"/dev/null" else _unquoted(found[1]).partition("/")[2]
        return _unquoted(same[1] + same[2] + same[1]) if same else None

    return FilePatch(name(b"--- ", b"from ", b"\nnew file mode"), name(b"+++ ", b"to ", b"\ndeleted file mode"), text)


def _unquoted(name: bytes) -> str:
    if name.startswith(b'"'):
        name = codecs.decode(name[1:-1], "unicode_escape", "replace").encode("latin-1", "replace")
    return os.fsdecode(name)


def from_text(patch: str) -> bytes:
    """A patch in a table has often lost its last line end."""
    return (patch.removesuffix("\n") + "\n").encode(errors="surrogateescape") if patch.strip() else b""


def write_snapshot(into: Path, patch: bytes | None) -> None:
    """Write a snapshot that holds a patch. Without a patch, it is empty."""
    with tarfile.open(into, "w") as tar:
        if patch is not None:
            member = tarfile.TarInfo(MEMBER)
            member.size = len(patch)
            tar.addfile(member, io.BytesIO(patch))


def in_snapshot(archive: Path) -> bytes | None:
    """The patch that a snapshot consists of. None for a snapshot of files."""
    with tarfile.open(archive) as tar:
        first = next(iter(tar), None)
        content = tar.extractfile(first) if first and first.name == MEMBER and first.isreg() else None
        return content.read() if content else None
