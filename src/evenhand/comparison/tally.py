"""One side of a comparison, added up unit by unit."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from evenhand.records.base import ZERO
from evenhand.records.call import Ending, Role
from evenhand.records.check import Status
from evenhand.records.comparison import SideUsage
from evenhand.records.outcome import Outcome
from evenhand.records.reasons import Reason
from evenhand.records.unit import Tokens, UnitResult
from evenhand.results.scores import MetricTotals, weighted


def common_checks(checks: Iterable[str], problems: int) -> set[str]:
    """Return the ids of the checks that most problems have. Other ids that problems share are kept apart."""
    return {check for check, count in Counter(checks).items() if 2 * count > problems}


@dataclass(slots=True)
class Attempts:
    """A side's attempts at one problem."""

    passes: int = 0
    redrawn_passes: int = 0
    redrawn_misses: int = 0
    unscored: int = 0
    group: str = ""
    scores: list[float] = field(default_factory=list)
    """The weighted score of each, which is 0 for one that is unscored."""
    unsure: set[int] | None = None
    """The places in `scores` of those that are redrawn or unscored."""

    @property
    def count(self) -> int:
        return len(self.scores)

    def add(self, score: float, *, sure: bool) -> None:
        if not sure:
            self.unsure = self.unsure or set()
            self.unsure.add(self.count)
        self.scores.append(score)

    def scores_with(self, unsure: float) -> list[float]:
        if not self.unsure:
            return self.scores
        return [unsure if place in self.unsure else score for place, score in enumerate(self.scores)]


class Tally:
    """A side's outcomes, checks and usage."""

    def __init__(self) -> None:
        self.problems: defaultdict[str, Attempts] = defaultdict(Attempts)
        self.checks: Counter[tuple[str, str, Status | None]] = Counter()
        """By problem, check and status, which is None in an unscored unit."""
        self.judged: set[tuple[str, str]] = set()
        self.reasons: Counter[tuple[str, Reason]] = Counter()
        """By problem."""
        self.corrected = 0
        self.metrics = MetricTotals()
        self.units = self.passed = self.redrawn = self.unscored = 0
        self.endings: Counter[Ending] = Counter()
        self.undecided = False
        self._cost = self._unsettled = ZERO
        self._input = self._output = 0
        self._seconds = 0.0
        self._unknown: set[str] = set()

    def add(self, unit: UnitResult, unknown: Collection[str] = ()) -> None:
        """`unknown` names what its run did not see it use."""
        passed, attempts = unit.outcome is Outcome.PASSED, self.problems[unit.problem]
        attempts.group = attempts.group or unit.group
        self.units += 1
        self.corrected += bool(unit.correction)
        if unit.reason:
            self.reasons[unit.problem, unit.reason] += 1
        if not unit.outcome.scored:
            self.unscored += 1
            attempts.unscored += 1
            attempts.add(0, sure=False)
            self.checks.update((unit.problem, check.id, None) for check in unit.checks)
            return
        earned, undecided = weighted(unit.checks)
        attempts.passes += passed
        attempts.redrawn_passes += passed and unit.redrawn
        attempts.redrawn_misses += unit.redrawn and not passed
        attempts.add(earned, sure=not unit.redrawn)
        self.passed += passed
        self.redrawn += unit.redrawn
        self.undecided |= bool(undecided)
        for check in unit.checks:
            self.checks[unit.problem, check.id, check.status] += 1
            if check.judged:
                self.judged.add((unit.problem, check.id))
        self.metrics.add(unit)
        if unit.endings:
            self.endings.update(unit.endings)
        tokens = unit.tokens.get(Role.AGENT, Tokens())
        self._cost += unit.cost_usd
        self._unsettled += unit.unsettled_usd
        self._input += tokens.input
        self._output += tokens.output
        self._seconds += unit.seconds
        self._unknown.update(unknown, unit.unknown, (["cost_usd"] if unit.unpriced_calls else []))
        # A server that reports no usage has not worked for nothing.
        if tokens.calls and not tokens.input + tokens.output and (unit.unpriced_calls or unit.unsettled_usd):
            self._unknown.add("tokens")

    def usage(self) -> SideUsage:
        unknown = "cost_usd" in self._unknown or (self._unsettled and not self._cost)
        cost, tokens = None if unknown else self._cost, "tokens" not in self._unknown
        scored = self.units - self.unscored
        return SideUsage(
            cost_usd=cost,
            unsettled_usd=self._unsettled,
            cost_per_attempt_usd=None if cost is None or not scored else round(cost / scored, 12),
            cost_per_pass_usd=None if cost is None or not self.passed else round(cost / self.passed, 12),
            input_tokens=self._input if tokens else None,
            output_tokens=self._output if tokens else None,
            seconds=None if "seconds" in self._unknown else round(self._seconds, 3),
        )
