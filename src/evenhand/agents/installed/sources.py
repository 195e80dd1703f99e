"""The files of a user's own that make up an agent."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from evenhand.records.base import digest
from evenhand.records.errors import InputError
from evenhand.store.builds import CachedBuild, built
from evenhand.store.folder import DATABASE

MAX_FILES, MAX_BYTES = 100_000, 2**30
# Secrets, history, and what tools leave behind.
NEVER = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", "cluster.pem", ".git", ".hg", ".DS_Store"),
    *("node_modules", "__pycache__", "*.egg-info", ".*_cache", ".*.swp", "*~"),
)
# A virtual environment, a task with its tests and solution, and a run.
MARKS = ("pyvenv.cfg", "task.toml", DATABASE)


@dataclass(frozen=True)
class Sources:
    root: Path
    files: tuple[Path, ...]
    hash: str

    @classmethod
    def of(cls, root: Path, start: Path, exclude: Sequence[str] = ()) -> Self:
        """The file or folder `start`, by its path from `root`."""
        files, size = [], 0
        try:
            for file in _walk(root, start, exclude) if start.is_dir() else [start]:
                files.append(file)
                size += file.stat().st_size
                if len(files) > MAX_FILES or size > MAX_BYTES:
                    raise InputError(
                        f"{start} holds over {MAX_FILES:,} files or {MAX_BYTES >> 30} GiB. "
                        "Give the agent a folder of its own, or list what it does not need under exclude."
                    )
            return cls(root, tuple(files), _hash(root, files))
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}, a part of the agent: {error.strerror}.") from error

    @classmethod
    def at(cls, root: Path, files: Sequence[Path]) -> Self:
        return cls(root, tuple(files), _hash(root, files))

    def copy(self, into: Path) -> None:
        into.mkdir(exist_ok=True)
        copies = [into / file.relative_to(self.root) for file in self.files]
        for file, copy in zip(self.files, copies, strict=True):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
            copy.chmod(0o755 if _runs(file) else 0o644)
        if _hash(into, copies) != self.hash:
            raise InputError(f"The agent's files in {self.root} changed while it was being built. Run it again.")

    def refuse_holding(self, *secrets: str | Path | None) -> None:
        for secret in filter(None, secrets):
            path = Path(os.path.realpath(os.path.expanduser(secret)))  # noqa: PTH111 (it never raises)
            if path in self.files or (path != self.root and any(path in file.parents for file in self.files)):
                raise InputError(
                    f"The agent's files include {path}, so it could read the answers. Move that out of "
                    "the agent's folder, or list it under exclude in its agent.toml."
                )


def matches(relative: Path, patterns: Sequence[str]) -> bool:
    """Whether a pattern fits a file's name, its path or a folder above it."""
    names = (relative.name, *map(str, (relative, *relative.parents[:-1])))
    return any(fnmatchcase(name, one.removeprefix("./").rstrip("/")) for one in patterns for name in names)


def with_folder(base: CachedBuild, sources: Sources) -> CachedBuild:
    """Another build, which shares the files of `base`."""

    def make(build: Path) -> str:
        for part in filter(Path.is_dir, base.folder.iterdir()):
            shutil.copytree(part, build / part.name, symlinks=True, copy_function=_link)
        sources.copy(build / "folder")
        return digest([base.hash, sources.hash])

    return built([base.hash, sources.hash], make)


def _link(file: str, copy: str) -> None:
    try:
        os.link(file, copy)
    except OSError:
        shutil.copy2(file, copy)


def file_hash(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _hash(root: Path, files: Sequence[Path]) -> str:
    return digest([[ascii(str(file.relative_to(root))), file_hash(file), _runs(file)] for file in sorted(files)])


def _runs(file: Path) -> bool:
    return bool(file.stat().st_mode & 0o100)


def _walk(root: Path, folder: Path, exclude: Sequence[str]) -> Iterator[Path]:
    patterns = [*NEVER, *(pattern.removeprefix("./").strip("/") for pattern in exclude)]
    waiting = [folder]
    while waiting:
        for path in waiting.pop().iterdir():
            if any(fnmatchcase(name, one) for one in patterns for name in (path.name, str(path.relative_to(root)))):
                continue
            if path.is_dir() and any((path / mark).exists() for mark in MARKS):
                continue
            if path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(folder.resolve())):
                raise InputError(
                    f"{path} is a link that does not lead to one of the agent's own files. "
                    "Put a copy in its place, or list it under exclude."
                )
            if path.is_dir():
                waiting.append(path)
            elif path.is_file():
                yield path
