"""Removing containers, networks and volumes by label, however Evenhand ended.

A cleaner waits for the end of a pipe that only Evenhand holds open, and then cleans up.
If the cleaner was killed too, a later run finds the owner's file unlocked, and does so.
"""

import asyncio
import fcntl
import hashlib
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from evenhand.records.errors import SandboxError
from evenhand.sandbox.docker.engine import Engine
from evenhand.sandbox.supervisor import library_path
from evenhand.sandbox.trees import ProcessTree, remove
from evenhand.store.home import state

LABEL = "evenhand.box"
"""Its value, like the name of any Compose project of the box, starts with `prefix`."""
_PROJECT = "com.docker.compose.project"
_KINDS: tuple[tuple[str, str, list[str], list[str]], ...] = (
    ("container", "{{.ID}}", ["--all"], ["--force", "--volumes"]),
    ("network", "{{.ID}}", [], []),
    ("volume", "{{.Name}}", [], ["--force"]),
)
_TRIES, _PAUSE = 5, 1
# Imports wait for the end of the pipe: after an orderly end, they are never paid for.
_CLEANER = f"import sys; sys.stdin.read(); from {__name__} import clean_up; clean_up(*sys.argv[1:])"


def prefix(engine: Engine) -> str:
    return f"evenhand-{engine.mark}"


def new_name(engine: Engine) -> str:
    return f"{prefix(engine)}-{secrets.token_hex(4)}"


class OwnershipLock:
    """This process's claim to all that has its engine's mark."""

    def __init__(self, engine: Engine, engine_id: str) -> None:
        self._engine = engine
        self._claim = state() / "docker" / hashlib.sha256(engine_id.encode()).hexdigest()[:16] / f"{engine.mark}.owner"
        self.folder = _folder(engine.mark)
        try:
            self._claim.parent.mkdir(parents=True, exist_ok=True)
            # Locked before it has the name by which others judge it.
            self._lock = self._claim.with_suffix(".new").open("wb")
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            self._claim.with_suffix(".new").rename(self._claim)
            self.folder.mkdir(mode=0o700)
        except OSError as error:
            raise SandboxError(f"Cannot write {error.filename}: {error.strerror}.") from error
        self._cleaner = subprocess.Popen(
            [sys.executable, "-S", "-P", "-c", _CLEANER, engine.mark, self._claim, self.folder],
            env={**engine.env, **library_path(), "PYTHONPATH": os.pathsep.join(_homes())},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    async def sweep(self) -> None:
        """Clean up after this user's dead runs on this engine. A live one holds its lock."""
        for claim in self._claim.parent.glob("*.owner"):
            with suppress(OSError, SandboxError), claim.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                await _release(Engine(claim.stem), claim, _folder(claim.stem))

    async def aclose(self) -> None:
        try:
            # If the engine does not answer, the claim stays, for a later run.
            with suppress(SandboxError):
                await _release(self._engine, self._claim, self.folder)
        finally:
            self._lock.close()
        with self._cleaner:
            self._cleaner.kill()


async def clear(engine: Engine, start: str) -> None:
    """Remove all whose box or Compose project has a name with that start."""
    for kind, name, listing, forcing in _KINDS:
        shape = f'{name} {{{{.Label "{LABEL}"}}}} {{{{.Label "{_PROJECT}"}}}}'
        for attempt in range(_TRIES):
            rows = [line.split() for line in (await engine.call(kind, "ls", *listing, "--format", shape)).splitlines()]
            ours = [row[0] for row in rows if any(label.startswith(start) for label in row[1:])]
            if not ours or not (await engine.attempt(kind, "rm", *forcing, *ours)).exit_status:
                break
            # Most often, its removal is under way.
            await asyncio.sleep(attempt * _PAUSE / 2)
        else:
            raise SandboxError(f"Docker did not remove the {kind} {ours[0]}.")


def clean_up(mark: str, claim: str, folder: str) -> None:
    ProcessTree(mark).end()
    # The engine goes on with what a killed client had asked for.
    time.sleep(_PAUSE)
    asyncio.run(_release(Engine(mark), Path(claim), Path(folder)))


async def _release(engine: Engine, claim: Path, folder: Path) -> None:
    try:
        await clear(engine, prefix(engine))
    finally:
        remove(folder)
    claim.unlink(missing_ok=True)


def _folder(mark: str) -> Path:
    return Path(tempfile.gettempdir()).resolve() / f"evenhand-{mark}"


def _homes() -> list[str]:
    return [str(Path(__file__).parents[3]), *filter(os.path.isabs, sys.path)]
