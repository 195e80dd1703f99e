"""A link to each run that was made with this home, so that the server finds it wherever it lies."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from evenhand.store.home import home


def links() -> Path:
    return home() / "seen"


def id_of(folder: Path) -> str:
    return hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:12]


def note(folder: Path) -> None:
    # A run needs no home folder.
    with suppress(OSError):
        links().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        links().mkdir(exist_ok=True)
        (links() / id_of(folder)).symlink_to(folder.resolve(), target_is_directory=True)
