"""Turns a recipe into all that a run needs. Whatever can be refused is refused here, before money is spent."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import orjson

from evenhand.agents.prompts import Prompts
from evenhand.benchmarks.tables import shots
from evenhand.inputs.recipes import grader_from, is_agent_file
from evenhand.inputs.rows import plain_name
from evenhand.ledger.accounts import CallEstimate
from evenhand.ledger.ledger import FIRST_REPLY
from evenhand.options.declaration import Need
from evenhand.options.effect import without_unused
from evenhand.options.recipe import OPTIONS, Recipe
from evenhand.protocols import DIALECTS, PROTOCOLS
from evenhand.records.agent import Agent, AgentInfo
from evenhand.records.base import plain
from evenhand.records.benchmark import Benchmark
from evenhand.records.call import Call, Role
from evenhand.records.errors import about
from evenhand.records.key import Key
from evenhand.records.problem import Problem
from evenhand.records.sandbox import Sandbox
from evenhand.records.shard import Owns
from evenhand.records.stage import Conditions, Staged
from evenhand.records.unit import Try, Unit
from evenhand.relay.bounds import CLAUDE_IMAGE, FRAMING, estimate_call, estimate_tokens, without_images
from evenhand.relay.pins import ignores_temperature, require_pins
from evenhand.relay.rules import Rules
from evenhand.results.slices import slices
from evenhand.runner import hooks
from evenhand.runner.planning.abilities import Conversational, HasBuiltInLoop, HasOwnSolver, QuickToGrade
from evenhand.runner.planning.agents import load_agent
from evenhand.runner.planning.keys import make_key, models_part, renamed_since_format_1
from evenhand.runner.planning.models import Model, models_called, unused_models
from evenhand.runner.planning.needs import fit_to_agent, fit_to_benchmark, fit_to_source
from evenhand.runner.planning.plugins import anchored, load_benchmark, reads_recipe
from evenhand.runner.planning.sandboxes import LoadImages, open_sandbox
from evenhand.runner.planning.selection import missed_in, on_offer, select
from evenhand.runner.planning.windows import ServerWindows, WindowTrials, ask_servers, window_notes, with_windows

DEFAULT_CONCURRENCY, BOXES_A_CORE = 16, 2
SHORT_REPLY = 256


class StepSetup(Protocol):
    """What the steps feature has settled for a run. Its hook `prepare` makes one, also for a run without steps."""

    @property
    def pitfalls(self) -> str:
        """The text of `--pitfalls`."""

    @property
    def key_facts(self) -> dict[str, str | None]:
        """What the comparison key holds in place of the paths of `--pitfalls` and `--from-run`."""

    @property
    def archives(self) -> Sequence[Path]:
        """Another run's snapshots, from which units start."""

    def require_room(self, models: Sequence[Model]) -> None:
        """Refuse a model whose window is too small for the steps' prompts."""

    def scored_problems(self, plan: "Outline") -> Sequence[Problem]: ...


class ReviewChecks(Protocol):
    def check_recipe(
        self,
        recipe: Recipe,
        benchmark: Benchmark,
        problems: Sequence[Problem],
        agent: AgentInfo,
        models: Sequence[Model],
    ) -> list[str]:
        """Refuse reviews that cannot be made. Returns notes for the user."""


class PlanWorkers(Protocol):
    """The machines of a cluster that try one plan's units."""

    @property
    def threads(self) -> int: ...

    @property
    def try_unit(self) -> Callable[..., Awaitable[tuple[Try | None, bool]]]:
        """Called like `unit.try_unit`. It returns the earlier try if the run stopped before a worker was free."""


@dataclass(frozen=True)
class Outline:
    """What a recipe asks for, before any sandbox is started."""

    recipe: Recipe
    benchmark: Benchmark
    staged: Staged | None
    """The benchmark again, if its problems are solved in a box."""
    problems: Sequence[Problem]
    agent: Agent
    prompts: Prompts
    models: Sequence[Model]
    modules: Mapping[str, str]
    """The hashes of a user's benchmark's modules."""
    steps: StepSetup

    @property
    def concurrency(self) -> int:
        # A local server queues what it cannot run at once, and the wait would be on the agent's clock.
        local = any(model.route.provider.local and not model.scripted for model in self.models)
        usual = 1 if local else self.boxes if self.staged or self.agent.needs_box else DEFAULT_CONCURRENCY
        return self.recipe.concurrency or min(usual, self.agent.concurrency or usual)

    @property
    def boxes(self) -> int:
        return min(DEFAULT_CONCURRENCY, BOXES_A_CORE * (os.cpu_count() or 1))

    def units(self) -> Iterator[Unit]:
        """Yield all first attempts before any second, so that a run cut short has touched the most problems."""
        owns, attempts = self.owns, range(self.recipe.k)
        return (
            Unit(problem, attempt) for attempt in attempts for problem in self.problems if owns(problem.id, attempt)
        )

    @property
    def owns(self) -> Owns:
        return self.recipe.units_among(problem.id for problem in self.problems)

    @property
    def size(self) -> int:
        """How many units it runs."""
        return self.recipe.count_units(len(self.problems))


@dataclass(frozen=True)
class Plan(Outline):
    """All that a run needs: the outline, with a working sandbox and the comparison key."""

    sandbox: Sandbox | None
    conditions: Conditions
    key: Key
    notes: tuple[str, ...]
    offers: ServerWindows
    trial_calls: tuple[Call, ...] = ()
    workers: PlanWorkers | None = None
    """The workers that try its units, if this machine does not."""

    @property
    def boxes(self) -> int:
        return BOXES_A_CORE * self.workers.threads if self.workers else super().boxes

    @property
    def scored_problems(self) -> Sequence[Problem]:
        """The problems, with the checks that make their score. Those are fewer for a step that is run alone."""
        return self.steps.scored_problems(self)

    # Testing for a Protocol is slow, so these are not asked again for each unit.
    @cached_property
    def conversational(self) -> Conversational | None:
        return self.benchmark if isinstance(self.benchmark, Conversational) else None

    @cached_property
    def own_solver(self) -> HasOwnSolver | None:
        return self.benchmark if isinstance(self.benchmark, HasOwnSolver) else None

    @cached_property
    def quick_to_grade(self) -> QuickToGrade | None:
        return self.benchmark if isinstance(self.benchmark, QuickToGrade) else None

    @cached_property
    def renamed(self) -> dict[str, str]:
        return renamed_since_format_1(self.benchmark, self.problems, self.agent, self.key)


class CoordinatorFacts(NamedTuple):
    """What a cluster's worker is told, since it has no API key and must use the coordinator's images."""

    models: Sequence[Model]
    offers: ServerWindows
    load_images: LoadImages


@asynccontextmanager
async def outlined(
    recipe: Recipe,
    agent: Agent | None = None,
    *,
    keys: bool = True,
    known: CoordinatorFacts | None = None,
    given: Collection[str] = OPTIONS,
) -> AsyncIterator[Outline]:
    """Load the benchmark, the agent and the models. No sandbox is started.

    `agent` replaces the recipe's. Without `keys`, a provider's API key may be missing. For the recipe of a stored run,
    `given` are the options that the user has just changed. Only those are refused for having no effect, and any other
    is dropped.
    """
    async with AsyncExitStack() as stack:
        with about("benchmark"):
            recipe = fit_to_source(recipe, given)
            benchmark, modules = load_benchmark(recipe)
            staged = benchmark if isinstance(benchmark, Staged) else None
            if isinstance(benchmark, Staged | HasOwnSolver):
                stack.push_async_callback(benchmark.aclose)
            recipe = fit_to_benchmark(recipe, given, benchmark)
            source = recipe.failed_in if "failed_in" in given else None
            with about("failed_in"):
                missed = missed_in(source, benchmark.info.name, benchmark.problems) if source else None
            problems = select(benchmark.problems, recipe, on_offer(benchmark.info, recipe), missed)
            if source:
                # By name, so that a resume or a worker needs nothing of that run, which may have changed or gone.
                recipe = recipe.model_copy(update={"include": tuple(problem.id for problem in problems)})
        with about("by"):
            recipe = recipe.model_copy(update={"by": recipe.by or benchmark.info.by})
            slices(recipe.by, ((problem.id, problem.reported_tags) for problem in problems))
        with about("shots"):
            examples = shots.examples(recipe, problems)
        with about("system_prompt" if recipe.system_prompt else "prompt_template"):
            direct, files = recipe.agent in (None, "direct"), (recipe.system_prompt, recipe.prompt_template)
            asks = recipe.answer_line and direct
            prompts = Prompts.load(*files, problems, asks=asks, examples=examples, sends_history=direct)
        with about("agent"):
            agent = agent or await load_agent(recipe, prompts, benchmark, problems)
            stack.push_async_callback(agent.aclose)
            recipe = fit_to_agent(recipe, given, benchmark, agent)
            steps: StepSetup = hooks.load("steps").prepare(recipe, benchmark, problems, agent, prompts)
        with about("model"):
            # A cloud's library may ask the network for credentials.
            asked = (recipe, agent.info, benchmark.info, problems)
            models = known.models if known else await asyncio.to_thread(models_called, *asked, keys=keys)
        for model in () if known else models:
            if model.role is Role.AGENT:
                require_pins(recipe, model.route, model.api)
        yield Outline(recipe, benchmark, staged, problems, agent, prompts, models, modules, steps)


@asynccontextmanager
async def planned(
    recipe: Recipe,
    agent: Agent | None = None,
    known: CoordinatorFacts | None = None,
    *,
    given: Collection[str] = OPTIONS,
) -> AsyncIterator[Plan]:
    """Plan a run, and keep its sandbox open. No model is called, so context windows are as the servers report them."""
    async with AsyncExitStack() as stack:
        outline = await stack.enter_async_context(outlined(recipe, agent, known=known, given=given))
        recipe, benchmark, problems, agent = outline.recipe, outline.benchmark, outline.problems, outline.agent
        with about("model"):
            offers = known.offers if known else await ask_servers(recipe, outline.models)
            models, on_windows = _with_windows(outline, offers)
        agents = [model for model in models if model.role is Role.AGENT]
        trusted = agent.info.control or (bool(agents) and all(model.scripted for model in agents))
        with about("sandbox"):
            opening = open_sandbox(recipe, benchmark, problems, agent, trusted, known.load_images if known else None)
            sandbox, conditions = await stack.enter_async_context(opening)
        key = await make_key(
            recipe,
            benchmark,
            outline.modules,
            problems,
            sorted({*outline.prompts.columns, *map(plain_name, agent.columns)}),
            agent,
            models,
            sandbox,
            conditions,
            outline.steps.key_facts,
        )
        notes = [*benchmark.info.notes, *agent.notes, *conditions.notes, *unused_models(recipe, models), *on_windows]
        if agents:
            notes.extend(_warnings(recipe, agents[0], outline.prompts, problems))
        parts: dict[str, Any] = vars(outline) | {"recipe": _with_absolute_paths(recipe), "models": models}
        yield Plan(**parts, sandbox=sandbox, conditions=conditions, key=key, notes=tuple(notes), offers=offers)


def may_use_sandbox(outline: Outline) -> bool:
    """Say whether a sandbox's options can matter. A control stands for any agent, and a plugin may read them."""
    agent, benchmark = outline.agent, outline.benchmark
    # A benchmark with its own solver may bring a sandbox of its own, to which --sandbox gives consent.
    needed = outline.staged or benchmark.info.limits or isinstance(benchmark, HasOwnSolver)
    return bool(needed or agent.needs_box or agent.info.control or reads_recipe(outline.recipe.benchmark))


def require_sandbox_used(outlines: Collection[Outline]) -> None:
    """Refuse a sandbox's options if none of these runs needs one. Arms share them, so one that does is enough."""
    for outline in () if any(map(may_use_sandbox, outlines)) else outlines:
        names = {"benchmark": outline.benchmark.info.name, "agent": outline.agent.info.name}
        without_unused(outline.recipe, lambda need: need is Need.CODE, OPTIONS, **names)


async def confirmed(plan: Plan, trials: WindowTrials | None = None) -> Plan:
    """Confirm the plan's context windows with trial calls. Opening the run's folder puts those on record."""
    longest = sys.maxsize
    if plan.agent.single_call and Role.USER not in plan.benchmark.info.roles and plan.offers:
        plain_text = not any(p.images or p.history or p.tools for p in plan.problems)
        sizes = (len(f"{plan.prompts.system or ''}{plan.prompts.user(p)}".encode()) for p in plan.problems)
        longest = max(sizes) if plain_text else longest
    offers, calls = await (trials or WindowTrials()).make(plan.recipe, plan.models, plan.offers, longest)
    if offers == plan.offers:
        return replace(plan, trial_calls=calls)
    (_, outdated), (models, on_windows) = _with_windows(plan, plan.offers), _with_windows(plan, offers)
    notes = (*(note for note in plan.notes if note not in outdated), *on_windows)
    key = plan.key.model_copy(update=models_part(plan.recipe, models))
    return replace(plan, models=models, key=key, notes=notes, offers=offers, trial_calls=calls)


def _with_windows(outline: Outline, offers: ServerWindows) -> tuple[list[Model], list[str]]:
    """Return the models with their context windows, and notes on those. Refuses what does not fit in them."""
    recipe, info = outline.recipe, outline.agent.info
    models = with_windows(recipe, outline.models, offers)
    outline.steps.require_room(models)
    needed = isinstance(outline.agent, HasBuiltInLoop) or recipe.follows_plan
    reviews: ReviewChecks = hooks.load("reviews")
    on_reviews = reviews.check_recipe(recipe, outline.benchmark, outline.problems, info, models)
    return models, [*window_notes(recipe, models, offers, needed=needed), *on_reviews]


def first_call(model: Model, prompts: Prompts, problem: Problem, *, bound: bool) -> CallEstimate:
    """Size a call that holds only the problem's prompt: its upper bound, or else an estimate."""
    dialect, protocol, images = DIALECTS[model.api], PROTOCOLS[model.api], list[int]()
    body = dialect.body(model.route.model, *prompts.call(problem, prompts.user(problem), dialect))
    if problem.images:
        body[protocol.turns_field] = without_images(protocol, body[protocol.turns_field], model.route, images)
        # One that the relay cannot size is booked at the window.
        images += [model.context_window or 0] * (len(images) < len(problem.images))
    factors = protocol.cost_factors(body, raw := orjson.dumps(body))
    most = len(raw) + FRAMING + factors.hidden_tokens + sum(images)
    tokens = most if bound else estimate_tokens(len(raw)) + sum(min(one, CLAUDE_IMAGE) for one in images)
    return estimate_call(model.route.name, model.price, tokens, None, factors, worst_case=bound, media=bool(images))


def _with_absolute_paths(recipe: Recipe) -> Recipe:
    """Make the recipe's paths absolute, so that the run can be resumed from any folder."""

    def whole(path: str | Path) -> Path:
        return Path(path).expanduser().absolute()

    paths: dict[str, object] = {name: whole(value) for name, value in recipe if isinstance(value, Path)}
    paths["benchmark"] = anchored(recipe)
    if recipe.agent and recipe.agent.startswith("replay:"):
        paths["agent"] = f"replay:{whole(recipe.agent.removeprefix('replay:'))}"
    elif recipe.agent and is_agent_file(recipe.agent):
        paths["agent"] = str(whole(recipe.agent))
    paths["grader"] = grader_from(Path.cwd(), recipe.grader)
    return recipe.model_copy(update=paths | {"out": None})


def _warnings(recipe: Recipe, model: Model, prompts: Prompts, problems: Sequence[Problem]) -> Iterator[str]:
    if recipe.temperature is not None and (why := ignores_temperature(model.route, Rules.of(recipe).pins)):
        yield why
    if recipe.max_usd_per_unit is None:
        return
    strict, longest = recipe.cap_mode == "strict", max(problems, key=lambda problem: len(prompts.user(problem)))
    estimate = first_call(model, prompts, longest, bound=False)
    reply = SHORT_REPLY if strict else FIRST_REPLY
    needed = estimate.cost(min(reply, recipe.max_tokens or reply))
    if needed > recipe.max_usd_per_unit:
        yield (
            f"Warning: the cap per unit, ${plain(recipe.max_usd_per_unit)}, is too small for a first call on problem "
            f"{longest.id}, which needs about ${plain(needed)}. A unit that reaches its cap counts against the agent."
        )
