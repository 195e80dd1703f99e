"""Lists the requirements that a review asks about, and refuses recipes that cannot be reviewed."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from evenhand.options.recipe import Recipe
from evenhand.records.agent import AgentInfo
from evenhand.records.benchmark import Benchmark
from evenhand.records.call import Role
from evenhand.records.errors import InputError, suggest
from evenhand.records.problem import Problem
from evenhand.records.review import Requirement
from evenhand.reviews.reviewer import ASSUMED_WINDOW, LEAST_BYTES, room_for_work
from evenhand.runner.planning.models import Model


@runtime_checkable
class HasRequirements(Protocol):
    """A benchmark that divides what its problems ask into requirements."""

    def requirements(self, problem: Problem) -> Sequence[Requirement]: ...


MAX_REQUIREMENTS = 200
WHOLE = "The work is correct: it does all that the task asks."


def requirements_of(benchmark: Benchmark, problem: Problem) -> Sequence[Requirement]:
    """The benchmark's requirements, or else one that means a pass. No check's id is shown: it hints at the test."""
    given = benchmark.requirements(problem) if isinstance(benchmark, HasRequirements) else ()
    return given or [Requirement(id="correct", text=WHOLE, checks=tuple(c.id for c in problem.checks if c.required))]


def listed(requirements: Sequence[Requirement]) -> str:
    return "\n".join(f"- {requirement.id}: {requirement.text}" for requirement in requirements)


def task_for_reviewer(benchmark: Benchmark, problem: Problem) -> dict[str, str]:
    """Describe the task in the benchmark's words, not the agent's template, so that every arm is reviewed alike."""
    return {"task": problem.instruction, "requirements": listed(requirements_of(benchmark, problem))}


def check_recipe(
    recipe: Recipe, benchmark: Benchmark, problems: Sequence[Problem], agent: AgentInfo, models: Sequence[Model]
) -> list[str]:
    """Refuses what cannot be reviewed. Returns notes for the user."""
    if not (recipe.self_review or recipe.reviewer_model):
        return []
    option = "--self-review" if recipe.self_review else "--reviewer-model"
    if recipe.step:
        raise InputError(f"{option} asks about the whole task, and --step does only a part of it. Leave one out.")
    if Role.USER in benchmark.info.roles:
        raise InputError(f"{option} looks at an answer or at files, and {benchmark.info.name} is a conversation.")
    reviewer = reviewer_among(models)
    for problem in problems:
        _require_valid(problem, requirements_of(benchmark, problem))
        if reviewer and room_for_work(reviewer.context_window, task_for_reviewer(benchmark, problem)) < LEAST_BYTES:
            known = reviewer.context_window
            window = f"{known:,} tokens" if known else f"unknown, so taken as {ASSUMED_WINDOW:,} tokens"
            raise InputError(
                f"The problem '{problem.id}' fills the window of the reviewer, {reviewer.route.name} ({window}), and "
                "leaves no room for the work. Name a reviewer with a larger one."
            )
    notes = []
    if recipe.self_review and not agent.apis:
        notes.append("No self-review is asked for here, as no agent's model is called.")
    agents = {model.route.name for model in models if model.role is Role.AGENT}
    if reviewer and reviewer.route.name in agents:
        notes.append(f"Warning: the reviewer, {reviewer.route.name}, is the agent's model, and may favour its work.")
    return notes


def reviewer_among(models: Sequence[Model]) -> Model | None:
    return next((model for model in models if model.duty == "reviewer"), None)


def _require_valid(problem: Problem, requirements: Sequence[Requirement]) -> None:
    where, known = f"The problem '{problem.id}'", {check.id for check in problem.checks}
    if not all(isinstance(one, Requirement) for one in requirements) or len(requirements) > MAX_REQUIREMENTS:
        raise InputError(f"{where} needs a list of at most {MAX_REQUIREMENTS} evenhand.Requirement.")
    ids = Counter(requirement.id for requirement in requirements)
    for requirement in requirements:
        if ids[requirement.id] > 1:
            raise InputError(f"{where} has {ids[requirement.id]} requirements called '{requirement.id}'.")
        if unknown := [check for check in requirement.checks if check not in known]:
            raise InputError(
                f"{where} has no check '{unknown[0]}', which the requirement '{requirement.id}' names."
                + suggest(unknown[0], known)
            )
