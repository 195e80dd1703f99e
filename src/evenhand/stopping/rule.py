"""The rule that says, look by look, which pairs of arms are still to be decided. Numbers in, numbers out."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from evenhand.statistics.either_way import over_groups
from evenhand.statistics.groups import Groups
from evenhand.statistics.significance import Floats, Level
from evenhand.stopping.boundaries import boundaries, level_of

Pairs = NDArray[np.bool_]
"""Something that is true or false of each arm, by row, against each other, by column."""


class Rule:
    """Follows an experiment through its looks. With `max_drop`, in points, the first of two arms is the candidate.

    `draws` follows so many simulated experiments at once: each array then has one more axis, in front.
    """

    def __init__(self, size: int, arms: int, max_drop: float | None = None, draws: tuple[int, ...] = ()) -> None:
        self.boundaries, self._max_drop = boundaries(size, Level.of_pairs(arms).alpha), max_drop
        self.looks = 0
        """How many have been taken."""
        self.open: Pairs = np.broadcast_to(~np.eye(arms, dtype=bool), (*draws, arms, arms))
        self.beats: Pairs = np.zeros_like(self.open)
        self.last_look = np.zeros(self.open.shape, int)
        """For each pair, the index of the last look that it had."""

    @property
    def running(self) -> NDArray[np.bool_]:
        """For each arm, whether any of its pairs is open."""
        return np.asarray(self.open.any(-1))

    @property
    def sizes(self) -> NDArray[np.int64]:
        """For each arm, the size of the sample at its last look."""
        return np.asarray(np.array(self.boundaries.looks)[self.last_look.max(-1)])

    def look(self, lowest: Floats, highest: Floats, groups: Groups) -> None:
        """Take the next look. For each arm, these bound its pass rate at each problem that the look covers."""
        beats, may_win = np.zeros_like(self.open), np.zeros_like(self.open)
        giving_up = self.boundaries.hopeless if self._max_drop is None else self.boundaries.failing
        winning, hopeless = level_of(self.boundaries.winning[self.looks]), level_of(giving_up[self.looks])
        for a, b in combinations(range(self.open.shape[-1]), 2):
            if not self.open[..., a, b].any():
                continue
            least, most = lowest[..., a, :] - highest[..., b, :], highest[..., a, :] - lowest[..., b, :]
            test = over_groups(least, most, winning, groups)
            at_best = over_groups(most, most, hopeless, groups).low
            if self._max_drop is None:
                beats[..., a, b], beats[..., b, a] = test.low > 0, test.high < 0
                at_worst = over_groups(least, least, hopeless, groups).high
                may_win[..., a, b], may_win[..., b, a] = at_best > 0, at_worst < 0
            else:
                floor = -self._max_drop / 100
                may_win[..., a, b] = (test.low < floor) & (at_best >= floor)
        self.decide(beats, may_win)

    def bias(self, differences: Floats) -> Floats:
        """Return by how much a stop is likely to have raised the mean of a pair's differences."""
        return self.boundaries.bias(differences + (self._max_drop or 0) / 100, one_sided=self._max_drop is not None)

    def decide(self, beats: Pairs, may_win: Pairs) -> None:
        """End a look. A pair stays open if either arm may yet win it, and neither has been beaten by any arm."""
        self.last_look = np.where(self.open, self.looks, self.last_look)
        self.beats = self.beats | (self.open & beats)
        self.looks += 1
        unbeaten = np.asarray(~self.beats.any(-2) & (self.looks < len(self.boundaries.looks)))
        self.open = self.open & (may_win | may_win.swapaxes(-1, -2)) & unbeaten[..., None] & unbeaten[..., None, :]
