"""After the set-up: keep what the tests need, and remove the project's own code in every form.

The set-up runs on a later commit than most tasks', so its sources, its build output and any installed copy of the
project would hold their answers.
"""

from __future__ import annotations

import csv
import os
import re
import shutil
import site
from collections.abc import Iterable, Iterator
from pathlib import Path

_GENERATED = re.compile(r"_*version_*\.\w+|.*\.so")
_BUILD_OUTPUT = ("build", "dist", "target", "__pycache__", ".git")
_WRITTEN_BY_TESTS = (".cache", ".vite", ".vite-temp")


def tidy(work: Path, home: Path, sites: Iterable[Path]) -> None:
    """`work` no longer has the files that git tracks."""
    _prune(work)
    kept = list(dependency_folders(work))
    for cache in (".cache", ".npm"):
        _remove(home / cache)
    for installed in list(home.glob(".m2/**/maven-metadata-local.xml")):
        _remove(installed.parent)
    # Offline, Maven refuses what it fetched from a mirror that its settings no longer name.
    for source in list(home.glob(".m2/**/_remote.repositories")):
        source.unlink()
    for folder in filter(Path.is_dir, (*kept, *sites, home)):
        for origin in list(folder.glob("**/*.dist-info/direct_url.json")) if folder.name != "node_modules" else ():
            if re.search(r'"file:///testbed["/]', origin.read_text()):
                _point_at_work_folder(origin.parent)
    for folder in kept:
        (folder / ".gitignore").write_text("*\n")
        for name in _WRITTEN_BY_TESTS if folder.name == "node_modules" else ():
            # The folder may be read-only from now on.
            _remove(folder / name)
            (folder / name).symlink_to("/testbed/.git/cache")


def dependency_folders(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink():
            yield from [path] if _holds_dependencies(path) else dependency_folders(path)


def _prune(folder: Path) -> None:
    for path in sorted(folder.iterdir()):
        if path.is_symlink() or not path.is_dir():
            if path.is_symlink() or not _GENERATED.fullmatch(path.name):
                path.unlink()
        elif path.name in _BUILD_OUTPUT:
            _remove(path)
        elif path.suffix == ".egg-info":
            _remove(path / "SOURCES.txt")
            _drop_readme(path / "PKG-INFO")
        elif not _holds_dependencies(path):
            _prune(path)
            if not any(path.iterdir()):
                path.rmdir()


def _holds_dependencies(folder: Path) -> bool:
    if folder.name in ("node_modules", "vendor"):
        return any(files for _, _, files in os.walk(folder))
    return (folder / "pyvenv.cfg").exists() or any(folder.glob("*.dist-info"))


def _point_at_work_folder(info: Path) -> None:
    """Make `pip install .` into what `pip install -e .` would have been."""
    _drop_readme(info / "METADATA")
    if '"editable"' in (info / "direct_url.json").read_text():
        return
    names = [row[0] for row in csv.reader((info / "RECORD").read_text().splitlines()) if row]
    for name in names:
        if not name.startswith(("..", "/", info.name)):
            _remove(info.parent / name)
    (info / "RECORD").write_text("")
    (info.parent / "evenhand-testbed.pth").write_text("/testbed/src\n/testbed\n")


def _drop_readme(metadata: Path) -> None:
    if metadata.is_file():
        metadata.write_bytes(metadata.read_bytes().partition(b"\n\n")[0] + b"\n")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


if __name__ == "__main__":
    tidy(Path("/testbed"), Path.home(), map(Path, [*site.getsitepackages(), "/opt/venv"]))
