"""`module:object`: a Python callable, run inside the box with the user's packages. It is never imported here."""

import importlib.metadata
import importlib.util
import re
import shutil
import site
import symtable
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.machinery import PathFinder
from itertools import combinations
from pathlib import Path

from evenhand.agents.installed.command import any_protocol
from evenhand.agents.installed.cross import INSIDE, CrossBuilder
from evenhand.agents.installed.program import BuiltProgram, Launch, Program
from evenhand.agents.installed.sources import Sources, file_hash, with_folder
from evenhand.agents.prompts import Prompts
from evenhand.options.recipe import Recipe
from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest
from evenhand.records.box import Mount
from evenhand.records.errors import InputError, suggest
from evenhand.sandbox import portable, runtimes
from evenhand.store.builds import built, installed_hash, variables

_CHILD = Path(__file__).with_name("child.py")
_HINT = "Only its own module or package, and what is installed beside Evenhand, is there. For more, use an agent.toml."


def load_function(name: str, where: str, recipe: Recipe, prompts: Prompts) -> Program:
    if not (parts := re.fullmatch(r"(\w+(?:\.\w+)*):(\w+)(?:\.\w+)*", where)):
        raise InputError(f"'{where}' is not module:object, as in my_agent:solve.")
    sources, file = find_module(parts[1])
    sources.refuse_holding(recipe.data, recipe.benchmark)
    _check(file, parts[2])
    code = (file.read_bytes() for file in sources.files if file.suffix == ".py")
    if prompts.system and not any(b"system_prompt" in text for text in code):
        raise InputError(f"{where} never reads its task's system_prompt, so --system-prompt would be lost.")
    folders = _package_folders()
    installed = [*importlib.metadata.distributions(path=[*map(str, folders)])]
    versions = sorted(f"{one.name}=={one.version}" for one in installed)

    def install(build: Path) -> str:
        runtimes.start_python(build, variables(), pip=False)
        portable.finish_python(build, folders)
        shutil.copyfile(_CHILD, build / "python" / _CHILD.name)
        return installed_hash(build)

    def install_for(cross: CrossBuilder, compiled: Sequence[str], build: Path) -> str:
        _install_what_exists(cross, build, compiled)
        cross.finish(build, python=True)
        shutil.copyfile(_CHILD, build / "python" / _CHILD.name)
        return installed_hash(build)

    mounts = [Mount(folder, f"{INSIDE}-packages-{number}") for number, folder in enumerate(folders)]
    start = ["{{bin}}/python", "-P", f"{{{{bin}}}}/../python/{_CHILD.name}"]
    arguments = [where, "{{protocol}}", "{{system_prompt_file}}", "{{folder}}"]
    arguments += [f"{{{{packages-{number}}}}}" for number in range(len(mounts))]
    launch = Launch(
        command=[*start, "act", *arguments],
        smoke=[*start, "check", *arguments],
        paths={f"packages-{number}": mount.inside for number, mount in enumerate(mounts)},
        hint=_HINT,
    )

    def make(cross: CrossBuilder | None) -> BuiltProgram:
        notice = f"Building the agent {name!r}{' for Docker' if cross else ''}."
        if cross:
            # The build's own packages come first on Python's path, and so stand in for this machine's.
            compiled = sorted({f"{one.name}=={one.version}" for one in installed if _is_compiled(one)})
            python = built([cross.image, compiled, file_hash(_CHILD)], partial(install_for, cross, compiled), notice)
        else:
            python = built([runtimes.PYTHON, versions, file_hash(_CHILD)], install, notice)
        build, others = with_folder(python, sources), [one for one in versions if not one.startswith("evenhand==")]
        # Evenhand's own part is the launcher's version.
        whole = digest([sources.hash, [*cross.target] if cross else runtimes.PYTHON, others, where])
        before = [digest([build.hash, then, where]) for then in _before_upgrading(versions)]
        return BuiltProgram(whole, launch, [Mount(build.folder, INSIDE), *mounts], before)

    info = AgentInfo(name=name, version="1", prompts=prompts.hashes, apis=any_protocol(recipe))
    program = Program(info, launch, prompts.system)
    program.build(make, recipe, native=True)
    return program


def _is_compiled(package: importlib.metadata.Distribution) -> bool:
    return any(not tag.endswith("-any") for tag in re.findall(r"(?m)^Tag: *(\S+)", package.read_text("WHEEL") or ""))


def _install_what_exists(cross: CrossBuilder, build: Path, packages: Sequence[str]) -> None:
    """One that has no wheel for Linux is left out. If the agent needs it, its smoke test says so."""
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


def _before_upgrading(versions: list[str]) -> Iterator[list[str]]:
    """The packages as they may have been under the Evenhand that wrote format 1, which needed none for mathematics."""
    brought = [one for one in versions if re.match(r"(?i)(?:math.verify|latex2sympy2|antlr4|sympy|mpmath)", one)][:6]
    for count in range(len(brought) + 1):
        for new in combinations(brought, count):
            yield [one for one in versions if one not in new]


def _package_folders() -> list[Path]:
    known = {*site.getsitepackages(), site.getusersitepackages()}
    return [*dict.fromkeys(Path(entry).resolve() for entry in sys.path if entry in known and Path(entry).is_dir())]


def find_module(module: str) -> tuple[Sources, Path]:
    """The module alone, or its outermost package that has an __init__.py; and the module's own file."""
    top, *rest = module.split(".")
    # Neither lookup runs any code of a top-level name's.
    spec = PathFinder.find_spec(top, [str(Path.cwd())])
    if not (spec and (spec.origin or rest)):
        spec = importlib.util.find_spec(top) if top != "__main__" else None
    elif not spec.origin and (installed := importlib.util.find_spec(top)) and installed.origin:
        spec = installed
    places = [*(spec.submodule_search_locations or [str(spec.origin).removesuffix(".py")])] if spec else []
    for place in map(Path, places):
        root = place.parent.resolve()
        chain = [root.joinpath(place.name, *rest[:depth]) for depth in range(len(rest) + 1)]
        if file := next(filter(Path.is_file, (chain[-1] / "__init__.py", chain[-1].with_suffix(".py"))), None):
            return Sources.of(root, next((one for one in chain if (one / "__init__.py").is_file()), file)), file
    raise InputError(f"There is no Python module {module}, in this folder or installed beside Evenhand.")


def _check(file: Path, name: str) -> None:
    """What can be known without running it."""
    try:
        text = importlib.util.decode_source(file.read_bytes())
        symbols = symtable.symtable(text, str(file), "exec").get_symbols()
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{file} is not valid Python: {error}") from None
    names = [one.get_name() for one in symbols if one.is_local() or one.is_declared_global()]
    if name not in names and not re.search(r"import \*|__getattr__|globals\(", text):
        raise InputError(f"{file} defines no '{name}'.{suggest(name, names)}")
