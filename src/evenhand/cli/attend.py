"""Attending a run from a terminal: its progress, Ctrl-C, its summary and the exit status."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path

from evenhand.cli.progress import Display
from evenhand.cli.summary import report
from evenhand.records.errors import KeyMismatchError
from evenhand.records.outcome import Cause
from evenhand.records.progress import Progress
from evenhand.runner.reading import Run, show
from evenhand.runner.sitting import GRACE, Watcher

Start = Callable[[Watcher, asyncio.Event], Awaitable[Run]]


def attend(start: Start, *, as_json: bool = False) -> int:
    with Display() as display:
        done = asyncio.run(_attend(start, display))
    status = report(done, as_json=as_json, told=display.told)
    return KeyMismatchError.exit_status if done.result.stop_cause is Cause.MODEL_CHANGED else status


def on_signals(handler: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # nohup asks for a hang-up to be ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, handler)


async def _attend(start: Start, display: Display) -> Run:
    stop, task = asyncio.Event(), asyncio.current_task()
    folder: Path | None = None
    # Planning may be in a download, where asyncio's own handler would not be heard.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt() -> None:
        if task and stop.is_set():
            task.cancel()
        else:
            stop.set()
            display.say(f"Letting calls in flight settle, for up to {GRACE:g} s. Ctrl-C again stops at once.")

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
        return show(folder)
