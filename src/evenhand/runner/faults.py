"""Handles the machine's faults during a session: a full disk, a dead sandbox, a lost snapshot."""

import errno
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from evenhand.records.errors import LostSnapshotError, SandboxError
from evenhand.records.outcome import Cause, Event, Outcome
from evenhand.records.sandbox import Sandbox
from evenhand.records.unit import Try
from evenhand.records.words import sentence
from evenhand.runner.unit import classify
from evenhand.store.snapshots import Snapshots

RESERVE = 8 * 2**20
_MACHINES = (Cause.SANDBOX, Cause.CHECK, Cause.INTERNAL)
_NO_ROOM = tuple(os.strerror(number).lower() for number in (errno.ENOSPC, errno.EDQUOT))


class DiskReserve:
    """Holds some of the run's disk, and frees it when that fills, so that the calls in flight can still be recorded."""

    def __init__(self, folder: Path) -> None:
        self._file = None
        with suppress(OSError):
            # It has no name, so it is gone however the process ends.
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
            self._file.write(bytes(min(RESERVE, shutil.disk_usage(folder).free // 2)))

    def release(self) -> None:
        if self._file:
            self._file.close()


def disk_failed(why: str) -> Event:
    return Event(Cause.DISK, f"{sentence(why)} Resume once the disk has room.")


async def outage(tried: Try, sandbox: Sandbox | None) -> Event | None:
    """Return a reason to stop the run, if the fault that ended this try would end later units too."""
    if tried.outcome is not Outcome.INFRASTRUCTURE or tried.cause not in _MACHINES:
        return None
    if any(words in tried.detail.lower() for words in _NO_ROOM):
        return disk_failed(tried.detail.removeprefix("StoreError: "))
    try:
        if sandbox:
            await sandbox.preflight()
    except SandboxError as error:
        return Event(Cause.SANDBOX, f"{sentence(str(error))} Resume once it works again.")
    return None


def as_gradable(tried: Try, snapshots: Snapshots) -> Try:
    """Return the try, written off if one of its snapshots is lost. A repair leaves scored tries that have none."""
    try:
        snapshots.paths(tried.archives)
    except LostSnapshotError as lost:
        return written_off(tried, str(lost))
    return written_off(tried, "Its snapshot was lost.") if tried.outcome.scored and not tried.snapshot else tried


def written_off(tried: Try, why: str) -> Try:
    """Mark a try as ungradable because its snapshot is gone. An agent's error needs no snapshot, and stays a miss."""
    outcome, cause, detail = classify((*tried.events, Event(Cause.DAMAGE, why)), ())
    return tried.without_snapshots().model_copy(update={"outcome": outcome, "cause": cause, "detail": detail})
