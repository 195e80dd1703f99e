"""`evenhand providers`: list, add, edit, remove and test the rows of the registry."""

import sys
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from evenhand.cli.options import Json
from evenhand.cli.terminal import printable
from evenhand.records.errors import InputError, suggest

if TYPE_CHECKING:
    from evenhand.records.provider import Api, Cloud

SHOWN_MODELS = 10

app = typer.Typer(help="List, add, edit, remove and test model providers.")

Name = Annotated[str, typer.Argument(help="The provider's name, as in --model NAME/ID.")]
Urls = Annotated[
    list[str] | None,
    typer.Option(
        "--url",
        metavar="URL",
        help="Up to and including the version, with any query. A bare URL sets every protocol, PROTOCOL=URL sets one "
        "(such as chat=URL), and PROTOCOL= drops one. `evenhand providers list` shows the protocols. Repeatable.",
    ),
]
KeyEnv = Annotated[
    str | None, typer.Option(metavar="VARIABLE", help="The environment variable that holds the API key.")
]
AskKey = Annotated[
    bool,
    typer.Option("--ask-key", "--key-stdin", help="Store an API key, read from a hidden prompt or standard input."),
]
Local = Annotated[
    bool | None, typer.Option("--local/--remote", help="A local one needs no API key, and gets one unit at a time.")
]
LimitField = Annotated[
    Literal["max_tokens", "max_completion_tokens"] | None,
    typer.Option(help="The output limit that its Chat Completions honours."),
]
PriceList = Annotated[str | None, typer.Option(metavar="ID", help="Its id in genai-prices; '' for none.")]
Headers = Annotated[
    list[str] | None,
    typer.Option(
        "--header",
        metavar="'NAME: VALUE'",
        help="Sent with every request. In the value, {key} is the API key and {VARIABLE} a variable's value. "
        "'NAME:' drops one. Repeatable.",
    ),
]
Region = Annotated[str | None, typer.Option(metavar="ID", help="Of Bedrock or Vertex; '' for the environment's.")]
Project = Annotated[str | None, typer.Option(metavar="ID", help="Of Vertex; '' for the environment's.")]


@app.callback(invoke_without_command=True)
def providers(context: typer.Context, as_json: Json = False) -> None:
    if context.invoked_subcommand is None:
        list_(as_json)


@app.command("list")
def list_(as_json: Json = False) -> None:
    """Show every provider, and whether its API key is at hand."""
    import json

    from evenhand.providers.registry import Registry

    with Registry.open() as registry:
        marked = registry.default()
        rows = [
            {**row.model_dump(mode="json"), "key": registry.key_state(row), "default": row == marked}
            for row in registry.all()
        ]
    _say(json.dumps(rows, indent=2) if as_json else _table(rows))


@app.command()
def add(
    name: Name,
    urls: Urls = None,
    key_env: KeyEnv = None,
    ask_key: AskKey = False,
    local: Local = None,
    limit_field: LimitField = None,
    price_list: PriceList = None,
    headers: Headers = None,
    cloud: Annotated[
        Literal["azure", "bedrock", "vertex"] | None,
        typer.Option(help="Start from that cloud's row, for a second resource, region or project."),
    ] = None,
    region: Region = None,
    project: Project = None,
) -> None:
    """Add a provider. One on loopback is local unless --remote is given."""
    from evenhand.providers.editing import checked_places, new_row
    from evenhand.providers.placeholders import checked_headers
    from evenhand.providers.registry import Registry, canonical
    from evenhand.providers.urls import is_loopback

    name = canonical(name)
    with Registry.open() as registry:
        registry.check_new(name)
        row = new_row(name, cloud, urls[0] if urls else "")
        found = _with_urls(row.urls, urls or [], row.cloud)
        local = (not row.cloud and all(map(is_loopback, found.values()))) if local is None else local
        changes = _changes(key_env, ask_key, local, limit_field, price_list)
        changes |= checked_places(row.cloud, region=region, project=project)
        changes |= {"urls": found, "headers": checked_headers({}, headers or [], "--header")}
        provider = row.model_copy(update=changes)
        key = _read_key() if ask_key else None
        registry.add(provider)
        if key:
            registry.store_key(name, key)
    _say(f"Added {name}. Try it with: evenhand providers test {name}")


@app.command()
def edit(
    name: Name,
    urls: Urls = None,
    key_env: KeyEnv = None,
    ask_key: AskKey = False,
    no_key: Annotated[bool, typer.Option("--no-key", help="Send no API key, and delete a stored one.")] = False,
    local: Local = None,
    limit_field: LimitField = None,
    price_list: PriceList = None,
    headers: Headers = None,
    region: Region = None,
    project: Project = None,
) -> None:
    """Change what is given, and keep the rest."""
    from evenhand.providers.editing import checked_places
    from evenhand.providers.placeholders import checked_headers
    from evenhand.providers.registry import Registry

    if no_key and (ask_key or key_env is not None):
        raise InputError("Give only one of --key-env, --ask-key and --no-key.")
    with Registry.open() as registry:
        provider = registry.get(name)
        changes = _changes(key_env, ask_key, local, limit_field, price_list)
        changes |= checked_places(provider.cloud, region=region, project=project)
        if urls:
            changes["urls"] = _with_urls(provider.urls, urls, provider.cloud)
        if headers:
            changes["headers"] = checked_headers(provider.headers, headers, "--header")
        if no_key:
            changes["key_env"] = None
        if not changes and not ask_key:
            raise InputError("Nothing to change. See: evenhand providers edit --help")
        key = _read_key() if ask_key else None
        registry.update(provider.model_copy(update=changes))
        if key:
            registry.store_key(name, key)
        if no_key:
            registry.forget_key(name)
    _say(f"Changed {provider.name}.")


@app.command()
def remove(name: Name) -> None:
    """Remove a provider and its stored API key."""
    from evenhand.providers.registry import Registry

    with Registry.open() as registry:
        registry.remove(name)
    _say(f"Removed {name}.")


@app.command()
def default(
    name: Annotated[str | None, typer.Argument(help="Without one, show the default.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Have no default.")] = False,
) -> None:
    """Mark the provider that serves an agent's model which names none."""
    from evenhand.providers.registry import Registry

    if clear and name is not None:
        raise InputError("Give a name or --clear, not both.")
    with Registry.open() as registry:
        if clear or name is not None:
            registry.set_default(name)
        marked = registry.default()
    _say(f"The default provider is {marked.name}." if marked else "No provider is the default.")


@app.command()
def test(
    name: Name,
    model: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Prove a plain call, a tool loop and the usage figures, for a cent at most."),
    ] = None,
    price: Annotated[
        str | None, typer.Option(metavar="IN,OUT", help="The model's price in USD per million tokens, if it has none.")
    ] = None,
    max_usd: Annotated[
        str | None, typer.Option(metavar="USD", help="In place of a cent, for a very expensive model.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(min=0.01, max=3600, help="Seconds to wait: 20 for a list, 120 for a model.")
    ] = None,
) -> None:
    """Ask for the provider's list of models, which is free, or try one of them. Say what is wrong."""
    import asyncio

    from evenhand.providers.probe import list_models
    from evenhand.providers.registry import Registry
    from evenhand.providers.routing import route_to

    if model is None and (price or max_usd):
        raise InputError("--price and --max-usd go with --model.")
    with Registry.open() as registry:
        provider = registry.get(name)
        route = route_to(provider, "", registry) if model is None else None
    if route is None:
        whole = f"{provider.name}/{(model or '').strip().removeprefix(f'{provider.name}/')}"
        raise typer.Exit(
            _check_up({"model": whole, "price": price, "max_usd": max_usd, "call_timeout": timeout or 120})
        )
    models = asyncio.run(list_models(route, timeout or 20))
    if models is None:
        _say(f"{provider.name} has credentials, and no list of models to try them on.")
    else:
        shown = ", ".join(models[:SHOWN_MODELS]) + (", ..." if len(models) > SHOWN_MODELS else "")
        _say(f"{provider.name} answers. Models listed: {len(models)}" + (f" ({shown})." if models else "."))
    _say(f"To try a model, for a cent at most: evenhand providers test {provider.name} --model ID")


def _check_up(options: dict[str, Any]) -> int:
    import asyncio

    from evenhand.inputs.recipes import make_recipe
    from evenhand.records.base import plain
    from evenhand.runner.checkup import ASSUMED, CENT, check_up

    recipe = make_recipe({"benchmark": "checkup"} | {name: value for name, value in options.items() if value})
    found = asyncio.run(check_up(recipe))
    _say(f"{found.model.route.name}, in the {found.model.api} protocol:")
    for name, state, detail in found.findings:
        _say(f"  {name:<15}{state:<12}" + detail.replace("\n", "\n" + " " * 29))
    spent = f"Spent ${plain(round(found.spent, 6))} of ${plain(recipe.max_usd or CENT)}"
    at = f", at an assumed --price {ASSUMED.input},{ASSUMED.output}, since the model has none" if found.assumed else ""
    _say(f"{spent}{at}.")
    return found.exit_status


def _changes(
    key_env: str | None, ask_key: bool, local: bool | None, limit_field: str | None, price_list: str | None
) -> dict[str, Any]:
    from evenhand.providers.keys import checked_variable
    from evenhand.providers.price_lists import checked_price_list

    given = {"local": local, "limit_field": limit_field}
    changes: dict[str, Any] = {field: value for field, value in given.items() if value is not None}
    if key_env is not None:
        if ask_key:
            raise InputError("Give --key-env or --ask-key, not both.")
        changes["key_env"] = checked_variable(key_env, "--key-env")
    if price_list is not None:
        changes["price_list"] = checked_price_list(price_list) if price_list else None
    return changes


def _with_urls(before: "dict[Api, str]", given: list[str], cloud: "Cloud | None") -> "dict[Api, str]":
    from evenhand.providers.editing import checked_row_url
    from evenhand.records.provider import Api

    urls, seen = dict(before), set[str]()
    for one in given:
        protocol, equals, url = one.partition("=")
        bare = not equals or "/" in protocol
        if bare and seen:
            raise InputError("A --url with no PROTOCOL= sets every protocol, so give only one, and give it first.")
        if protocol in seen:
            raise InputError(f"--url names {protocol} twice.")
        seen.add(protocol)
        if bare:
            urls = dict.fromkeys(urls or Api, checked_row_url(one, "--url", cloud))
        elif protocol not in list(Api):
            raise InputError(f"--url names an unknown protocol.{suggest(protocol, Api)} There are: {', '.join(Api)}.")
        elif url:
            urls[Api(protocol)] = checked_row_url(url, f"--url {protocol}", cloud)
        else:
            urls.pop(Api(protocol), None)
    if not urls:
        raise InputError("A provider needs a URL, such as --url http://localhost:8000/v1")
    return urls


def _read_key() -> str:
    from evenhand.providers.keys import LONGEST_KEY, checked_key

    if sys.stdin.isatty():
        given = typer.prompt("API key", hide_input=True, err=True)
    else:
        given = sys.stdin.buffer.read(2 * LONGEST_KEY).decode("utf-8-sig", errors="replace")
    if key := checked_key(given, "the input"):
        return key
    raise InputError("No API key was given. Type it at the prompt, or pipe it in.")


def _table(rows: list[dict[str, Any]]) -> str:
    lines = [("Provider", "API key", "Protocols", "URL")]
    for row in rows:
        marks = [mark for mark in ("default", "local") if row[mark]]
        name = f"{row['name']} ({', '.join(marks)})" if marks else row["name"]
        key = f"{row['key_env']} ({row['key']})" if row["key_env"] else row["key"]
        for url in dict.fromkeys(row["urls"].values()):
            lines.append((name, key, ", ".join(api for api, its in row["urls"].items() if its == url), url))
            name = key = ""
        more = [f"{place} {row[place]}" for place in ("region", "project") if row[place]]
        more += [f"{header}: {value}" for header, value in row["headers"].items()]
        lines += [("", "", "", one) for one in more]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _say(text: str) -> None:
    print(printable(text))
