"""`--failed-in`: choosing the problems that an earlier run missed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from evenhand.inputs.compact import CompactList
from evenhand.options.recipe import Recipe
from evenhand.records.errors import InputError
from evenhand.records.outcome import Outcome
from evenhand.records.problem import Problem
from evenhand.results import derive
from evenhand.results.run import manifest_of
from evenhand.store.experiments import runs_of
from evenhand.store.folder import reading, require_sound


def missed_in(folder: Path, benchmark: str, problems: Sequence[Problem]) -> set[str]:
    """Return the ids of the problems at which a run, or any arm of an experiment, missed an attempt."""
    instructions = {problem.id: problem.asked for problem in problems}
    runs = runs_of(folder.expanduser()).values()
    return {problem for run in runs for problem in _missed(run, benchmark, instructions)}


def only_missed(chosen: Sequence[Problem], missed: set[str], recipe: Recipe) -> Sequence[Problem]:
    if recipe.max_drop is not None:
        raise InputError("--max-drop cannot gate a run with --failed-in: earlier misses cannot show what got worse.")
    if kept := CompactList(problem for problem in chosen if problem.id in missed):
        return kept
    raise InputError(f"--failed-in leaves no problem to run: {recipe.failed_in} missed none of those that are chosen.")


def _missed(run: Path, benchmark: str, instructions: dict[str, str]) -> Iterator[str]:
    require_sound(run)
    with reading(run) as evidence:
        manifest, hashes = manifest_of(evidence, run), evidence.hashes()
        units = derive.units(evidence, manifest.recipe.k, manifest.key)
        missed = {unit.problem for unit, _ in units if unit.outcome.scored and unit.outcome is not Outcome.PASSED}
    asking = defaultdict(list)
    for problem, instruction in instructions.items():
        asking[instruction].append(problem)
    by_id = (manifest.benchmark == benchmark or manifest.key.unknown) and not instructions.keys().isdisjoint(hashes)
    if not by_id and asking.keys().isdisjoint(one.instruction for one in hashes.values()):
        raise InputError(f"--failed-in {run} is a run of {manifest.benchmark}, and shares no problem with {benchmark}.")
    known = {one.instruction for one in hashes.values()}
    for problem in missed:
        # In a table with no id column, a row's id is its place, which an edit to the table may have shifted.
        same = asking.get(hashes[problem].instruction, [])
        if problem in same or (not same and by_id and instructions.get(problem) not in known):
            yield problem
        elif len(same) == 1:
            yield same[0]
