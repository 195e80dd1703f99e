"""The files beside a Python function: which of them its sandbox gets, and which count in the comparison key."""

import ast
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from evenhand.agents.installed.answer_copies import AnswerCopies, unpacked
from evenhand.agents.installed.sources import MARKS, MAX_BYTES, MAX_FILES, NEVER, Sources, file_hash, matches
from evenhand.options.recipe import Recipe
from evenhand.providers.allowed_variables import provider_keys
from evenhand.records.errors import InputError, about
from evenhand.records.problem import Problem
from evenhand.records.words import some
from evenhand.store.experiments import is_experiment
from evenhand.store.home import cache, home, state

SPARE_FILES, SPARE_BYTES = 2000, 64 * 2**20
"""The most that it gets of what its code does not name."""
_SECRETS = ("*.key", "id_rsa*", "id_ed25519*", "secrets.*", "credentials*.json", ".ssh", ".aws", ".ipynb_checkpoints")
_UNREADABLE = (".xz", ".bz2", ".zst", ".7z", ".rar", ".xls")
_SETTINGS = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg")
_LISTS_FOLDERS = re.compile(r"\b(?:listdir|scandir|iterdir|walk)\b|Directory(?:Reader|Loader)")
_OF_A_RUN = re.compile(rb'content="Evenhand"|<testsuite|## Problems lost|"cap_mode"|unsettled_usd')


@dataclass(frozen=True)
class Neighbours:
    given: Sources
    counted: Sources
    """Those that its code names or searches for. A change to any other file makes no other agent."""
    code: str
    """Of the function's module, and of the local ones that it imports."""
    notes: tuple[str, ...]
    are_for_questions: bool


@dataclass
class _Mentions:
    """What the function's code and its settings say of files."""

    imports: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    code: list[str] = field(default_factory=list)

    def read(self, file: Path) -> None:
        with suppress(OSError, SyntaxError, ValueError, RecursionError, MemoryError):
            if file.suffix in _SETTINGS and file.stat().st_size < 2**16:
                self.words.update(re.findall(r"[\w.*-]+", file.read_text(errors="replace")))
            elif file.suffix == ".py":
                self.code.append(file.read_text(errors="replace"))
                with warnings.catch_warnings(action="ignore"):
                    self._read_code(ast.parse(file.read_bytes()))

    def _read_code(self, tree: ast.Module) -> None:
        for node in ast.walk(tree):
            match node:
                case ast.Import(names):
                    self.imports.update(alias.name.partition(".")[0] for alias in names)
                case ast.ImportFrom(module, _, 0) if module:
                    self.imports.add(module.partition(".")[0])
                case ast.Constant(str(text)) if len(text) < 300 and "\n" not in text:
                    self.words.update(re.split(r"[/\\]", text))

    def imported(self, entry: Path) -> bool:
        if entry.name == "src" and entry.is_dir():
            return any(map(self.imported, entry.iterdir()))
        is_module = entry.is_dir() or entry.suffix in (".py", ".so")
        return is_module and entry.name.partition(".")[0] in self.imports

    def names(self, entry: Path) -> bool:
        return self.imported(entry) or entry.name in self.words or (entry.suffix == ".py" and entry.stem in self.words)

    def patterns(self) -> set[str]:
        """Such as `*.txt`, also where the code has only the ending."""
        endings = {f"*{word}" for word in self.words if re.fullmatch(r"\.[A-Za-z]\w{0,7}", word)}
        return endings | {word for word in self.words if re.fullmatch(r"[\w.?-]*\*[\w.*?-]*", word)} - {"**"}


def neighbours(
    root: Path, own: Path, recipe: Recipe, problems: Sequence[Problem], *, for_questions: bool
) -> Neighbours:
    """Choose the files beside a function that go into its sandbox.

    `own` is the function's module or package, in the folder `root`.

    In a task a model has a shell, and perhaps the network, so there the function gets only the files that count.
    """
    try:
        return _Survey(root, own, recipe, problems).choose(spare=for_questions)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename}, beside the agent: {error.strerror}. --agent-files '!NAME' leaves it out."
        ) from error


class _Survey:
    def __init__(self, root: Path, own: Path, recipe: Recipe, problems: Sequence[Problem]) -> None:
        self._root, self._own, self._recipe = root, own, recipe
        self._copies, self._keys = AnswerCopies(problems), provider_keys(recipe)
        self._wanted = [one for one in recipe.agent_files if not one.startswith("!")]
        self._unwanted = [one[1:] for one in recipe.agent_files if one.startswith("!")]
        paths = (str(value) for name, value in recipe if isinstance(value, Path) and "prompt" not in name)
        hidden = (Path(os.path.realpath(os.path.expanduser(one))) for one in (recipe.benchmark, *paths))  # noqa: PTH111
        self._hidden = {*hidden, *(folder.resolve() for folder in (home(), cache(), state()))}
        self._tables = {path.stat().st_size: path for path in self._hidden if os.path.isfile(path)}  # noqa: PTH113
        self._mentions = _Mentions()
        self._left_out: dict[str, list[str]] = {}
        self._doubtful: list[Path] = []

    def choose(self, *, spare: bool) -> Neighbours:
        top = self._root / self._own.relative_to(self._root).parts[0]
        entries = sorted(self._root.iterdir()) if _is_local(self._root) else [top]
        named = self._named(top, entries)
        used = [file for files in named.values() for file in files]
        # An application's log grows whenever it is run.
        others = [file for file in used if file.suffix == ".log"]
        used = [file for file in used if file.suffix != ".log"]
        rest = self._unnamed([entry for entry in entries if entry not in named and entry.name[0] != "."])

        # A pattern that finds something in a folder which the code names is meant for that folder.
        data = [file for entry in named if entry.is_dir() for file in named[entry] if file.suffix != ".py"]
        patterns = {one for one in self._mentions.patterns() if not any(fnmatchcase(f.name, one) for f in data)}
        code = "\n".join(self._mentions.code)
        everything = "*" in patterns or bool(not data and _LISTS_FOLDERS.search(code))
        for file in rest:
            sought = any(fnmatchcase(file.name, one) for one in patterns - {"*"})
            reached = sought or everything
            if (spare or reached) and self._may_have(file, named=sought, reached=reached):
                (used if reached else others).append(file)
        self._refuse_the_doubtful()
        for pattern in self._wanted:
            if not any(self._matches(file, [pattern]) for file in (*used, *others)):
                with about("agent_files"):
                    raise InputError(
                        f"--agent-files {pattern} matches no file in {self._root} that the function may have. "
                        "It never gets the table itself, a run's folder, a .env file or an API key."
                    )
        notes = (f"The function does not get {some(names)}: {why}" for why, names in self._left_out.items())
        given = Sources.at(self._root, used + others)
        return Neighbours(given, Sources.at(self._root, used) if others else given, code, tuple(notes), spare)

    def _refuse_the_doubtful(self) -> None:
        if not (files := self._doubtful):
            return
        pattern = os.path.commonpath(files) or files[0]
        raise InputError(
            f"The function may read questions or answers of the table in {some(list(map(str, files)))}. If that is the "
            f"application's own, such as its FAQ, give --agent-files '{pattern}'. If it is a copy of the table, give "
            f"--agent-files '!{files[0]}'."
        )

    def _named(self, top: Path, entries: Sequence[Path]) -> dict[Path, list[Path]]:
        """The files of each entry of the folder that the code imports or names, directly or through another."""
        named: dict[Path, list[Path]] = {}
        count = size = 0
        wanted = {pattern.removeprefix("./").partition("/")[0] for pattern in self._wanted}
        waiting = [top, *(entry for entry in entries if any(fnmatchcase(entry.name, one) for one in wanted))]
        while waiting:
            for entry in dict.fromkeys(waiting):
                files = list(islice(self._walk(entry), MAX_FILES + 1))
                count, size = count + len(files), size + sum(file.stat().st_size for file in files)
                if count > MAX_FILES or size > MAX_BYTES:
                    raise InputError(
                        f"With {entry}, the function's files are over {MAX_FILES:,} or {MAX_BYTES >> 30} GiB. Leave "
                        "some out with --agent-files '!PATTERN', or run the application as an HTTP service."
                    )
                is_code = entry == top or self._mentions.imported(entry)
                named[entry] = [file for file in files if self._may_have(file, named=True, is_code=is_code)]
                for file in named[entry]:
                    self._mentions.read(file)
            waiting = [entry for entry in entries if entry not in named and self._mentions.names(entry)]
        return named

    def _unnamed(self, entries: Iterable[Path]) -> list[Path]:
        """The files of the other entries, for as long as they fit. The function may lie in a user's home folder."""
        found: list[Path] = []
        room = SPARE_BYTES
        for entry in sorted(entries, key=lambda entry: (entry.is_dir(), entry.suffix != ".py")):
            with suppress(OSError):
                files = list(islice(self._walk(entry), SPARE_FILES - len(found) + 1))
                size = sum(file.stat().st_size for file in files)
                if size > room or len(found) + len(files) > SPARE_FILES:
                    self._leave_out(entry, "too large for what its code does not name. --agent-files NAME gives it.")
                else:
                    found.extend(file for file in files if os.access(file, os.R_OK))
                    room -= size
        return found

    def _walk(self, entry: Path) -> Iterator[Path]:
        waiting, seen = [entry], {self._root, *self._root.parents}
        while waiting:
            path = waiting.pop()
            real = Path(os.path.realpath(path))
            names = (path.name, real.name)
            if any(fnmatchcase(name, one) for name in names for one in NEVER) or self._matches(path, self._unwanted):
                continue
            is_secret = path.suffix != ".py" and any(fnmatchcase(path.name, one) for one in _SECRETS)
            if is_secret and not self._matches(path, self._wanted):
                continue
            if real in self._hidden or (path.is_symlink() and self._is_shielded(real)):
                continue
            if path.is_file():
                yield path
            elif path.is_dir() and real not in seen and not _is_marked(path):
                seen.add(real)
                waiting.extend(sorted(path.iterdir(), reverse=True))

    def _is_shielded(self, real: Path) -> bool:
        """Whether a link leads into a folder that is left out."""
        return any(one in self._hidden or _is_marked(one) for one in real.parents if one not in self._root.parents)

    def _matches(self, path: Path, patterns: Sequence[str]) -> bool:
        return bool(patterns) and matches(path.relative_to(self._root), patterns)

    def _may_have(self, file: Path, *, named: bool, reached: bool = True, is_code: bool = False) -> bool:
        """Decide whether the agent may be given this file.

        `named` says that the code asks for this very file or its folder, and `reached` that it may come upon it.
        """
        content, is_code = unpacked(file), is_code and file.suffix == ".py"
        if any(key.encode() in content for key in self._keys):
            if is_code:
                raise InputError(
                    f"{file} holds a provider's API key, and no API key enters a sandbox. Take it out: "
                    "the SDKs find a token for the relay in the environment."
                )
            return self._leave_out(file, "it holds an API key.")
        if is_code:
            return True
        table = self._tables.get(file.stat().st_size)
        if table and file_hash(table) == file_hash(file):
            return self._leave_out(file, "a copy of the table.")
        if self._matches(file, self._wanted):
            return True
        if _OF_A_RUN.search(content) or (not named and file.suffix in _UNREADABLE):
            return False
        overlap = self._copies.overlap(file, content)
        # Leaving out a document of the application's own would lower its score, so the user has to say which it is.
        may_be_own = not overlap.is_table if overlap.is_much else overlap.is_copy
        if may_be_own and (named or (reached and not (overlap.is_much or overlap.is_key))):
            self._doubtful.append(file.relative_to(self._root))
            return False
        if overlap.is_copy or (not reached and (overlap.questions or overlap.has_answers)):
            return self._leave_out(file, "the table's questions or answers are there. --agent-files NAME gives it.")
        return True

    def _leave_out(self, path: Path, why: str) -> bool:
        self._left_out.setdefault(why, []).append(str(path.relative_to(self._root)))
        return False


def _is_marked(folder: Path) -> bool:
    return is_experiment(folder) or any(os.path.lexists(folder / mark) for mark in (*MARKS, "conda-meta"))


def _is_local(root: Path) -> bool:
    return root.name not in ("site-packages", "dist-packages") and root != Path(os.__file__).resolve().parent
