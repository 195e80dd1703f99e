"""The relay on its own, so that any program can be put under a cap."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from evenhand.ledger.ledger import Ledger
from evenhand.ledger.totals import RunTotals
from evenhand.options.recipe import Recipe
from evenhand.providers.registry import Registry
from evenhand.providers.routing import SCRIPTED
from evenhand.records.call import Role
from evenhand.records.errors import InputError
from evenhand.relay.admission import ModelLookupPending
from evenhand.relay.rules import Rules
from evenhand.relay.server import Relay
from evenhand.relay.session import UnitSession
from evenhand.relay.target import ModelTarget
from evenhand.runner.opening import new_folder
from evenhand.runner.planning.models import Model, find_route, price_of, require_prices
from evenhand.runner.planning.plan import DEFAULT_CONCURRENCY
from evenhand.store.evidence import Evidence
from evenhand.store.folder import writing

KEPT_MODELS = 256


@dataclass(frozen=True)
class RunningRelay:
    relay: Relay
    session: UnitSession
    token: str
    folder: Path

    @property
    def refusing(self) -> str | None:
        """Why no further call will go out."""
        closed = self.relay.ledger.run.closed
        why = self.relay.stopped or (closed and closed.event)
        return why.detail if why else None

    async def drain(self) -> None:
        """Take no more calls, and let those in flight settle."""
        await self.session.end_calls(Role)

    def totals(self) -> RunTotals:
        totals = RunTotals()
        for call in self.relay.evidence.calls():
            totals.add(call)
        return totals


@asynccontextmanager
async def serving(
    settings: Recipe, models: Sequence[str] = (), *, port: int = 0, token: str | None = None
) -> AsyncIterator[RunningRelay]:
    """Serve a relay under a cap, outside any run.

    `settings` gives the cap, the prices, the pins and the folder. With no `models`, any model may be called.
    """
    folder = settings.out or new_folder("relay")
    kept: dict[str, asyncio.Task[ModelTarget]] = {}

    def look_up(name: str) -> asyncio.Task[ModelTarget]:
        """Off the event loop, since a cloud's library may ask the network for credentials. A failure is not kept."""
        task = kept.pop(name, None)
        if task is None or (task.done() and task.exception()):
            task = asyncio.create_task(asyncio.to_thread(_target, settings, name))
        kept[name] = task
        if len(kept) > KEPT_MODELS:
            del kept[next(iter(kept))]
        return task

    allowed: dict[str | None, ModelTarget] = {}
    for name in models:
        one = await look_up(name)
        require_prices([Model(Role.AGENT, one.route, one.price, next(iter(one.route.provider.urls)))])
        allowed |= {name: one, one.route.name: one, one.route.model: one, None: allowed.get(None, one)}
    if settings.base_url:
        await look_up("any")

    def find(name: str | None) -> ModelTarget | None:
        if allowed:
            return allowed.get(name)
        # A list of models names none, and goes to the provider of a bare name.
        if not (task := look_up(str(name or "any"))).done():
            raise ModelLookupPending(task)
        return task.result()

    with writing(folder) as evidence:
        ledger = _restored(settings, evidence, folder)
        async with Relay(ledger, evidence, Rules.of(settings, gives_up=False), port=port) as relay:
            session = relay.open("relay", 0, None)
            yield RunningRelay(relay, session, relay.issue(session, Role.AGENT, find, token), folder)


def _target(settings: Recipe, name: str) -> ModelTarget:
    with Registry.open() as registry:
        route = find_route(settings, registry, name, Role.AGENT)
    if route.provider == SCRIPTED:
        raise InputError("The scripted provider answers a benchmark's problems, so it works only in a run.")
    return ModelTarget(route, price_of(settings, route, Role.AGENT))


def _restored(settings: Recipe, evidence: Evidence, folder: Path) -> Ledger:
    if evidence.manifest():
        raise InputError(f"{folder} holds a run. Give the relay a folder of its own.")
    ledger = Ledger(settings.max_usd, settings.cap_mode, settings.concurrency or DEFAULT_CONCURRENCY)
    for call in evidence.calls():
        ledger.restore(call)
    return ledger
