"""The box server of a local box, whose processes are among all the others of the machine."""

import ctypes
import os
import resource
import sys
import time
from contextlib import suppress

import psutil

from evenhand.sandbox.inside.files import Files
from evenhand.sandbox.inside.server import BoxServer, ProcessControl, settings
from evenhand.sandbox.trees import PATIENCE, ProcessTree, alive

_SET_CHILD_SUBREAPER = 36


class MarkedProcesses(ProcessControl):
    def __init__(self, mark: str, disk: int) -> None:
        self._mark, self._disk = mark, disk
        # Where orphans come to the box server, none can get away.
        self._adopts = sys.platform == "linux" and not ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def confine(self) -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (self._disk, self._disk))

    def end(self, mark: str, session: int) -> None:
        ProcessTree(mark, {session}).end()

    def end_all(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while (members := self._members()) and time.monotonic() < deadline:
            for process in members:
                with suppress(psutil.Error, OSError):
                    # All of a group at one stroke, which forking cannot outrun.
                    if (group := os.getpgid(process.pid)) != os.getpgrp():
                        os.killpg(group, 9)
                    process.kill()
            time.sleep(0.001)

    def hold(self, memory: int, processes: int) -> tuple[str | None, int]:
        members = self._members()
        if len(members) > processes:
            self.end_all()
            return "processes", 0
        sizes = {process: _memory(process) for process in members}
        used = sum(sizes.values())
        while sum(sizes.values()) > memory:
            del sizes[largest := max(sizes, key=sizes.__getitem__)]
            with suppress(psutil.Error):
                largest.kill()
        return "memory" if used > memory else None, used

    def disk(self, files: Files) -> int:
        return files.usage()

    def _members(self) -> list[psutil.Process]:
        marked = [] if self._adopts else ProcessTree(f"{self._mark}-").members()
        return list(filter(alive, {*marked, *psutil.Process().children(recursive=True)}))


def _memory(process: psutil.Process) -> int:
    try:
        found = process.memory_info()
    except psutil.Error:
        return 0
    return int(found.rss - getattr(found, "shared", 0))


if __name__ == "__main__":
    given = settings()
    processes = MarkedProcesses(given["mark"], given["disk"])
    BoxServer(processes, given).serve()
    processes.end_all()
    os._exit(0)
