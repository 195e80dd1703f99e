"""Giving each role of a unit its way to the relay, and to the models that it may call there."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial

from evenhand.records.call import Call, Endpoint, Role
from evenhand.records.outcome import Event
from evenhand.relay.line import Line
from evenhand.relay.pace import Pace
from evenhand.relay.server import Relay
from evenhand.relay.target import Target
from evenhand.runner.models import Model


class Switchboard:
    def __init__(self, relay: Relay, models: Sequence[Model], aliases: Sequence[str], earlier: Iterable[Call]) -> None:
        self.relay, self._aliases, self._models = relay, aliases, models
        self._main: dict[Role, Model] = {}
        self._targets: dict[Role, dict[str | None, Target]] = {}
        served: dict[str, set[str]] = {model.route.name: set() for model in models}
        answered = set()
        for call in earlier:
            relay.ledger.restore(call)
            if call.settled.replied:
                answered.add(call.sent.model)
                served.setdefault(call.sent.model, set()).update(filter(None, [call.settled.served]))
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
                self.relay.url, self.relay.issue(line, role, partial(self._find, role)), model.route.model, model.api
            )
            for role in roles
            if (model := self._main.get(role))
        }

    def endpoint(self, line: Line, role: Role, given: str) -> Endpoint:
        """With the model that the recipe spells so as its main one."""
        model = next(model for model in self._models if model.role is role and model.given == given)
        token = self.relay.issue(line, role, partial(self._find, role, main=model))
        return Endpoint(self.relay.url, token, model.route.model, model.api)

    def _find(self, role: Role, name: str | None, main: Model | None = None) -> Target | None:
        targets = self._targets[role]
        if main:
            targets = targets | dict.fromkeys((None, main.route.model), targets[main.route.name])
        if name not in targets and role is Role.AGENT and any(fnmatchcase(str(name), one) for one in self._aliases):
            return targets[None]
        return targets.get(name)
