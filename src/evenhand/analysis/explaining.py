"""`explain`: a run's misses by reason and, across runs, what makes up the gap between them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Literal

from evenhand.analysis.suspects import SharedAnswers, SuspectPass, SuspectProblem, flags_of
from evenhand.analysis.transcripts import OpenRun, opened, work_passages
from evenhand.comparison.compare import common_problems
from evenhand.comparison.gaps import gap_between
from evenhand.comparison.key_fields import factor_name
from evenhand.comparison.keys import require_comparable
from evenhand.comparison.sides import Given, StoredRun, find_sides, lineage_of, names
from evenhand.comparison.tally import Tally
from evenhand.records.base import Record
from evenhand.records.errors import KeyMismatchError
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.reasons import Gap, Reason
from evenhand.records.unit import UnitResult
from evenhand.records.words import SCRIPTED, counted, letter
from evenhand.results.reasons import missed_checks
from evenhand.store.manifest import RunManifest

EXAMPLES, DETAILS, SHORT = 3, 10, 300
HOLDS_ANSWER = "the reply holds the expected answer"
_OF_CHECKS = (Reason.FAILED_TESTS, Reason.FAILED_CHECKS, Reason.WRONG_ANSWER, Reason.UNMATCHED_ANSWER)
MAY_BE_RIGHT = "An unmatched_answer may be right. Read it and override its verdict, or regrade with --judge-model."


class Example(Record):
    run: str
    unit: str
    detail: str
    reply: str
    """The end of what the agent last said or did."""


class ReasonGroup(Record):
    """The misses that have one reason."""

    reason: Reason
    meaning: str
    count: int
    units: tuple[str, ...]
    """Of several runs, each begins with its run's name and a slash."""
    details: dict[str, int]
    """The tests that failed most often, or the budgets that ran out, with the units of each."""
    examples: tuple[Example, ...]


class ExplainedSide(Record):
    letter: str
    name: str
    runs: tuple[str, ...]
    units: int
    misses: int
    unscored: int
    corrected: int
    reasons: tuple[ReasonGroup, ...]
    """The most common first."""
    suspect_passes: tuple[SuspectPass, ...]


class Explanation(Record):
    format: Literal[1] = 1
    benchmark: str
    reasons: tuple[ReasonGroup, ...]
    """Of the first run's misses. For an experiment's folder, of all its arms'."""
    sides: tuple[ExplainedSide, ...]
    gap: Gap | None
    """On the problems that are the same on all sides. With more than two, between the best and the worst."""
    suspect_problems: tuple[SuspectProblem, ...]
    cautions: tuple[str, ...]


class _Misses:
    """Collects the misses that have one reason."""

    def __init__(self) -> None:
        self.units: list[str] = []
        self.details: Counter[str] = Counter()
        self.examples: dict[str, Example] = {}

    def add(self, run: OpenRun, unit: UnitResult, name: str) -> None:
        self.units.append(name)
        self.details.update(_details(unit))
        if len(self.examples) < EXAMPLES and unit.problem not in self.examples:
            last = run.last_try(unit.id)
            said = (
                [one.text for one in work_passages(last) if one.kind in ("reply", "agent", "tool call")] if last else []
            )
            reply = said[-1].strip() if said else ""
            self.examples[unit.problem] = Example(
                run=str(run.folder),
                unit=unit.id,
                detail=unit.detail if len(unit.detail) <= SHORT else f"{unit.detail[:SHORT]}…",
                reply=reply if len(reply) <= SHORT else f"…{reply[-SHORT:]}",
            )


class _Groups:
    def __init__(self) -> None:
        self._by_reason: dict[Reason, _Misses] = {}

    def add(self, run: OpenRun, unit: UnitResult, *, named: bool) -> None:
        if unit.reason and unit.outcome.scored:
            if unit.reason not in self._by_reason:
                self._by_reason[unit.reason] = _Misses()
            self._by_reason[unit.reason].add(run, unit, f"{run.folder.name}/{unit.id}" if named else unit.id)

    def groups(self) -> tuple[ReasonGroup, ...]:
        return tuple(
            ReasonGroup(
                reason=reason,
                meaning=reason.meaning,
                count=len(misses.units),
                units=tuple(misses.units),
                details=dict(misses.details.most_common(DETAILS)),
                examples=tuple(misses.examples.values()),
            )
            for reason, misses in sorted(self._by_reason.items(), key=lambda pair: -len(pair[1].units))
        )


def explain(run: Given, *others: Given) -> Explanation:
    """Group a run's misses by reason, and flag its suspect passes. No model is called.

    With more runs, or an experiment's folder, also split the gap by reason and flag suspect problems. The sides are
    given as to `compare`, but their comparison keys may differ, since this names no winner.
    """
    sides, experiment = find_sides([run, *others], least=1)
    of_all, shared, tallies, explained = _Groups(), SharedAnswers(), [Tally() for _ in sides], []
    for number, (name, side) in enumerate(zip(names(sides), sides, strict=True)):
        groups, outcomes, suspects, corrected = _Groups(), Counter[Outcome](), [], 0
        for source, unit in _units(side):
            if unit.outcome is Outcome.NOT_RUN and _stopped_early(source.manifest):
                continue
            outcomes[unit.outcome] += 1
            corrected += bool(unit.correction)
            groups.add(source, unit, named=len(side) > 1)
            if flags := flags_of(source, unit):
                suspects.append(SuspectPass(run=str(source.folder), unit=unit.id, flags=flags))
            if experiment:
                of_all.add(source, unit, named=True)
            if len(sides) > 1:
                tallies[number].add(unit)
                shared.add(number, unit)
        explained.append(
            ExplainedSide(
                letter=letter(number),
                name=name,
                runs=tuple(str(one.folder) for one in side),
                units=outcomes.total(),
                misses=outcomes[Outcome.FAILED] + outcomes[Outcome.AGENT_ERROR],
                unscored=sum(count for outcome, count in outcomes.items() if not outcome.scored),
                corrected=corrected,
                reasons=groups.groups(),
                suspect_passes=tuple(suspects),
            )
        )
    problems = [one for one in shared_problems(sides) if _is_begun(one, tallies)]
    found = tuple(shared.suspects(problems, len(sides)))
    return Explanation(
        benchmark=sides[0][0].manifest.benchmark,
        reasons=of_all.groups() if experiment else explained[0].reasons,
        sides=tuple(explained),
        gap=_gap(tallies, problems) if problems else None,
        suspect_problems=found if found and _are_distinct(sides) else (),
        cautions=tuple(_cautions(sides, explained, problems, experiment)),
    )


def shared_problems(sides: Sequence[Sequence[StoredRun]]) -> list[str]:
    """Return the problems that are the same in all these runs, and refuse runs that have none."""
    if not (problems := common_problems([run for side in sides for run in side])[0]):
        raise KeyMismatchError("No problem is the same in all of these runs. Give one of them at a time.")
    return problems


def _is_begun(problem: str, tallies: Sequence[Tally]) -> bool:
    """Whether every side has the problem, and some side a result."""
    attempts = [tally.problems[problem] for tally in tallies if problem in tally.problems]
    return len(attempts) == len(tallies) and any(one.unscored < one.count for one in attempts)


def _stopped_early(manifest: RunManifest) -> bool:
    return bool(manifest.stop and manifest.stop.cause is Cause.STOPPED_EARLY)


def _units(side: Sequence[StoredRun]) -> Iterator[tuple[OpenRun, UnitResult]]:
    for stored in side:
        with opened(stored.folder, checked=True) as run:
            yield from ((run, unit) for unit in run.units())


def _details(unit: UnitResult) -> Iterator[str]:
    if unit.cause:
        yield unit.cause
    elif unit.reason in _OF_CHECKS:
        missed = missed_checks(unit.checks)
        yield from (check.id for check in missed if len(unit.checks) > 1)
        yield from [HOLDS_ANSWER] if any(check.miss == "holds_answer" for check in missed) else []


def _gap(tallies: Sequence[Tally], problems: Sequence[str]) -> Gap:
    def passes(side: int) -> float:
        return sum(one.passes / one.count for one in map(tallies[side].problems.__getitem__, problems))

    best, *_, worst = sorted(range(len(tallies)), key=passes, reverse=True) if len(tallies) > 2 else (0, 1)
    return gap_between((letter(best), letter(worst)), (tallies[best], tallies[worst]), problems)


def _are_distinct(sides: Sequence[Sequence[StoredRun]]) -> bool:
    """Whether two of the sides hold different attempts. A run agrees with its own copy or regrade."""
    return any(not a.overlaps(b) for a, b in combinations([lineage_of(side[0].folder) for side in sides], 2))


def _cautions(
    sides: Sequence[Sequence[StoredRun]],
    explained: Sequence[ExplainedSide],
    problems: Sequence[str],
    experiment: Path | None,
) -> Iterator[str]:
    runs = [run for side in sides for run in side]
    yield from origin_cautions(sides)
    for side, stored in zip(explained, sides, strict=True):
        who = side.letter if len(sides) > 1 else "The run"
        if any(_stopped_early(run.manifest) for run in stored):
            yield f"{who} was stopped early, so its {counted(side.units, 'unit')} are a sample."
        if side.unscored:
            yield f"{who} has {counted(side.unscored, 'unscored unit')}, which may yet pass or miss."
        if side.corrected:
            yield f"{who} has {counted(side.corrected, 'corrected verdict')}, counted here as corrected."
    if any(group.reason is Reason.UNMATCHED_ANSWER for side in explained for group in side.reasons):
        yield MAY_BE_RIGHT
    if problems and any(len(run.hashes) > len(problems) for run in runs):
        yield f"The gap is on the {counted(len(problems), 'problem')} that the runs share and have results for."
    if problems and not experiment:
        try:
            require_comparable([side[0].manifest.key for side in sides], common=set(problems), trust_import=True)
        except KeyMismatchError as error:
            factors = ", ".join(dict.fromkeys(factor_name(field.factor) for field in error.fields))
            yield f"These differ between the runs, and may be what made the gap: {factors}."


def origin_cautions(sides: Sequence[Sequence[StoredRun]]) -> Iterator[str]:
    """Say which sides were chosen by failure, and whether any is a scripted model's."""
    for number, side in enumerate(sides):
        if source := side[0].manifest.recipe.failed_in:
            yield (
                f"{letter(number) if sides[1:] else 'The run'} was chosen by failure: it has only the problems that "
                f"{source.name} missed, and chance alone passes some of those. It is no fair comparison."
            )
    scripted = [run.manifest.scripted for side in sides for run in side]
    if any(scripted):
        yield (
            SCRIPTED
            if all(scripted)
            else "Some of these results are a scripted model's, and say nothing of a real one."
        )
