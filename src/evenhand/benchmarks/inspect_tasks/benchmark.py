"""An Inspect task as a benchmark. Its solver is the agent, and its scorers give the verdict.

Both run under Inspect, in a child process that has no API key. The problems, the schedule, the calls and the blame
are Evenhand's.
"""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from evenhand.benchmarks.inspect_tasks.attempt import Attempt, RelayState, Solver, described
from evenhand.benchmarks.inspect_tasks.description import (
    Description,
    choose_verdicts,
    notes_on_models,
    require_models,
    stands_for,
)
from evenhand.benchmarks.inspect_tasks.process import Json, TaskProcess, environment
from evenhand.benchmarks.inspect_tasks.scores import question_of
from evenhand.inputs.compact import CompactList
from evenhand.options.inspect_tasks import UNNAMED, task_named
from evenhand.options.recipe import Recipe
from evenhand.providers.allowed_variables import allowed_variables
from evenhand.providers.protocol_choice import GENERATING
from evenhand.records.agent import Agent, AgentInfo
from evenhand.records.base import digest
from evenhand.records.benchmark import BenchmarkInfo, Grading, PanelJudge
from evenhand.records.call import Endpoint, Role
from evenhand.records.check import Check, Finding
from evenhand.records.errors import InputError, about
from evenhand.records.problem import Problem, Snapshot
from evenhand.records.unit import Unit

if TYPE_CHECKING:
    from evenhand.providers.scripted import Script

VERSION = 1
TURNS = 1000
"""What a unit gets, unless the task allows more. A task's own limits are meant to come first."""
FIRST_FAILURES = 5
"""A run stops if the task fails on so many samples before it has scored one."""
_SANDBOXES_A_CORE = 2
_NOT_TAKEN = {
    "agent": "The agent of an Inspect task is its own solver, so it takes no --agent, and cannot be audited.",
    "prompt_template": "An Inspect task's solver writes its own prompts. Leave --prompt-template out.",
    "grader": "An Inspect task has its own scorers, which --scorer chooses among. Leave --grader out.",
    "cluster": "An Inspect task does not run on a cluster. To use several machines, give each a --shard.",
}


def load_task(recipe: Recipe) -> "InspectTask":
    file, name = task_named(recipe.benchmark)
    path = Path(os.path.expanduser(file)).absolute() if file else None  # noqa: PTH111
    if path and not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for an overlong name)
        raise InputError(f"There is no file {file}.")
    if not path and not all(name.partition("/")):
        raise InputError("Name an Inspect task as inspect:FILE.py[@TASK], or as inspect:PACKAGE/TASK.")
    for option, why in _NOT_TAKEN.items():
        if getattr(recipe, option):
            with about(option):
                raise InputError(why)
    request = {"file": path and str(path), "name": name, "args": recipe.task_arg, "roles": recipe.model_role}
    model = recipe.model or "model"
    process = TaskProcess(environment(allowed_variables(recipe)))
    try:
        messages = process.survey(request | {"model": model if "/" in model else f"custom/{model}"})
        return InspectTask(recipe, process, Description.model_validate(next(messages)), messages)
    except BaseException as error:
        process.close()
        if isinstance(error, InputError):
            error.args = (f"{recipe.benchmark} cannot be run. {error}",)
        raise


class InspectTask:
    def __init__(self, recipe: Recipe, process: TaskProcess, task: Description, samples: Iterable[Json]) -> None:
        self._process, self._task = process, task
        _require_limits(task, recipe)
        roles, self._verdicts = require_models(task, recipe), choose_verdicts(task, recipe)
        score, scale, least = self._verdicts.score, self._verdicts.scale, self._verdicts.least
        metrics = task.metrics_for(score)
        group = next((metric.cluster for metric in metrics if metric.cluster), "")
        checks = (Check(id=score, judged=task.is_judged(score)),)
        self.problems = CompactList(_problem(sample, checks, group) for sample in samples)
        passing = {"below": least} if self._verdicts.lower else least
        # Those calls are the agent's, whether or not the user has had to say so.
        cast = {name: role for name, role in recipe.model_role.items() if name != UNNAMED}
        grading = digest([task.inspect, task.code, task.grading, score, scale, passing, cast])
        self.info = BenchmarkInfo(
            name=task.name,
            oracle=f"inspect/{VERSION}/{grading}",
            roles=roles,
            turns=int(max(TURNS, task.limits.get("message_limit", 0), task.limits.get("turn_limit", 0))),
            by=tuple({metric.by: None for metric in metrics if metric.by and metric.by in self.problems[0].tags}),
            notes=(*self._verdicts.notes(), *notes_on_models(task, recipe), *_notes(task, recipe)),
        )
        self._attempts: dict[str, Attempt] = {}
        self._failures: int | None = 0
        self._fatal: str | None = None

    def own_agent(self, system: str | None, prompts: Mapping[str, str]) -> Agent:
        task = self._task
        info = AgentInfo(
            name="inspect", version=task.inspect, prompts=dict(prompts), build=task.solver, apis=GENERATING
        )
        most = task.max_samples or (_SANDBOXES_A_CORE * (os.cpu_count() or 1) if task.sandboxes else None)
        return Solver(info, system, self._attempts, most)

    @asynccontextmanager
    async def open_attempt(
        self,
        unit: Unit,
        user: Endpoint | None,
        judges: Sequence[PanelJudge],
        state: Callable[[], Awaitable[RelayState]],
        *,
        first: bool,
    ) -> AsyncIterator[Attempt]:
        helpers = {
            Role.USER: [described(user, Role.USER)] if user else [],
            Role.JUDGE: [described(one.endpoint, Role.JUDGE, stands_for(self._task, one.name)) for one in judges],
        }
        await self._process.start()
        with self._process.inbox() as (number, inbox):
            attempt = self._attempts[unit.id] = Attempt(self._process, number, inbox, self._verdicts, helpers, state)
            try:
                yield attempt
            finally:
                self._attempts.pop(unit.id).drop()
                self._learn_from(attempt, first=first)

    @property
    def fault(self) -> str | None:
        return self._fatal or self._process.ended

    def _learn_from(self, attempt: Attempt, *, first: bool) -> None:
        if attempt.fatal:
            self._fatal = self._fatal or attempt.error
        elif attempt.scored:
            self._failures = None
        # Samples that have failed before come first in a resumed run, and say nothing of the others.
        elif attempt.error and first and self._failures is not None:
            self._failures += 1
            if self._failures >= FIRST_FAILURES:
                self._fatal = self._fatal or f"The task has scored none of its first samples. {attempt.error}"

    async def grade(self, problem: Problem, snapshot: Snapshot, grading: Grading) -> Iterable[Finding]:
        return grading.reviewed

    def scripted_model(self, otherwise: "Script", own: object) -> "Script":
        from evenhand.benchmarks.inspect_tasks.scripted import in_inspects_forms

        return in_inspects_forms(otherwise)

    async def aclose(self) -> None:
        await self._process.aclose()


def _problem(sample: Json, checks: tuple[Check, ...], group: str) -> Problem:
    return Problem(
        id=sample["id"],
        instruction=question_of(sample),
        solution=sample["target"],
        checks=checks,
        reference=sample["hash"],
        tags=sample["tags"],
        group=sample["tags"].get(group, ""),
    )


def _require_limits(task: Description, recipe: Recipe) -> None:
    if (cost := task.limits.get("cost_limit")) and not recipe.max_usd_per_unit:
        raise InputError(f"It limits a sample's cost, by Inspect's own prices. Give --max-usd-per-unit {cost:g}.")
    scripted = (recipe.model or "scripted/").startswith("scripted/") and not recipe.base_url
    with about("sandbox"):
        if "local" in task.sandboxes and recipe.sandbox != "local" and not scripted:
            raise InputError(
                "Its sandbox is Inspect's `local`, so the model's commands would run on this machine with no "
                "isolation. To accept that, give --sandbox local."
            )
        if task.sandboxes and recipe.sandbox not in ("auto", *task.sandboxes):
            raise InputError(f"It has its own sandbox, Inspect's {task.sandboxes[0]}. Leave --sandbox out.")


def _notes(task: Description, recipe: Recipe) -> Iterator[str]:
    if "local" in task.sandboxes:
        yield "Code runs in Inspect's local sandbox, which does not isolate it from this machine."
    if task.epochs != recipe.k and task.epochs > 1:
        yield f"The task asks for {task.epochs} epochs, and this run makes {recipe.k}. To match, give -k {task.epochs}."
    if reducers := [name for name in task.reducers if name != "mean"]:
        yield f"The task combines its epochs by {', '.join(reducers)}. The pass rate is their mean; see also pass@k."
