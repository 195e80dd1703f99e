"""The board in the relay's own process: each role's way to the models that it may call, and the evidence."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from evenhand.analysis.spending import Totals
from evenhand.records.agent import AgentInfo
from evenhand.records.call import Call, Endpoint, Role
from evenhand.records.key import Budgets
from evenhand.records.measures import Measures
from evenhand.records.outcome import Event
from evenhand.records.unit import Try
from evenhand.relay.line import Line
from evenhand.relay.pace import Pace
from evenhand.relay.server import Relay
from evenhand.relay.target import Target
from evenhand.runner.planning.models import Model
from evenhand.runner.sitting.tracing import trace
from evenhand.runner.unit.board import BoardOf


class Switchboard(BoardOf[Line]):
    in_process = True

    def __init__(self, relay: Relay, models: Sequence[Model], aliases: Sequence[str], earlier: Iterable[Call]) -> None:
        super().__init__(models, relay.rules)
        self.relay, self._aliases = relay, aliases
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
        own = (model for model in self.models if model.role is Role.AGENT and model.duty in ("main", "step"))
        return next(filter(None, (self._target(model).rejecting for model in own)), None)

    def open(self, unit: str, try_number: int, budgets: Budgets) -> Line:
        return self.relay.open(unit, try_number, budgets)

    async def reopen(self, unit: str, budgets: Budgets) -> Line:
        calls = [call for call in self.relay.evidence.calls(unit) if call.sent.role.under_unit_cap]
        # Under a later try's number, further calls would read as a second draw.
        line, used = self.open(unit, max((call.sent.try_number for call in calls), default=0), budgets), Totals()
        for call in calls:
            if call.sent.try_number == line.try_number:
                used.add(call)
        assert line.account
        line.account.settled, line.account.unsettled = used.spent, used.unsettled
        return line

    def close(self, line: Line) -> None:
        self.relay.close(line)

    def issue(self, line: Line, model: Model, token: str | None = None) -> Endpoint:
        """A token opens its model and the role's side models, so no step can call the model of another."""
        own, opened = self._target(model), [*self._with(model.role, "side"), model]
        targets = {name: self._target(one) for one in opened for name in (one.route.name, one.route.model)}
        aliases = self._aliases if model.role is Role.AGENT else ()

        def find(name: str | None) -> Target | None:
            if name in targets:
                return targets[name]
            return own if name is None or any(fnmatchcase(name, alias) for alias in aliases) else None

        return self._endpoint(self.relay.url, self.relay.issue(line, model.role, find, token), model)

    async def keep(self, unit: str, tried: Try) -> None:
        self.relay.evidence.put_try(unit, tried)

    async def trace(self, folder: Path, agent: AgentInfo, unit: str, try_number: int) -> Measures | None:
        return await trace(folder, self.relay.evidence, agent, unit, try_number)

    def _target(self, model: Model) -> Target:
        return self._targets[model.role, model.route.name]
