"""Tasks of our own in Harbor's format, from trivial to very hard. They need no download and no network.

They need bash and Python 3.9. A model wrote them and estimated their difficulty.

greet (trivial): write a script that greets its argument
fix-median (easy): fix a function
add-options (easy): add two options to a command
count-levels (easy): count a log's lines by level, in shell
customer-totals (easy): a join with totals, in SQL
durations (medium): a parser, its inverse and a command, in three steps
fix-cache (medium): fix a cache with expiry and eviction
notes-server (medium): an HTTP server with conditional writes
prune-backups (medium): delete old files with awkward names, in shell
repair-contacts (medium): clean a messy CSV export
recover-journal (hard): recover transactions from a damaged binary log
visit-streaks (hard): the longest runs of working days, in SQL
spreadsheet (very hard): a formula engine with ranges, errors and cycles
"""

import shutil
from pathlib import Path

from evenhand.benchmarks.tasks import load_folder
from evenhand.benchmarks.tasks.benchmark import Tasks
from evenhand.options.recipe import Recipe
from evenhand.records.base import digest
from evenhand.store.builds import built

VERSION = 1
"""Stands in the key for the tasks' files. Raise it when they change: tests/golden says so."""
_TASKS, _SHARED = Path(__file__).with_name("tasks"), Path(__file__).with_name("shared")
HARNESS = {Path("tests", name): _SHARED / name for name in ("harness.py", "test.sh")}
"""The files that every task has, by their place in it. The package holds one copy of each."""


def load(recipe: Recipe) -> Tasks:
    tasks = load_folder(_assembled(), recipe, name="starter")
    tasks.problems = [problem.model_copy(update={"identity": f"starter {VERSION}"}) for problem in tasks.problems]
    return tasks


def task_files() -> dict[Path, Path]:
    """The source of every file of the whole tasks, by its path in a folder of them."""
    found = (path for path in sorted(_TASKS.rglob("*")) if path.is_file() and path.suffix != ".pyc")
    files = {path.relative_to(_TASKS): path for path in found}
    tasks = [path.parent for path in files if path.name == "task.toml"]
    return files | {task / name: source for task in tasks for name, source in HARNESS.items()}


def _assembled() -> Path:
    """A folder of the whole tasks in the cache. It is written once for each content."""
    files = task_files()

    def write(folder: Path) -> str:
        for name, source in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, folder / name)
        return ""

    return built({name.as_posix(): digest(source.read_bytes().hex()) for name, source in files.items()}, write).folder
