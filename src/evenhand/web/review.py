"""Check a launch before it is queued: its prices, its forecast and its preflight. Nothing here spends money."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from itertools import zip_longest

from evenhand.comparison.keys import require_comparable
from evenhand.forecasts.outlook import outlook
from evenhand.forecasts.records import Forecast
from evenhand.forecasts.summary import forecast_rows
from evenhand.options.declaration import Need
from evenhand.options.experiment import Experiment
from evenhand.options.recipe import Recipe, needing
from evenhand.records.base import Money, Record
from evenhand.records.call import Role
from evenhand.records.errors import EvenhandError, InputError, about
from evenhand.runner.planning.models import Model, notes_among_arms, require_prices
from evenhand.runner.planning.plan import Plan, may_use_sandbox, outlined, planned, require_sandbox_used
from evenhand.web.errors import Refusal, refusal, with_field
from evenhand.web.launch import JobSpec
from evenhand.web.model_check import ModelCheck, check_model
from evenhand.web.wording import for_page


class ModelPrice(Record):
    """The rates of one model in one role."""

    role: Role
    model: str
    input_usd: Money | None
    """For a million tokens of a short prompt. None where there is no price."""
    output_usd: Money | None
    server: str | None = None
    """Of one that is not among the providers."""
    origin: str | None = None
    """Where the price is from."""
    given: dict[str, Money] | None = None
    """Its rates among the launch's `prices`."""


class Prices(Record):
    models: tuple[ModelPrice, ...]
    refusal: Refusal | None
    attempts: int | None = None
    """At each problem."""


class JobReview(Record):
    """What the Review step shows for one job of a launch."""

    name: str
    arms: tuple[str, ...]
    max_usd: Money | None
    max_usd_per_unit: Money | None
    cap_mode: str
    command: str
    toml: str
    attempts: int = 1
    rates: tuple[ModelPrice, ...] = ()
    forecast: Forecast | None = None
    forecast_rows: tuple[tuple[str, str], ...] = ()
    preflight: tuple[tuple[str, str], ...] = ()
    """What was found to work."""
    notes: tuple[str, ...] = ()
    refusal: Refusal | None = None
    doubtful: bool = False
    """The refusal is from a provider's list of models, which can be wrong. A launch does not ask again."""


@contextmanager
def planning() -> Iterator[None]:
    """Turn an error of planning into an InputError that names the builder's field."""
    try:
        yield
    except InputError as error:
        raise with_field(error) from None
    except (OSError, RuntimeError, ValueError) as error:
        # Such as a name that is too long for a path.
        raise InputError(f"This recipe cannot be planned: {error}") from error


def prices(specs: Sequence[JobSpec]) -> Prices:
    """List the rates of every model that the jobs would call. Blocks while the benchmarks load."""
    found: dict[tuple[object, ...], ModelPrice] = {}
    unpriced = None
    with planning():
        for recipe in (recipe for spec in specs for recipe in spec.design().arms.values()):
            models = asyncio.run(_models(recipe.model_copy(update={"max_usd": None, "max_usd_per_unit": None})))
            found |= _rates(models, recipe)
            try:
                with about("price"):
                    require_prices(models if recipe.max_usd or recipe.max_usd_per_unit else ())
            except InputError as error:
                unpriced = refusal(error)
    return Prices(models=tuple(found.values()), refusal=unpriced, attempts=recipe.k)


def validated(specs: Sequence[JobSpec]) -> list[JobSpec]:
    """Raise InputError for whatever can be refused without starting a sandbox. Blocks.

    A launch's jobs share the sandbox's options. They are left out of those that need none, unless no job does.
    """

    async def needs_sandbox(spec: JobSpec, *, refuse: bool = False) -> bool:
        async with AsyncExitStack() as stack:
            arms = [await stack.enter_async_context(outlined(one)) for one in spec.design().arms.values()]
            if refuse:
                require_sandbox_used(arms)
            return any(map(may_use_sandbox, arms))

    with planning():
        needed = [asyncio.run(needs_sandbox(spec, refuse=len(specs) == 1)) for spec in specs]
        if len(specs) > 1 and not any(needed):
            asyncio.run(needs_sandbox(specs[0], refuse=True))
    unused = needing(Need.CODE)
    return [
        spec if needs else JobSpec({name: value for name, value in spec.options.items() if name not in unused})
        for spec, needs in zip(specs, needed, strict=True)
    ]


async def review(spec: JobSpec) -> JobReview:
    """Forecast one job and run its preflight, which starts the sandbox and builds the images."""
    design = spec.design()
    first = next(iter(design.arms.values()))
    found = JobReview(
        name=spec.name,
        arms=tuple(design.arms) if len(design.arms) > 1 else (),
        max_usd=first.max_usd,
        max_usd_per_unit=first.max_usd_per_unit,
        cap_mode=first.cap_mode,
        command=spec.command,
        toml=spec.toml,
        attempts=first.k,
    )
    try:
        with planning():
            forecast = await _forecast(design)
            said = tuple((name, for_page(text)) for name, text in forecast_rows(forecast))
            found = found.model_copy(update={"forecast": forecast, "forecast_rows": said})
            plans = await _plans(design)
    except EvenhandError as error:
        return found.model_copy(update={"refusal": refusal(error, on_mismatch="vary")})
    routes = {_address(model): model.route for plan in plans for model in plan.models if not model.scripted}
    listings = dict(zip(routes, await asyncio.gather(*map(check_model, routes.values())), strict=True))
    rates = {same: one for plan in plans for same, one in _rates(plan.models, plan.recipe).items()}
    found = found.model_copy(update={"rates": tuple(rates.values())})
    if faults := [listing.said for listing in listings.values() if listing.fault]:
        wrong = InputError("\n".join(faults))
        wrong.option = "model"
        return found.model_copy(update={"refusal": refusal(wrong), "doubtful": True})
    each = (_preflight_rows(plan, listings) for plan in plans)
    rows = dict.fromkeys(row for alike in zip_longest(*each) for row in alike if row)
    models = [model for plan in plans for model in plan.models]
    own = (notes_among_arms(plan.notes, plan.recipe, plan.models, models) for plan in plans)
    notes = dict.fromkeys(for_page(note) for some in own for note in some)
    return found.model_copy(update={"preflight": tuple(rows), "notes": tuple(notes)})


async def _models(recipe: Recipe) -> Sequence[Model]:
    async with outlined(recipe, keys=False) as outline:
        return outline.models


async def _forecast(design: Experiment) -> Forecast:
    async with AsyncExitStack() as stack:
        arms = design.arms.items()
        return outlook({name: await stack.enter_async_context(outlined(one, keys=False)) for name, one in arms})


async def _plans(design: Experiment) -> list[Plan]:
    async with AsyncExitStack() as stack:
        plans = [await stack.enter_async_context(planned(recipe)) for recipe in design.arms.values()]
    if len(plans) > 1:
        keys = [plan.key for plan in plans]
        require_comparable(keys, vary=design.vary, allow_budget_mismatch=design.allow_budget_mismatch)
    return plans


def _address(model: Model) -> tuple[str, ...]:
    """Identify a model together with its server, since two servers may use one name for different models."""
    return model.route.name, model.route.provider.key_env or "", *model.route.provider.urls.values()


def _rates(models: Sequence[Model], recipe: Recipe) -> dict[tuple[object, ...], ModelPrice]:
    each = ((model, _priced(model, recipe)) for model in models)
    return {(one.role, _address(model), one.input_usd, one.output_usd): one for model, one in each}


def _priced(model: Model, recipe: Recipe) -> ModelPrice:
    given = recipe.prices.get(model.route.name) or recipe.prices.get(model.route.model)
    rates = model.price.rates(0, None, time.time()) if model.price else None
    return ModelPrice(
        role=model.role,
        model=model.route.name,
        server=recipe.base_url if model.route.provider.name == "custom" else None,
        input_usd=rates.input if rates else None,
        output_usd=rates.output if rates else None,
        origin=model.price.quote(model.route.name, time.time()).origin if model.price else None,
        given=given.model_dump(exclude_none=True) if given else None,
    )


def _preflight_rows(plan: Plan, listings: Mapping[tuple[str, ...], ModelCheck]) -> Iterator[tuple[str, str]]:
    key = plan.key
    yield (
        "Benchmark",
        f"{plan.benchmark.info.name}: {len(plan.problems):,} of {len(plan.benchmark.problems):,} problems",
    )
    about_it = "which is not called until the run" if plan.agent.application == "service" else None
    yield "Agent", f"{key.agent.name}, {about_it or f'version {key.agent.version}'}"
    for model in plan.models:
        access = "scripted" if model.scripted else listings[_address(model)].said
        window = f". It has a window of {model.window:,} tokens" if model.window else ""
        yield (
            "Model",
            f"{model.route.name}, as {model.role}: {access}{window}",
        )
    tools = ", ".join(f"{tool} {version}" for tool, version in key.toolchain.items())
    yield "Sandbox", f"{key.sandbox} works{f' ({tools})' if tools else ''}" if key.sandbox else "none is needed"
