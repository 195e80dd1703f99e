"""A task's files: which of them count, their digests, and the copies that go into a box."""

import hashlib
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from pathspec import GitIgnoreSpec, PathSpec

from evenhand.inputs.text import read_text
from evenhand.records.errors import InputError

MAX_FILES, MAX_DEPTH = 500_000, 100
IGNORE = ".harborignore"
_HASHED = ("task.toml", "instruction.md", "README.md", "trajectory.json", "environment", "tests", "solution", "steps")
READ = (*_HASHED, ".gitignore")
"""All of a task's folder that bears on a run."""
_LITTER = ("__pycache__/", "*.pyc", ".DS_Store", "*.swp", "*.swo", "*~")
_SECRET = re.compile(r"(steps/[^/]+/)?(tests|solution)(/|$)")
_BOM, _LFS, _RULES = b"\xef\xbb\xbf", b"version https://git-lfs.", 2**20

Rules = tuple[tuple[str, GitIgnoreSpec], ...]


class Files:
    """Names are relative to the task's folder, with forward slashes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.hashes: dict[str, str] = {}
        self.faults: list[str] = []
        """What stops the task from being run."""
        self._folders: list[str] = []
        self._links: set[str] = set()
        self._ignored: list[str] = []
        try:
            for name in _HASHED:
                if (root / name).is_symlink() or (root / name).exists():
                    self._visit(name, (), ())
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error

    def digest(self) -> str:
        """Harbor's own digest, which leaves out what .gitignore matches and does not look into a linked folder."""
        path = self.root / ".gitignore"
        ignored = PathSpec.from_lines("gitignore", _rules(path) if path.is_file() else _LITTER)
        linked = tuple(f"{name}/" for name in self._links if "/" in name)
        return _digest({n: h for n, h in self.hashes.items() if not (ignored.match_file(n) or n.startswith(linked))})

    def whole_digest(self, without: Collection[str] = ()) -> str:
        """Hash every file that a run may use."""
        litter = PathSpec.from_lines("gitignore", {*_LITTER} - {"*.pyc"})
        return _digest({n: h for n, h in self.hashes.items() if n not in without and not litter.match_file(n)})

    def has_folder(self, name: str) -> bool:
        return name in self._folders

    def is_ignored(self, name: str) -> bool:
        return name in self._ignored

    def under(self, folder: str) -> list[str]:
        return [name for name in self.hashes if name.startswith(f"{folder}/")]

    def from_windows(self, script: str) -> bool:
        """Whether a script's first line has a byte order mark or a carriage return, on which a shell would trip."""
        if script not in self.hashes:
            return False
        with (self.root / script).open("rb") as file:
            line = file.readline(4096)
        return line.startswith(_BOM) or line.endswith(b"\r\n")

    def is_clean(self, folder: str, script: str) -> bool:
        """The folder can go into a box as it lies."""
        special = (name for name in (*self._links, *self._ignored) if f"{name}/".startswith(f"{folder}/"))
        return not any(special) and not self.from_windows(f"{folder}/{script}")

    def copy(self, folder: str, script: str, into: Path) -> None:
        """Copy a folder, without ignored files and links.

        If `script` was saved on Windows, the shell scripts get plain line ends.
        """
        mend = self.from_windows(f"{folder}/{script}")
        for name in self._folders:
            if f"{name}/".startswith(f"{folder}/"):
                (into / Path(name).relative_to(folder)).mkdir(parents=True, exist_ok=True)
        for name in self.under(folder):
            source, target = self.root / name, into / Path(name).relative_to(folder)
            if mend and name.endswith(".sh"):
                target.write_bytes(source.read_bytes().removeprefix(_BOM).replace(b"\r\n", b"\n"))
            else:
                shutil.copyfile(source, target)
            shutil.copymode(source, target)

    def _visit(self, name: str, rules: Rules, above: tuple[Path, ...]) -> None:
        path = self.root / name
        if len(self.hashes) + len(self._folders) >= MAX_FILES or len(above) > MAX_DEPTH:
            raise InputError(f"{self.root} has more than {MAX_FILES:,} files, or folders over {MAX_DEPTH} deep.")
        if path.name == IGNORE or _matches(rules, f"{name}/" if path.is_dir() else name):
            self._ignored.append(name)
        elif path.is_symlink() and not self._follow(name, above):
            return
        elif path.is_dir():
            self._folders.append(name)
            if _SECRET.match(name) and (path / IGNORE).is_file():
                rules = (*rules, (f"{name}/", GitIgnoreSpec.from_lines(_rules(path / IGNORE))))
            above = (*above, path.resolve())
            for child in sorted(path.iterdir()):
                self._visit(f"{name}/{child.name}", rules, above)
        elif path.is_file():
            with path.open("rb") as file:
                if file.read(len(_LFS)) == _LFS:
                    self.faults.append(
                        f"{name} is a Git LFS pointer, not the file. Install git-lfs and fetch it again."
                    )
                file.seek(0)
                self.hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
        else:
            self.faults.append(f"{name} is neither a file nor a folder.")

    def _follow(self, name: str, above: tuple[Path, ...]) -> bool:
        path = self.root / name
        target = path.resolve() if path.exists() else None
        if target is None and name.startswith("environment/"):
            return False  # It may lead somewhere in the image.
        if target is None or target in (self.root, *above) or not target.is_relative_to(self.root):
            self.faults.append(f"the link {name} leads out of the task's folder, in a circle or nowhere.")
        elif not _SECRET.match(name) and _holds_secrets(target.relative_to(self.root).as_posix()):
            self.faults.append(f"the link {name} would show the agent the tests or the solution.")
        else:
            self._links.add(name)
            return True
        return False


def _holds_secrets(name: str) -> bool:
    return bool(_SECRET.match(name) or re.fullmatch("steps(/[^/]+)?", name))


def _rules(path: Path) -> list[str]:
    lines = read_text(path, _RULES).splitlines()
    try:
        GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error) as error:
        raise InputError(f"{path} has a pattern that is not valid: {error}.") from None
    return lines


def _matches(rules: Rules, name: str) -> bool:
    """The deepest file that has a word on it decides."""
    said: Iterator[bool | None] = (spec.check_file(name.removeprefix(at)).include for at, spec in reversed(rules))
    return next((ignored for ignored in said if ignored is not None), False)


def _digest(hashes: Mapping[str, str]) -> str:
    listing = "".join(f"{name}\0{hashes[name]}\n" for name in sorted(hashes))
    return f"sha256:{hashlib.sha256(listing.encode(errors='surrogateescape')).hexdigest()}"
