"""SWE-bench Verified: 500 issues of 12 Python projects that people checked for fairness, graded by the projects' tests.

Source: SWE-bench (Jimenez et al., 2024), as screened by OpenAI.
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
    name="swe-bench-verified",
    url="hf://datasets/princeton-nlp/SWE-bench_Verified@c104f840cc67f8b6eec6f759ebc8b2693d585d4a"
    "/data/test-00000-of-00001.parquet",
    sha256="a45b1fe4e2f0c8390b2b2938ac83e92ed5979000856808f3679c07812e9e6dcd",
    filename="test-00000-of-00001.parquet",
)


def load(recipe: Recipe) -> Benchmark:
    path, notes = fetch(DATASET, recipe.data)
    return from_file(DATASET.name, path, recipe, notes)
