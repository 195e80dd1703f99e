"""A sandbox that limits and cleans up, but does not isolate. It needs only a POSIX system."""

import asyncio
import os
import secrets
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from evenhand.records.box import Access, Box, Environment, Mount
from evenhand.records.errors import SandboxError
from evenhand.records.sandbox import Limit, Limits, Ran
from evenhand.sandbox.archives import name_of
from evenhand.sandbox.boxes import finished, lacking, laid_out, open_box
from evenhand.sandbox.supervisor import (
    MAX_OPEN_FILES,
    MB,
    Supervisor,
    checked,
    library_path,
    own_modules,
    python_version,
)
from evenhand.sandbox.trees import MARK, ProcessTree, remove

_BLOCK = 512
_PATH = "/usr/local/bin:/usr/bin:/bin"
_ROOT = "a root folder of its own, since its scripts use absolute paths"
# macOS refuses a limit on address space. There the supervisor's watch alone holds memory.
_LIMITED = 'ulimit -c 0; ulimit -f {blocks}; ulimit -n {files}; ulimit -v {kb} 2>/dev/null; exec "$@"'


class Local:
    name = "local"
    isolated = False
    images = False

    def __init__(self) -> None:
        self._supervisor = Supervisor()
        self._toolchain: dict[str, str] = {}
        self._scratch = self._supervisor.folder.parent

    async def preflight(self) -> dict[str, str]:
        self._toolchain = self._toolchain or {"python": await python_version(self)}
        return dict(self._toolchain)

    async def run(
        self, command: Sequence[str], limits: Limits, *, files: Mapping[str, bytes] | None = None, stdin: bytes = b""
    ) -> Ran:
        script = _LIMITED.format(blocks=limits.disk_mb * MB // _BLOCK, files=MAX_OPEN_FILES, kb=limits.memory_mb * 1024)
        try:
            folder = self._new_folder()
            try:
                work = _furnish(folder, checked(files))
                path = f"{folder}/bin:{_PATH}"
                return await self._supervisor.run(
                    ["/bin/sh", "-c", script, "sh", *command],
                    limits,
                    env={"PATH": path, "HOME": str(work), "TMPDIR": str(work), **library_path()},
                    stdin=stdin,
                    cwd=work,
                    watch=lambda members: _exceeded(members, work, limits),
                )
            finally:
                remove(folder)
        except OSError as error:
            raise SandboxError(f"The local sandbox could not start a command in {self._scratch}: {error}") from error

    def lacks(self, environment: Environment) -> str | None:
        return lacking(environment, {"PATH": _PATH}) or (None if environment.portable else _ROOT)

    async def prepare(self, environment: Environment) -> str:
        return ""

    @asynccontextmanager
    async def open(self, environment: Environment, access: Access) -> AsyncIterator[Box]:
        if not environment.portable:
            raise SandboxError(f"{environment.name} needs {_ROOT}, which the local sandbox cannot give.")
        try:
            folder = self._new_folder().resolve()
        except OSError as error:
            raise SandboxError(f"The local sandbox could not make a box in {self._scratch}: {error}") from error
        root, mark = folder / "root", f"{self._supervisor.mark}-{secrets.token_hex(8)}"
        env = {"PATH": f"{folder}/bin:{_PATH}", "EVENHAND_ROOT": str(root), "TMPDIR": f"{root}/tmp", **library_path()}
        try:
            layout = await laid_out(environment, access, {"PATH": env["PATH"]})
            _link(root, access.mounts)
            async with open_box(
                [sys.executable, "-S", "-P", "-X", "utf8", "-m", "evenhand.sandbox.local_server"],
                environment,
                layout,
                env=env,
                server_env={**own_modules(), MARK: mark},
                mark=mark,
                root=str(root),
                fixed=[mount.inside for mount in access.mounts],
            ) as box:
                box.relay_url = access.relay_url
                yield box
        finally:
            await finished(asyncio.to_thread(_clear, mark, folder))

    async def aclose(self) -> None:
        self._supervisor.close()

    def _new_folder(self) -> Path:
        self._supervisor.start()
        self._supervisor.folder.mkdir(mode=0o700, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=self._supervisor.folder))
        (folder / "bin").mkdir()
        for name in ("python3", "python"):
            (folder / "bin" / name).symlink_to(Path(sys.executable).resolve())
        return folder


def _link(root: Path, mounts: Sequence[Mount]) -> None:
    root.mkdir()
    for mount in sorted(mounts, key=lambda mount: mount.inside):
        link, host = root / name_of(mount.inside), mount.host.resolve()
        if not host.exists():
            raise SandboxError(f"{mount.host} cannot be mounted in the box, because it does not exist.")
        if link.resolve() != host:
            if not link.resolve().is_relative_to(root):
                raise SandboxError(f"The local sandbox cannot mount {mount.inside} inside another mount.")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(host)


def _clear(mark: str, folder: Path) -> None:
    # The box server has ended all, unless a command ended the box server.
    ProcessTree(mark).end()
    remove(folder)


def _furnish(folder: Path, files: Mapping[str, bytes]) -> Path:
    work = folder / "work"
    work.mkdir()
    for name, content in files.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_bytes(content)
    return work


def _exceeded(members: Sequence[psutil.Process], work: Path, limits: Limits) -> Limit | None:
    """The kernel counts processes by user, and a folder's size not at all, so both are watched."""
    if len(members) > limits.processes:
        return "processes"
    room, folders = limits.disk_mb * MB, [str(work)]
    while folders and room > 0:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                # Empty files count too, which also bounds this walk.
                room -= max(entry.stat(follow_symlinks=False).st_size, _BLOCK)
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
    return None if room > 0 else "disk"
