"""A forecast that spends nothing: the least and the most that a plan can cost, and what its sample can detect."""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal

from evenhand.client.asking import ASKS
from evenhand.forecasts.records import ArmForecast, ExpectedStop, Forecast
from evenhand.ledger.accounts import CallEstimate
from evenhand.ledger.ledger import USUAL_LIMIT
from evenhand.options.harness import with_rescue
from evenhand.protocols.common.base import CostFactors
from evenhand.providers.model_limits import output_limits
from evenhand.records.base import ZERO, plain
from evenhand.records.call import Role
from evenhand.records.price import CacheWrites
from evenhand.relay.bounds import estimate_call, estimate_tokens
from evenhand.runner import hooks
from evenhand.runner.planning.models import Model
from evenhand.runner.planning.plan import Outline, first_call
from evenhand.statistics.groups import Groups
from evenhand.statistics.significance import ALIKE, Level, detectable_difference
from evenhand.stopping.savings import expected_stops


def outlook(arms: Mapping[str, Outline]) -> Forecast:
    first = next(iter(arms.values()))
    problems, k, cap = len(first.problems), first.recipe.k, first.recipe.max_usd
    each = tuple(_arm(name, outline) for name, outline in arms.items())
    least, worst = _total(arm.least_usd for arm in each), _total(arm.worst_usd for arm in each)
    groups = Groups([problem.group for problem in first.problems])
    # Problems of one group may pass or miss together, so only the groups are sure to count.
    alpha = Level.of_pairs(len(arms)).alpha
    detectable = detectable_difference(groups.count, k, alike=ALIKE, alpha=alpha)
    stoppable = not first.recipe.shard and first.recipe.fail_under is None
    stops = expected_stops(groups.count, len(arms), detectable, first.recipe.max_drop) if stoppable else ()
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
        detectable_difference=detectable,
        detectable_at_worst=detectable_difference(groups.count, k, alike=1, shared=0, alpha=alpha),
        alike=ALIKE,
        stop_early=first.recipe.stop_early,
        stops=tuple(ExpectedStop(lead=lead, share=share) for lead, share in stops),
    )


def _total(amounts: Iterable[Decimal | None]) -> Decimal | None:
    total = ZERO
    for amount in amounts:
        if amount is None:
            return None
        total += amount
    return total


def _arm(name: str, outline: Outline) -> ArmForecast:
    models = outline.models
    if unpriced := [model.route.name for model in models if model.price is None]:
        basis = f"{', '.join(unpriced)} has no price: --price IN,OUT gives one"
        return ArmForecast(name=name, least_usd=None, worst_usd=None, basis=basis)
    agents = [model for model in models if model.role is Role.AGENT]
    graders = [model for model in models if not model.role.under_unit_cap]
    least = outline.recipe.k * sum(_first_prompts(outline), ZERO)
    bounds = (
        list(_bounds(outline, agents))
        if agents
        else [(ZERO, "its agent calls no model" if graders else "it calls no model through Evenhand")]
    )
    grading = [_grading(outline, model) for model in graders]
    if None in grading:
        basis = f"only --max-usd bounds the calls of the {graders[grading.index(None)].role} role"
    elif bounds:
        worst, basis = min(bounds)
        if graders:
            worst += sum(filter(None, grading), ZERO)
            basis += f"; each verdict or rating takes {ASKS} calls that fill their model's window"
        return ArmForecast(name=name, least_usd=min(least, worst), worst_usd=worst, basis=basis)
    else:
        talks = any(model.role is Role.USER for model in models)
        basis = "a strict --max-usd-per-unit would bound it" + ("" if talks else ", as would --context-window")
    return ArmForecast(name=name, least_usd=least, worst_usd=None, basis=basis)


def _first_prompts(outline: Outline) -> Iterator[Decimal]:
    """Each model that is sure to be told a problem is told it at least once."""
    prompts, step = outline.prompts, outline.recipe.step
    first = outline.recipe.step_models.get(step or "", outline.recipe.model)
    for model in outline.models:
        for problem in outline.problems:
            if model.role is Role.AGENT and model.given == first:
                text = (prompts.system or "") + prompts.user(problem)
            elif model.role is Role.JUDGE:
                text = problem.instruction if model.duty == "reviewer" or any(c.judged for c in problem.checks) else ""
            else:
                break
            if text:
                size = estimate_tokens(len(text.encode()))
                yield estimate_call(
                    model.route.name, model.price, size, None, CostFactors(), worst_case=False
                ).input_usd


def _grading(outline: Outline, model: Model) -> Decimal | None:
    """The most that a judge or the reviewer can cost, unless the benchmark calls it as it likes."""
    window, own = model.context_window, model.duty == "reviewer"
    if not window or (not own and model.role in (Role.BENCHMARK, *outline.benchmark.info.roles)):
        return None
    verdicts = sum(own or sum(check.judged for check in problem.checks) for problem in outline.problems)
    return outline.recipe.k * verdicts * ASKS * _full(model, window).cost(window)


def _full(model: Model, window: int) -> CallEstimate:
    return estimate_call(model.route.name, model.price, window, None, _CACHING, worst_case=True)


def _bounds(outline: Outline, agents: list[Model]) -> Iterable[tuple[Decimal, str]]:
    """Each limit that by itself bounds what the agent's units cost."""
    recipe, units = outline.recipe, len(outline.problems) * outline.recipe.k
    if recipe.max_usd_per_unit and recipe.cap_mode == "strict":
        yield units * recipe.max_usd_per_unit, f"every unit reaches its cap of ${plain(recipe.max_usd_per_unit)}"
    if any(model.role is Role.USER for model in outline.models):
        return
    windows = [recipe.context_window or model.context_window for model in agents]
    window = max(filter(None, windows)) if all(windows) else None
    longest = [output_limits(model.route).maximum or window or 0 for model in agents]
    reply = recipe.max_tokens or (min(max(longest), window) if window else USUAL_LIMIT)
    replies = f"{reply:,} tokens" + (
        "" if recipe.max_tokens else ", which --max-tokens can lower" if window else _ASSUMED
    )
    costliest = [_full(model, window) for model in agents] if window else []
    call = max((estimate.cost(reply) for estimate in costliest), default=ZERO)
    if outline.agent.single_call and (window or not recipe.self_review):
        estimates = (first_call(agents[0], outline.prompts, problem, bound=True) for problem in outline.problems)
        answers = recipe.k * sum((estimate.cost(reply) for estimate in estimates), ZERO)
        yield answers + units * call * recipe.self_review, f"every reply has {replies}"
        return
    if window is None:
        return
    share = recipe.rescue_share * recipe.rescue
    extras = " and ".join(
        name for name, on in (("rescues", recipe.rescue), ("the self-review", recipe.self_review)) if on
    )
    extras = extras and f" with {extras}"
    own = recipe.max_turns or outline.benchmark.info.turns
    own = min(own, recipe.max_calls_per_unit or own)
    review_turns = min(own, hooks.load("reviews").SELF_REVIEW_TURNS) if recipe.self_review else 0
    turns = with_rescue(own, share) + review_turns
    yield (
        units * turns * call,
        f"every unit has {turns:,} turns{extras}, each with a full window and a reply of {replies}",
    )
    if budget := recipe.max_tokens_per_unit:
        token = max(max(estimate.token_usd, estimate.input_usd / window) for estimate in costliest)
        tokens = with_rescue(budget, share) + budget * recipe.self_review
        each = tokens * token + call * (1 + recipe.self_review)
        yield units * each, f"every unit uses its {tokens:,} tokens{extras}, and its last call passes them"


_ASSUMED = ", which is assumed unless --max-tokens sets it"
_CACHING = CostFactors(writes=CacheWrites.LONG)
