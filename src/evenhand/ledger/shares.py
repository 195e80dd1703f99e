"""Dividing one cap between runs that keep their own ledgers."""

from collections.abc import Sequence
from decimal import Decimal

from evenhand.inputs.recipes import make_recipe
from evenhand.options.recipe import Recipe
from evenhand.options.values import LEAST_CAP
from evenhand.records.base import plain
from evenhand.records.errors import InputError
from evenhand.records.result import Result
from evenhand.records.shard import Shard


def shares(cap: Decimal, count: int) -> list[Decimal]:
    """Split a cap into parts that are as even as millionths of a dollar allow, and add up to it exactly."""
    each, more = divmod(int(cap / LEAST_CAP), count)
    if not each:
        raise InputError(f"--max-usd {plain(cap)} is too little to divide by {count}.")
    parts = [(each + (place < more)) * LEAST_CAP for place in range(count)]
    return [*parts[:-1], cap - sum(parts[:-1])]


def own_cap(recipe: Recipe) -> Decimal | None:
    """Return what the recipe's ledger may spend: the run's cap, or a shard's share of it."""
    if recipe.max_usd is None or recipe.shard is None:
        return recipe.max_usd
    number, of = Shard.named(recipe.shard)
    return shares(recipe.max_usd, of)[number - 1]


def require_divisible(recipe: Recipe, units: int) -> None:
    """Refuse more shards than the run's units or its cap can be divided among."""
    if recipe.shard and Shard.named(recipe.shard).of > units:
        raise InputError(f"--shard {recipe.shard} asks for more shards than the run has units. Give at most {units}.")
    own_cap(recipe)


def require_cap_above_used(max_usd: Decimal | str | None, results: Sequence[Result]) -> Decimal:
    """Refuse a new cap that the runs have already used up. Returns what they have used."""
    part = results[0].shard
    shard = part and part.name
    cap = own_cap(make_recipe({"benchmark": "any", "max_usd": max_usd, "shard": shard}))
    used = sum((result.budget.used_usd for result in results), Decimal())
    if cap and cap <= used:
        whose = f". Shard {shard} would get ${plain(cap)} of it, and" if shard else ", which"
        missing = any(result.merged.shares_usd for result in results if result.merged)
        held = " That counts the shares of its missing shards." if missing else ""
        raise InputError(f"--max-usd is the total for the whole run{whose} has used ${plain(used)} already.{held}")
    return used
