"""A mined task as a folder in Harbor's format: writing one, and reading a folder of them."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import tomli_w
from pydantic import Field, ValidationError

from evenhand.benchmarks.repos import MINING, SPEC, task_folders
from evenhand.benchmarks.repos.benchmark import RepoTasks
from evenhand.benchmarks.repos.environment import write_context
from evenhand.benchmarks.repos.grading import Guard
from evenhand.benchmarks.repos.inside.rules import STATE, WORKDIR, Tests, runner_of
from evenhand.benchmarks.repos.task import INSIDE, SOLVE, Code, RepoTask, Setup
from evenhand.benchmarks.tasks.config import read_config
from evenhand.benchmarks.tasks.task import MAX_INSTRUCTION, without_canary
from evenhand.inputs.text import read_text
from evenhand.inputs.toml import TomlFile
from evenhand.options.recipe import Recipe
from evenhand.records.base import Record
from evenhand.records.errors import InputError, about
from evenhand.records.words import reason_of

_BASE_PACK, _SETUP_PACK = "environment/base.pack", "environment/setup/setup.pack"
_TESTS_PATCH, _FIX = "tests/tests.patch", "solution/fix.patch"
_Commit = Annotated[str, Field(pattern="^([0-9a-f]{40}|[0-9a-f]{64})$")]


class Spec(Record):
    """What a task's folder says beyond Harbor's own files."""

    format: Literal[1] = 1
    commit: _Commit
    setup: str | None
    setup_commit: _Commit | None
    image: str | None
    tests: Tests


def load(recipe: Recipe) -> RepoTasks:
    path = Path(recipe.benchmark).expanduser().resolve()
    if recipe.repo:
        with about("repo"):
            raise InputError(f"--repo is for a table of instances. The tasks in {path.name} hold their own code.")
    tasks = [read_task(folder) for folder in task_folders(path)]
    if not tasks:
        raise InputError(f"{path} holds no task. {MINING} there says why each commit was dropped.")
    # The newest first, so that --limit takes the latest fixes.
    tasks.sort(key=lambda task: task.tags.get("date", ""), reverse=True)
    tasks = [_overridden(task, recipe, tasks[0].code) for task in tasks]
    return RepoTasks(path.name, tasks, recipe, (), [path])


def _overridden(task: RepoTask, recipe: Recipe, newest: Code) -> RepoTask:
    setup, tests = replace(task.setup, image=recipe.image or task.setup.image), task.tests
    if recipe.setup:
        setup = replace(setup, line=recipe.setup, code=setup.code or newest, trusted=True)
    if recipe.test:
        tests = replace(tests, line=recipe.test, runner=runner_of(recipe.test))
    return replace(task, setup=setup, tests=tests)


def read_task(folder: Path) -> RepoTask:
    if not (folder / SPEC).exists():
        raise InputError(
            f"{folder} has no {SPEC}, as the mined tasks beside it do. Keep other tasks in another folder."
        )
    try:
        spec = Spec.model_validate_json(read_text(folder / SPEC))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise InputError(f"{folder / SPEC}: {'.'.join(map(str, error['loc']))}: {reason_of(error)}.") from None
    if not spec.tests.fail_to_pass:
        raise InputError(f"{folder / SPEC}: fail_to_pass is empty, so doing nothing would pass.")
    if spec.setup and not spec.setup_commit:
        raise InputError(f"{folder / SPEC}: setup needs a setup_commit. Give the line with --setup instead.")
    instruction = without_canary(read_text(folder / "instruction.md", MAX_INSTRUCTION))
    if not instruction.strip():
        raise InputError(f"{folder / 'instruction.md'} holds no instruction.")
    config, metadata = read_config(folder / "task.toml"), TomlFile(folder / "task.toml").table.get("metadata", {})
    for name in (_BASE_PACK, _TESTS_PATCH, _FIX, *([_SETUP_PACK] if spec.setup_commit else [])):
        if not (folder / name).is_file() or not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"The task {folder} has no {name}.")
    code = Code(spec.commit, (folder / _BASE_PACK).read_bytes)
    set_up_on = Code(spec.setup_commit, (folder / _SETUP_PACK).read_bytes) if spec.setup_commit else None
    return RepoTask(
        id=folder.name,
        instruction=instruction.replace("\r\n", "\n"),
        code=code,
        setup=Setup(spec.tests.runner, spec.setup, set_up_on, spec.image),
        tests=spec.tests,
        test_patch=(folder / _TESTS_PATCH).read_bytes(),
        fix=(folder / _FIX).read_bytes(),
        seconds=config.verifier.timeout_sec,
        agent_seconds=config.agent.timeout_sec,
        tags={name: value for name, value in metadata.items() if isinstance(value, str)},
    )


def write_task(task: RepoTask, guard: Guard, folder: Path, sibling: Path | None = None) -> None:
    """Write a task as a folder in Harbor's format.

    `sibling` is a task with the same set-up, whose largest file this one shares.
    """
    for name in ("environment", "tests", "solution"):
        (folder / name).mkdir(parents=True)
    setup = task.setup
    write_context(setup, folder / "environment")
    if setup.line and sibling and (sibling / _SETUP_PACK).is_file():
        (folder / _SETUP_PACK).unlink()
        try:
            os.link(sibling / _SETUP_PACK, folder / _SETUP_PACK)
        except OSError:
            shutil.copyfile(sibling / _SETUP_PACK, folder / _SETUP_PACK)
    with (folder / "environment/Dockerfile").open("a") as dockerfile:
        dockerfile.write(
            f"COPY base.pack setup/repo.sh {STATE}/\n"
            f"RUN cd {STATE} && bash repo.sh checkout {task.code.commit} <base.pack && rm base.pack"
            " && bash repo.sh remember\n"
        )
    set_up_on = setup.code.commit if setup.line and setup.code else None
    spec = Spec(commit=task.code.commit, setup=setup.line, setup_commit=set_up_on, image=setup.image, tests=task.tests)
    files = {
        _BASE_PACK: task.code.pack(),
        SPEC: spec.model_dump_json(indent=2).encode() + b"\n",
        _TESTS_PATCH: task.test_patch,
        _FIX: task.fix,
        "tests/guard.json": guard.model_dump_json().encode() + b"\n",
        "solution/solve.sh": SOLVE.encode(),
        "tests/test.sh": b"#!/bin/bash\nexec python3 -I /tests/verify.py\n",
        **{
            f"tests/{name}": (INSIDE / name).read_bytes()
            for name in ("verify.py", "rules.py", "canaries.py", "recorder.py", "repo.sh")
        },
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    for name in ("solution/solve.sh", "tests/test.sh"):
        (folder / name).chmod(0o755)
    (folder / "instruction.md").write_text(task.instruction, encoding="utf-8")
    (folder / "task.toml").write_text(_toml(task.tags, task.seconds), encoding="utf-8")


def _toml(tags: Mapping[str, str], seconds: float) -> str:
    """Under Harbor too, only a patch goes from the agent's container to a fresh one."""
    take = {"command": f"bash {STATE}/repo.sh take"}
    return tomli_w.dumps(
        {
            "schema_version": "1.4",
            "artifacts": [f"{STATE}/change.patch"],
            "metadata": dict(tags),
            "verifier": {"timeout_sec": seconds, "environment_mode": "separate", "collect": [take]},
            "environment": {"workdir": WORKDIR, "network_mode": "no-network", "build_timeout_sec": 3600},
        }
    )
