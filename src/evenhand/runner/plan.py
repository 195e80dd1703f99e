"""From a recipe to all that a run needs. Whatever can be refused is refused here, before any money is spent."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import orjson

from evenhand.agents import fixed
from evenhand.agents.client import DIALECTS
from evenhand.agents.direct import Direct
from evenhand.agents.prompts import Prompts
from evenhand.ledger.ledger import FIRST_REPLY
from evenhand.records.agent import Agent
from evenhand.records.base import plain
from evenhand.records.benchmark import Benchmark
from evenhand.records.call import Role
from evenhand.records.errors import InputError, suggest
from evenhand.records.key import Key
from evenhand.records.problem import Problem
from evenhand.records.recipe import Recipe
from evenhand.records.sandbox import Sandbox
from evenhand.records.unit import Unit
from evenhand.relay.bounds import FRAMING, estimate, make_ask
from evenhand.relay.wire import WIRES
from evenhand.runner.keys import make_key
from evenhand.runner.models import Model, models_called, unused_models
from evenhand.runner.plugins import is_file, load_benchmark, load_sandbox
from evenhand.runner.selection import select

AGENTS = ("direct", "solution", "nothing", "replay:FILE")
DEFAULT_CONCURRENCY = 16
SHORT_REPLY = 256


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    benchmark: Benchmark
    problems: Sequence[Problem]
    agent: Agent
    prompts: Prompts
    models: Sequence[Model]
    sandbox: Sandbox | None
    key: Key
    notes: tuple[str, ...]

    @property
    def concurrency(self) -> int:
        # A local server queues what it cannot run at once, and the wait would be on the agent's clock.
        local = any(model.route.provider.local and not model.scripted for model in self.models)
        return min(self.recipe.concurrency or (1 if local else DEFAULT_CONCURRENCY), len(self.problems) * self.recipe.k)

    def units(self) -> Iterator[Unit]:
        """All first attempts before any second, so that a run cut short has touched as many problems as it could."""
        return (Unit(problem, attempt) for attempt in range(self.recipe.k) for problem in self.problems)


@asynccontextmanager
async def planned(recipe: Recipe) -> AsyncIterator[Plan]:
    benchmark, oracle_source = load_benchmark(recipe)
    problems = select(benchmark.problems, recipe)
    prompts = Prompts.load(recipe.system_prompt, recipe.prompt_template, problems)
    async with AsyncExitStack() as stack:
        agent = _agent(recipe, prompts, benchmark.problems, problems)
        stack.push_async_callback(agent.aclose)
        models = models_called(recipe, agent.info, benchmark.info)
        agents_model = next((model for model in models if model.role is Role.AGENT), None)
        trusted = agent.info.control or bool(agents_model and agents_model.scripted)
        sandbox = await load_sandbox(recipe, needed=bool(benchmark.info.limits), trusted=trusted)
        if sandbox:
            stack.push_async_callback(sandbox.aclose)
        key = await make_key(recipe, benchmark, oracle_source, problems, agent.info, models, sandbox)
        notes = [*benchmark.info.notes, *unused_models(recipe, models)]
        if sandbox and not sandbox.isolated:
            notes.append(f"Code is graded in the {sandbox.name} sandbox, which does not isolate it from this machine.")
        if agents_model:
            notes.extend(_warnings(recipe, agents_model, prompts, problems))
        yield Plan(_anchored(recipe), benchmark, problems, agent, prompts, models, sandbox, key, tuple(notes))


def _agent(recipe: Recipe, prompts: Prompts, everything: Sequence[Problem], chosen: Sequence[Problem]) -> Agent:
    match (recipe.agent or "direct").partition(":"):
        case ("direct", "", ""):
            return Direct(prompts)
        case ("solution", "", ""):
            return fixed.solution()
        case ("nothing", "", ""):
            return fixed.nothing()
        case ("replay", ":", path) if path:
            return fixed.replay(Path(path).expanduser(), everything, chosen, recipe.k)
    raise InputError(
        f"Unknown agent '{recipe.agent}'.{suggest(str(recipe.agent), AGENTS)} Give one of {', '.join(AGENTS)}."
    )


def _anchored(recipe: Recipe) -> Recipe:
    """With absolute paths, so that the run can be resumed from any folder."""

    def whole(path: str | Path) -> Path:
        return Path(path).expanduser().absolute()

    paths: dict[str, object] = {name: whole(value) for name, value in recipe if isinstance(value, Path)}
    if is_file(recipe.benchmark):
        paths["benchmark"] = str(whole(recipe.benchmark))
    if recipe.agent and recipe.agent.startswith("replay:"):
        paths["agent"] = f"replay:{whole(recipe.agent.removeprefix('replay:'))}"
    return recipe.model_copy(update=paths | {"out": None})


def _warnings(recipe: Recipe, model: Model, prompts: Prompts, problems: Sequence[Problem]) -> Iterator[str]:
    if recipe.temperature is not None and model.route.provider.price_list == "deepseek":
        yield "DeepSeek accepts --temperature in thinking mode, but ignores it."
    if recipe.max_usd_per_unit is None:
        return
    strict, longest = recipe.cap_mode == "strict", max(problems, key=lambda problem: len(prompts.user(problem)))
    body = DIALECTS[model.api].request(model.route.model, prompts.system, prompts.user(longest))
    raw = orjson.dumps(body)
    tokens = len(raw) + FRAMING if strict else estimate(len(raw))
    ask = make_ask(model.route.name, model.price, tokens, None, WIRES[model.api].demands(body, raw), dearest=strict)
    reply = SHORT_REPLY if strict else FIRST_REPLY
    needed = ask.cost(min(reply, recipe.max_tokens or reply))
    if needed > recipe.max_usd_per_unit:
        yield (
            f"Warning: the cap per unit, ${plain(recipe.max_usd_per_unit)}, is too small for a first call on problem "
            f"{longest.id}, which needs about ${plain(needed)}. A unit that reaches its cap counts against the agent."
        )
