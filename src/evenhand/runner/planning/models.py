"""Finds the models that a run will call, with the route, protocol and price of each."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

from evenhand.graders.judging import PROMPT, REPLY_LIMIT
from evenhand.options.declaration import Duty
from evenhand.options.example_models import SMALL
from evenhand.options.recipe import OPTIONS, Recipe, named_models
from evenhand.protocols import destination
from evenhand.providers.prices import FixedPrice, Price, find_price, ways_to_price
from evenhand.providers.protocol_choice import GENERATING, choose_protocol, obstacle
from evenhand.providers.registry import Registry
from evenhand.providers.routing import SCRIPTED, route
from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest
from evenhand.records.benchmark import BenchmarkInfo
from evenhand.records.call import Call, Role
from evenhand.records.errors import InputError, about
from evenhand.records.price import PriceOverride, Quote, distinct_quotes
from evenhand.records.problem import Problem
from evenhand.records.provider import Api, Route

USUAL_CAP = Decimal(1)
"""The cap of an audit, an agreement or a matching that is given none."""
_OPTIONS = {
    role: one.flag
    for role in (Role.AGENT, Role.USER, Role.JUDGE)
    for one in OPTIONS.values()
    if one.option.models == (role, "main")
}
"""The flag of each role's main model."""


@dataclass(frozen=True)
class Model:
    role: Role
    route: Route
    price: Price | None
    api: Api
    """The protocol that its caller is told to use."""
    given: str = ""
    """Its name as the recipe spells it."""
    window: int | None = None
    duty: Duty = "main"
    prompt: str | None = None
    """The hash of what a judge or a simulated user is told."""
    limit: int | None = None
    """The output limit of a judge's reply, if the recipe sets one."""

    @property
    def context_window(self) -> int | None:
        """The context window as measured, or else as the price list has it."""
        return self.window or (self.price.window if self.price else None)

    @property
    def does_the_work(self) -> bool:
        """Whether the agent's own conversations go to it, and not only calls on the side."""
        return self.role is Role.AGENT and self.duty in ("main", "step")

    @property
    def scripted(self) -> bool:
        return self.route.provider == SCRIPTED


class _NamedModel(NamedTuple):
    role: Role
    duty: Duty
    name: str
    option: str = ""


def models_called(
    recipe: Recipe, agent: AgentInfo, benchmark: BenchmarkInfo, problems: Sequence[Problem] = (), *, keys: bool = True
) -> list[Model]:
    """List the models that the run calls.

    Refuses one that is missing, has no route, speaks the wrong protocol, or has no price under a cap.
    """
    with Registry.open() as registry:
        # One that is not called needs no key and no price, but a misspelt provider is still worth a word.
        for one in _named(recipe):
            if one.role is not Role.AGENT:
                with about(one.option.removeprefix("--").replace("-", "_")):
                    find_route(recipe, registry, one.name, one.role, keys=False)
        models = [
            _model(recipe, agent, benchmark, one, find_route(recipe, registry, one.name, one.role, keys=keys))
            for one in _called(recipe, agent, benchmark, problems)
        ]
    panel = {model.route.name for model in models if model.role is Role.JUDGE and model.duty == "main"}
    if 0 < len(panel) < len(recipe.judge_model):
        raise InputError("--judge-model names one model twice. A panel takes each judge once.")
    if recipe.max_usd or recipe.max_usd_per_unit:
        require_prices(models)
    return models


def unused_models(recipe: Recipe, models: Sequence[Model]) -> Iterator[str]:
    """Yield a note for each model or price that the recipe names and the run does not use."""
    for role, duty, name, option in dict.fromkeys(_named(recipe)):
        if all(model.role is not role or model.given != name for model in models):
            where = "in that role" if duty == "main" else "to it"
            yield f"{option} {name} is not used: this agent and benchmark make no call {where}."
    yield from stray_prices(recipe, models)


def find_route(recipe: Recipe, registry: Registry, name: str, role: Role, *, keys: bool = True) -> Route:
    variable = recipe.api_key_env if keys else None
    found = route(name, role=role, registry=registry, base_url=recipe.base_url, api_key_env=variable, keys=keys)
    # Any other provider would reject the pin or, worse, ignore it. A server of the user's own may be OpenRouter's.
    provider = found.provider
    elsewhere = provider == SCRIPTED or provider.price_list not in (None, "openrouter")
    if recipe.serving_provider and role is Role.AGENT and elsewhere:
        raise InputError(f"--serving-provider is for a model on OpenRouter, and {found.name} is not.")
    return found


def _named(recipe: Recipe) -> list[_NamedModel]:
    """List the recipe's models by role, but for those that the agent or the benchmark reports as its own."""
    named = (_NamedModel(role, duty, name, declared.flag) for role, duty, name, declared in named_models(recipe))
    return sorted((one for one in named if one.role in _OPTIONS and one.duty != "side"), key=_by_role)


def _by_role(model: _NamedModel) -> int:
    return list(_OPTIONS).index(model.role)


def _called(
    recipe: Recipe, agent: AgentInfo, benchmark: BenchmarkInfo, problems: Sequence[Problem]
) -> list[_NamedModel]:
    calls = bool(agent.apis)
    needed = {
        Role.AGENT: calls,
        # Only an agent that calls a model talks to a simulated user.
        Role.USER: calls and Role.USER in benchmark.roles,
        Role.JUDGE: Role.JUDGE in benchmark.roles or any(c.judged for problem in problems for c in problem.checks),
    }
    named = _named(recipe)
    for role, option in _OPTIONS.items():
        if needed[role] and not any(one.role is role and one.duty == "main" for one in named):
            hint = f", such as {SMALL}, or scripted/good to try the recipe for free"
            raise InputError(f"This run needs a model for its {role}: give {option} PROVIDER/ID{hint}.")

    def wanted(one: _NamedModel) -> bool:
        if one.duty == "main":
            return needed[one.role]
        if one.duty == "reviewer":
            return True
        due = one.name in recipe.due_step_models.values() if one.duty == "step" else bool(recipe.checkpoint_every)
        return calls and due and one.name != recipe.model

    own = [_NamedModel(Role.BENCHMARK, "side" if at else "main", name) for at, name in enumerate(benchmark.models)]
    sides = [_NamedModel(Role.AGENT, "side", name) for name in agent.side_models]
    return [*dict.fromkeys([*filter(wanted, named), *sides, *own])]


def _model(recipe: Recipe, agent: AgentInfo, benchmark: BenchmarkInfo, named: _NamedModel, found: Route) -> Model:
    role, duty, name, _ = named
    spoken = agent.apis if role is Role.AGENT else GENERATING
    if role is Role.BENCHMARK:
        spoken = (Api.EMBEDDINGS,) if name == recipe.embedding_model else tuple(Api)
    elif duty == "side":
        spoken = (*spoken, Api.EMBEDDINGS)
    who = f"agent {agent.name}" if role is Role.AGENT else role
    tools, effort = _needs(recipe, agent, role)
    api = choose_protocol(found, spoken, who=who, tools=tools, effort=effort)
    prompt = benchmark.prompts.get(role) if duty == "main" else None
    limit = None
    if role is Role.JUDGE and duty == "main":
        limit = recipe.judge_max_tokens if recipe.judge_max_tokens != REPLY_LIMIT else None
        prompt = digest([PROMPT, prompt, limit]) if prompt or limit else PROMPT
    price = price_of(recipe, found, role, main=name == recipe.model)
    return Model(role, found, price, api, name, duty=duty, prompt=prompt, limit=limit)


def _needs(recipe: Recipe, agent: AgentInfo, role: Role) -> tuple[bool, str | None]:
    """Whether a caller in this role may offer tools, and the reasoning effort that is pinned for it."""
    return (agent.name != "direct", recipe.reasoning_effort) if role is Role.AGENT else (False, None)


def as_begun(models: Sequence[Model], recipe: Recipe, agent: AgentInfo, calls: Iterable[Call]) -> list[Model]:
    """For a resumed run, keep each model on the protocol over which it has replied, where that still works."""
    paths = {(call.sent.role, call.sent.model, call.sent.path): None for call in calls if call.settled.replied}
    begun = {(role, name): to.api for role, name, path in paths if (to := destination("POST", f"/v1{path}"))}
    kept = []
    for model in models:
        api = begun.get((model.role, model.route.name), model.api)
        tools, effort = _needs(recipe, agent, model.role)
        spoken = api in (agent.apis if model.role is Role.AGENT else GENERATING) and api in model.route.provider.urls
        works = spoken and not obstacle(model.route, api, tools=tools, effort=effort)
        kept.append(replace(model, api=api) if works else model)
    return kept


def require_prices(models: Sequence[Model]) -> None:
    unpriced = [model for model in models if model.price is None]
    if not unpriced:
        return
    hows = [
        f"{model.route.name} (give --price IN,OUT)"
        if model.role is Role.AGENT and model is models[0]
        else f"{model.route.name}, in the {model.role} role (give --prices {model.route.name}=IN,OUT, "
        f'or in a recipe: prices."{model.route.name}" = "IN,OUT")'
        for model in unpriced
    ]
    ways = ways_to_price(unpriced[0].route)
    raise InputError(
        f"A spending cap needs a price for every model called, and there is none for {'; '.join(hows)}. "
        f"Prices are in USD per million tokens; 0,0 says that a model is free. {ways}".strip()
    )


def quotes(models: Sequence[Model]) -> tuple[Quote, ...]:
    """Today's rates of each priced model."""
    return distinct_quotes(model.price.quote(model.route.name, time.time()) for model in models if model.price)


def notes_among_arms(notes: Sequence[str], recipe: Recipe, own: Sequence[Model], every: Sequence[Model]) -> list[str]:
    """An arm's notes, without a warning about the prices of models that the other arms call."""
    alone, together = list(stray_prices(recipe, own)), list(stray_prices(recipe, every))
    return list(dict.fromkeys([*(note for note in notes if note not in alone), *together]))


def stray_prices(recipe: Recipe, models: Sequence[Model]) -> Iterator[str]:
    # A misspelt name would leave the list's price in force, and the cap with it.
    names = [{model.route.name, model.route.model} for model in models]
    strays = sorted(set(recipe.prices).difference(*names))
    listed = [model.route.name for model, own in zip(models, names, strict=True) if own.isdisjoint(recipe.prices)]
    if strays and listed and not recipe.price:
        yield f"Warning: [prices] has {', '.join(strays)}, which this run does not call, and nothing for {listed[0]}."
    for one in {model.route.name: model.route for model in models}.values():
        if one.name in recipe.prices and recipe.prices.get(one.model) not in (None, recipe.prices[one.name]):
            yield f"Warning: [prices] has both {one.name} and {one.model}. The first is used for {one.name}."


def price_of(recipe: Recipe, found: Route, role: Role, *, main: bool = True) -> Price | None:
    override = recipe.prices.get(found.name) or recipe.prices.get(found.model)
    if main and (role is Role.AGENT or found.name == _agents_route(recipe)):
        override = recipe.price or override
    if override is None and found.provider == SCRIPTED:
        from evenhand.providers.scripted import INPUT_PRICE, OUTPUT_PRICE

        return FixedPrice(PriceOverride(input=INPUT_PRICE, output=OUTPUT_PRICE), "scripted")
    return find_price(found, override)


def kept_prices(recipe: Recipe) -> dict[str, PriceOverride]:
    """Return the prices for a recipe that is to lose its agent.

    Those are `prices`, with `price` too where the agent's model is also a judge.
    """
    if recipe.price and recipe.model in (*recipe.judge_model, recipe.reviewer_model):
        return recipe.prices | {_agents_route(recipe): recipe.price}
    return recipe.prices


def _agents_route(recipe: Recipe) -> str:
    return f"custom/{recipe.model}" if recipe.base_url else recipe.model or ""
