"""One sitting of a run: try every unscored unit, until all have ended or something says stop."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from evenhand.ledger.ledger import Ledger
from evenhand.records.outcome import Cause, Event, Outcome
from evenhand.records.progress import Progress
from evenhand.records.result import Manifest, Result
from evenhand.records.unit import Unit
from evenhand.relay.rules import Rules
from evenhand.relay.server import Relay
from evenhand.runner.plan import Plan
from evenhand.runner.publish import publish
from evenhand.runner.scripted import live_models
from evenhand.runner.switchboard import Switchboard
from evenhand.runner.unit import try_unit
from evenhand.store.evidence import Evidence

Watcher = Callable[[Progress], None]

GRACE = 20.0
MAX_RERUNS = 6
_TICK = 0.2
# Result files are rewritten this often at most, and take at most a fiftieth of the time.
_PUBLISH_EVERY, _PUBLISH_SHARE = 5.0, 50
_UNENDED = Event(Cause.INTERRUPTED, "The run has not ended: it is still going, or was killed.")
_INTERRUPTED = Event(Cause.INTERRUPTED, "The run was interrupted.")


class Sitting:
    def __init__(self, plan: Plan, folder: Path, evidence: Evidence, manifest: Manifest) -> None:
        self._plan, self._folder, self._evidence, self._manifest = plan, folder, evidence, manifest
        self._ledger = Ledger(plan.recipe.max_usd, plan.recipe.cap_mode, plan.concurrency)
        self._relay = Relay(self._ledger, evidence, Rules.of(plan.recipe))
        self._units = plan.units()
        self._planned = len(plan.problems) * plan.recipe.k
        self._outcomes: Counter[Outcome] = Counter()
        self._ended = 0
        self._cut_off: Event | None = None
        self._began = time.monotonic()

    async def hold(self, watch: Watcher, stop: asyncio.Event) -> Result:
        self._save(_UNENDED)
        before = publish(self._folder).outcomes
        self._outcomes.update({outcome: count for outcome, count in before.items() if outcome.scored})
        try:
            async with live_models(self._plan) as models, self._relay:
                board = Switchboard(self._relay, models, self._plan.agent.info.aliases, self._evidence.calls())
                workers = [asyncio.create_task(self._work(board)) for _ in range(self._plan.concurrency)]
                try:
                    await self._oversee(workers, watch, stop)
                finally:
                    for worker in workers:
                        worker.cancel()
                    await asyncio.gather(*workers, return_exceptions=True)
                    if board.rejecting:
                        self._relay.stop(board.rejecting)
                        self._take_back_rejections()
        except asyncio.CancelledError:
            self._relay.stop(_INTERRUPTED)
            raise
        finally:
            result = self._finish()
        watch(self._progress())
        return result

    async def _work(self, board: Switchboard) -> None:
        while True:
            await self._ledger.wait_for_room()
            if self._stop or (unit := next(self._units, None)) is None:
                return
            await self._settle(board, unit)
            # A unit that never waits, such as a control's, must still let a Ctrl-C in.
            await asyncio.sleep(0)

    async def _settle(self, board: Switchboard, unit: Unit) -> None:
        tries = self._evidence.tries(unit.id)
        latest = tries[-1] if tries else None
        if latest and latest.outcome.scored:
            return
        for _ in range(MAX_RERUNS + 1):
            latest, again = await try_unit(self._plan, board, self._folder, unit, latest)
            if not again or self._stop:
                break
        assert latest
        self._outcomes[latest.outcome] += 1
        self._ended += 1
        if latest.cause is Cause.RUN_CAP:
            self._cut_off = Event(Cause.RUN_CAP, latest.detail)

    async def _oversee(self, workers: list[asyncio.Task[None]], watch: Watcher, stop: asyncio.Event) -> None:
        give_up, due = float("inf"), time.monotonic() + _PUBLISH_EVERY
        working = set(workers)
        while working and time.monotonic() < give_up:
            if stop.is_set():
                self._relay.stop(_INTERRUPTED)
                give_up = min(give_up, time.monotonic() + GRACE)
            watch(self._progress())
            done, working = await asyncio.wait(working, timeout=_TICK, return_when=asyncio.FIRST_EXCEPTION)
            for worker in done:
                worker.result()
            if working and (now := time.monotonic()) > due:
                self._save(_UNENDED)
                await asyncio.to_thread(publish, self._folder)
                due = time.monotonic() + max(_PUBLISH_EVERY, _PUBLISH_SHARE * (time.monotonic() - now))

    @property
    def _stop(self) -> Event | None:
        closed = self._ledger.run.closed
        return self._relay.stopped or (Event(Cause.RUN_CAP, closed.event.detail) if closed else None)

    def _progress(self) -> Progress:
        left, stop = self._planned - self._outcomes.total(), self._stop
        pace = (time.monotonic() - self._began) / self._ended if self._ended and not stop else None
        return Progress(
            folder=self._folder,
            manifest=self._manifest,
            planned=self._planned,
            outcomes=dict(self._outcomes),
            spent_usd=self._ledger.run.settled,
            unsettled_usd=self._ledger.run.unsettled,
            priced=all(model.price for model in self._plan.models),
            seconds_left=pace and pace * left,
            stopping=stop and stop.detail,
        )

    def _finish(self) -> Result:
        stop = self._stop or self._cut_off
        if stop and stop.cause is not Cause.LIMIT_IGNORED:
            scored = sum(count for outcome, count in self._outcomes.items() if outcome.scored)
            stop = None if scored == self._planned else stop
        self._save(stop)
        return publish(self._folder)

    def _take_back_rejections(self) -> None:
        """A provider that rejects every request is set up wrongly, which is no result of the agent's."""
        update = {"outcome": Outcome.INFRASTRUCTURE, "cause": Cause.PROVIDER, "stands": False, "checks": ()}
        for unit in self._plan.units():
            for tried in self._evidence.tries(unit.id)[-1:]:
                if tried.cause is Cause.INVALID_REQUEST:
                    self._evidence.put_try(unit.id, tried.model_copy(update=update))
                    self._outcomes.update({Outcome.AGENT_ERROR: -1, Outcome.INFRASTRUCTURE: 1})

    def _save(self, stop: Event | None) -> None:
        seconds = self._manifest.seconds + time.monotonic() - self._began
        self._evidence.put_manifest(self._manifest.model_copy(update={"stop": stop, "seconds": seconds}))
