"""Giving each role of a unit its way to the relay, and to the models that it may call there."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from evenhand.records.benchmark import Seat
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
        served: dict[str, set[str]] = {model.route.name: set() for model in models}
        answered = set()
        for call in earlier:
            relay.ledger.restore(call)
            if call.settled.replied:
                answered.add(call.sent.model)
                served.setdefault(call.sent.model, set()).update(filter(None, [call.settled.served]))
        paces = {name: Pace(cautious=True) for name in served}
        self._targets: dict[tuple[Role, str], Target] = {}
        for model in models:
            name = model.route.name
            target = Target(model.route, model.price, paces[name], frozenset(served[name]), answered=name in answered)
            self._targets.setdefault((model.role, name), target)

    @property
    def rejecting(self) -> Event | None:
        own = (model for model in self._models if model.role is Role.AGENT and model.duty in ("main", "step"))
        return next(filter(None, (self._target(model).rejecting for model in own)), None)

    def endpoints(self, line: Line, *roles: Role) -> dict[Role, Endpoint]:
        """For each of these roles that has a main model. The reviewer is never the judge's."""
        return {role: self._issue(line, models[0]) for role in roles if (models := self._with(role, "main"))}

    def endpoint(self, line: Line, role: Role, given: str) -> Endpoint:
        """To the model that the recipe spells so."""
        return self._issue(line, self.model(role, given))

    def model(self, role: Role, given: str) -> Model:
        return next(model for model in self._models if model.role is role and model.given == given)

    def panel(self, line: Line) -> tuple[Seat, ...]:
        judges = self._with(Role.JUDGE, "main")
        return tuple(Seat(model.route.name, self._issue(line, model), model.context_window) for model in judges)

    def _with(self, role: Role, duty: str) -> list[Model]:
        return [model for model in self._models if model.role is role and model.duty == duty]

    def _target(self, model: Model) -> Target:
        return self._targets[model.role, model.route.name]

    def _issue(self, line: Line, model: Model) -> Endpoint:
        """A token opens its model and the role's side models, so no step can call the model of another."""
        own, opened = self._target(model), [*self._with(model.role, "side"), model]
        targets = {name: self._target(one) for one in opened for name in (one.route.name, one.route.model)}
        aliases = self._aliases if model.role is Role.AGENT else ()

        def find(name: str | None) -> Target | None:
            if name in targets:
                return targets[name]
            return own if name is None or any(fnmatchcase(name, alias) for alias in aliases) else None

        token, route = self.relay.issue(line, model.role, find), model.route
        pinned = int(self.relay.rules.pins.get("max_tokens", 0)) if model.role is Role.AGENT else 0
        return Endpoint(self.relay.url, token, route.model, model.api, route.provider.limit_field, pinned or None)
