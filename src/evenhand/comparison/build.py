"""Building a `Comparison` from each side's tally."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from evenhand.comparison import ranking, verdicts
from evenhand.comparison.gaps import gap_between
from evenhand.comparison.keys import unknown_fields
from evenhand.comparison.ranking import SideOutcomes
from evenhand.comparison.tally import Attempts, Tally, common_checks
from evenhand.records.check import Status
from evenhand.records.comparison import (
    CheckRates,
    ComparedSlice,
    Comparison,
    Gate,
    LeftOutProblems,
    Pair,
    ProblemRates,
    Side,
    SliceGap,
)
from evenhand.records.key import Key
from evenhand.records.result import Result
from evenhand.records.varied import VariedField
from evenhand.records.words import letter
from evenhand.results.sections import Sections
from evenhand.results.slices import Slices
from evenhand.statistics.groups import joined_across
from evenhand.statistics.intervals import interval_either_way
from evenhand.statistics.significance import Level
from evenhand.stopping.looks import Looks
from evenhand.stopping.summary import corrected

_STOPPED_ARM = "A run here was stopped early by its experiment. That experiment's own comparison has the verdict."


@dataclass(frozen=True)
class TalliedSide:
    """One side's runs, with their units added up."""

    name: str
    folders: Sequence[str]
    results: Sequence[Result]
    key: Key
    tally: Tally
    sections: Sections
    to_finish: Sequence[str]
    """The commands that finish its partial runs."""


def comparison(
    tallied: Sequence[TalliedSide],
    problems: Sequence[str],
    varied: Sequence[VariedField],
    left_out: LeftOutProblems,
    *,
    provisional: bool,
    max_drop: float | None,
    unmatched: Mapping[str, Attempts],
    by: Slices,
    looks: Looks | None = None,
) -> Comparison:
    """Test and rank the sides. `unmatched` holds the baseline's attempts at the problems that are left out.

    With `looks`, each side and each pair has a sample of its own, `problems` are those that all sides ran, and `by`
    divides all that were planned.
    """
    tallies = [one.tally for one in tallied]
    _share_groups([{**tally.problems, **(unmatched if n == 1 else {})} for n, tally in enumerate(tallies)])
    columns, level = [_column(tally, problems, looks) for tally in tallies], Level.of_pairs(len(tallies))
    if looks:
        samples = [looks.sample(n) for n in range(len(tallies))]
        sides = tuple(_side(n, one, _column(one.tally, samples[n], looks), samples[n]) for n, one in enumerate(tallied))
        pairs, level = tuple(_pairs_at_looks(tallies, looks)), looks.level(looks.ends.index(len(problems)), level.tests)
    else:
        sides = tuple(_side(n, one, columns[n], problems) for n, one in enumerate(tallied))
        pairs = ranking.pairs(columns)
    rates = [fmean(side.bounds or ()) if side.pass_rate is None else side.pass_rate for side in sides]
    places, first = ranking.ranking(rates, pairs, chained=bool(looks)), pairs[0]
    lowest, highest = columns[0].observed.minus(columns[1].observed)
    # The gap that is certain, which is 0 where unscored units leave open who leads.
    gaps = dict(zip(problems, (lowest.clip(min=0) + highest.clip(max=0)).tolist(), strict=True))
    widest = sorted(gaps, key=lambda problem: -round(abs(gaps[problem]), 12))
    gate = None if max_drop is None else _gate(first, columns[0], columns[1], [*unmatched.values()], max_drop, level)
    if gate and gate.status != "passed" and looks and looks.rule.open.any():
        gate = verdicts.gate_undecided(gate.max_drop)
    commands = dict.fromkeys(command for one in tallied for command in one.to_finish)
    # An arm that was dropped does not know that its experiment needs a new cap.
    to_finish = [one for one in commands if not any(other.startswith(f"{one} --") for other in commands)]
    unknown = unknown_fields([one.key for one in tallied])
    results = [one.results for one in tallied]
    by_rate = sorted(range(len(sides)), key=lambda n: -rates[n])
    a, b = (by_rate[0], by_rate[-1]) if len(sides) > 2 else (0, 1)
    return Comparison(
        cautions=(
            *([_STOPPED_ARM] if not looks and any(one.stopped_early for side in results for one in side) else []),
            *verdicts.cautions(sides, results, varied, unknown, provisional=provisional),
            *verdicts.of_unscored(sides, pairs, gate, to_finish),
        ),
        summary=verdicts.summary(places, pairs, sides, results if provisional else None),
        difference=first.difference,
        bounds=first.bounds,
        interval=first.interval,
        p_value=first.p_value,
        verdict=first.verdict,
        weighted=first.weighted,
        depends_on_redrawn=any(pair.depends_on_redrawn for pair in pairs),
        depends_on_unscored=any(pair.depends_on_unscored for pair in pairs),
        detectable_difference=ranking.detectable(columns),
        method=verdicts.method(columns[0].groups, len(pairs)),
        gate=gate,
        benchmark=results[0][0].benchmark,
        provisional=provisional,
        scripted=any(side.scripted for side in sides),
        budget_mismatch=any(field.factor == "budgets" for field in varied),
        unknown=unknown,
        varied=tuple(varied),
        notes=tuple(verdicts.notes(sides, results, pairs, len(problems), [tally.undecided for tally in tallies])),
        sides=sides,
        ranking=places,
        pairs=pairs,
        won=tuple(problem for problem in widest if gaps[problem] > 0),
        lost=tuple(problem for problem in widest if gaps[problem] < 0),
        left_out=left_out,
        gap=gap_between((letter(a), letter(b)), (tallies[a], tallies[b]), problems),
        checks=tuple(_checks(tallies, len(problems))),
        problems=tuple(_problem(name, [tally.problems[name] for tally in tallies]) for name in problems),
        by=_slices(tallies, by, set(problems), level, looks),
    )


def _share_groups(sides: Sequence[Mapping[str, Attempts]]) -> None:
    groups = joined_across([{name: attempts.group for name, attempts in side.items()} for side in sides])
    for side in sides:
        for name, attempts in side.items():
            attempts.group = groups[name]


def _column(tally: Tally, problems: Sequence[str], looks: Looks | None = None) -> SideOutcomes:
    typical = looks.typical_size if looks else 1
    column = SideOutcomes([tally.problems[name] for name in problems], undecided=tally.undecided, typical=typical)
    counts = {name: tally.problems[name].count for name in problems}
    column.metrics = {name: tally.metrics.means(name, counts) for name in tally.metrics.names}
    return column


def _pairs_at_looks(tallies: Sequence[Tally], looks: Looks) -> Iterator[Pair]:
    for a, b in combinations(range(len(tallies)), 2):
        ours, theirs = (_column(tallies[side], looks.sample(a, b), looks) for side in (a, b))
        level = looks.level(looks.last_look(a, b), math.comb(len(tallies), 2))
        yield corrected(ranking.pair(letter(a), ours, letter(b), theirs, level), looks, a, b)


def _slices(
    tallies: Sequence[Tally], by: Slices, used: set[str], level: Level, looks: Looks | None
) -> dict[str, dict[str, ComparedSlice]]:
    """Compare within each value that the problems used have. A sample of one allows for that value's own groups."""
    level = level.among(sum(not used.isdisjoint(planned) for values in by.values() for planned in values.values()))
    return {
        column: {
            value: _slice(tallies, some, level, looks.typical_size_of(planned) if looks else 1)
            for value, planned in values.items()
            if (some := [name for name in planned if name in used])
        }
        for column, values in by.items()
    }


def _slice(tallies: Sequence[Tally], problems: Sequence[str], level: Level, typical: float) -> ComparedSlice:
    columns = [SideOutcomes([tally.problems[name] for name in problems], typical=typical) for tally in tallies]
    rates = [_rates(column) for column in columns]
    return ComparedSlice(
        problems=len(problems),
        pass_rates=tuple(low if low == high else None for (low, high), _ in rates),
        intervals=tuple(interval for _, interval in rates),
        pairs=tuple(
            SliceGap(**dict(ranking.difference(a, b, level)), a=letter(i), b=letter(j))
            for (i, a), (j, b) in combinations(enumerate(columns), 2)
        ),
    )


def _rates(column: SideOutcomes) -> tuple[tuple[float, float], tuple[float, float]]:
    """Return the bounds of a side's pass rate, and its interval."""
    counts = column.observed.attempts
    k = int(counts.max())
    low, high = (math.fsum(passes * k / counts) / (len(counts) * k) for passes in column.observed[:2])
    fewest, most = ((passes * k / counts).tolist() for passes in column.either_way[:2])
    return (low, high), interval_either_way(fewest, most, k, column.groups)[0]


def _problem(name: str, sides: Sequence[Attempts]) -> ProblemRates:
    passes, attempts, unscored = zip(*((side.passes, side.count, side.unscored) for side in sides), strict=True)
    return ProblemRates(id=name, passes=passes, attempts=attempts, unscored=unscored if any(unscored) else ())


def _gate(
    pair: Pair, a: SideOutcomes, b: SideOutcomes, unmatched: Sequence[Attempts], max_drop: float, level: Level
) -> Gate:
    """Decide `--max-drop`. The gate must also hold if the candidate fails every problem that is left out."""
    gate, trials = verdicts.gate(pair, max_drop), [(a, b)]
    if unmatched:
        misses = [Attempts(group=attempts.group, scores=[0.0] * attempts.count) for attempts in unmatched]
        trials.append((SideOutcomes([*a.problems, *misses]), SideOutcomes([*b.problems, *unmatched])))
        if gate.status == "passed":
            gate = verdicts.gate_with_left_out(ranking.difference(*trials[1]), len(unmatched), max_drop)
    if gate.status == "passed":
        return gate
    partial, redrawn = any(side.partial for side in trials[-1]), any(side.redrawn for side in trials[-1])
    if partial and all(verdicts.rules_out(ranking.at_best(*sides, level), max_drop) for sides in trials):
        return verdicts.gate_undecided(max_drop)
    if redrawn and all(verdicts.rules_out(ranking.tested(x.observed, y.observed, level), max_drop) for x, y in trials):
        return verdicts.gate_lost_to_redrawn(gate)
    return gate


def _side(side: int, tallied: TalliedSide, column: SideOutcomes, problems: Sequence[str]) -> Side:
    tally, ((low, high), interval) = tallied.tally, _rates(column)
    attempts = {name: tally.problems[name].count for name in problems}
    weighted = None if tally.undecided or tally.unscored else 100 * fmean(column.scores)
    return Side(
        letter=letter(side),
        name=tallied.name,
        runs=tuple(tallied.folders),
        scripted=any(result.scripted for result in tallied.results),
        units=tally.units,
        passed=tally.passed,
        redrawn=tally.redrawn,
        unscored=tally.unscored,
        endings=dict(tally.endings),
        attempts=(min(attempts.values()), max(attempts.values())),
        pass_rate=None if tally.unscored else low,
        bounds=(low, high) if tally.unscored else None,
        interval=interval,
        weighted_score_pct=weighted,
        metrics={} if tally.unscored else tally.metrics.metrics(attempts, column.groups),
        usage=tally.usage(),
        key=tallied.key,
        **tallied.sections.side_fields(weighted),
    )


def _checks(tallies: Sequence[Tally], problems: int) -> Iterator[CheckRates]:
    each = {(problem, check) for tally in tallies for problem, check, _ in tally.checks}
    common = common_checks((check for _, check in each), problems)
    found: defaultdict[tuple[str | None, str], list[Counter[Status | None]]]
    found = defaultdict(lambda: [Counter() for _ in tallies])
    for side, tally in enumerate(tallies):
        for (problem, check, status), count in tally.checks.items():
            found[None if check in common else problem, check][side][status] += count
    judged = {(None if check in common else problem, check) for tally in tallies for problem, check in tally.judged}
    for (own, check), statuses in found.items():
        decided = [sum(count for status, count in side.items() if status and status.decided) for side in statuses]
        sides = [(side[Status.PASS], n, side[None]) for side, n in zip(statuses, decided, strict=True)]
        bounds = [(passes / (n + rest), (passes + rest) / (n + rest)) if rest else None for passes, n, rest in sides]
        yield CheckRates(
            id=check,
            problem=own,
            judged=(own, check) in judged,
            pass_rates=tuple(passes / n if n and not rest else None for passes, n, rest in sides),
            bounds=tuple(bounds) if any(bounds) else (),
            undecided=tuple(side.total() - n for side, n in zip(statuses, decided, strict=True)),
        )
