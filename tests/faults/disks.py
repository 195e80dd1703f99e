"""A real small disk: a tmpfs in a mount namespace of the test's own, which commands are run inside."""

import asyncio
import os
import shutil
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.real_parts import require
from tests.runs import finish

_PIPES = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
_NOT_ROOT = bool(os.geteuid())


@dataclass
class Disk:
    path: Path
    """As commands see it."""
    pid: int

    @property
    def outside(self):
        return Path(f"/proc/{self.pid}/root{self.path}")

    def fill(self):
        with suppress(OSError), (self.outside / "filler").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(2**16))

    def make_room(self):
        (self.outside / "filler").unlink()

    async def start(self, *args, **env):
        entering = ["nsenter", f"--target={self.pid}", "--mount", *(["--user", "--preserve-credentials"] * _NOT_ROOT)]
        command = [*entering, sys.executable, "-m", "evenhand", *map(str, args)]
        return await asyncio.create_subprocess_exec(*command, env=os.environ | env, **_PIPES)

    async def evenhand(self, *args, **env):
        return await finish(await self.start(*args, **env))


@asynccontextmanager
async def small_disk(path, megabytes):
    require(shutil.which("bwrap") and shutil.which("nsenter"), "bubblewrap or nsenter is missing")
    path.mkdir()
    mounts = ["--bind", "/", "/", "--dev-bind", "/dev", "/dev", "--size", str(megabytes * 2**20), "--tmpfs", path]
    holder = await asyncio.create_subprocess_exec("bwrap", *mounts, "sh", "-c", "echo $$; read end", **_PIPES)
    try:
        pid = await holder.stdout.readline()
        require(pid, "bubblewrap cannot make a mount namespace here")
        yield Disk(path, int(pid))
    finally:
        await holder.communicate(b"\n")
