"""Starting the scripted provider for a plan that names one of its models."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from evenhand.runner.planning.models import Model
from evenhand.runner.planning.plan import Plan


@asynccontextmanager
async def live_models(plan: Plan) -> AsyncIterator[Sequence[Model]]:
    """The plan's models, with the scripted provider started for those that need it."""
    if not any(model.scripted for model in plan.models):
        yield plan.models
        return
    from evenhand.providers.scripted import ScriptedProvider
    from evenhand.runner.scripted.scripts import script_for

    async with ScriptedProvider(script_for(plan), keep=False, window=plan.recipe.context_window) as scripted:
        yield [
            replace(model, route=replace(model.route, provider=scripted.provider)) if model.scripted else model
            for model in plan.models
        ]
