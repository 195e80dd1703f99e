"""Which of a running experiment's units may start, as its looks are taken."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from evenhand.records.outcome import Cause, Event
from evenhand.records.words import counted, percent, span
from evenhand.stopping.looks import Looks

AHEAD = 1
"""The looks that units may run ahead of the next, so that a slow unit neither idles the rest nor lets them run away."""


class Schedule:
    def __init__(self, looks: Looks) -> None:
        self._looks = looks
        self.stretches: Sequence[Sequence[str]] = [looks.stretch(look) for look in range(len(looks.ends))]
        self._look_of = {problem: look for look, problems in enumerate(self.stretches) for problem in problems}
        self._ended: Counter[tuple[int, int]] = Counter()

    def wants(self, arm: int) -> bool:
        return bool(self._looks.rule.running[arm])

    def is_due(self, problem: str) -> bool:
        return self._look_of[problem] <= self._looks.rule.looks + AHEAD

    def note_ended(self, arm: int, problem: str) -> None:
        """Count a unit that has ended, now or in an earlier session, and take the looks that this allows."""
        self._ended[arm, self._look_of[problem]] += 1
        while self._is_ready() and self._looks.take_next():
            pass

    def why_stopped(self, arm: int) -> Event | None:
        """Say, of an arm that was stopped before its last look, how it did on the problems that it ran."""
        if self.wants(arm) or (size := self._looks.used[arm]) == len(self._looks.order):
            return None
        low, high = self._looks.bounds[arm, :size].mean(0)
        return Event(
            Cause.STOPPED_EARLY,
            f"The experiment needed no more of this arm. It passes {percent(low) if low == high else span((low, high))}"
            f" of attempts at {size:,} of the {counted(len(self._looks.order), 'problem')}: a sample, not a score.",
        )

    def _is_ready(self) -> bool:
        rule, k = self._looks.rule, self._looks.recipe.k
        running = np.flatnonzero(rule.running).tolist()
        return all(self._ended[arm, rule.looks] == k * len(self.stretches[rule.looks]) for arm in running)
