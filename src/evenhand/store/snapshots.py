"""The archives that agents left, in a run's snapshots/ folder, each named by its content."""

import gzip
import hashlib
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evenhand.records.errors import StoreError
from evenhand.records.problem import Snapshot


class Snapshots:
    def __init__(self, run: Path) -> None:
        self.folder = run.absolute() / "snapshots"

    def paths(self, snapshot: Snapshot) -> list[Path]:
        """Raises StoreError for one that is gone, which would otherwise read as the agent's failure."""
        paths = [self.folder / Path(name).name for name in snapshot.archives]
        if missing := [path for path in paths if not path.is_file()]:
            raise StoreError(f"The snapshot {missing[0]} is missing.")
        return paths

    @contextmanager
    def draft(self) -> Iterator[Path]:
        path = self.folder / f".{secrets.token_hex(8)}.draft"
        try:
            self.folder.mkdir(exist_ok=True)
            yield path
        except OSError as error:
            raise StoreError(f"A snapshot could not be written in {self.folder}: {error.strerror}.") from error
        finally:
            path.unlink(missing_ok=True)

    def keep(self, tar: Path) -> str:
        with tar.open("rb") as plain, self.draft() as packed:
            name = f"{hashlib.file_digest(plain, 'sha256').hexdigest()[:32]}.tar.gz"
            plain.seek(0)
            with packed.open("wb") as file, gzip.GzipFile("", "wb", 1, file, mtime=0) as writer:
                shutil.copyfileobj(plain, writer)
            packed.replace(self.folder / name)
        return name
