"""A container's files, reached through the engine and so whatever has become of the tools inside."""

import asyncio
import base64
import hashlib
import io
import json
import posixpath
import re
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Literal

from evenhand.records.errors import SandboxError
from evenhand.sandbox import archives
from evenhand.sandbox.boxes import Member, finished, members_of
from evenhand.sandbox.docker import engine as calls
from evenhand.sandbox.docker.container import Container
from evenhand.sandbox.docker.engine import CHUNK
from evenhand.sandbox.inside.files import exclusion, parents, topmost
from evenhand.sandbox.layout import LayoutEntry, pieces_of
from evenhand.sandbox.supervisor import MB

Ids = tuple[int, int]
ROOT: Ids = (0, 0)
ONE_BY_ONE = 100
"""Past this many paths, a call for each takes longer than reading all."""
_GO_FOLDER = 1 << 31
NOT_UTF_8 = re.compile("[\udc80-\udcff]")
_HEADER, _ARGUMENT_BYTES, _FEW = 2**14, 2**19, 50


class Files:
    """Names are relative to the root, and normalised."""

    def __init__(self, container: Container, mounts: Collection[str] = ()) -> None:
        self.container, self.mounts = container, set(mounts)
        self._differences: dict[str, str] | None = None
        self._fetched: dict[str, IO[bytes]] = {}

    async def hold(self) -> dict[str, str]:
        """The differences. Until `release`, they and all that is gathered are taken to stay as they are.

        The engine walks through the whole image to find them, and starts a process for each fetch.
        """
        self.release()
        self._differences = await self.differences()
        return self._differences

    def release(self) -> None:
        self._differences = None
        while self._fetched:
            self._fetched.popitem()[1].close()

    def own(self, name: str) -> bool:
        return self.mounts.isdisjoint([name, *parents(name)])

    async def look(self, name: str) -> Literal["folder", "other"] | None:
        """Say what is at a path, if anything. With `/.` at its end, a link is followed."""
        if "\0" in name:
            return None
        url, api = f"{self.container.url}/archive", self.container.api
        async with api.answer("HEAD", url, seconds=calls.CALL_SECONDS, path=f"/{name}") as answer:
            found = answer.headers.get("X-Docker-Container-Path-Stat") if answer.ok else None
        if not found:
            # The status is the same for a missing container as for a missing path.
            await self.container.state()
            return None
        return "folder" if json.loads(base64.b64decode(found))["mode"] & _GO_FOLDER else "other"

    async def differences(self) -> dict[str, str]:
        """What was changed (C), added (A) or deleted (D), beside the image. Volumes are not looked into."""
        if self._differences is not None:
            return self._differences
        changes = await self.container.api.call("GET", f"{self.container.url}/changes")
        return {archives.name_of(change["Path"]): "CAD"[change["Kind"]] for change in changes or ()}

    async def read(self, name: str, most: int) -> bytes | None:
        start = io.BytesIO()
        await self._fetch(name, start, most + _HEADER)
        member = next((member for member, _ in listed(start)), None)
        if not member or not member.isreg():
            return None
        start.seek(member.offset_data)
        return start.read(min(most, member.size))

    async def write(self, files: Mapping[str, bytes], owner: Ids) -> None:
        await self._put(lambda: (made_member(name, content) for name, content in files.items()), owner)

    async def make(self, folders: Iterable[str], owner: Ids = ROOT) -> None:
        """Make folders in which every user may write."""
        await self._put(lambda: (made_member(name, None) for name in folders), owner)

    async def copy(self, source: Path, name: str, owner: Ids) -> None:
        await self._put(await self.members(source, name), owner)

    async def members(self, source: Path, name: str) -> Callable[[], Iterable[Member]]:
        """List a tar that puts a host's file or folder at `name`. A folder that is there already keeps its mode."""
        there = source.is_dir() and await self.look(f"{name}/.")

        def members() -> Iterable[Member]:
            pieces = pieces_of(source, f"/{name}") if source.is_dir() else [LayoutEntry(source, f"/{name}")]
            return (one for one in members_of(pieces) if not (there and one[0].name == name))

        return members

    async def restore(self, archive: Path) -> None:
        def members() -> Iterator[Member]:
            return (one for one in archives.members(archive) if self.own(one[0].name))

        try:
            tops = await asyncio.to_thread(lambda: topmost(member.name for member, _ in members()))
        except (OSError, EOFError, tarfile.TarError) as error:
            raise SandboxError(f"Cannot read {archive}: {error}") from error
        await self.remove(tops)
        await self._put(members, None)

    async def remove(self, names: Sequence[str]) -> None:
        for some in self._batches(names):
            await self.rm(some)
            # That `rm` may be the agent's. A second container takes as long as many looks.
            if left := [f"/proc/1/root/{name}" for name in some if len(some) > _FEW or await self.look(name)]:
                await self.container.intervene('rm -rf -- "$@"', *left)

    async def rm(self, names: Sequence[str]) -> None:
        """Delete paths, with the container's own tools."""
        for some in self._batches(names):
            await self.container.shell('rm -rf -- "$@"', *(f"/{name}" for name in some), user="root")
        # The engine takes a command only in UTF-8.
        for name in filter(NOT_UTF_8.search, filter(self.own, names)):
            escaped = "".join(f"\\{byte:03o}" for byte in f"/{name}".encode(errors="surrogateescape"))
            await self.container.shell('rm -rf -- "$(printf "$1")"', escaped, user="root")

    def _batches(self, names: Sequence[str]) -> list[list[str]]:
        own = [name for name in names if name and self.own(name)]
        at_once = max(_ARGUMENT_BYTES // (4 * max(map(len, own), default=0) + 32), 1)
        return [own[start : start + at_once] for start in range(0, len(own), at_once)]

    async def lay_over(self, tar: IO[bytes]) -> str | None:
        """Each member replaces what is there, of whatever kind. Returns why not, if the engine refuses."""
        return await self.container.api.upload(f"{self.container.url}/archive", tar, path="/")

    async def gather(
        self,
        into: IO[bytes],
        sources: Sequence[str],
        folders: Sequence[str],
        most: int,
        wanted: Callable[[str], bool] = bool,
    ) -> bool:
        """Write one tar, of `folders` without their content and then of `sources`. Says whether it is whole."""
        # What is not wanted cannot be left out before it has been read.
        room = 4 * most + 4096 * MB
        with tarfile.open(fileobj=into, mode="w", encoding="utf-8") as tar:
            for folder in folders:
                await self._fetch(folder, start := io.BytesIO(), _HEADER)
                if (member := next((member for member, _ in listed(start)), None)) and member.isdir():
                    tar.addfile(_renamed(member, posixpath.dirname(folder)))
            for source in sources:
                # It is taken out while it is read, so that no other reader has it and `release` does not close it.
                held, raw = self._differences, self._fetched.pop(source, None)
                with ExitStack() as stack:
                    stack.enter_context(raw := raw or tempfile.TemporaryFile())  # noqa: SIM115
                    room -= raw.seek(0, io.SEEK_END) or await self._fetch(source, raw, room)
                    await finished(asyncio.to_thread(_rebase, raw, posixpath.dirname(source), wanted, tar))
                    if room > 0 and held is not None and held is self._differences and source not in self._fetched:
                        self._fetched[source] = raw
                        stack.pop_all()
        into.seek(0)
        return room > 0

    async def archive(self, names: Sequence[str], into: Path, exclude: Sequence[str], most: int) -> bool:
        """Says whether all fitted."""
        async with self._gathered(names, exclude, most) as (stream, whole):
            cleaning = asyncio.to_thread(archives.clean, stream, into, names, exclude=exclude, most=most)
            return await finished(cleaning) and whole

    async def fingerprints(self, names: Sequence[str], most: int) -> dict[str, object]:
        async with self._gathered(names, (), most) as (stream, _):
            prints = ((member.name, fingerprint(member, tar)) for member, tar in listed(stream))
            return await finished(asyncio.to_thread(dict, prints))

    @asynccontextmanager
    async def _gathered(
        self, names: Sequence[str], exclude: Sequence[str], most: int
    ) -> AsyncIterator[tuple[IO[bytes], bool]]:
        """One tar whose names start at the root, and whether it is whole."""
        tops, excluded = set(filter(self.own, topmost(names))), exclusion(exclude)

        def wanted(name: str) -> bool:
            return bool(name) and self.own(name) and not excluded(name) and not tops.isdisjoint([name, *parents(name)])

        with tempfile.TemporaryFile() as gathered:
            yield gathered, await self.gather(gathered, fewer(tops), (), most, wanted)

    async def _fetch(self, name: str, into: IO[bytes], most: int) -> int:
        size, container = 0, self.container
        if "\0" in name:
            return 0
        url = f"{container.url}/archive"
        async with container.api.answer("GET", url, seconds=calls.COPY_SECONDS, path=f"/{name}") as answer:
            while answer.ok and size < most and (chunk := await answer.content.read(CHUNK)):
                size += into.write(chunk)
        if not answer.ok:
            await container.state()
        return size

    async def _put(self, members: Callable[[], Iterable[Member]], owner: Ids | None) -> None:
        kinds: dict[str, bool] = {}

        def pack(stream: IO[bytes], some: Iterable[Member]) -> None:
            with tarfile.open(fileobj=stream, mode="w", encoding="utf-8") as tar:
                for member, content in some:
                    member.uid, member.gid = owner or (member.uid, member.gid)
                    kinds[member.name] = member.isdir()
                    tar.addfile(member, content)
            stream.flush()

        async def send(stream: IO[bytes]) -> str | None:
            url = f"{self.container.url}/archive"
            return await self.container.api.upload(url, stream, path="/", noOverwriteDirNonDir="1")

        with tempfile.TemporaryFile() as stream, tempfile.TemporaryFile() as folders:
            try:
                await finished(asyncio.to_thread(pack, stream, members()))
            except (OSError, ValueError, tarfile.TarError) as error:
                raise SandboxError(f"Files could not be put into the box: {error}") from error
            above = sorted({parent for name in kinds for parent in parents(name)} - {"", *kinds})
            # The engine would make them as root.
            if owner not in (None, ROOT) and (missing := [name for name in above if not await self.look(name)]):
                pack(folders, (made_member(name, None, 0o755) for name in missing))
                await send(folders)
            if await send(stream):
                # A command may have left a file where a folder belongs, or the reverse.
                wrong = [name for name in above if not await self.look(f"{name}/.")]
                wrong += [n for n, folder in kinds.items() if await self.look(n) == ("other" if folder else "folder")]
                await self.remove(wrong)
                if why := await send(stream):
                    raise SandboxError(f"Files could not be put into the box: {why}")


def fewer(names: Iterable[str]) -> list[str]:
    """Paths that hold all of those, and few enough for a call each: a folder stands in for its many entries."""
    tops = topmost(names)
    while (excess := len(tops) - ONE_BY_ONE) > 0:
        counts, lifted = Counter(map(posixpath.dirname, tops)), []
        for folder, count in counts.most_common():
            if folder and count > 1 and excess > 0:
                lifted.append(folder)
                excess -= count - 1
        deepest = max(name.count("/") for name in tops)
        tops = topmost([*tops, *(lifted or (posixpath.dirname(n) for n in tops if n.count("/") == deepest))])
    return tops


def made_member(name: str, content: bytes | None, folder_mode: int = 0o777) -> Member:
    member = tarfile.TarInfo(name)
    member.mtime = time.time()
    if content is None:
        member.type, member.mode = tarfile.DIRTYPE, folder_mode
        return member, None
    member.size = len(content)
    return member, io.BytesIO(content)


def listed(stream: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, tarfile.TarFile]]:
    """Yield a tar's members, up to the point where it is cut off or damaged."""
    stream.seek(0)
    with suppress(tarfile.TarError), tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            yield member, tar


def fingerprint(member: tarfile.TarInfo, tar: tarfile.TarFile) -> object:
    content = tar.extractfile(member) if member.isreg() else None
    digest = content and hashlib.file_digest(content, "sha256").digest()  # type: ignore[call-overload]
    return member.type, member.mode, member.linkname, digest


def _renamed(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    """The engine's names start at the last part of the path that it was asked for."""
    member.name = archives.name_of(f"{folder}/{member.name}")
    member.pax_headers = {key: value for key, value in member.pax_headers.items() if "xattr" in key}
    if member.islnk():
        member.linkname = archives.name_of(f"{folder}/{member.linkname}")
    return member


def _rebase(raw: IO[bytes], folder: str, wanted: Callable[[str], bool], into: tarfile.TarFile) -> None:
    size = raw.tell()
    for member, tar in listed(raw):
        if wanted(_renamed(member, folder).name) and member.offset_data + member.size <= size:
            into.addfile(member, tar.extractfile(member) if member.isreg() else None)
            into.members.clear()  # type: ignore[attr-defined]
