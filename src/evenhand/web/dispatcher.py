"""Start a worker process for each job in its turn, and notice when one dies."""

import asyncio
import logging
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from evenhand.records.errors import EvenhandError
from evenhand.store.jobs import Job, Jobs, State
from evenhand.web import worker
from evenhand.web.child import command
from evenhand.web.library import arms_of
from evenhand.web.result_files import live_of, refresh_results


class Dispatcher:
    def __init__(self, jobs: Jobs, slots: int) -> None:
        self._jobs, self._slots = jobs, slots
        self._children: dict[int, subprocess.Popen[bytes]] = {}

    async def serve(self, closing: asyncio.Event) -> None:
        """Dispatch jobs until `closing` is set."""
        said = ""
        while not closing.is_set():
            try:
                await asyncio.to_thread(self._dispatch)
            except (EvenhandError, OSError) as error:
                if said != (said := str(error)):
                    logging.getLogger("evenhand").error("The queue is held up: %s", said)
            with suppress(TimeoutError):
                async with asyncio.timeout(worker.LOOK_EVERY):
                    await closing.wait()

    def pause(self, at_once: Callable[[], bool]) -> None:
        """Stop the jobs that it started, as Ctrl-C would, and put them back in the queue for the next server.

        Their calls in flight are waited for until `at_once` is true.
        """
        going = {number: child for number, child in self._children.items() if child.poll() is None}
        for child in going.values():
            child.terminate()
        said: dict[int, str | None] = {}
        while left := {number: child for number, child in going.items() if child.poll() is None}:
            for number, child in left.items():
                if at_once():
                    child.send_signal(worker.AT_ONCE)
                elif (waiting := self._waiting(number)) and waiting != said.get(number):
                    said[number] = waiting
                    # A closed terminal must not keep the jobs out of the queue.
                    with suppress(OSError):
                        print(f"Job {number}: {waiting} Ctrl-C again stops at once.", flush=True)
            time.sleep(worker.LOOK_EVERY / 5)
        for number in going:
            job = self._jobs.get(number)
            if job and not job.cancelling and job.state not in (State.DONE, State.FAILED):
                self._jobs.move(number, job.state, State.QUEUED)

    def _waiting(self, number: int) -> str | None:
        with suppress(EvenhandError, OSError):
            job = self._jobs.get(number)
            lives = map(live_of, arms_of(Path(job.folder)).values() if job else ())
            return next((live.waiting for live in lives if live and live.stopping), None)
        return None

    def _dispatch(self) -> None:
        ended = {job for job, child in self._children.items() if child.poll() is not None}
        for job in self._jobs.at_work():
            if job.state is State.RUNNING:
                self._end_if_dead(job)
            elif job.id in ended:
                self._jobs.move(job.id, job.state, State.FAILED, f"Its process did not start. See {self._log(job)}.")
            elif job.id not in self._children:
                # An earlier server claimed it. If that worker comes after all, it finds nothing to do.
                self._jobs.move(job.id, job.state, State.QUEUED)
        self._children = {job: child for job, child in self._children.items() if job not in ended}
        while claimed := self._jobs.claim(self._slots):
            self._start(claimed)

    def _end_if_dead(self, job: Job) -> None:
        """End a job whose worker no longer holds its lock."""
        with suppress(Timeout), worker.lock_of(self._jobs, job.id).acquire(blocking=False):
            begun = worker.has_begun(Path(job.folder))
            with suppress(EvenhandError):
                # Its live.json is still fresh, and would say that it is running.
                for run in arms_of(Path(job.folder)).values() if begun else ():
                    refresh_results(run)
            state = State.PARTIAL if begun else State.FAILED
            self._jobs.move(job.id, State.RUNNING, state, "Its process was killed. What it finished is kept.")

    def _start(self, job: Job) -> None:
        with self._log(job).open("ab") as log:
            self._children[job.id] = subprocess.Popen(
                command(worker.__name__, str(job.id)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _log(self, job: Job) -> Path:
        return self._jobs.files / f"{job.id}.log"
