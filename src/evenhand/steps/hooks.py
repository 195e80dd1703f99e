"""What the runner calls of this feature. `runner/hooks.py` says where."""

from typing import TYPE_CHECKING

from evenhand.runner.planning.plan import Plan
from evenhand.steps.grading import grade
from evenhand.steps.plan_run import follow_plan
from evenhand.steps.setup import prepare

if TYPE_CHECKING:
    from collections.abc import Callable

    from evenhand.providers.scripted import Script
    from evenhand.providers.scripted.attempts import AttemptNumbers
    from evenhand.runner.planning.plan import StepSetup
    from evenhand.runner.scripted import ScriptedSteps
    from evenhand.runner.unit import StepHooks
    from evenhand.steps import hooks

__all__ = ["follow_plan", "grade", "prepare", "scripted_model"]


def scripted_model(plan: Plan, otherwise: "Script", own: "AttemptNumbers") -> "Script":
    from evenhand.steps.scripted import script_for

    return script_for(plan, otherwise, own)


if TYPE_CHECKING:
    # The runner loads this module by name, so these have mypy check it against what the runner expects.
    _prepare: Callable[..., StepSetup] = prepare
    _in_a_unit: StepHooks = hooks
    _scripted: ScriptedSteps = hooks
