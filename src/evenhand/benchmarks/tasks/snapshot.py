"""Carrying what an agent left from its box to a verifier's.

A snapshot is a tar. The agent's files lie under their own paths, artifacts under ARTIFACTS, and INDEX lists both.
"""

import asyncio
import glob
import io
import json
import posixpath
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Literal

from evenhand.benchmarks.tasks.config import Artifact
from evenhand.records.base import Record
from evenhand.records.box import Box
from evenhand.records.errors import SandboxError

INDEX, ARTIFACTS, ALWAYS = ".evenhand/index.json", "/.evenhand/artifacts", "/logs/artifacts"
CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
_CROWD = 200
_TOOLS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
VERIFIERS_OWN = (
    *("/tests", "/logs/verifier"),
    # pytest takes its settings from the folder above the tests.
    *(f"/{name}" for name in ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")),
    *("/tox.ini", "/setup.cfg", "/setup.py", "/pyproject.toml"),
)
_PROTECTED = (
    *VERIFIERS_OWN,
    *("/.evenhand", "/dev", "/proc", "/sys"),
    *(f"{prefix}/{name}" for prefix in ("", "/usr", "/usr/local") for name in _TOOLS),
    *(f"/etc/{name}" for name in ("ld.so.preload", "ld.so.conf", "ld.so.conf.d", "ld.so.cache", "alternatives")),
)
_ABOVE_PROTECTED = {str(parent) for path in _PROTECTED for parent in PurePosixPath(path).parents}
_SYSTEM = (
    *("/usr", "/etc", "/opt", "/boot", "/run", "/solution", "/root/.cache", "/root/.local"),
    *(f"/var/{name}" for name in ("lib", "cache", "log", "run", "lock", "spool", "backups")),
)
LEFT_OUT = (*_PROTECTED, *_SYSTEM)
"""With HOME, where a fresh verifier gets nothing but the work folder and artifacts."""


class StoredArtifact(Record):
    service: str
    source: str
    at: str


class SnapshotIndex(Record):
    format: Literal[1] = 1
    workdir: str
    paths: tuple[str, ...]
    """One of these that the tar lacks was deleted."""
    artifacts: tuple[StoredArtifact, ...]


def is_protected(path: str) -> bool:
    """Whether a path is, is within, or holds something that no snapshot may replace."""
    path = _absolute(path)
    return path in _ABOVE_PROTECTED or _within(path, _PROTECTED)


async def take(
    box: Box, changed: Sequence[str], artifacts: Sequence[Artifact], into: Path, *, sparing: bool = False
) -> None:
    """Archive the agent's work and the task's artifacts.

    `changed` are paths beyond the work folder to keep, unless they are the system's.

    With `sparing`, ALWAYS is read only if they name something there.
    """
    others = [path for path in changed if not _within(path, _SYSTEM) and posixpath.basename(path) not in CACHES]
    # A folder is put back much faster whole than as thousands of separate paths.
    crowded = [folder for folder, count in Counter(map(posixpath.dirname, others)).items() if count > _CROWD]
    others += [folder for folder in crowded if not any(_within(system, [folder]) for system in _SYSTEM)]
    paths = _topmost(path for path in (box.workdir, ALWAYS, *others) if not is_protected(path))
    with tempfile.TemporaryDirectory(prefix=".", dir=into.parent) as scratch:
        empty = sparing and not any(_within(path, [ALWAYS]) or _within(ALWAYS, [path]) for path in changed)
        await box.archive([path for path in paths if not (empty and path == ALWAYS)], into, exclude=CACHES)
        stored, parts = list[StoredArtifact](), []
        for number, artifact in enumerate(artifacts):
            source = at = _absolute(artifact.source, box.workdir)
            if artifact.service != "main" or artifact.exclude or artifact.destination or source not in paths:
                at = _absolute(f"{ARTIFACTS}/{artifact.destination or source}")
                # Two services may have a file at one path.
                if any(_within(at, [other.at]) or _within(other.at, [at]) for other in stored):
                    at = _absolute(f"{ARTIFACTS}-{number + 1}/{artifact.destination or source}")
                part, service = Path(scratch, str(number)), None if artifact.service == "main" else artifact.service
                await box.archive([source], part, exclude=[*CACHES, *artifact.exclude], service=service)
                parts.append((part, source, at))
            stored.append(StoredArtifact(service=artifact.service, source=source, at=at))
        index = SnapshotIndex(workdir=box.workdir, paths=tuple(paths), artifacts=tuple(stored))
        await asyncio.to_thread(_append, into, parts, index)


async def put_back(box: Box, archive: Path, artifacts: Sequence[Artifact], *, only_artifacts: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="evenhand-restore-") as scratch:
        parts, gone = await asyncio.to_thread(_unpack, archive, artifacts, only_artifacts, Path(scratch))
        if gone:
            await box.remove(*gone)
        for part in parts:
            await box.restore(part)


def index_of(archive: Path) -> SnapshotIndex:
    with _reading(archive) as tar:
        return _index(tar)


def read_files(archive: Path, patterns: Sequence[str], limit: int) -> dict[str, bytes] | None:
    """The plain files that match, or lie in a folder that does. None if they pass `limit` bytes, with their names."""
    with _reading(archive) as tar:
        index, files = _index(tar), {}
        wanted = [_absolute(pattern, glob.escape(index.workdir)) for pattern in patterns]
        wanted += [posixpath.join(pattern, "*") for pattern in wanted]
        for member in tar:
            path = _absolute(member.name)
            if moved := next(
                (one for one in index.artifacts if one.at != one.source and _within(path, [one.at])), None
            ):
                path = moved.source + path.removeprefix(moved.at)
            name = path.removeprefix(f"{index.workdir}/")
            if name in files or not member.isfile() or _within(path, ["/.evenhand"]):
                continue
            if any(fnmatchcase(path, pattern) for pattern in wanted) and (file := tar.extractfile(member)):
                if (limit := limit - member.size - len(name)) < 0:
                    return None
                files[name] = file.read()
    return dict(sorted(files.items()))


def _index(tar: tarfile.TarFile) -> SnapshotIndex:
    file = tar.extractfile(INDEX)
    return SnapshotIndex.model_validate(json.loads(file.read() if file else b""))


@contextmanager
def _reading(archive: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(archive) as tar:
            yield tar
    except (OSError, EOFError, KeyError, ValueError, tarfile.TarError) as error:
        raise SandboxError(f"The snapshot {archive.name} cannot be read as one of format 1: {error}") from error


def _append(into: Path, parts: Sequence[tuple[Path, str, str]], index: SnapshotIndex) -> None:
    with tarfile.open(into, "a") as tar:
        for part, source, at in parts:
            with tarfile.open(part) as artifact:
                _move(artifact, [source], tar, (source, at))
        # The standard library's JSON can hold a name that is not UTF-8.
        entry, text = tarfile.TarInfo(INDEX), json.dumps(index.model_dump()).encode()
        entry.size = len(text)
        tar.addfile(entry, io.BytesIO(text))


def _unpack(
    archive: Path, artifacts: Sequence[Artifact], only_artifacts: bool, scratch: Path
) -> tuple[list[Path], list[str]]:
    """The tars to restore, in order, and the paths to delete first."""
    with _reading(archive) as tar:
        index = _index(tar)
        paths = [ALWAYS] if only_artifacts else [path for path in index.paths if not is_protected(path)]
        groups, expected = [(paths, ("/", "/"))], [*paths]
        for artifact in artifacts:
            source = _absolute(artifact.source, index.workdir)
            fits = (
                stored for stored in index.artifacts if (stored.service, stored.source) == (artifact.service, source)
            )
            # One declared since the snapshot was taken is looked for among the agent's files.
            found = next(fits, StoredArtifact(service="main", source=source, at=source))
            if found.service != artifact.service or is_protected(found.source):
                continue
            if only_artifacts or (found.service == "main" and not _within(found.source, paths)):
                groups.append(([found.at], (found.at, found.source)))
                expected += [found.source] if found in index.artifacts and found.service == "main" else []
        parts, present = [], {ALWAYS}
        for number, (roots, renaming) in enumerate(groups):
            with tarfile.open(scratch / str(number), "w") as part:
                names = _move(tar, roots, part, renaming)
            present |= names
            parts += [scratch / str(number)] if names - {ALWAYS} else []
    return parts, [path for path in expected if path not in present]


def _move(tar: tarfile.TarFile, roots: Sequence[str], into: tarfile.TarFile, renaming: tuple[str, str]) -> set[str]:
    """Copy what lies under `roots`, with one prefix for another, and without links that lead elsewhere."""
    (old, new), kept, written = renaming, frozenset(roots), set()

    def renamed(path: str) -> str:
        return _absolute(f"{new}/{path.removeprefix(old)}")

    for member in tar:
        path = _absolute(member.name)
        if not _within(path, kept) or not (member.isfile() or member.isdir() or member.issym()):
            continue
        moved = copy(member)
        moved.name, moved.pax_headers = renamed(path)[1:], {}
        if member.issym():
            target = _absolute(member.linkname, posixpath.dirname(path))
            if not _within(target, kept):
                continue
            if old != new:
                moved.linkname = posixpath.relpath(renamed(target), posixpath.dirname(renamed(path)))
        into.addfile(moved, tar.extractfile(member) if member.isfile() else None)
        written.add(renamed(path))
    return written


def _absolute(path: str, start: str = "/") -> str:
    return "/" + posixpath.normpath(posixpath.join(start, path)).lstrip("/")


def _within(path: str, roots: Iterable[str]) -> bool:
    known = roots if isinstance(roots, frozenset) else frozenset(roots)
    while path not in known and path != "/":
        path = posixpath.dirname(path) or "/"
    return path in known


def _topmost(paths: Iterable[str]) -> list[str]:
    every = frozenset(map(_absolute, paths))
    return sorted(path for path in every if not _within(posixpath.dirname(path), every))
