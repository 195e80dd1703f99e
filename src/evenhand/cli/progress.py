"""A run's progress on standard error: one live line in a terminal, plain lines elsewhere."""

import sys
import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Self

from evenhand.analysis.wording import counted, duration, outcomes, usd
from evenhand.cli.terminal import console, printable
from evenhand.records.base import plain
from evenhand.records.progress import Progress

if TYPE_CHECKING:
    from rich.live import Live

PLAIN_EVERY = 10.0
BAR_WIDTH = 24


class Display:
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
        self._stack.close()
        if self._latest and not self._live:
            self.say(_line(self._latest, ended=True))

    def say(self, text: str) -> None:
        if self._live:
            self._live.console.print(printable(text))
        else:
            # A reader who has gone must not end a run that is spending money.
            with suppress(OSError):
                print(printable(text), file=sys.stderr, flush=True)

    def update(self, progress: Progress) -> None:
        earlier, self._latest = self._latest, progress
        if earlier is None:
            self._begin(progress)
        if progress.stopping and not (earlier and earlier.stopping):
            self.say(f"Stopping: {progress.stopping}")
        if self._live:
            filled = BAR_WIDTH * sum(progress.outcomes.values()) // progress.planned
            self._live.update(f"{'━' * filled}{'─' * (BAR_WIDTH - filled)} {_line(progress)}", refresh=True)
        elif time.monotonic() >= self._due:
            self._due = time.monotonic() + PLAIN_EVERY
            self.say(_line(progress))

    def _begin(self, progress: Progress) -> None:
        manifest = progress.manifest
        scripted = ", on a scripted model," if manifest.scripted else ""
        self.say(f"Running {counted(progress.planned, 'unit')} of {manifest.benchmark}{scripted} in {progress.folder}")
        for note in manifest.notes:
            self.say(note)
        if sys.stderr.isatty():
            from rich.live import Live

            self.told.update(manifest.notes)
            screen = console(stderr=True)
            screen.soft_wrap = False
            self._live = self._stack.enter_context(Live(console=screen, auto_refresh=False, transient=True))


def _line(progress: Progress, *, ended: bool = False) -> str:
    parts = [f"{sum(progress.outcomes.values()):,}/{progress.planned:,}", outcomes(progress.outcomes)]
    if progress.manifest.key.models:
        parts.append(f"spent {usd(progress.spent_usd)}" if progress.priced or progress.spent_usd else "no price")
    if progress.unsettled_usd:
        parts.append(f"{usd(progress.unsettled_usd)} unsettled")
    if cap := progress.manifest.recipe.max_usd:
        parts.append(f"cap ${plain(cap)}")
    if progress.seconds_left and not ended:
        parts.append(f"about {duration(progress.seconds_left)} left")
    return " | ".join(filter(None, parts))
