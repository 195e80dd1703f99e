"""Task folders in Harbor's format, from disk or from git."""

from collections.abc import Sequence
from pathlib import Path

from evenhand.benchmarks.tasks import git
from evenhand.benchmarks.tasks.benchmark import Tasks
from evenhand.benchmarks.tasks.task import Task
from evenhand.options.recipe import Recipe
from evenhand.records.errors import InputError
from evenhand.records.words import some

MAX_TASKS = 100_000
_SIGNS = ("task.toml", "task.yaml", "instruction.md", "tests/test.sh", "solution/solve.sh", "environment/Dockerfile")


def load(recipe: Recipe) -> Tasks:
    if not recipe.benchmark.startswith("git+"):
        return load_folder(Path(recipe.benchmark).expanduser(), recipe)
    source = git.parse(recipe.benchmark)
    folder, commit = git.fetch(source)
    hidden = [git.cache(), *filter(Path.is_dir, [Path(source.url.removeprefix("file://"))])]
    return load_folder(folder, recipe, name=source.name, notes=[f"The tasks are at commit {commit}."], hidden=hidden)


def anchored(recipe: Recipe) -> str:
    return git.anchored(recipe.benchmark)


def load_folder(
    path: Path, recipe: Recipe, name: str | None = None, *, notes: Sequence[str] = (), hidden: Sequence[Path] = ()
) -> Tasks:
    """A task, or a folder of them. `name` stands in for the folder's own."""
    name = name or path.resolve().name
    try:
        folders = sorted(f for f in path.iterdir() if f.is_dir() and not f.name.startswith((".", "__")))
        found = [folder for folder in folders if _looks_like_a_task(folder)]
        if (path / "task.toml").is_file() or (not found and _looks_like_a_task(path)):
            tasks = [Task(path, name)]
        elif not found or len(found) > MAX_TASKS:
            raise InputError(f"{path} has more than {MAX_TASKS:,} tasks." if found else _no_task(path))
        else:
            tasks = [Task(folder, folder.name) for folder in found]
            if others := sorted(folder.name for folder in {*folders} - {*found}):
                notes = [*notes, f"These folders are not tasks, and were not searched for any: {some(others)}."]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    seen: dict[str, Task] = {}
    for task in tasks:
        if (first := seen.setdefault(task.name, task)) is not task:
            raise InputError(f"{first.folder} and {task.folder} have the same name, '{task.name}', in [task].")
    history = filter(Path.exists, [path.resolve() / ".git"])
    return Tasks(name, tasks, recipe, notes, [*hidden, *history])


def _looks_like_a_task(folder: Path) -> bool:
    """Whether a folder was meant as a task. A broken one counts, so that it is refused and not left out."""
    names = {path.name.lower().removesuffix(".txt") for path in folder.iterdir()}
    return any(sign in names or (folder / sign).exists() for sign in _SIGNS) or {"environment", "tests"} <= names


def _no_task(path: Path) -> str:
    deeper = next((found for depth in (2, 3) for found in path.glob("*/" * depth + "task.toml")), None)
    if deeper:
        return f"{path} holds no task, but {deeper.parents[1].relative_to(path)} in it does. Give that folder."
    if (path / "dataset.toml").exists():
        return f"{path} has a dataset.toml and none of its tasks. Download them into it with Harbor."
    return (
        f"{path} holds no task: a task is a folder with task.toml, instruction.md, environment/ and tests/. "
        "`evenhand init task` writes one. For a table of questions, give its file."
    )
