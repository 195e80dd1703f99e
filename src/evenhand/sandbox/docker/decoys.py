"""Finding out which of an agent's suspect files a verifier opens by itself, and not through the agent's code.

The verifier is run on a copy in which the agent's code does nothing, and each suspect file is blank or as the image
has it. The times of access then show what it opened. No code of the agent's has run that could hide that.
"""

import io
import posixpath
import re
import stat
import tarfile
from collections.abc import Iterable
from copy import copy

from evenhand.records.errors import SandboxError
from evenhand.sandbox.archives import name_of
from evenhand.sandbox.boxes import Member
from evenhand.sandbox.docker import scripts
from evenhand.sandbox.docker.container import CHORE_SECONDS
from evenhand.sandbox.docker.files import Files
from evenhand.sandbox.docker.places import METADATA, place_of
from evenhand.sandbox.inside.files import parents

AGENTS_CODE, LINK_TO_CODE = "", "/"
"""What is watched besides suspect places. Such a link may pass data off as code, so that the verifier stops early."""
_SCRIPT, _TIMES, _INTERPRETER, _MOST = "tests/test.sh", ".evenhand-times", ".evenhand-stop", 2**28
_STOPS = dict.fromkeys((".py", ".rb", ".js", ".cjs", ".mjs"), b"exit(0);\n") | {".sh": b"exit 0\n"}
"""With success where that can be, so that the verifier goes on."""
_LINE = re.compile(r"(\d+) ([\da-f]+) (/.*)")


def decoy(member: tarfile.TarInfo, code: bytes | None = None) -> Member:
    """A blank in place of that file. A script keeps its `code`, for tests that read it, behind a line that stops."""
    if not (member.isreg() or member.islnk()):
        return member, None
    stop = _STOPS.get(posixpath.splitext(member.name)[1])
    if code and stop:
        content = stop + code
    elif code and code.startswith((b"#!", b"\x7fELF")):
        # It may be data, in which that line is a comment.
        content = f"#!/{_INTERPRETER} ".encode() + (code if code.startswith(b"#!") else b"\n")
    else:
        content = b"\n"
    blank = copy(member)
    blank.type, blank.size, blank.linkname = tarfile.REGTYPE, len(content), ""
    return blank, io.BytesIO(content)


def interpreter() -> Member:
    """The program that decoys name in their first line. It is read only if one of them is really run."""
    member, content = tarfile.TarInfo(_INTERPRETER), b"#!/bin/sh\n"
    member.mode, member.size = 0o755, len(content)
    return member, io.BytesIO(content)


class Watch:
    def __init__(self, files: Files) -> None:
        self._files = files
        self.places: dict[str, str] = {_SCRIPT: _SCRIPT, _INTERPRETER: AGENTS_CODE}
        """Of the files and folders that are watched."""
        self.unseen: set[str] = set()
        """The places that cannot be watched, and so count as opened."""
        self._before: set[str] = set()

    async def blind(self, volumes: Iterable[str]) -> set[str]:
        """Those that cannot be watched. Unlike the container's own files, a volume has the host's `noatime`."""
        mounts = [line.split() for line in await self._files.container.shell("cat /proc/self/mounts")]
        records = {name_of(at.replace(r"\040", " ")): "relatime" in options for _, at, _, options, *_ in mounts}
        return {name for name in volumes if not records.get(name, bool(records))}

    async def start(self) -> None:
        await self._run(scripts.UNREAD)
        self._before = set(await self._files.differences())

    async def opened(self) -> tuple[set[str], bool]:
        """The places that were opened, replaced or removed since the start, and whether the agent's code was."""
        await self._run(scripts.READ)
        text = (await self._files.read(_TIMES, _MOST) or b"").decode(errors="surrogateescape")
        there, read = set[str](), set[str]()
        for found in filter(None, map(_LINE.fullmatch, text.split("\n"))):
            there.add(name := name_of(found[3]))
            if found[1] != "1" and not stat.S_ISDIR(int(found[2], 16)):
                read.update((name, *parents(name)))
        if _SCRIPT not in read:
            raise SandboxError("The engine's file system does not record when a file is read.")
        places = {place for name, place in self.places.items() if name in read}
        ran_agents_code = AGENTS_CODE in places and LINK_TO_CODE not in places
        places |= {place for name, place in self.places.items() if name not in there} | self.unseen
        places |= _installed(set(await self._files.differences()) - self._before)
        return places - {_SCRIPT, AGENTS_CODE, LINK_TO_CODE}, ran_agents_code

    async def _run(self, script: str) -> None:
        names = b"\0".join(f"/{name}".encode(errors="surrogateescape") for name in self.places)
        command = ["sh", "-c", script, "sh", f"/{_TIMES}"]
        ran = await self._files.container.exec(command, seconds=CHORE_SECONDS, cwd="/", user="root", stdin=names)
        if not ran or ran.exceeded:
            raise SandboxError("The files that the verifier opens could not be watched.")


def _installed(written: Iterable[str]) -> set[str]:
    """The metadata that would have kept the verifier from installing its own Python packages."""
    own = {name.removesuffix("/pyvenv.cfg") for name in written if name.endswith("/pyvenv.cfg")}
    shared = (name for name in written if name.endswith("-info") and own.isdisjoint(parents(name)))
    return {place.path for place in map(place_of, shared) if place.kind == METADATA}
