"""Finding a benchmark or a sandbox by name. Built-in ones come through the same door as a user's."""

import pkgutil
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from enum import Enum, auto
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from evenhand.benchmarks import BENCHMARKS, FORMS, prefix_of
from evenhand.benchmarks.repos import is_instances, is_mined
from evenhand.benchmarks.tables.graded import with_graders
from evenhand.graders.answers import GRADERS
from evenhand.graders.built_in import BUILT_IN
from evenhand.inputs.folders import tables_in
from evenhand.inputs.other_tools import with_advice
from evenhand.options.recipe import Recipe
from evenhand.records.benchmark import Benchmark, BenchmarkInfo
from evenhand.records.box import Environment
from evenhand.records.errors import EvenhandError, InputError, SandboxError, about, suggest
from evenhand.records.problem import Problem
from evenhand.records.sandbox import Sandbox
from evenhand.runner.planning.modules import module_hashes
from evenhand.sandbox.choose import NAMES, choose

TABLE = "evenhand.benchmarks.tables.loading:load"
TASKS = "evenhand.benchmarks.tasks:load"
INSTANCES, MINED = "evenhand.benchmarks.repos.instances:load", "evenhand.benchmarks.repos.folders:load"


class BenchmarkSource(Enum):
    BUILT_IN, TABLE, TASKS, PLUGIN = auto(), auto(), auto(), auto()
    OTHER = auto()
    """Named by a prefix, with its own way of grading."""


def source_of(benchmark: str) -> BenchmarkSource:
    if prefix := prefix_of(benchmark):
        return BenchmarkSource[prefix.kind.upper()]
    if (where := _locate(benchmark)) in BENCHMARKS.values():
        return BenchmarkSource.BUILT_IN
    if where in (TASKS, INSTANCES, MINED):
        return BenchmarkSource.TASKS
    return BenchmarkSource.TABLE if where == TABLE else BenchmarkSource.PLUGIN


def is_file(benchmark: str) -> bool:
    return _locate(benchmark) in (TABLE, TASKS, INSTANCES, MINED) and not prefix_of(benchmark)


def anchored(recipe: Recipe) -> str:
    """The name of a benchmark that has been loaded, such that it means the same later and from any folder."""
    if prefix := prefix_of(recipe.benchmark):
        return str(pkgutil.resolve_name(f"{prefix.module}:anchored")(recipe))
    return str(Path(recipe.benchmark).expanduser().absolute()) if is_file(recipe.benchmark) else recipe.benchmark


def reads_recipe(benchmark: str) -> bool:
    """Whether a benchmark that has been loaded is a plugin that was called with the recipe."""
    return source_of(benchmark) is BenchmarkSource.PLUGIN and callable(pkgutil.resolve_name(_locate(benchmark)))


def load_benchmark(recipe: Recipe) -> tuple[Benchmark, dict[str, str]]:
    """The benchmark, and the hashes of its modules if it is a user's, since they are part of the oracle."""
    where = _locate(recipe.benchmark)
    with with_advice(Path(recipe.benchmark).expanduser()) if is_file(recipe.benchmark) else nullcontext():
        found = _build(where, recipe)
    if not isinstance(getattr(found, "info", None), BenchmarkInfo) or not hasattr(found, "grade"):
        raise InputError(f"{where} is not a benchmark: it needs `info` (a BenchmarkInfo), `problems` and `grade`.")
    problems = getattr(found, "problems", None)
    listed = problems if isinstance(problems, Sequence) else ()
    ids = Counter(problem.id if isinstance(problem, Problem) else None for problem in listed)
    if not ids or None in ids:
        raise InputError(f"{recipe.benchmark} has no problems: `problems` must be a list of Problem.")
    repeated, count = ids.most_common(1)[0]
    if count > 1:
        raise InputError(f"{recipe.benchmark} has {count} problems with the id '{repeated}'.")
    # A plugin that is called with the recipe may have its own use for one name.
    if not (reads_recipe(recipe.benchmark) and isinstance(recipe.grader, str) and _may_be_its_own(recipe.graders[0])):
        with about("grader"):
            found = with_graders(found, recipe)
    return found, module_hashes([where.partition(":")[0], type(found).__module__, *getattr(found, "modules", ())])


def _may_be_its_own(grader: str) -> bool:
    return ":" not in grader and (grader in GRADERS or grader not in BUILT_IN)


async def load_sandbox(
    recipe: Recipe, environments: Sequence[Environment], *, needed: bool, trusted: bool
) -> Sandbox | None:
    """Start the recipe's sandbox, but only if it is needed, so that a table of questions runs on any machine."""
    built_in = recipe.sandbox in (*NAMES, "auto")
    where = None if built_in else _plugin("sandboxes", recipe.sandbox)
    if not needed and (built_in or where):
        return None
    if where is None:
        name = "docker" if recipe.agent_docker and recipe.sandbox == "auto" else recipe.sandbox
        return await choose(name, trusted=trusted, environments=environments)
    sandbox: Sandbox = _build(where, recipe)
    try:
        await sandbox.preflight()
    except SandboxError as error:
        raise InputError(f"The sandbox {recipe.sandbox} does not work: {error}") from error
    return sandbox


def _locate(name: str) -> str:
    if name.lower() in BENCHMARKS:
        return BENCHMARKS[name.lower()]
    if prefix := prefix_of(name):
        return f"{prefix.module}:load"
    if is_mined(Path(name).expanduser()):
        return MINED
    if is_instances(Path(name).expanduser()):
        return INSTANCES
    if Path(name).expanduser().is_dir() and not tables_in(Path(name)):
        return TASKS
    if Path(name).expanduser().exists():
        return TABLE
    if where := _plugin("benchmarks", name):
        return where
    if Path(name).suffix or "/" in name:
        raise InputError(f"There is no file {name}, and no such folder.")
    raise InputError(
        f"Unknown benchmark '{name}'.{suggest(name, BENCHMARKS)} Give one of {', '.join(BENCHMARKS)}, "
        f"a table of questions, a folder of tasks, {FORMS}, a recipe, or module:object."
    )


def _plugin(group: str, name: str) -> str | None:
    if ":" in name and "/" not in name:
        return name
    return next((point.value for point in entry_points(group=f"evenhand.{group}", name=name)), None)


def _build(where: str, recipe: Recipe) -> Any:
    """The object itself, or what it returns when called with the recipe."""
    own = where.startswith("evenhand.")
    if not own and (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        found = pkgutil.resolve_name(where)
        return found(recipe) if callable(found) else found
    except Exception as error:
        if own or isinstance(error, EvenhandError):
            raise
        raise InputError(f"Cannot load {where}: {type(error).__name__}: {error}") from error
