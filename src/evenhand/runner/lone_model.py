"""A model that a command calls outside any run, through a relay and under a cap of its own."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from evenhand.ledger.ledger import Ledger
from evenhand.options.recipe import Recipe
from evenhand.providers.protocol_choice import GENERATING, choose_protocol
from evenhand.providers.registry import Registry
from evenhand.records.call import Role
from evenhand.records.errors import InputError
from evenhand.relay.server import Relay
from evenhand.runner.connection import LocalConnection
from evenhand.runner.planning.models import Model, find_route, price_of
from evenhand.runner.planning.windows import ServerWindows, ask_servers, rules_for, with_windows
from evenhand.store.evidence import Evidence


def priced_model(settings: Recipe, who: str) -> Model:
    """Find the model that `settings` names, and refuse it if it has no price. `who` says what it is there for."""
    name = settings.model or ""
    with Registry.open() as registry:
        route = find_route(settings, registry, name, Role.JUDGE)
    # --price is the price of a command's own model, as for an agent's.
    price = price_of(settings, route, Role.AGENT)
    if price is None:
        raise InputError(
            f"The {who} calls under a spending cap, and {route.name} has no price. Give --price IN,OUT, in USD per "
            "million tokens; 0,0 says that it is free."
        )
    return Model(Role.JUDGE, route, price, choose_protocol(route, GENERATING, who=who), name)


@dataclass(frozen=True)
class LoneModel:
    settings: Recipe
    model: Model
    """With its context window, if that is known."""
    offers: ServerWindows

    @classmethod
    async def of(cls, settings: Recipe, model: Model) -> Self:
        """Ask the model's server for its context window. That costs nothing."""
        offers = await ask_servers(settings, [model])
        return cls(settings, with_windows(settings, [model], offers)[0], offers)

    @asynccontextmanager
    async def connected(self, evidence: Evidence, slots: int = 1) -> AsyncIterator[LocalConnection]:
        """Open a relay whose calls go on record in `evidence`, for `slots` callers at a time."""
        model, settings = self.model, self.settings
        async with AsyncExitStack() as stack:
            if model.scripted:
                from evenhand.providers.scripted import Reply, ScriptedProvider, opinions

                scripted = ScriptedProvider(lambda request: opinions.reply(request, 1) or Reply(""), keep=False)
                await stack.enter_async_context(scripted)
                model = replace(model, route=replace(model.route, provider=scripted.provider))
            ledger = Ledger(settings.max_usd, "strict", slots)
            relay = Relay(ledger, evidence, rules_for(settings, [model], self.offers))
            yield LocalConnection(await stack.enter_async_context(relay), Path(), [model], (), ())
