"""Agents that are programs of their own, and run inside the box."""

import asyncio
import os
from collections.abc import Sequence
from importlib.metadata import entry_points
from pathlib import Path

from evenhand.agents.installed.command import load_command
from evenhand.agents.installed.function import load_function
from evenhand.agents.installed.packaged import load_packaged
from evenhand.agents.prompts import Prompts
from evenhand.inputs.recipes import is_agent_file
from evenhand.options.recipe import Recipe
from evenhand.records.agent import Agent
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem

SHIPPED = {path.stem: path for path in Path(__file__).with_name("shipped").glob("*.toml")}


async def load_installed(
    name: str, recipe: Recipe, prompts: Prompts, problems: Sequence[Problem] = (), *, staged: bool = False
) -> Agent | None:
    """A shipped agent, an agent.toml, `command:` or a function, not yet built. None for any other name."""
    if name.startswith("command:"):
        return load_command(name.removeprefix("command:"), recipe, prompts, staged=staged)
    if path := SHIPPED.get(name) or agent_file(name):
        return await asyncio.to_thread(load_packaged, path, recipe, prompts, problems, staged=staged)
    if where := _callable(name):
        return await asyncio.to_thread(load_function, name, where, recipe, prompts, problems, staged=staged)
    if os.path.isfile(f"{name}/agent.toml"):  # noqa: PTH113 (Path.is_file raises for an overlong name)
        raise InputError(f"Unknown agent '{name}'. For the folder of that name, give ./{name}.")
    return None


def agent_file(name: str) -> Path | None:
    if name.endswith(".py"):
        raise InputError(f"Name the function too, such as {name}:solve for solve().")
    if ".py:" in name or not is_agent_file(name):
        return None
    path = os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    return Path(path, "agent.toml") if os.path.isdir(path) else Path(path)  # noqa: PTH112


def _callable(name: str) -> str | None:
    if ":" in name and not name.startswith("replay:"):
        return name
    return next((f"{point.module}:{point.attr}" for point in entry_points(group="evenhand.agents", name=name)), None)
