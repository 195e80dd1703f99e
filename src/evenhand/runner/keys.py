"""Making a run's key, and holding a resumed run to it."""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest
from evenhand.records.benchmark import Benchmark
from evenhand.records.call import Role
from evenhand.records.errors import KeyMismatchError
from evenhand.records.key import Budgets, Key, ModelKey
from evenhand.records.problem import Problem
from evenhand.records.recipe import Recipe
from evenhand.records.sandbox import Sandbox
from evenhand.records.stage import Conditions
from evenhand.relay.rules import Rules
from evenhand.runner.models import Model

# What an agent is sent, what it may use, and how its answer is judged. Not how results are stored or shown.
_AFFECTS_RESULTS = (
    *(f"{package}/**/*.py" for package in ("agents", "benchmarks", "client", "ledger", "oracle", "relay", "sandbox")),
    *(
        "records/outcome.py",
        "store/builds.py",
        *(f"runner/{name}.py" for name in ("attempt", "classify", "desk", "unit")),
    ),
)


async def make_key(
    recipe: Recipe,
    benchmark: Benchmark,
    oracle_source: str,
    chosen: Sequence[Problem],
    agent: AgentInfo,
    models: Sequence[Model],
    sandbox: Sandbox | None,
    conditions: Conditions,
) -> Key:
    by_role: dict[Role, tuple[ModelKey, ...]] = {}
    for model in models:
        serving = recipe.serving_provider if model.role is Role.AGENT else None
        by_role[model.role] = (*by_role.get(model.role, ()), ModelKey(name=model.route.name, serving_provider=serving))
    return Key(
        benchmark=benchmark_hash(benchmark, oracle_source),
        oracle=digest([benchmark.info.oracle, oracle_source]),
        problems=digest(sorted(problem.id for problem in chosen)),
        agent=agent,
        models=by_role,
        sampler=Rules.of(recipe).pins if agent.apis else {},
        context_window=recipe.context_window,
        budgets=Budgets(
            usd=recipe.max_usd_per_unit,
            calls=recipe.max_calls_per_unit,
            tokens=recipe.max_tokens_per_unit,
            turns=recipe.max_turns,
            seconds=recipe.timeout,
        ),
        cap_mode=recipe.cap_mode,
        sandbox=sandbox.name if sandbox else None,
        sandbox_limits=benchmark.info.limits,
        images=dict(conditions.images),
        labels=dict(conditions.labels),
        toolchain={**await sandbox.preflight(), **conditions.toolchain} if sandbox else {},
        runner=_code_hash(),
    )


def benchmark_hash(benchmark: Benchmark, oracle_source: str) -> str:
    return digest([benchmark.info.oracle, oracle_source, sorted(p.hash for p in benchmark.problems)])


def require_same(differences: Sequence[tuple[str, object, object]]) -> None:
    if differences:
        lines = "".join(f"\n  {name}: was {was}, is now {now}" for name, was, now in differences)
        raise KeyMismatchError(
            f"The run cannot be resumed, because its key has changed:{lines}\n"
            "Put that back as it was, or start a new run."
        )


@cache
def _code_hash() -> str:
    package, hashed = Path(__file__).parents[1], hashlib.sha256()
    for pattern in _AFFECTS_RESULTS:
        for path in sorted(package.glob(pattern)):
            hashed.update(path.read_text(encoding="utf-8").encode())
    return hashed.hexdigest()
