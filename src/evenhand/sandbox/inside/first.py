"""The box server as the first process of a bubblewrap box, where /proc shows that box alone."""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import sys
import time
import warnings
from contextlib import suppress

from .files import Files
from .server import MARK, BoxServer, ProcessControl, settings

_SET_DUMPABLE, _CAP_AMBIENT, _CLEAR_ALL = 4, 47, 4
_REMOVE = 0
_SPARE = 64
"""Processes that the kernel allows beyond the limit: the box server's threads count, and passing it must be seen."""
_INODE = 4096
_PATIENCE = 10
_libc = ctypes.CDLL(None)


class NamespaceProcesses(ProcessControl):
    def __init__(self, processes: int, cpus: list[int]) -> None:
        self._processes, self._cpus = processes, cpus
        self._shared: dict[int, int] = {}
        self._shared_at = 0

    def confine(self) -> None:
        hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        most = min(self._processes + _SPARE, hard if hard > 0 else sys.maxsize)
        resource.setrlimit(resource.RLIMIT_NPROC, (most, most))
        with suppress(OSError):
            os.sched_setaffinity(0, self._cpus)
        # If the machine runs out of memory between two looks, the kernel takes a command first.
        _libc.prctl(_SET_DUMPABLE, 1, 0, 0, 0)
        with suppress(OSError), open("/proc/self/oom_score_adj", "wb") as file:
            file.write(b"1000")

    def end(self, mark: str, session: int) -> None:
        found: set[int] = set()
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            size, pids = len(found), _pids()
            for pid in pids - found:
                stat = _text(f"/proc/{pid}/stat").rpartition(b")")[2].split()
                related = stat and (int(stat[3]) == session or int(stat[1]) in found)
                if related or f"{MARK}={mark}".encode() in _text(f"/proc/{pid}/environ"):
                    found.add(pid)
                    # Stopped, it cannot fork, and its children keep their parent until they are found.
                    _signal(pid, signal.SIGSTOP)
            if len(found) == size:
                break
        for pid in found:
            _signal(pid, signal.SIGKILL)
        while found & _pids() and time.monotonic() < deadline:
            time.sleep(0.001)

    def end_all(self) -> None:
        # All at one stroke, which forking cannot outrun.
        _signal(-1, signal.SIGKILL)
        dying, deadline = _pids(), time.monotonic() + _PATIENCE
        while (dying := dying & _pids()) and time.monotonic() < deadline:
            time.sleep(0.001)

    def hold(self, memory: int, processes: int) -> tuple[str | None, int]:
        pids = _pids()
        states = {pid: _state(pid) for pid in pids} if len(pids) <= processes else {}
        if max(len(pids), sum(state.get(b"Threads", 1) for state in states.values())) > processes:
            self.end_all()
            return "processes", 0
        own = {pid: _bytes(state, b"RssAnon", b"VmSwap", b"VmPTE") for pid, state in states.items()}
        mapped = {pid: _bytes(state, b"RssShmem") for pid, state in states.items()}
        held, segments = self._held(pids), _segments()

        def used() -> int:
            return sum(own.values()) + max(sum(mapped.values()), sum(held.values()) + sum(segments.values()))

        # Forks share their pages. Counting those once is slow, so it is done only when it decides.
        for pid in sorted(pids, key=lambda pid: -own[pid] - mapped[pid]):
            if used() <= memory:
                break
            if b"Pss_Anon" in (shares := _numbers(f"/proc/{pid}/smaps_rollup")):
                own[pid] = _bytes(shares, b"Pss_Anon", b"SwapPss") + _bytes(states[pid], b"VmPTE")
                mapped[pid] = _bytes(shares, b"Pss_Shmem")
            elif not _state(pid).get(b"RssAnon"):
                own[pid] = mapped[pid] = 0
        if used() <= memory:
            return None, used()
        for pid in sorted(pids, key=lambda pid: -own[pid] - mapped[pid] - held.get(pid, 0)):
            _signal(pid, signal.SIGKILL)
            own[pid] = mapped[pid] = held[pid] = 0
            if used() <= memory:
                break
        if sum(segments.values()) > memory // 2:
            for segment in segments:
                _libc.shmctl(segment, _REMOVE, None)
        return "memory", memory

    def disk(self, files: Files) -> int:
        root, shared = os.statvfs("/"), os.statvfs("/dev/shm")
        inodes = sum(each.f_files - each.f_ffree for each in (root, shared))
        # The kernel bounds the bytes, but not the number of files, each of which takes memory.
        return max((root.f_blocks - root.f_bfree) * root.f_frsize, inodes * _INODE)

    def _held(self, pids: set[int]) -> dict[int, int]:
        """Return what each process holds in memory files. It looks only when the machine's shared memory changes."""
        now = _numbers("/proc/meminfo").get(b"Shmem", 0)
        if abs(now - self._shared_at) > 4096:
            self._shared_at, self._shared, seen = now, {}, set()
            for pid in pids:
                with suppress(OSError):
                    for fd in os.listdir(f"/proc/{pid}/fd"):
                        with suppress(OSError):
                            path = f"/proc/{pid}/fd/{fd}"
                            if os.readlink(path).startswith("/memfd:") and (file := os.stat(path)).st_ino not in seen:
                                seen.add(file.st_ino)
                                self._shared[pid] = self._shared.get(pid, 0) + file.st_blocks * 512
        return {pid: size for pid, size in self._shared.items() if pid in pids}


def _pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()} - {1}


def _signal(pid: int, number: int) -> None:
    with suppress(OSError):
        os.kill(pid, number)


def _text(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _numbers(path: str) -> dict[bytes, int]:
    rows = (line.split() for line in _text(path).split(b"\n"))
    return {row[0][:-1]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def _state(pid: int) -> dict[bytes, int]:
    state = _numbers(f"/proc/{pid}/status")
    # Once its first thread has ended, only the others show its memory.
    if b"RssAnon" not in state and state.get(b"Threads", 1) > 1:
        with suppress(OSError):
            return _numbers(f"/proc/{pid}/task/{os.listdir(f'/proc/{pid}/task')[-1]}/status")
    return state


def _bytes(numbers: dict[bytes, int], *names: bytes) -> int:
    return 1024 * sum(numbers.get(name, 0) for name in names)


def _segments() -> dict[int, int]:
    """System V's shared memory, which outlives the process that made it."""
    rows = [line.split() for line in _text("/proc/sysvipc/shm").splitlines()[1:]]
    return {int(row[1]): int(row[-2]) + int(row[-1]) for row in rows}


def main() -> None:
    assert os.getpid() == 1
    _libc.prctl(_SET_DUMPABLE, 0, 0, 0, 0)
    # The box server keeps its capabilities, and no command inherits them.
    assert _libc.prctl(_CAP_AMBIENT, _CLEAR_ALL, 0, 0, 0) == 0
    given = settings()
    warnings.simplefilter("ignore")
    # From here on, a command could put a module of its own in a library's place.
    sys.path.clear()
    sys.meta_path.clear()
    try:
        BoxServer(NamespaceProcesses(given["processes"], given["cpus"]), given).serve()
    except BaseException as error:
        os.write(2, f"{error!r}\n".encode())
    os._exit(0)
