"""Planned runs, step by step: by id where they share a plan, and else by a model's matching of their plans."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from evenhand.records.errors import InputError
from evenhand.records.steps import ProblemSteps, StepComparison, StepGap, StepRow, StepScore, StepSummary
from evenhand.statistics.significance import corrected, permutation_p
from evenhand.steps import matchings
from evenhand.steps.matchings import Matching
from evenhand.steps.means import StepGroup, StepTotals, UnitsByPlan, means, summary

Piece = Mapping[str, Collection[str]]
"""One piece of work: for each plan that has it, by hash, the steps that do it."""


def compare_steps(
    sides: Sequence[StepTotals],
    folders: Sequence[Sequence[str]],
    problems: Sequence[str],
    unsure: Collection[str],
    experiment: Path | None,
) -> StepComparison | None:
    """Compare the sides step by step, with the latest matching in their folders if their plans differ."""
    named = [str(experiment)] if experiment else [",".join(side) for side in folders]
    how = f"To compare their steps, have a model match them: evenhand match {shlex.join(named)} --model PROVIDER/ID"
    matching = None
    if differing := plans_to_match(sides, problems):
        try:
            matching = matchings.find((Path(folder) for side in folders for folder in side), differing)
        except InputError as error:
            # The verdict does not rest on a matching, so a damaged one takes only the steps away.
            how = str(error)
    return step_by_step(sides, problems, matching, how, unsure)


def plans_to_match(sides: Sequence[StepTotals], problems: Sequence[str]) -> dict[str, set[str]]:
    """Return the hashes of the plans for each problem that has several."""
    found = {problem: {plan for side in followed for plan in side} for problem, followed in _planned(sides, problems)}
    return {problem: plans for problem, plans in found.items() if len(plans) > 1}


def step_by_step(
    sides: Sequence[StepTotals],
    problems: Sequence[str],
    matching: Matching | None,
    how_to_match: str,
    unsure: Collection[str] = (),
) -> StepComparison | None:
    """Line the sides' steps up, and test each gap. Returns None unless two sides followed a plan at one problem.

    The `unsure` problems have a redrawn or an unscored unit, whose steps could be any, so their gaps are not tested.
    """
    found = [_problem(name, each, matching, sure=name not in unsure) for name, each in _planned(sides, problems)]
    if not found:
        return None
    tests = sum(row.gap is not None for problem in found for row in problem.rows)
    ways = {problem.matched_by for problem in found}
    return StepComparison(
        problems=tuple(p.model_copy(update={"rows": tuple(_judged(row, tests) for row in p.rows)}) for p in found),
        matching=matching.label if matching and "model" in ways else None,
        how_to_match=how_to_match if None in ways else None,
    )


def _planned(sides: Sequence[StepTotals], problems: Sequence[str]) -> Iterator[tuple[str, list[UnitsByPlan]]]:
    for problem in problems:
        followed = [side.problems.get(problem, {}) for side in sides]
        if sum(map(bool, followed)) > 1:
            yield problem, followed


def _problem(problem: str, sides: Sequence[UnitsByPlan], matching: Matching | None, *, sure: bool) -> ProblemSteps:
    plans = {plan: units[0].steps for side in sides for plan, units in side.items()}
    pieces: Sequence[Piece]
    if len(plans) == 1:
        pieces = [{plan: [step.id]} for plan, steps in plans.items() for step in steps]
    elif matching:
        pieces = matching.problems[problem].rows(plans)
    else:
        return ProblemSteps(problem=problem, matched_by=None, rows=(), unmatched=())
    # Two attempts of one side may share a piece that no other side has.
    pieces = [piece for piece in pieces if sum(not side.keys().isdisjoint(piece) for side in sides) > 1]
    return ProblemSteps(
        problem=problem,
        matched_by="id" if len(plans) == 1 else "model",
        rows=tuple(_row([_attempts(side, piece) for side in sides], sure=sure) for piece in pieces),
        unmatched=tuple(_unmatched(side, pieces) for side in sides),
    )


def _attempts(side: UnitsByPlan, piece: Piece) -> list[StepGroup]:
    return [[s for s in unit.steps if s.id in piece[plan]] for plan in side if plan in piece for unit in side[plan]]


def _unmatched(side: UnitsByPlan, pieces: Sequence[Piece]) -> tuple[StepSummary, ...]:
    left: defaultdict[tuple[str, str], list[StepScore]] = defaultdict(list)
    for plan, units in side.items():
        placed = {step for piece in pieces for step in piece.get(plan, ())}
        for step in (step for unit in units for step in unit.steps if step.id not in placed):
            left[step.id, step.goal].append(step)
    return tuple(map(summary, left.values()))


def _row(sides: Sequence[Sequence[StepGroup]], *, sure: bool) -> StepRow:
    gap = None
    if sure and len(sides) == 2 and not any(step.fault for side in sides for attempt in side for step in attempt):
        # A repair is left out: only a side that broke something has the chance of one.
        a, b = ([sum(s.gained_pct - s.broke_pct for s in attempt) / 100 for attempt in side] for side in sides)
        difference = round(fmean(a) - fmean(b), 12) + 0.0
        gap = StepGap(difference=difference, p_value=permutation_p(a, b) if difference else 1, verdict="cannot_tell")
    return StepRow(
        steps=tuple(tuple(dict.fromkeys(step.id for attempt in side for step in attempt)) for side in sides),
        sides=tuple(means(side) if side else None for side in sides),
        gap=gap,
    )


def _judged(row: StepRow, tests: int) -> StepRow:
    if row.gap is None:
        return row
    p_value, verdict = corrected(row.gap.difference, row.gap.p_value, tests)
    gap = StepGap(difference=row.gap.difference, p_value=p_value, verdict=verdict)
    return row.model_copy(update={"gap": gap})
