"""Tasks as a staged benchmark."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import cached_property
from pathlib import Path

from evenhand.benchmarks.tasks.judged import judge_files
from evenhand.benchmarks.tasks.regrading import SharedState
from evenhand.benchmarks.tasks.settings import TaskSettings
from evenhand.benchmarks.tasks.stage import PreparedTask, TaskStage
from evenhand.benchmarks.tasks.support import notes, require_supported
from evenhand.benchmarks.tasks.task import Task
from evenhand.options.recipe import Recipe
from evenhand.providers.allowed_variables import allowed_variables
from evenhand.records.benchmark import BenchmarkInfo, Grading
from evenhand.records.box import Access, Environment, Host
from evenhand.records.check import Finding
from evenhand.records.errors import InputError, SandboxError
from evenhand.records.problem import Problem, Snapshot
from evenhand.records.stage import Conditions, Stage, Step

ORACLE, BUILDS_AT_ONCE = "task verifier 3", 3


class Tasks:
    def __init__(
        self, name: str, tasks: Sequence[Task], recipe: Recipe, notes: Sequence[str] = (), hidden: Sequence[Path] = ()
    ) -> None:
        idle = tuple(task.name for task in tasks if task.ours.idle_passes)
        self.info = BenchmarkInfo(name=name, oracle=ORACLE, idle_passes=idle, notes=tuple(notes))
        self.tasks, self.problems = tasks, [task.problem for task in tasks]
        self._tasks, self._recipe = {task.name: task for task in tasks}, recipe
        self._hidden = (*hidden, *(task.files.root for task in tasks))
        self._allowed = allowed_variables(recipe)
        self._folders: dict[str, dict[str, Path]] = {}
        self._prepared: dict[str, PreparedTask] = {}
        self._stack = ExitStack()

    def environments(self, problem: Problem) -> Sequence[Environment]:
        # Whether it gets the network is settled once the sandbox is known, and is no reason to choose one.
        return self._settings(problem).environments

    def steps(self, problem: Problem) -> Sequence[Step]:
        settings, folders = self._settings(problem), self._uploads(self._tasks[problem.id])
        return [
            Step(
                part.instruction,
                part.table.name,
                part.table.agent.timeout_sec,
                part.table.agent.user,
                folders[part.solution] if part.solution else None,
                settings.solution_env,
            )
            for part in settings.task.parts
        ]

    async def prepare(self, problems: Sequence[Problem], host: Host) -> Conditions:
        chosen = [self._settings(problem, host) for problem in problems]
        require_supported(chosen, self._recipe, None)
        require_supported(chosen, self._recipe, host)
        steps = {problem.id: self.steps(problem) for problem in problems}
        hidden = (*self._hidden, *([self._scratch] if "_scratch" in vars(self) else []))
        shared = SharedState()
        for settings in chosen:
            name = settings.task.name
            self._prepared[name] = PreparedTask(
                settings, host, steps[name], self._folders[name], hidden, self._recipe, shared
            )
        labels = {settings.task.name: settings.labels for settings in chosen}
        return Conditions(await _images(chosen, host), labels, tuple(notes(chosen, host)), hidden)

    @asynccontextmanager
    async def stage(self, problem: Problem, host: Host, access: Access) -> AsyncIterator[Stage]:
        prepared = self._prepared[problem.id]
        async with prepared.opened(prepared.settings.agent_box, access) as box:
            yield TaskStage(prepared, box)

    async def grade(self, problem: Problem, snapshot: Snapshot, grading: Grading) -> list[Finding]:
        prepared = self._prepared[problem.id]
        found = {finding.check: finding for finding in grading.reviewed}
        rounds, barred = prepared.settings.rounds, False
        for number, (round, archive) in enumerate(zip(rounds, grading.archives, strict=False)):
            checks = round.part.checks
            # A gate that has no checks of its own leaves no finding when it opens, so it is tried again.
            gate = round.verifier_box and round.part.table.min_reward and number + 1 < len(grading.archives)
            if any(check.id not in found for check in checks) or (gate and not checks):
                findings, barred = prepared.findings(number, await prepared.settled(number, archive))
                found = {finding.check: finding for finding in findings} | found
                if barred:
                    break
        last = grading.archives[-1] if len(grading.archives) >= len(rounds) and not barred else None
        for check in prepared.settings.task.ours.judged:
            found[check.id] = await judge_files(check, problem.instruction, last, grading)
        rest = prepared.unreached(len(grading.archives), "the agent's try had ended.")
        return list(({finding.check: finding for finding in rest} | found).values())

    async def aclose(self) -> None:
        self._stack.close()

    def _settings(self, problem: Problem, host: Host | None = None) -> TaskSettings:
        images, copies = bool(host and host.images), getattr(host, "copies", False)
        return TaskSettings(self._tasks[problem.id], self._recipe, self._allowed, images=images, copies=copies)

    @cached_property
    def _scratch(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="evenhand-tasks-")))

    def _uploads(self, task: Task) -> dict[str, Path]:
        if task.name not in self._folders:
            scripts = {folder: "test.sh" for part in task.parts for folder in part.tests}
            scripts |= {part.solution: "solve.sh" for part in task.parts if part.solution}
            scripts |= {f"{part.folder}workdir": "setup.sh" for part in task.parts if part.folder}
            present = {folder: script for folder, script in scripts.items() if task.files.has_folder(folder)}
            self._folders[task.name] = {folder: self._upload(task, folder, present[folder]) for folder in present}
        return self._folders[task.name]

    def _upload(self, task: Task, folder: str, script: str) -> Path:
        if task.files.is_clean(folder, script):
            return task.files.root / folder
        try:
            copy = Path(tempfile.mkdtemp(dir=self._scratch), "copy")
            task.files.copy(folder, script, copy)
        except OSError as error:
            raise InputError(f"Cannot copy {task.folder / folder}: {error}") from error
        return copy


async def _images(chosen: Sequence[TaskSettings], host: Host) -> dict[str, str]:
    images, waiting = {}, iter(chosen)

    async def build() -> None:
        for settings in waiting:
            try:
                digests = [await host.prepare(environment) for environment in settings.environments]
            except SandboxError as error:
                raise SandboxError(f"The task {settings.task.name} cannot be prepared. {error}") from error
            images[settings.task.name] = " ".join(dict.fromkeys(filter(None, digests)))

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(BUILDS_AT_ONCE):
                group.create_task(build())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return {settings.task.name: images[settings.task.name] for settings in chosen if images[settings.task.name]}
