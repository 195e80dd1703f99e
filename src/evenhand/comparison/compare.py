"""Comparing runs: find the sides, check their comparison keys, and tally their units."""

import shlex
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from os import PathLike
from pathlib import Path

from evenhand.comparison import caveats
from evenhand.comparison.build import TalliedSide, comparison
from evenhand.comparison.keys import PROTOCOL, for_comparing, named_factors, pooled, require_comparable
from evenhand.comparison.protocols import varied_protocols
from evenhand.comparison.sides import Given, StoredRun, find_sides, names
from evenhand.comparison.tally import Tally
from evenhand.options.recipe import OPTIONS, taken_by
from evenhand.options.values import as_columns
from evenhand.records.base import digest
from evenhand.records.comparison import Comparison, LeftOutProblems
from evenhand.records.errors import InputError, KeyMismatchError
from evenhand.records.outcome import Cause
from evenhand.records.result import Result
from evenhand.records.unit import UnitResult
from evenhand.records.words import letter
from evenhand.results import derive
from evenhand.results.sections import Compared, Sections, comparison_fields
from evenhand.results.slices import Slices, slices
from evenhand.stopping.looks import replay
from evenhand.stopping.summary import with_looks
from evenhand.store.evidence import ProblemHashes
from evenhand.store.experiments import experiment_of, read_layout
from evenhand.store.folder import reading

_OF_GRADING = [
    name
    for name in taken_by("regrade")
    if OPTIONS[name].option.key in ("benchmark", "oracle", "models") and name != "grader"
]
"""The options that say how a run was graded. The grader is apart, since its default has to be named too."""


def compare(
    sides: Sequence[Given] | str | PathLike[str],
    *,
    vary: Iterable[str] = (),
    allow_budget_mismatch: bool = False,
    common: bool = False,
    trust_import: bool = False,
    max_drop: float | None = None,
    only: Collection[str] | None = None,
    corrections: bool = True,
    by: str | Sequence[str] = (),
) -> Comparison:
    """Compare two sides, or rank more. A side is a run's folder or a list of them; an experiment gives its arms.

    `max_drop` is in percentage points, with the first side as the candidate and the second as the baseline. The gate
    must hold also if the candidate fails each of the baseline's problems that `common` leaves out.
    `trust_import` compares an import with a run, though it cannot be shown that they are alike.
    Every verdict holds whichever way the redrawn and the unscored units fall.
    `only` holds the ids of the units to use, which makes the result provisional.
    Without `corrections`, every verdict is the grader's.
    `by` names columns, for a comparison within each of their values. By default, those that the runs were scored by.
    Raises KeyMismatchError if the runs are not alike.
    """
    runs, experiment = find_sides(sides)
    _require_gate(max_drop, len(runs), only)
    if part := next((run for side in runs for run in side if run.manifest.only_a_part), None):
        raise KeyMismatchError(f"{part.folder} cannot be compared. {part.manifest.only_a_part}")
    vary = [vary] if isinstance(vary, str) else list(vary)
    looks, recipe = None, runs[0][0].manifest.recipe
    if experiment and only is None:
        max_drop = recipe.max_drop if max_drop is None else max_drop
        if recipe.stop_early:
            looks = replay(((run.folder, run.manifest) for (run,) in runs), corrections=corrections)
            looks = looks if looks.rule.looks else None
    if experiment:
        declared = read_layout(experiment)
        vary, allow_budget_mismatch = [*vary, *declared.vary], allow_budget_mismatch or declared.allow_budget_mismatch
    _require_one_benchmark([side[0] for side in runs])
    failed_in = caveats.require_chosen_alike([run for side in runs for run in side], gated=max_drop is not None)
    problems, left_out = common_problems([side[0] for side in runs])
    chosen, only = set(problems), None if only is None else set(only)
    samples = [set(looks.sample(side)) if looks else chosen for side in range(len(runs))]
    tallied = [_tally_side(*side, only, corrections) for side in zip(names(runs), runs, samples, strict=True)]
    keys = [one.key for one in tallied]
    try:
        varied = require_comparable(
            keys,
            vary=vary,
            allow_budget_mismatch=allow_budget_mismatch,
            common=chosen if common else None,
            trust_import=trust_import,
        )
        # Arms run together, so their protocols follow from what the experiment varies.
        allowed = bool(experiment) or PROTOCOL in named_factors(vary, keys)
        varied += varied_protocols([one.results for one in tallied], varied, allowed=allowed)
    except KeyMismatchError as error:
        legend = "; ".join(f"{letter(n)} is {','.join(one.folders)}" for n, one in enumerate(tallied))
        raise KeyMismatchError(f"{error}\n{legend}.{_how_to_regrade(runs)}", error.fields) from None
    if not problems:
        raise KeyMismatchError(
            f"No problem is the same on every side: {len(left_out.changed):,} changed, and {len(left_out.missing):,} "
            "are not on every side. In a table with no id column, a row's id is its place, which an insertion shifts."
        )
    if not common and left_out != LeftOutProblems():
        raise KeyMismatchError("The sides' problems differ. --common compares those that are the same on every side.")
    if not looks and any(one.tally.problems.keys() != tallied[0].tally.problems.keys() for one in tallied):
        raise InputError("The units chosen leave a problem with attempts on one side and none on another.")
    if not (used := [problem for problem in problems if all(problem in one.tally.problems for one in tallied)]):
        raise InputError("None of the units chosen is in these runs.")
    # Only the baseline's problems can hide a drop. One that is new in the candidate has nothing to drop from.
    hidden = {*left_out.changed, *left_out.missing} if max_drop is not None else set()
    unmatched = _tally_side("", runs[1], hidden, None, corrections).tally if hidden else Tally()
    parts = _slices([run for side in runs for run in side], as_columns(by), looks.order if looks else used)
    found = comparison(
        tallied,
        used,
        varied,
        left_out,
        provisional=only is not None or bool(looks and looks.rule.open.any()),
        max_drop=max_drop,
        unmatched=unmatched.problems,
        by=parts,
        looks=looks,
    )
    idle = {problem for side in runs for run in side for problem in run.manifest.idle_passes}.intersection(used)
    unsure = {name for one in tallied for name, attempts in one.tally.problems.items() if attempts.unsure}
    compared = Compared([one.folders for one in tallied], used, unsure, experiment)
    added = comparison_fields([one.sections for one in tallied], compared)
    found = found.model_copy(update={"idle_pass_rate": len(idle) / len(used), **added})
    if looks:
        found = with_looks(found, looks, [one.results[0] for one in tallied])
    corrected = [one.tally.corrected for one in tallied]
    corrected[1] += unmatched.corrected
    if any(corrected):
        loosened = {"allow_budget_mismatch": allow_budget_mismatch, "common": common, "trust_import": trust_import}
        as_graded = compare(sides, vary=vary, max_drop=max_drop, only=only, corrections=False, by=by, **loosened)
        found = caveats.with_corrections(found, as_graded, corrected)
    return caveats.chosen_by_failure(found, failed_in) if failed_in else found


def _slices(runs: Sequence[StoredRun], by: Sequence[str], problems: Sequence[str]) -> Slices:
    """Divide the problems by these columns. Where the runs' tags differ, those of the first run that has one count."""
    columns = by or next((run.manifest.recipe.by for run in runs if run.manifest.recipe.by), ())
    tags: dict[str, dict[str, str]] = {problem: {} for problem in problems}
    for run in runs if columns else ():
        with reading(run.folder) as evidence:
            tags |= {one.id: one.tags | tags[one.id] for one in evidence.described() if one.id in tags}
    return slices(columns, tags.items())


def _require_gate(max_drop: float | None, sides: int, only: object) -> None:
    if max_drop is None:
        return
    if not 0 <= max_drop < 100:
        raise InputError(f"--max-drop is in percentage points, from 0 to below 100, and {max_drop:g} is not.")
    if sides != 2:
        raise InputError(f"--max-drop takes two sides, the candidate and then the baseline, and this has {sides}.")
    if only is not None:
        raise InputError("--max-drop takes all units: a provisional comparison passes no gate.")


def _require_one_benchmark(runs: Sequence[StoredRun]) -> None:
    """Refuse different benchmarks early, since no option or regrade would make them comparable."""
    for (a, ours), (b, theirs) in combinations(enumerate(runs), 2):
        if ours.manifest.benchmark == theirs.manifest.benchmark:
            continue
        by_id = bool(ours.manifest.key.unknown or theirs.manifest.key.unknown)
        asked = [{name if by_id else one.instruction for name, one in run.hashes.items()} for run in (ours, theirs)]
        if asked[0].isdisjoint(asked[1]):
            raise KeyMismatchError(
                f"These are different benchmarks: {letter(a)} is of {ours.manifest.benchmark}, and {letter(b)} of "
                f"{theirs.manifest.benchmark}. No problem has the same {'id' if by_id else 'instruction'} in both."
            )


def common_problems(runs: Sequence[StoredRun]) -> tuple[list[str], LeftOutProblems]:
    """Find the problems that are the same in all runs. An import with no benchmark hash is matched by its ids.

    The log of a killed run has none, but the problems whose questions it holds can be checked against another import.
    """
    keys = for_comparing([run.manifest.key for run in runs])
    hashed = [run.hashes for run, key in zip(runs, keys, strict=True) if "benchmark" not in key.unknown]
    imports, no_question = [run.hashes for run in runs if run.manifest.key.unknown], digest("")
    same, changed, missing = [], [], []
    for problem in dict.fromkeys(problem for run in runs for problem in run.hashes):
        if any(problem not in run.hashes for run in runs):
            missing.append(problem)
            continue
        asked = [one for one in imports if one[problem].instruction != no_question]
        pairs = (*combinations(hashed, 2), *combinations(asked, 2))
        if all(_is_same(one[problem], other[problem]) for one, other in pairs):
            same.append(problem)
        else:
            changed.append(problem)
    return same, LeftOutProblems(changed=tuple(changed), missing=tuple(missing))


def _is_same(one: ProblemHashes, other: ProblemHashes) -> bool:
    """Compare two stored problems. A column that only one side's template shows counts as that side's prompt."""
    return one.hash == other.hash and all(other.shown.get(name, cell) == cell for name, cell in one.shown.items())


def _how_to_regrade(runs: Sequence[Sequence[StoredRun]]) -> str:
    """Give the commands that grade each side as the latest run was graded."""
    every = [run for side in runs for run in side]
    last = max(every, key=lambda run: (run.manifest.format, run.manifest.started))
    latest, asked, commands = last.manifest, {one.instruction for one in last.hashes.values()}, ""
    for run in (run for run in every if run.manifest.key.oracle != latest.key.oracle and not run.manifest.key.unknown):
        if asked.isdisjoint(one.instruction for one in run.hashes.values()):
            continue
        words = ["evenhand", "regrade", str(run.folder), "--out", f"{run.folder}-regraded"]
        for name in _OF_GRADING:
            if (value := getattr(latest.recipe, name)) and value != getattr(run.manifest.recipe, name):
                words += OPTIONS[name].arguments(value)
        if run.manifest.recipe.graders != latest.recipe.graders:
            for grader in latest.recipe.graders or [latest.key.grader.partition("/")[0]]:
                words += ["--grader", grader]
        commands += f"\n  {shlex.join(words)}"
    return commands and f"\nGrade again, and compare the new folder in place of the old:{commands}"


def _tally_side(
    name: str, side: Sequence[StoredRun], problems: Collection[str], only: Collection[str] | None, corrections: bool
) -> TalliedSide:
    tally, sections, folders = Tally(), Sections(side[0].manifest), [str(run.folder) for run in side]
    results = [_read(run, tally, sections, problems, only, corrections) for run in side]
    key = pooled([result.key for result in results], folders)
    partial = [(run, result) for run, result in zip(side, results, strict=True) if not result.finished]
    to_finish = [_how_to_finish(run.folder, result) for run, result in partial if result.origin != "import"]
    return TalliedSide(name, folders, results, key, tally, sections, to_finish)


def _how_to_finish(folder: Path, result: Result) -> str:
    more = " --max-usd NEW_TOTAL" if result.budget.stopped else ""
    return f"evenhand resume {shlex.quote(str(experiment_of(folder) or folder))}{more}"


def _read(
    run: StoredRun,
    tally: Tally,
    sections: Sections,
    problems: Collection[str],
    only: Collection[str] | None,
    corrections: bool,
) -> Result:
    origin = run.manifest.origin

    def take(unit: UnitResult) -> None:
        if unit.problem in problems and (only is None or unit.id in only):
            unseen = ("tokens",) if origin == "import" and not unit.tokens else ()
            tally.add(derive.with_source_usage(evidence, unit) if origin == "regrade" else unit, unseen)
            sections.add(unit)

    with reading(run.folder) as evidence:
        result = derive.result(evidence if corrections else evidence.without_corrections(), run.manifest, take)
    # Bounds are of one model's pass rate, and this run may hold the work of two.
    if result.stop_cause is Cause.MODEL_CHANGED and not result.finished and only is None:
        raise KeyMismatchError(f"{run.folder} cannot be compared: it is partial. {result.stop_reason}")
    return result
