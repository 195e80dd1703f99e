"""The tests of `significance`, made to hold whichever way some outcomes fall. Numbers in, numbers out.

Each interval spans those of all ways, and each p-value is at least the greatest. The difference is the middle of its
bounds, and serves only to say who leads.
"""

import math
from collections.abc import Sequence

import numpy as np

from evenhand.statistics import significance
from evenhand.statistics.groups import Groups
from evenhand.statistics.significance import Floats, Test

Scores = tuple[Sequence[float], Sequence[float]]
"""The attempts at one problem, at their lowest and at their highest."""


def over_groups(lowest: Floats, highest: Floats, alpha: float, groups: Groups, *, at_best: bool = False) -> Test:
    """Run `paired`, or `paired_at_best`, on the sampling units. The result is still per problem."""
    test = paired_at_best if at_best else paired
    if not groups.shared:
        return test(lowest, highest, alpha, groups.padding)
    lowest, highest = (np.array(groups.differences(ends.tolist())) for ends in (lowest, highest))
    found, scale = test(lowest, highest, alpha, groups.padding), groups.scale
    return Test(found.difference * scale, max(found.low * scale, -1), min(found.high * scale, 1), found.p_value)


def paired(lowest: Floats, highest: Floats, alpha: float, padding: float = 1) -> Test:
    """Make the paired test, where each problem's difference lies between its `lowest` and its `highest`.

    The worst way need not be the lowest one, since the variance moves too, and to find the greatest variance is
    NP-hard. But a chord lies above its parabola: no way with a given sum has a greater sum of squares than the path
    that raises one problem after another along its chord, the steepest first. On each leg of that path the standard
    error is a half ellipse over the mean, whose extremes have a closed form.
    """
    from scipy.special import stdtr, stdtrit

    if not (unsure := highest > lowest).any():
        return significance.paired(lowest, alpha, padding=padding)
    n, middles, widths = len(lowest), (lowest + highest)[unsure] / 2, (highest - lowest)[unsure]
    order = np.argsort(-middles)
    middles, steps = middles[order], widths[order] / (n + 1)
    ends = lowest.sum() / (n + 1) + steps.cumsum()
    squares = ((lowest**2).sum() + padding**2) / (n + 1) + (2 * middles * steps).cumsum()
    # On a leg, n * error**2 is offset + 2 * middle * mean - mean**2.
    offsets, critical = squares - 2 * middles * ends, stdtrit(n, 1 - alpha / 2)
    reach = np.sqrt((offsets + middles**2) / (1 + critical**2 / n))
    least_t = np.divide(-offsets, middles, out=ends.copy(), where=middles != 0)
    means = np.clip([ends - steps, ends, middles - reach, middles + reach, least_t], ends - steps, ends)
    errors = np.sqrt((offsets + 2 * middles * means - means**2) / n)
    t = 0 if means.min() <= 0 <= means.max() else (abs(means) / errors).min()
    low, high = (means - critical * errors).min(), (means + critical * errors).max()
    return Test((lowest + highest).mean() / 2, max(low, -1), min(high, 1), 2 * stdtr(n, -t))


def paired_at_best(lowest: Floats, highest: Floats, alpha: float, padding: float = 1) -> Test:
    """The test whose interval starts highest. It may lie between two ways, and so be a little better than any."""
    from scipy.optimize import brentq
    from scipy.special import stdtrit

    n, critical = len(lowest), stdtrit(len(lowest), 1 - alpha / 2)

    def gain(level: float) -> float:
        """Positive if a difference at this level adds more to the mean than to the margin."""
        values = np.clip(level, lowest, highest)
        mean = values.sum() / (n + 1)
        variance = ((values**2).sum() + padding**2) / (n + 1) - mean**2
        return float(mean + math.sqrt(n * variance) / critical - level)

    # The lower end is concave in the differences, so where no single one can raise it, nothing can.
    best = np.clip(1 if gain(1) >= 0 else brentq(gain, -1, 1), lowest, highest)
    return significance.paired(best, alpha, padding=padding)


def fisher(a: tuple[int, int], attempts_a: int, b: tuple[int, int], attempts_b: int, alpha: float) -> Test:
    """Make Fisher's test, given each side's fewest and most passes. A pass moves both tails and ends one way."""
    worst = significance.fisher(a[0], attempts_a, b[1], attempts_b, alpha)
    if a[0] == a[1] and b[0] == b[1]:
        return worst
    best = significance.fisher(a[1], attempts_a, b[0], attempts_b, alpha)
    return _spanned(worst, best, worst.p_value, best.p_value)


def permutation(a: Scores, b: Scores, alpha: float) -> Test:
    """Make the permutation test. As in `fisher`, the two extreme cases bound the rest."""
    worst = significance.permutation(a[0], b[1], alpha)
    if a[0] == a[1] and b[0] == b[1]:
        return worst
    # With skewed scores, the smaller tail need not be the one on the side of the lead.
    ahead, behind = significance.permutation_tails(a[0], b[1])[1], significance.permutation_tails(a[1], b[0])[0]
    return _spanned(worst, significance.permutation(a[1], b[0], alpha), 2 * ahead, 2 * behind)


def _spanned(worst: Test, best: Test, p_ahead: float, p_behind: float) -> Test:
    p_value = p_ahead if worst.difference > 0 else p_behind if best.difference < 0 else 1
    return Test((worst.difference + best.difference) / 2, worst.low, best.high, min(p_value, 1))
