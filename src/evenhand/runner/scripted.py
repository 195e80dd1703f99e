"""Starting the scripted provider for a plan that names one of its models."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from evenhand.runner.desk import HOW_TO_ANSWER
from evenhand.runner.models import Model
from evenhand.runner.plan import Plan


@asynccontextmanager
async def live_models(plan: Plan) -> AsyncIterator[Sequence[Model]]:
    """The plan's models, with the scripted provider started for those that need it."""
    if not any(model.scripted for model in plan.models):
        yield plan.models
        return
    from evenhand.providers.scripted import ScriptedProvider
    from evenhand.providers.scripted.models import Answering, StepSolution

    solutions: dict[str, str | StepSolution] = {}
    for problem in plan.problems:
        if not plan.staged:
            solutions[plan.prompts.user(problem) + HOW_TO_ANSWER * plan.agent.needs_box] = problem.solution
            continue
        steps = plan.staged.steps(problem)
        for step in steps:
            prompt = plan.prompts.user(problem.model_copy(update={"instruction": step.instruction}))
            solutions[prompt] = StepSolution(step.solution, step is steps[-1])
    async with ScriptedProvider(Answering(solutions), keep=False) as scripted:
        yield [
            replace(model, route=replace(model.route, provider=scripted.provider)) if model.scripted else model
            for model in plan.models
        ]
