"""Opens the sandbox in which a run's code runs, and prepares its images."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from evenhand.benchmarks.hubs.hub_client import cache as hub_cache
from evenhand.options.recipe import OPTIONS, Recipe
from evenhand.records.agent import ANSWER_FILE, Agent
from evenhand.records.benchmark import Benchmark
from evenhand.records.box import Access, Box, Environment, Host
from evenhand.records.check import Finding
from evenhand.records.errors import InputError, SandboxError, about
from evenhand.records.problem import Problem
from evenhand.records.sandbox import Sandbox
from evenhand.records.stage import Conditions, Stage, Staged, Step
from evenhand.runner.planning.abilities import HasOwnSolver
from evenhand.runner.planning.plugins import load_sandbox

LoadImages = Callable[[Sandbox], Awaitable[None]]
"""Loads images that were built elsewhere into a sandbox, so that it does not build its own."""
EMPTY = Environment(name="an empty work folder", portable=True)
HOW_TO_ANSWER = f"\n\nGive your answer as your last message, or write it to {ANSWER_FILE} in the work folder."


@asynccontextmanager
async def open_sandbox(
    recipe: Recipe,
    benchmark: Benchmark,
    problems: Sequence[Problem],
    agent: Agent,
    trusted: bool,
    load_images: LoadImages | None,
) -> AsyncIterator[tuple[Sandbox | None, Conditions]]:
    """Open the sandbox, and build its images and the agent's program. It is None if the run needs none."""
    if isinstance(benchmark, HasOwnSolver):
        yield None, Conditions()
        return
    staged = benchmark if isinstance(benchmark, Staged) else None
    environments = [e for p in problems for e in staged.environments(p)] if staged else []
    if agent.needs_box and not staged:
        environments.append(EMPTY)
    sandbox = await load_sandbox(
        recipe, environments, needed=bool(environments or benchmark.info.limits), trusted=trusted
    )
    if sandbox is None:
        # Not refused, since an experiment's arms and a launch's jobs share them, and some of those may need them.
        unused = (OPTIONS[name] for name in ("sandbox", "allow_env") if getattr(recipe, name) != OPTIONS[name].default)
        yield None, Conditions(notes=tuple(f"{one.flag} is not used: this run starts no sandbox." for one in unused))
        return
    async with aclosing(sandbox):
        host = sandbox if isinstance(sandbox, Host) else None
        if environments and host is None:
            raise InputError(f"The sandbox {sandbox.name} runs single commands, and this run needs one kept open.")
        if recipe.agent_docker and not getattr(sandbox, "gives_docker", False):
            raise InputError("--agent-docker needs --sandbox docker.")
        try:
            if load_images:
                await load_images(sandbox)
            with about("agent"):
                await agent.build_for(sandbox)
            if staged and host:
                conditions = await staged.prepare(problems, host)
            else:
                image = await host.prepare(EMPTY) if host else ""
                data = [Path(path).expanduser() for path in (recipe.data, recipe.benchmark, hub_cache()) if path]
                conditions = Conditions({"*": image} if image else {}, hidden=tuple(filter(Path.exists, data)))
        except SandboxError as error:
            raise InputError(f"{error} Nothing was spent.") from error
        yield sandbox, _labelled(conditions, recipe, sandbox, problems)


def _labelled(conditions: Conditions, recipe: Recipe, sandbox: Sandbox, problems: Sequence[Problem]) -> Conditions:
    """Add the labels and notes that say how the run is not isolated."""
    labels, notes = dict(conditions.labels), list(conditions.notes)
    if not sandbox.isolated:
        notes.append(f"Code runs in the {sandbox.name} sandbox, which does not isolate it from this machine.")
    if recipe.agent_docker:
        labels = {problem.id: (*labels.get(problem.id, ()), "agent-docker") for problem in problems}
        notes.append("The agent has Docker, and with it all the rights of the engine's root. It is not isolated.")
    return replace(conditions, labels={name: some for name, some in labels.items() if some}, notes=tuple(notes))


class EmptyStage:
    """The stage for an agent that needs a box, on a problem that brings none."""

    def __init__(self, box: Box, problem: Problem) -> None:
        self.box = box
        self._steps = iter([Step(problem.instruction)])

    async def next_step(self) -> Step | None:
        return next(self._steps, None)

    async def snapshot(self, into: Path) -> None:
        await self.box.end_processes()
        await self.box.archive([self.box.workdir], into, exclude=["__pycache__"])

    async def review(self, archive: Path) -> Sequence[Finding]:
        return ()


@asynccontextmanager
async def empty_stage(problem: Problem, host: Host, access: Access) -> AsyncIterator[Stage]:
    async with host.open(EMPTY, access) as box:
        yield EmptyStage(box, problem)
