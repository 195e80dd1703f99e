"""Making a run's key, and holding a resumed run to it."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest
from evenhand.records.benchmark import Benchmark
from evenhand.records.call import Role
from evenhand.records.errors import KeyMismatchError
from evenhand.records.harness import Harness
from evenhand.records.key import Budgets, Key, ModelKey
from evenhand.records.problem import Problem
from evenhand.records.recipe import Recipe
from evenhand.records.sandbox import Sandbox
from evenhand.records.stage import Conditions, Staged
from evenhand.relay.rules import Rules
from evenhand.runner.planning.models import Model
from evenhand.runner.unit import reviewer

# What an agent is sent, what it may use, and how its answer is judged. Not how results are stored or shown.
_AFFECTS_RESULTS = (
    *(f"{package}/**/*.py" for package in ("agents", "benchmarks", "client", "ledger", "oracle", "relay", "sandbox")),
    *("analysis/gains.py", "records/outcome.py", "store/builds.py"),
    *("runner/unit/*.py", "runner/steps/*.py", "runner/sitting/switchboard.py"),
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
    hashes: Mapping[str, str | None],
) -> Key:
    """`hashes` stand for the settings that are paths."""
    return Key(
        benchmark=benchmark_hash(benchmark, oracle_source),
        oracle=digest([benchmark.info.oracle, oracle_source]),
        problems=digest(sorted(problem.id for problem in chosen)),
        agent=agent,
        **models_part(recipe, models),
        sampler=Rules.of(recipe).pins if agent.apis else {},
        harness=_harness(recipe, agent, models, hashes, staged=isinstance(benchmark, Staged)),
        budgets=Budgets(
            usd=recipe.max_usd_per_unit,
            calls=recipe.max_calls_per_unit,
            tokens=recipe.max_tokens_per_unit,
            turns=recipe.max_turns or benchmark.info.turns,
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


def models_part(recipe: Recipe, models: Sequence[Model]) -> dict[str, Any]:
    """The key's fields that a trial call can change."""
    by_role: dict[Role, tuple[ModelKey, ...]] = {}
    main = next((model for model in models if model.role is Role.AGENT and model.duty == "main"), None)
    for model in models:
        named = ModelKey(
            name=model.route.name,
            serving_provider=recipe.serving_provider if model.role is Role.AGENT else None,
            prompt=reviewer.PROMPT if model.duty == "reviewer" else model.prompt,
            window=None if model is main else model.window,
        )
        by_role[model.role] = (*by_role.get(model.role, ()), named)
    return {"models": by_role, "context_window": main.window if main else None}


def _harness(
    recipe: Recipe, agent: AgentInfo, models: Sequence[Model], hashes: Mapping[str, str | None], *, staged: bool
) -> dict[str, Any]:
    routed = {model.given: model.route.name for model in models}
    values = recipe.model_dump(mode="json", include=set(Harness.model_fields)) | {
        **hashes,
        "step_models": {
            step: routed[name]
            for step, name in recipe.step_models.items()
            if name in routed and name != recipe.model and recipe.step in (None, step)
        },
        "checkpoint_model": routed.get(recipe.checkpoint_model or ""),
        "reviewer_model": routed.get(recipe.reviewer_model or ""),
    }
    planned, reference = recipe.plan_source != "none", agent.name == "reference"
    usual = {
        "plan_source": staged,
        **dict.fromkeys(("step", "from_run", "step_models", "pitfalls", "verify", "handoff", "lessons"), planned),
        **dict.fromkeys(("compaction", "checkpoint_every", "rescue"), reference),
    }
    only_if = {
        **dict.fromkeys(("note_tokens", "notes_tokens"), planned and recipe.handoff),
        "rescue_share": recipe.rescue,
        "checkpoint_model": recipe.checkpoint_every,
        "reviewer_weight": recipe.reviewer_model,
    }
    # Any other setting counts once it is changed, so that a new one cannot be forgotten.
    default = Harness()
    return {
        name: value
        for name, value in values.items()
        if only_if.get(name, usual.get(name) or getattr(recipe, name) != getattr(default, name))
    }


def benchmark_hash(benchmark: Benchmark, oracle_source: str) -> str:
    return digest([benchmark.info.oracle, oracle_source, sorted(p.hash for p in benchmark.problems)])


def without_windows(key: Key) -> Key:
    models = {role: tuple(m.model_copy(update={"window": None}) for m in named) for role, named in key.models.items()}
    return key.model_copy(update={"context_window": None, "models": models})


def require_same(differences: Sequence[tuple[str, object, object]]) -> None:
    if differences:
        lines = "".join(f"\n  {name}: was {was}, is now {now}" for name, was, now in differences)
        if any(name == "context_window" and now is None for name, _, now in differences):
            lines += "\nThe model's server reports no context window now. Is it running?"
        raise KeyMismatchError(
            f"The run cannot be resumed, because its key has changed:{lines}\n"
            "Put that back as it was, or start a new run."
        )


@cache
def _code_hash() -> str:
    package, hashed = Path(__file__).parents[2], hashlib.sha256()
    for pattern in _AFFECTS_RESULTS:
        for path in sorted(package.glob(pattern)):
            hashed.update(path.read_text(encoding="utf-8").encode())
    return hashed.hexdigest()
