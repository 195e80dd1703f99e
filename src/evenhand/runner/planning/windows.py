"""The context probe: each model's window, from its server's report and then from trial calls."""

import asyncio
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path

from evenhand.ledger.ledger import Ledger
from evenhand.ledger.shares import own_cap
from evenhand.options.recipe import Recipe
from evenhand.protocols import PROTOCOLS
from evenhand.providers.model_limits import USER, known_windows
from evenhand.providers.windows import ServerWindow, reported
from evenhand.records.base import ZERO
from evenhand.records.call import Call, Role
from evenhand.records.errors import InputError
from evenhand.records.key import Key
from evenhand.records.provider import Api
from evenhand.relay.rules import LONGEST_SILENCE, ContextGuard, Rules
from evenhand.relay.server import Relay
from evenhand.relay.target import ModelTarget
from evenhand.relay.window_trial import measure_window
from evenhand.runner.planning.models import Model
from evenhand.store.folder import writing

ServerWindows = Mapping[str, ServerWindow]
"""By a model's name, for each whose server was asked."""

# The hosted providers whose lists of models have windows.
_REPORT_WINDOWS = ("anthropic", "google", "openrouter")
_CUT_BY_OPENROUTER = 8192
# In seconds.
_UNREMARKED, _FOR_A_REFUSAL = 2, 30.0


async def ask_servers(recipe: Recipe, models: Sequence[Model]) -> ServerWindows:
    routes = {model.route.name: model.route for model in models if _worth_asking(recipe, model)}
    return dict(zip(routes, await asyncio.gather(*map(reported, routes.values())), strict=True))


def with_windows(recipe: Recipe, models: Sequence[Model], offers: ServerWindows) -> list[Model]:
    """Give each model its context window. Refuses a --context-window that is more than a server gives."""
    sized = []
    for model in models:
        offer, given = offers.get(model.route.name, ServerWindow()), _given(recipe, model)
        if given and offer.tokens and given > offer.tokens and model.does_the_work:
            raise InputError(
                f"--context-window is {given:,}, but {model.route.name} has only {offer.tokens:,} tokens, "
                f"{_source(offer)}. {offer.advice} Or give --context-window {offer.tokens}, or leave it out."
            )
        known = filter(None, (given, offer.tokens))
        # A cluster's worker is told the window, since it has not the coordinator's stored ones.
        sized.append(replace(model, window=min(known, default=model.window or _listed(model))))
    return sized


def with_windows_of(key: Key, recipe: Recipe, models: Sequence[Model], offers: ServerWindows) -> list[Model]:
    """Keep each listed window as the run began with it, so that an update of the price lists bars no resume."""
    began = {(role, one.name): one.window for role, named in key.models.items() for one in named}
    if agents := key.models.get(Role.AGENT):
        began[Role.AGENT, agents[0].name] = key.context_window

    def measured(model: Model) -> bool:
        told = _given(recipe, model) or offers.get(model.route.name, ServerWindow()).tokens
        hosted = model.route.provider.price_list and not model.route.provider.local
        return bool(told or not (hosted or _listed(model)))

    return [
        model if measured(model) else replace(model, window=began.get((model.role, model.route.name), model.window))
        for model in models
    ]


def window_notes(recipe: Recipe, models: Sequence[Model], offers: ServerWindows, *, needed: bool) -> Iterator[str]:
    """Yield what the user should know of each window. `needed` says that the agent derives its sizes from it."""
    for name, model in {model.route.name: model for model in reversed(models)}.items():
        offer, given, listed = offers.get(name, ServerWindow()), _given(recipe, model), _listed(model)
        if offer.tokens:
            less = f" The run keeps to {given:,}." if given and given < offer.tokens else ""
            size = f"The context window of {name} is {offer.tokens:,} tokens, {_source(offer)}."
            yield size + _trial(model, offer) + less
        elif given and listed and given > listed:
            yield f"Warning: --context-window is {given:,}, and the price list gives {name} only {listed:,} tokens."
        elif not (model.window or model.scripted) and model.role is Role.AGENT and (needed or offer.server):
            yield f"Warning: the context window of {name} is unknown. Give --context-window."


def rules_for(recipe: Recipe, models: Sequence[Model], offers: ServerWindows) -> Rules:
    """Make the relay's rules for a run."""
    small = frozenset(
        model.route.name
        for model in models
        if model.route.provider.price_list == "openrouter"
        and model.role is not Role.BENCHMARK
        and 0 < (offers.get(model.route.name, ServerWindow()).tokens or _listed(model) or 0) <= _CUT_BY_OPENROUTER
    )
    return replace(Rules.of(recipe), guards=_guards(recipe, models, offers), told_not_to_cut=small)


def _guards(recipe: Recipe, models: Sequence[Model], offers: ServerWindows) -> dict[str, ContextGuard]:
    """Make a guard for each model whose server is not known to refuse a prompt that is too long."""
    found: dict[str, ContextGuard] = {}
    for model in models:
        offer = offers.get(model.route.name)
        if offer is None or model.route.provider.price_list:
            continue
        if offer.server and not offer.server.cuts and (offer.refuses or not offer.tried):
            continue
        guard = ContextGuard(replace(offer, tokens=offer.tokens or _given(recipe, model)), _spoken(model) or model.api)
        found.setdefault(model.route.name, guard)
    return found


@dataclass
class WindowTrials:
    """The trial calls of a run or an experiment, which come before its folder and its ledger."""

    used: Decimal = ZERO
    """How much of the cap is spent."""
    _found: dict[tuple[object, ...], ServerWindow] = field(default_factory=dict)

    async def make(
        self, recipe: Recipe, models: Sequence[Model], offers: ServerWindows, longest: int
    ) -> tuple[ServerWindows, tuple[Call, ...]]:
        """Confirm the models' windows with trial calls.

        `longest` bounds the agent's prompts. Returns the offers as confirmed, and the calls, to be recorded.
        """
        due = {model.route.name: model for model in reversed(models) if _may_try(model, offers)}
        if not due:
            return offers, ()
        ledger, found = Ledger(own_cap(recipe), recipe.cap_mode, 1), dict(offers)
        ledger.run.settled = self.used
        with tempfile.TemporaryDirectory(prefix="evenhand-probe-") as scratch, writing(Path(scratch)) as evidence:
            for name, model in due.items():
                needed = _given(recipe, model) or (longest if model.role is Role.AGENT else 0)
                same = (name, *model.route.provider.urls.values(), needed)
                if same not in self._found:
                    async with Relay(ledger, evidence, _trial_rules(recipe, offers[name])) as relay:
                        self._found[same] = await _try(relay, model, offers[name], needed)
                found[name] = self._found[same]
            # One that the cap refused never left, and did not stop the run.
            calls = tuple(call for call in evidence.calls(bodies=True) if not call.settled.refused)
        self.used += sum((call.settled.cost_usd for call in calls), ZERO)
        return found, calls


def _trial_rules(recipe: Recipe, offer: ServerWindow) -> Rules:
    # A server that refuses a long prompt does so at once, unless it is busy. The others may have a model to load.
    silence = LONGEST_SILENCE if offer.server and offer.server.cuts else _FOR_A_REFUSAL
    return Rules(retries=0, silence=recipe.call_timeout or silence, gives_up=False)


async def _try(relay: Relay, model: Model, offer: ServerWindow, needed: int) -> ServerWindow:
    api, waiting = _spoken(model), "Waiting for %s to answer a trial call, which confirms the context window of %s."
    assert api
    say = logging.getLogger("evenhand").warning
    later = asyncio.get_running_loop().call_later(_UNREMARKED, say, waiting, offer.server, model.route.name)
    try:
        return await measure_window(relay, ModelTarget(model.route, model.price), api, offer, needed)
    finally:
        later.cancel()


def _given(recipe: Recipe, model: Model) -> int | None:
    return recipe.context_window if model.role is Role.AGENT else None


def _listed(model: Model) -> int | None:
    known = known_windows(model.route)
    # A local server gives a model whatever window it was started with.
    return known.get(USER) if model.route.provider.local else next(iter(known.values()), None)


def _worth_asking(recipe: Recipe, model: Model) -> bool:
    if model.scripted or model.role is Role.BENCHMARK:
        return False
    if hosted := model.route.provider.price_list:
        return hosted in _REPORT_WINDOWS and (_listed(model) or 0) < (_given(recipe, model) or 1)
    return True


def _spoken(model: Model) -> Api | None:
    return next((api for api in (model.api, *model.route.provider.urls) if PROTOCOLS[api].served_locally), None)


def _may_try(model: Model, offers: ServerWindows) -> bool:
    return bool(model.route.provider.local and offers.get(model.route.name, ServerWindow()).server and _spoken(model))


def _source(offer: ServerWindow) -> str:
    if offer.reported:
        return f"as a trial call found, though {offer.server} reports {offer.reported:,}"
    return f"as {offer.server or 'its server'} reports"


def _trial(model: Model, offer: ServerWindow) -> str:
    if offer.refuses:
        return " It refused a longer trial prompt."
    if offer.tried:
        return " It gave no error for a longer trial prompt, so the relay withholds the reply to any that was cut."
    return " No trial call confirmed that." if offer.server and model.route.provider.local else ""
