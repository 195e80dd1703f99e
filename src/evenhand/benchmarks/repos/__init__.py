"""Repository tasks: a commit, a statement, tests that must come to pass and tests that must go on passing.

This module only tells them from other benchmarks, and so imports little.
"""

import gzip
import re
import zlib
from functools import lru_cache
from pathlib import Path

from evenhand.inputs.rows import Column, WantedColumns
from evenhand.inputs.tables import read_table
from evenhand.records.errors import InputError

SPEC, MINING = "tests/repository.json", "mining.json"
SIGNS = ("instance_id", "fail_to_pass")
_SNIFFED = 4 * 2**20


def is_instances(path: Path) -> bool:
    """Whether a table has SWE-bench's columns. Most tables are told from a glance at their two ends."""
    return path.is_file() and _is_instances(path.resolve(), path.stat().st_mtime_ns, path.stat().st_size)


@lru_cache(maxsize=64)
def _is_instances(path: Path, changed: int, size: int) -> bool:
    try:
        with path.open("rb") as file:
            seen = file.read(_SNIFFED)
            file.seek(max(size - _SNIFFED // 4, len(seen)))
            seen += file.read()
        if seen.startswith(b"\x1f\x8b"):
            with gzip.open(path) as unpacked:
                seen = unpacked.read(_SNIFFED)
        small_workbook = seen.startswith(b"PK") and size < _SNIFFED // 4
        if not small_workbook and not re.search(rb"fail[ _-]to[ _-]pass", seen.replace(b"\0", b"").lower()):
            return False
        read_table(path, WantedColumns(tuple(Column(name, (name,)) for name in SIGNS)))
    except (OSError, EOFError, zlib.error, InputError):
        return False
    return True


def task_folders(path: Path) -> list[Path]:
    """The folder itself if it is a task, and else those in it."""
    if (path / "task.toml").exists() or (path / SPEC).exists():
        return [path]
    inner = sorted(one for one in path.iterdir() if one.is_dir() and not one.name.startswith((".", "__")))
    return [one for one in inner if any((one / name).exists() for name in ("task.toml", "instruction.md", SPEC))]


def is_mined(path: Path) -> bool:
    try:
        return (path / MINING).exists() or any((folder / SPEC).exists() for folder in task_folders(path))
    except OSError:
        return False
