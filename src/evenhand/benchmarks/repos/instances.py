"""SWE-bench instances: a table with its columns, run on its images or on a repository of the user's."""

import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from evenhand.benchmarks.repos import SIGNS, patches
from evenhand.benchmarks.repos.benchmark import RepoTasks
from evenhand.benchmarks.repos.git import Repository
from evenhand.benchmarks.repos.inside.rules import Tests, is_named_as_test, runner_of
from evenhand.benchmarks.repos.task import Code, RepoTask, Setup, instruction_for
from evenhand.inputs.rows import Column, Row, Table, WantedColumns
from evenhand.inputs.tables import read_table
from evenhand.options.recipe import Recipe
from evenhand.records.errors import InputError, about
from evenhand.records.words import counted, some

_REQUIRED = (*SIGNS, "base_commit", "problem_statement", "test_patch", "pass_to_pass")
WANTED = WantedColumns(
    (
        *(Column(name, (name,)) for name in _REQUIRED),
        *(Column(name, (name,), required=False) for name in ("repo", "patch", "image")),
    ),
    "SWE-bench's instances have it.",
)
_TAGS = ("repo", "version", "difficulty", "created_at")
_PYTEST = "python -m pytest"
_LINES = {
    "django/django": "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1",
    "sympy/sympy": "bin/test -C --verbose",
    **dict.fromkeys(("astropy/astropy", "matplotlib/matplotlib", "mwaskom/seaborn", "pallets/flask"), "pytest"),
    **dict.fromkeys(("pydata/xarray", "pylint-dev/pylint", "pytest-dev/pytest", "scikit-learn/scikit-learn"), "pytest"),
    # Its images hold an installed copy, which the work folder must come before.
    "psf/requests": _PYTEST,
    "sphinx-doc/sphinx": _PYTEST,
}
"""How the repositories of SWE-bench's test set run their tests."""
_ONLINE = ("psf/requests", "sphinx-doc/sphinx")
_DATA = (".json", ".png", "csv", ".txt", ".md", ".jpg", ".jpeg", ".pkl", ".yml", ".yaml", ".toml", ".snap", ".xml")


def load(recipe: Recipe) -> RepoTasks:
    path = Path(recipe.benchmark).expanduser()
    return from_file(path.name.partition(".")[0] or path.name, path, recipe)


def from_file(name: str, path: Path, recipe: Recipe, notes: Sequence[str] = ()) -> RepoTasks:
    table = read_table(path, WANTED, keep_spaces=True)
    if not recipe.repo and (recipe.setup or recipe.image):
        with about("setup" if recipe.setup else "image"):
            raise InputError("--setup and --image go with --repo. Without it, each instance runs on its own image.")
    table.unique("instance_id")
    with about("repo"):
        source = _Source(table, recipe)
    tasks = [_task(table, row, source) for row in table.rows]
    notes = [*notes, *table.notes]
    if source.not_tests:
        names = counted(len(source.not_tests), "name")
        notes.append(f"PASS_TO_PASS has {names} of no test, which are left out: {some(source.not_tests, 3)}.")
    hidden = [path.resolve()] + ([source.repository.path] if source.repository else [])
    return RepoTasks(name, tasks, recipe, notes, hidden)


class _Source:
    """Where the instances' code and environment come from."""

    def __init__(self, table: Table, recipe: Recipe) -> None:
        self.recipe, self.not_tests = recipe, dict[str, None]()
        self.repository = repository = Repository(recipe.repo) if recipe.repo else None
        self.commits = repository.commits(table.filled(row, "base_commit") for row in table.rows) if repository else {}
        self.newest, self.package_json = None, b""
        if repository and self.commits:
            self.newest = self.code(repository.newest(self.commits.values()))
            self.package_json = repository.file(self.newest.commit, "package.json")

    def code(self, commit: str) -> Code:
        commit = self.commits.get(commit, commit)
        return Code(commit, partial(self.repository.pack, commit) if self.repository else bytes)


def _task(table: Table, row: Row, source: _Source) -> RepoTask:
    def text(role: str) -> str:
        return str(row.cells.get(table.roles.get(role, ""), ""))

    recipe, name, commit = source.recipe, str(table.filled(row, "instance_id")), str(table.filled(row, "base_commit"))
    repo, fix, test_patch = (
        text("repo").strip(),
        patches.from_text(text("patch")),
        patches.from_text(text("test_patch")),
    )
    if not re.fullmatch(r"\w[\w./+~^-]*", commit):
        raise table.error(row, f"'base_commit' is no commit's id: {commit[:80]!r}.")
    fail_to_pass, pass_to_pass = (_names(table, row, role) for role in ("fail_to_pass", "pass_to_pass"))
    patched = [one.new for one in patches.split(test_patch) if one.new]
    line = recipe.test or _LINES.get(repo) or (_PYTEST if any(path.endswith(".py") for path in patched) else "")
    runner = runner_of(line, source.package_json)
    if runner == "pytest" and repo in _LINES and all(".py::" in test for test in fail_to_pass):
        # The lists were made from printed output, and hold the likes of "[100%]" and the tests of nested runs.
        files = {*patched, *(test.partition("::")[0] for test in fail_to_pass)}
        junk = dict.fromkeys(t for t in pass_to_pass if _is_printed_output(t, files, nests=repo == "pytest-dev/pytest"))
        pass_to_pass = [test for test in pass_to_pass if test not in junk]
        source.not_tests |= junk
    files_to_run = _files(runner, patched, [*fail_to_pass, *pass_to_pass])
    fault = ""
    if not fail_to_pass:
        fault, fail_to_pass = "FAIL_TO_PASS is empty, so doing nothing would pass.", ["FAIL_TO_PASS"]
    elif not line:
        fault = "give the line that runs its tests with --test."
    elif source.repository and commit not in source.commits:
        fault = f"its base_commit is not in {source.repository.path}. Fetch the repository's whole history."
    if source.repository:
        setup = Setup(runner, recipe.setup, source.newest, recipe.image, trusted=True)
    else:
        image = text("image").strip() or f"swebench/sweb.eval.x86_64.{name.lower().replace('__', '_1776_')}:latest"
        setup = Setup(runner, image=image, published=True)
    return RepoTask(
        id=name,
        instruction=instruction_for(str(table.filled(row, "problem_statement")), line),
        code=source.code(commit),
        setup=setup,
        tests=Tests(
            line, runner, files_to_run, patches.paths(test_patch), patches.paths(fix), fail_to_pass, pass_to_pass
        ),
        test_patch=test_patch,
        fix=fix,
        lenient=True,
        network=setup.published and repo in _ONLINE,
        tags={tag: str(row.cells[tag]) for tag in _TAGS if tag in row.cells},
        fault=fault,
    )


def _is_printed_output(test: str, files: set[str], *, nests: bool) -> bool:
    file, separator, _ = test.partition("::")
    return not separator or (nests and file not in files and not file.startswith("testing/"))


def _names(table: Table, row: Row, role: str) -> list[str]:
    """A list of tests, or its JSON as text."""
    try:
        names = json.loads(row.cells.get(table.roles[role], "").strip() or "[]")
    except (ValueError, RecursionError):
        names = None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise table.error(row, f'{role.upper()} must be a list of tests in JSON, such as ["tests/test_a.py::test_b"].')
    return [name for name in names if name.strip()]


def _files(runner: str, patched: Sequence[str], listed: Sequence[str]) -> list[str]:
    """The files that the tests' names give, or else those that the tests' patch touches."""
    named = [test.partition("::")[0] for test in listed]
    if runner in ("pytest", "jest", "vitest") and all("::" in test for test in listed):
        return sorted(set(named), key=lambda file: (patched.index(file) if file in patched else len(patched), file))
    code = [path for path in patched if not path.endswith(_DATA)]
    if runner == "django":
        return [path for path in code if path.endswith(".py")]
    return [path for path in code if is_named_as_test(path)] or code
