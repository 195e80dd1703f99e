"""Settles a run's steps before it starts, and refuses settings that cannot work."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from evenhand.agents.prompts import Prompts
from evenhand.inputs.text import read_text
from evenhand.options.harness import Harness, with_rescue
from evenhand.options.recipe import OPTIONS, Recipe
from evenhand.records.agent import Agent
from evenhand.records.base import digest
from evenhand.records.benchmark import Benchmark
from evenhand.records.call import Role
from evenhand.records.errors import InputError, StoreError, suggest
from evenhand.records.problem import Problem
from evenhand.records.stage import Staged
from evenhand.records.steps import Planned, PlanStep, StepRecord, StepStatus, Verifiable
from evenhand.records.unit import unit_id
from evenhand.results.run import manifest_of
from evenhand.runner.planning.models import Model
from evenhand.runner.planning.plan import Outline
from evenhand.steps.grading import scored_problems
from evenhand.steps.lessons import LESSONS_FILE
from evenhand.steps.plans import INTEGRATION, PLANNING, PlanError, in_order
from evenhand.steps.prompts import (
    BYTES_A_TOKEN,
    FRAME,
    PromptBudget,
    shared_prefix,
    size_of,
)
from evenhand.store.folder import reading
from evenhand.store.snapshots import Snapshots

MAX_PITFALLS = 2**20
_MOST_OF_A_WINDOW = 2 / 3
_SHORTEST_PLAN = 3
"""In conversations: making it, one step, and the integration."""


class StartingPoint(NamedTuple):
    """Where a step that runs alone starts: after the reference's earlier steps, or after another run's."""

    earlier: tuple[StepRecord, ...]
    archive: Path | None = None
    """The work folder to start from. None where the reference's solutions make it."""


@dataclass(frozen=True)
class PreparedSteps:
    """All that is settled about a run's steps before it starts."""

    harness: Harness = field(default_factory=Harness)
    pitfalls: str = ""
    plans: Mapping[str, tuple[PlanStep, ...]] = field(default_factory=dict)
    """The reference plan of each problem, if that is the one to follow."""
    starts: Mapping[str, StartingPoint] = field(default_factory=dict)
    longest_prefix: int = 0

    @property
    def key_facts(self) -> dict[str, str | None]:
        """Hash the pitfalls and the starting points. An archive is named by its content."""
        taken = {
            problem: [start.archive.name, [(s.status, s.note, s.lessons, s.verification) for s in start.earlier]]
            for problem, start in self.starts.items()
            if start.archive
        }
        return {
            "pitfalls": digest(self.pitfalls) if self.pitfalls else None,
            "from_run": digest(taken) if taken else None,
        }

    @property
    def archives(self) -> list[Path]:
        return [start.archive for start in self.starts.values() if start.archive]

    def scored_problems(self, plan: Outline) -> Sequence[Problem]:
        return scored_problems(plan)

    def require_room(self, models: Sequence[Model]) -> None:
        """Refuse a model whose window a step's opening prompt would leave too full to work in."""
        for model in models if self.longest_prefix else ():
            takes_steps = model is models[0] or model.given in self.harness.step_models.values()
            if model.role is not Role.AGENT or not model.window or not takes_steps:
                continue
            pack = PromptBudget.of(model.window, self.harness).total + FRAME
            if (self.longest_prefix + pack) / BYTES_A_TOKEN > model.window * _MOST_OF_A_WINDOW:
                raise InputError(
                    f"The window of {model.route.name}, {model.window:,} tokens, is too small for these steps. The "
                    f"specification, rules and pitfalls take about {self.longest_prefix // BYTES_A_TOKEN:,} and a "
                    f"step's pack up to {pack // BYTES_A_TOKEN:,}, and a third must stay free to work in. "
                    "Raise the window, or shorten the pitfalls or the notes."
                )


def prepare(
    recipe: Recipe, benchmark: Benchmark, problems: Sequence[Problem], agent: Agent, prompts: Prompts
) -> PreparedSteps:
    """Check the options for long tasks, and load the pitfalls, the plans and the starting points."""
    _require_workable(recipe, benchmark, agent)
    pitfalls = read_text(recipe.pitfalls, MAX_PITFALLS).strip() if recipe.pitfalls else ""
    if recipe.pitfalls and not pitfalls:
        raise InputError(f"{recipe.pitfalls} is empty. Write the pitfalls in it, or leave the option out.")
    if not recipe.follows_plan:
        return PreparedSteps(recipe, pitfalls)
    longest = max(size_of(shared_prefix(prompts.user(p), recipe, pitfalls, LESSONS_FILE)) for p in problems)
    if recipe.plan_source == "agent":
        _require_known(recipe, (PLANNING, INTEGRATION), "a plan that is yet to be made")
        _require_enough(recipe, benchmark, _SHORTEST_PLAN)
        return PreparedSteps(recipe, pitfalls, longest_prefix=longest)
    assert isinstance(benchmark, Planned)
    plans = {problem.id: _reference_plan(benchmark, problem) for problem in problems}
    _require_known(recipe, dict.fromkeys(step.id for plan in plans.values() for step in plan), "the plan")
    _require_enough(recipe, benchmark, 1 if recipe.step else max(map(len, plans.values())))
    return PreparedSteps(recipe, pitfalls, plans, _starts(recipe, problems, plans), longest)


def _reference_plan(benchmark: Planned, problem: Problem) -> tuple[PlanStep, ...]:
    if not (steps := benchmark.plan(problem)):
        raise InputError(f"The problem '{problem.id}' has no reference plan. Give --plan-source agent.")
    try:
        return in_order(steps)
    except PlanError as error:
        raise InputError(f"The reference plan of '{problem.id}' cannot be used. {error}") from error


def _starts(
    recipe: Recipe, problems: Sequence[Problem], plans: Mapping[str, Sequence[PlanStep]]
) -> dict[str, StartingPoint]:
    if recipe.step is None:
        return {}
    for problem, plan in plans.items():
        if all(step.id != recipe.step for step in plan):
            raise InputError(f"--step: the plan of '{problem}' has no step '{recipe.step}'. Leave that problem out.")
    if recipe.from_run:
        return _after_run(recipe.from_run.expanduser(), recipe.step, problems, plans)
    return {problem: _after_reference(plan, recipe.step) for problem, plan in plans.items()}


def _after_reference(plan: Sequence[PlanStep], step: str) -> StartingPoint:
    earlier = plan[: [one.id for one in plan].index(step)]
    return StartingPoint(tuple(StepRecord(**dict(one), status=StepStatus.DONE) for one in earlier))


def _after_run(
    folder: Path, step: str, problems: Sequence[Problem], plans: Mapping[str, Sequence[PlanStep]]
) -> dict[str, StartingPoint]:
    """Find each problem's starting point in another run, from the first attempt that reached the step."""
    starts = {}
    with reading(folder) as evidence:
        manifest, hashes = manifest_of(evidence, folder), evidence.hashes()
        # A regrade's recipe is that of its grading, and only its key tells how the agent worked.
        recipe, harness = manifest.recipe, manifest.key.harness
        if harness.get("plan_source") != "reference" or harness.get("step"):
            raise InputError(f"--from-run needs a run of the whole reference plan, and {folder} is not one.")
        for problem in problems:
            if problem.id not in hashes or hashes[problem.id].instruction != digest(problem.instruction):
                raise InputError(f"{folder} did not run the problem '{problem.id}', or had another instruction for it.")
            at = [one.id for one in plans[problem.id]].index(step)
            ids = [one.id for one in plans[problem.id][: at + 1]]
            tries = (tried for n in range(recipe.k) for tried in evidence.tries(unit_id(problem.id, n))[-1:])
            walks = (tried.steps[: at + 1] for tried in tries if tried.gradable)
            steps = next((walk for walk in walks if [one.id for one in walk if one.before] == ids), None)
            if steps is None:
                raise InputError(f"In {folder}, no attempt at '{problem.id}' reached the step '{step}'.")
            try:
                (archive,) = Snapshots(folder).paths([str(steps[-1].before)])
            except StoreError as error:
                raise InputError(str(error)) from error
            starts[problem.id] = StartingPoint(steps[:-1], archive)
    return starts


def _require_workable(recipe: Recipe, benchmark: Benchmark, agent: Agent) -> None:
    for reason in (*_conflicts_among_options(recipe), *_conflicts_with_run(recipe, benchmark, agent)):
        raise InputError(reason)


def _require_known(recipe: Recipe, ids: Collection[str], whose: str) -> None:
    for option, name in [("--step", recipe.step), *(("--step-models", name) for name in recipe.step_models)]:
        if name and name not in ids:
            raise InputError(f"{option}: {whose} has no step '{name}'.{suggest(name, ids)} Give {', '.join(ids)}.")


def _require_enough(recipe: Recipe, benchmark: Benchmark, conversations: int) -> None:
    """Refuse a budget that cannot give each conversation a call, as a step would then fail by the recipe alone."""
    budgets = {"max_turns": recipe.max_turns or benchmark.info.turns, "max_calls_per_unit": recipe.max_calls_per_unit}
    for name, budget in budgets.items():
        if budget is None:
            continue
        flag = OPTIONS[name].flag
        if budget < conversations:
            raise InputError(f"{flag} {budget} is for the whole unit, which has {conversations} conversations.")
        if recipe.rescue and (extra := with_rescue(budget, recipe.rescue_share) - budget) < conversations:
            raise InputError(
                f"--rescue-share {recipe.rescue_share:g} of {flag} {budget} is {extra}, and {conversations} "
                "conversations may each need a rescue. Raise either."
            )


def _conflicts_among_options(recipe: Recipe) -> Iterator[str]:
    if recipe.step and recipe.plan_source == "agent":
        yield "--step needs the reference plan, since an agent's own steps have no checks to score one by."
    if recipe.note_tokens and recipe.notes_tokens and recipe.note_tokens > recipe.notes_tokens:
        yield "--note-tokens is for one note, and cannot be more than --notes-tokens, which is for all."


def _conflicts_with_run(recipe: Recipe, benchmark: Benchmark, agent: Agent) -> Iterator[str]:
    name = agent.info.name
    if recipe.follows_plan:
        if not (isinstance(benchmark, Staged) and isinstance(benchmark, Verifiable)):
            yield (
                f"{benchmark.info.name} cannot be divided into steps, since it has no build and tests to run after "
                "each. Plans are for service benchmarks, such as brokerage."
            )
        if recipe.plan_source == "reference" and not isinstance(benchmark, Planned):
            yield f"{benchmark.info.name} has no reference plan. Give --plan-source agent."
        if recipe.plan_source == "agent" and agent.info.control:
            yield f"The control {name} makes no plan. Give --plan-source reference."
    if recipe.step_models and not agent.info.apis:
        yield f"--step-models cannot work with the agent {name}, which is given no model."
    if recipe.pitfalls and agent.info.name == "replay":
        yield "--pitfalls cannot reach the agent replay, whose answers are given."
