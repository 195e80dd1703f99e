"""The settings that tell apart runs of one benchmark, agent and model."""

from collections.abc import Iterable, Mapping

from evenhand.comparison.key_fields import factor_name
from evenhand.records.call import Role
from evenhand.records.key import Budgets
from evenhand.records.result import Result
from evenhand.records.words import duration, short_hashes, usd

Traits = Mapping[str, str]
"""Each setting's value, by its name on a page."""
PROMPTS = {"system": "system prompt", "template": "prompt template", "request": "answer request"}


def traits_of(result: Result, *, of_entrant: bool = True) -> Traits:
    """List a run's settings. Without `of_entrant`, only those that all runs on a leaderboard share."""
    key = result.key
    found: dict[str, object] = {}
    if of_entrant:
        found |= {PROMPTS.get(name, f"prompt {name}"): value for name, value in key.agent.prompts.items()}
        found |= {"agent version": key.agent.version, "agent build": key.agent.build, "attempts": result.k}
        found["context window"] = key.context_window and f"{key.context_window:,}"
        for name, amount in key.budgets:
            found[f"{name} limit".replace("usd", "spending").replace("seconds", "time")] = budgets_in_words(
                Budgets(**{name: amount})
            ).removesuffix(f" {name}")
        found["serving provider"] = next((model.serving_provider for model in key.models.get(Role.AGENT, ())), None)
    found |= {factor_name(name): value for name, value in (key.sampler | key.harness).items()}
    others = {role: named for role, named in key.models.items() if role is not Role.AGENT}
    found |= {f"{role}'s model": ", ".join(model.name for model in named) for role, named in others.items()}
    found |= {"grader": key.grader.partition("/")[0], "benchmark version": key.benchmark}
    found |= {"problems": f"{result.problems:,} ({key.problems})", "sandbox": key.sandbox, "cap mode": key.cap_mode}
    return {name: _written(value) for name, value in found.items() if value not in (None, "", {}, "unknown")}


def differing(runs: Iterable[Traits]) -> set[str]:
    """Name the settings that are not the same in all these runs."""
    every = list(runs)
    return {name for name in set().union(*every) if any(one.get(name) != every[0].get(name) for one in every)}


def budgets_in_words(budgets: Budgets) -> str:
    counts = ((budgets.calls, "calls"), (budgets.tokens, "tokens"), (budgets.turns, "turns"))
    parts = [usd(budgets.usd) if budgets.usd else "", *(f"{count:,} {name}" for count, name in counts if count)]
    return ", ".join(filter(None, [*parts, duration(budgets.seconds) if budgets.seconds else ""]))


def _written(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return short_hashes(f"{value:g}" if isinstance(value, float) else str(value))[:80]
