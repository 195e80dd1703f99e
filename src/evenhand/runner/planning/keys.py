"""Makes a run's comparison key."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from evenhand.options.effect import is_on
from evenhand.options.recipe import OPTIONS, Recipe, in_key
from evenhand.records import versions
from evenhand.records.agent import Agent
from evenhand.records.base import digest
from evenhand.records.benchmark import Benchmark
from evenhand.records.call import Role
from evenhand.records.key import Budgets, Key, ModelKey
from evenhand.records.problem import Problem
from evenhand.records.sandbox import Sandbox
from evenhand.records.stage import Conditions, Staged
from evenhand.relay.rules import Rules
from evenhand.runner import hooks
from evenhand.runner.planning.abilities import HasBuiltInLoop
from evenhand.runner.planning.models import Model


async def make_key(
    recipe: Recipe,
    benchmark: Benchmark,
    modules: Mapping[str, str],
    chosen: Sequence[Problem],
    columns: Sequence[str],
    agent: Agent,
    models: Sequence[Model],
    sandbox: Sandbox | None,
    conditions: Conditions,
    hashes: Mapping[str, str | None],
) -> Key:
    """Make the comparison key. `hashes` replace the settings that are paths."""
    key = Key(
        benchmark=benchmark_hash(benchmark, modules),
        oracle=digest([benchmark.info.oracle, modules or ""]),
        problems=digest(sorted(problem.id for problem in chosen)),
        agent=agent.info,
        **models_part(recipe, models),
        sampler=Rules.of(recipe).pins if agent.info.apis else {},
        harness=_harness(recipe, agent, models, hashes, staged=isinstance(benchmark, Staged)),
        budgets=_budgets(recipe, benchmark),
        cap_mode=recipe.cap_mode,
        sandbox=sandbox.name if sandbox else None,
        sandbox_limits=benchmark.info.limits,
        images=dict(conditions.images),
        labels=dict(conditions.labels),
        toolchain={**await sandbox.preflight(), **conditions.toolchain} if sandbox else {},
        runner="",
        grader=benchmark.info.oracle,
        modules=dict(modules),
        columns=columns_part(chosen, columns),
    )
    used = versions.parts_used(key.model_dump(mode="json"))
    return key.model_copy(update={"runner": versions.written((part, versions.PARTS[part]) for part in used)})


def models_part(recipe: Recipe, models: Sequence[Model]) -> dict[str, Any]:
    """The key's fields that a trial call can change."""
    by_role: dict[Role, tuple[ModelKey, ...]] = {}
    main = next((model for model in models if model.role is Role.AGENT and model.duty == "main"), None)
    for model in models:
        named = ModelKey(
            name=model.route.name,
            serving_provider=recipe.serving_provider if model.role is Role.AGENT else None,
            prompt=hooks.load("reviews").REVIEWER_PROMPT if model.duty == "reviewer" else model.prompt,
            window=None if model is main else model.window,
        )
        by_role[model.role] = (*by_role.get(model.role, ()), named)
    return {"models": by_role, "context_window": main.window if main else None}


def _budgets(recipe: Recipe, benchmark: Benchmark) -> Budgets:
    given = {str(OPTIONS[name].option.key).partition(".")[2]: getattr(recipe, name) for name in in_key("budgets")}
    return Budgets.model_validate(given | {"turns": recipe.max_turns or benchmark.info.turns})


def _harness(
    recipe: Recipe, agent: Agent, models: Sequence[Model], hashes: Mapping[str, str | None], *, staged: bool
) -> dict[str, Any]:
    routed = {model.given: model.route.name for model in models}
    values = recipe.model_dump(mode="json", include=set(in_key("harness")))
    # A model counts by its full name, however the recipe spells it.
    values |= {
        name: routed.get(one) for name, one in values.items() if OPTIONS[name].option.models and isinstance(one, str)
    }
    values |= {
        **hashes,
        "step_models": {
            step: routed[name]
            for step, name in recipe.due_step_models.items()
            if name in routed and name != recipe.model
        },
    }
    on = {"benchmark": staged, "agent": isinstance(agent, HasBuiltInLoop)}

    def counts(name: str) -> bool:
        leaders = OPTIONS[name].option.always_with
        always = leaders and all(on.get(leader, is_on(recipe, leader)) for leader in leaders)
        return bool(always or getattr(recipe, name) != OPTIONS[name].default)

    return {name: value for name, value in values.items() if counts(name)}


def benchmark_hash(benchmark: Benchmark, modules: Mapping[str, str]) -> str:
    return digest([benchmark.info.oracle, modules or "", sorted(p.hash for p in benchmark.problems)])


def columns_part(chosen: Sequence[Problem], columns: Iterable[str]) -> dict[str, str]:
    return {name: digest(sorted([p.id, p.cell(name)] for p in chosen)) for name in columns}


def renamed_since_format_1(benchmark: Benchmark, chosen: Sequence[Problem], agent: Agent, key: Key) -> dict[str, str]:
    """The hashes that format 1 would have given the same tasks and the same agent, each with today's."""
    renamed = dict.fromkeys(agent.builds_in_format_1, key.agent.build or "")
    if any(problem.identity for problem in chosen):
        renamed |= {old: problem.hash for problem in chosen for old in problem.hashes_in_format_1}
        whole = sorted(old for problem in benchmark.problems for old in problem.hashes_in_format_1)
        renamed[digest([benchmark.info.oracle, "", whole])] = key.benchmark
    return renamed


def without_windows(key: Key) -> Key:
    models = {role: tuple(m.model_copy(update={"window": None}) for m in named) for role, named in key.models.items()}
    return key.model_copy(update={"context_window": None, "models": models})
