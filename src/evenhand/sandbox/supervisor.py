"""What the sandboxes share: starting a command apart from Evenhand, watching it, and ending all that it started."""

import asyncio
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import IO

import psutil

from evenhand.records.clock import awake
from evenhand.records.errors import InputError, SandboxError
from evenhand.records.sandbox import Limit, Limits, Ran, Sandbox
from evenhand.sandbox.disk_space import require_disk_space
from evenhand.sandbox.trees import MARK, ProcessTree, remove

MB = 2**20
MAX_OUTPUT = MB
MAX_OPEN_FILES = 256
_TICK = 0.1

Watch = Callable[[Sequence[psutil.Process]], Limit | None]
"""A sandbox's own look at a command's processes, for limits that the kernel does not hold there."""


class Supervisor:
    def __init__(self) -> None:
        self.mark = secrets.token_hex(8)
        self.folder = Path(tempfile.gettempdir()) / f"evenhand-{self.mark}"
        """Not made here. Once `start` has been called, it is removed however Evenhand ends."""
        self._sessions: set[int] = set()
        self._cleaner: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if self._cleaner is None:
            self._cleaner = subprocess.Popen(
                [sys.executable, "-S", "-P", "-m", "evenhand.sandbox.cleanup", self.mark, self.folder],
                env=own_modules(),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
            assert self._cleaner.stdin
            os.set_blocking(self._cleaner.stdin.fileno(), False)

    def close(self) -> None:
        if self._cleaner:
            ProcessTree(self.mark, self._sessions).end()
            remove(self.folder)
            with self._cleaner:
                self._cleaner.kill()
            self._cleaner = None

    async def run(
        self,
        command: Sequence[str],
        limits: Limits,
        *,
        env: Mapping[str, str],
        stdin: bytes,
        cwd: Path = Path("/"),
        pass_fds: Sequence[int] = (),
        watch: Watch = lambda _: None,
        contained: bool = False,
    ) -> Ran:
        """Run a command within its limits.

        `contained` says that when the command exits, the kernel ends all that it started.
        """
        self.start()
        mark, older = f"{self.mark}-{secrets.token_hex(8)}", set(psutil.pids())
        with ExitStack() as stack:
            stdout, stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            for file in (stdout, stderr):
                # They have no name, so this only lets a command run by another user open /dev/stdout.
                os.fchmod(file.fileno(), 0o622)
            process = await asyncio.create_subprocess_exec(
                *command,
                # A fixed hash seed, so that the order of a set cannot change a verdict.
                env={"LANG": "C.UTF-8", "PYTHONUTF8": "1", "PYTHONHASHSEED": "0", **env, MARK: mark},
                stdin=await _feed(stdin, stack),
                stdout=stdout,
                stderr=stderr,
                cwd=cwd,
                pass_fds=pass_fds,
                # Out of the terminal's reach: Ctrl-C would read as the answer's failure.
                start_new_session=True,
            )
            self._sessions.add(process.pid)
            self._tell(f"+{process.pid}")
            tree, ended = ProcessTree(mark, {process.pid}, older), asyncio.create_task(process.wait())
            try:
                exceeded = await _watch(ended, tree, limits, watch)
            finally:
                if not (contained and ended.done() and ended.result() == 0):
                    tree.end()
                self._sessions.discard(process.pid)
                self._tell(f"-{process.pid}")
                status = await asyncio.shield(ended)
            require_disk_space()
            if any(os.fstat(file.fileno()).st_size >= limits.disk_mb * MB for file in (stdout, stderr)):
                exceeded = "disk"
            return Ran(status if status >= 0 else 128 - status, _start_of(stdout), _start_of(stderr), exceeded)

    def _tell(self, line: str) -> None:
        if self._cleaner and self._cleaner.stdin:
            # Unisolated code can kill the cleaner, and must not turn its failure into the sandbox's by that.
            with suppress(BrokenPipeError):
                self._cleaner.stdin.write(f"{line}\n".encode())


def checked(files: Mapping[str, bytes] | None) -> Mapping[str, bytes]:
    for name in files or ():
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
            raise InputError(f"A file for the sandbox needs a name inside its work folder, which {name!r} is not.")
    return files or {}


async def python_version(sandbox: Sandbox) -> str:
    """Found by running it there, with the modules that grading needs."""
    limits = Limits(seconds=60, memory_mb=512, processes=8, disk_mb=8)
    ran = await sandbox.run(["python3", "-S", "-c", "import ctypes, sys; print(sys.version.split()[0])"], limits)
    if ran.exit_status:
        raise SandboxError(f"python3 does not run there: {last_line(ran.stderr) or f'exit status {ran.exit_status}'}")
    return last_line(ran.stdout)


def last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]


def library_path() -> dict[str, str]:
    """Return the host's library path, without which some builds of Python do not start."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH") if name in os.environ}


def own_modules() -> dict[str, str]:
    """The variables with which a bare interpreter finds Evenhand and psutil, however they were installed."""
    homes = [str(Path(__file__).parents[2]), str(Path(psutil.__file__).parents[1])]
    return {"PATH": os.defpath, "PYTHONPATH": os.pathsep.join(homes), **library_path()}


async def _feed(data: bytes, stack: ExitStack) -> int:
    """A pipe that yields the data. Nothing waits for it to be read."""
    reading, writing = os.pipe()
    stack.callback(os.close, reading)
    pipe, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, os.fdopen(writing, "wb", 0))
    pipe.write(data)
    pipe.close()
    stack.callback(lambda: pipe.abort() if pipe.get_write_buffer_size() else None)
    return reading


async def _watch(ended: asyncio.Task[int], tree: ProcessTree, limits: Limits, watch: Watch) -> Limit | None:
    deadline = awake() + limits.seconds
    while True:
        # Read before the wait: if Evenhand was held up past the deadline, an ended command still gets to say so.
        left = deadline - awake()
        await asyncio.wait([ended], timeout=min(max(left, _TICK / 5), _TICK))
        if ended.done():
            return watch(())
        if left <= 0:
            return "time"
        members = tree.members()
        if sum(map(_memory, members)) > limits.memory_mb * MB:
            return "memory"
        if exceeded := watch(members):
            return exceeded


def _memory(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def _start_of(file: IO[bytes]) -> bytes:
    return os.pread(file.fileno(), MAX_OUTPUT, 0)
