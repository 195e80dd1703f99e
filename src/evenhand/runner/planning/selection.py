"""Choosing a run's problems: by level, then by pattern, then by failure, then by seeded sample, then the first few."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from evenhand.inputs.compact import CompactList
from evenhand.ledger.shares import require_divisible
from evenhand.options.recipe import Recipe
from evenhand.records.base import digest
from evenhand.records.benchmark import BenchmarkInfo
from evenhand.records.errors import InputError, suggest
from evenhand.records.outcome import Outcome
from evenhand.records.problem import Problem
from evenhand.results import derive
from evenhand.results.run import manifest_of
from evenhand.store.experiments import runs_of
from evenhand.store.folder import reading, require_sound

MAX_UNITS = 10_000_000


def on_offer(info: BenchmarkInfo, recipe: Recipe) -> Sequence[str]:
    """The ids that the patterns choose among, if not all."""
    levels = {level.lower(): level for level in info.levels}
    if unknown := [name for name in recipe.levels if name.lower() not in levels]:
        raise InputError(
            f"{info.name} has no level '{unknown[0]}'.{suggest(unknown[0], levels)} Give any of {', '.join(levels)}."
        )
    return [levels[name.lower()] for name in recipe.levels] or (() if recipe.include else info.by_default)


def select(
    problems: Sequence[Problem], recipe: Recipe, among: Sequence[str] = (), missed: set[str] | None = None
) -> Sequence[Problem]:
    included = _matching(problems, recipe.include, "--include")
    excluded = _matching(problems, recipe.exclude, "--exclude")
    chosen = problems
    if included or excluded or among:
        wanted = (p for p in problems if (p.id in included or not included) and p.id not in excluded)
        chosen = CompactList(p for p in wanted if p.id in among or not among)
    if not chosen:
        raise InputError(f"{'--levels, ' if among else ''}--include and --exclude leave no problem to run.")
    if recipe.failed_in and missed is not None:
        chosen = only_missed(chosen, missed, recipe)
    if recipe.sample:
        # By hash, so a seed picks the same problems on any Python, and a larger sample holds the smaller.
        drawn = set(sorted((p.id for p in chosen), key=lambda name: digest([str(recipe.seed), name]))[: recipe.sample])
        chosen = CompactList(p for p in chosen if p.id in drawn)
    if recipe.limit:
        chosen = CompactList(islice(chosen, recipe.limit))
    if len(chosen) * recipe.k > MAX_UNITS:
        raise InputError(f"That is {len(chosen) * recipe.k:,} units, and a run may have {MAX_UNITS:,}.")
    require_divisible(recipe, len(chosen) * recipe.k)
    return chosen


def _matching(problems: Sequence[Problem], patterns: Sequence[str], option: str) -> set[str]:
    found: set[str] = set()
    ids = {problem.id for problem in problems} if patterns else set()
    for pattern in patterns:
        matches = {pattern} & ids or {name for name in ids if fnmatchcase(name, pattern)}
        if not matches:
            raise InputError(f"{option} '{pattern}' matches no problem. Ids look like '{problems[0].id}'.")
        found |= matches
    return found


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
