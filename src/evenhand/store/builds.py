"""Building an agent or a toolchain once, and keeping the build."""

import asyncio
import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from filelock import FileLock

from evenhand.records.base import digest
from evenhand.records.errors import InputError
from evenhand.store.home import cache

FORMAT = 1
COMMAND_SECONDS = 3600
_DONE = "built"
_CONFIGURATION = re.compile(
    r"PATH|HOME|USER|LANG|TMPDIR|NETRC|CC|CXX|(LC|XDG|PIP|UV|NPM_CONFIG|SSL_CERT|PYENV|ASDF|MISE|VOLTA)_.*"
    r"|.*_(PROXY|CA_BUNDLE|CA_CERTS|SSL_CAINFO)|LD_LIBRARY_PATH",
    re.IGNORECASE,
)
# What differs between two installs of the same versions: installers' notes, and what a compiler made of sources.
_UNSTEADY = ("*.pyc", "*.dist-info/RECORD", "*package-lock.json", "*/site-packages/*.so", "*/build/Release/*")
# How pip starts a script where the interpreter's path is long, or has a space.
_LONG_SHEBANG = re.compile(rb"""\A#!/bin/sh\n'''exec' "?(.+?)"? "\$0" "\$@"\n' '''""")
# Kills a process group on Ctrl-C, or when its own input closes. That happens however this process ends.
_GUARD = "trap 'kill -s KILL -- -$0 2>&-' EXIT; trap exit INT TERM HUP QUIT; read _"
_T = TypeVar("_T")
_held: dict[Path, int] = {}
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


class CachedBuild(NamedTuple):
    folder: Path
    hash: str
    """Of what was installed."""


def built(inputs: Any, make: Callable[[Path], str], notice: str = "") -> CachedBuild:
    """Return the cached build of these inputs. If there is none, `make` fills an empty folder and returns its hash."""
    folder = _home() / digest([FORMAT, platform.machine(), platform.libc_ver(), inputs])[:24]
    try:
        _hold(folder)
        if not (folder / _DONE).exists():
            if notice:
                print(f"{notice} This is done once, and may take some minutes.", file=sys.stderr, flush=True)
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not (folder / _DONE).exists():
                    _make(folder, make)
        return CachedBuild(folder, (folder / _DONE).read_text())
    except OSError as error:
        raise InputError(f"Cannot build in {folder}: {error}") from error


def prune(days: float) -> tuple[int, int]:
    """Remove the builds that no run has used for so long, or is using. Returns how many, and the bytes freed."""
    count = size = 0
    for folder in filter(Path.is_dir, _home().glob("[0-9a-f]" * 24)):
        used = folder.with_suffix(".used")
        if time.time() - (used if used.exists() else folder).stat().st_mtime < days * 86_400:
            continue
        with suppress(BlockingIOError), used.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # First, so that a removal that is cut short leaves nothing that looks whole.
            (folder / _DONE).unlink(missing_ok=True)
            # Builds share files, and each is freed with the last that has it.
            size += sum(found.st_size for path in folder.rglob("*") if (found := path.lstat()).st_nlink == 1)
            shutil.rmtree(folder)
            count += 1
    return count, size


def _home() -> Path:
    return cache().resolve() / "agents"


def _hold(folder: Path) -> None:
    """Lock a build against `prune` for as long as this process lives. A read-only cache needs no lock."""
    with suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
        if folder not in _held:
            _held[folder] = os.open(folder.with_suffix(".used"), os.O_RDWR | os.O_CREAT, 0o644)
            fcntl.flock(_held[folder], fcntl.LOCK_SH)
        os.utime(_held[folder])


def _make(folder: Path, make: Callable[[Path], str]) -> None:
    # In place, since installers write its path into what they install.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        (draft := folder / f"{_DONE}.draft").write_text(make(folder))
        _open_to_all(folder)
        draft.replace(folder / _DONE)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _open_to_all(folder: Path) -> None:
    """Make a build readable by all, since a task may run its agent as any user."""
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink():
            mode = path.stat().st_mode
            path.chmod(mode & 0o777 | (0o555 if mode & 0o100 else 0o444))


def installed_hash(folder: Path) -> str:
    """Hash a build's files, in a way that does not depend on where its folder is."""
    hashed, own = hashlib.sha256(), os.fsencode(folder)
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and not any(fnmatchcase(name, pattern) for pattern in _UNSTEADY):
            hashed.update(os.fsencode(name) + b"\0")
            for part in _content(path, own):
                hashed.update(part)
    return hashed.hexdigest()


def _content(file: Path, own: bytes) -> Iterator[bytes]:
    with file.open("rb") as opened:
        while part := opened.read(2**20):
            yield _LONG_SHEBANG.sub(rb"#!\1", part).replace(own, b"")


def variables() -> dict[str, str]:
    """Return the environment variables that configure pip and npm. No API key is among them."""
    return {name: value for name, value in os.environ.items() if _CONFIGURATION.fullmatch(name)}


async def in_thread(build: Callable[[], _T]) -> _T:
    """Build in a thread. Cancelling this ends the command that the build is running."""
    token = _cancelled.set(cancelled := threading.Event())
    try:
        return await asyncio.to_thread(build)
    finally:
        cancelled.set()
        _cancelled.reset(token)


def run(command: Sequence[str | Path], cwd: Path, env: Mapping[str, str]) -> None:
    """Run one command of a build. Nothing that it starts outlives it, or this process."""
    with tempfile.TemporaryFile() as log:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with (
            subprocess.Popen(command, cwd=cwd, env=env, start_new_session=True, **streams) as process,
            subprocess.Popen(["/bin/sh", "-c", _GUARD, str(process.pid)], stdin=subprocess.PIPE),
        ):
            ending = _wait_for(process)
        if process.returncode != 0:
            log.seek(max(log.seek(0, os.SEEK_END) - 2000, 0))
            said = log.read().decode(errors="replace").strip()
            raise InputError(f"The build failed: `{shlex.join(map(str, command))}` {ending}.\n{said}".strip())


def _wait_for(process: subprocess.Popen[bytes]) -> str:
    deadline, cancelled = time.monotonic() + COMMAND_SECONDS, _cancelled.get()
    while not (cancelled and cancelled.is_set()):
        with suppress(subprocess.TimeoutExpired):
            return f"ended with exit status {process.wait(0.2)}"
        if time.monotonic() > deadline:
            return f"was stopped after {COMMAND_SECONDS} s"
    return "was stopped"
