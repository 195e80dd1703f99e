"""Starting an experiment, resuming it, and reading it with its comparison."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import takewhile
from os import PathLike
from pathlib import Path

from evenhand.comparison.compare import compare
from evenhand.comparison.keys import require_comparable, sole_setting
from evenhand.ledger.shares import require_cap_above_used
from evenhand.options.experiment import MAX_ARMS, SHARED, Experiment, ExperimentLayout, require_arms_for
from evenhand.options.recipe import require_taken
from evenhand.records.base import digest
from evenhand.records.call import Role
from evenhand.records.comparison import Comparison
from evenhand.records.errors import InputError, KeyMismatchError
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.unit import Unit, unit_id
from evenhand.relay.pins import ignores_temperature
from evenhand.results.run import Run, manifest_of, show
from evenhand.runner.arm import Arm
from evenhand.runner.clusters import Clusters
from evenhand.runner.opening import create_run, discard_if_rejected, new_folder, reopen_run
from evenhand.runner.planning.models import notes_among_arms
from evenhand.runner.planning.plan import Plan, confirmed, planned, require_sandbox_used
from evenhand.runner.planning.windows import WindowTrials
from evenhand.runner.progress import Watcher
from evenhand.runner.session import RunSession
from evenhand.statistics.groups import Groups
from evenhand.stopping.looks import looks_at
from evenhand.stopping.savings import FEWEST
from evenhand.stopping.schedule import Schedule
from evenhand.stopping.summary import with_missed_saving
from evenhand.store import folder as folders
from evenhand.store.experiments import COMPARISON, read_layout, write_layout
from evenhand.store.manifest import RunManifest

BLOCK = 10
"""Problems that an arm takes at a stretch, where a local server must swap models between arms."""


@dataclass(frozen=True)
class ExperimentRun:
    folder: Path
    arms: Mapping[str, Run]
    comparison: Comparison | None
    """Provisional if it was cut short of a verdict. If it is None, `why_not_compared` says why."""
    refusal: str | None = None
    """Why the arms turned out not to be comparable."""

    @property
    def complete(self) -> bool:
        return all(run.result.score for run in self.arms.values())

    @property
    def why_not_compared(self) -> str:
        """Why the arms have no comparison. Empty if they can have one."""
        results = [run.result for run in self.arms.values()]
        empty = any(result.unscored == result.planned for result in results)
        nothing = "There is nothing to compare yet: an arm has no scored unit." if empty else ""
        return self.refusal or results[0].only_a_part or nothing

    @property
    def settled(self) -> bool:
        """Whether it stopped early or ran to its end, and no unit lost to a fault could change the verdict."""
        found = self.comparison
        return bool(found and not found.depends_on_unscored and (found.stopped_early or not self.cut_short))

    @property
    def cut_short(self) -> bool:
        return any(
            result.outcomes[Outcome.NOT_RUN]
            or result.outcomes[Outcome.SPENDING_CAP]
            or Cause.INTERRUPTED in result.causes
            for result in (run.result for run in self.arms.values())
        )


async def experiment(
    design: Experiment,
    *,
    announce: Callable[[Mapping[str, Plan]], None] | None = None,
    watch: Watcher | None = None,
    stop: asyncio.Event | None = None,
) -> ExperimentRun:
    """Run the arms interleaved, under one cap. `announce` gets each arm's plan before anything is spent."""
    _require_arms(design)
    first = next(iter(design.arms.values()))
    async with AsyncExitStack() as stack:
        plans = {name: await stack.enter_async_context(planned(recipe)) for name, recipe in design.arms.items()}
        require_sandbox_used(plans.values())
        layout = _layout(design, plans)
        _require_enough_to_stop(plans[layout.arms[0]])
        folder = first.out or new_folder(f"{plans[layout.arms[0]].benchmark.info.name}-experiment")
        for path in (folder, *(folder / name for name in plans)):
            folders.require_unused(path)
        if announce:
            announce(plans)
        clusters, trials = await stack.enter_async_context(Clusters()), WindowTrials()
        plans = {name: await clusters.admit(plan) for name, plan in plans.items()}
        plans = {name: await confirmed(plan, trials) for name, plan in plans.items()}
        layout = _layout(design, plans)
        arms = [stack.enter_context(create_run(plan, folder / name)) for name, plan in _as_arms(plans)]
        write_layout(folder, layout)
        runs = await _run_session(folder, layout, arms, watch, stop)
    if error := discard_if_rejected(runs):
        folders.discard(folder)
        raise error
    return published(folder, layout, runs)


async def resume_experiment(
    folder: str | PathLike[str],
    *,
    max_usd: Decimal | str | None = None,
    regrade: bool = False,
    watch: Watcher | None = None,
    stop: asyncio.Event | None = None,
    **changes: object,
) -> ExperimentRun:
    """Run the unscored units in the same order, on the same ledger. `max_usd` is the new total over all arms.

    An experiment that has stopped early is finished, unless `stop_early` is given.
    """
    require_taken("resume", changes)
    path, changes = Path(folder), changes | {"max_usd": max_usd}
    layout = read_layout(path)
    before = [show(path / name) for name in layout.arms]
    if changes.get("stop_early"):
        require_arms_for(_manifest_of(before[0].folder).recipe.model_copy(update={"stop_early": True}), len(before))
    elif not regrade and _has_stopped_early(path):
        changes["stop_early"] = False
    trials = WindowTrials(used=require_cap_above_used(max_usd, [run.result for run in before]))
    async with Clusters() as clusters, AsyncExitStack() as stack:
        opening = (reopen_run(run.folder, changes, trials, clusters, regrade=regrade) for run in before)
        arms = [await stack.enter_async_context(one) for one in opening]
        if len({arm.plan.recipe.max_usd for arm in arms}) > 1:
            raise InputError(f"The arms' recipes in {path} name different caps. Give the one over all as --max-usd.")
        runs = await _run_session(path, layout, arms, watch, stop)
    return published(path, layout, runs)


def show_experiment(folder: str | PathLike[str]) -> ExperimentRun:
    """Open an experiment, finished or not."""
    layout = read_layout(Path(folder))
    return _compared(Path(folder), layout, [show(Path(folder) / name) for name in layout.arms])


def _require_arms(design: Experiment) -> None:
    if not 2 <= len(design.arms) <= MAX_ARMS:
        raise InputError(
            f"An experiment has 2 to {MAX_ARMS} arms, and this has {len(design.arms)}. "
            'Give a list, such as model = ["a", "b"], or an [[arms]] table for each.'
        )
    for name in design.arms:
        if Path(name).name != name or name.startswith(".") or name.endswith(".json") or not name.isprintable():
            raise InputError(f"An arm's name is that of its folder, which {name!r} cannot be.")
    for option in SHARED:
        if len({getattr(recipe, option) for recipe in design.arms.values()}) > 1:
            raise InputError(f"The arms differ in {option}, which is the same for all arms of an experiment.")
    require_arms_for(next(iter(design.arms.values())), len(design.arms))


def _require_enough_to_stop(plan: Plan) -> None:
    if plan.recipe.stop_early and (size := Groups([problem.group for problem in plan.problems]).count) < FEWEST:
        raise InputError(f"--stop-early needs at least {FEWEST} problems, or groups of them, and this has {size}.")


def _has_stopped_early(folder: Path) -> bool:
    """Whether the experiment has reported an early stop. One that was killed before that is still to stop."""
    if not (folder / COMPARISON).exists() or not _manifest_of(folder / read_layout(folder).arms[0]).recipe.stop_early:
        return False
    done = show_experiment(folder)
    return bool(done.settled and done.comparison and done.comparison.stopped_early)


def _layout(design: Experiment, plans: Mapping[str, Plan]) -> ExperimentLayout:
    """Work out what the arms vary, and refuse arms that could not be compared."""
    _require_heeded(plans)
    keys = [plan.key for plan in plans.values()]
    vary = tuple(dict.fromkeys((*design.vary, *sole_setting(keys))))
    require_comparable(keys, vary=vary, allow_budget_mismatch=design.allow_budget_mismatch)
    seed = next(iter(design.arms.values())).seed
    return ExperimentLayout(arms=tuple(plans), seed=seed, vary=vary, allow_budget_mismatch=design.allow_budget_mismatch)


def _require_heeded(plans: Mapping[str, Plan]) -> None:
    """Refuse arms that differ in a temperature which the model ignores, as only noise would be compared."""
    first: dict[str, float | None] = {}
    for plan in plans.values():
        for route in (model.route for model in plan.models if model.role is Role.AGENT and model.duty == "main"):
            why, temperature = ignores_temperature(route, plan.key.sampler), plan.recipe.temperature
            if why and first.setdefault(route.name, temperature) != temperature:
                raise InputError(f"The arms of {route.name} differ in temperature. {why}")


def _as_arms(plans: Mapping[str, Plan]) -> Iterator[tuple[str, Plan]]:
    """Add the experiment's notes to each plan, and name the arm in a note that is not true of all."""
    recipes = [plan.recipe for plan in plans.values()]
    shared = ["The run's cap covers all arms of the experiment together."] if recipes[0].max_usd else []
    models = [model for plan in plans.values() for model in plan.models]
    each = {name: notes_among_arms(plan.notes, plan.recipe, plan.models, models) for name, plan in plans.items()}
    for name, plan in plans.items():
        notes = (n if all(n in others for others in each.values()) else f"In {name}: {n}" for n in each[name])
        yield name, replace(plan, notes=(*notes, *shared))


async def _run_session(
    folder: Path, layout: ExperimentLayout, arms: Sequence[Arm], watch: Watcher | None, stop: asyncio.Event | None
) -> list[Run]:
    problems = [{problem.id: problem for problem in arm.plan.problems} for arm in arms]
    swaps = _swaps_models(arms)
    block = max(BLOCK, arms[0].plan.concurrency) if swaps else 1
    recipe = arms[0].plan.recipe
    schedule = Schedule(looks_at([(arm.evidence, arm.manifest) for arm in arms])) if recipe.stop_early else None
    stretches = schedule.stretches if schedule else [list(problems[0])]
    turns = (turn for stretch in stretches for turn in order(stretch, recipe.k, layout.seed, len(arms), block))
    owns = arms[0].plan.owns
    units = ((arms[arm], Unit(problems[arm][name], attempt)) for arm, name, attempt in turns if owns(name, attempt))
    (folder / COMPARISON).unlink(missing_ok=True)
    results = await RunSession(folder, arms, units, one_arm_at_a_time=swaps, schedule=schedule).run(watch, stop)
    return [Run(arm.folder, result) for arm, result in zip(arms, results, strict=True)]


def _swaps_models(arms: Sequence[Arm]) -> bool:
    local = {
        (tuple(model.route.provider.urls.values()), model.route.model)
        for arm in arms
        for model in arm.plan.models
        if model.role is Role.AGENT and model.route.provider.local and not model.scripted
    }
    return len({server for server, _ in local}) < len(local)


def published(folder: Path, layout: ExperimentLayout, runs: Sequence[Run]) -> ExperimentRun:
    done = _compared(folder, layout, runs)
    if done.comparison:
        comparison = with_missed_saving(done.comparison, [(run.folder, _manifest_of(run.folder)) for run in runs])
        folders.write_record(folder / COMPARISON, comparison)
        return replace(done, comparison=comparison)
    return done


def _compared(folder: Path, layout: ExperimentLayout, runs: Sequence[Run]) -> ExperimentRun:
    done = ExperimentRun(folder, dict(zip(layout.arms, runs, strict=True)), None)
    if done.why_not_compared:
        return done
    try:
        comparison = compare(folder)
        # Where a cap stopped it half way, the bounds say little, and the start of the order is still a fair sample.
        undecided = comparison.gate.status == "undecided" if comparison.gate else comparison.depends_on_unscored
        # One that may stop early is looked at only where that was planned.
        if (
            undecided
            and done.cut_short
            and not _manifest_of(runs[0].folder).recipe.stop_early
            and (only := _finished_by_all(runs, layout.seed))
        ):
            comparison = compare(folder, only=only)
    except KeyMismatchError as error:
        return replace(done, refusal=str(error))
    return replace(done, comparison=comparison)


def _manifest_of(arm: Path) -> RunManifest:
    with folders.reading(arm) as evidence:
        return manifest_of(evidence, arm)


def _finished_by_all(runs: Sequence[Run], seed: int) -> set[str]:
    """The start of the order, up to the first unit that was cut off in any arm.

    Later units that did finish are the quick and cheap ones, and would bias it. Those lost to a fault are left out.
    """
    problems: dict[str, None] = {}
    cut, lost = set(), set()
    for unit in (unit for run in runs for unit in run.units()):
        problems[unit.problem] = None
        if unit.outcome is Outcome.INFRASTRUCTURE and unit.cause is not Cause.INTERRUPTED:
            lost.add(unit.id)
        elif not unit.outcome.scored:
            cut.add(unit.id)
    ids = (unit_id(*slot) for slot in slots(list(problems), runs[0].result.k, seed))
    return set(takewhile(lambda unit: unit not in cut, ids)) - lost


# The order of the units, in which a provider's bad hour or the cap cuts every arm alike


def slots(problems: Sequence[str], k: int, seed: int) -> Iterator[tuple[str, int]]:
    """Yield each problem and attempt, first attempts first. They are shuffled by hash, so any Python gives the same."""
    for attempt in range(k):
        for problem in sorted(problems, key=lambda name: digest([str(seed), attempt, name])):
            yield problem, attempt


def order(problems: Sequence[str], k: int, seed: int, arms: int, block: int = 1) -> Iterator[tuple[int, str, int]]:
    """Yield the arm, problem and attempt of each unit. The arm that ends a block begins the next, to save a swap."""
    turn = sorted(range(arms), key=lambda arm: digest([str(seed), arm]))
    everything = slots(problems, k, seed)
    for _ in range(k):
        for start in range(0, len(problems), block):
            stretch = [next(everything) for _ in problems[start : start + block]]
            yield from ((arm, *slot) for arm in turn for slot in stretch)
            turn.insert(0, turn.pop())
