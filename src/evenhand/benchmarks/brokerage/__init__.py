"""A trading-account service, built from a specification and a contract, and graded as it runs.

Levels: core has a weight of 100: build 4, tests 18, cash 11, trading 22, refusals 13, history 15, idempotency 9 and
contract 8. durable adds durability 26 and concurrency 24, and stack adds 50. An instruction has about 3,000 tokens.
Steps: accounts, containers (at stack), cash, orders, history, replay, idempotency, storage (from durable), integration.
Tested: each check fails on a broken variant of the reference solution. Two other solutions pass: one in Java, and one
that another model wrote from the specification alone. stack ran on Debian's PostgreSQL, and not on the official image.

What the checks cannot catch:

- Each race is run four times with 16 requests. A rare one may pass, and gradings of such a service may differ.
- A kill is not a power cut, so a service that never syncs its files passes.
- Timestamps are checked for form and order, and not against the true time.
- Mutants are chosen by their distance from a word that the instruction names, so they may fall on unrelated arithmetic.
"""

from collections.abc import Sequence
from pathlib import Path

from evenhand.benchmarks.brokerage.levels import LEVELS, SPECIFICATION, specification
from evenhand.benchmarks.brokerage.plan import PLANS
from evenhand.benchmarks.brokerage.requirements import REQUIREMENTS
from evenhand.benchmarks.service import sources
from evenhand.benchmarks.service.benchmark import Service
from evenhand.benchmarks.service.toolchains import Java, Python, Toolchain
from evenhand.options.recipe import Recipe
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem
from evenhand.records.review import Requirement

VERSION = 1
"""Stands in the key for its contract, scenarios and plans. Raise it when they change: tests/golden says so."""
_HERE = Path(__file__).parent


class Brokerage(Service):
    def __init__(self, toolchains: Sequence[Toolchain] = (Java(), Python())) -> None:
        contract = SPECIFICATION / "openapi.yaml"
        super().__init__(
            "brokerage",
            specification=specification("api"),
            contract=contract,
            levels=LEVELS,
            toolchains=toolchains,
            hidden=[_HERE],
            plans=PLANS,
        )
        self.problems = [problem.model_copy(update={"identity": f"brokerage {VERSION}"}) for problem in self.problems]
        self.info = self.info.model_copy(
            update={
                "oracle": f"{self.info.oracle}, brokerage {VERSION}",
                "levels": tuple(self.levels),
                "by_default": tuple(level.id for level in LEVELS if not level.stack),
            }
        )

    def requirements(self, problem: Problem) -> Sequence[Requirement]:
        return REQUIREMENTS[problem.id]

    def snapshot(self, level: str, step: str) -> sources.Sources:
        """The reference's sources once that step of the level's plan is done."""
        ids = [one.id for one in self.plans[level]]
        if step not in ids:
            raise InputError(f"The plan of {level} has no step '{step}'. Give one of {', '.join(ids)}.")
        done = self.plans[level][: ids.index(step) + 1]
        return {name: file for one in done for folder in one.adds for name, file in sources.of_folder(folder).items()}


def load(recipe: Recipe) -> Brokerage:
    return Brokerage()
