"""All that a unit sees of its run: the relay, and the store.

`LocalConnection` is the real thing, in the relay's own process. A cluster's worker has one that forwards to it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from evenhand.ledger.accounts import UnitPlace
from evenhand.ledger.totals import Totals
from evenhand.providers.model_limits import output_limits
from evenhand.records.agent import AgentInfo
from evenhand.records.base import ZERO
from evenhand.records.benchmark import PanelJudge
from evenhand.records.call import Call, Endpoint, Post, Role
from evenhand.records.checkpoint import ToolResultEntry
from evenhand.records.clock import awake
from evenhand.records.key import Budgets
from evenhand.records.outcome import Event
from evenhand.records.unit import Measures, Try
from evenhand.records.words import duration
from evenhand.relay.bounds import estimate_tokens
from evenhand.relay.pacing import Pacer
from evenhand.relay.rules import Rules
from evenhand.relay.server import Relay
from evenhand.relay.session import ConversationHandler, DeliveredReplies, SessionState, UnitSession
from evenhand.relay.target import ModelTarget
from evenhand.runner.planning.models import Model
from evenhand.store import journals
from evenhand.trajectory.atif import save_trajectory

_WAIT_WORTH_SHOWING = 1.0


class SessionHandle(Protocol):
    """The unit's end of a `UnitSession`, which describes these methods. They take effect in the order called."""

    @property
    def try_number(self) -> int: ...

    @property
    def budgets(self) -> Budgets: ...

    def set_budgets(self, budgets: Budgets) -> None: ...

    def resume_calls(self, roles: Iterable[Role], share: Budgets | None = None) -> None: ...

    def has_ended(self, role: Role) -> bool: ...

    def refuse(self, event: Event | None) -> None: ...

    def spend_share(self, event: Event) -> None: ...

    def refund_time(self, seconds: float) -> None: ...

    def start_stage(self) -> None: ...

    def serve_conversation(self, converse: ConversationHandler | None) -> None: ...

    async def state(self) -> SessionState: ...

    async def delivered(self) -> DeliveredReplies: ...

    async def end_calls(self, roles: Iterable[Role], gone: bool = False) -> SessionState: ...


S = TypeVar("S", bound=SessionHandle)


class RunConnection(ABC, Generic[S]):
    """Opens sessions with the relay, issues their tokens, and stores a unit's tries."""

    in_process = False
    """Whether the relay is in the unit's own process, so that reading the session's state takes no round trip."""

    def __init__(self, models: Sequence[Model], rules: Rules) -> None:
        self.models, self._rules = models, rules
        # Looked up once, since that reads the user's stored models.
        self._longest_reply = {model.route.name: output_limits(model.route).maximum for model in models}

    @abstractmethod
    def open_session(self, unit: str, try_number: int, budgets: Budgets) -> S: ...

    @abstractmethod
    async def reopen_session(self, unit: str, budgets: Budgets) -> S:
        """Open a session for more calls in the unit's last try, with what that try left of the unit's cap."""

    @abstractmethod
    async def load_replies(self, session: S, done: Sequence[float]) -> None:
        """Have the relay answer from the unit's earlier tries. The replies in `done` are counted, not replayed."""

    @abstractmethod
    async def read_journal(self, unit: str) -> list[ToolResultEntry]: ...

    @abstractmethod
    async def write_journal(self, unit: str, entry: ToolResultEntry | None) -> None:
        """Add to the unit's journal, or with None delete it."""

    @abstractmethod
    def close_session(self, session: S) -> None:
        """Revoke the session's tokens."""

    @abstractmethod
    def issue(self, session: S, model: Model) -> Endpoint: ...

    @abstractmethod
    async def save_try(self, unit: str, tried: Try) -> None:
        """Put a try on record, with the snapshots that it names."""

    @abstractmethod
    async def save_trajectory(
        self, agent: AgentInfo, unit: str, try_number: int, carried: Sequence[float]
    ) -> Measures | None:
        """Save a try's trajectory, and return its measures."""

    def endpoints(self, session: S, *roles: Role) -> dict[Role, Endpoint]:
        """Issue an endpoint for each of these roles that has a main model. The reviewer is not one."""
        return {role: self.issue(session, models[0]) for role in roles if (models := self._with(role, "main"))}

    def endpoint(self, session: S, role: Role, given: str) -> Endpoint:
        """Issue an endpoint for one model, named as the recipe spells it."""
        return self.issue(session, self.model(role, given))

    def model(self, role: Role, given: str) -> Model:
        return next(model for model in self.models if model.role is role and model.given == given)

    def panel(self, session: S) -> tuple[PanelJudge, ...]:
        """Issue an endpoint for each judge."""
        judges = self._with(Role.JUDGE, "main")
        return tuple(PanelJudge(model.route.name, self.issue(session, model), model.context_window) for model in judges)

    def _with(self, role: Role, duty: str) -> list[Model]:
        return [model for model in self.models if model.role is role and model.duty == duty]

    def _endpoint(self, url: str, token: str, model: Model, post: Post | None = None) -> Endpoint:
        pinned = int(self._rules.pins.get("max_tokens", 0)) if model.role is Role.AGENT else 0
        route, provider = model.route, model.route.provider
        facts = provider.price_list, self._longest_reply[route.name], model.context_window, post
        return Endpoint(url, token, route.model, model.api, provider.limit_field, pinned or None, model.limit, *facts)


AnyConnection = RunConnection[Any]


class LocalConnection(RunConnection[UnitSession]):
    """The connection of a unit that runs in the relay's own process."""

    in_process = True

    def __init__(
        self, relay: Relay, folder: Path, models: Sequence[Model], aliases: Sequence[str], earlier: Iterable[Call]
    ) -> None:
        """`earlier` are the calls of earlier sessions, whose cost is put back on the ledger."""
        super().__init__(models, relay.rules)
        self.relay, self._folder, self._aliases = relay, folder, aliases
        self.places: dict[str, UnitPlace] = {}
        """Each running unit's place in the ledger's order."""
        served: dict[str, str | None] = {}
        for call in earlier:
            relay.ledger.restore(call)
            if call.settled.replied:
                named = None if call.settled.fault else call.settled.served
                served[call.sent.model] = served.get(call.sent.model) or named
        paces = {model.route.name: Pacer(cautious=True) for model in models}
        self._targets: dict[tuple[Role, str], ModelTarget] = {}
        for model in models:
            name = model.route.name
            target = ModelTarget(model.route, model.price, paces[name], served.get(name), answered=name in served)
            self._targets.setdefault((model.role, name), target)

    @property
    def waiting(self) -> str | None:
        """Which provider is being waited for, and why."""
        for target in self._targets.values():
            if (failing := awake() - target.pace.failing_since) > _WAIT_WORTH_SHOWING and target.pace.holds_calls:
                return (
                    f"Waiting for {target.route.name}: {duration(failing)} so far, of at most "
                    f"{duration(self._rules.max_wait)}. It said: {target.pace.last_fault}"
                )
            if (paced := target.pace.quotas.waiting_until - awake()) > _WAIT_WORTH_SHOWING:
                return f"Keeping to the rate limit of {target.route.name}: the next call goes in {duration(paced)}."
        return None

    @property
    def rejecting(self) -> Event | None:
        """The error, if one of the agent's models has rejected every request."""
        own = (model for model in self.models if model.does_the_work)
        return next(filter(None, (self._target(model).rejecting for model in own)), None)

    def open_session(self, unit: str, try_number: int, budgets: Budgets) -> UnitSession:
        session = self.relay.open(unit, try_number, budgets)
        assert session.account
        session.account.place = self.places.get(unit)
        return session

    async def load_replies(self, session: UnitSession, done: Sequence[float]) -> None:
        evidence, account = self.relay.evidence, session.account
        assert account
        if account.place:
            account.place.spent = ZERO
        # What another model has said, before the run was stopped for it, is not used.
        served = {target.route.name: target.served for target in self._targets.values()}
        calls = (
            call
            for call in evidence.calls(session.unit, bodies=True)
            if self._rules.allow_model_change or call.settled.served in (None, served.get(call.sent.model))
        )
        tries = evidence.tries(session.unit)
        session.clock.chargeable = max(
            (math.inf if one.clock is None else one.clock for one in tries), default=math.inf
        )
        for call, size, *_ in session.replay.load(calls, tries, set(done)):
            usage = call.settled.usage
            self.relay.ledger.recall(account, call)
            session.note_delivered(call.sent.role, call.sent.started)
            session.calls, session.turns = session.calls + 1, session.turns + 1
            session.tokens += (
                usage.input + usage.output if usage else estimate_tokens(size + len(call.settled.response))
            )

    async def read_journal(self, unit: str) -> list[ToolResultEntry]:
        return journals.read(self._folder, unit)

    async def write_journal(self, unit: str, entry: ToolResultEntry | None) -> None:
        if entry:
            journals.append(self._folder, unit, entry)
        else:
            journals.remove(self._folder, unit)

    async def reopen_session(self, unit: str, budgets: Budgets) -> UnitSession:
        calls = [call for call in self.relay.evidence.calls(unit) if call.sent.role.under_unit_cap]
        # Under a later try's number, further calls would read as a second draw.
        session, used = (
            self.open_session(unit, max((call.sent.try_number for call in calls), default=0), budgets),
            Totals(),
        )
        carried = set(self.relay.evidence.tries(unit)[-1].carried or ())
        for call in calls:
            if call.sent.try_number == session.try_number or call.sent.started in carried:
                used.add(call)
        assert session.account
        session.account.settled, session.account.unsettled = used.spent, used.unsettled
        return session

    def close_session(self, session: UnitSession) -> None:
        self.relay.close(session)

    def issue(self, session: UnitSession, model: Model, token: str | None = None) -> Endpoint:
        """Issue a token for the model and its role's side models, and for no other."""
        own, opened = self._target(model), [*self._with(model.role, "side"), model]
        targets = {name: self._target(one) for one in opened for name in (one.route.name, one.route.model)}
        aliases = self._aliases if model.role is Role.AGENT else ()

        def find(name: str | None) -> ModelTarget | None:
            if name in targets:
                return targets[name]
            return own if name is None or any(fnmatchcase(name, alias) for alias in aliases) else None

        # A benchmark's own code gets the other roles' endpoints, and may take them to another thread or process.
        post = self.relay.post if model.role is Role.AGENT else None
        return self._endpoint(self.relay.url, self.relay.issue(session, model.role, find, token), model, post)

    async def save_try(self, unit: str, tried: Try) -> None:
        self.relay.evidence.put_try(unit, tried)
        if tried.gradable and (place := self.places.get(unit)):
            self.relay.ledger.release(place, finished=True)

    async def save_trajectory(
        self, agent: AgentInfo, unit: str, try_number: int, carried: Sequence[float]
    ) -> Measures | None:
        return await save_trajectory(self._folder, self.relay.evidence, agent, unit, try_number, carried)

    def _target(self, model: Model) -> ModelTarget:
        return self._targets[model.role, model.route.name]
