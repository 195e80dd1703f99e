"""The built-in scripted models on a long task: they make a plan, and write each step's files one by one."""

import re
from collections.abc import Awaitable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import orjson

from evenhand.providers.scripted import shell
from evenhand.providers.scripted.attempts import AttemptCounter, AttemptNumbers
from evenhand.providers.scripted.models import GIVING_UP, MODELS, SUBMIT
from evenhand.providers.scripted.script import Reply, Request, Script
from evenhand.records.problem import Problem
from evenhand.records.stage import Staged
from evenhand.records.steps import Planned, PlanStep
from evenhand.runner.planning.plan import Plan
from evenhand.steps.plans import INTEGRATION, PLAN_FILE, PLANNING, STEP_HEADING, in_order

_STEP = re.compile(rf"^{STEP_HEADING}(\S+)$", re.MULTILINE)
# Compaction drops old turns, so the latest result says how far the step has come.
_PART = re.compile(r"^Part (\d+) of \d+ is done", re.MULTILINE)
_LONGEST_GOAL = 400


class BuildPiece(NamedTuple):
    """One step of a plan, and the folders of the solutions that complete it."""

    step: PlanStep
    solutions: Sequence[Path]


def own_plan(reference: Sequence[BuildPiece]) -> list[BuildPiece]:
    """Make another plan for the same work, from the reference's steps two at a time."""
    *steps, last = reference
    made: list[BuildPiece] = []
    for number, pair in enumerate(zip_longest(steps[::2], steps[1::2]), 1):
        pieces = [piece for piece in pair if piece]
        goal = " ".join(piece.step.goal for piece in pieces)[:_LONGEST_GOAL]
        step = PlanStep(id=f"part-{number}", goal=goal, needs=tuple(piece.step.id for piece in made[-1:]))
        made.append(BuildPiece(step, [folder for piece in pieces for folder in piece.solutions]))
    return [*made, last]


class PlanningScript:
    """A script that plans a long task and writes its steps. Other requests go to `otherwise`."""

    def __init__(
        self, plans: Mapping[str, Sequence[BuildPiece]], otherwise: Script, own: AttemptNumbers | None = None
    ) -> None:
        """`plans` holds the steps for each problem's prompt."""
        self._plans = sorted(plans.items(), key=lambda one: -len(one[0]))
        self._otherwise = otherwise
        self._attempts = AttemptCounter(own)

    def __call__(self, request: Request) -> Reply | Awaitable[Reply]:
        said = next((text for source, text in request.heard if source == "user" and _STEP.search(text)), "")
        prompt, plan = next((one for one in self._plans if one[0] in said), ("", ()))
        if not plan or request.model not in MODELS:
            return self._otherwise(request)
        name, tool = _STEP.findall(said)[0], shell.shell_of(request)
        submits = tool and SUBMIT in said
        if name == PLANNING:
            steps = orjson.dumps([p.step.model_dump(exclude={"checks"}) for p in plan if p.step.id != INTEGRATION])
            commands, last_words = [_writing_plan(steps.decode())] if submits else [], steps.decode()
        else:
            folders = (folder for piece in plan if piece.step.id == name for folder in piece.solutions)
            commands = [command for folder in folders for command in shell.parts_of(folder)]
            last_words = f"The step {name} is done, in {len(commands)} parts."
        source, latest = request.heard[-1]
        done = max((int(n) for result in request.tool_results for n in _PART.findall(result)), default=0)
        if not tool:
            return Reply(last_words if name == PLANNING else f"The step {name} is under way.")
        if source == "tool" and GIVING_UP in latest:
            command, last_words = None, GIVING_UP
        elif not done and name != PLANNING and not self._succeeds(request, prompt, name, len(plan)):
            command = f"echo {GIVING_UP}"
        elif done < len(commands):
            command = f"{commands[done]}\necho Part {done + 1} of {len(commands)} is done."
        else:
            command = None
        if command := command or (SUBMIT if submits else None):
            return Reply("", tool_calls=(shell.call(request, tool, command),))
        return Reply(last_words)

    def _succeeds(self, request: Request, prompt: str, step: str, steps: int) -> bool:
        """Draw whether a step succeeds, at odds that make a model's share one of attempts and not of steps."""
        draw = self._attempts.luck(request.model, prompt, step)
        return bool(draw < MODELS[request.model] ** (1 / steps))


def script_for(plan: Plan, otherwise: Script, own: AttemptNumbers) -> Script:
    assert plan.staged
    divide = own_plan if plan.recipe.plan_source == "agent" else list
    return PlanningScript(
        {plan.prompts.user(p): divide(_pieces(plan.staged, p)) for p in plan.problems}, otherwise, own
    )


def _pieces(staged: Staged, problem: Problem) -> list[BuildPiece]:
    if isinstance(staged, Planned) and (steps := staged.plan(problem)):
        return [BuildPiece(step, [*filter(None, [staged.solution(problem, step.id)])]) for step in in_order(steps)]
    whole = [step.solution for step in staged.steps(problem) if step.solution]
    return [
        BuildPiece(PlanStep(id="all", goal="Build all of it."), whole),
        BuildPiece(PlanStep(id=INTEGRATION, goal=""), []),
    ]


def _writing_plan(plan: str) -> str:
    return shell.with_input(f'cat > "$EVENHAND_ROOT{PLAN_FILE}"', plan)
