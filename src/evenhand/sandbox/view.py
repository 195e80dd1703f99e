"""What a bubblewrap box sees of the host, as bwrap's arguments."""

import marshal
import os
import stat
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from evenhand.records.box import Access, Environment, Mount
from evenhand.records.errors import SandboxError
from evenhand.sandbox import inside
from evenhand.sandbox.layout import HOME, SYSTEM
from evenhand.sandbox.supervisor import MB

OURS = "/run/evenhand"
NOBODY = 65534
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
PATH = f"{OURS}/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PACKAGE = Path(__file__).resolve().parents[1]
"""It holds the tests and solutions of the tasks that come with it."""
_TOOLS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_SETTINGS = (
    *("alternatives", "ld.so.cache", "os-release", "protocols", "services", "mime.types", "fonts", "java*"),
    *("maven/m2.conf", "maven/logging"),
)
"""What the host's tools need of /etc. None of it holds secrets."""
_ETC = {
    "passwd": f"root:x:0:0::/root:/bin/sh\nagent:x:1000:1000:agent:{HOME}:/bin/bash\nnobody:x:65534:65534::/:/bin/sh\n",
    "group": "root:x:0:\nagent:x:1000:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 ip6-localhost\n",
    "hostname": "sandbox\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}
_UNCHECKED_PYC = MAGIC_NUMBER + struct.pack("<IQ", 1, 0)
"""The header of bytecode that is used without a look at its source (PEP 552)."""
_SYS_ADMIN = 1 << 21
_STAGE = "/sys"
"""A folder that every Linux has, that bwrap does not need, and that no mount comes from."""
# prlimit64 and keyctl, for x86-64, x32, x86, ARM64, ARM and RISC-V.
_CALLS = (
    *((0xC000003E, 302, 250), (0xC000003E, 2**30 + 302, 2**30 + 250), (0x40000003, 340, 288)),
    *((0xC00000B7, 261, 219), (0x40000028, 369, 311), (0xC00000F3, 261, 219)),
)


class View:
    def __init__(self, environment: Environment, access: Access, python: Path, hold: Callable[[bytes], int]) -> None:
        """`hold` puts bytes into a file that bwrap will inherit."""
        self._hold, self._staged = hold, list[str]()
        self._hidden = {path.resolve() for path in access.hidden}
        # The interpreter's whole prefix may be a home.
        own = [python, *(Path(sys.base_prefix).resolve() / name for name in ("lib", "lib64"))]
        own = [] if python.is_relative_to("/usr") else [path for path in own if path.exists()]
        mounts = sorted([*(Mount(path, str(path)) for path in own), *access.mounts], key=lambda mount: mount.inside)
        self.fixed = [*SYSTEM, *(mount.inside for mount in mounts)]
        self.arguments = [
            *("--size", str(environment.disk_mb * MB), "--tmpfs", "/", "--proc", "/proc", "--dev", "/dev"),
            *("--size", str(environment.memory_mb * MB // 4), "--tmpfs", "/dev/shm"),
            *self._system(),
            *self._ours(python),
            *(argument for mount in mounts for argument in self._mount(mount)),
            # They are in memory, and would take any amount.
            *("--remount-ro", "/dev", "--remount-ro", "/etc", "--remount-ro", OURS),
            *("--seccomp", str(hold(_filter()))),
        ]

    def staging(self) -> list[str]:
        """Return the prefix for a command that drops root, so that it can still reach the mounts. Only it sees them."""
        if not self._staged:
            return []
        script = str(Path(inside.__file__).with_name("stage.py"))
        return [sys.executable, "-I", "-S", script, _STAGE, str(NOBODY), *self._staged, "--"]

    def _system(self) -> Iterator[str]:
        for path in map(Path, _TOOLS):
            if path.is_symlink():
                yield from ("--symlink", str(path.readlink()), str(path))
            elif path.exists():
                yield from ("--ro-bind", str(path), str(path), *masks(path, str(path), self._hidden))
        yield from ("--tmpfs", "/etc")
        for path in sorted(path for pattern in _SETTINGS for path in Path("/etc").glob(pattern)):
            yield from ("--ro-bind-try", str(path), str(path))
        for name, text in _ETC.items():
            yield from ("--file", str(self._hold(text.encode())), f"/etc/{name}")

    def _ours(self, python: Path) -> Iterator[str]:
        yield from ("--tmpfs", OURS)
        for name in ("python3", "python"):
            yield from ("--symlink", str(python), f"{OURS}/bin/{name}")
        for path, content in _server_files().items():
            yield from ("--file", str(self._hold(content)), path)

    def _mount(self, mount: Mount) -> Iterator[str]:
        host = reached = mount.host.resolve()
        if not host.exists():
            raise SandboxError(f"{mount.host} cannot be mounted in the box, because it does not exist.")
        if hidden := self._hidden.intersection(host.parents):
            raise SandboxError(f"{host} cannot be mounted: it lies in {min(hidden)}, which the box must not see.")
        if staged := _can_stage():
            reached = Path(_STAGE, str(len(self._staged)))
            self._staged.append(str(host))
        elif not os.geteuid() and not host.stat().st_mode & stat.S_IROTH:
            raise SandboxError(f"Root runs a box as nobody, who cannot read {host}.")
        yield from ("--ro-bind", str(reached), mount.inside, *masks(host, mount.inside, self._hidden, staged=staged))


@cache
def _server_files() -> dict[str, bytes]:
    """The box server, with its bytecode, or each box would compile it. A Python of another version ignores it."""
    files = {}
    for name in ("__init__", "files", "first", "server"):
        path = f"{OURS}/inside/{name}.py"
        files[path] = Path(inside.__file__).with_name(f"{name}.py").read_bytes()
        code = marshal.dumps(compile(files[path], path, "exec", dont_inherit=True, optimize=0))
        files[f"{OURS}/inside/__pycache__/{name}.{sys.implementation.cache_tag}.pyc"] = _UNCHECKED_PYC + code
    return files


def _can_stage() -> bool:
    """Root in a container may not mount."""
    capabilities = Path("/proc/self/status").read_bytes().partition(b"\nCapEff:")[2].split()[0]
    return not os.geteuid() and bool(int(capabilities, 16) & _SYS_ADMIN)


def masks(host: Path, inside: str, hidden: Iterable[Path] = (), *, staged: bool = False) -> Iterator[str]:
    """Yield the arguments that follow a mount, to cover the hidden paths and Evenhand's own package in it."""
    shown = {path for path in (_PACKAGE, *hidden) if path.is_relative_to(host) and path.exists()}
    for path in sorted(shown):
        between = [parent for parent in path.parents if parent.is_relative_to(host)]
        # Where the user `nobody` cannot pass, there is nothing to cover, and bwrap would fail to.
        locked = not (os.geteuid() or staged) and not all(parent.stat().st_mode & stat.S_IXOTH for parent in between)
        if shown.isdisjoint(between) and not locked:
            place = str(inside / path.relative_to(host))
            yield from ("--tmpfs", place, "--remount-ro", place) if path.is_dir() else ("--ro-bind", os.devnull, place)


def _filter() -> bytes:
    """A seccomp program. A command could end the box server by lowering its limits, or read the user's key rings."""
    load, equals, give = 0x20, 0x15, 0x06
    allow, refuse = (give, 0, 0, 0x7FFF0000), (give, 0, 0, 0x50001)
    program: list[tuple[int, int, int, int]] = []
    for architecture, prlimit, keyctl in _CALLS:
        # Allowed for the caller itself (the first argument is 0), or to read only (the third is).
        judge = [(load, 0, 0, 16), (equals, 5, 0, 0), (load, 0, 0, 32), (equals, 0, 2, 0), (load, 0, 0, 36)]
        judge += [(equals, 1, 0, 0), refuse, allow]
        calls = [(load, 0, 0, 0), (equals, 0, 1, keyctl), refuse, (equals, 0, len(judge), prlimit), *judge]
        program += [(load, 0, 0, 4), (equals, 0, len(calls), architecture), *calls]
    return b"".join(struct.pack("HBBI", *step) for step in (*program, allow))
