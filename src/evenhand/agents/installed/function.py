"""A Python function, run inside the box with the user's packages and the files beside it. It is never imported here."""

import ast
import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import site
import symtable
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.machinery import PathFinder
from itertools import combinations
from pathlib import Path

import orjson

from evenhand.agents.applications import child
from evenhand.agents.applications.rows import Columns, answer_in, question_of
from evenhand.agents.applications.setup_faults import SetupFaults
from evenhand.agents.installed.command import any_protocol
from evenhand.agents.installed.cross import INSIDE, CrossBuilder
from evenhand.agents.installed.neighbours import Neighbours, neighbours
from evenhand.agents.installed.placeholders import HOST, fill
from evenhand.agents.installed.program import BuiltProgram, Launch, Program
from evenhand.agents.installed.sources import Sources, file_hash, with_folder
from evenhand.agents.prompts import Prompts
from evenhand.options.recipe import Recipe
from evenhand.providers.allowed_variables import allowed_variables
from evenhand.records.agent import AgentInfo, Work
from evenhand.records.base import digest
from evenhand.records.box import Mount
from evenhand.records.errors import AgentCrashError, InputError, suggest
from evenhand.records.problem import Problem
from evenhand.sandbox import portable, runtimes
from evenhand.store.builds import CachedBuild, built, installed_hash, variables

_CHILD = Path(child.__file__)
_ROW_FILE = "{{home}}/.evenhand/row.json"
_FIXES = {
    "module": "Install it beside Evenhand with pip, and not with -e, or put it in {root}.",
    "file": "The function gets a copy of {root}, without the table, copies of it, runs and .env files. Put the file "
    "there, and open it by a relative path. --agent-files NAME gives it one that was left out.",
}


class Function(Program):
    application = "sandboxed"

    def __init__(
        self, info: AgentInfo, launch: Launch, recipe: Recipe, system: str | None, files: Neighbours, columns: Columns
    ) -> None:
        super().__init__(info, launch, system)
        self.files, self._columns, self._reply = files, columns, recipe.agent_reply
        self._in_a_task, self._has_started = not files.are_for_questions, False
        fixes = {kind: fix.format(root=files.given.root) for kind, fix in _FIXES.items()}
        self._faults = SetupFaults(recipe, fixes, staged=self._in_a_task)
        whole_row = re.search(r"\brow\b", files.code)
        words = f"_{_words(files.code)}_"
        self.columns = [name for name in columns.given if whole_row or f"_{_words(name)}_" in words]
        self.notes = [*files.notes, *columns.notes()]

    def _more_files(self, work: Work, values: Mapping[str, str]) -> dict[str, str]:
        problem = work.unit.problem
        given = {"question": question_of(problem), "row": self._columns.row(problem), "own_folder": not self._in_a_task}
        return {fill(_ROW_FILE, values): json.dumps(given)}

    async def _smoke_test(self, work: Work, values: dict[str, str]) -> None:
        # Every question gets the same box, and importing a framework takes seconds.
        if self._in_a_task or not self._has_started:
            await super()._smoke_test(work, values)
            self._has_started = True

    async def act(self, work: Work) -> str:
        said = await super().act(work)
        if not said.startswith(child.AS_JSON):
            return said
        try:
            returned = orjson.loads(said[1:])
        except orjson.JSONDecodeError as error:
            raise AgentCrashError(f"What the function returned is not JSON: {error}.") from None
        return answer_in(returned, self._reply, work)


def load_function(
    name: str, where: str, recipe: Recipe, prompts: Prompts, problems: Sequence[Problem], *, staged: bool
) -> Program:
    """Load a user's Python function as an agent that runs in a sandbox.

    `where` is `module:object` or `FILE.py:object`. `staged` says that the problems are tasks, and not questions.
    """
    folder = None
    if ".py:" in where:
        folder, where = _as_module(where)
        name = where
    if not (parts := re.fullmatch(r"(\w+(?:\.\w+)*):(\w+)(?:\.\w+)*", where)):
        raise InputError(f"'{where}' is not module:object, as in my_agent:solve. A module's name has no dash.")
    root, own, file = _locate(parts[1], folder)
    _check(file, parts[2])
    files = neighbours(root, own, recipe, problems, for_questions=not staged)
    if prompts.system and "system_prompt" not in files.code:
        raise InputError(f"{where} never reads its task's system_prompt, so --system-prompt would be lost.")
    allowed = allowed_variables(recipe)
    folders = _package_folders()
    installed = [*importlib.metadata.distributions(path=[*map(str, folders)])]
    versions = sorted(f"{one.name}=={one.version}" for one in installed)

    def install(build: Path) -> str:
        runtimes.start_python(build, variables(), pip=False)
        portable.finish_python(build, folders)
        return _add_child(build)

    def install_for(cross: CrossBuilder, compiled: Sequence[str], build: Path) -> str:
        _install_what_exists(cross, build, compiled)
        cross.finish(build, python=True)
        return _add_child(build)

    mounts = [Mount(folder, f"{INSIDE}-packages-{number}") for number, folder in enumerate(folders)]
    start = ["{{bin}}/python", "-P", f"{{{{bin}}}}/../python/{_CHILD.name}"]
    arguments = [where, "{{protocol}}", "{{system_prompt_file}}", _ROW_FILE, "{{folder}}"]
    arguments += [f"{{{{packages-{number}}}}}" for number in range(len(mounts))]
    launch = Launch(
        command=[*start, "act", *arguments],
        smoke=[*start, "check", *arguments],
        paths={f"packages-{number}": mount.inside for number, mount in enumerate(mounts)},
        env={variable: f"{{{{{HOST}{variable}}}}}" for variable in allowed},
        values={f"{HOST}{variable}": value for variable, value in allowed.items()},
    )

    def make(cross: CrossBuilder | None) -> BuiltProgram:
        notice = f"Building the agent {name!r}{' for Docker' if cross else ''}."
        if cross:
            # The build's own packages come first on Python's path, and so stand in for this machine's.
            compiled = sorted({f"{one.name}=={one.version}" for one in installed if _is_compiled(one)})
            python = built([cross.image, compiled, file_hash(_CHILD)], partial(install_for, cross, compiled), notice)
        else:
            python = built([runtimes.PYTHON, versions, file_hash(_CHILD)], install, notice)
        build = with_folder(python, files.given)
        # Evenhand's own part is the launcher's version.
        system, others = [*cross.target] if cross else runtimes.PYTHON, _without_evenhand(versions)
        whole = digest([files.counted.hash, system, others, where, recipe.agent_reply])
        alone = not recipe.agent_reply and all(one.is_relative_to(own) for one in files.counted.files)
        before = [*_earlier_hashes(files.counted, where, python, system, versions)] if alone else []
        return BuiltProgram(whole, launch, [Mount(build.folder, INSIDE), *mounts], before)

    sides = tuple(dict.fromkeys([*recipe.side_model, *_side_models(file)])) if recipe.model else ()
    info = AgentInfo(name=name, version="1", prompts=prompts.hashes, apis=any_protocol(recipe), side_models=sides)
    program = Function(info, launch, recipe, prompts.system, files, Columns.of(problems))
    program.built_by(make, native=True)
    return program


def _words(text: str) -> str:
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


def _side_models(file: Path) -> list[str]:
    """The models that the module lists under SIDE_MODELS."""
    for node in ast.parse(file.read_bytes()).body if b"SIDE_MODELS" in file.read_bytes() else ():
        match node:
            case ast.Assign([ast.Name("SIDE_MODELS")], value) | ast.AnnAssign(ast.Name("SIDE_MODELS"), _, value):
                with suppress(ValueError, TypeError):
                    listed = ast.literal_eval(value or "None")
                    if isinstance(listed, list | tuple) and all(isinstance(one, str) for one in listed):
                        return list(listed)
                raise InputError(f'{file}: write SIDE_MODELS as a plain list, such as ["PROVIDER/ID"].')
    return []


def _without_evenhand(versions: Sequence[str]) -> list[str]:
    return [one for one in versions if not one.startswith("evenhand==")]


def _is_compiled(package: importlib.metadata.Distribution) -> bool:
    return any(not tag.endswith("-any") for tag in re.findall(r"(?m)^Tag: *(\S+)", package.read_text("WHEEL") or ""))


def _install_what_exists(cross: CrossBuilder, build: Path, packages: Sequence[str]) -> None:
    """Install the packages that have a wheel for Linux. If the agent needs another, its smoke test says so."""
    left = list(packages)
    while left:
        try:
            cross.pip(build, left, variables(), "--no-deps", "--only-binary=:all:")
            return
        except InputError as error:
            _, unsolved, why = str(error).partition("No solution found")
            named = [one for one in left if re.sub(r"[_.](?=.*==)", "-", one.lower()) in why.split()]
            if not (unsolved and named):
                raise
            print(f"The sandbox will lack {', '.join(named)}, with no wheel for its system.", file=sys.stderr)
            left = [one for one in left if one not in named]


def _add_child(build: Path) -> str:
    """Finish a build. Its hash starts with the one that format 1 gave it, which covered the launcher of that time."""
    shutil.copyfile(Path(__file__).with_name("child@format-1.txt"), build / "python" / _CHILD.name)
    first = installed_hash(build)
    shutil.copyfile(_CHILD, build / "python" / _CHILD.name)
    return f"{first} {file_hash(_CHILD)}"


def _earlier_hashes(
    sources: Sources, where: str, python: CachedBuild, system: object, versions: list[str]
) -> Iterator[str]:
    """What stored runs know the function by, from when it got only its own module or package."""
    build = digest([python.hash.split()[0], sources.hash])
    for then in _before_upgrading(versions):
        yield digest([build, then, where])
        yield digest([sources.hash, system, _without_evenhand(then), where])


def _before_upgrading(versions: list[str]) -> Iterator[list[str]]:
    """The packages as they may have been under an earlier Evenhand, which needed fewer."""
    brought = [one for one in versions if re.match(r"(?i)(?:math.verify|latex2sympy2|antlr4|sympy|mpmath)", one)][:6]
    for count in range(len(brought) + 1):
        for new in combinations(brought, count):
            yield [one for one in versions if one not in new]
    # Whatever an upgrade brought is among its dependencies, and was installed after the rest.
    needed, left = _dependencies("evenhand", set()), versions
    records = (record for folder in _package_folders() for record in folder.glob("*.dist-info"))
    for record in sorted(records, key=lambda record: -record.stat().st_mtime_ns):
        if (name := _words(record.name.partition("-")[0])) in needed:
            yield (left := [one for one in left if _words(one.partition("==")[0]) != name])


def _dependencies(package: str, found: set[str]) -> set[str]:
    with suppress(importlib.metadata.PackageNotFoundError):
        for line in importlib.metadata.requires(package) or ():
            if "extra ==" not in line and (name := _words(re.split(r"[^\w.-]", line)[0])) not in found:
                found.add(name)
                _dependencies(name, found)
    return found


def _package_folders() -> list[Path]:
    known = {*site.getsitepackages(), site.getusersitepackages()}
    return [*dict.fromkeys(Path(entry).resolve() for entry in sys.path if entry in known and Path(entry).is_dir())]


def find_module(module: str) -> tuple[Sources, Path]:
    """The module alone, or its outermost package that has an __init__.py; and the module's own file."""
    root, own, file = _locate(module)
    return Sources.of(root, own), file


def _as_module(where: str) -> tuple[Path, str]:
    """Turn FILE.py:object into the folder to import from, and module:object."""
    path, _, name = where.rpartition(":")
    file = Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 (it never raises)
    if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises for an overlong name)
        raise InputError(f"There is no file {path}.")
    root = next(folder for folder in file.parents if not (folder / "__init__.py").is_file() or not folder.name)
    return root, f"{'.'.join(file.relative_to(root).with_suffix('').parts)}:{name}"


def _locate(module: str, folder: Path | None = None) -> tuple[Path, Path, Path]:
    """The folder that a module is imported from, its outermost package or else itself, and its file."""
    top, *rest = module.split(".")
    # Neither lookup runs any code of a top-level name's.
    spec = PathFinder.find_spec(top, [str(folder or Path.cwd())])
    if not (spec and (spec.origin or rest)):
        spec = importlib.util.find_spec(top) if top != "__main__" else None
    elif not spec.origin and (installed := importlib.util.find_spec(top)) and installed.origin:
        spec = installed
    places = [*(spec.submodule_search_locations or [str(spec.origin).removesuffix(".py")])] if spec else []
    for place in map(Path, places):
        root = place.parent.resolve()
        chain = [root.joinpath(place.name, *rest[:depth]) for depth in range(len(rest) + 1)]
        if file := next(filter(Path.is_file, (chain[-1] / "__init__.py", chain[-1].with_suffix(".py"))), None):
            return root, next((one for one in chain if (one / "__init__.py").is_file()), file), file
    raise InputError(f"There is no Python module {module}, in this folder or installed beside Evenhand.")


def _check(file: Path, name: str) -> None:
    """Refuse a file whose faults show without running it."""
    try:
        text = importlib.util.decode_source(file.read_bytes())
        symbols = symtable.symtable(text, str(file), "exec").get_symbols()
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{file} is not valid Python: {error}") from None
    names = [one.get_name() for one in symbols if one.is_local() or one.is_declared_global()]
    if name not in names and not re.search(r"import \*|__getattr__|globals\(", text):
        raise InputError(f"{file} defines no '{name}'.{suggest(name, names)}")
