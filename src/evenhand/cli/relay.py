"""`evenhand relay`: the relay alone, in front of any program."""

import os
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evenhand.cli.options import Text, Texts, given, option
from evenhand.cli.terminal import printable
from evenhand.records.errors import InputError

if TYPE_CHECKING:
    from evenhand.options.recipe import Recipe

TOKEN_VARIABLE = "EVENHAND_RELAY_TOKEN"


def relay(
    max_usd: Annotated[str, option("USD", "The spending cap.")],
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="On 127.0.0.1. 0 picks a free one.")] = 0,
    model: Annotated[
        Texts, option("[PROVIDER/]ID", "A model that may be called. By default any. May be repeated.")
    ] = None,
    token: Annotated[
        Text, option("TEXT", f"What callers give as their API key. By default ${TOKEN_VARIABLE}, or a new one.")
    ] = None,
    **flags: Any,
) -> None:
    """Put any program under a spending cap."""
    import asyncio

    from evenhand.inputs.recipes import make_recipe

    token = os.environ.get(TOKEN_VARIABLE) if token is None else token
    if token is not None and not (token.isascii() and token.isprintable() and token and " " not in token):
        raise InputError("The relay's token must be one word of ASCII characters, since it travels in a header.")
    settings = make_recipe(given(flags) | {"benchmark": "relay", "max_usd": max_usd})
    if settings.price and len({*(model or ())}) != 1:
        raise InputError(
            "--price is one model's price, and a more expensive model would be billed past the cap. "
            "Give exactly one --model with it, or give --prices MODEL=IN,OUT for each model."
        )
    _check(settings, model or [])
    asyncio.run(_serve(settings, model or [], port, token))


def _check(settings: "Recipe", models: list[str]) -> None:
    """Refuse now what every call would be refused for. With no `models`, each call is checked as it comes."""
    from evenhand.options.extra_body import HOLDS_A_KEY, holds_key
    from evenhand.providers.registry import Registry
    from evenhand.records.call import Role
    from evenhand.records.provider import Api
    from evenhand.relay.pins import require_pins
    from evenhand.runner.planning.models import find_route

    with Registry.open() as registry:
        routes = [find_route(settings, registry, name, Role.AGENT) for name in models]
    if holds_key(settings.extra_body or ""):
        raise InputError(f"--extra-body: {HOLDS_A_KEY}.")
    # A misspelt name would leave the list's price in force.
    if routes and (strays := set(settings.prices).difference(*((route.name, route.model) for route in routes))):
        raise InputError(f"--prices names {min(strays)}, which is not a --model.")
    for route in routes:
        refusals = []
        apis = [api for api in route.provider.urls if api is not Api.EMBEDDINGS]
        for api in apis:
            try:
                require_pins(settings, route, api)
            except InputError as error:
                refusals.append(error)
        if refusals and len(refusals) == len(apis):
            raise refusals[0]


async def _serve(settings: "Recipe", models: list[str], port: int, token: str | None) -> None:
    import asyncio
    import shlex
    import sys
    from contextlib import suppress

    from evenhand.cli.blocks import print_rows
    from evenhand.cli.progress import on_signals
    from evenhand.protocols import sdk_environment
    from evenhand.records.base import ZERO, plain
    from evenhand.records.words import counted, usd
    from evenhand.report.run import spent, unsettled
    from evenhand.runner.standalone import serving

    cap, signalled = f"${plain(settings.max_usd or ZERO)} ({settings.cap_mode})", asyncio.Event()
    on_signals(signalled.set)
    async with serving(settings, models, port=port, token=token) as served:
        url, account = served.relay.url, served.relay.ledger.run
        print(printable(f"# Relay on {url}, cap {cap}, {usd(account.settled)} spent so far, in {served.folder}"))
        variables = sdk_environment(url, shlex.quote(served.token))
        print("\n".join(f"export {name}={value}" for name, value in variables.items()), flush=True)
        told = None
        while not signalled.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(0.5):
                    await signalled.wait()
            if (why := served.refusing) and why != told:
                told = why
                print(printable(f"Refusing all calls: {why}"), file=sys.stderr)
        signalled.clear()
        if flying := served.relay.upstream.sending:
            print(f"Waiting for {counted(flying, 'call')} in flight. Ctrl-C again stops at once.", file=sys.stderr)
        ending = [asyncio.create_task(wait) for wait in (served.drain(), signalled.wait())]
        await asyncio.wait(ending, return_when=asyncio.FIRST_COMPLETED)
        totals = served.totals()
    calls = sum(tokens.calls for tokens in totals.tokens.values())
    print_rows(
        [
            spent(totals.spent, totals.by_source).fact,
            *unsettled(totals.unsettled),
            ("Calls", f"{counted(calls, 'call')} sent, {totals.refusals.total():,} refused"),
            ("Run cap", f"{cap}: {'reached' if account.closed else 'not reached'}"),
        ]
    )
