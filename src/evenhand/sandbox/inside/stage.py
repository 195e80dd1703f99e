"""For root alone: shows some of the host's paths where nobody can reach them, then becomes a command.

    stage.py FOLDER USER PATH... -- COMMAND...

The paths appear as FOLDER/0, FOLDER/1 and so on, in a mount namespace that no other process sees. Where the file
system can do it, root's files appear there as the user's. Nothing changes on the host.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys

_NEW_MOUNTS, _NEW_USERS, _ALL_PRIVATE = 0x20000, 0x10000000, 0x44000
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_HERE, _BY_FD, _RECURSIVE, _CLONE, _FROM_FD, _MAPPED = -100, 0x1000, 0x8000, 1, 4, 0x100000
_libc = ctypes.CDLL(None, use_errno=True)


def _must(result: int) -> int:
    if result < 0:
        sys.exit(f"The mounts could not be staged: {os.strerror(ctypes.get_errno())}")
    return result


def _call(number: int, *arguments: int | bytes) -> int:
    return int(_libc.syscall(*(ctypes.c_long(x) if isinstance(x, int) else x for x in (number, *arguments))))


def _root_as(user: str) -> int:
    """A user namespace, which is how the kernel takes a mapping."""
    (made, tell), (done, release) = os.pipe(), os.pipe()
    if not (child := os.fork()):
        _libc.unshare(_NEW_USERS)
        os.close(release)
        os.write(tell, b".")
        os.read(done, 1)
        os._exit(0)
    os.read(made, 1)
    for kind in ("uid", "gid"):
        with open(f"/proc/{child}/{kind}_map", "w") as file:
            file.write(f"0 {user} 1")
    namespace = os.open(f"/proc/{child}/ns/user", os.O_RDONLY)
    os.close(release)
    os.waitpid(child, 0)
    return namespace


def main(folder: str, user: str, *rest: str) -> None:
    paths, command = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
    mapping = struct.pack("4Q", _MAPPED, 0, 0, _root_as(user))
    _must(_libc.unshare(_NEW_MOUNTS))
    _must(_libc.mount(None, b"/", None, ctypes.c_ulong(_ALL_PRIVATE), None))
    _must(_libc.mount(b"stage", folder.encode(), b"tmpfs", ctypes.c_ulong(0), b"mode=755"))
    for number, path in enumerate(paths):
        tree = _must(_call(_OPEN_TREE, _HERE, os.fsencode(path), _CLONE | _RECURSIVE | os.O_CLOEXEC))
        mapped = not _call(_MOUNT_SETATTR, tree, b"", _BY_FD | _RECURSIVE, mapping, len(mapping))
        if not (found := os.stat(path)).st_mode & 0o004 and (found.st_uid or not mapped):
            sys.exit(f"Root runs a box as nobody, who cannot read {path}.")
        (os.mkdir if os.path.isdir(path) else os.mknod)(place := f"{folder}/{number}")
        _must(_call(_MOVE_MOUNT, tree, b"", _HERE, place.encode(), _FROM_FD))
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
