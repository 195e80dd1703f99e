"""Forecasting a run or an experiment, with a small capped pilot if one is asked for."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from decimal import Decimal
from itertools import islice

from evenhand.forecasts.outlook import outlook
from evenhand.forecasts.records import AffordablePlan, Estimate, Forecast, Pilot
from evenhand.inputs.recipes import make_recipe
from evenhand.options.experiment import Experiment
from evenhand.options.recipe import Recipe, defaults
from evenhand.records.errors import InputError
from evenhand.results.run import Run
from evenhand.runner.experiments import experiment, slots
from evenhand.runner.opening import new_folder
from evenhand.runner.planning.plan import Outline, outlined, require_sandbox_used
from evenhand.runner.progress import Watcher
from evenhand.runner.runs import run
from evenhand.statistics.extrapolation import LEAST_SCORED, total
from evenhand.statistics.significance import Level, detectable_difference

PILOT_UNITS, PILOT_USD = 10, Decimal(1)
_ATTEMPTS = (1, 3, 5, 10)


async def forecast(
    plan: Recipe | Experiment,
    *,
    pilot: int | None = None,
    pilot_usd: Decimal | str | None = None,
    watch: Watcher | None = None,
    stop: asyncio.Event | None = None,
) -> Forecast:
    """Spends nothing, and needs no key, unless `pilot` (units in each arm) or `pilot_usd` (its cap) is given.

    The recipe's `max_usd` is the sum to plan for, and its `out` the pilot's folder.
    """
    design = plan if isinstance(plan, Experiment) else Experiment(arms={"run": plan})
    if any(one.shard for one in design.arms.values()):
        raise InputError("A forecast is of the whole run. Leave --shard out: each shard takes an even part of it.")
    async with AsyncExitStack() as stack:
        arms = {name: await stack.enter_async_context(outlined(one, keys=False)) for name, one in design.arms.items()}
        require_sandbox_used(arms.values())
        free = outlook(arms)
    if pilot is None and pilot_usd is None:
        return free
    small = _pilots_design(design, arms, free, PILOT_UNITS if pilot is None else pilot, pilot_usd)
    recipe = next(iter(small.arms.values()))
    if len(arms) > 1:
        runs = list((await experiment(small, watch=watch, stop=stop)).arms.values())
    else:
        runs = [await run(recipe, watch=watch, stop=stop)]
    return _informed(free, recipe, runs, next(iter(arms.values())), min(arm.concurrency for arm in arms.values()))


def _pilots_design(
    design: Experiment, arms: Mapping[str, Outline], free: Forecast, units: int, usd: Decimal | str | None
) -> Experiment:
    if units < LEAST_SCORED:
        raise InputError(f"A pilot needs at least {LEAST_SCORED} units to give a range, and --pilot is {units}.")
    first = next(iter(arms.values()))
    try:
        cap = make_recipe({"benchmark": "any", "max_usd": usd}).max_usd
    except InputError as error:
        raise InputError(str(error).replace("--max-usd", "--pilot-usd")) from None
    models = [model for arm in arms.values() for model in arm.models]
    # Only models on this machine may go uncapped for want of a price.
    if all(model.price for model in models) or not all(model.route.provider.local for model in models):
        cap = cap or min(PILOT_USD, free.max_usd or PILOT_USD)
    ids = [problem for problem, _ in islice(slots([p.id for p in first.problems], 1, first.recipe.seed), units)]
    changes = {"include": tuple(ids), "exclude": (), "sample": None, "limit": None, "k": -(-units // len(ids))}
    rest = {"max_usd": cap, "fail_under": None, "out": first.recipe.out or new_folder(f"{free.benchmark}-pilot")}
    rest |= defaults("stop_early", "max_drop")
    return design.model_copy(update={"arms": {n: r.model_copy(update=changes | rest) for n, r in design.arms.items()}})


def _informed(free: Forecast, recipe: Recipe, runs: Sequence[Run], first: Outline, concurrency: int) -> Forecast:
    scored = [[unit for unit in one.units() if unit.outcome.scored] for one in runs]
    planned, count = sum(one.result.planned for one in runs), sum(map(len, scored))
    estimate, notes = None, []
    if min(map(len, scored)) >= LEAST_SCORED:
        each = free.problems * free.attempts
        low, usd, high = (
            Decimal(f"{amount:.4g}")
            for amount in total([[float(u.cost_usd + u.unsettled_usd) for u in units] for units in scored], each)
        )
        times = total([[unit.seconds for unit in units] for units in scored], each)
        soon, seconds, late = (round(time / min(concurrency, free.units), 3) for time in times)
        priced = not any(one.result.budget.unpriced_calls for one in runs)
        estimate = Estimate(
            usd=usd if priced else None,
            usd_range=(low, high) if priced else None,
            seconds=seconds,
            seconds_range=(soon, late),
        )
    if count < planned:
        why = next((one.result.stop_reason for one in runs if one.result.stop_reason), "`evenhand show` says why.")
        bias = " Those cut off tend to be the more expensive ones, so the estimate is likely low." if estimate else ""
        notes.append(f"The pilot left {planned - count} of its {planned} units unscored. {why}{bias}")
    pilot = Pilot(
        folder=str(recipe.out),
        planned=planned,
        scored=count,
        spent_usd=sum((one.result.budget.spent_usd for one in runs), Decimal()),
        max_usd=recipe.max_usd,
        estimate=estimate,
    )
    update: dict[str, object] = {"pilot": pilot, "notes": tuple(notes)}
    if estimate and estimate.usd is not None:
        usd = estimate.usd
        update["stops"] = tuple(one.model_copy(update={"usd": usd * Decimal(str(one.share))}) for one in free.stops)
    if estimate and estimate.usd_range and estimate.usd_range[1] and free.max_usd:
        low, high = estimate.usd_range
        update["buys"] = tuple(_purchases(free, high, len(first.benchmark.problems)))
        if free.cap_buys_plan == "unknown" and not low <= free.max_usd < high:
            update["cap_buys_plan"] = "unlikely" if free.max_usd < low else "likely"
    return free.model_copy(update=update)


def _purchases(free: Forecast, costliest: Decimal, available: int) -> Iterator[AffordablePlan]:
    assert free.max_usd
    affordable = int(free.max_usd / costliest * free.problems * free.attempts)
    for attempts in sorted({*_ATTEMPTS, free.attempts}):
        if problems := min(available, affordable // attempts):
            alpha = Level.of_pairs(len(free.arms)).alpha
            difference = detectable_difference(problems, attempts, alike=free.alike, alpha=alpha)
            yield AffordablePlan(problems=problems, attempts=attempts, detectable_difference=difference)
