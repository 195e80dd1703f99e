"""A run's score, or its bounds while any unit is unscored."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from evenhand.records.check import CheckResult, Status
from evenhand.records.outcome import Outcome
from evenhand.records.result import Metric, Provisional, Score, Slice
from evenhand.records.unit import UnitResult
from evenhand.results.slices import Slices
from evenhand.statistics.groups import Groups
from evenhand.statistics.intervals import interval_either_way


class MetricTotals:
    """Adds up the metrics of scored units, by problem. A unit that lacks one counts as 0, so that no crash helps."""

    def __init__(self) -> None:
        self._sure: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._redrawn: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._reported: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._redraws: Counter[str] = Counter()

    @property
    def names(self) -> list[str]:
        return list(self._reported)

    def add(self, unit: UnitResult) -> None:
        if unit.redrawn:
            self._redraws[unit.problem] += 1
        for name, value in unit.metrics.items():
            (self._redrawn if unit.redrawn else self._sure)[name][unit.problem] += value
            self._reported[name][unit.problem] += 1

    def means(self, name: str, attempts: Mapping[str, int]) -> tuple[list[float], list[float], list[float]]:
        """Each problem's mean: as observed, with its redrawn units at 0, and with those at 1."""
        sure, redrawn, each = self._sure[name], self._redrawn[name], attempts.items()
        return (
            [(sure.get(problem, 0) + redrawn.get(problem, 0)) / count for problem, count in each],
            [sure.get(problem, 0) / count for problem, count in each],
            [(sure.get(problem, 0) + self._redraws[problem]) / count for problem, count in each],
        )

    def metrics(self, attempts: Mapping[str, int], groups: Groups) -> dict[str, Metric]:
        """The metrics over these problems, each given with its number of attempts."""
        found = {}
        for name, reported in self._reported.items():
            (observed, *ends), k = self.means(name, attempts), max(attempts.values())
            lowest, highest = ([mean * k for mean in end] for end in ends)
            found[name] = Metric(
                mean=fmean(observed),
                interval=interval_either_way(lowest, highest, k, groups)[0],
                missing=sum(count - reported[problem] for problem, count in attempts.items()),
            )
        return found


class Scoresheet:
    """Adds up units one at a time. The denominator is the plan's, so a unit that is never added is unscored."""

    def __init__(
        self, problems: Sequence[str], k: int, groups: Mapping[str, str] | None = None, by: Slices | None = None
    ) -> None:
        self._k, self._groups, self._by = k, groups or {}, by or {}
        self._metrics = MetricTotals()
        self._passes = dict.fromkeys(problems, 0)
        self.planned = len(problems) * k
        self._scored = 0
        self._redrawn_passes: Counter[str] = Counter()
        self._redrawn_misses: Counter[str] = Counter()
        self._earned = self._undecided = 0.0
        self._categories: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def add(self, unit: UnitResult) -> None:
        if not unit.outcome.scored:
            return
        passed = unit.outcome is Outcome.PASSED
        self._scored += 1
        self._metrics.add(unit)
        self._passes[unit.problem] += passed
        if unit.redrawn:
            (self._redrawn_passes if passed else self._redrawn_misses)[unit.problem] += 1
        earned, undecided = weighted(unit.checks)
        self._earned += earned
        self._undecided += undecided
        for name in dict.fromkeys(check.category for check in unit.checks if check.category):
            self._categories[name].append(weighted([check for check in unit.checks if check.category == name]))

    def score(self) -> Score | None:
        if self._scored < self.planned:
            return None
        passes, k = list(self._passes.values()), self._k
        fewest, most, groups = self._either_way(list(self._passes))
        interval, method = interval_either_way(fewest, most, k, groups)
        redrawn = sum(most) - sum(fewest)
        low, high = (100 * share / self.planned for share in (self._earned, self._earned + self._undecided))
        problems_with, n = Counter(passes), len(passes)

        def all_of(j: int, *, passing: bool) -> float:
            """The chance that j of a problem's k attempts, drawn without replacement, all pass, or all miss."""
            ways = sum(problems * math.comb(c if passing else k - c, j) for c, problems in problems_with.items())
            return ways / (n * math.comb(k, j))

        rate = sum(passes) / self.planned
        return Score(
            pass_rate=rate,
            interval=interval,
            interval_method=method + (", whichever way the redrawn units fall" if redrawn else ""),
            weighted_score_pct=None if self._undecided else low,
            weighted_bounds_pct=(low, high),
            categories_pct={
                name: None if any(undecided for _, undecided in shares) else 100 * fmean(earned for earned, _ in shares)
                for name, shares in self._categories.items()
            },
            pass_at_k={str(j): rate if j == 1 else 1 - all_of(j, passing=False) for j in range(1, k + 1)},
            pass_hat_k={str(j): all_of(j, passing=True) for j in range(1, k + 1)},
            redrawn=redrawn,
            pass_rate_redrawn_as_misses=sum(fewest) / self.planned,
            groups=groups.count if groups.shared else None,
            metrics=self._metrics.metrics(dict.fromkeys(self._passes, k), groups),
            by={
                column: {value: self._slice(problems) for value, problems in values.items()}
                for column, values in self._by.items()
            },
        )

    def _either_way(self, problems: Sequence[str]) -> tuple[list[int], list[int], Groups]:
        """Each problem's passes with its redrawn units as misses and as passes, and the problems' groups."""
        fewest = [self._passes[problem] - self._redrawn_passes.get(problem, 0) for problem in problems]
        most = [self._passes[problem] + self._redrawn_misses.get(problem, 0) for problem in problems]
        return fewest, most, Groups([self._groups.get(problem, "") for problem in problems])

    def _slice(self, problems: Sequence[str]) -> Slice:
        fewest, most, groups = self._either_way(problems)
        return Slice(
            pass_rate=sum(self._passes[problem] for problem in problems) / (len(problems) * self._k),
            interval=interval_either_way(fewest, most, self._k, groups)[0],
            problems=len(problems),
            metrics=self._metrics.metrics(dict.fromkeys(problems, self._k), groups),
        )

    def provisional(self) -> Provisional | None:
        return self.bounds() if self._scored < self.planned else None

    def bounds(self) -> Provisional:
        unscored, passed = self.planned - self._scored, sum(self._passes.values())
        return Provisional(
            rate_of_scored=passed / self._scored if self._scored else None,
            bounds=(passed / self.planned, (passed + unscored) / self.planned),
        )


def weighted(checks: Sequence[CheckResult]) -> tuple[float, float]:
    """Return the share of the checks' weight that was earned, and the share that is undecided."""
    total = math.fsum(check.weight for check in checks)
    if not total:
        return 0, 0
    earned = math.fsum(check.weight for check in checks if check.status is Status.PASS)
    earned += math.fsum(check.weight * check.credit for check in checks if check.status is Status.FAIL)
    return earned / total, math.fsum(check.weight for check in checks if not check.status.decided) / total
