"""Folders of the host's, for an engine that cannot see them: each is sent once, into a volume that later runs find."""

import asyncio
import base64
import hashlib
import json
import os
import platform
import stat
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import IO

from filelock import AsyncFileLock

from evenhand.records.errors import SandboxError
from evenhand.sandbox.boxes import finished
from evenhand.sandbox.docker import engine as calls
from evenhand.sandbox.docker.api import Api, RefusalError
from evenhand.sandbox.docker.container import Container
from evenhand.sandbox.docker.engine import Engine
from evenhand.sandbox.docker.files import Files, made_member
from evenhand.sandbox.docker.leftovers import new_name
from evenhand.store.home import state

LABEL = "evenhand.cache"
_AT, _WHOLE = "evenhand-files", ".evenhand-whole"


class Volumes:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._seen: dict[Path, bool] = {}
        self._names: dict[tuple[Path, ...], str] = {}
        self._working = asyncio.Lock()

    async def engine_has(self, paths: Sequence[Path], image: str) -> bool:
        """Off Linux it may, but through a virtual machine's file sharing, which is slow and has gaps."""
        if platform.system() != "Linux" or not (await self._api.engine.address()).startswith("unix://"):
            return False
        async with self._working:
            for path in paths:
                if path not in self._seen:
                    self._seen[path] = await self._is_the_same(path, image)
        return all(self._seen[path] for path in paths)

    async def holding(self, folder: Path, hidden: Sequence[Path], image: str) -> str:
        """The name of a volume with that folder's content, which every user may read."""
        key = (folder, *(path for path in hidden if path.is_relative_to(folder)))
        async with self._working:
            if key not in self._names:
                try:
                    self._names[key] = await self._filled(folder, key[1:], image)
                except OSError as error:
                    raise SandboxError(f"Cannot send {folder} to the Docker engine: {error}") from error
        return self._names[key]

    async def _is_the_same(self, path: Path, image: str) -> bool:
        """An engine in another machine or namespace may have something else at that path."""
        container = self._container(image)
        try:
            await container.create(["true"], {"Mounts": [{"Type": "bind", "Source": str(path), "Target": f"/{_AT}"}]})
            url = f"{container.url}/archive"
            async with self._api.answer("HEAD", url, seconds=calls.CALL_SECONDS, path=f"/{_AT}") as answer:
                found = answer.headers.get("X-Docker-Container-Path-Stat")
        except RefusalError:
            return False
        finally:
            await container.discard()
        changed = found and datetime.fromisoformat(json.loads(base64.b64decode(found))["mtime"]).timestamp()
        return bool(changed and abs(changed - path.stat().st_mtime) < 1e-3)

    async def _filled(self, folder: Path, hidden: Sequence[Path], image: str) -> str:
        name = f"evenhand-files-{await asyncio.to_thread(_fingerprint, folder, hidden)}"
        mount = {"Type": "volume", "Source": name, "Target": f"/{_AT}", "VolumeOptions": {"Labels": {LABEL: "1"}}}
        # It never runs. While it is there, until the run ends, the volume cannot be pruned.
        await (holder := self._container(image)).create(["true"], {"Mounts": [mount]})
        files = Files(holder)
        async with AsyncFileLock(state() / "docker" / "volumes.lock"):
            if not await files.look(f"{_AT}/{_WHOLE}"):
                with tempfile.TemporaryFile() as tar:
                    await finished(asyncio.to_thread(_pack, folder, hidden, tar))
                    if why := await files.lay_over(tar):
                        raise SandboxError(f"Cannot send {folder} to the Docker engine: {why}")
        return name

    def _container(self, image: str) -> Container:
        name = new_name(self._api.engine)
        return Container(self._api, name, name, image)


async def prune(engine: Engine) -> int:
    """Remove those that no run is using, and say how many."""
    unused = await engine.call("volume", "ls", "--quiet", f"--filter=label={LABEL}", "--filter=dangling=true")
    return len((await engine.attempt("volume", "rm", *unused.split())).stdout.split()) if unused else 0


def walk(root: Path, hidden: Sequence[Path]) -> Iterator[Path]:
    yield root
    if root.is_dir() and not root.is_symlink():
        for path in sorted(root.iterdir()):
            if path not in hidden:
                yield from walk(path, hidden)


def opened(mode: int) -> int:
    """Return a file's mode with reading allowed to every user."""
    return mode | stat.S_IROTH | (stat.S_IXOTH if mode & stat.S_IXUSR else 0)


def _fingerprint(folder: Path, hidden: Sequence[Path]) -> str:
    """Python's caches do not count, since they grow whenever it imports something new."""
    hashed = hashlib.sha256(os.fsencode(f"{platform.node()} {sorted(hidden)}"))
    for path in walk(folder, hidden):
        if "__pycache__" not in path.parts:
            found = path.lstat()
            facts = () if stat.S_ISDIR(found.st_mode) else (found.st_size, found.st_mtime_ns, found.st_mode)
            hashed.update(os.fsencode(f"{path}\0{facts}"))
    return hashed.hexdigest()[:24]


def _pack(folder: Path, hidden: Sequence[Path], into: IO[bytes]) -> None:
    def for_all(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mode, member.uid, member.gid = opened(member.mode) & 0o755, 0, 0
        return member

    with tarfile.open(fileobj=into, mode="w", encoding="utf-8") as tar:
        for path in () if folder in hidden else walk(folder, hidden):
            if path != folder:
                tar.add(path, f"{_AT}/{path.relative_to(folder)}", recursive=False, filter=for_all)
        # Last, so that a volume whose filling was cut short is filled again.
        tar.addfile(*made_member(f"{_AT}/{_WHOLE}", b""))
