"""Finding and removing all that a command left: its processes and its folder."""

import os
import shutil
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

MARK = "EVENHAND_SANDBOX"
PATIENCE = 10
"""Seconds to wait for killed processes to go. Only one stuck in the kernel takes longer."""


@dataclass(frozen=True)
class ProcessTree:
    """The processes that carry a mark in their environment or are in one of some sessions, and their descendants."""

    mark: str
    """Matches any value of the variable that starts with it."""
    sessions: Collection[int] = ()
    older: Collection[int] = ()
    """Processes that were there before, and need no look."""

    def members(self) -> list[psutil.Process]:
        found: list[psutil.Process] = []
        others: dict[int, list[psutil.Process]] = defaultdict(list)
        for pid in psutil.pids():
            if pid not in self.older:
                with suppress(psutil.Error, OSError):
                    process = psutil.Process(pid)
                    if alive(process):
                        (found if self._holds(process) else others[process.ppid()]).append(process)
        for process in found:
            found.extend(others.pop(process.pid, ()))
        return found

    def end(self) -> None:
        """Kill until none is left, since one may fork between a look and the kill."""
        deadline = time.monotonic() + PATIENCE
        dying: set[psutil.Process] = set()
        # A dying process has no environment any more, so those once found are remembered.
        while (dying := {*self.members(), *filter(alive, dying)}) and time.monotonic() < deadline:
            for leader in self.sessions:
                # All of a group at one stroke, which forking cannot outrun.
                with suppress(OSError):
                    os.killpg(leader, signal.SIGKILL)
            for process in dying:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.001)

    def _holds(self, process: psutil.Process) -> bool:
        if os.getsid(process.pid) in self.sessions:
            return True
        try:
            return process.environ().get(MARK, "").startswith(self.mark)
        except psutil.AccessDenied:
            return False


def alive(process: psutil.Process) -> bool:
    try:
        # A process whose first thread has ended reads as a zombie while its others run on.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.Error:
        return False


def remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        # The command may have locked its folders, or nested them deeper than Python goes.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            if folder.exists() and not folder.is_symlink():
                subprocess.run([*command, folder], check=False, stderr=subprocess.DEVNULL)
