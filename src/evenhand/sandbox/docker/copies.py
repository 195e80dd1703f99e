"""A copy of a box, for a verifier: a new container on the untouched image, which is then given the agent's changes.

Only what the engine reports as changed, and `ChangeClassifier` lets through, gets there. So a change that was hidden is
lost, and never slips in.
"""

import asyncio
import posixpath
import re
import tarfile
import tempfile
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import chain, starmap
from typing import IO, Any

from evenhand.records.errors import SandboxError
from evenhand.sandbox.archives import name_of
from evenhand.sandbox.boxes import Member, finished
from evenhand.sandbox.copying import Change, CopySpec, Suspicion
from evenhand.sandbox.docker.container import Container
from evenhand.sandbox.docker.decoys import AGENTS_CODE, LINK_TO_CODE, Watch, decoy, interpreter
from evenhand.sandbox.docker.files import NOT_UTF_8, ONE_BY_ONE, Files, Ids, fewer, fingerprint, listed, made_member
from evenhand.sandbox.docker.places import METADATA
from evenhand.sandbox.docker.scripts import KEEP_ALIVE
from evenhand.sandbox.docker.tools import ChangeClassifier, Read, Tools, is_code
from evenhand.sandbox.inside.files import parents, topmost

_LIMITS = ("Memory", "MemorySwap", "NanoCpus", "PidsLimit", "Ulimits", "ShmSize")
_RIGHTS = ("CapDrop", "SecurityOpt", "GroupAdd", "Init")
_CACHE = "__pycache__"
"""Python trusts a compiled file there more than its source."""
_LIBRARY = re.compile(r"(usr/(local/)?)?lib(64)?/(\w+-linux-\w+/)?lib[^/]+\.so[\d.]*")
_READ, _USERS = 2**22, "etc/passwd"

Forward = Callable[[Sequence[str]], Awaitable[dict[str, str]]]
"""For each of those files that is a socket, gives a path in the copy that leads to it."""


async def start_beside(copy: Container, original: Any, *, joined: bool, volumes: Sequence[str] = ()) -> Files:
    """Start a copy with the original's limits, user and variables. `original` is as the engine describes it.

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

    def __init__(
        self,
        source: Files,
        target: Files,
        tools: Tools,
        how: CopySpec,
        changes: Mapping[str, str],
        home: str,
        before: Mapping[str, object],
    ) -> None:
        """`before` has the fingerprints of the volumes' files when the box opened."""
        self._source, self._target, self._tools, self._how, self._before = source, target, tools, how, before
        self._changes = dict(changes)
        """The engine does not see into volumes, so their changes are added once they have been read."""
        self._sorter = ChangeClassifier(tools, self._changes, how, home)
        self._without = {*map(name_of, how.without)}
        # The engine calls a folder changed for whatever has happened below it.
        self._above = {posixpath.dirname(name) for name in changes}
        self._volumes: list[str] = []
        self._blind: set[str] = set()
        """The volumes in which the copy's file system does not record that a file is read."""
        self._harmless: set[str] = set()
        self.suspect: dict[str, Change] = {}
        self.watch = Watch(target)

    async def carry(self, made: Sequence[str], most: int, owner: Ids, forward: Forward | None) -> None:
        """Volumes and the work folder go whole: the engine misses a change that keeps a file's size and date.

        `made` are the folders that every box is given, which stay folders. One that is among `without` is left empty.
        `owner` gets the tests.
        """
        tools, above = self._tools, self._above
        self._volumes = [name for name in map(name_of, self._how.volumes) if self._allowed(name)]
        whole = {*self._volumes, *([] if tools.workdir in tools.ways else [tools.workdir])}
        changes = {name: kind for name, kind in self._changes.items() if self._allowed(name) and name not in made}
        stale = [name for name in made if name in self._without and await self._target.look(name)]
        deleted = [name for name, kind in changes.items() if kind == "D"]
        # The engine garbles a name that is not UTF-8, so that one is found in its folder.
        if garbled := [*{_before_garbling(name) for name in deleted if "\ufffd" in name} - {""}]:
            had, has = [await files.fingerprints(garbled, most) for files in (self._target, self._source)]
            deleted += topmost(filter(self._allowed, had.keys() - has.keys()))
        ends = [name for name, kind in changes.items() if kind == "A" or (kind == "C" and name not in above)]
        ends = [_before_garbling(name) if "\ufffd" in name else name for name in ends]
        sources = fewer([*ends, *whole])
        bare = [n for n in sources if changes.get(n) == "C" and n not in above | whole and await self._is_folder(n)]
        # For their modes and owners. Where there are very many, those of the system's folders are left as they were.
        ways = {parent for name in (*sources, *deleted) for parent in parents(name)} - {""}
        ways = {way for way in ways if way in changes and {*sources}.isdisjoint([way, *parents(way)])}
        folders = sorted(ways, key=lambda name: (name.startswith(("usr/", "var/lib/")), name))[:ONE_BY_ONE]
        self._harmless = {name for name in bare if await self._target.look(name) == "folder"}
        if _USERS in changes and await self._only_gained_users():
            self._harmless.add(_USERS)
        with tempfile.TemporaryFile() as raw, tempfile.TemporaryFile() as tar:
            if not await self._source.gather(raw, sorted({*sources} - {*bare}), sorted([*folders, *bare]), most):
                raise SandboxError("The agent's changes are too large to copy.")
            if self._volumes:
                images = await self._target.fingerprints(self._volumes, most)
                lost, never_had = await finished(asyncio.to_thread(self._compare_volumes, raw, images))
                deleted += lost
                stale += never_had
                self._blind = await self.watch.blind(self._volumes) if self._how.decoys else set()
            sifting = asyncio.to_thread(self._sift, raw, tar, whole, [*filter(self._target.own, made)], ends)
            sockets = await finished(sifting)
            links = await forward(sockets[:ONE_BY_ONE]) if sockets and forward else {}
            tests = [await self._target.members(folder, "tests") for folder in self._how.tests]
            stop = [interpreter()] if self._how.decoys else []
            more = chain(stop, starmap(_link, links.items()), *(members() for members in tests))
            await finished(asyncio.to_thread(_append, tar, more, owner))
            gone = await finished(asyncio.to_thread(self._gone, deleted))
            await self._target.rm(topmost([*gone, *stale]))
            if why := await self._target.lay_over(tar):
                raise SandboxError(f"The agent's changes could not be copied: {why}")
        if self._how.decoys:
            await self.watch.start()

    async def _only_gained_users(self) -> bool:
        """The first line for a user counts, so more lines cannot move the verifier's HOME."""
        before, after = await self._target.read(_USERS, _READ), await self._source.read(_USERS, _READ)
        return bool(before and after and after.startswith(before))

    async def _is_folder(self, name: str) -> bool:
        return await self._source.look(name) == "folder"

    def _allowed(self, name: str) -> bool:
        hidden = _CACHE in name.split("/") or not self._without.isdisjoint([name, *parents(name)])
        return bool(name) and not hidden and self._target.own(name)

    def _kind(self, name: str) -> str | None:
        """Say how a path changed, if it did."""
        return self._changes.get(name) or self._changes.get(NOT_UTF_8.sub("\ufffd", name))

    def _in_volume(self, name: str) -> bool:
        return bool(self._volumes) and any(parent in self._volumes for parent in parents(name))

    def _compare_volumes(self, raw: IO[bytes], images: Collection[str]) -> tuple[list[str], set[str]]:
        """Note what has changed in the volumes, by the very bytes that are to be copied.

        Of `images`, the image's files there, returns those that the agent deleted and those that the box never had.
        """
        absent, changed = {*filter(self._allowed, images)}, dict[str, str]()
        for member, tar in listed(raw):
            if (name := member.name) in self._volumes or self._in_volume(name):
                absent.discard(name)
                if fingerprint(member, tar) != self._before.get(name) or (
                    member.islnk() and member.linkname in changed
                ):
                    changed[name] = "C" if name in images else "A"
                else:
                    self._harmless.add(name)
        deleted = topmost(absent & self._before.keys())
        changed |= dict.fromkeys(deleted, "D")
        above = {parent for name in changed for parent in parents(name)} - {""}
        self._above |= above
        for name in above - self._changes.keys():
            self._changes[name] = "A" if self._in_volume(name) and name not in images else "C"
        self._changes |= changed
        return deleted, absent - self._before.keys()

    def _change(self, name: str, kind: str, read: Read = lambda: None, *, folder: bool = False) -> Change | None:
        if name in self._harmless:
            return None
        # So that a folder is not taken for a link.
        change = self._sorter.change(name, kind, (lambda: b"") if folder else read)
        change = change if change or folder else self._sorter.hides_a_folder(name)
        if change and self._kind(name) and name not in self._above and not self._sorter.is_agents_own(name):
            self.suspect[name] = change
        return change

    def _admits(self, change: Change | None) -> bool:
        return not change or (change.suspicion <= self._how.up_to and change.place not in self._how.refused)

    def _is_watched(self, change: Change | None) -> bool:
        doubtful = change and change.suspicion is Suspicion.DOUBTFUL and change.place not in self._how.refused
        return self._how.decoys and bool(doubtful)

    def _is_stopped(self, name: str, read: Read) -> bool:
        """A repair or upgrade that the task wants is left to run, so that the verifier goes on past its tests of it."""
        return (
            self._how.decoys and is_code(name, read) and (self._kind(name) == "A" or not self._sorter.is_systems(name))
        )

    def _gone(self, deleted: Iterable[str]) -> list[str]:
        changes = {name: self._change(name, "D") for name in deleted}
        self.watch.places |= {
            name: change.place for name, change in changes.items() if change and self._is_watched(change)
        }
        return [name for name, change in changes.items() if self._admits(change)]

    def _decoy(self, member: tarfile.TarInfo, change: Change | None, read: Read) -> Member | None:
        """What stands in for a doubtful file or the agent's code. None where the image's own file does."""
        name, new = member.name, self._kind(member.name) == "A"
        if not change:
            # Any data can be made to start as a program does, so that alone counts only if it is run.
            if is_code(name, lambda: None):
                self.watch.places[name] = AGENTS_CODE
            return decoy(member, read())
        if not self._blind.isdisjoint(parents(name)):
            self.watch.unseen.add(change.place)
            return None
        if new and _LIBRARY.fullmatch(name) and posixpath.basename(name) not in self._tools.shared:
            # It is left out, since the verifier's apt-get runs ldconfig, which opens every library.
            return None
        if self._sorter.place(name).kind == METADATA:
            # It is left out, so that the verifier installs all that it needs. Entry points are loaded unasked.
            if change.place == name or member.issym():
                self.watch.unseen.add(change.place)
            return None
        self.watch.places[name] = change.place
        return decoy(member) if new else None

    def _sift(
        self, raw: IO[bytes], into: IO[bytes], whole: Collection[str], made: Sequence[str], ends: Iterable[str]
    ) -> list[str]:
        """Returns the new ones of `ends` that the engine left out, as it does a socket."""
        missing = {name for name in ends if self._changes.get(name) == "A"}
        files: dict[str, tarfile.TarInfo] = {}
        written: set[str] = set()
        waiting: dict[str, tarfile.TarInfo] = {}
        """Suspect folders, which are made only if something below them is."""
        closed: set[str] = set()
        """Nothing goes below these, as it would be written through a link."""
        with tarfile.open(fileobj=into, mode="w", encoding="utf-8") as out:

            def add(member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
                for folder in reversed([*parents(member.name)]):
                    if folder in waiting:
                        out.addfile(waiting.pop(folder))
                out.addfile(member, content)
                out.members.clear()  # type: ignore[attr-defined]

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
                read = cache(partial(_start, tar, original))
                change = self._change(name, kind or "C", read, folder=member.isdir())
                if name in self._tools.links and not self._admits(change):
                    closed.add(name)
                elif not closed.isdisjoint(way):
                    continue
                elif member.isdir():
                    if self._admits(change) or (self._is_watched(change) and self._sorter.place(name).kind != METADATA):
                        add(member, None)
                    else:
                        waiting[name] = member
                elif kind and (self._is_watched(change) or (not change and self._is_stopped(name, read))):
                    if stand_in := self._decoy(member, change, read):
                        add(*stand_in)
                elif self._admits(change):
                    if member.islnk() and member.linkname not in written:
                        if not original:
                            continue
                        member.type, member.size, member.linkname = tarfile.REGTYPE, original.size, ""
                    add(member, tar.extractfile(original) if original and member.isreg() else None)
                    written.add(name)
                    if kind and member.issym() and _names_code(member.linkname) and not _names_code(name):
                        self.watch.places[name] = LINK_TO_CODE
        # The C library asks nscd where a user's HOME is.
        return sorted(name for name in missing if closed.isdisjoint(parents(name)) and "/nscd/" not in name)


def _before_garbling(name: str) -> str:
    return name.partition("\ufffd")[0].rpartition("/")[0]


def _names_code(name: str) -> bool:
    return is_code(name, lambda: None) or not {"bin", ".bin"}.isdisjoint(name.split("/")[-2:])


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
