"""Choosing a run's problems: by level, then by pattern, then by failure, then by seeded sample, then the first few."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import islice

from evenhand.inputs.compact import CompactList
from evenhand.ledger.shares import own_cap
from evenhand.options.recipe import Recipe
from evenhand.records.base import digest
from evenhand.records.benchmark import BenchmarkInfo
from evenhand.records.errors import InputError, suggest
from evenhand.records.problem import Problem
from evenhand.records.shard import Shard
from evenhand.runner.planning.misses import only_missed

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
    if recipe.shard and Shard.named(recipe.shard).of > (units := len(chosen) * recipe.k):
        raise InputError(f"--shard {recipe.shard} asks for more shards than the run has units. Give at most {units}.")
    # A cap that is too little to divide is refused here, before there is a folder.
    own_cap(recipe)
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
