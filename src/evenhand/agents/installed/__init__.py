"""Agents that are programs of their own, and run inside the box."""

from evenhand.agents.prompts import Prompts
from evenhand.records.agent import Agent
from evenhand.records.recipe import Recipe


async def load_installed(name: str, recipe: Recipe, prompts: Prompts) -> Agent | None:
    """A shipped agent, an agent.toml, `command:` or `module:object`, built and ready. None for any other name."""
    return None
