"""Telling a full disk from a command's own failure."""

import errno
import os
import shutil
import tempfile
from contextlib import suppress

from evenhand.records.errors import OutageError

LEAST = 2**20


def require_disk_space(*others: str) -> None:
    """Raise OutageError if the scratch folder's disk, or that of `others`, is full. Call it before cleaning up."""
    for folder in (tempfile.gettempdir(), *others):
        with suppress(OSError):
            usage = shutil.disk_usage(folder)
            # Some network file systems report no size at all.
            if usage.total and usage.free < LEAST:
                raise OutageError(f"{os.strerror(errno.ENOSPC)}: {folder} has less than {LEAST >> 20} MB free.")
