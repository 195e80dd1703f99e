"""Turning a tar stream that an agent could shape into an archive that is safe to keep, open and restore."""

import os
import posixpath
import tarfile
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from evenhand.sandbox.inside.files import MAX_MEMBERS, MAX_NAME, exclusion, parents, topmost

MTIME = 946_684_800
"""The year 2000. Zip files, and so wheels and jars, hold no date before 1980."""
_MAX_HEADER, _MAX_STEPS, _PIECE = 2**20, 100, 2**18
_LINK_COST = 6144
"""Room for the longest name and target, since a link's target is rewritten after it has been counted."""


class _Entry(NamedTuple):
    kind: bytes
    mode: int
    uid: int
    gid: int
    size: int = 0
    offset: int = 0
    target: str = ""


def clean(stream: IO[bytes], into: Path, paths: Sequence[str], *, exclude: Sequence[str] = (), most: int) -> bool:
    """Write what `Box.archive` promises, in at most `most` bytes. It blocks, and may leave some of the stream unread.

    The stream's names start at the box's root. Returns False if anything was left out for its size, or the stream was
    broken: no content makes this raise. Hard links become copies, and links become relative.
    """
    tops = set(topmost(map(name_of, paths)))
    entries: dict[str, _Entry] = {}
    with tempfile.TemporaryFile(dir=into.parent) as spool:
        whole = _gather(stream, spool, entries, tops, exclude, most)
        links = {name: entry.target for name, entry in entries.items() if entry.kind == tarfile.SYMTYPE}
        above, folders = {parent for top in tops for parent in parents(top)}, tops & {""}
        with tarfile.open(into, "w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar:
            for name in sorted(entries, key=lambda name: name.split("/")):
                entry = entries[name]
                if name not in tops and posixpath.dirname(name) not in folders:
                    continue
                if entry.kind == tarfile.DIRTYPE:
                    folders.add(name)
                elif entry.kind == tarfile.SYMTYPE:
                    if not _stays(name, links, tops, above):
                        continue
                    entry = entry._replace(target=_relative(name, entry.target))
                spool.seek(entry.offset)
                tar.addfile(_member(name, entry), spool)
                tar.members.clear()  # type: ignore[attr-defined]
    return whole


def name_of(path: str) -> str:
    """An absolute path as an archive spells it."""
    return posixpath.normpath(f"/{path}").lstrip("/")


def members(archive: Path) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """The files, folders and links of a stored archive, compressed or not, which may have come from anywhere."""
    with tarfile.open(archive, encoding="utf-8") as tar:
        for member in tar:
            if (name := _checked(member.name)) and (member.isreg() or member.isdir() or member.issym()):
                yield _member(name, _entry(member)), tar.extractfile(member) if member.isreg() else None


class _LimitedReader:
    """tarfile reads a header whole, whatever size it claims, and reads through all that is skipped."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.left = stream, 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.left -= len(data)
        if self.left < 0:
            raise tarfile.ReadError
        return data


def _gather(
    stream: IO[bytes],
    spool: IO[bytes],
    entries: dict[str, _Entry],
    tops: set[str],
    exclude: Sequence[str],
    most: int,
) -> bool:
    excluded, whole = exclusion(exclude), True
    room = most - tarfile.RECORDSIZE - 2 * tarfile.BLOCKSIZE
    try:
        for member, tar in _read(stream, 4 * most + 2**28):
            name = _checked(member.name)
            if not name or name in entries or excluded(name):
                continue
            if posixpath.dirname(name) not in entries and not _within(name, tops):
                continue
            entry = _entry(member)._replace(offset=spool.tell())
            if member.islnk():
                original = entries.get(_checked(member.linkname))
                if not original or original.kind == tarfile.DIRTYPE:
                    continue
                entry = original
            elif not (member.isreg() or member.isdir() or member.issym()):
                continue
            cost = _LINK_COST if entry.kind == tarfile.SYMTYPE else _cost(name, entry)
            if cost > room or max(len(os.fsencode(text)) for text in (name, entry.target)) > MAX_NAME:
                whole = False
                continue
            if len(entries) == MAX_MEMBERS:
                return False
            if member.isreg() and (content := tar.extractfile(member)):
                while piece := _piece(content):
                    spool.write(piece)
            entries[name], room = entry, room - cost
    except tarfile.TarError:
        return False
    return whole


def _read(stream: IO[bytes], patience: int) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    source = _LimitedReader(stream)
    source.left = _MAX_HEADER
    try:
        # Zero blocks are passed over, so that several archives may follow one another.
        with tarfile.open(fileobj=source, mode="r|", encoding="utf-8", ignore_zeros=True) as tar:  # type: ignore[call-overload]
            start = 0
            while member := tar.next():
                if member.size < 0 or not start < tar.offset <= patience or len(tar.pax_headers) > 64:
                    raise tarfile.ReadError
                source.left, start = tar.offset - member.offset_data + _MAX_HEADER, tar.offset
                tar.members.clear()
                yield member, tar
                tar.fileobj.seek(tar.offset)
                source.left = _MAX_HEADER
    except (ValueError, LookupError, ArithmeticError, RecursionError) as error:
        raise tarfile.ReadError from error


def _piece(content: IO[bytes]) -> bytes:
    try:
        return content.read(_PIECE)
    except (ValueError, LookupError, ArithmeticError) as error:
        raise tarfile.ReadError from error


def _checked(name: str) -> str:
    return "" if ".." in name.split("/") or "\0" in name else name_of(name)


def _entry(member: tarfile.TarInfo) -> _Entry:
    uid, gid = (number if 0 <= number < 2**21 else 0 for number in (member.uid, member.gid))
    if member.issym():
        return _Entry(tarfile.SYMTYPE, 0o777, uid, gid, target=member.linkname.partition("\0")[0] or ".")
    # Readable by its owner, since not every verifier is root.
    if member.isdir():
        return _Entry(tarfile.DIRTYPE, member.mode & 0o777 | 0o500, uid, gid)
    return _Entry(tarfile.REGTYPE, member.mode & 0o777 | 0o400, uid, gid, member.size)


def _member(name: str, entry: _Entry) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.type, member.mode, member.uid, member.gid, member.size, _, member.linkname = entry
    member.mtime = MTIME
    return member


def _cost(name: str, entry: _Entry) -> int:
    header = _member(name, entry).tobuf(tarfile.PAX_FORMAT, "utf-8")
    return len(header) + entry.size + -entry.size % tarfile.BLOCKSIZE


def _within(name: str, tops: set[str]) -> bool:
    return name in tops or not tops.isdisjoint(parents(name))


def _stays(link: str, links: Mapping[str, str], tops: set[str], above: Collection[str]) -> bool:
    """Followed as the kernel would, since a target that reads as inside may pass through another link."""
    at, ahead = posixpath.dirname(link), [posixpath.basename(link)]
    for _ in range(_MAX_STEPS):
        if not ahead:
            return _within(at, tops)
        part = ahead.pop()
        if part == "..":
            if not at:
                return False
            at = posixpath.dirname(at)
        elif (step := posixpath.join(at, part)) in links:
            ahead += (part for part in reversed(_relative(step, links[step]).split("/")) if part not in ("", "."))
        elif at in above and step not in above and not _within(step, tops):
            return False
        else:
            at = step
    return False


def _relative(link: str, target: str) -> str:
    return posixpath.relpath(target, posixpath.dirname(f"/{link}")) if target.startswith("/") else target
