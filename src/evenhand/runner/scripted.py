"""Tells the built-in scripted models a run's problems, so that a recipe can be tried for free."""

import re
from collections.abc import AsyncIterator, Awaitable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Protocol, runtime_checkable

from evenhand.graders.judging import LABEL, SYSTEM
from evenhand.graders.replies import folded
from evenhand.providers.scripted import ScriptedProvider
from evenhand.providers.scripted.attempts import AttemptNumbers
from evenhand.providers.scripted.models import AnsweringScript, StepSolution
from evenhand.providers.scripted.script import Reply, Request, Script
from evenhand.records.dialogue import transcript_of
from evenhand.records.problem import Problem
from evenhand.runner import hooks
from evenhand.runner.planning.models import Model
from evenhand.runner.planning.plan import Plan
from evenhand.runner.planning.sandboxes import HOW_TO_ANSWER

_BLOCK = re.compile(r"<(\w+)-([0-9a-f]{16})>\n(.*?)\n</\1-\2>", re.DOTALL)
_ASKED = re.compile(rf"^({LABEL}\S*): PASS$", re.MULTILINE)


@runtime_checkable
class ScriptedBenchmark(Protocol):
    def scripted_model(self, otherwise: Script, own: AttemptNumbers) -> Script:
        """A script for its own kind of problem. `own` has a shard's attempts, by problem."""


class ScriptedSteps(Protocol):
    def scripted_model(self, plan: Plan, otherwise: Script, own: AttemptNumbers) -> Script:
        """A script that follows a plan of steps. `own` has a shard's attempts, by prompt."""


@asynccontextmanager
async def serving(plan: Plan) -> AsyncIterator[Sequence[Model]]:
    """Start the scripted provider, and yield the plan's models with the scripted ones routed to it."""
    async with ScriptedProvider(script_for(plan), keep=False, window=plan.recipe.context_window) as scripted:
        yield [
            replace(model, route=replace(model.route, provider=scripted.provider)) if model.scripted else model
            for model in plan.models
        ]


def script_for(plan: Plan) -> Script:
    owns, sharded = plan.owns, plan.problems if plan.recipe.shard else ()
    own = {p.id: [attempt for attempt in range(plan.recipe.k) if owns(p.id, attempt)] for p in sharded}
    by_prompt = {prompt: own[p.id] for p in sharded for prompt in (plan.prompts.user(p), *_solutions(plan, [p]))}
    script: Script = AnsweringScript(_solutions(plan, plan.problems), by_prompt)
    if plan.staged and plan.recipe.follows_plan:
        steps: ScriptedSteps = hooks.load("steps")
        script = steps.scripted_model(plan, script, by_prompt)
    if isinstance(plan.benchmark, ScriptedBenchmark):
        script = plan.benchmark.scripted_model(script, own)
    return _with_judge(script, plan)


def _solutions(plan: Plan, problems: Iterable[Problem]) -> dict[str, str | StepSolution]:
    solutions: dict[str, str | StepSolution] = {}
    for problem in problems:
        if not plan.staged:
            solutions[plan.prompts.user(problem) + (HOW_TO_ANSWER if plan.agent.needs_box else "")] = problem.solution
            if plan.agent.application:
                # It writes its own prompt around the question.
                solutions.setdefault(problem.fields.get("question", problem.instruction), problem.solution)
            continue
        steps = plan.staged.steps(problem)
        for step in steps:
            prompt = plan.prompts.user(problem.model_copy(update={"instruction": step.instruction}))
            solutions[prompt] = StepSolution(step.solution, step is steps[-1])
    return solutions


def _with_judge(script: Script, plan: Plan) -> Script:
    """Add a judge that passes the reference or a solution, word for word. It understands nothing.

    Where there is neither, it passes any answer that gives no verdict.
    """
    solutions = {folded(problem.solution) for problem in plan.problems} - {""}
    # A conversation has the user's words too, so it is known by the agent's.
    said = {folded(f"agent: {text}") for p in plan.problems if (t := transcript_of(p.solution)) for text in t.said}

    def answer(request: Request) -> Reply | Awaitable[Reply]:
        if not (blocks := _BLOCK.findall(request.prompt)) or SYSTEM not in str(request.body):
            return script(request)
        data = {name: folded(text) for name, _, text in blocks}
        label = _ASKED.findall(request.prompt)[-1]
        if "reference" in data:
            passed = data["answer"] == data["reference"]
        elif said:
            passed = any(text in data["answer"] for text in said)
        else:
            passed = data["answer"] in solutions if solutions else label == LABEL
        return Reply(f"A scripted judge only compares texts.\n{label}: {'PASS' if passed else 'FAIL'}")

    return answer
