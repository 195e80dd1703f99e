"""Several runs that differ in a declared factor, under one cap."""

from typing import Literal

from evenhand.options.recipe import Recipe, with_arms
from evenhand.records.base import Record
from evenhand.records.errors import InputError, about

MAX_ARMS, ATTEMPTS = 32, 5
SHARED = with_arms("shared")
"""The options that are the same in all arms."""


class Experiment(Record):
    arms: dict[str, Recipe]
    """By name. `max_usd` is the cap over all of them, and `out` the experiment's folder."""
    vary: tuple[str, ...] = ()
    allow_budget_mismatch: bool = False


def require_arms_for(recipe: Recipe, arms: int) -> None:
    """Refuse the options of an experiment where there are not the arms for them."""
    how = "Repeat --model, --agent or --system-prompt, or write a file with an [[arms]] table for each."
    if recipe.max_drop is not None and arms != 2:
        with about("max_drop"):
            raise InputError(
                f"--max-drop takes two arms, the candidate and then the baseline, and this has {arms}. {how}"
            )
    if not recipe.stop_early:
        return
    with about("stop_early"):
        if arms < 2:
            raise InputError(f"--stop-early is for an experiment, and this is one run. {how}")
        if recipe.shard:
            raise InputError(
                "--stop-early looks at all units in their order, and a shard has only some. Use --cluster."
            )
        if recipe.fail_under is not None:
            raise InputError("--fail-under needs a score, and --stop-early gives only a sample. Gate with --max-drop.")


class ExperimentLayout(Record):
    """`experiment.json`. Each arm is a run's folder of that name beside it."""

    format: Literal[1] = 1
    arms: tuple[str, ...]
    seed: int
    vary: tuple[str, ...]
    allow_budget_mismatch: bool
