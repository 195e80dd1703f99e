"""Showing a run's progress: as a bar in a notebook, and elsewhere as the command line does."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

from evenhand.cli.progress import Display, progress_line
from evenhand.records.text import printable
from evenhand.runner.progress import Progress, Watcher


@contextmanager
def progress_display(show: bool) -> Iterator[Watcher]:
    # Only a kernel that is already running has imported IPython.
    ipython: Any = sys.modules.get("IPython")
    if not show:
        yield lambda progress: None
    elif ipython and hasattr(ipython.get_ipython(), "kernel"):
        yield _Bar(ipython.display.DisplayHandle()).draw
    else:
        with Display() as display:
            yield display.update


class _Bar:
    def __init__(self, handle: Any) -> None:
        self._handle, self._shown = handle, ""

    def draw(self, progress: Progress) -> None:
        line, done = progress_line(progress), sum(progress.outcomes.values())
        stopping = [f"Stopping: {progress.stopping}"] if progress.stopping else []
        notes = "".join(f"<br><small>{_text(note)}</small>" for note in (*progress.manifest.notes, *stopping))
        bar = f'<progress value="{done}" max="{progress.planned}"></progress>'
        html = f'<div class="tex2jax_ignore mathjax_ignore">{bar} {_text(line)}{notes}</div>'
        if html != self._shown:
            show = self._handle.update if self._shown else self._handle.display
            show({"text/html": html, "text/plain": line}, raw=True)
            self._shown = html


def _text(words: str) -> str:
    return escape(printable(words))
