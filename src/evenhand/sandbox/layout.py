"""An environment without its image: the files, folders and variables that its Dockerfile gives, on the host's tools."""

import fnmatch
import posixpath
import re
import tarfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from evenhand.records.box import Environment
from evenhand.records.errors import InputError
from evenhand.sandbox.dockerfile import Instruction, ignoring, instructions

DEFAULT_WORKDIR = "/app"

HOME = "/home/agent"
FOLDERS = (HOME, "/tmp", "/var/tmp", "/logs/agent", "/logs/verifier", "/logs/artifacts")
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/proc", "/dev", "/run/evenhand")
"""The host's or Evenhand's, and read-only."""
MAX_FILES = 200_000
_NO_EFFECT = ("CMD", "EXPOSE", "LABEL", "MAINTAINER", "ONBUILD", "SHELL", "STOPSIGNAL")
"""On a container whose command is replaced, and which has no RUN step."""


class UnsupportedError(Exception):
    """The sandbox lacks something. The message completes the sentence "the environment needs ..."."""


class LayoutEntry(NamedTuple):
    source: Path | None
    """None for a new folder."""
    path: str
    mode: int | None = None


@dataclass
class Layout:
    workdir: str
    env: dict[str, str] = field(default_factory=dict)
    pieces: list[LayoutEntry] = field(default_factory=list)


def lay_out(environment: Environment, given: Mapping[str, str]) -> Layout:
    """Work out the files and variables of an environment, for a sandbox that runs no image.

    `given` are the variables that stand in for the image's. Raises UnsupportedError.
    """
    context = environment.context
    if context and (context / "docker-compose.yaml").exists():
        raise UnsupportedError("Compose services (docker-compose.yaml)")
    if environment.image:
        raise UnsupportedError(f"the image {environment.image}")
    try:
        if context and (context / "Dockerfile").exists():
            layout = _Build(context.resolve(), given).layout
            layout.workdir = _absolute("/", environment.workdir or layout.workdir)
        else:
            layout = Layout(_absolute("/", environment.workdir or DEFAULT_WORKDIR))
            layout.pieces += pieces_of(context, layout.workdir) if context else ()
    except (OSError, InputError) as error:
        raise UnsupportedError(f"files that can be read ({str(error).rstrip('.')})") from error
    if folder := _system(layout.workdir):
        raise UnsupportedError(f"a work folder in {folder}, which is read-only here")
    layout.env |= environment.env
    return layout


def is_root(user: str) -> bool:
    return all(part in ("root", "0") for part in str(user).split(":"))


def pieces_of(folder: Path, into: str, mode: int | None = None) -> Iterator[LayoutEntry]:
    """What a folder holds, parents first. Links stay links."""
    yield LayoutEntry(None, into)
    waiting, count = [(folder, into)], 0
    while waiting:
        source, path = waiting.pop()
        for entry in sorted(source.iterdir()):
            if (count := count + 1) > MAX_FILES:
                raise OSError(f"{folder} holds more than {MAX_FILES:,} files")
            yield (piece := LayoutEntry(entry, posixpath.join(path, entry.name), mode))
            if entry.is_dir() and not entry.is_symlink():
                waiting.append((entry, piece.path))


class _Build:
    def __init__(self, context: Path, given: Mapping[str, str]) -> None:
        self.layout = Layout("/")
        self._context, self._given = context, given
        self._args: dict[str, str] = {}
        self._global_args: dict[str, str] | None = None
        self._folders = {"/", "/root", "/opt", "/srv", "/mnt", "/home", "/var", *FOLDERS}
        self._ignored: Callable[[str], bool] = ignoring(context)
        found = instructions(context / "Dockerfile")
        if any(instruction.word == "RUN" for instruction in found):
            raise UnsupportedError("a RUN step")
        for instruction in found:
            try:
                self._follow(instruction)
            except UnsupportedError as lack:
                raise UnsupportedError(f"{lack} (Dockerfile, line {instruction.line})") from None
            except ValueError as error:
                raise UnsupportedError(f"a Dockerfile that can be read (line {instruction.line}: {error})") from None
        if self._global_args is None:
            raise UnsupportedError("a Dockerfile that can be read (it has no FROM)")

    def _follow(self, instruction: Instruction) -> None:
        word, known = instruction.word, {**self._args, **self._given, **self.layout.env}
        if word == "FROM":
            if self._global_args is not None:
                raise UnsupportedError("a multi-stage build")
            self._global_args, self._args = self._args, {}
        elif word == "ARG":
            for name, equals, value in (each.partition("=") for each in instruction.words(known)):
                if equals or name in (self._global_args or ()):
                    self._args[name] = value if equals else (self._global_args or {})[name]
        elif word == "ENV":
            self.layout.env |= instruction.pairs(known)
        elif word == "WORKDIR":
            self.layout.workdir = _absolute(self.layout.workdir, instruction.whole(known))
            self._add(LayoutEntry(None, self.layout.workdir))
        elif word == "VOLUME":
            for path in instruction.words(known):
                self._add(LayoutEntry(None, _absolute("/", path)))
        elif word in ("COPY", "ADD"):
            self._copy(instruction, known)
        elif word == "USER":
            if not is_root(user := instruction.whole(known)):
                raise UnsupportedError(f"the user {user}")
        elif word in ("ENTRYPOINT", "HEALTHCHECK"):
            if instruction.text.replace(" ", "").upper() not in ("[]", "NONE"):
                raise UnsupportedError("an ENTRYPOINT" if word == "ENTRYPOINT" else "a HEALTHCHECK")
        elif word not in _NO_EFFECT:
            raise ValueError(f"{word} is no instruction")

    def _copy(self, instruction: Instruction, known: Mapping[str, str]) -> None:
        word, mode = instruction.word, None
        flags, instruction = instruction.flags(known)
        for flag, value in flags.items():
            if flag == "chmod" and re.fullmatch("0?[0-7]{3}", value):
                mode = int(value, 8)
            elif flag != "link" and not (flag == "chown" and is_root(value)):
                raise UnsupportedError(f"{word} --{flag}{'=' if value else ''}{value}")
        if instruction.text.startswith("<<"):
            raise UnsupportedError(f"{word} of a here-document")
        *patterns, target = instruction.words(known) or [""]
        if not patterns:
            raise ValueError(f"{word} needs a source and a destination")
        if word == "ADD" and any(re.match(r"\w+://|git@", pattern) for pattern in patterns):
            raise UnsupportedError("ADD of a URL")
        into = _absolute(self.layout.workdir, target)
        sources = [source for pattern in patterns for source in self._matches(pattern)]
        for source in sources:
            real = source.resolve()
            if not real.is_relative_to(self._context):
                raise UnsupportedError(f"{word} of {source.name}, a link that leads out of its folder")
            if real.is_dir():
                for piece in self._kept(real, into, mode):
                    self._add(piece)
            elif word == "ADD" and real.is_file() and real.stat().st_size and tarfile.is_tarfile(real):
                raise UnsupportedError("ADD of an archive")
            elif posixpath.basename(target) in ("", ".") or into in self._folders or len(sources) > 1:
                self._add(LayoutEntry(real, posixpath.join(into, source.name), mode))
            else:
                self._add(LayoutEntry(real, into, mode))

    def _matches(self, pattern: str) -> list[Path]:
        found = [self._context]
        for part in filter(None, _absolute("/", pattern).split("/")):
            entries = (entry for folder in found if folder.is_dir() for entry in sorted(folder.iterdir()))
            found = [entry for entry in entries if fnmatch.fnmatchcase(entry.name, part.replace("[^", "[!"))]
        found = [
            path
            for path in found
            if path.exists() and (not self._hidden(path) or (path.is_dir() and len(self._kept(path, "/", None)) > 1))
        ]
        if not found and not re.search(r"[*?\[]", pattern):
            raise UnsupportedError(f"{pattern}, which is missing from its folder or left out by .dockerignore")
        return found

    def _kept(self, folder: Path, into: str, mode: int | None) -> list[LayoutEntry]:
        return [piece for piece in pieces_of(folder, into, mode) if not piece.source or not self._hidden(piece.source)]

    def _hidden(self, path: Path) -> bool:
        return path != self._context and self._ignored(path.relative_to(self._context).as_posix())

    def _add(self, piece: LayoutEntry) -> None:
        if folder := _system(piece.path):
            raise UnsupportedError(f"to write in {folder}, which is read-only here")
        self.layout.pieces.append(piece)
        path = piece.path if not piece.source or piece.source.is_dir() else posixpath.dirname(piece.path)
        while path not in self._folders:
            self._folders.add(path)
            path = posixpath.dirname(path)


def _absolute(base: str, path: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(base, path)).lstrip("/")


def _system(path: str) -> str | None:
    return next((folder for folder in SYSTEM if f"{path}/".startswith(f"{folder}/")), None)
