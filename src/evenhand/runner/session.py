"""Runs the unscored units of a run or an experiment on one ledger, until all have ended or it must stop."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from evenhand.ledger.ledger import Ledger
from evenhand.ledger.shares import own_cap
from evenhand.records.errors import LostSnapshotError, StoreError
from evenhand.records.outcome import Cause, Event, Outcome
from evenhand.records.result import Result
from evenhand.records.unit import Unit
from evenhand.records.words import counted
from evenhand.results import derive
from evenhand.results.run import publish
from evenhand.runner.arm import UNENDED, Arm
from evenhand.runner.faults import DiskReserve, disk_failed, outage, written_off
from evenhand.runner.progress import Progress, Watcher
from evenhand.store.folder import RESULT, UNITS, checkpoint, sync_log

if TYPE_CHECKING:
    # It imports NumPy, which a run by itself does not need.
    from evenhand.stopping.schedule import Schedule

GRACE = 20.0
"""The seconds that units get to end after an interruption, once no call is in flight."""
_TICK, _LIVE_FILE_EVERY = 0.2, 0.5
# Result files are rewritten this often at most, and take at most a fiftieth of the time.
_PUBLISH_EVERY, _PUBLISH_SHARE = 5.0, 50
# The last rewrite's time says nothing of the units that have ended since. Each adds about this many seconds.
_PUBLISH_A_UNIT = 0.0003
# SQLite syncs a full log inside a commit, and the loop waits for the disk. A thread does most of that beforehand.
_UNITS_A_SYNC = 200
_INTERRUPTED = Event(Cause.INTERRUPTED, "The run was interrupted.")


class RunSession:
    """Runs the units of a run, or of all the arms of an experiment. A resume is another session."""

    def __init__(
        self,
        folder: Path,
        arms: Sequence[Arm],
        order: Iterable[tuple[Arm, Unit]],
        *,
        one_arm_at_a_time: bool = False,
        schedule: "Schedule | None" = None,
    ) -> None:
        """An experiment that may stop early has a `schedule`, which holds units back or leaves them out."""
        self._schedule = schedule
        self._folder, self._arms, self._order, self._one_arm_at_a_time = folder, arms, iter(order), one_arm_at_a_time
        self._planned = sum(arm.planned for arm in arms)
        self._slots = min(self._planned, *(arm.plan.concurrency for arm in arms))
        self._ledger = Ledger(own_cap(arms[0].plan.recipe), arms[0].plan.recipe.cap_mode, self._slots)
        self._running: Counter[Arm] = Counter()
        self._admission, self._unit_ended = asyncio.Lock(), asyncio.Event()
        self._ended = 0
        self._began = time.monotonic()
        notes = tuple(dict.fromkeys(note for arm in arms for note in arm.manifest.notes))
        scripted = any(arm.manifest.scripted for arm in arms)
        self._manifest = arms[0].manifest.model_copy(update={"notes": notes, "scripted": scripted})

    async def run(self, watch: Watcher | None, stop: asyncio.Event | None) -> list[Result]:
        """Run the units, and return each arm's result. Setting `stop` ends it as Ctrl-C does."""
        watch = watch or (lambda progress: None)
        for arm in self._arms:
            arm.begin(self._ledger)
            checkpoint(arm.folder)
        self._reserve = DiskReserve(self._folder)
        for arm in self._arms:
            arm.evidence.on_failure = lambda why: self._disk_failed(f"Cannot write to {self._folder}: {why}")
        try:
            async with AsyncExitStack() as stack:
                for arm in self._arms:
                    await stack.enter_async_context(arm.connected())
                workers = [asyncio.create_task(self._run_slot()) for _ in range(self._slots)]
                try:
                    await self._supervise(workers, watch, stop or asyncio.Event())
                finally:
                    for worker in workers:
                        worker.cancel()
                    await asyncio.gather(*workers, return_exceptions=True)
        except asyncio.CancelledError:
            self._halt(_INTERRUPTED)
            raise
        finally:
            self._reserve.release()
            results = [self._finish(arm) for arm in self._arms]
        watch(self._progress())
        return results

    def _finish(self, arm: Arm) -> Result:
        stopped = self._schedule and self._schedule.why_stopped(self._arms.index(arm))
        try:
            return arm.finish(stopped or self._stop_reason)
        except StoreError as error:
            stale = f"{RESULT} and {UNITS} in {arm.folder} are out of date. A resume writes them again."
            update = {"stop": disk_failed(str(error)), "notes": (*arm.manifest.notes, stale)}
            result = derive.result(arm.evidence, arm.manifest.model_copy(update=update))
            if result.finished:
                raise StoreError(f"{error} Every unit is on record, but {stale}") from error
            return result

    async def _run_slot(self) -> None:
        """Run one unit after another. As many slots do this as the concurrency allows."""
        while taken := await self._next_unit():
            arm, unit = taken
            try:
                with self._stop_if_disk_fails():
                    await self._run_unit(arm, unit)
                    self._note_ended(arm, unit)
            finally:
                arm.dismiss(unit)
                self._running[arm] -= 1
                self._unit_ended.set()
            self._ended += 1

    async def _run_unit(self, arm: Arm, unit: Unit) -> None:
        """Run a unit, and stop the session if its fault would hit later units too."""
        try:
            await arm.run_unit(unit)
        except LostSnapshotError as lost:
            await self._recover_from_lost_snapshot(arm, unit, str(lost))
        suspect = arm.outcomes[Outcome.INFRASTRUCTURE] and not self._stop_reason
        if suspect and (why := await outage(arm.evidence.tries(unit.id)[-1], arm.plan.sandbox)):
            self._halt(why)

    async def _recover_from_lost_snapshot(self, arm: Arm, unit: Unit, why: str) -> None:
        """Run a unit again whose snapshot is lost. One that is already scored only goes without its reviews."""
        if not (tried := arm.evidence.tries(unit.id)[-1]).outcome.scored:
            arm.evidence.put_try(unit.id, tried := written_off(tried, why))
            if not tried.outcome.scored and arm.manifest.origin == "run":
                await arm.run_unit(unit, tried)
                return
            arm.outcomes[tried.outcome] += 1
        arm.live_file.end(unit.id, tried)

    @contextmanager
    def _stop_if_disk_fails(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self._disk_failed(str(error))

    def _disk_failed(self, why: str) -> None:
        self._halt(disk_failed(why))
        self._reserve.release()

    async def _next_unit(self) -> tuple[Arm, Unit] | None:
        """Return the next unfinished unit once it may start, or None if no more will."""
        # Units that never wait, such as a control's, must still let a Ctrl-C in.
        await asyncio.sleep(0)
        async with self._admission:
            taken = await self._next_in_order()
            while taken and self._one_arm_at_a_time and self._running.total() > self._running[taken[0]]:
                self._unit_ended.clear()
                await self._unit_ended.wait()
            if taken is None or self._stop_reason:
                return None
            await taken[0].admit(taken[1])
            if self._stop_reason:
                taken[0].dismiss(taken[1])
                return None
            self._running[taken[0]] += 1
            return taken

    async def _next_in_order(self) -> tuple[Arm, Unit] | None:
        """Return the next unit that is unfinished and still wanted, once the looks before it have been taken."""
        for arm, unit in self._order:
            if arm.is_finished(unit):
                self._note_ended(arm, unit)
                continue
            if not (schedule := self._schedule):
                return arm, unit
            number = self._arms.index(arm)
            while schedule.wants(number) and not schedule.is_due(unit.problem.id) and self._running.total():
                self._unit_ended.clear()
                await self._unit_ended.wait()
            if schedule.wants(number):
                # One that is not due with nothing running lies beyond a unit that was cut off.
                return (arm, unit) if schedule.is_due(unit.problem.id) else None
        return None

    def _note_ended(self, arm: Arm, unit: Unit) -> None:
        if self._schedule:
            self._schedule.note_ended(self._arms.index(arm), unit.problem.id)

    async def _supervise(self, workers: list[asyncio.Task[None]], watch: Watcher, stop: asyncio.Event) -> None:
        """While the slots work: report progress, keep the result files current, and act on an interruption."""
        give_up, due, published = float("inf"), _next_publishing(self._began), 0
        working, next_live_file, synced = set(workers), 0.0, 0
        while working and time.monotonic() < give_up:
            if stop.is_set():
                self._halt(_INTERRUPTED)
                give_up = float("inf") if self._in_flight else min(give_up, time.monotonic() + GRACE)
            watch(progress := self._progress())
            self._ledger.order.to_come = self._planned - sum(progress.outcomes.values())
            if time.monotonic() >= next_live_file:
                next_live_file = time.monotonic() + _LIVE_FILE_EVERY
                for arm in self._arms:
                    arm.live_file.write(arm.outcomes, progress)
            done, working = await asyncio.wait(working, timeout=_TICK, return_when=asyncio.FIRST_EXCEPTION)
            for worker in done:
                worker.result()
            if self._ended >= synced + _UNITS_A_SYNC:
                synced = self._ended
                for arm in self._arms:
                    await asyncio.to_thread(sync_log, arm.folder)
            longer = _PUBLISH_A_UNIT * (self._ended - published)
            if working and (now := time.monotonic()) > due + _PUBLISH_SHARE * longer:
                published = self._ended
                for arm in self._arms:
                    with self._stop_if_disk_fails():
                        arm.save(UNENDED)
                        await asyncio.to_thread(publish, arm.folder)
                due = _next_publishing(now)

    def _halt(self, why: Event) -> None:
        for arm in self._arms:
            arm.relay.stop(why)

    @property
    def _in_flight(self) -> int:
        return sum(arm.relay.upstream.sending for arm in self._arms)

    @property
    def _waiting(self) -> str | None:
        if any(arm.relay.stopped for arm in self._arms):
            return f"Waiting for {counted(self._in_flight, 'call')} in flight." if self._in_flight else None
        return next(filter(None, (arm.waiting for arm in self._arms)), None)

    @property
    def _stop_reason(self) -> Event | None:
        """Why no more units start. What stops one arm stops all, so that none gets more hours or money."""
        closed = self._ledger.run.closed
        stopped = next(filter(None, (arm.relay.stopped for arm in self._arms)), None)
        return stopped or (Event(Cause.RUN_CAP, closed.event.detail) if closed else None)

    def _progress(self) -> Progress:
        outcomes, stop = sum((arm.outcomes for arm in self._arms), Counter[Outcome]()), self._stop_reason
        waiting = self._waiting
        pace = (time.monotonic() - self._began) / self._ended if self._ended and not (stop or waiting) else None
        return Progress(
            folder=self._folder,
            manifest=self._manifest,
            planned=self._planned,
            outcomes=dict(outcomes),
            spent_usd=self._ledger.run.settled,
            unsettled_usd=self._ledger.run.unsettled,
            priced=all(model.price for arm in self._arms for model in arm.plan.models),
            seconds_left=pace and pace * (self._planned - outcomes.total()),
            stopping=stop and stop.detail,
            waiting=waiting,
        )


def _next_publishing(last_began: float) -> float:
    return time.monotonic() + max(_PUBLISH_EVERY, _PUBLISH_SHARE * (time.monotonic() - last_began))
