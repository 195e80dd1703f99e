"""What a comparison says, in sentences."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from evenhand.comparison.key_fields import flag_or_name, unknown_in_words
from evenhand.comparison.keys import LISTED, written
from evenhand.records.comparison import Difference, Gate, Pair, RankedSide, Side
from evenhand.records.result import Result
from evenhand.records.varied import VariedField
from evenhand.records.words import counted, percent, points, some
from evenhand.results.derive import ENOUGH_ATTEMPTS, TOO_FEW
from evenhand.statistics.groups import Groups

FAILED_AUDIT = "This benchmark failed its audit, so its grader may pass wrong work or fail right work."

PROVISIONAL, SCRIPTED_SIDES = "Provisional:", "come from a scripted model"
"""The words by which a report knows these two sentences."""


def interval(found: Difference) -> str:
    """Write the interval of a difference, in points."""
    return " to ".join(map(points, found.interval))


def gap(found: Difference) -> str:
    """Write a difference, or its bounds, in points."""
    return " to ".join(map(points, found.bounds or ())) if found.difference is None else points(found.difference)


def rate(side: Side) -> str:
    """Write a side's pass rate, or its bounds."""
    return " to ".join(map(percent, side.bounds or ())) if side.pass_rate is None else percent(side.pass_rate)


def summary(
    places: Sequence[RankedSide],
    pairs: Sequence[Pair],
    sides: Sequence[Side],
    results: Sequence[Sequence[Result]] | None,
) -> str:
    """Write the verdict. A provisional comparison passes its `results`, and gives counts in place of rates."""
    if results is None:
        return of_pair(pairs[0], sides) if len(sides) == 2 else of_ranking(places, pairs, sides)
    used, planned = sum(side.units for side in sides), sum(one.planned for runs in results for one in runs)
    said = of_pair(pairs[0], sides, _count) if len(sides) == 2 else of_ranking(places, pairs, sides)
    return f"On only {used:,} of the {planned:,} units planned: {said.replace('Cannot', 'cannot', 1)}"


def _count(side: Side) -> str:
    return f"{side.passed:,}"


def of_pair(pair: Pair, sides: Sequence[Side], rate: Callable[[Side], str] = rate) -> str:
    a, b = sides
    attempts = "attempts" if rate is not _count else "those attempts"
    if pair.verdict != "cannot_tell":
        better, worse = (a, b) if pair.verdict == "a_better" else (b, a)
        rates = f"it passes {rate(better)} of {attempts} against {rate(worse)}"
        return f"{_called(better)} is better than {_called(worse)}: {rates}."
    why = f"they pass {rate(a)} and {rate(b)} of {attempts}, "
    if empty := _without_results(sides):
        why = empty
    elif pair.depends_on_unscored:
        why += "and the unscored units could change the verdict"
    elif pair.difference == 0:
        why = f"both pass {rate(a)} of {attempts}, which does not show that they are equal"
    else:
        why += f"a gap that {_chance([pair])} could explain"
    return f"Cannot tell whether {_called(a)} or {_called(b)} is better: {why}."


def _without_results(sides: Sequence[Side]) -> str:
    empty = [side.letter for side in sides if side.unscored == side.units]
    return f"no unit of {' or '.join(empty)} is scored" if empty else ""


def _chance(pairs: Sequence[Pair]) -> str:
    redrawn = ["the redrawn units"] if any(pair.depends_on_redrawn for pair in pairs) else []
    return _and(
        ["chance", *redrawn, *(["the unscored units"] if any(pair.depends_on_unscored for pair in pairs) else [])]
    )


def of_ranking(places: Sequence[RankedSide], pairs: Sequence[Pair], sides: Sequence[Side]) -> str:
    called = {side.letter: _called(side) for side in sides}
    first, last = ([place for place in places if (place.rank == 1) is wanted] for wanted in (True, False))
    if not last:
        why = f"{_chance(pairs)} could explain every gap"
        if sum(side.unscored < side.units for side in sides) < 2:
            why = _without_results(sides)
        return f"Cannot tell any of the {len(sides)} sides from another: {why}."
    if len(first) > 1:
        return f"{_and([called[place.side] for place in first])} tie for first place: none is shown to be beaten."
    if first[0].tied_with:
        return f"{called[first[0].side]} alone is unbeaten, but cannot be told from {_and(first[0].tied_with)}."
    return f"{called[first[0].side]} is better than each of the other {len(last)} sides."


def of_unscored(
    sides: Sequence[Side], pairs: Sequence[Pair], gate: Gate | None, to_finish: Sequence[str]
) -> Iterator[str]:
    partial = [f"{side.unscored:,} of {side.letter}'s {counted(side.units, 'unit')}" for side in sides if side.unscored]
    what, one = "verdict" if len(sides) == 2 else "ranking", sum(side.unscored for side in sides) == 1
    unsettled = [f"the {what}"] if any(pair.depends_on_unscored for pair in pairs) else []
    if partial:
        holds = f" The {what} holds whichever way {'it falls' if one else 'they fall'}." if not unsettled else ""
        yield f"Partial: {_and(partial)} {'is' if one else 'are'} unscored.{holds}"
    unsettled += ["the gate"] if gate and gate.status == "undecided" else []
    if unsettled and to_finish:
        yield f"Finishing may settle {_and(unsettled)}: {'; '.join(to_finish)}"


def rules_out(found: Difference, max_drop: float) -> bool:
    return 100 * found.interval[0] >= -max_drop


def gate(pair: Difference, max_drop: float) -> Gate:
    high, limit = 100 * pair.interval[1], _drop(max_drop)
    worst = f"A may be up to {points(-pair.interval[0], '')} points below B"
    if rules_out(pair, max_drop):
        return Gate(max_drop=max_drop, status="passed", summary=f"Gate passed: the interval rules out {limit}.")
    if pair.verdict == "b_better":
        size = f"the interval shows {limit}" if high < -max_drop else f"{limit} is not ruled out ({worst})"
        return Gate(max_drop=max_drop, status="worse", summary=f"Gate failed: A is worse than B, and {size}.")
    return Gate(
        max_drop=max_drop,
        status="too_little_evidence",
        summary=f"Gate failed: too little evidence to rule out {limit}. A is not shown to be worse, but "
        f"{worst.replace('A may', 'it may')}. A larger sample would narrow the interval.",
    )


def gate_with_left_out(worst: Difference, left_out: int, max_drop: float) -> Gate:
    """Judge a gate that the common problems pass. In `worst`, the candidate fails the baseline's other problems."""
    found, those = gate(worst, max_drop), f"the baseline's {counted(left_out, 'problem')} left out"
    if found.status == "passed":
        return found.model_copy(update={"summary": f"{found.summary[:-1]}, even if A fails {those}."})
    return Gate(
        max_drop=max_drop,
        status="too_little_evidence",
        summary=f"Gate failed: {those} could hide a drop of more than {max_drop:g} points. If A fails those, it may be "
        f"up to {points(-worst.interval[0], '')} points below B. Run both sides on the same problems.",
    )


def gate_undecided(max_drop: float) -> Gate:
    summary = f"Gate undecided: whether {_drop(max_drop)} is ruled out depends on the unscored units."
    return Gate(max_drop=max_drop, status="undecided", summary=summary)


def gate_lost_to_redrawn(failed: Gate) -> Gate:
    why = "It would pass with the redrawn units as they fell, but those had a second chance."
    return failed.model_copy(update={"summary": f"{failed.summary} {why}"})


def _drop(max_drop: float) -> str:
    return f"a drop of more than {max_drop:g} point{'s' if max_drop != 1 else ''}"


def method(groups: Groups, pairs: int) -> str:
    tests = "t test, paired by problem"
    if groups.shared:
        tests = f"t test, paired over {groups.count:,} groups of problems"
    elif groups.single:
        tests += ", within one group"
    elif groups.count == 1:
        tests = "Fisher's exact test on the attempts at one problem, and a permutation test on their weighted scores"
    return tests + (f"; Bonferroni's correction for {pairs:,} pairs" if pairs > 1 else "")


def cautions(
    sides: Sequence[Side],
    results: Sequence[Sequence[Result]],
    varied: Sequence[VariedField],
    unknown: Sequence[str],
    *,
    provisional: bool,
) -> Iterator[str]:
    if provisional:
        planned = sum(result.planned for runs in results for result in runs)
        used = sum(side.units for side in sides)
        yield f"{PROVISIONAL} this rests on {used:,} of the {planned:,} units planned, and the rest may change it."
    if budgets := [field for field in varied if field.factor == "budgets"]:
        each = (
            f"{flag_or_name(field.field)} is "
            + ", ".join(f"{written(value)} for {side.letter}" for value, side in zip(field.values, sides, strict=True))
            for field in budgets
        )
        yield f"Budget mismatch: {'; '.join(each)}. A difference may come from the budget alone."
    if unknown:
        imports = [side.letter for side in sides if side.key.unknown]
        paired = " Problems are paired by their ids alone." if "benchmark" in unknown else ""
        yield (
            f"Imported results ({', '.join(imports)}): these are unknown, and may differ between the sides: "
            f"{unknown_in_words(unknown)}.{paired}"
        )
    yield from _of_protocols(sides, results)


def _of_protocols(sides: Sequence[Side], results: Sequence[Sequence[Result]]) -> Iterator[str]:
    """Say where one agent called one model over different protocols. Between agents or models, that is part of them."""
    used: defaultdict[tuple[str, str | None], dict[tuple[str, str], None]] = defaultdict(dict)
    for side, runs in zip(sides, results, strict=True):
        for run in (run for run in runs if run.protocols):
            used[run.agent, run.model][_and(run.protocols), side.letter] = None
    for (_, model), seen in used.items():
        if len({protocols for protocols, _ in seen}) > 1:
            each = ", ".join(f"{protocols} for {side}" for protocols, side in seen)
            yield (
                f"{model} was called over different protocols: {each}. A difference may come from that alone, since "
                "they differ in their defaults and in how much of a model's reasoning they carry between turns."
            )


def notes(
    sides: Sequence[Side],
    results: Sequence[Sequence[Result]],
    pairs: Sequence[Pair],
    problems: int,
    undecided: Sequence[bool],
) -> Iterator[str]:
    if scripted := [side.letter for side in sides if side.scripted]:
        yield f"The results of {_and(scripted)} {SCRIPTED_SIDES}, and say nothing about any real one."
    folders = [Path(run).resolve() for side in sides for run in side.runs]
    if len(set(folders)) < len(folders):
        yield "A run is on more than one side, where it can only agree with itself."
    if redrawn := sum(side.redrawn for side in sides):
        yield (
            f"{counted(redrawn, 'redrawn unit')} had a second chance. The intervals, p-values and verdicts hold "
            "whichever way such units fall."
        )
    if depending := [f"{pair.a} - {pair.b}" for pair in pairs if pair.depends_on_redrawn]:
        which = f" on {some(depending, LISTED)}" if len(pairs) > 1 else ""
        yield f"The verdict{which} depends on redrawn units: some of their outcomes would name a winner."
    if few := [side for side in sides if side.attempts[0] < ENOUGH_ATTEMPTS and not side.key.agent.control]:
        ks = {side.attempts[0]: [s.letter for s in few if s.attempts[0] == side.attempts[0]] for side in few}
        yield (
            f"{TOO_FEW} ({'; '.join(f'k = {k} for {_and(letters)}' for k, letters in ks.items())}) to tell a "
            f"steady agent from a lucky one: it takes {ENOUGH_ATTEMPTS} or more."
        )
    if problems == 1:
        yield "With one problem, the attempts are compared, and the verdict holds for that problem alone."
    scores = [pair.weighted for pair in pairs if pair.weighted and pair.weighted.verdict != "cannot_tell"]
    if any(score.interval[0] < 0 < score.interval[1] for score in scores):
        yield (
            "The permutation test finds one side's weighted scores higher, yet their interval holds 0: "
            "it also allows for rare attempts far from any that were seen."
        )
    if withheld := [side.letter for side, some_are in zip(sides, undecided, strict=True) if some_are]:
        yield f"The weighted score of {_and(withheld)} is withheld, as some checks could not be carried out."
    every = [result for runs in results for result in runs]
    if judged := [result.judged for result in every if result.judged]:
        judges = list(dict.fromkeys(judge for one in judged for judge in one.judges))
        yield f"The checks marked judged are a model's opinion{f', by {_and(judges)}' if judges else ''}."
    planned = [side.letter for side, runs in zip(sides, results, strict=True) if any(run.plans for run in runs)]
    if len(planned) == 1:
        yield f"Only {planned[0]} followed a plan, so steps are not compared. `evenhand show` has its steps."
    if any(result.audit == "failed" for result in every):
        yield FAILED_AUDIT


def _called(side: Side) -> str:
    return f"{side.letter} ({side.name})"


def _and(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
