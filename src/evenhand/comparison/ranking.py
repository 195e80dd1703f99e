"""Testing every pair of sides, with a correction for the number of pairs, and ranking the sides."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean, harmonic_mean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.comparison.tally import Attempts
from evenhand.records.comparison import Difference, Pair, RankedSide
from evenhand.records.words import letter
from evenhand.statistics import either_way, significance
from evenhand.statistics.groups import Groups
from evenhand.statistics.significance import ALIKE, SHARED, Floats, Level, Test, corrected

Counts = NDArray[np.int64]
ALONE = Level()


class PassBounds(NamedTuple):
    """The fewest and the most passes that a side can have at each problem."""

    fewest: Counts
    most: Counts
    attempts: Counts
    groups: Groups

    def minus(self, other: "PassBounds") -> tuple[Floats, Floats]:
        """Return each problem's difference in pass rate, at its lowest and at its highest."""
        return (
            self.fewest / self.attempts - other.most / other.attempts,
            self.most / self.attempts - other.fewest / other.attempts,
        )


class SideOutcomes:
    """A side's attempts at each problem, in an order that all sides share."""

    def __init__(self, problems: Sequence[Attempts], *, undecided: bool = False, typical: float = 1) -> None:
        self.problems, self.undecided = problems, undecided
        self.groups = groups = Groups([one.group for one in problems], typical)
        self.metrics: Mapping[str, Sequence[Sequence[float]]] = {}
        """As `MetricTotals.means` gives them."""
        rows = [(one.count, one.passes, one.redrawn_passes, one.redrawn_misses, one.unscored) for one in problems]
        attempts, passes, lucky, unlucky, self.unscored = np.array(rows).T
        self.partial, self.redrawn = bool(self.unscored.any()), bool((lucky + unlucky).any())
        # These differ in how they count the redrawn units. All leave the unscored ones open.
        self.observed = PassBounds(passes, passes + self.unscored, attempts, groups)
        self.as_misses = PassBounds(passes - lucky, passes - lucky + self.unscored, attempts, groups)
        self.as_passes = PassBounds(passes + unlucky, passes + unlucky + self.unscored, attempts, groups)
        self.either_way = PassBounds(self.as_misses.fewest, self.as_passes.most, attempts, groups)
        self.scores = np.array([fmean(one.scores) for one in problems])
        self.lowest, self.highest = (
            np.array([fmean(one.scores_with(end)) for one in problems]) if self.partial or self.redrawn else self.scores
            for end in (0, 1)
        )


def pairs(columns: Sequence[SideOutcomes]) -> tuple[Pair, ...]:
    level = Level.of_pairs(len(columns))
    return tuple(pair(letter(i), a, letter(j), b, level) for (i, a), (j, b) in combinations(enumerate(columns), 2))


def pair(first: str, a: SideOutcomes, second: str, b: SideOutcomes, level: Level) -> Pair:
    found, (lowest, highest) = difference(a, b, level), a.observed.minus(b.observed)
    strict, on_redrawn, on_unscored = None, False, False
    if any(one.redrawn_passes for side in (a, b) if side.redrawn for one in side.problems):
        strict = tested(a.as_misses, b.as_misses, level)
    if found.verdict == "cannot_tell" and (a.redrawn or b.redrawn):
        ways = [(a.observed, b.observed), (a.as_passes, b.as_misses), (a.as_misses, b.as_passes)]
        on_redrawn = any(one and one.verdict != "cannot_tell" for one in (strict, *(tested(*w, level) for w in ways)))
    if found.verdict == "cannot_tell" and (a.partial or b.partial):
        on_unscored = "a_better" in (at_best(a, b, level).verdict, at_best(b, a, level).verdict)
    return Pair(
        **dict(found),
        a=first,
        b=second,
        won=int((lowest > 0).sum()),
        lost=int((highest < 0).sum()),
        weighted=None if a.undecided or b.undecided else _weighted(a, b, level),
        redrawn_as_misses=strict,
        depends_on_redrawn=on_redrawn,
        depends_on_unscored=on_unscored,
        metrics=dict(_metrics(a, b, level)),
    )


def _metrics(a: SideOutcomes, b: SideOutcomes, level: Level) -> Iterator[tuple[str, Difference]]:
    """Test each metric that both sides have. With one problem there is no paired test."""
    names = [name for name in a.metrics if name in b.metrics and len(a.problems) > 1]
    open_a, open_b = (side.unscored / side.observed.attempts for side in (a, b))
    for name in names:
        (ours, our_low, our_high), (theirs, their_low, their_high) = (np.array(s.metrics[name]) for s in (a, b))
        ends, tests = (our_low - their_high - open_b, our_high + open_a - their_low), level.among(len(names))
        test = either_way.over_groups(*ends, tests.alpha, a.groups)
        yield name, _judged(test, tests, ours - theirs - open_b, ours - theirs + open_a)


def difference(a: SideOutcomes, b: SideOutcomes, level: Level = ALONE) -> Difference:
    """Test the difference in pass rate, at this level."""
    return _judged(_test(a.either_way, b.either_way, level.alpha), level, *a.observed.minus(b.observed))


def tested(a: PassBounds, b: PassBounds, level: Level = ALONE) -> Difference:
    return _judged(_test(a, b, level.alpha), level, *a.minus(b))


def at_best(a: SideOutcomes, b: SideOutcomes, level: Level = ALONE) -> Difference:
    """Test with the unscored units falling as well for A as they can. The redrawn units still count against A."""
    ours, theirs = a.as_misses, b.as_passes
    if len(a.problems) == 1:
        return tested(ours._replace(fewest=ours.most), theirs._replace(most=theirs.fewest), level)
    gaps = ours.minus(theirs)
    return _judged(either_way.over_groups(*gaps, level.alpha, a.groups, at_best=True), level, *gaps)


def ranking(rates: Sequence[float], found: Sequence[Pair], *, chained: bool = False) -> tuple[RankedSide, ...]:
    """Rank each side by how many sides beat it. Ties do not chain: A may beat C while B is tied with both.

    Wins are `chained` where a side is dropped once it is beaten: if A beats B, it beats all that B has beaten.
    """
    wins = {(p.a, p.b) if p.verdict == "a_better" else (p.b, p.a) for p in found if p.verdict != "cannot_tell"}
    sides = [letter(side) for side in sorted(range(len(rates)), key=lambda side: -rates[side])]
    for middle in sides if chained else ():
        wins |= {(a, b) for a in sides for b in sides if (a, middle) in wins and (middle, b) in wins}
    places = (
        RankedSide(
            side=side,
            rank=1 + sum((other, side) in wins for other in sides),
            beats=tuple(other for other in sides if (side, other) in wins),
            tied_with=tuple(o for o in sides if o != side and (side, o) not in wins and (o, side) not in wins),
        )
        for side in sides
    )
    return tuple(sorted(places, key=lambda place: place.rank))


def detectable(columns: Sequence[SideOutcomes]) -> float | None:
    """Return the least difference that a sample of this size finds, if problems behave as for the two best sides."""
    a, b = sorted(columns, key=lambda column: -fmean(column.observed.fewest / column.observed.attempts))[:2]

    def by_group(counts: Counts) -> Counts:
        return np.array(a.groups.totals(counts.tolist()), int)

    # A group is taken as one problem, with all the attempts at its problems.
    planned = [int(count) for side in (a, b) for count in by_group(side.observed.attempts)]
    size = max(round(a.groups.effective_count), min(a.groups.count, 2)), round(harmonic_mean(planned))
    alpha = Level.of_pairs(len(columns)).alpha
    scored = [by_group(s.observed.attempts - s.unscored) for s in (a, b)]
    if not (seen := (scored[0] > 0) & (scored[1] > 0)).any():
        return significance.detectable_difference(*size, alpha=alpha)
    sides = [(by_group(s.observed.fewest)[seen], counts[seen]) for s, counts in zip((a, b), scored, strict=True)]
    rates = [(passes / counts).tolist() for passes, counts in sides]
    alike = _alike(*sides[0]), _alike(*sides[1])
    shared = significance.estimate_shared(rates[0], rates[1], alike)
    return significance.detectable_difference(
        *size, fmean(map(fmean, rates)), alike, shared=SHARED if shared is None else shared, alpha=alpha
    )


def _alike(passes: Counts, attempts: Counts) -> float:
    found = significance.estimate_alike(passes.tolist(), attempts.tolist())
    # With one attempt each, a problem is seen to pass always or never, and `shared` alone carries the pairing.
    return found if found is not None else ALIKE if attempts.max() > 1 else 1


def _test(a: PassBounds, b: PassBounds, alpha: float) -> Test:
    if len(a.attempts) > 1 or a.groups.typical_size > 1:
        return either_way.over_groups(*a.minus(b), alpha, a.groups)
    ours, theirs = ((side.fewest.item(), side.most.item()) for side in (a, b))
    return either_way.fisher(ours, a.attempts.item(), theirs, b.attempts.item(), alpha)


def _weighted(a: SideOutcomes, b: SideOutcomes, level: Level) -> Difference:
    if len(a.problems) > 1:
        test = either_way.over_groups(a.lowest - b.highest, a.highest - b.lowest, level.alpha, a.groups)
    else:
        ours, theirs = ((one.scores_with(0), one.scores_with(1)) for one in (*a.problems, *b.problems))
        test = either_way.permutation(ours, theirs, level.alpha)
    gaps = a.scores - b.scores
    return _judged(test, level, gaps - b.unscored / b.observed.attempts, gaps + a.unscored / a.observed.attempts)


def _judged(test: Test, level: Level, lowest: Floats, highest: Floats) -> Difference:
    """Turn a test into a verdict. `lowest` and `highest` bound each problem's difference."""
    lead, low, high = (round(float(value), 12) + 0.0 for value in (test.difference, lowest.mean(), highest.mean()))
    p_value, verdict = corrected(lead, level.p_value(float(test.p_value)), level.tests)
    return Difference(
        difference=low if low == high else None,
        bounds=None if low == high else (low, high),
        interval=(float(test.low), float(test.high)),
        p_value=p_value,
        verdict=verdict,
    )
