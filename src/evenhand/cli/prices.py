"""`evenhand prices`: show a model's rates and limits, store your own, and bring the lists up to date."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from evenhand.cli.options import Json, Text, Texts, option
from evenhand.cli.terminal import printable
from evenhand.options.example_models import SMALL
from evenhand.records.errors import EvenhandError, InputError

if TYPE_CHECKING:
    from evenhand.providers.price_store import ModelFacts
    from evenhand.records.price import Quote
    from evenhand.records.provider import Route


class _ShowsModels(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        return super().resolve_command(ctx, ["show", *args] if "/" in args[0] else args)


app = typer.Typer(
    cls=_ShowsModels, help=f"Show, store and update prices and model limits. For one model: evenhand prices {SMALL}"
)
Model = Annotated[str, typer.Argument(metavar="PROVIDER/ID", help=f"Such as {SMALL}.", show_default=False)]


@app.callback(invoke_without_command=True)
def prices(context: typer.Context) -> None:
    if context.invoked_subcommand is not None:
        return
    from evenhand.providers.price_lists import price_lists
    from evenhand.providers.price_store import OwnModels, ReportedModels

    for place, one in enumerate(price_lists()):
        name = f"the update of {one.version}" if one.updated else f"genai-prices {one.version}"
        _say(f"{'Then, for what that lacks' if place else 'Price list'}: {name}, with {len(one.models):,} models.")
    for provider, models in ReportedModels.read().providers.items():
        _say(f"Limits from {provider}: {len(models):,} models, on {max(one.date or '' for one in models.values())}.")
    for provider, models in OwnModels.read().providers.items():
        for model, facts in models.items():
            _say(f"Stored for {provider}/{model}: {_in_words(facts)}.")


@app.command()
def show(model: Model, as_json: Json = False) -> None:
    """Show a model's rates, its limits, and where each came from. `show` may be left out."""
    import json
    import time

    from evenhand.cli.blocks import print_rows
    from evenhand.providers.model_limits import known_maximums, known_windows, output_limits
    from evenhand.providers.prices import find_price, ways_to_price

    route = _route(model)
    price, limits = find_price(route), output_limits(route)
    quote = price.quote(route.name, time.time()) if price else None
    windows, maximums = known_windows(route), known_maximums(route)
    if as_json:
        found = {
            "model": route.name,
            "price": quote.model_dump(mode="json") if quote else None,
            "context_window": next(iter(windows.values()), None),
            "max_output": limits.maximum,
            "default_output": limits.default,
        }
        print(json.dumps(found, indent=2))
    else:
        typer.secho(printable(route.name), bold=True)
        entry = f", as {quote.entry}" if quote and quote.entry else ""
        rows = [("Price", quote.origin + entry if quote else f"none. {ways_to_price(route)}")]
        rows += [("Window", _first(windows)), ("Max output", _first(maximums))]
        if limits.default:
            rows.append(("", f"a request that names no limit may get only {limits.default:,}"))
        print_rows(rows)
        if quote:
            _print_rates(quote)
    raise typer.Exit(0 if quote else 1)


@app.command("set")
def set_(
    model: Model,
    price: Annotated[Text, option("IN,OUT", "USD per million tokens. Cache rates may follow: READ,WRITE.")] = None,
    context_window: Annotated[Text, option("N", "Its context window, where its server reports none.")] = None,
    max_output: Annotated[Text, option("N", "The longest reply that it can give. This is no budget.")] = None,
) -> None:
    """Store a price or a limit for every later run. What is not given stays as it was."""
    from datetime import date

    from pydantic import ValidationError

    from evenhand.providers.price_store import ModelFacts, OwnModels, locked, model_id
    from evenhand.records.words import reason_of

    options = {"price": price, "context_window": context_window, "max_output": max_output}
    if not (given := {name: value for name, value in options.items() if value is not None}):
        raise InputError("Give --price IN,OUT, --context-window N or --max-output N.")
    route = _route(model)
    with locked():
        own, provider = OwnModels.read(), route.provider.name
        try:
            facts = ModelFacts.model_validate(dict(own.of(route)) | given | {"date": date.today().isoformat()})
        except ValidationError as invalid:
            error = invalid.errors()[0]
            raise InputError(f"--{str(error['loc'][0]).replace('_', '-')}: {reason_of(error)}.") from None
        own.replacing(provider, own.providers.get(provider, {}) | {model_id(route.model): facts}).write()
    _say(f"Stored for {route.name}: {_in_words(facts)}.")


@app.command()
def unset(model: Model) -> None:
    """Forget what you stored for a model."""
    from evenhand.providers.price_store import OwnModels, locked, model_id

    route = _route(model)
    with locked():
        own = OwnModels.read()
        models = dict(own.providers.get(route.provider.name, {}))
        if models.pop(model_id(route.model), None) is None:
            raise InputError(f"Nothing is stored for {route.name}. `evenhand prices` lists what is.")
        own.replacing(route.provider.name, models).write()
    _say(f"Forgot what was stored for {route.name}.")


@app.command()
def update(
    source: Annotated[Text, option("FILE|URL", "Take only the price list, and from here.", "--from")] = None,
    names: Annotated[Texts, option("NAME", "Take only this provider's limits. May be repeated.", "--provider")] = None,
) -> None:
    """Fetch genai-prices' newest data, and the limits of each provider whose API key is at hand. It costs nothing."""
    import asyncio

    from evenhand.providers.price_update import reports_limits, update_limits, update_list
    from evenhand.providers.registry import Registry
    from evenhand.providers.routing import route_to

    if source is not None and not source.strip():
        raise InputError("--from takes a file or a URL.")
    faults = []
    with Registry.open() as registry:
        rows = [registry.get(name) for name in names or ()]
        if silent := [row.name for row in rows if not reports_limits(row)]:
            raise InputError(
                f"Only Anthropic, Gemini and OpenRouter list their models' limits. For {silent[0]}, store them: "
                f"evenhand prices set {silent[0]}/ID --context-window N --max-output N"
            )
        if not (source or names):
            rows = [r for r in registry.all() if reports_limits(r) and registry.key_state(r) in ("set", "stored")]
        if source or not names:
            try:
                done = asyncio.run(update_list(source))
            except EvenhandError as error:
                faults.append(error)
            else:
                _say(f"Stored a price list of {done.models:,} models, {done.new:,} of them new.")
                if not done.leads:
                    _say("It has fewer than the installed list, so it serves only for the models which that one lacks.")
        for row in rows:
            try:
                count = asyncio.run(update_limits(route_to(row, "", registry)))
            except EvenhandError as error:
                faults.append(type(error)(f"The limits of {row.name} are as they were. {error}"))
            else:
                _say(f"Stored the limits of {count:,} models of {row.name}.")
    if faults:
        raise type(faults[0])(" ".join(map(str, faults)))


@app.command()
def reset() -> None:
    """Forget every update, and go back to the installed list. What you stored with `set` stays."""
    from evenhand.providers.price_store import ReportedModels, UpdatedList, locked

    with locked():
        for kind in (UpdatedList, ReportedModels):
            kind.path().unlink(missing_ok=True)
    _say("The installed price list is in use.")


def _route(model: str) -> "Route":
    from evenhand.providers.registry import Registry
    from evenhand.providers.routing import SCRIPTED, route
    from evenhand.records.call import Role

    with Registry.open() as registry:
        found = route(model, role=Role.AGENT, registry=registry, keys=False)
    if found.provider == SCRIPTED:
        raise InputError("A scripted model costs nothing. Name a model of a provider that `evenhand providers` lists.")
    return found


def _print_rates(quote: "Quote") -> None:
    from evenhand.cli.blocks import print_block
    from evenhand.records.base import plain
    from evenhand.records.layout import Block

    rows: list[tuple[str, ...]] = [("USD a million tokens", "Input", "Output", "Cache read", "Cache write", "1h write")]
    for card in quote.rates:
        rates = (card.input, card.output, card.cache_read, card.cache_write, card.cache_write_1h)
        rows.append((card.condition or "usual", *map(plain, rates)))
    print_block(Block("", rows, text=(0,)))


def _first(said: dict[str, int]) -> str:
    return next((f"{tokens:,} tokens ({who})" for who, tokens in said.items()), "unknown")


def _in_words(facts: "ModelFacts") -> str:
    from evenhand.records.base import plain

    rates = [f"${plain(rate)} {name.replace('_', ' ')}" for name, rate in facts.price or () if rate is not None]
    parts = (
        rates and f"{', '.join(rates)}, a million tokens",
        facts.context_window and f"a window of {facts.context_window:,}",
        facts.max_output and f"replies of up to {facts.max_output:,}",
    )
    return "; ".join(part for part in parts if part)


def _say(text: str) -> None:
    print(printable(text))
