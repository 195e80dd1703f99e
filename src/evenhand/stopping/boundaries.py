"""The boundaries of a group sequential test, and the corrections that stopping at them calls for.

A test statistic z, seen when a share t of the sample is in, behaves like a Brownian motion divided by the root of t.
Its *drift* is the z that the whole sample is expected to give.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from evenhand.statistics.significance import Floats

LOOKS, FIRST_LOOK = 20, 5
"""The most looks, and the fewest problems at the first."""
SHAPE = 0.25
"""Of Wang and Tsiatis's boundary. 0 is O'Brien and Fleming's, and 0.5 is Pocock's."""
FUTILE = 0.02
"""A test is given up when the rest of the sample has less than this chance of deciding it."""
_PLACES, _FARTHEST = 80, 7.0
"""The places at which paths are followed, which suffice for a boundary that ends this far out."""
_quadrature = cache(np.polynomial.legendre.leggauss)
_DRIFTS = np.concatenate([np.arange(-40, -8, 2), np.arange(-8, 8, 0.5), np.arange(8, 41, 2)])
_TINY = 1e-9


@dataclass(frozen=True)
class Boundaries:
    looks: tuple[int, ...]
    """The size of the sample at each look. The last is the whole."""
    alpha: float
    """The chance that any look names a winner between equal sides."""

    @cached_property
    def shares(self) -> Floats:
        return np.divide(self.looks, self.looks[-1])

    @cached_property
    def winning(self) -> Floats:
        """The z at each look from which a side has won."""
        # Every experiment's forecast asks, and SciPy's root finders take longer to import than this takes to run.
        low, high = 1.0, _FARTHEST
        while high - low > 1e-7:
            middle = (low + high) / 2
            low, high = (middle, high) if self._chance_of_crossing(middle) > self.alpha else (low, middle)
        return self._ending_at(high)

    @cached_property
    def hopeless(self) -> Floats:
        """The z at each look below which a side can hardly win any more, whatever its drift may be."""
        from scipy.special import ndtri

        return np.asarray(self.winning[-1] * np.sqrt(self.shares) + ndtri(FUTILE) * np.sqrt(1 - self.shares))

    @cached_property
    def failing(self) -> Floats:
        """The z at each look below which a gate fails. In the first looks, only a drop that is shown will do."""
        return np.where(self.hopeless > 0, self.hopeless, -self.winning)

    def p_value(self, look: int, plain: float) -> float:
        """Correct a look's plain p-value: return the least `alpha` whose boundary that look would have crossed."""
        from scipy.special import ndtri

        z = -ndtri(max(plain, 1e-300) / 2)
        return min(1.0, max(plain, self._chance_of_crossing(z * self.shares[look] ** (0.5 - SHAPE))))

    def bias(self, differences: ArrayLike, *, one_sided: bool = False) -> Floats:
        """Return by how much the mean of the differences at a stop, along the last axis, is likely to be too high.

        A stop favours a sample that overstates the difference. Whitehead's correction leaves the true difference
        under which, on average, a stop would show the one that was seen. A gate is `one_sided`.
        """
        values = np.asarray(differences, float)
        mean, variance = values.mean(-1), np.maximum(values.var(-1), _TINY)
        error, means = np.sqrt(variance / self.looks[-1]), _mean_estimates(self, one_sided)
        # Where one side wins most problems that differ, luck raises the variance too, and brings a stop less often.
        skew = mean * ((values - mean[..., None]) ** 3).mean(-1) / (2 * variance**2)
        return np.asarray(error * np.interp(mean / error, means, means - _DRIFTS) * np.clip(1 - skew, 0, 1))

    def _ending_at(self, last: float) -> Floats:
        return np.asarray(last * self.shares ** (SHAPE - 0.5))

    def _chance_of_crossing(self, last: float) -> float:
        """Giving up is left out, so the test keeps its level also if it is not given up when it could be."""
        from scipy.special import ndtr

        winning = self._ending_at(min(last, _FARTHEST))
        paths = _paths(self.shares, 0, [(-winning, winning)])
        steps = zip(paths, winning * np.sqrt(self.shares), np.diff(self.shares, prepend=0), strict=True)
        return sum(2 * float(mass @ ndtr((at - end) / math.sqrt(step))) for (at, mass), end, step in steps)


@lru_cache(maxsize=8)
def _mean_estimates(planned: Boundaries, one_sided: bool) -> Floats:
    """For each of _DRIFTS, return the mean of the plain estimate at the stop."""
    shares, high, low = planned.shares, planned.winning, planned.hopeless.clip(min=0)
    continuing = [(planned.failing, high)] if one_sided else [(-high, -low), (low, high)]
    before, means = np.concatenate([[0], shares[:-1]]), np.zeros(len(_DRIFTS))
    for place, drift in enumerate(_DRIFTS):
        for (at, mass), was, share in zip(_paths(shares, drift, continuing), before, shares, strict=True):
            # A path that continues trades its last estimate for its next.
            means[place] += mass @ ((at + drift * (share - was)) / share - (at / was if was else 0))
    return means


def _paths(shares: Floats, drift: float, continuing: list[tuple[Floats, Floats]]) -> Iterator[tuple[Floats, Floats]]:
    """Before each look, yield where the paths that have not stopped may be, and the chance of each place.

    `continuing` lists the ranges of z in which a path goes on, each as its lower and its upper end at every look.
    """
    at, mass, was = np.zeros(1), np.ones(1), 0.0
    nodes, weights = _quadrature(_PLACES // len(continuing))
    for look, share in enumerate(shares):
        yield at, mass
        low, high = (np.array(continuing)[:, :, look] * math.sqrt(share)).T[:, :, None]
        to, widths = (low + (high - low) * (nodes + 1) / 2).ravel(), ((high - low) * weights / 2).ravel()
        step = share - was
        density = np.exp(-((to[:, None] - at - drift * step) ** 2) / (2 * step)) / math.sqrt(2 * math.pi * step)
        at, mass, was = to, widths * (density @ mass), share


@lru_cache(maxsize=32)
def boundaries(size: int, alpha: float) -> Boundaries:
    """Plan evenly spaced looks at a sample of this size."""
    looks = {max(math.ceil(size * look / LOOKS), min(FIRST_LOOK, size)) for look in range(1, LOOKS + 1)}
    return Boundaries(tuple(sorted(looks)), alpha)


def level_of(z: float) -> float:
    """Return the two-sided level whose critical value is `z`. It is above 1 for a negative one."""
    return math.erfc(z / math.sqrt(2))
