"""A box's files, handled so that nothing a command has left among them can make that fail or wait."""

from __future__ import annotations

import errno
import fnmatch
import os
import re
import stat
import tarfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from io import BufferedIOBase

MAX_MEMBERS = 200_000
MAX_NAME = 1024
_PIECE = 2**18
_MEDDLING = (errno.ENOENT, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG)
"""What a command can bring about while files are put in place. That costs it those files, and does not fail the box."""


def exclusion(patterns: Iterable[str]) -> Callable[[str], object]:
    """Match names as tar's patterns do: from after any slash, with all below them, and with * matching slashes."""
    stems = [re.sub(r"^(\.?/)+", "", pattern).rstrip("/") for pattern in patterns]
    search = re.compile("|".join(fnmatch.translate(f"*/{stem}/*") for stem in stems if stem) or "(?!)").match
    return lambda name: search(f"/{name}/")


def parents(name: str) -> Iterator[str]:
    """Yield the parents of a name with no leading slash, nearest first. The last is the root, whose name is empty."""
    while name:
        name = name.rpartition("/")[0]
        yield name


def topmost(names: Iterable[str]) -> list[str]:
    given = set(names)
    return sorted(name for name in given if given.isdisjoint(parents(name)))


class Files:
    """Names are relative to the root, and normalised."""

    def __init__(self, root: str, fixed: Collection[str], home: str) -> None:
        """`fixed` are not the box's own: the system's folders and the mounts."""
        self._root, self._fixed, self._home = root.rstrip("/"), set(fixed), home
        self._holding = {parent for name in fixed for parent in parents(name)}
        self._before: dict[str, tuple[int, ...]] = {}

    def read(self, name: str, most: int, out: BufferedIOBase) -> bool:
        # In a local box, a mount is a link.
        path = os.path.realpath(self._path(name)) if name in self._fixed else self._path(name)
        try:
            if self._real(name) is not None and stat.S_ISREG(self._reach(name).st_mode):
                _unlock(path, os.R_OK)
            elif not stat.S_ISREG(os.lstat(path).st_mode) or os.path.realpath(path).startswith("/proc/"):
                return False
            with _opened(path) as file:
                for piece in _pieces(file, most):
                    out.write(piece)
        except OSError:
            return False
        return True

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(OSError):
                self._reach(name)
                if (real := self._real(name)) is not None:
                    self._erase(real)

    def unpack(self, stream: BufferedIOBase, replace: bool) -> None:
        """Unpack a tar, and remove what is in a member's way. With `replace`, first empty each topmost folder."""
        folders: dict[str, int] = {}
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                try:
                    self._put(member, tar, replace and folders.keys().isdisjoint(parents(member.name)))
                except OSError as error:
                    if error.errno not in _MEDDLING and not (replace and error.errno == errno.EROFS):
                        raise
                if member.isdir():
                    folders[member.name] = member.mode
        for name in sorted(folders, reverse=True):
            with suppress(OSError):
                os.chmod(self._path(self._folder(name)), folders[name])

    def pack(self, names: Iterable[str], exclude: Iterable[str], room: int, out: BufferedIOBase) -> bool:
        """Write the files as a tar, and return whether all fitted."""
        excluded, whole, count = exclusion(exclude), True, 0
        for top in topmost(names):
            if self._real(top) is None:
                continue
            for name, found in self._walk(top, excluded):
                member = tarfile.TarInfo(name)
                member.mode, member.size = found.st_mode & 0o777, found.st_size * stat.S_ISREG(found.st_mode)
                if (count := count + 1) > MAX_MEMBERS:
                    return False
                if member.size > room or len(name) > MAX_NAME:
                    whole = False
                elif name:
                    room -= member.size
                    self._send(member, found.st_mode, out)
        out.write(bytes(2 * tarfile.BLOCKSIZE))
        return whole

    def remember(self) -> None:
        self._before = {name: _state(found) for name, found in self._walk("", self._home.__eq__)}

    def changed(self) -> list[str]:
        """A folder that has lost an entry has been altered."""
        seen, found = set(), []

        def settled(name: str) -> bool:
            seen.add(name)
            with suppress(OSError):
                if not name or name == self._home or self._before.get(name) == _state(os.lstat(self._path(name))):
                    return name == self._home
                found.append(name)
            return True

        for _ in self._walk("", settled):
            pass
        lost = (name.rpartition("/")[0] for name in self._before if name not in seen)
        return topmost([*found, *(name for name in lost if name and name in seen)])[: MAX_MEMBERS + 1]

    def usage(self) -> int:
        """Empty files count too."""
        return sum(max(found.st_blocks, 2) * 512 for _, found in self._walk("", lambda _: False, unlock=False))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _own(self, name: str) -> bool:
        return name not in self._fixed and self._fixed.isdisjoint(parents(name))

    def _resolved(self, name: str) -> str | None:
        """Follow every link in the name. Returns None if that leaves the box's own files."""
        try:
            path = os.path.realpath(self._path(name)).rstrip("/") + "/"
        except (OSError, RecursionError):
            return None
        real = path[len(self._root) :].strip("/")
        return real if path.startswith(self._root + "/") and self._own(real) else None

    def _real(self, name: str) -> str | None:
        """The same, but the last part is not followed."""
        parent, _, last = name.rpartition("/")
        folder = self._resolved(parent)
        return None if folder is None or not self._own(real := f"{folder}/{last}".lstrip("/")) else real

    def _reach(self, name: str) -> os.stat_result:
        try:
            return os.lstat(self._path(name))
        except PermissionError:
            for parent in reversed(list(parents(name))):
                if self._resolved(parent) is not None:
                    _unlock(self._path(parent), os.R_OK | os.X_OK)
            return os.lstat(self._path(name))

    def _walk(
        self, top: str, skip: Callable[[str], object], unlock: bool = True
    ) -> Iterator[tuple[str, os.stat_result]]:
        waiting = [top]
        while waiting:
            name = waiting.pop()
            if name in self._fixed or skip(name):
                continue
            try:
                found = self._reach(name) if unlock else os.lstat(self._path(name))
            except OSError:
                continue
            yield name, found
            if stat.S_ISDIR(found.st_mode) and len(name) <= MAX_NAME:
                with suppress(OSError):
                    if unlock:
                        _unlock(self._path(name), os.R_OK | os.X_OK)
                    entries = sorted(os.listdir(self._path(name)), reverse=True)
                    waiting += (f"{name}/{entry}".lstrip("/") for entry in entries)

    def _send(self, member: tarfile.TarInfo, mode: int, out: BufferedIOBase) -> None:
        path, file = self._path(member.name), None
        try:
            if stat.S_ISDIR(mode):
                member.type = tarfile.DIRTYPE
            elif stat.S_ISLNK(mode):
                target = os.readlink(path)
                member.type = tarfile.SYMTYPE
                member.linkname = target[len(self._root) :] if target.startswith(self._root + "/") else target
            elif stat.S_ISREG(mode):
                _unlock(path, os.R_OK)
                file = _opened(path)
            else:
                return
        except OSError:
            return
        out.write(member.tobuf(tarfile.PAX_FORMAT))
        left = member.size + -member.size % tarfile.BLOCKSIZE
        if file:
            with file:
                for piece in _pieces(file, member.size):
                    left -= out.write(piece)
        # Its padding, and whatever it has lost since it was measured.
        while left:
            left -= out.write(bytes(min(left, _PIECE)))

    def _folder(self, name: str) -> str:
        """Make it, and return its real name. Only a link to another of the box's own folders is followed."""
        real = ""
        for part in filter(None, name.split("/")):
            _unlock(self._path(real), os.R_OK | os.W_OK | os.X_OK)
            step = f"{real}/{part}".lstrip("/")
            if step in self._fixed:
                raise OSError(errno.EROFS, os.strerror(errno.EROFS), f"/{step}")
            resolved = self._resolved(step) if os.path.islink(self._path(step)) else step
            if resolved is not None and os.path.isdir(self._path(resolved)):
                real = resolved
            else:
                self._erase(real := step)
                os.makedirs(self._path(real), exist_ok=True)
        _unlock(self._path(real), os.R_OK | os.W_OK | os.X_OK)
        return real

    def _put(self, member: tarfile.TarInfo, tar: tarfile.TarFile, anew: bool) -> None:
        parent, _, last = member.name.rpartition("/")
        name = f"{self._folder(parent)}/{last}".lstrip("/")
        if name in self._fixed or (name in self._holding and not member.isdir()):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), f"/{name}")
        if anew or not member.isdir():
            self._erase(name)
        if member.isdir():
            self._folder(name)
        elif member.issym():
            os.symlink(self._root * member.linkname.startswith("/") + member.linkname, self._path(name))
        elif member.isreg() and (content := tar.extractfile(member)):
            with open(self._path(name), "xb") as file:
                while piece := content.read(_PIECE):
                    file.write(piece)
                file.flush()
                os.fchmod(file.fileno(), member.mode)
                os.utime(file.fileno(), (member.mtime, member.mtime))

    def _erase(self, top: str) -> None:
        """Remove all but what is fixed. Deep folders are moved up as they are met, so that no path grows too long."""
        waiting, emptied = [top], []
        _unlock(os.path.dirname(self._path(top)), os.W_OK | os.X_OK)
        while waiting:
            name = waiting.pop()
            path = self._path(name)
            with suppress(OSError):
                if name in self._fixed:
                    continue
                if not stat.S_ISDIR(os.lstat(path).st_mode):
                    os.unlink(path)
                    continue
                _unlock(path, os.R_OK | os.W_OK | os.X_OK)
                if len(name) > len(top) + 256:
                    name = f"{top}/{os.urandom(8).hex()}".lstrip("/")
                    os.rename(path, self._path(name))
                emptied.append(name)
                waiting += (f"{name}/{entry}".lstrip("/") for entry in os.listdir(self._path(name)))
        for name in filter(None, reversed(emptied)):
            with suppress(OSError):
                os.rmdir(self._path(name))


def _state(found: os.stat_result) -> tuple[int, ...]:
    content = () if stat.S_ISDIR(found.st_mode) else (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return (found.st_mode, found.st_ino, *content)


def _unlock(path: str, need: int) -> None:
    if not os.access(path, need):
        with suppress(OSError):
            mode = os.lstat(path).st_mode
            if not stat.S_ISLNK(mode):
                os.chmod(path, mode & 0o7777 | need << 6)


def _opened(path: str) -> BufferedIOBase:
    """Open a file, which may have become a link or a pipe since it was last seen."""
    return open(path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK))


def _pieces(file: BufferedIOBase, most: int) -> Iterator[bytes]:
    with suppress(OSError):
        while most > 0 and (piece := file.read(min(most, _PIECE))):
            most -= len(piece)
            yield piece
