"""One run's part in a session: its relay, its units' tries, and its result files."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path

from evenhand.ledger.ledger import Ledger
from evenhand.records.base import ZERO
from evenhand.records.call import Call, Refused, Role
from evenhand.records.outcome import Cause, Event, Outcome
from evenhand.records.result import Result
from evenhand.records.unit import Try, Unit
from evenhand.relay.server import Relay
from evenhand.results.run import publish
from evenhand.runner.connection import LocalConnection
from evenhand.runner.planning.models import Model
from evenhand.runner.planning.plan import Plan
from evenhand.runner.planning.windows import rules_for
from evenhand.runner.progress import LiveFile
from evenhand.runner.setup_errors import SetupCheck
from evenhand.runner.unit import is_finished, try_unit
from evenhand.store.evidence import Evidence
from evenhand.store.folder import witnesses_in
from evenhand.store.manifest import RunManifest

MAX_RERUNS = 4
"""The most reruns of a unit in one session, not counting those that got further on the same replies."""
_SAMPLED = 500
UNENDED = Event(Cause.INTERRUPTED, "The run has not ended: it is still going, or was killed.")


class Arm:
    """A run in progress. A plain run is a session's only arm, and an experiment has several."""

    relay: Relay

    def __init__(
        self,
        plan: Plan,
        folder: Path,
        evidence: Evidence,
        manifest: RunManifest,
        reopening: Sequence[tuple[str, Try]] | None = None,
    ) -> None:
        """Give `reopening` if this plan is to replace the stored one. It holds the new tries that this brings."""
        self._reopening = reopening
        self.plan, self.folder, self.evidence, self.manifest = plan, folder, evidence, manifest
        self.planned = plan.size
        self.outcomes: Counter[Outcome] = Counter()
        """The outcomes of the units that have ended, with those scored in earlier sessions."""
        self.live_file = LiveFile(folder, evidence)
        self._setup = SetupCheck(plan, evidence)
        self._cut_off: Event | None = None
        self._began = time.monotonic()

    def begin(self, ledger: Ledger) -> None:
        """Make the relay, and write the first result files."""
        plan = self.plan
        # Not before now, so that an experiment whose other arm is refused is left as it was.
        if self._reopening is not None:
            self.evidence.plan(self.manifest, plan.scored_problems, self._reopening)
        if live := witnesses_in(self.folder).live:
            self.evidence.write_off(live.time)
        self.relay = Relay(ledger, self.evidence, rules_for(plan.recipe, plan.models, plan.offers))
        ledger.run.unsettled += self.manifest.held_usd
        self._fresh = not self.evidence.begun()
        self._setup.recall()
        self.save(UNENDED)
        # Before its first result files, which would otherwise read as those of a run that has stopped.
        self.live_file.write(self.outcomes)
        self.outcomes.update({outcome: n for outcome, n in publish(self.folder).outcomes.items() if outcome.scored})

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Keep the relay serving, for as long as units run."""
        async with _live_models(self.plan) as models, self.relay:
            earlier = map(_as_precedent, self.evidence.calls())
            self._connection = LocalConnection(self.relay, self.folder, models, self.plan.agent.info.aliases, earlier)
            self._learn_costs()
            try:
                yield
            finally:
                if self._connection.rejecting:
                    self.relay.stop(self._connection.rejecting)
                    self._take_back_rejections()

    @property
    def waiting(self) -> str | None:
        return self._connection.waiting

    async def admit(self, unit: Unit) -> None:
        """Return once the run's money lets the unit's agent start."""
        ledger = self.relay.ledger
        if (
            ledger.run.capped
            and self.plan.agent.info.apis
            and not ((earlier := self._earlier(unit)) and earlier.gradable)
        ):
            place = self._connection.places[unit.id] = ledger.order.place(self)
            await ledger.admit(place, begun=earlier is not None)

    def dismiss(self, unit: Unit) -> None:
        """Give up the unit's place in the ledger's order."""
        if place := self._connection.places.pop(unit.id, None):
            self.relay.ledger.release(place, finished=False)

    def is_finished(self, unit: Unit) -> bool:
        tried = self._earlier(unit)
        return tried is not None and is_finished(self.plan, tried)

    async def run_unit(self, unit: Unit, latest: Try | None = None) -> None:
        """Try a unit, and again while that would get further. Give `latest` if it has had a try in this session."""
        latest = latest or self._earlier(unit)
        counted = latest is not None and latest.outcome.scored
        self.live_file.working.add(unit.id)
        make_try = self.plan.workers.try_unit if self.plan.workers else try_unit
        fruitless, kept = 0, tuple[float, ...]()
        while fruitless <= MAX_RERUNS:
            latest, again = await make_try(self.plan, self._connection, self.folder, unit, latest)
            if not (again and latest) or self.relay.stopped or self.relay.ledger.run.closed:
                break
            replies = latest.carried or ()
            fruitless += len(replies) <= len(kept) or not set(kept) <= set(replies)
            kept = replies
        if latest is None:
            # The run stopped while it waited for a worker.
            self.live_file.working.discard(unit.id)
            return
        self.live_file.end(unit.id, latest)
        self.outcomes[latest.outcome] += not counted
        for name, (was, now) in self._setup.note(unit, latest).items():
            self.live_file.end(name, now)
            self.outcomes.update({was.outcome: -1, now.outcome: 1})
        if self._setup.stop:
            self.relay.stop(self._setup.stop)
        if self.plan.own_solver and (fault := self.plan.own_solver.fault):
            self.relay.stop(Event(Cause.CHECK, fault))
        if latest.cause is Cause.RUN_CAP or (latest.cause is Cause.UNSETTLED and self._run_refused(unit, latest)):
            self._cut_off = Event(Cause.RUN_CAP, latest.detail)

    def finish(self, stop: Event | None) -> Result:
        """Record why the run stopped, if it did, and write its result files."""
        stop = self.relay.stopped or stop or self._cut_off
        if stop and stop.cause is not Cause.LIMIT_IGNORED:
            scored = sum(count for outcome, count in self.outcomes.items() if outcome.scored)
            stop = None if scored == self.planned else stop
        self.save(stop)
        result = publish(self.folder)
        self.live_file.remove()
        return result

    def save(self, stop: Event | None) -> None:
        seconds = self.manifest.seconds + time.monotonic() - self._began
        self.evidence.put_manifest(self.manifest.model_copy(update={"stop": stop, "seconds": seconds}))

    def _learn_costs(self) -> None:
        """Tell the ledger what a unit costs, from those whose agents finished in earlier sessions."""
        ledger = self.relay.ledger
        for unit in islice(self.plan.units(), _SAMPLED if ledger.run.capped and not self._fresh else 0):
            if (tried := self._earlier(unit)) and tried.gradable:
                calls = (call for call in self.evidence.calls(unit.id) if call.sent.role.under_unit_cap)
                ledger.order.learn(self, sum((call.settled.cost_usd for call in calls if call.settled.replied), ZERO))

    def _earlier(self, unit: Unit) -> Try | None:
        return None if self._fresh else next(reversed(self.evidence.tries(unit.id)), None)

    def _run_refused(self, unit: Unit, tried: Try) -> bool:
        """Whether the run's cap refused one of the try's calls. Unlike a unit's cap, a new try does not renew it."""
        calls = (call for call in self.evidence.calls(unit.id) if call.sent.try_number == tried.number)
        return any(call.settled.refused is Refused.RUN for call in calls)

    def _take_back_rejections(self) -> None:
        """Make rejected units unscored: a provider that rejects every request is set up wrongly."""
        update = {"outcome": Outcome.INFRASTRUCTURE, "cause": Cause.PROVIDER, "gradable": False, "checks": ()}
        for unit in self.plan.units():
            for tried in self.evidence.tries(unit.id)[-1:]:
                if tried.cause is Cause.INVALID_REQUEST:
                    self.evidence.put_try(unit.id, tried.model_copy(update=update))
                    self.outcomes.update({Outcome.AGENT_ERROR: -1, Outcome.INFRASTRUCTURE: 1})


def _as_precedent(call: Call) -> Call:
    """Keep only the cost of a probe's call, which says nothing of how the model takes the run's requests."""
    if call.sent.role is not Role.PROBE:
        return call
    return Call(call.sent, replace(call.settled, replied=False, usage=None))


def _live_models(plan: Plan) -> AbstractAsyncContextManager[Sequence[Model]]:
    """The plan's models, with the scripted provider running if one of them needs it."""
    if not any(model.scripted for model in plan.models):
        return nullcontext(plan.models)
    from evenhand.runner import scripted

    return scripted.serving(plan)
