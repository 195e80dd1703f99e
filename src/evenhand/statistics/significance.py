"""Tests of a difference between two sides, and their power. docs/explanation/statistics.md has the methods.

Two figures describe a benchmark's problems. `alike` is the correlation between attempts at one problem: 0 if all
problems are equally hard, 1 if each is always passed or always missed. `shared` is how far both sides find the same
problems hard: 0 if not at all, 1 if they put them in the same order.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evenhand.records.comparison import Verdict
from evenhand.statistics.intervals import ASSUMED_CORRELATION

ALPHA, POWER = 0.05, 0.8
ALIKE, SHARED = ASSUMED_CORRELATION, 0.5
"""What is assumed of problems that nobody has measured."""
MOST_ATTEMPTS = 200
"""Over several problems, `power` counts no attempt beyond these, which can only understate it."""
DRAWS, SHUFFLES = 10_000, 20_000

Alike = float | tuple[float, float]
"""For both sides, or for A and for B."""
Floats = NDArray[np.float64]
_QUANTILES = (np.arange(4096) + 0.5) / 4096
_TINY = 1e-9


class Test(NamedTuple):
    """The result of testing A minus B. Each field is a number, or an array if many samples were tested at once."""

    difference: Any
    low: Any
    high: Any
    p_value: Any


@dataclass(frozen=True)
class Level:
    """The significance level of one test among `tests`, by Bonferroni's correction."""

    tests: int = 1

    @staticmethod
    def of_pairs(sides: int) -> "Level":
        """Return the level for each pair of so many sides."""
        return Level(max(math.comb(sides, 2), 1))

    @property
    def alpha(self) -> float:
        return ALPHA / self.tests

    def p_value(self, plain: float) -> float:
        """Return a test's own p-value, before the correction for their number."""
        return plain

    def among(self, more: int) -> Self:
        return replace(self, tests=self.tests * more)


def corrected(difference: float, p_value: float, tests: int) -> tuple[float, Verdict]:
    """Apply Bonferroni's correction and give the verdict. Unlike Holm's, its intervals agree with its verdicts."""
    p_value = min(1.0, p_value * tests)
    return p_value, "cannot_tell" if p_value >= ALPHA else "a_better" if difference > 0 else "b_better"


def paired(differences: ArrayLike, alpha: float = ALPHA, *, counts: ArrayLike = 1, padding: float = 1) -> Test:
    """A t test on each problem's difference, along the last axis. `counts` is how many problems have each.

    For groups of problems, give `Groups.differences` and `Groups.padding`.
    """
    from scipy.special import stdtr, stdtrit

    values, weights = np.broadcast_arrays(np.asarray(differences, float), counts)
    n, total = weights.sum(-1), (weights * values).sum(-1)
    # With +1 and -1 added at half weight, a few problems that happen to agree do not look like certainty.
    mean, squares = total / (n + 1), (weights * values**2).sum(-1) + padding**2
    error = np.sqrt((squares - total * mean) / (n * (n + 1)))
    half = stdtrit(np.max(n), 1 - alpha / 2) * error
    return Test(total / n, np.maximum(mean - half, -1), np.minimum(mean + half, 1), 2 * stdtr(n, -abs(mean) / error))


def fisher(passes_a: int, attempts_a: int, passes_b: int, attempts_b: int, alpha: float = ALPHA) -> Test:
    """Fisher's exact test on the attempts at one problem, with the interval that excludes 0 just when it rejects."""
    low, high = _melded(passes_a, attempts_a, passes_b, attempts_b, alpha)
    p_value = float(_fisher_p(passes_a, attempts_a, passes_b, attempts_b))
    return Test(passes_a / attempts_a - passes_b / attempts_b, low, high, p_value)


def permutation(scores_a: Sequence[float], scores_b: Sequence[float], alpha: float = ALPHA) -> Test:
    """Run a permutation test on the scores, from 0 to 1, of the attempts at one problem."""
    total_a, total_b = math.fsum(scores_a), math.fsum(scores_b)
    low, high = _melded(total_a, len(scores_a), total_b, len(scores_b), alpha)
    return Test(total_a / len(scores_a) - total_b / len(scores_b), low, high, permutation_p(scores_a, scores_b))


def permutation_p(scores_a: Sequence[float], scores_b: Sequence[float]) -> float:
    return min(1.0, 2 * min(permutation_tails(scores_a, scores_b)))


def permutation_tails(scores_a: Sequence[float], scores_b: Sequence[float]) -> tuple[float, float]:
    """The chances that A is dealt no more than it has, and no less. Exact up to SHUFFLES ways to deal the scores."""
    scores, size, total_a = np.array([*scores_a, *scores_b]), len(scores_a), math.fsum(scores_a)
    if math.comb(len(scores), size) <= SHUFFLES:
        dealt = np.array([sum(hand) for hand in combinations(scores.tolist(), size)])
    else:
        rng = np.random.default_rng(0)
        dealt = np.array([total_a, *(rng.permutation(scores)[:size].sum() for _ in range(SHUFFLES))])
    return float(np.mean(dealt <= total_a + _TINY)), float(np.mean(dealt >= total_a - _TINY))


def power(
    problems: int,
    attempts: int,
    rate_a: float,
    rate_b: float,
    alike: Alike = ALIKE,
    *,
    shared: float = SHARED,
    alpha: float = ALPHA,
) -> float:
    """The chance that a comparison names the better side. With one problem, the rates are that problem's own."""
    # Few passes, or few problems, are far from a normal curve, so the test itself is tried on seeded samples.
    worse, better = sorted(_sides(rate_a, rate_b, alike))
    rng = np.random.default_rng(0)
    if problems == 1:
        passes = rng.binomial(attempts, [better[0], worse[0]], (DRAWS, 2))
        (a, b), times = np.unique(passes.T, axis=1, return_counts=True)
        return float(times[(a > b) & (_fisher_p(a, attempts, b, attempts) < alpha)].sum() / DRAWS)
    k = min(attempts, MOST_ATTEMPTS)
    chances = _chances(k, _true_rates(*better), _true_rates(*worse), shared)
    counts = rng.multinomial(problems, chances, DRAWS)
    return float(np.mean(paired(np.arange(-k, k + 1) / k, alpha, counts=counts).low > 0))


def detectable_difference(
    problems: int,
    attempts: int,
    rate: float = 0.5,
    alike: Alike = ALIKE,
    *,
    shared: float = SHARED,
    alpha: float = ALPHA,
) -> float | None:
    """The least lead of A over B, around `rate`, that is found with 80% power. None if not even 1 against 0 is."""

    def found(gap: float) -> bool:
        worse = min(max(rate - gap / 2, 0), 1 - gap)
        return power(problems, attempts, worse + gap, worse, alike, shared=shared, alpha=alpha) >= POWER

    low, high = 0.0, 1.0
    if not found(high):
        return None
    while high - low > high / 200:
        middle = (low + high) / 2
        low, high = (low, middle) if found(middle) else (middle, high)
    return high


def estimate_alike(passes: Sequence[int], attempts: int | Sequence[int]) -> float | None:
    """Estimate the correlation between attempts. Return None for one problem, one attempt each, or one outcome."""
    passed, tried = np.broadcast_arrays(np.asarray(passes, float), attempts)
    passed, tried = passed[tried > 1], tried[tried > 1]
    if len(passed) < 2 or passed.sum() in (0, tried.sum()):
        return None
    rates = passed / tried
    within = np.mean(rates * (1 - rates) * tried / (tried - 1))
    between = max(rates.var(ddof=1) - np.mean(rates * (1 - rates) / (tried - 1)), 0)
    return float(between / (between + within))


def estimate_shared(rates_a: Sequence[float], rates_b: Sequence[float], alike: Alike) -> float | None:
    """Estimate how far both sides find the same problems hard. Return None if the rates cannot show it."""
    most = _covariance(*_sides(float(np.mean(rates_a)), float(np.mean(rates_b)), alike))
    if len(rates_a) < 2 or most < _TINY:
        return None
    return float(np.clip(np.cov(rates_a, rates_b)[0, 1] / most, 0, 1))


def _sides(rate_a: float, rate_b: float, alike: Alike) -> list[tuple[float, float]]:
    return list(zip((rate_a, rate_b), alike if isinstance(alike, tuple) else (alike, alike), strict=True))


@lru_cache(maxsize=64)
def _true_rates(rate: float, alike: float) -> Floats:
    """Problems from the hardest to the easiest: the quantiles of the beta distribution with this mean and spread."""
    from scipy.special import betaincinv

    if alike < 1e-4 or not 0 < rate < 1:
        return np.full_like(_QUANTILES, rate)
    if alike > 0.999:
        return np.asarray(1 - rate < _QUANTILES, float)
    size = 1 / alike - 1
    return np.asarray(betaincinv(rate * size, (1 - rate) * size, _QUANTILES))


def _chances(attempts: int, rates_a: Floats, rates_b: Floats, shared: float) -> Floats:
    """Return the chances that A passes a problem -attempts, ..., attempts times more than B."""
    passes = np.arange(attempts + 1)
    ways = np.array([float(math.comb(attempts, count)) for count in range(attempts + 1)])
    a, b = (ways * rates[:, None] ** passes * (1 - rates[:, None]) ** passes[::-1] for rates in (rates_a, rates_b))
    both = shared * a.T @ b / len(a) + (1 - shared) * np.outer(a.mean(0), b.mean(0))
    chances = np.bincount(np.add.outer(passes, passes[::-1]).ravel(), both.ravel())
    return np.asarray(chances / chances.sum())


def _covariance(*sides: tuple[float, float]) -> float:
    """Return the covariance of two sides' true rates, if they put the problems in the same order."""
    a, b = (_true_rates(*side) for side in sides)
    if min(a.std(), b.std()) < _TINY:
        return 0
    return float(np.corrcoef(a, b)[0, 1]) * math.sqrt(math.prod(alike * rate * (1 - rate) for rate, alike in sides))


def _fisher_p(passes_a: Any, attempts_a: int, passes_b: Any, attempts_b: int) -> Any:
    """Twice the smaller tail, so that neither side is named wrongly more than half of `alpha` of the time."""
    from scipy.stats import hypergeom

    urn = (attempts_a + attempts_b, passes_a + passes_b, attempts_a)
    return np.minimum(1, 2 * np.minimum(hypergeom.cdf(passes_a, *urn), hypergeom.sf(passes_a - 1, *urn)))


def _melded(total_a: float, size_a: int, total_b: float, size_b: int, alpha: float) -> tuple[float, float]:
    """An interval for the difference, from the beta distributions behind each side's Clopper-Pearson interval."""
    from scipy.optimize import brentq
    from scipy.special import betainc, betaincinv

    def lowest(ours: float, our_size: int, theirs: float, their_size: int) -> float:
        at_best = betaincinv(theirs + 1, max(their_size - theirs, _TINY), _QUANTILES)

        def tail(gap: float) -> float:
            below = betainc(max(ours, _TINY), our_size - ours + 1, np.clip(at_best + gap, 0, 1))
            return float(below.mean()) - alpha / 2

        return round(float(brentq(tail, -1, 1)), 9)

    return lowest(total_a, size_a, total_b, size_b), -lowest(total_b, size_b, total_a, size_a)
