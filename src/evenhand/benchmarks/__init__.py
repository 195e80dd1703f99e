"""The kinds of benchmark, each in a folder, and the built-in benchmarks.

To add a built-in benchmark, add a module or a package here with a function `load(recipe)`. It is listed under its own
name, with hyphens for underscores. If it downloads data, it declares that as `DATASET`, or as a dict `FILES`.
`evenhand benchmarks` shows its docstring.
"""

import ast
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from evenhand.benchmarks.datasets import Dataset

_KINDS = {"conversation", "functions", "hubs", "inspect_tasks", "repos", "service", "tables", "tasks"}
_SHARED = {"datasets", "grading", "labelled", "published", "solution"}

BENCHMARKS = {
    module.name.replace("_", "-"): f"{__name__}.{module.name}:load"
    for module in pkgutil.iter_modules(__path__)
    if module.name not in _KINDS | _SHARED
}
"""Each built-in benchmark's loader, by name. None is imported, so that `--help` can list them."""
BENCHMARKS["tau-airline-original"] = BENCHMARKS["tau-airline"]
BENCHMARKS = dict(sorted(BENCHMARKS.items()))


class Prefix(NamedTuple):
    """A way to name a benchmark by where it is kept."""

    module: str
    """It has `load(recipe)`, and `anchored(recipe)`, which gives the name that a loaded benchmark is stored under."""
    kind: Literal["table", "tasks", "other"]
    """Which options apply to it."""
    form: str


PREFIXES = {
    "git+": Prefix(f"{__name__}.tasks", "tasks", "git+URL@REV#folder"),
    "hf://": Prefix(f"{__name__}.hubs.huggingface", "table", "hf://datasets/ORG/NAME"),
    "harbor:": Prefix(f"{__name__}.hubs.harbor", "tasks", "harbor:NAME[@VERSION]"),
    "inspect:": Prefix(f"{__name__}.inspect_tasks", "other", "inspect:FILE.py[@TASK], inspect:PACKAGE/TASK"),
}
FORMS = ", ".join(prefix.form for prefix in PREFIXES.values())


def prefix_of(name: str) -> Prefix | None:
    return next((prefix for start, prefix in PREFIXES.items() if name.startswith(start)), None)


def description_of(name: str) -> str:
    """A built-in benchmark's docstring. Its module is not imported, since it may need an extra."""
    module = Path(__file__).with_name(BENCHMARKS[name].partition(":")[0].rpartition(".")[2])
    source = module / "__init__.py" if module.is_dir() else module.with_suffix(".py")
    return ast.get_docstring(ast.parse(source.read_bytes())) or ""


def datasets_of(name: str) -> "list[Dataset]":
    """The files that a built-in benchmark downloads, and that `--data` replaces. Empty for any other benchmark."""
    if name.lower() not in BENCHMARKS:
        return []
    module = import_module(BENCHMARKS[name.lower()].partition(":")[0])
    return [module.DATASET] if hasattr(module, "DATASET") else list(getattr(module, "FILES", {}).values())
