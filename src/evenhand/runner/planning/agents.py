"""Finding an agent by name. Each kind is imported only when it is asked for."""

from collections.abc import Sequence
from pathlib import Path

from evenhand.agents import fixed
from evenhand.agents.direct import DirectAgent
from evenhand.agents.prompts import Prompts
from evenhand.inputs.recipes import IN_PROCESS, is_service
from evenhand.options.recipe import Recipe
from evenhand.records.agent import Agent
from evenhand.records.benchmark import Benchmark
from evenhand.records.errors import InputError, suggest
from evenhand.records.problem import Problem
from evenhand.records.stage import Staged, TakesPatches, lacks_solution
from evenhand.runner.planning.abilities import Conversational, HasOwnSolver

BUILT_IN = ("direct", "reference", "solution", "nothing", "pi", "mini-swe-agent", "codex", "claude-code")


async def load_agent(recipe: Recipe, prompts: Prompts, benchmark: Benchmark, chosen: Sequence[Problem]) -> Agent:
    if isinstance(benchmark, HasOwnSolver):
        return benchmark.own_agent(prompts.system, prompts.hashes)
    if isinstance(benchmark, Conversational) and (
        talker := await _for_conversation(recipe, prompts, benchmark, chosen)
    ):
        return talker
    staged = benchmark if isinstance(benchmark, Staged) else None
    name = recipe.agent or ("reference" if staged else "direct")
    match name.partition(":"):
        case ("replay", ":", path) if path and isinstance(benchmark, TakesPatches):
            from evenhand.agents.predictions import replay_predictions

            return replay_predictions(Path(path).expanduser(), benchmark.problems, chosen, recipe.k)
        case ("direct", "", "") | ("replay", ":", _) if staged:
            raise InputError(
                f"The agent {name} only gives an answer, and {benchmark.info.name} is graded on files. "
                "Give --agent reference, or another that works in a sandbox."
            )
        case ("direct", "", ""):
            return DirectAgent(prompts)
        case ("solution", "", ""):
            if staged and (bare := [p.id for p in chosen if lacks_solution(staged, p)]):
                raise InputError(f"{len(bare)} of the tasks have no solution/solve.sh, such as '{bare[0]}'.")
            return fixed.Solution()
        case ("solution", ":", style) if not staged:
            return fixed.styled(style)
        case ("nothing", "", ""):
            return fixed.nothing()
        case ("replay", ":", path) if path:
            from evenhand.agents.replay import replay_answers

            return replay_answers(Path(path).expanduser(), benchmark.problems, chosen, recipe.k)
        case ("reference", "", ""):
            from evenhand.agents.reference import Reference

            _require_plain_text(name, chosen)
            return Reference(prompts, recipe)
        case ("cheat", ":", cheat):
            from evenhand.agents.cheats import load_cheat

            return load_cheat(cheat, benchmark)
    if _is_outside(name):
        if staged:
            raise InputError(
                f"The agent only gives an answer, and {benchmark.info.name} is graded on files. For a function that "
                "works in the sandbox, put it in a file, and name it as FILE.py:function."
            )
        from evenhand.agents.applications.in_process import InProcessFunction
        from evenhand.agents.applications.service import HttpService

        return (HttpService if is_service(name) else InProcessFunction)(name, recipe, prompts, benchmark.problems)
    from evenhand.agents.installed import load_installed

    if agent := await load_installed(name, recipe, prompts, benchmark.problems, staged=bool(staged)):
        if not agent.application:
            _require_plain_text(name, chosen)
        return agent
    raise InputError(
        f"Unknown agent '{name}'.{suggest(name, BUILT_IN)} Give one of {', '.join(BUILT_IN)}, replay:FILE, "
        "a path to an agent.toml, command:SHELL_LINE, module:object or a service's http:// address."
    )


def _require_plain_text(agent: str, chosen: Sequence[Problem]) -> None:
    """Refuse images and tools for an agent that is given only a prompt, where they would be dropped."""
    if shown := next((problem for problem in chosen if problem.images or problem.tools), None):
        what, role = ("an image", "image") if shown.images else ("tools", "tools")
        raise InputError(
            f"Problem '{shown.id}' comes with {what}, which the agent {agent} cannot be given. "
            f"Give --agent direct, a function or a service, or else --columns {role}=none."
        )


def _is_outside(name: str) -> bool:
    """Whether this is a user's application that runs in no sandbox."""
    return is_service(name) or name.startswith(IN_PROCESS)


async def _for_conversation(
    recipe: Recipe, prompts: Prompts, benchmark: Benchmark, chosen: Sequence[Problem]
) -> Agent | None:
    """Load an agent for a conversation. Returns None for a control or an unknown name, which load as usual."""
    from evenhand.agents.chat import ChatAgent, ChatProgram
    from evenhand.agents.installed import load_installed
    from evenhand.agents.replay import replay_conversations

    name = recipe.agent or "reference"
    match name.partition(":"):
        case ("solution" | "nothing", "", "") | ("cheat", ":", _):
            return None
        case ("reference", "", ""):
            return ChatAgent(prompts)
        case ("replay", ":", path) if path:
            return replay_conversations(Path(path).expanduser(), benchmark.problems, chosen, recipe.k)
    if name in BUILT_IN or _is_outside(name):
        raise InputError(
            f"The agent {name} cannot talk with a user, and {benchmark.info.name} is a conversation. Give --agent "
            "reference, or an agent of your own that takes part: see docs/how-to/write-a-conversation-benchmark.md."
        )
    if not recipe.model:
        raise InputError(f"An agent reaches the conversation through the relay, so {name} needs a --model.")
    program = await load_installed(name, recipe, prompts, benchmark.problems, staged=True)
    return ChatProgram(program) if program else None
