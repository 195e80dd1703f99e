"""Inspect AI's tasks, run unchanged in a process of their own. `benchmark.py` is the place to start reading."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evenhand.options.recipe import Recipe
    from evenhand.records.benchmark import Benchmark


def load(recipe: "Recipe") -> "Benchmark":
    from evenhand.benchmarks.inspect_tasks.benchmark import load_task

    return load_task(recipe)


def anchored(recipe: "Recipe") -> str:
    from evenhand.options.inspect_tasks import anchored_task

    return anchored_task(recipe.benchmark)
