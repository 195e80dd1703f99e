"""What an agent changed: the difference between two snapshots' files."""

import difflib
import hashlib
import tarfile
from pathlib import Path
from typing import Literal, NamedTuple

from evenhand.benchmarks.repos import patches
from evenhand.records.base import Record
from evenhand.records.errors import StoreError
from evenhand.records.text import printable

MAX_FILES, MAX_FILE_BYTES, MAX_LINES, MAX_TEXT_BYTES = 200, 2**18, 3000, 2**22
_OURS = ".evenhand/index.json"


class Change(Record):
    path: str
    kind: Literal["added", "changed", "removed"]
    diff: tuple[str, ...] | None
    """The lines of a unified diff. None for a file that is not text, or is too large."""


class ChangedFiles(Record):
    files: tuple[Change, ...]
    more: int
    """How many further files differ."""
    from_start: bool
    """False where the files that the agent began with are not on record, so that all of them read as added."""


class _FileHash(NamedTuple):
    size: int
    hash: bytes


def changes(before: Path | None, after: Path) -> ChangedFiles:
    """List the files that differ between two snapshots. Only the files that are shown are held in memory."""
    try:
        if (patch := patches.in_snapshot(after)) is not None:
            return _of_patch(patch)
        old, new = _hashes(before), _hashes(after)
        names = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
        room, wanted = MAX_TEXT_BYTES, set()
        for name in names[:MAX_FILES]:
            size = max(side[name].size for side in (old, new) if name in side)
            if size <= min(MAX_FILE_BYTES, room):
                wanted.add(name)
                room -= size
        was, now = _contents(before, wanted), _contents(after, wanted)
    except (OSError, EOFError, tarfile.TarError) as error:
        raise StoreError(f"A snapshot cannot be read: {error}") from error
    files = (
        Change(
            path=printable(f"/{name}"),
            kind="added" if name not in old else "changed" if name in new else "removed",
            diff=_diff(was.get(name, b""), now.get(name, b"")) if name in wanted else None,
        )
        for name in names[:MAX_FILES]
    )
    return ChangedFiles(files=tuple(files), more=len(names[MAX_FILES:]), from_start=before is not None)


def _of_patch(patch: bytes) -> ChangedFiles:
    parts, files, room = patches.split(patch), [], MAX_TEXT_BYTES
    for part in parts[:MAX_FILES]:
        _, start, hunks = part.text.partition(b"\n@@ ")
        shown = b"\nGIT binary patch\n" not in part.text and len(hunks) <= min(MAX_FILE_BYTES, room)
        room -= len(hunks) if shown else 0
        files.append(
            Change(
                path=printable(part.path),
                kind="added" if not part.old else "changed" if part.new else "removed",
                diff=tuple((start[1:] + hunks).decode(errors="replace").splitlines()) if shown else None,
            )
        )
    return ChangedFiles(files=tuple(files), more=len(parts[MAX_FILES:]), from_start=True)


def _hashes(archive: Path | None) -> dict[str, _FileHash]:
    found: dict[str, _FileHash] = {}
    if archive:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.issym():
                    found[member.name] = _FileHash(len(member.linkname), _link(member))
                elif member.isfile() and member.name != _OURS:
                    content = tar.extractfile(member)
                    assert isinstance(content, tarfile.ExFileObject)
                    found[member.name] = _FileHash(member.size, hashlib.file_digest(content, "sha256").digest())
    return found


def _contents(archive: Path | None, names: set[str]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    if archive and names:
        with tarfile.open(archive) as tar:
            for member in (member for member in tar if member.name in names):
                if member.issym():
                    found[member.name] = _link(member)
                elif member.isfile() and (content := tar.extractfile(member)):
                    found[member.name] = content.read()
    return found


def _link(member: tarfile.TarInfo) -> bytes:
    return f"a link to {printable(member.linkname)}".encode()


def _diff(old: bytes, new: bytes) -> tuple[str, ...] | None:
    was, now = (side.decode(errors="replace").splitlines() for side in (old, new))
    # difflib takes quadratic time where both sides are long.
    if b"\0" in old or b"\0" in new or min(len(was), len(now)) > MAX_LINES:
        return None
    return tuple(difflib.unified_diff(was, now, lineterm=""))[2:]
