"""A sandbox that limits and cleans up, but does not isolate. It needs only a POSIX system."""

import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from evenhand.records.errors import SandboxError
from evenhand.records.sandbox import Limit, Limits, Ran
from evenhand.sandbox.supervisor import MAX_OPEN_FILES, MB, Supervisor, checked, library_path, python_version
from evenhand.sandbox.trees import remove

_BLOCK = 512
# macOS refuses a limit on address space. There the supervisor's watch alone holds memory.
_LIMITED = 'ulimit -c 0; ulimit -f {blocks}; ulimit -n {files}; ulimit -v {kb} 2>/dev/null; exec "$@"'


class Local:
    name = "local"
    isolated = False

    def __init__(self) -> None:
        self._supervisor = Supervisor()
        self._toolchain: dict[str, str] = {}

    async def preflight(self) -> dict[str, str]:
        self._toolchain = self._toolchain or {"python": await python_version(self)}
        return dict(self._toolchain)

    async def run(
        self, command: Sequence[str], limits: Limits, *, files: Mapping[str, bytes] | None = None, stdin: bytes = b""
    ) -> Ran:
        script = _LIMITED.format(blocks=limits.disk_mb * MB // _BLOCK, files=MAX_OPEN_FILES, kb=limits.memory_mb * 1024)
        try:
            self._supervisor.start()
            self._supervisor.folder.mkdir(mode=0o700, exist_ok=True)
            folder = Path(tempfile.mkdtemp(dir=self._supervisor.folder))
            try:
                work = _furnish(folder, checked(files))
                path = f"{folder}/bin:/usr/local/bin:/usr/bin:/bin"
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
            raise SandboxError(f"The local sandbox could not start a command: {error}") from error

    async def aclose(self) -> None:
        self._supervisor.close()


def _furnish(folder: Path, files: Mapping[str, bytes]) -> Path:
    work = folder / "work"
    work.mkdir()
    (folder / "bin").mkdir()
    (folder / "bin" / "python3").symlink_to(Path(sys.executable).resolve())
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
