"""AIME 2025: the 30 problems of both papers, graded by their whole number.

Source: the Mathematical Association of America's exam, as copied in math-ai/aime25.
Licence: the copy says Apache-2.0. The problems are the Association's copyright.
Prompt: the problem, then the usual request to reason step by step and box the answer. No examples, and no tools.
Published scores: pass@1 is usually a mean over 16 to 64 attempts (-k). One marked cons@64 or maj@64 is of a vote among
attempts, and is not this score. With 30 problems the interval is wide, however many attempts there are.
"""

from evenhand.benchmarks import published
from evenhand.benchmarks.datasets import Dataset
from evenhand.options.recipe import Recipe
from evenhand.records.benchmark import Benchmark

DATASET = Dataset(
    name="aime-2025",
    url="hf://datasets/math-ai/aime25@563bb8404243c5f09de6ec262f2db674fe5bce9b/test.jsonl",
    sha256="b4e273c02d3e7fe1b74b59eae768fc8230bfb0f79539890cb56f4361caac0331",
    filename="test.jsonl",
)


def load(recipe: Recipe) -> Benchmark:
    return published.mathematics(DATASET, recipe, "numeric")
