"""95% intervals for a pass rate. The problem is the sampling unit, since attempts at one problem are alike."""

import math
from collections.abc import Sequence

from evenhand.statistics.groups import Groups

Z = 1.959963984540054
TAIL = 0.025
WILSON_FROM = 5
ASSUMED_CORRELATION = 0.5
"""Between attempts at one problem, where it has not been measured."""
LEAST_GAIN, LEAST_GAIN_SHARE = 0.02, 0.1
"""More attempts help if they narrow the interval by two percentage points, and by a tenth of its width."""


def pass_rate_interval(
    passes: Sequence[float], k: int, groups: Groups | None = None
) -> tuple[tuple[float, float], str]:
    """Return the interval and the name of its method, from each problem's passes in `k` attempts."""
    if groups and groups.typical_size > 1:
        return _over_groups(passes, k, groups)
    if groups and groups.single:
        interval, method = pass_rate_interval(passes, k)
        return interval, f"{method}, which are all of one group"
    n, rates = len(passes), [count / k for count in passes]
    if n == 1:
        return _clopper_pearson(passes[0], k), "Clopper-Pearson over the attempts at one problem"
    if n < WILSON_FROM:
        return _clopper_pearson(sum(passes) / k, n), "Clopper-Pearson over problems"
    # Without the two 0s and two 1s, a failure could narrow the interval enough to raise its lower end.
    padded = [*rates, 0, 0, 1, 1]
    mean = math.fsum(padded) / len(padded)
    variance = math.fsum((rate - mean) ** 2 for rate in padded) / len(padded)
    return _wilson(sum(passes) / (n * k), n * mean * (1 - mean) / variance), "Wilson over problems"


def _over_groups(passes: Sequence[float], k: int, groups: Groups) -> tuple[tuple[float, float], str]:
    """The same interval with each group as one problem. A group weighs by its size, so the pass rate stays as it is."""
    n, rate, over = (
        groups.effective_count,
        math.fsum(passes) / (len(passes) * k),
        f"{groups.count:,} groups of problems",
    )
    if n < WILSON_FROM:
        return _clopper_pearson(rate * n, n), f"Clopper-Pearson over {over}"
    mean = (n * rate + 2) / (n + 4)
    gaps = (total / k - size * mean for total, size in zip(groups.totals(passes), groups.sizes, strict=True))
    squares = math.fsum(gap * gap for gap in gaps) * (n / len(passes)) ** 2
    variance = (squares + 2 * mean**2 + 2 * (1 - mean) ** 2) / (n + 4)
    return _wilson(rate, n * mean * (1 - mean) / variance), f"Wilson over {over}"


def interval_either_way(
    fewest: Sequence[float], most: Sequence[float], k: int, groups: Groups | None = None
) -> tuple[tuple[float, float], str]:
    """Return an interval that holds for any passes between these. A further pass never lowers either end."""
    (low, high), method = pass_rate_interval(fewest, k, groups)
    return (low, high if most == fewest else pass_rate_interval(most, k, groups)[0][1]), method


def more_attempts_help(problems: int, k: int, more: int, rate: float, both_pass: float | None) -> bool:
    """Say whether going from `k` attempts at each problem to `more` is likely to narrow the interval.

    `both_pass` is the chance that two attempts at a problem both pass, or None if there was only one. Attempts
    average out the luck within a problem. The spread between problems stays, and only more problems narrow that.
    """
    if problems < WILSON_FROM:
        # Such an interval counts the attempts if there is one problem, and otherwise only the problems.
        return problems == 1
    total = rate * (1 - rate)
    between = ASSUMED_CORRELATION * total if both_pass is None else max(both_pass - rate**2, 0)

    def width(attempts: int) -> float:
        squares = between + (total - between) / attempts + rate**2
        # Padded with two 0s and two 1s, as in `pass_rate_interval`.
        mean = (problems * rate + 2) / (problems + 4)
        variance = (problems * squares + 2) / (problems + 4) - mean**2
        low, high = _wilson(rate, problems * mean * (1 - mean) / variance)
        return high - low

    return width(k) - width(more) >= max(LEAST_GAIN, LEAST_GAIN_SHARE * width(k))


def _wilson(rate: float, size: float) -> tuple[float, float]:
    pull = Z * Z / size
    centre = (rate + pull / 2) / (1 + pull)
    half = Z * math.sqrt(rate * (1 - rate) / size + pull / size / 4) / (1 + pull)
    return (centre - half if rate > 0 else 0.0), (centre + half if rate < 1 else 1.0)


def _clopper_pearson(passes: float, size: float) -> tuple[float, float]:
    from scipy.special import betaincinv

    low = betaincinv(passes, size - passes + 1, TAIL) if passes > 0 else 0
    high = betaincinv(passes + 1, size - passes, 1 - TAIL) if passes < size else 1
    return float(low), float(high)
