"""`command:SHELL_LINE`: an agent that is one line of bash."""

from evenhand.agents.installed.manifest import PROTOCOLS
from evenhand.agents.installed.program import LONGEST_ARGUMENT, Launch, Program
from evenhand.agents.prompts import Prompts
from evenhand.options.recipe import Recipe
from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest
from evenhand.records.errors import InputError
from evenhand.records.provider import Api

_HINT = "A command sees only the sandbox's files. To bring your own, write an agent.toml: evenhand init agent."


def load_command(line: str, recipe: Recipe, prompts: Prompts, *, staged: bool) -> Program:
    if not line.strip():
        raise InputError("command: needs a shell line after it, as in --agent 'command:echo 42'.")
    if len(line.encode(errors="replace")) > LONGEST_ARGUMENT:
        raise InputError("The line after command: is over 128 KiB. Put the script in a folder, with an agent.toml.")
    if prompts.system:
        raise InputError(
            "A command: agent has no way to receive --system-prompt. Put that text in --prompt-template, "
            "or write an agent.toml that uses {{system_prompt_file}}."
        )
    info = AgentInfo(name="command", version="1", prompts=prompts.hashes, build=digest(line), apis=any_protocol(recipe))
    # As a value, the line's own braces are left alone.
    return Program(info, Launch(["bash", "-c", "{{line}}"], values={"line": line}, hint=_HINT), None, staged=staged)


def any_protocol(recipe: Recipe) -> tuple[Api, ...]:
    """Return the protocols of an agent that does not say what it speaks, or whether it calls a model at all."""
    return PROTOCOLS if recipe.model else ()
