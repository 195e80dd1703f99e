"""Reading a user's git repository. Nothing here writes to it."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from evenhand.records.errors import InputError

MAX_PACK = 2**30


class Repository:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        if not self.path.is_dir():
            raise InputError(f"There is no folder {path}. Give a git repository on this machine: clone it first.")
        self._place = ["-C", str(self.path)]
        # From a subfolder, git would show only what lies below it.
        self._place = ["-C", os.fsdecode(self.git("rev-parse", "--absolute-git-dir").rstrip(b"\n")), "--git-dir=."]

    def git(self, *arguments: str, stdin: bytes = b"", check: bool = True) -> bytes:
        env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_") or "CONFIG" in name}
        env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_NO_REPLACE_OBJECTS": "1"}
        try:
            done = subprocess.run(["git", *self._place, *arguments], input=stdin, env=env, capture_output=True)
        except FileNotFoundError:
            raise InputError("Repository tasks need git. Install it.") from None
        if done.returncode and check:
            raise InputError(f"Cannot read {self.path} with git: {done.stderr.decode(errors='replace').strip()[-500:]}")
        return b"" if done.returncode else done.stdout

    def commits(self, revisions: Iterable[str]) -> dict[str, str]:
        """The whole id of each of those revisions that is a commit here."""
        names = [name for name in dict.fromkeys(revisions) if "\n" not in name]
        asked = os.fsencode("".join(f"{name}^{{commit}}\n" for name in names))
        found = os.fsdecode(self.git("cat-file", "--batch-check=%(objectname)", stdin=asked)).split("\n")
        return {name: commit for name, commit in zip(names, found, strict=False) if " " not in commit}

    def newest(self, commits: Iterable[str]) -> str:
        asked = "".join(f"{commit}\n" for commit in sorted(commits)).encode()
        return self.git("rev-list", "--date-order", "-1", "--stdin", stdin=asked).decode().strip()

    def file(self, commit: str, path: str) -> bytes:
        """Read a file at a commit. It is empty if the commit has no such file."""
        return self.git("cat-file", "blob", f"{commit}:{path}", check=False)

    def pack(self, commit: str) -> bytes:
        """One commit and its files, with no history and nothing else."""
        objects = self.git("rev-list", "--objects", "--no-walk", commit)
        pack = self.git("pack-objects", "-q", "--window=0", "--stdout", stdin=objects)
        if len(pack) > MAX_PACK:
            raise InputError(f"The files of {self.path} pass the limit of {MAX_PACK // 2**30} GiB, compressed.")
        return pack
