"""MATH-500: 500 competition problems in seven subjects, graded as mathematics.

Source: MATH (Hendrycks et al., 2021), as sampled by Lightman et al. (2023).
Licence: MIT.
Prompt: the problem, then the usual request to reason step by step and box the answer. No examples.
Published scores: most use this prompt. Graders differ, and one that compares text gives lower scores than this one.
Reasoning models are usually reported as a mean over several attempts (-k), with a high --max-tokens.
"""

from evenhand.benchmarks import published
from evenhand.benchmarks.datasets import Dataset
from evenhand.options.recipe import Recipe
from evenhand.records.benchmark import Benchmark

DATASET = Dataset(
    name="math-500",
    url="hf://datasets/HuggingFaceH4/MATH-500@6e4ed1a2a79af7d8630a6b768ec859cb5af4d3be/test.jsonl",
    sha256="35dc41080a3680858b27fa7e0533d2d547825316fc5dafe5d316f4ccc5a06132",
    filename="test.jsonl",
)


def load(recipe: Recipe) -> Benchmark:
    return published.mathematics(DATASET, recipe, "math", tags=("subject", "level"))
