"""Starting a run, and resuming one."""

import asyncio
from decimal import Decimal
from os import PathLike
from pathlib import Path

from evenhand.ledger.shares import require_cap_above_used
from evenhand.options.experiment import require_arms_for
from evenhand.options.recipe import Recipe, require_taken
from evenhand.records.errors import InputError
from evenhand.results.run import Run, show
from evenhand.runner.arm import Arm
from evenhand.runner.clusters import Clusters
from evenhand.runner.opening import create_run, discard_if_rejected, new_folder, reopen_run
from evenhand.runner.planning.plan import confirmed, planned, require_sandbox_used
from evenhand.runner.planning.windows import WindowTrials
from evenhand.runner.progress import Watcher
from evenhand.runner.session import RunSession
from evenhand.store.experiments import experiment_of
from evenhand.store.folder import require_unused


async def run(recipe: Recipe, *, watch: Watcher | None = None, stop: asyncio.Event | None = None) -> Run:
    """Carry out a recipe in a new folder.

    `watch` is called a few times a second. Setting `stop` ends the run as Ctrl-C does: calls in flight settle, and a
    partial run is returned. Cancelling ends it at once. Either way it can be resumed.
    """
    require_arms_for(recipe, 1)
    async with planned(recipe) as plan, Clusters() as clusters:
        require_sandbox_used([plan])
        folder = recipe.out or new_folder(plan.benchmark.info.name)
        require_unused(folder)
        with create_run(await confirmed(await clusters.admit(plan)), folder) as arm:
            done = await _run_session(arm, watch, stop)
    if error := discard_if_rejected([done]):
        raise error
    return done


async def resume(
    folder: str | PathLike[str],
    *,
    max_usd: Decimal | str | None = None,
    regrade: bool = False,
    watch: Watcher | None = None,
    stop: asyncio.Event | None = None,
    **changes: object,
) -> Run:
    """Run the units that are unscored, on the same ledger. `max_usd` is the new total for the whole run.

    That holds for a shard too, which takes its share of it. `changes` are the other options of `evenhand resume`, such
    as `concurrency`. With `regrade`, a change to the grader or to the expected answers is taken, and the stored answers
    are graded again.
    """
    require_taken("resume", changes)
    path, changes = Path(folder), changes | {"max_usd": max_usd}
    trials = WindowTrials(used=require_cap_above_used(max_usd, [show(path).result]))
    if whole := experiment_of(path):
        raise InputError(f"{path} is an arm of an experiment, whose cap covers them all. Resume {whole}.")
    if changes.get("stop_early"):
        raise InputError(f"--stop-early is for an experiment, and {path} is one run.")
    async with Clusters() as clusters, reopen_run(path, changes, trials, clusters, regrade=regrade) as arm:
        return await _run_session(arm, watch, stop)


async def _run_session(arm: Arm, watch: Watcher | None, stop: asyncio.Event | None) -> Run:
    (result,) = await RunSession(arm.folder, [arm], ((arm, unit) for unit in arm.plan.units())).run(watch, stop)
    return Run(arm.folder, result)
