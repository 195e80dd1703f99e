"""Every side against every other, at a level that allows for the number of pairs, and the ranking that follows."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from statistics import fmean, harmonic_mean

from evenhand.analysis import significance
from evenhand.analysis.alike import letter
from evenhand.analysis.significance import ALIKE, ALPHA, SHARED, Test
from evenhand.analysis.tally import Attempts
from evenhand.records.comparison import Difference, Pair, Place, Verdict

Column = Sequence[Attempts]
"""A side's attempts at each problem, in an order that all sides share."""


def pairs(columns: Sequence[Column], undecided: Sequence[bool]) -> tuple[Pair, ...]:
    count, found = math.comb(len(columns), 2), []
    for (i, a), (j, b) in combinations(enumerate(columns), 2):
        passes = _passes(a, b, lambda attempts: attempts.passes, count)
        strict = None
        if any(attempts.redrawn_passes for attempts in (*a, *b)):
            strict = _passes(a, b, lambda attempts: attempts.passes - attempts.redrawn_passes, count)
        found.append(
            Pair(
                **dict(passes),
                a=letter(i),
                b=letter(j),
                won=sum(x.rate > y.rate for x, y in zip(a, b, strict=True)),
                lost=sum(x.rate < y.rate for x, y in zip(a, b, strict=True)),
                weighted=None if undecided[i] or undecided[j] else _weighted(a, b, count),
                redrawn_as_misses=strict,
                depends_on_redrawn=strict is not None and strict.verdict != passes.verdict,
            )
        )
    return tuple(found)


def ranking(rates: Sequence[float], tested: Sequence[Pair]) -> tuple[Place, ...]:
    """Ties do not chain: A may beat C while B is tied with both."""
    wins = {(p.a, p.b) if p.verdict == "a_better" else (p.b, p.a) for p in tested if p.verdict != "cannot_tell"}
    sides = [letter(side) for side in sorted(range(len(rates)), key=lambda side: -rates[side])]
    places = (
        Place(
            side=side,
            rank=1 + sum((other, side) in wins for other in sides),
            beats=tuple(other for other in sides if (side, other) in wins),
            tied_with=tuple(o for o in sides if o != side and (side, o) not in wins and (o, side) not in wins),
        )
        for side in sides
    )
    return tuple(sorted(places, key=lambda place: place.rank))


def detectable(columns: Sequence[Column]) -> float | None:
    """For a sample of this size, with problems that behave as these did for the two best sides."""
    a, b = sorted(columns, key=lambda column: -fmean(attempts.rate for attempts in column))[:2]
    rates = [[attempts.rate for attempts in column] for column in (a, b)]
    k = round(harmonic_mean([attempts.count for attempts in (*a, *b)]))
    alike = _alike(a), _alike(b)
    shared = significance.estimate_shared(rates[0], rates[1], alike)
    return significance.detectable_difference(
        len(a),
        k,
        fmean(map(fmean, rates)),
        alike,
        shared=SHARED if shared is None else shared,
        alpha=significance.level(len(columns)),
    )


def corrected(difference: float, p_value: float, tests: int) -> tuple[float, Verdict]:
    """Bonferroni's correction, since unlike Holm's it has intervals that agree with its verdicts."""
    p_value = min(1.0, p_value * tests)
    return p_value, "cannot_tell" if p_value >= ALPHA else "a_better" if difference > 0 else "b_better"


def _alike(column: Column) -> float:
    counts = [attempts.count for attempts in column]
    found = significance.estimate_alike([attempts.passes for attempts in column], counts)
    # With one attempt each, a problem is seen to pass always or never, and `shared` alone carries the pairing.
    return found if found is not None else ALIKE if max(counts) > 1 else 1


def _passes(a: Column, b: Column, passes: Callable[[Attempts], int], count: int) -> Difference:
    if len(a) == 1:
        test = significance.fisher(passes(a[0]), a[0].count, passes(b[0]), b[0].count, ALPHA / count)
    else:
        gaps = [passes(x) / x.count - passes(y) / y.count for x, y in zip(a, b, strict=True)]
        test = significance.paired(gaps, ALPHA / count)
    return _judged(test, count)


def _weighted(a: Column, b: Column, count: int) -> Difference:
    if len(a) == 1:
        return _judged(significance.permutation(a[0].scores, b[0].scores, ALPHA / count), count)
    gaps = [fmean(x.scores) - fmean(y.scores) for x, y in zip(a, b, strict=True)]
    return _judged(significance.paired(gaps, ALPHA / count), count)


def _judged(test: Test, count: int) -> Difference:
    difference = round(float(test.difference), 12) + 0.0
    p_value, verdict = corrected(difference, float(test.p_value), count)
    return Difference(
        difference=difference,
        interval=(float(test.low), float(test.high)),
        p_value=p_value,
        verdict=verdict,
    )
