"""Tasks of our own in Harbor's format, from trivial to very hard. They need no download and no network."""

from pathlib import Path

from evenhand.benchmarks.tasks import load_folder
from evenhand.records.benchmark import Benchmark
from evenhand.records.errors import InputError
from evenhand.records.recipe import Recipe

TASKS = Path(__file__).with_name("tasks")


def load(recipe: Recipe) -> Benchmark:
    if recipe.data:
        raise InputError("starter comes with Evenhand, and takes no --data.")
    return load_folder(TASKS, recipe, name="starter")
