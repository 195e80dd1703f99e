"""Store uploaded tables of questions, list the available ones, and preview how one is read."""

import hashlib
import os
import re
from itertools import islice
from pathlib import Path

from evenhand.benchmarks.repos import MINING
from evenhand.inputs.folders import SUFFIXES
from evenhand.options.recipe import Recipe
from evenhand.records.base import Record
from evenhand.records.errors import InputError, StoreError, about
from evenhand.records.problem import Problem
from evenhand.records.text import printable
from evenhand.records.words import counted
from evenhand.runner.planning.plugins import BenchmarkSource, is_file, load_benchmark, source_of
from evenhand.store.folder import replacing
from evenhand.store.home import home
from evenhand.web.wording import for_page

OFFERED, ROWS, CELL = 200, 5, 600


class PreviewRow(Record):
    id: str
    question: str
    """As the agent gets it."""
    answer: str
    """One that passes."""


class TablePreview(Record):
    name: str
    problems: int
    grader: str
    roles: dict[str, str]
    """The column that is the question, the answer and so on."""
    columns: tuple[str, ...]
    """Those that a prompt template may use."""
    rows: tuple[PreviewRow, ...]
    """The first."""
    notes: tuple[str, ...]


def keep(name: str, content: bytes) -> Path:
    """Store an upload in a folder named by its hash, so that a later upload changes no run's table."""
    name = re.sub(r'[\x00-\x1f\x7f-\x9f<>:"|?*]', "_", re.split(r"[/\\]", name)[-1]).strip(" .")
    if not name or len(name.encode()) > 200:
        raise InputError("A table needs a name of at most 200 bytes, such as questions.csv.")
    if not content:
        raise InputError(f"{name} is empty.")
    path = home() / "tables" / hashlib.sha256(content).hexdigest()[:12] / name
    try:
        for folder in (path.parent.parent, path.parent):
            folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from error
    with replacing(path) as file:
        file.write(content)
    return path


def available() -> list[str]:
    """List the uploaded tables, and the tables and mined tasks in the server's folder or one level below it."""
    found = [str(path) for path in islice((home() / "tables").glob("*/[!.]*"), OFFERED)]
    for folder, inner, names in islice(os.walk("."), OFFERED):
        inner[:] = sorted(name for name in inner if folder == "." and not name.startswith("."))
        if MINING in names:
            found.append(str(Path(folder)))
            continue
        tables = (name for name in sorted(names) if name.lower().removesuffix(".gz").endswith(SUFFIXES))
        found += (str(Path(folder, name)) for name in islice(tables, OFFERED))
    return found[:OFFERED]


def read(recipe: Recipe) -> TablePreview | None:
    """Preview the recipe's table. None if its benchmark is not a table."""
    with about("benchmark"):
        if not is_file(recipe.benchmark) or source_of(recipe.benchmark) is not BenchmarkSource.TABLE:
            return None
        # A user's code never runs in the server's process, and the table is read alike for any function.
        graders = tuple("evenhand.graders:exact" if ":" in name else name for name in recipe.graders)
        benchmark, _ = load_benchmark(recipe.model_copy(update={"grader": graders}))
    first = list(islice(benchmark.problems, ROWS))
    return TablePreview(
        name=benchmark.info.name,
        problems=len(benchmark.problems),
        grader=", ".join(recipe.graders) or benchmark.info.oracle.partition("/")[0],
        roles=first[0].roles,
        columns=tuple(first[0].tags)[:50],
        rows=tuple(PreviewRow(id=_cut(one.id), question=_asked(one), answer=_cut(one.solution)) for one in first),
        notes=tuple(map(for_page, benchmark.info.notes)),
    )


def _asked(problem: Problem) -> str:
    counts = {"earlier message": len(problem.history), "image": len(problem.images), "tool": len(problem.tools)}
    attached = ", ".join(counted(count, what) for what, count in counts.items() if count)
    parts = [attached and f"[{attached}]", _cut(problem.context), _cut(problem.instruction)]
    return "\n\n".join(filter(None, parts))


def _cut(text: str) -> str:
    return printable(text if len(text) <= CELL else f"{text[:CELL]}…")
