"""The problems, checks and misses that an exported report lists. Their number is bounded, however large the run."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from evenhand.comparison.tally import common_checks
from evenhand.records.check import CheckResult, Status
from evenhand.records.dialogue import transcript_of
from evenhand.records.outcome import Outcome
from evenhand.records.result import Result
from evenhand.records.unit import UnitResult, unit_id
from evenhand.results import derive
from evenhand.statistics.groups import Groups
from evenhand.statistics.intervals import interval_either_way
from evenhand.store.evidence import Evidence
from evenhand.store.manifest import RunManifest

MAX_LOST, MAX_NAMED, MAX_CHECKS, MAX_ROWS, MAX_CELLS = 100, 1500, 40, 300, 3000
EXAMPLES, CHECKS_OF_A_MISS, LAST_LINES = 3, 5, 16
SHORT, LONG = 300, 1000


class ProblemRow(NamedTuple):
    problem: str
    outcomes: tuple[Outcome, ...]

    @property
    def passes(self) -> int:
        return self.outcomes.count(Outcome.PASSED)

    @property
    def misses(self) -> int:
        return self.outcomes.count(Outcome.FAILED) + self.outcomes.count(Outcome.AGENT_ERROR)


class CheckRate(NamedTuple):
    id: str
    passed: int
    planned: int
    undecided: int
    interval: tuple[float, float] | None
    """None while any is undecided."""
    judged: bool


class MissedUnit(NamedTuple):
    unit: str
    outcome: Outcome
    cause: str | None
    detail: str
    checks: list[CheckResult]
    """The first of those that did not pass."""
    more_checks: int
    answer: str
    conversation: list[tuple[str, str]]
    """In place of the answer: who spoke, and what."""


class LostProblem(NamedTuple):
    attempts: ProblemRow
    misses: list[MissedUnit]


@dataclass(frozen=True)
class Overview:
    result: Result
    by_passes: list[int]
    """How many problems passed 0, 1, ... k attempts."""
    rows: list[ProblemRow]
    """The problems with the most misses first."""
    lost: list[LostProblem]
    also_lost: list[str]
    """The next ones, by name alone."""
    problems_lost: int
    checks: list[CheckRate]
    """The weakest first."""
    checks_in_all: int


def overview(evidence: Evidence, manifest: RunManifest) -> Overview:
    """Read a run once, for its result and for the lists of an exported report."""
    k = manifest.recipe.k
    planned = {problem: [check.id for check in checks] for problem, checks in evidence.problems()}
    groups: defaultdict[str, list[str]] = defaultdict(list)
    common = common_checks((check for checks in planned.values() for check in checks), len(planned))
    # A shard holds only some of a problem's attempts.
    outcomes: defaultdict[str, list[Outcome]] = defaultdict(lambda: [Outcome.NOT_RUN] * k)
    passes: defaultdict[str, list[int]] = defaultdict(list)
    undecided: Counter[str] = Counter()
    redrawn: defaultdict[str, list[tuple[int, bool]]] = defaultdict(list)
    judged: set[str] = set()

    def add(unit: UnitResult) -> None:
        first = unit.problem not in outcomes
        outcomes[unit.problem][unit.attempt] = unit.outcome
        found = {check.id: check.status for check in unit.checks}
        opinions = {check.id for check in unit.checks if check.judged}
        for check in planned[unit.problem]:
            name = check if check in common else f"{unit.problem}: {check}"
            if first:
                passes[name].append(0)
                groups[name].append(unit.group)
                undecided[name] += k
            status = found.get(check, Status.FAIL) if unit.outcome.scored else Status.SKIPPED
            passes[name][-1] += status is Status.PASS
            undecided[name] -= status.decided
            if unit.redrawn:
                redrawn[name].append((len(passes[name]) - 1, status is Status.PASS))
            if check in opinions:
                judged.add(name)

    result = derive.result(evidence, manifest, add)
    rows = sorted(
        (ProblemRow(name, tuple(each)) for name, each in outcomes.items()), key=lambda r: (-r.misses, r.passes)
    )
    lost = [row for row in rows if row.misses]
    weakest = sorted(passes, key=lambda check: (sum(passes[check]) + undecided[check]) / len(passes[check]))
    by_passes = Counter(row.passes for row in rows)
    return Overview(
        result=result,
        by_passes=[by_passes[count] for count in range(k + 1)],
        rows=rows[: min(MAX_ROWS, MAX_CELLS // k)],
        lost=[LostProblem(row, list(_misses(evidence, row))) for row in lost[:MAX_LOST]],
        also_lost=[clipped(row.problem, 80) for row in lost[MAX_LOST:MAX_NAMED]],
        problems_lost=len(lost),
        checks=[_rate(c, passes[c], groups[c], redrawn[c], undecided[c], k, c in judged) for c in weakest[:MAX_CHECKS]],
        checks_in_all=len(passes),
    )


def _rate(
    check: str,
    passes: list[int],
    groups: list[str],
    redrawn: list[tuple[int, bool]],
    undecided: int,
    k: int,
    judged: bool,
) -> CheckRate:
    """Give a check's pass rate. `redrawn` has each redrawn unit's place in `passes`, and whether it passed."""
    fewest, most = passes.copy(), passes.copy()
    for place, passed in redrawn:
        fewest[place] -= passed
        most[place] += not passed
    interval = None if undecided else interval_either_way(fewest, most, k, Groups(groups))[0]
    return CheckRate(check, sum(passes), len(passes) * k, undecided, interval, judged)


def _misses(evidence: Evidence, row: ProblemRow) -> Iterator[MissedUnit]:
    missed = [at for at, outcome in enumerate(row.outcomes) if outcome.scored and outcome is not Outcome.PASSED]
    for attempt in missed[:EXAMPLES]:
        unit = unit_id(row.problem, attempt)
        last = evidence.tries(unit)[-1]
        if last.outcome is Outcome.PASSED and (correction := evidence.corrections.get(unit)):
            last = last.model_copy(update={"outcome": Outcome.FAILED, "detail": f"Corrected: {correction.reason}"})
        failed = [check for check in last.checks if check.status is not Status.PASS]
        shown = [check.model_copy(update={"detail": clipped(check.detail)}) for check in failed[:CHECKS_OF_A_MISS]]
        answer = last.snapshot.answer if last.snapshot else ""
        talk = _conversation(answer)
        left = ("" if talk else clipped(answer, LONG), talk)
        yield MissedUnit(unit, last.outcome, last.cause, clipped(last.detail), shown, len(failed) - len(shown), *left)


def _conversation(answer: str) -> list[tuple[str, str]]:
    """Keep a conversation's first line, which says what the user wanted, and its last lines."""
    lines = transcript.lines() if (transcript := transcript_of(answer)) else []
    if (cut := len(lines) - 1 - LAST_LINES) > 1:
        lines = [lines[0], ("…", f"{cut:,} more, in `evenhand show --unit`"), *lines[-LAST_LINES:]]
    return [(who, clipped(text)) for who, text in lines]


def clipped(text: str, most: int = SHORT) -> str:
    """Cut the middle out of a long text. The end stays, since a traceback or an answer says most there."""
    return text if len(text) <= most else f"{text[: most // 2]} … {text[3 - most // 2 :]}"
