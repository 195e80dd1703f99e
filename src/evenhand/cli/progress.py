"""Running in the foreground: progress on standard error, Ctrl-C, and then the summary."""

import asyncio
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from evenhand.cli.summary import report, report_experiment
from evenhand.cli.terminal import console, printable
from evenhand.ledger.shares import own_cap
from evenhand.options.recipe import Recipe
from evenhand.records.base import plain
from evenhand.records.errors import EvenhandError
from evenhand.records.words import counted, duration, outcomes, usd
from evenhand.results.run import Run, show
from evenhand.runner.progress import Progress, Watcher

if TYPE_CHECKING:
    from rich.live import Live

    from evenhand.audits.records import Audit
    from evenhand.runner.experiments import ExperimentRun

PLAIN_EVERY = 10.0
BAR_WIDTH = 24
# A closed pipe or terminal must not end a run that is spending money.
_READER_GONE = suppress(OSError)

Done = TypeVar("Done")
Start = Callable[[Watcher, asyncio.Event], Awaitable[Done]]


class Display:
    """Shows progress as a live panel on a terminal, and as plain lines elsewhere."""

    def __init__(self) -> None:
        self.told: set[str] = set()
        """What has been said already, and need not be in the summary."""
        self._stack = ExitStack()
        self._live: Live | None = None
        self._latest: Progress | None = None
        self._due = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with _READER_GONE:
            self._stack.close()
        if self._latest and not self._live:
            self.say(progress_line(self._latest, ended=True))

    def say(self, text: str) -> None:
        with _READER_GONE:
            if self._live:
                self._live.console.print(printable(text))
            else:
                print(printable(text), file=sys.stderr, flush=True)

    def update(self, progress: Progress) -> None:
        earlier, self._latest = self._latest, progress
        if earlier is None:
            self._begin(progress)
        if progress.stopping and not (earlier and earlier.stopping):
            self.say(f"Stopping: {progress.stopping}")
        if self._live:
            with _READER_GONE:
                self._live.update(_panel(progress), refresh=True)
        elif time.monotonic() >= self._due or (progress.waiting and not (earlier and earlier.waiting)):
            self._due = time.monotonic() + PLAIN_EVERY
            self.say(progress_line(progress))

    def _begin(self, progress: Progress) -> None:
        manifest = progress.manifest
        scripted = ", on a scripted model," if manifest.scripted else ""
        what = manifest.benchmark + (f" (shard {manifest.recipe.shard})" if manifest.recipe.shard else "")
        self.say(f"Running {counted(progress.planned, 'unit')} of {what}{scripted} in {progress.folder}")
        for note in manifest.notes:
            self.say(note)
        if sys.stderr.isatty():
            from rich.live import Live

            self.told.update(manifest.notes)
            screen = console(stderr=True)
            screen.soft_wrap = False
            self._live = self._stack.enter_context(Live(console=screen, auto_refresh=False, transient=True))


def _panel(progress: Progress) -> str:
    """Lay out the progress in three short lines, so that nothing jumps or wraps as the figures grow."""
    filled = BAR_WIDTH * sum(progress.outcomes.values()) // progress.planned
    bar = f"{'━' * filled}{'─' * (BAR_WIDTH - filled)} {_joined(_count(progress), _time_left(progress))}"
    waiting = [printable(progress.waiting)] if progress.waiting else []
    return "\n".join([bar, outcomes(progress.outcomes), _money(progress), *waiting])


def progress_line(progress: Progress, *, ended: bool = False) -> str:
    left = "" if ended else progress.waiting or _time_left(progress)
    return _joined(_count(progress), outcomes(progress.outcomes), _money(progress), left)


def _count(progress: Progress) -> str:
    return f"{sum(progress.outcomes.values()):,}/{progress.planned:,}"


def _time_left(progress: Progress) -> str:
    return f"about {duration(progress.seconds_left)} left" if progress.seconds_left else ""


def _money(progress: Progress) -> str:
    parts = []
    if progress.manifest.key.models or progress.spent_usd:
        parts.append(f"spent {usd(progress.spent_usd)}" if progress.priced or progress.spent_usd else "no price")
    if progress.unsettled_usd:
        parts.append(f"{usd(progress.unsettled_usd)} unsettled")
    if cap := own_cap(progress.manifest.recipe):
        parts.append(f"cap ${plain(cap)}")
    return _joined(*parts)


def _joined(*parts: str) -> str:
    return " | ".join(filter(None, parts))


def run_and_report(start: Start[Run], *, as_json: bool = False) -> int:
    """Carry out a run with its progress on show, print its summary, and return the exit status."""
    done, told = with_progress(start, show)
    return report(done, as_json=as_json, told=told)


def run_experiment_and_report(start: "Start[ExperimentRun]", as_json: bool) -> int:
    """Carry out an experiment with its progress on show, print its summary, and return the exit status."""
    from evenhand.runner.experiments import show_experiment

    done, told = with_progress(start, show_experiment)
    return report_experiment(done, as_json=as_json, told=told)


def with_progress(start: Start[Done], reopen: Callable[[Path], Done]) -> tuple[Done, set[str]]:
    """Return what `start` returns, and the notes shown meanwhile. After a second Ctrl-C, `reopen` reads the folder."""
    with Display() as display:
        return asyncio.run(_with_signals(start, reopen, display)), display.told


def on_signals(handler: Callable[[], object]) -> None:
    """Call `handler` on Ctrl-C, on a request to terminate, and when the terminal closes."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, handler)
    # nohup asks for a hang-up to be ignored.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        # Once only: a closing terminal sends two, and the second is nobody's wish to stop at once.
        loop.add_signal_handler(signal.SIGHUP, cache(handler))


async def _with_signals(start: Start[Done], reopen: Callable[[Path], Done], display: Display) -> Done:
    stop, task = asyncio.Event(), asyncio.current_task()
    folder: Path | None = None
    # Planning may be in a download, where asyncio's own handler would not be heard.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt() -> None:
        if task and stop.is_set():
            task.cancel()
        else:
            stop.set()
            display.say("Letting calls in flight end, since they are paid for. Ctrl-C again stops at once.")

    def watch(progress: Progress) -> None:
        nonlocal folder
        if folder is None:
            folder = progress.folder
            on_signals(interrupt)
        display.update(progress)

    try:
        return await start(watch, stop)
    except asyncio.CancelledError:
        if folder is None:
            raise
        return reopen(folder)


def run_audit(recipe: Recipe, repeats: int) -> "Audit":
    """Carry out an audit, naming each control as it starts."""
    try:
        return asyncio.run(_audit(recipe, repeats))
    except asyncio.CancelledError:
        raise EvenhandError("The audit was interrupted, and has no verdict.") from None


async def _audit(recipe: Recipe, repeats: int) -> "Audit":
    from evenhand.audits.audit import audit

    control, due, task = "", 0.0, asyncio.current_task()
    # Planning may be in a download, where asyncio's own handler would not be heard.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def watch(progress: Progress) -> None:
        nonlocal control, due
        if not control and task:
            on_signals(task.cancel)
        if control != progress.manifest.key.agent.name:
            control, due = progress.manifest.key.agent.name, time.monotonic() + PLAIN_EVERY
            _say(f"Running {control}: {counted(progress.planned, 'unit')}")
        elif time.monotonic() >= due:
            due = time.monotonic() + PLAIN_EVERY
            _say(f"  {sum(progress.outcomes.values()):,}/{progress.planned:,}")

    return await audit(recipe, repeats=repeats, watch=watch)


def _say(text: str) -> None:
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)
