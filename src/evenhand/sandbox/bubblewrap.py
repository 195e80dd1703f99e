"""Isolation by Linux namespaces: no network, no view of the host's files or processes, and no root.

If Evenhand runs as root, the sandbox runs as nobody. Mounting files that only root may read then needs Linux 5.12 and
a file system with ID-mapped mounts. Before Linux 5.14, the limit on processes may be reached too soon.
"""

import asyncio
import itertools
import math
import os
import shutil
import sys
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO

import orjson
import psutil

from evenhand.records.box import Access, Box, Environment
from evenhand.records.errors import SandboxError
from evenhand.records.sandbox import Limits, Ran
from evenhand.sandbox import tunnel
from evenhand.sandbox.boxes import lacking, laid_out, open_box
from evenhand.sandbox.supervisor import MAX_OPEN_FILES, MB, Supervisor, checked, last_line, library_path, python_version
from evenhand.sandbox.trees import MARK, PATIENCE, alive
from evenhand.sandbox.view import NOBODY, OURS, PATH, SYSTEM_PATH, View, masks

_INSTALL = "Install bubblewrap 0.8 or later (`apt install bubblewrap`, `dnf install bubblewrap`)."
_NAMESPACES = (
    "It needs user namespaces, which a default container forbids, as does Ubuntu 24.04 unless an AppArmor profile "
    "allows them to bwrap."
)
_WORK = "/tmp/work"
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--hostname", "sandbox"),
    # Without a session of its own, code inside could signal bwrap through their process group.
    *("--die-with-parent", "--new-session"),
)
_FOR_SERVER = (
    *("--as-pid-1", "--uid", "1000", "--gid", "1000", "--chdir", "/"),
    # To measure any command. And no process may trace or slow down one that has a capability which it lacks.
    *("--cap-add", "CAP_SYS_PTRACE"),
)
_SERVER = f"import sys; sys.path.append('{OURS}'); from inside.first import main; main()"


class Bubblewrap:
    name = "bubblewrap"
    isolated = True
    images = False

    def __init__(self) -> None:
        self._supervisor = Supervisor()
        self._toolchain: dict[str, str] = {}
        self._start: list[str] = []
        self._python = _pythons()[0]
        self._turns = itertools.count()

    async def preflight(self) -> dict[str, str]:
        self._toolchain = self._toolchain or await self._probe()
        return dict(self._toolchain)

    async def run(
        self, command: Sequence[str], limits: Limits, *, files: Mapping[str, bytes] | None = None, stdin: bytes = b""
    ) -> Ran:
        self._start = self._start or _launcher()
        try:
            with ExitStack() as stack:
                status = _in_memory(b"", stack)
                given = {name: _in_memory(content, stack).fileno() for name, content in checked(files).items()}
                ran = await self._supervisor.run(
                    [
                        *self._start,
                        *_ISOLATION,
                        *("--json-status-fd", str(status.fileno())),
                        *_mounts(self._python, limits, given),
                        *("--", *_prlimit(limits), *command),
                    ],
                    limits,
                    env={"PATH": f"{OURS}:{SYSTEM_PATH}", "HOME": _WORK},
                    stdin=stdin,
                    pass_fds=[status.fileno(), *given.values()],
                    contained=True,
                )
                status.seek(0)
                # A kill may cut the last line short.
                report = {k: v for line in status if line.endswith(b"\n") for k, v in orjson.loads(line).items()}
        except OSError as error:
            raise SandboxError(f"bubblewrap could not be started: {error}") from error
        if "child-pid" in report:
            await _gone(report["child-pid"])
        # bwrap reports an exit only for a command that it did start, and on a file that nothing inside holds.
        if "exit-code" not in report and not ran.exceeded:
            raise SandboxError(f"bubblewrap failed: {last_line(ran.stderr) or f'exit status {ran.exit_status}'}")
        return ran

    def lacks(self, environment: Environment) -> str | None:
        return lacking(environment, {"PATH": PATH})

    async def prepare(self, environment: Environment) -> str:
        return ""

    @asynccontextmanager
    async def open(self, environment: Environment, access: Access) -> AsyncIterator[Box]:
        await self.preflight()
        layout = await laid_out(environment, access, {"PATH": PATH})
        async with AsyncExitStack() as stack:
            with ExitStack() as files:
                fds: list[int] = []

                def hold(content: bytes) -> int:
                    fds.append(_in_memory(content, files).fileno())
                    return fds[-1]

                try:
                    view = View(environment, access, self._python, hold)
                except OSError as error:
                    raise SandboxError(f"bubblewrap could not be started: {error}") from error
                # In a file, since any command can read the first process's arguments.
                options = hold(b"".join(os.fsencode(each) + b"\0" for each in view.arguments))
                python = [str(self._python), "-I", "-S", "-B", "-X", "utf8", "-c", _SERVER]
                opening = open_box(
                    [*view.staging(), *self._start, *_ISOLATION, *_FOR_SERVER, "--args", str(options), "--", *python],
                    environment,
                    layout,
                    env={"PATH": PATH},
                    server_env={"PATH": SYSTEM_PATH, MARK: self._supervisor.mark, **library_path()},
                    mark="box",
                    fixed=view.fixed,
                    pass_fds=fds,
                    cpus=self._cpus(environment.cpus),
                )
                box = await stack.enter_async_context(opening)
            if access.relay_url:
                box.relay_url = await stack.enter_async_context(
                    tunnel.from_listener(await box.listen(), access.relay_url)
                )
            yield box

    def _cpus(self, wanted: float | None) -> list[int]:
        """Taken in turn, so that boxes spread over the machine."""
        usable = sorted(os.sched_getaffinity(0))
        count = min(math.ceil(wanted or len(usable)), len(usable))
        return [usable[next(self._turns) % len(usable)] for _ in range(count)]

    async def aclose(self) -> None:
        self._supervisor.close()

    async def _probe(self) -> dict[str, str]:
        self._start, errors = _launcher(), []
        for self._python in _pythons():
            try:
                return {"python": await python_version(self), "bubblewrap": await self._version()}
            except SandboxError as error:
                errors.append(str(error))
        raise SandboxError(f"{errors[0].rstrip('.')}. {_advice(errors[0])}".strip())

    async def _version(self) -> str:
        limits = Limits(seconds=60, memory_mb=512, processes=8, disk_mb=8)
        ran = await self._supervisor.run([*self._start, "--version"], limits, env={}, stdin=b"")
        return last_line(ran.stdout).removeprefix("bubblewrap ")


def _launcher() -> list[str]:
    if sys.platform != "linux":
        raise SandboxError("bubblewrap runs only on Linux.")
    if not (bwrap := shutil.which("bwrap")):
        raise SandboxError(f"bwrap was not found. {_INSTALL}")
    if not shutil.which("prlimit", path=SYSTEM_PATH):
        raise SandboxError("prlimit was not found. Install util-linux.")
    if os.geteuid():
        return [bwrap]
    # As root, the limit on processes is ignored and parts of /proc/sys stay writable.
    if not (setpriv := shutil.which("setpriv", path=SYSTEM_PATH)):
        raise SandboxError("setpriv was not found, and root needs it to start bwrap as nobody. Install util-linux.")
    return [setpriv, f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", bwrap]


def _pythons() -> list[Path]:
    """List the Pythons in the order to try them. Root's own is often in a home that nobody else can read."""
    own, system = Path(sys.executable).resolve(), shutil.which("python3", path=SYSTEM_PATH)
    found = [own, Path(system).resolve()] if system else [own]
    return list(dict.fromkeys(found if os.geteuid() else reversed(found)))


def _advice(error: str) -> str:
    if "Unknown option" in error:
        return _INSTALL
    if "setpriv: failed to execute" in error:
        return "Root starts bwrap as nobody, so install it where every user can run it."
    if "python" in error:
        return "Install a Python that every user can run (`apt install python3`)."
    return _NAMESPACES if any(word in error for word in ("namespace", "not permitted", "Permission denied")) else ""


def _mounts(python: Path, limits: Limits, files: Mapping[str, int]) -> Iterator[str]:
    for path in map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")):
        if path.is_symlink():
            yield from ("--symlink", str(path.readlink()), str(path))
        elif path.exists():
            yield from ("--ro-bind", str(path), str(path), *masks(path, str(path)))
    yield from ("--proc", "/proc", "--dev", "/dev", "--size", str(MB), "--tmpfs", "/dev/shm")
    yield from ("--size", str(limits.disk_mb * MB), "--tmpfs", "/tmp", "--dir", _WORK, "--chdir", _WORK)
    if not python.is_relative_to("/usr"):
        # Not its whole prefix, which may be a home.
        for path in (python, *(Path(sys.base_prefix).resolve() / name for name in ("lib", "lib64"))):
            yield from ("--ro-bind-try", str(path), str(path), *masks(path, str(path)))
    yield from ("--symlink", str(python), f"{OURS}/python3")
    for name, fd in files.items():
        yield from ("--file", str(fd), f"{_WORK}/{name}")
    # Both are in memory, and would take any amount.
    yield from ("--remount-ro", "/dev", "--remount-ro", "/")


def _prlimit(limits: Limits) -> list[str]:
    """Set inside, where the kernel counts only this sandbox's processes. One of them is bwrap's own."""
    sizes = [f"--as={limits.memory_mb * MB}", f"--fsize={limits.disk_mb * MB}", "--core=0"]
    return ["prlimit", f"--nproc={limits.processes + 1}", f"--nofile={MAX_OPEN_FILES}", *sizes, "--"]


def _in_memory(content: bytes, stack: ExitStack) -> IO[bytes]:
    file = stack.enter_context(os.fdopen(os.memfd_create("evenhand"), "w+b"))
    file.write(content)
    file.seek(0)
    return file


async def _gone(first: int) -> None:
    """bwrap ends before the sandbox's first process does, and that one only after all the others."""
    with suppress(psutil.Error):
        process, deadline = psutil.Process(first), time.monotonic() + PATIENCE
        while alive(process) and time.monotonic() < deadline:
            await asyncio.sleep(0.001)
