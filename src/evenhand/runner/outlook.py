"""A forecast that spends nothing: the least and the most that a plan can cost, and what its sample can detect."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

from evenhand.agents.direct import Direct
from evenhand.analysis.significance import ALIKE, detectable_difference, level
from evenhand.ledger.ledger import DEFAULT_LIMIT
from evenhand.providers.rates import Writes
from evenhand.records.base import ZERO, plain
from evenhand.records.call import Role
from evenhand.records.forecast import ArmForecast, Forecast
from evenhand.relay.bounds import estimate, make_ask
from evenhand.relay.wire.base import Demands
from evenhand.runner.models import Model
from evenhand.runner.plan import Outline, first_call


def outlook(arms: Mapping[str, Outline]) -> Forecast:
    first = next(iter(arms.values()))
    problems, k, cap = len(first.problems), first.recipe.k, first.recipe.max_usd
    each = tuple(_arm(name, outline) for name, outline in arms.items())
    least, worst = _total(arm.least_usd for arm in each), _total(arm.worst_usd for arm in each)
    return Forecast(
        benchmark=first.benchmark.info.name,
        scripted=any(model.scripted for outline in arms.values() for model in outline.models),
        problems=problems,
        attempts=k,
        units=problems * k * len(arms),
        arms=each,
        least_usd=least,
        worst_usd=worst,
        max_usd=cap,
        cap_buys_plan=(
            None
            if cap is None
            else "yes"
            if worst is not None and worst <= cap
            else "no"
            if least is not None and cap < least
            else "unknown"
        ),
        detectable_difference=detectable_difference(problems, k, alike=ALIKE, alpha=level(len(arms))),
        detectable_at_worst=detectable_difference(problems, k, alike=1, shared=0, alpha=level(len(arms))),
        alike=ALIKE,
    )


def _total(amounts: Iterable[Decimal | None]) -> Decimal | None:
    total = ZERO
    for amount in amounts:
        if amount is None:
            return None
        total += amount
    return total


def _arm(name: str, outline: Outline) -> ArmForecast:
    recipe, models = outline.recipe, outline.models
    if unpriced := [model.route.name for model in models if model.price is None]:
        basis = f"{', '.join(unpriced)} has no price: --price IN,OUT gives one"
        return ArmForecast(name=name, least_usd=None, worst_usd=None, basis=basis)
    agents = [model for model in models if model.role is Role.AGENT]
    least, worst, basis = ZERO, ZERO, "it calls no model"
    if agents:
        model, system = agents[0], outline.prompts.system or ""
        sizes = (estimate(len((system + outline.prompts.user(p)).encode())) for p in outline.problems)
        asks = (make_ask(model.route.name, model.price, size, None, Demands(), dearest=False) for size in sizes)
        least = recipe.k * sum((ask.input_usd for ask in asks), ZERO)
    bounds = list(_bounds(outline, agents)) if agents else [(worst, basis)]
    if graders := [model.role for model in models if not model.role.under_unit_cap]:
        basis = f"only --max-usd bounds the calls of the {graders[0]} role"
    elif bounds:
        worst, basis = min(bounds)
        return ArmForecast(name=name, least_usd=min(least, worst), worst_usd=worst, basis=basis)
    else:
        basis = "a strict --max-usd-per-unit would bound it, as would --context-window"
    return ArmForecast(name=name, least_usd=least, worst_usd=None, basis=basis)


def _bounds(outline: Outline, agents: list[Model]) -> Iterable[tuple[Decimal, str]]:
    """Each limit that by itself bounds what the agent's units cost."""
    recipe, units = outline.recipe, len(outline.problems) * outline.recipe.k
    if recipe.max_usd_per_unit and recipe.cap_mode == "strict":
        yield units * recipe.max_usd_per_unit, f"every unit reaches its cap of ${plain(recipe.max_usd_per_unit)}"
    if any(model.role is Role.USER for model in outline.models):
        return
    windows = [recipe.context_window or (model.price.window if model.price else None) for model in agents]
    window = max(filter(None, windows)) if all(windows) else None
    reply = recipe.max_tokens or window or DEFAULT_LIMIT
    replies = f"{reply:,} tokens" + (
        "" if recipe.max_tokens else ", which --max-tokens can lower" if window else _ASSUMED
    )
    if isinstance(outline.agent, Direct):
        asks = (first_call(agents[0], outline.prompts, problem, bound=True) for problem in outline.problems)
        yield recipe.k * sum((ask.cost(reply) for ask in asks), ZERO), f"every reply has {replies}"
        return
    if window is None:
        return
    dearest = [make_ask(m.route.name, m.price, window, None, _CACHING, dearest=True) for m in agents]
    call = max(ask.cost(reply) for ask in dearest)
    turns = min(recipe.max_turns, recipe.max_calls_per_unit or recipe.max_turns)
    yield units * turns * call, f"every unit has {turns:,} turns, each with a full window and a reply of {replies}"
    if tokens := recipe.max_tokens_per_unit:
        token = max(max(ask.token_usd, ask.input_usd / window) for ask in dearest)
        yield units * (tokens * token + call), f"every unit uses its {tokens:,} tokens, and its last call passes them"


_ASSUMED = ", which is assumed unless --max-tokens sets it"
_CACHING = Demands(writes=Writes.LONG)
