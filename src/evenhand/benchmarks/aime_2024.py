"""AIME 2024: the 30 problems of both papers, graded by their whole number.

Source: the Mathematical Association of America's exam, as copied in Maxwell-Jia/AIME_2024.
Licence: the copy says MIT. The problems are the Association's copyright.
Prompt: the problem, then the usual request to reason step by step and box the answer. No examples, and no tools.
Published scores: pass@1 is usually a mean over 16 to 64 attempts (-k). One marked cons@64 or maj@64 is of a vote among
attempts, and is not this score. With 30 problems the interval is wide, however many attempts there are.
"""

from evenhand.benchmarks import published
from evenhand.benchmarks.datasets import Dataset
from evenhand.options.recipe import Recipe
from evenhand.records.benchmark import Benchmark

DATASET = Dataset(
    name="aime-2024",
    url="hf://datasets/Maxwell-Jia/AIME_2024@8d88b2876a82a080e2f172cc9b25d0d9d2cb4792/aime_2024_problems.parquet",
    sha256="3cb34696a75837f848ea16f15a42f4130be655d5995e8cd24efcc54f4e6e1524",
    filename="aime_2024_problems.parquet",
)


def load(recipe: Recipe) -> Benchmark:
    return published.mathematics(DATASET, recipe, "numeric")
