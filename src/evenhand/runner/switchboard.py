"""Giving each role of a unit its way to the relay, and to the models that it may call there."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from evenhand.records.call import Call, Endpoint, Role
from evenhand.records.outcome import Event
from evenhand.relay.line import Line
from evenhand.relay.pace import Pace
from evenhand.relay.server import Relay
from evenhand.relay.target import Target
from evenhand.runner.models import Model
from evenhand.runner.plan import Plan


class Switchboard:
    def __init__(self, relay: Relay, models: Sequence[Model], earlier: Iterable[Call]) -> None:
        self.relay = relay
        self._main: dict[Role, Model] = {}
        self._targets: dict[Role, dict[str | None, Target]] = {}
        served: dict[str, set[str]] = {model.route.name: set() for model in models}
        answered = set()
        for call in earlier:
            relay.ledger.restore(call)
            if call.settled.replied:
                answered.add(call.sent.model)
                served[call.sent.model].update(filter(None, [call.settled.served]))
        paces = {name: Pace(cautious=True) for name in served}
        for model in models:
            name = model.route.name
            target = Target(model.route, model.price, paces[name], frozenset(served[name]), answered=name in answered)
            self._main.setdefault(model.role, model)
            names = self._targets.setdefault(model.role, {None: target})
            names[name] = names[model.route.model] = target

    @property
    def rejecting(self) -> Event | None:
        targets = self._targets.get(Role.AGENT)
        return targets[None].rejecting if targets else None

    def endpoints(self, line: Line, *roles: Role) -> dict[Role, Endpoint]:
        return {
            role: Endpoint(
                self.relay.url, self.relay.issue(line, role, self._targets[role].get), model.route.model, model.api
            )
            for role in roles
            if (model := self._main.get(role))
        }


@asynccontextmanager
async def live_models(plan: Plan) -> AsyncIterator[Sequence[Model]]:
    """The plan's models, with the scripted provider started for those that need it."""
    if not any(model.scripted for model in plan.models):
        yield plan.models
        return
    from evenhand.providers.scripted import ScriptedProvider
    from evenhand.providers.scripted.models import answering

    script = answering({plan.prompts.user(problem): problem.solution for problem in plan.problems})
    async with ScriptedProvider(script, keep=False) as scripted:
        yield [
            replace(model, route=replace(model.route, provider=scripted.provider)) if model.scripted else model
            for model in plan.models
        ]
