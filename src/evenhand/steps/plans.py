"""Checks and orders the steps of a plan, and reads a plan that an agent wrote."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from evenhand.records.base import storable
from evenhand.records.errors import suggest
from evenhand.records.steps import (
    PlanStep,
)

INTEGRATION = "integration"
"""The last step of every plan, which needs all the others."""
STEP_HEADING = "# Your step: "
"""With its id, the line that opens a step's own part of the prompt."""
PLANNING = "planning"
"""The conversation in which an agent makes its plan. It is no step, but `step_models` may name it."""

PLAN_FILE = "/logs/agent/plan.json"

MAX_STEPS, MAX_PLAN_BYTES = 50, 2**18
_ID = re.compile(r"\w[\w.-]{0,39}")
_INTEGRATION = PlanStep(
    id=INTEGRATION, goal="Try the whole work as its user would, and mend whatever breaks the specification."
)
_SYNONYMS = {"needs": ("needs", "depends_on", "dependencies"), "goal": ("goal", "description")}


class PlanError(Exception):
    """A plan cannot be used. The message is for whoever made it."""


def in_order(steps: Sequence[PlanStep], most: int = MAX_STEPS) -> tuple[PlanStep, ...]:
    """Put each step after those that it needs, and otherwise keep the order. Adds the integration step if missing."""
    last = next((step for step in steps if step.id == INTEGRATION), _INTEGRATION)
    waiting = [step for step in steps if step.id != INTEGRATION]
    if not waiting:
        raise PlanError(f"It has no step before '{INTEGRATION}'.")
    if len(waiting) >= most:
        raise PlanError(f"With '{INTEGRATION}' it has {len(waiting) + 1} steps, and may have {most}.")
    _vet(steps)
    try:
        TopologicalSorter({step.id: step.needs for step in waiting} | {last.id: [s.id for s in waiting]}).prepare()
    except CycleError as error:
        raise PlanError(f"These steps wait for each other: {', '.join(error.args[1])}.") from error
    done: dict[str, PlanStep] = {}
    while waiting:
        ready = next(step for step in waiting if done.keys() >= set(step.needs))
        waiting.remove(ready)
        done[ready.id] = ready
    return (*done.values(), last.model_copy(update={"needs": tuple(done)}))


def _vet(steps: Sequence[PlanStep]) -> None:
    ids = Counter(step.id for step in steps)
    for step in steps:
        if not _ID.fullmatch(step.id) or step.id == PLANNING:
            raise PlanError(
                f"{step.id[:60]!r} cannot be an id. Use up to 40 letters, digits, - and _, and not '{PLANNING}'."
            )
        if ids[step.id] > 1:
            raise PlanError(f"{ids[step.id]} steps are called '{step.id}'.")
        if not step.goal.strip():
            raise PlanError(f"'{step.id}' has no goal.")
        for unknown in (need[:60] for need in step.needs if need not in ids):
            raise PlanError(f"'{step.id}' needs {unknown!r}, and there is no such step.{suggest(unknown, ids)}")


def read_plan(text: str) -> list[PlanStep]:
    """Read a JSON list of steps, or an object with one under `steps`, with any words or fences around it."""
    start = re.search(r'\[\s*\{|\{\s*"', text)
    if start is None:
        raise PlanError("It holds no JSON list of steps.")
    try:
        found = json.JSONDecoder(strict=False).raw_decode(text[start.start() : MAX_PLAN_BYTES])[0]
    except (ValueError, RecursionError) as error:
        raise PlanError(f"It is not valid JSON: {error}.") from error
    listed = found.get("steps") if isinstance(found, dict) else found
    if not isinstance(listed, list) or not all(isinstance(one, dict) for one in listed):
        raise PlanError('It must be a list of steps, each an object with "id", "goal" and "needs".')
    return [_step(one) for one in listed]


def _step(given: dict[str, Any]) -> PlanStep:
    fields = {name.lower(): value for name, value in given.items()}
    needs, goal = (next(filter(None, map(fields.get, names)), None) for names in _SYNONYMS.values())
    ids = [fields.get("id"), *(needs if isinstance(needs, list) else [needs] if needs else [])]
    if not isinstance(goal, str) or not all(type(one) in (str, int) for one in ids):
        raise PlanError('Each step needs an "id" and a "goal", both text, and its "needs" must be a list of ids.')
    own, *others = ("-".join(storable(str(one)).lower().split()) for one in ids)
    return PlanStep(id=own, goal=" ".join(storable(goal).split()), needs=tuple(dict.fromkeys(others)))
