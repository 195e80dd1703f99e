"""One sitting of a run or an experiment: try every unscored unit on one ledger, until all end or it must stop."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from evenhand.ledger.ledger import Ledger
from evenhand.ledger.shares import own_cap
from evenhand.records.outcome import Cause, Event, Outcome
from evenhand.records.progress import Progress
from evenhand.records.result import Result
from evenhand.records.unit import Unit
from evenhand.runner.arm import UNENDED, Arm
from evenhand.runner.publish import publish

Watcher = Callable[[Progress], None]

GRACE = 20.0
_TICK, _POST_EVERY = 0.2, 0.5
# Result files are rewritten this often at most, and take at most a fiftieth of the time.
_PUBLISH_EVERY, _PUBLISH_SHARE = 5.0, 50
_INTERRUPTED = Event(Cause.INTERRUPTED, "The run was interrupted.")


class Sitting:
    def __init__(
        self, folder: Path, arms: Sequence[Arm], order: Iterable[tuple[Arm, Unit]], *, one_arm_at_a_time: bool = False
    ) -> None:
        self._folder, self._arms, self._order, self._apart = folder, arms, iter(order), one_arm_at_a_time
        self._planned = sum(arm.planned for arm in arms)
        self._slots = min(self._planned, *(arm.plan.concurrency for arm in arms))
        self._ledger = Ledger(own_cap(arms[0].plan.recipe), arms[0].plan.recipe.cap_mode, self._slots)
        self._running: Counter[Arm] = Counter()
        self._door, self._left = asyncio.Lock(), asyncio.Event()
        self._ended = 0
        self._began = time.monotonic()
        notes = tuple(dict.fromkeys(note for arm in arms for note in arm.manifest.notes))
        scripted = any(arm.manifest.scripted for arm in arms)
        self._manifest = arms[0].manifest.model_copy(update={"notes": notes, "scripted": scripted})

    async def hold(self, watch: Watcher | None, stop: asyncio.Event | None) -> list[Result]:
        watch = watch or (lambda progress: None)
        for arm in self._arms:
            arm.begin(self._ledger)
        try:
            async with AsyncExitStack() as stack:
                for arm in self._arms:
                    await stack.enter_async_context(arm.connected())
                workers = [asyncio.create_task(self._work()) for _ in range(self._slots)]
                try:
                    await self._oversee(workers, watch, stop or asyncio.Event())
                finally:
                    for worker in workers:
                        worker.cancel()
                    await asyncio.gather(*workers, return_exceptions=True)
        except asyncio.CancelledError:
            self._interrupt()
            raise
        finally:
            results = [arm.finish(self._stop) for arm in self._arms]
        watch(self._progress())
        return results

    async def _work(self) -> None:
        while taken := await self._take():
            arm, unit = taken
            try:
                await arm.settle(unit)
            finally:
                self._running[arm] -= 1
                self._left.set()
            self._ended += 1
            # A unit that never waits, such as a control's, must still let a Ctrl-C in.
            await asyncio.sleep(0)

    async def _take(self) -> tuple[Arm, Unit] | None:
        async with self._door:
            taken = next(((arm, unit) for arm, unit in self._order if not arm.is_scored(unit)), None)
            while taken and self._apart and self._running.total() > self._running[taken[0]]:
                self._left.clear()
                await self._left.wait()
            await self._ledger.wait_for_room()
            if taken is None or self._stop:
                return None
            self._running[taken[0]] += 1
            return taken

    async def _oversee(self, workers: list[asyncio.Task[None]], watch: Watcher, stop: asyncio.Event) -> None:
        give_up, due = float("inf"), time.monotonic() + _PUBLISH_EVERY
        working, next_post = set(workers), 0.0
        while working and time.monotonic() < give_up:
            if stop.is_set():
                self._interrupt()
                give_up = min(give_up, time.monotonic() + GRACE)
            watch(progress := self._progress())
            if time.monotonic() >= next_post:
                next_post = time.monotonic() + _POST_EVERY
                for arm in self._arms:
                    arm.bulletin.post(arm.outcomes, progress)
            done, working = await asyncio.wait(working, timeout=_TICK, return_when=asyncio.FIRST_EXCEPTION)
            for worker in done:
                worker.result()
            if working and (now := time.monotonic()) > due:
                for arm in self._arms:
                    arm.save(UNENDED)
                    await asyncio.to_thread(publish, arm.folder)
                due = time.monotonic() + max(_PUBLISH_EVERY, _PUBLISH_SHARE * (time.monotonic() - now))

    def _interrupt(self) -> None:
        for arm in self._arms:
            arm.relay.stop(_INTERRUPTED)

    @property
    def _stop(self) -> Event | None:
        """What stops one arm stops them all, so that none gets hours or money that another did not."""
        closed = self._ledger.run.closed
        stopped = next(filter(None, (arm.relay.stopped for arm in self._arms)), None)
        return stopped or (Event(Cause.RUN_CAP, closed.event.detail) if closed else None)

    def _progress(self) -> Progress:
        outcomes, stop = sum((arm.outcomes for arm in self._arms), Counter[Outcome]()), self._stop
        pace = (time.monotonic() - self._began) / self._ended if self._ended and not stop else None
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
        )
