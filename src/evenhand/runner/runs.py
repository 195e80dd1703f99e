"""Starting a run, and resuming one."""

import asyncio
import re
import secrets
from datetime import datetime
from decimal import Decimal
from importlib.metadata import version
from os import PathLike
from pathlib import Path

from evenhand.inputs.recipes import make_recipe, read_recipe, recipe_toml
from evenhand.records.base import plain
from evenhand.records.call import Source
from evenhand.records.errors import InputError
from evenhand.records.outcome import Cause
from evenhand.records.recipe import Recipe
from evenhand.records.result import Manifest
from evenhand.runner.keys import require_same
from evenhand.runner.plan import Plan, planned
from evenhand.runner.publish import manifest_of
from evenhand.runner.reading import Run, show
from evenhand.runner.sitting import Sitting, Watcher
from evenhand.store import audits
from evenhand.store import folder as folders
from evenhand.store.evidence import Evidence


async def run(recipe: Recipe, *, watch: Watcher | None = None, stop: asyncio.Event | None = None) -> Run:
    """Carry out a recipe in a new folder.

    `watch` is called a few times a second. Setting `stop` ends the run as Ctrl-C does: calls in flight settle, and a
    partial run is returned. Cancelling ends it at once. Either way it can be resumed.
    """
    async with planned(recipe) as plan:
        folder = recipe.out or _new_folder(plan)
        folders.require_unused(folder)
        manifest = Manifest(
            recipe=plan.recipe,
            key=plan.key,
            benchmark=plan.benchmark.info.name,
            scripted=any(model.scripted for model in plan.models),
            notes=plan.notes,
            audit=audits.verdict(plan.key.benchmark),
            idle_passes=tuple(p.id for p in plan.problems if p.id in plan.benchmark.info.idle_passes),
            version=version("evenhand"),
            started=datetime.now().astimezone().isoformat(timespec="seconds"),
        )
        with folders.writing(folder) as evidence:
            if evidence.manifest():
                raise InputError(f"Another process has just made a run in {folder}.")
            evidence.plan(manifest, plan.problems)
            done = await _sit(plan, folder, evidence, manifest, watch, stop)
    if done.result.stop_cause is Cause.SETTING_REJECTED and {c.settled.source for c in done.calls()} == {
        Source.UNBILLED
    }:
        folders.discard(folder)
        raise InputError(f"{done.result.stop_reason} Nothing was spent.")
    return done


async def resume(
    folder: str | PathLike[str],
    *,
    max_usd: Decimal | str | None = None,
    concurrency: int | None = None,
    retries: int | None = None,
    watch: Watcher | None = None,
    stop: asyncio.Event | None = None,
) -> Run:
    """Run the units that are unscored, on the same ledger. `max_usd` is the new total for the whole run."""
    path = Path(folder)
    changes = {"max_usd": max_usd, "concurrency": concurrency, "retries": retries}
    budget = show(path).result.budget
    with folders.writing(path) as evidence:
        manifest = manifest_of(evidence, path)
        # The file, where there is one, lets a user follow data or a server that has moved.
        stored = read_recipe(path / folders.RECIPE) if (path / folders.RECIPE).exists() else dict(manifest.recipe)
        recipe = make_recipe(stored | {name: value for name, value in changes.items() if value is not None})
        used = budget.spent_usd + budget.unsettled_usd
        if max_usd is not None and recipe.max_usd and recipe.max_usd <= used:
            raise InputError(f"--max-usd is the total for the whole run, which has used ${plain(used)} already.")
        async with planned(recipe) as plan:
            attempts = [("k", manifest.recipe.k, recipe.k)] if recipe.k != manifest.recipe.k else []
            require_same([*manifest.key.differences(plan.key), *attempts])
            return await _sit(plan, path, evidence, manifest.model_copy(update={"recipe": plan.recipe}), watch, stop)


async def _sit(
    plan: Plan, folder: Path, evidence: Evidence, manifest: Manifest, watch: Watcher | None, stop: asyncio.Event | None
) -> Run:
    with folders.replacing(folder / folders.RECIPE) as file:
        file.write(recipe_toml(plan.recipe).encode())
    sitting = Sitting(plan, folder, evidence, manifest)
    return Run(folder, await sitting.hold(watch or (lambda progress: None), stop or asyncio.Event()))


def _new_folder(plan: Plan) -> Path:
    name = re.sub(r"[^\w-]+", "-", plan.benchmark.info.name)[:40].strip("-")
    return Path("runs") / f"{datetime.now():%Y%m%d-%H%M%S}-{name}-{secrets.token_hex(2)}"
