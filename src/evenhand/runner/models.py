"""Every model that a run will call, with its route and its price."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evenhand.providers.prices import Price, find_price
from evenhand.providers.registry import Registry
from evenhand.providers.routing import SCRIPTED, route
from evenhand.records.agent import AgentInfo
from evenhand.records.benchmark import BenchmarkInfo
from evenhand.records.call import Role
from evenhand.records.errors import InputError
from evenhand.records.price import PriceOverride
from evenhand.records.provider import Api, Route
from evenhand.records.recipe import Recipe

_OPTIONS = {Role.AGENT: "--model", Role.USER: "--user-model", Role.JUDGE: "--judge-model"}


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

    @property
    def scripted(self) -> bool:
        return self.route.provider == SCRIPTED


def models_called(recipe: Recipe, agent: AgentInfo, benchmark: BenchmarkInfo, *, keys: bool = True) -> list[Model]:
    """Refuses a model that is missing, has no route, speaks the wrong protocol, or has no price under a cap."""
    with Registry.open() as registry:
        for role, name in _named(recipe).items():
            if name and role is not Role.AGENT:
                find_route(recipe, registry, name, role, keys=keys)
        models = [
            _model(recipe, agent, role, name, find_route(recipe, registry, name, role, keys=keys))
            for role, name in _names(recipe, agent, benchmark)
        ]
    if recipe.max_usd or recipe.max_usd_per_unit:
        require_prices(models)
    return models


def unused_models(recipe: Recipe, models: Sequence[Model]) -> Iterator[str]:
    for role, name in _named(recipe).items():
        if name and all(model.role is not role for model in models):
            yield f"{_OPTIONS[role]} {name} is not used: this agent and benchmark make no call in that role."
    # A misspelt name would leave the list's price in force, and the cap with it.
    names = [{model.route.name, model.route.model} for model in models]
    strays = sorted(set(recipe.prices).difference(*names))
    listed = [model.route.name for model, own in zip(models, names, strict=True) if own.isdisjoint(recipe.prices)]
    if strays and listed and not recipe.price:
        yield f"Warning: [prices] has {', '.join(strays)}, which this run does not call, and nothing for {listed[0]}."


def require_prices(models: Sequence[Model]) -> None:
    hows = [
        f"{model.route.name} (give --price IN,OUT)"
        if model.role is Role.AGENT and model is models[0]
        else f'{model.route.name}, in the {model.role} role (in a recipe: prices."{model.route.name}" = "IN,OUT")'
        for model in models
        if model.price is None
    ]
    if hows:
        raise InputError(
            f"A spending cap needs a price for every model called, and there is none for {'; '.join(hows)}. "
            "Prices are in USD per million tokens; 0,0 says that a model is free."
        )


def find_route(recipe: Recipe, registry: Registry, name: str, role: Role, *, keys: bool = True) -> Route:
    variable = recipe.api_key_env if keys else None
    found = route(name, role=role, registry=registry, base_url=recipe.base_url, api_key_env=variable, keys=keys)
    # Any other provider would reject the pin or, worse, ignore it. A server of the user's own may be OpenRouter's.
    provider = found.provider
    elsewhere = provider == SCRIPTED or provider.price_list not in (None, "openrouter")
    if recipe.serving_provider and role is Role.AGENT and elsewhere:
        raise InputError(f"--serving-provider is for a model on OpenRouter, and {found.name} is not.")
    return found


def price_of(recipe: Recipe, found: Route, role: Role, *, main: bool = True) -> Price | None:
    override = recipe.prices.get(found.name) or recipe.prices.get(found.model)
    if role is Role.AGENT and main:
        override = recipe.price or override
    if override is None and found.provider == SCRIPTED:
        from evenhand.providers.scripted import INPUT_PRICE, OUTPUT_PRICE

        override = PriceOverride(input=INPUT_PRICE, output=OUTPUT_PRICE)
    return find_price(found, override)


def _named(recipe: Recipe) -> dict[Role, str | None]:
    return {Role.AGENT: recipe.model, Role.USER: recipe.user_model, Role.JUDGE: recipe.judge_model}


def _names(recipe: Recipe, agent: AgentInfo, benchmark: BenchmarkInfo) -> Iterator[tuple[Role, str]]:
    # Only an agent that calls a model talks to a simulated user.
    needed = {
        Role.AGENT: bool(agent.apis),
        Role.USER: bool(agent.apis) and Role.USER in benchmark.roles,
        Role.JUDGE: Role.JUDGE in benchmark.roles,
    }
    for role, name in _named(recipe).items():
        if needed[role] and not name:
            hint = ", such as openai/gpt-4o-mini, or scripted/good to try the recipe for free"
            raise InputError(f"This run needs a model for its {role}: give {_OPTIONS[role]} PROVIDER/ID{hint}.")
        if needed[role] and name:
            yield role, name
    for name in agent.side_models:
        yield Role.AGENT, name
    if agent.apis:
        for name in dict.fromkeys([*recipe.step_models.values(), recipe.checkpoint_model]):
            if name and name != recipe.model:
                yield Role.AGENT, name
    if recipe.reviewer_model:
        yield Role.JUDGE, recipe.reviewer_model
    for name in benchmark.models:
        yield Role.BENCHMARK, name


def _model(recipe: Recipe, agent: AgentInfo, role: Role, name: str, found: Route) -> Model:
    spoken = agent.apis if role is Role.AGENT else tuple(Api)
    api = next((api for api in found.provider.urls if api in spoken), None)
    if api is None:
        raise InputError(
            f"The agent {agent.name} speaks {', '.join(spoken)}, and the provider '{found.provider.name}' has a URL "
            f"only for {', '.join(found.provider.urls)}. "
            f"Add one: evenhand providers edit {found.provider.name} --url PROTOCOL=URL"
        )
    return Model(role, found, price_of(recipe, found, role, main=name == recipe.model), api, name)
