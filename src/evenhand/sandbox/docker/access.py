"""What a box is given of the host: read-only mounts, and perhaps the engine itself."""

import asyncio
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from evenhand.records.box import Access
from evenhand.records.errors import SandboxError
from evenhand.sandbox.docker.api import Api
from evenhand.sandbox.docker.volumes import Volumes, opened, walk

_PACKAGE = Path(__file__).parents[2]
PLUGINS, CLI, SOCKET = "/usr/local/lib/docker/cli-plugins", "/usr/local/lib/docker/docker", "/var/run/docker.sock"


class Bind(NamedTuple):
    source: str
    target: str
    kind: str = "bind"
    """Or `volume`, whose name is the source."""


@dataclass
class ContainerAccess:
    binds: list[Bind] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


class Mounter:
    def __init__(self, api: Api, folder: Path) -> None:
        self._engine, self._folder, self._volumes = api.engine, folder, Volumes(api)
        self._readable: dict[Path, Path] = {}
        self._looking = asyncio.Lock()
        # Where Evenhand is in a container itself, the one folder that the engine has at the same path.
        self._shared = Path(os.environ.get("EVENHAND_SHARED_DIR") or "/").resolve()
        (folder / "empty").mkdir(mode=0o755)
        (folder / "blank").touch(mode=0o644)

    async def grants(self, access: Access, box: str, image: str) -> ContainerAccess:
        grants = ContainerAccess()
        hidden = [path.resolve() for path in (*access.hidden, _PACKAGE) if path.exists()]
        for mount in access.mounts:
            host = mount.host.resolve()
            if around := [path for path in access.hidden if path.resolve() in host.parents]:
                raise SandboxError(f"{host} cannot be mounted: it lies in {around[0]}, which the box must not see.")
            # Covers and copies lie in our own folder.
            needed = [self._folder / "blank", *([host] if host.is_relative_to(self._shared) else [])]
            if host.is_dir() and not await self._volumes.engine_has(needed, image):
                grants.binds.append(Bind(await self._volumes.holding(host, hidden, image), mount.inside, "volume"))
                continue
            await self._source(host, hidden)
            grants.binds += self._masked(host, PurePosixPath(mount.inside), hidden)
        if access.docker:
            await self._docker(grants, box)
        return grants

    async def _source(self, host: Path, hidden: Sequence[Path] = ()) -> str:
        async with self._looking:
            if host not in self._readable:
                try:
                    self._readable[host] = await asyncio.to_thread(self._for_all, host, hidden)
                except OSError as error:
                    raise SandboxError(f"Cannot mount {host}: {error}") from error
        return str(self._readable[host])

    def _masked(self, host: Path, inside: PurePosixPath, hidden: Sequence[Path]) -> Iterator[Bind]:
        below = {path for path in hidden if path.is_relative_to(host)}
        if host not in below:
            yield Bind(str(self._readable[host]), str(inside))
        for path in sorted(below):
            if below.isdisjoint(path.parents) and (self._readable[host] / path.relative_to(host)).exists():
                cover = self._folder / ("empty" if path.is_dir() else "blank")
                yield Bind(str(cover), str(inside / path.relative_to(host)))

    def _for_all(self, host: Path, hidden: Sequence[Path]) -> Path:
        """The folder itself if the engine has it and every user may read all of it, and else such a copy."""
        modes = (path.lstat().st_mode for path in walk(host, hidden))
        if host.is_relative_to(self._shared) and all(opened(mode) == mode for mode in modes):
            return host
        copy = Path(tempfile.mkdtemp(dir=self._folder), "copy")
        for path in walk(host, hidden):
            target, mode = copy / path.relative_to(host), path.lstat().st_mode
            if stat.S_ISLNK(mode):
                target.symlink_to(path.readlink())
            elif stat.S_ISDIR(mode):
                target.mkdir()
                target.chmod(0o755)
            elif stat.S_ISREG(mode):
                # With its time, by which Python trusts a compiled file.
                Path(shutil.copy2(path, target)).chmod(opened(mode) & 0o755)
        return copy

    async def _docker(self, grants: ContainerAccess, box: str) -> None:
        address = await self._engine.address()
        socket, plugins = Path(address.removeprefix("unix://")), (await self._engine.facts()).plugins
        # Elsewhere the engine is in a virtual machine, where our own programs would not run.
        if sys.platform == "linux" and address.startswith("unix://"):
            programs = {f"{PLUGINS}/docker-{name}": plugins[name] for name in ("compose", "buildx") if name in plugins}
            programs[CLI] = self._engine.program
            grants.binds += [Bind(await self._source(Path(one).resolve()), inside) for inside, one in programs.items()]
            grants.binds.append(Bind(str(socket.resolve()), SOCKET))
            grants.groups += ["0", str(socket.stat().st_gid)]
        else:
            grants.binds.append(Bind(SOCKET, SOCKET))
            grants.groups.append("0")
        grants.groups = sorted(set(grants.groups))
        grants.env["COMPOSE_PROJECT_NAME"] = f"{box}-agent"
