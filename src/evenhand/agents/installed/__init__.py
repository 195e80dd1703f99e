"""Agents that are programs of their own, and run inside the box."""

from evenhand.agents.installed.command import load_command
from evenhand.agents.prompts import Prompts
from evenhand.records.agent import Agent
from evenhand.records.recipe import Recipe


async def load_installed(name: str, recipe: Recipe, prompts: Prompts) -> Agent | None:
    """A shipped agent, an agent.toml, `command:` or `module:object`, built and ready. None for any other name."""
    if name.startswith("command:"):
        return load_command(name.removeprefix("command:"), recipe, prompts)
    return None
