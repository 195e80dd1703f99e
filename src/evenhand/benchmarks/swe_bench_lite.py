"""SWE-bench Lite: 300 issues of Python projects, each fixed in one file, graded by the projects' tests.

Source: SWE-bench (Jimenez et al., 2024).
Licence: the data set declares none. Each instance quotes its project's code and issue.
Needs: Docker, and an x86-64 image for each instance. Or --repo, for the instances of one project.
Published scores: an instance is resolved by the same lists of tests. Here the agent has no network and no history, and
its changes to the tests' configuration are discarded, so an agent that relied on those scores lower.
"""

from evenhand.benchmarks.datasets import Dataset, fetch
from evenhand.benchmarks.repos.instances import from_file
from evenhand.options.recipe import Recipe
from evenhand.records.benchmark import Benchmark

DATASET = Dataset(
    name="swe-bench-lite",
    url="hf://datasets/princeton-nlp/SWE-bench_Lite@6ec7bb89b9342f664a54a6e0a6ea6501d3437cc2"
    "/data/test-00000-of-00001.parquet",
    sha256="7a21f37b8bc179c7db5beeb14e88ac538ba283455c776e6b2535bbfb6e3551b4",
    filename="test-00000-of-00001.parquet",
)


def load(recipe: Recipe) -> Benchmark:
    path, notes = fetch(DATASET, recipe.data)
    return from_file(DATASET.name, path, recipe, notes)
