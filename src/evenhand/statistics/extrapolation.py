"""Estimates a whole plan's total from a pilot's units."""

import math
import statistics
from collections.abc import Sequence

LEAST_SCORED = 3
# A small pilot often lacks the rare long unit, and then looks steadier than it is.
_PRIOR_SPREAD, _PRIOR_WEIGHT = 1, 2


def total(samples: Sequence[Sequence[float]], units: int) -> tuple[float, float, float]:
    """Low, expected and high for the sum over arms of `units` more units each. An arm is a sample.

    A t interval for the total's logarithm, since costs and times are positive and skewed.
    """
    from scipy.special import stdtrit

    n, means = min(map(len, samples)), [statistics.fmean(sample) for sample in samples]
    if not (mean := sum(means)):
        return 0, 0, 0
    # Arms meet the same problems, so their errors are taken to add up.
    spread = sum(map(statistics.stdev, samples)) / mean
    variance = ((n - 1) * spread**2 + _PRIOR_WEIGHT * _PRIOR_SPREAD**2) / (n - 1 + _PRIOR_WEIGHT)
    factor = math.exp(stdtrit(n - 1, 0.975) * math.sqrt(variance * (1 / n + 1 / units)))
    return units * mean / factor, units * mean, units * mean * factor
