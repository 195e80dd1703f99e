"""A copy of a box, for a verifier: a new container on the untouched image, which is then given the agent's changes.

Only what the engine reports as changed, and `ChangeClassifier` lets through, gets there. So a change that was hidden is
lost, and never slips in.
"""

import asyncio
import posixpath
import re
import tarfile
import tempfile
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, starmap
from typing import IO, Any

from evenhand.records.errors import SandboxError
from evenhand.sandbox.archives import name_of
from evenhand.sandbox.boxes import Member, finished
from evenhand.sandbox.copying import Change, CopySpec, Suspicion
from evenhand.sandbox.docker.container import Container
from evenhand.sandbox.docker.files import ONE_BY_ONE, Files, Ids, fewer, listed, made_member
from evenhand.sandbox.docker.packages import PATH_FILE, Packages, installed
from evenhand.sandbox.docker.profiles import PROFILE
from evenhand.sandbox.docker.scripts import KEEP_ALIVE
from evenhand.sandbox.docker.tools import ChangeClassifier, Tools, place_of
from evenhand.sandbox.inside.files import parents, topmost

_LIMITS = ("Memory", "MemorySwap", "NanoCpus", "PidsLimit", "Ulimits", "ShmSize")
_RIGHTS = ("CapDrop", "SecurityOpt", "GroupAdd", "Init")
_CACHE = "__pycache__"
"""Python trusts a compiled file there more than its source."""
_READ = 2**22

Forward = Callable[[Sequence[str]], Awaitable[dict[str, str]]]
"""For each of those files that is a socket, gives a path in the copy that leads to it."""


async def start_beside(copy: Container, original: Any, *, joined: bool, volumes: Sequence[str] = ()) -> Files:
    """With the original's limits, user and variables. `original` is as the engine describes it.

    If `joined`, the two share their ports. Otherwise the copy has its own, on the same networks. It gets an empty
    volume at each of `volumes`.
    """
    shared = [mount for mount in original["Mounts"] if mount["Type"] == "bind" or not mount["RW"]]
    host = {name: original["HostConfig"].get(name) for name in (*_LIMITS, *_RIGHTS)}
    config = {name: original["Config"][name] for name in ("User", "Env")}
    networks = ["none"]
    if not joined:
        networks = [*(original["NetworkSettings"]["Networks"] or networks)]
        host |= {name: original["HostConfig"].get(name) for name in ("Dns", "ExtraHosts")}
        config["Hostname"] = original["Config"]["Hostname"]
    elif original["State"]["Running"]:
        networks = [f"container:{original['Id']}"]
    host["NetworkMode"] = networks[0]
    host["Mounts"] = [
        {"Type": m["Type"], "Source": m.get("Name") or m["Source"], "Target": m["Destination"], "ReadOnly": not m["RW"]}
        for m in shared
    ]
    await copy.create(KEEP_ALIVE, host, Volumes={path: {} for path in volumes}, **config)
    for network in networks[1:]:
        await copy.api.call("POST", f"/networks/{network}/connect", {"Container": copy.name})
    await copy.start()
    return Files(copy, [*map(name_of, (*volumes, *(mount["Destination"] for mount in shared)))])


class ChangeCopier:
    """Carries one box's changes to its copy."""

    def __init__(self, source: Files, target: Files, tools: Tools, how: CopySpec, changes: Mapping[str, str]) -> None:
        self._source, self._target, self._tools, self._how, self._changes = source, target, tools, how, changes
        self._without = {*map(name_of, how.without)}
        # The engine calls a folder changed for whatever has happened below it.
        self._above = {posixpath.dirname(name) for name in changes}
        self._volumes: list[str] = []
        self._profiles: dict[str, bytes] = {}
        """The start-up scripts that were only added to, as the image has them."""
        self.withheld: dict[str, Change] = {}
        """The agent's changes that the copy did not get."""

    async def carry(
        self, volumes: Sequence[str], made: Sequence[str], most: int, owner: Ids, forward: Forward | None
    ) -> None:
        """Volumes and the work folder go whole: the engine misses a change that keeps a file's size and date.

        `made` are the folders that every box is given, which stay folders. One that is among `without` is left empty.
        `owner` gets the tests.
        """
        tools, above = self._tools, self._above
        self._volumes = [name for name in map(name_of, volumes) if self._allowed(name)]
        whole = {*self._volumes, *([] if tools.workdir in tools.ways else [tools.workdir])}
        changes = {name: kind for name, kind in self._changes.items() if self._allowed(name) and name not in made}
        stale = [name for name in made if name in self._without and await self._target.look(name)]
        deleted = [name for name, kind in changes.items() if kind == "D"]
        ends = [name for name, kind in changes.items() if kind == "A" or (kind == "C" and name not in above)]
        # The engine garbles a name that is not UTF-8, so that one is found in its folder.
        ends = [name.partition("\ufffd")[0].rpartition("/")[0] if "\ufffd" in name else name for name in ends]
        sources = fewer([*ends, *whole])
        bare = [n for n in sources if changes.get(n) == "C" and n not in above | whole and await self._is_folder(n)]
        # For their modes and owners. Where there are very many, those of the system's folders are left as they were.
        ways = {parent for name in (*sources, *deleted) for parent in parents(name)} - {""}
        ways = {way for way in ways if way in changes and {*sources}.isdisjoint([way, *parents(way)])}
        folders = sorted(ways, key=lambda name: (name.startswith(("usr/", "var/lib/")), name))[:ONE_BY_ONE]
        with tempfile.TemporaryFile() as raw, tempfile.TemporaryFile() as tar:
            if not await self._source.gather(raw, sorted({*sources} - {*bare}), sorted([*folders, *bare]), most):
                raise SandboxError("The agent's changes are too large to copy.")
            packages = await finished(asyncio.to_thread(installed, raw, self._changes, self._kind))
            sorter = await self._sorter(packages)
            sifting = asyncio.to_thread(self._sift, sorter, raw, tar, whole, [*filter(self._target.own, made)], ends)
            sockets = [name for name in await finished(sifting) if sorter.rate(name, "A") is Suspicion.WORK]
            links = await forward(sockets[:ONE_BY_ONE]) if sockets and forward else {}
            tests = [await self._target.members(folder, "tests") for folder in self._how.tests]
            more = chain(
                starmap(_link, links.items()),
                self._source_folders(packages),
                self._settings(sorter),
                *(members() for members in tests),
            )
            await finished(asyncio.to_thread(_append, tar, more, owner))
            gone = [name for name in deleted if self._admits(sorter, name, sorter.rate(name, "D"))]
            volumes = [name for name in self._volumes if name not in tools.ways]
            await self._target.rm(topmost([*gone, *volumes, *stale]))
            if why := await self._target.lay_over(tar):
                raise SandboxError(f"The agent's changes could not be copied: {why}")

    async def _sorter(self, packages: Packages) -> ChangeClassifier:
        tools, how, profiles = self._tools, self._how, {}
        installs = any(kind == "A" and place_of(name, tools.workdir) for name, kind in self._changes.items())
        verifiers = await how.installed() if installs and how.installed else ()
        for name in [name for name in self._changes if PROFILE.fullmatch(name)][:ONE_BY_ONE]:
            before, after = await self._target.read(name, _READ) or b"", await self._source.read(name, _READ)
            if after is not None and len(after) < _READ and after.startswith(before):
                self._profiles[name], profiles[name] = before, after[len(before) :]
        return await asyncio.to_thread(ChangeClassifier, tools, self._changes, packages, how, verifiers, profiles)

    def _settings(self, sorter: ChangeClassifier) -> Iterator[Member]:
        """A start-up script that is withheld for its code still gets its plain settings."""
        for name, (settings, _) in sorter.settings.items():
            if settings and name in self.withheld and self.withheld.keys().isdisjoint(parents(name)):
                yield made_member(name, self._profiles[name] + settings)

    def _source_folders(self, packages: Packages) -> Iterator[Member]:
        """`pip install -e` leaves a hook, which is withheld. A plain path finds most such packages as well."""
        hooked = {posixpath.dirname(name) for name in self.withheld if PATH_FILE.fullmatch(name)}
        for metadata, source in packages.editable.items():
            if posixpath.dirname(metadata) in hooked:
                yield made_member(f"{metadata}.pth", f"/{source}\n".encode())

    async def _is_folder(self, name: str) -> bool:
        return await self._source.look(name) == "folder"

    def _allowed(self, name: str) -> bool:
        hidden = _CACHE in name.split("/") or not self._without.isdisjoint([name, *parents(name)])
        return bool(name) and not hidden and self._target.own(name)

    def _kind(self, name: str) -> str | None:
        """None if the engine saw no change. It does not look into volumes, so all that is there counts as added."""
        if self._volumes and any(parent in self._volumes for parent in parents(name)):
            return "A"
        return self._changes.get(re.sub("[\udc80-\udcff]", "\ufffd", name))

    def _admits(self, sorter: ChangeClassifier, name: str, suspicion: Suspicion) -> bool:
        if suspicion <= self._how.up_to:
            return True
        if not (change := sorter.change(name, suspicion)).tools.isdisjoint(self._how.accepted):
            return True
        if self._kind(name) and name not in self._above:
            self.withheld[name] = change
        return False

    def _sift(
        self,
        sorter: ChangeClassifier,
        raw: IO[bytes],
        into: IO[bytes],
        whole: Collection[str],
        made: Sequence[str],
        ends: Iterable[str],
    ) -> list[str]:
        """Returns those of `ends` that the engine left out, as it does a socket."""
        missing = set(ends)
        files: dict[str, tarfile.TarInfo] = {}
        written: set[str] = set()
        closed: set[str] = set()
        """Nothing goes below these: they are withheld, or it would be written through a link."""
        with tarfile.open(fileobj=into, mode="w", encoding="utf-8") as out:
            for name in made:
                out.addfile(made_member(name, None)[0])
            for member, tar in listed(raw):
                name, way, kind = member.name, [*parents(member.name)], self._kind(member.name)
                missing.discard(name)
                if member.isreg():
                    files[name] = member
                if not member.isdir():
                    closed.add(name)
                wanted = kind or any(one in whole for one in (name, *way))
                if not wanted or name in made or not self._allowed(name):
                    continue
                original = files.get(member.linkname) if member.islnk() else member if member.isreg() else None
                suspicion = sorter.rate(name, kind or "C", partial(_start, tar, original), folder=member.isdir())
                if not self._admits(sorter, name, suspicion) or not closed.isdisjoint(way):
                    closed.add(name)
                    continue
                if member.islnk() and member.linkname not in written:
                    if not original:
                        continue
                    member.type, member.size, member.linkname = tarfile.REGTYPE, original.size, ""
                out.addfile(member, tar.extractfile(original) if original and member.isreg() else None)
                out.members.clear()  # type: ignore[attr-defined]
                written.add(name)
        return sorted(name for name in missing if closed.isdisjoint(parents(name)))


def _link(name: str, target: str) -> Member:
    member = tarfile.TarInfo(name)
    member.type, member.linkname = tarfile.SYMTYPE, target
    return member, None


def _append(tar: IO[bytes], members: Iterable[Member], owner: Ids) -> None:
    tar.seek(0)
    try:
        with tarfile.open(fileobj=tar, mode="a", encoding="utf-8") as out:
            for member, content in members:
                member.uid, member.gid = owner
                out.addfile(member, content)
    except (OSError, ValueError, tarfile.TarError) as error:
        raise SandboxError(f"The tests could not be put into the box: {error}") from error


def _start(tar: tarfile.TarFile, file: tarfile.TarInfo | None) -> bytes | None:
    content = file and tar.extractfile(file)
    return content.read(_READ) if content else None
