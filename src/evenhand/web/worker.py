"""Run one job in a process of its own. It talks to the server only through the queue, and so can outlive it."""

import asyncio
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from evenhand.records.errors import EvenhandError
from evenhand.records.text import printable
from evenhand.results.run import Run
from evenhand.runner.experiments import ExperimentRun, experiment, resume_experiment
from evenhand.runner.progress import Progress
from evenhand.runner.regrade import regrade, regrade_experiment
from evenhand.runner.runs import resume, run
from evenhand.store.experiments import is_experiment
from evenhand.store.folder import DATABASE
from evenhand.store.home import home
from evenhand.store.jobs import Job, Jobs, State
from evenhand.web.launch import JobSpec

LOOK_EVERY = 0.5
REGRADE_OF = "regrade_of"
"""Among a job's options, the folder that it grades again."""
AT_ONCE = signal.SIGUSR1
"""Not a second SIGTERM, since a service manager may send one beside the server's."""


def lock_of(jobs: Jobs, job: int) -> FileLock:
    """The lock that a job's worker holds. The system frees it however the worker ends."""
    return FileLock(jobs.files / f"{job}.lock")


def has_begun(folder: Path) -> bool:
    return (folder / DATABASE).exists() or is_experiment(folder)


def work(jobs: Jobs, number: int) -> None:
    """Run a job that the dispatcher has claimed, and record how it ended."""
    with suppress(Timeout), lock_of(jobs, number).acquire(timeout=5):
        if job := jobs.move(number, State.STARTING, State.RUNNING):
            try:
                state, detail = asyncio.run(_supervise(jobs, job))
            except EvenhandError as error:
                state, detail = State.FAILED, str(error)
            except Exception as error:
                traceback.print_exc()
                state, detail = State.FAILED, f"Evenhand itself failed: {type(error).__name__}: {error}"
            jobs.move(number, State.RUNNING, state, printable(detail))


async def _supervise(jobs: Jobs, job: Job) -> tuple[State, str]:
    """Run the job while watching for a cancel, and return its final state with the reason."""
    stop, at_once, begun = asyncio.Event(), asyncio.Event(), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(AT_ONCE, at_once.set)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    def watch(progress: Progress) -> None:
        begun.set()

    task = asyncio.create_task(_run_job(job, watch=watch, stop=stop))
    while not task.done():
        # A queue that cannot be read for a moment is no reason to drop a run that is spending money.
        with suppress(EvenhandError):
            latest = await asyncio.to_thread(jobs.get, job.id)
            job = latest or job
        if job.cancelling:
            stop.set()
        if (job.at_once or at_once.is_set() or (stop.is_set() and not begun.is_set())) and not task.cancelling():
            task.cancel()
        await asyncio.wait([task], timeout=LOOK_EVERY)
    if task.cancelled() and begun.is_set():
        return State.CANCELLED, "It was stopped without waiting for its calls in flight. What it finished is kept."
    if task.cancelled():
        return State.CANCELLED, "It was stopped during its preflight."
    done = task.result()
    results = [one.result for one in (done.arms.values() if isinstance(done, ExperimentRun) else [done])]
    if all(result.finished for result in results):
        return State.DONE, ""
    found = done.comparison if isinstance(done, ExperimentRun) and done.settled else None
    if found and found.stopped_early and found.stopping:
        return State.DONE, found.stopping.summary
    if job.cancelling:
        return State.CANCELLED, "It was cancelled. What it finished is kept."
    reasons = (result.stop_reason for result in results if result.stop_reason and not result.stopped_early)
    return State.PARTIAL, next(reasons, "Some units are unscored, through no fault of the agent's.")


async def _run_job(job: Job, **hooks: Any) -> Run | ExperimentRun:
    folder, changes = Path(job.folder), dict[str, Any](job.changes)
    if has_begun(folder):
        return await (resume_experiment if is_experiment(folder) else resume)(folder, **changes, **hooks)
    changes.pop("regrade", None)
    if REGRADE_OF in job.options:
        options = dict[str, Any](job.options)
        source = Path(options.pop(REGRADE_OF))
        again = regrade_experiment if is_experiment(source) else regrade
        return await again(source, out=folder, **(options | changes), **hooks)
    design = JobSpec(job.options | changes).design(folder)
    if len(design.arms) > 1:
        return await experiment(design, **hooks)
    return await run(*design.arms.values(), **hooks)


if __name__ == "__main__":
    work(Jobs(home()), int(sys.argv[1]))
