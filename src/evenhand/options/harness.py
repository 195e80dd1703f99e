"""The options that say how a long task is carried out and reviewed."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, field_validator, model_validator

from evenhand.options.declaration import Need, Option, OptionGroup
from evenhand.options.example_models import LARGE
from evenhand.options.values import ANY_CASE, Count
from evenhand.records.call import Role

PlanSource = Literal["reference", "agent", "none"]
Compaction = Literal["tool_result_mask", "structured_eviction", "none"]
_Amount = TypeVar("_Amount", int, float)


def with_rescue(budget: _Amount, share: float) -> _Amount:
    """A unit's budget together with what its rescues may add. A count is rounded down."""
    return type(budget)(Decimal(str(budget)) * (1 + Decimal(str(share))))


class StepOptions(OptionGroup):
    heading, form_step = "Long tasks", "Agent"

    plan_source: Annotated[
        PlanSource,
        ANY_CASE,
        Option(
            "Plan",
            "",
            "Whose plan divides a long task into steps: the benchmark's, the agent's, or none.",
            key="harness",
            always_with=("benchmark",),
        ),
    ] = "none"
    step: Annotated[
        str | None,
        Option(
            "One step alone",
            "ID",
            "Run only this step of the reference plan, from the snapshot before it.",
            key="harness",
            always_with=("plan_source",),
            needs=(Need.PLAN,),
        ),
    ] = None
    from_run: Annotated[
        Path | None,
        Option(
            "From this run's snapshot",
            "DIR",
            "Start that step from this run's snapshot, in place of the reference's.",
            key="harness",
            always_with=("plan_source",),
            needs=("step",),
        ),
    ] = None
    step_models: Annotated[
        dict[str, str],
        Option(
            "Models by step",
            "STEP=MODEL",
            f"Another model for a step, such as orders={LARGE}.",
            key="harness",
            models=(Role.AGENT, "step"),
            always_with=("plan_source",),
            needs=(Need.PLAN,),
        ),
    ] = Field(default_factory=dict)
    pitfalls: Annotated[
        Path | None,
        Option(
            "Known pitfalls file",
            "FILE",
            "A file of known pitfalls, which every step is told.",
            key="harness",
            always_with=("plan_source",),
        ),
    ] = None
    verify: Annotated[
        bool,
        Option(
            "Verify each step",
            "",
            "Build and test after each step.",
            key="harness",
            always_with=("plan_source",),
            needs=(Need.PLAN,),
        ),
    ] = True
    handoff: Annotated[
        bool,
        Option(
            "Handoff notes",
            "",
            "Give a step the notes of the steps that it needs.",
            key="harness",
            always_with=("plan_source",),
            needs=(Need.PLAN,),
        ),
    ] = True
    note_tokens: Annotated[
        Count | None,
        Option(
            "Longest note (tokens)",
            "N",
            "The longest handoff note. By default 1/32 of the context window.",
            key="harness",
            always_with=("plan_source", "handoff"),
            needs=(Need.PLAN, "handoff"),
        ),
    ] = None
    notes_tokens: Annotated[
        Count | None,
        Option(
            "All notes (tokens)",
            "N",
            "The length of all notes that one step gets. By default 1/16 of the context window.",
            key="harness",
            always_with=("plan_source", "handoff"),
            needs=(Need.PLAN, "handoff"),
        ),
    ] = None
    lessons: Annotated[
        bool,
        Option(
            "Lessons",
            "",
            "Share a file, lessons.md, between a unit's steps.",
            key="harness",
            always_with=("plan_source",),
            needs=(Need.PLAN,),
        ),
    ] = False
    rescue: Annotated[
        bool,
        Option(
            "Rescue",
            "",
            "Give an unfinished step one more conversation.",
            key="harness",
            always_with=("agent",),
            needs=(Need.PLAN, Need.LOOP),
        ),
    ] = False
    rescue_share: Annotated[
        float,
        Field(gt=0, le=10),
        Option(
            "Rescue's share",
            "SHARE",
            "What all rescues may add to a unit's budgets, as a share of them.",
            key="harness",
            always_with=("rescue",),
            needs=("rescue",),
        ),
    ] = 0.25
    compaction: Annotated[
        Compaction,
        ANY_CASE,
        Option(
            "Compaction",
            "NAME",
            "How a long conversation is shortened: tool_result_mask, structured_eviction or none.",
            key="harness",
            always_with=("agent",),
            needs=(Need.LOOP,),
        ),
    ] = "tool_result_mask"
    checkpoint_every: Annotated[
        Count | None,
        Option(
            "Checkpoint every (turns)",
            "N",
            "Have a model look at the agent's progress after this many turns, each time.",
            key="harness",
            always_with=("agent",),
            needs=(Need.LOOP,),
        ),
    ] = None
    checkpoint_model: Annotated[
        str | None,
        Option(
            "Checkpoint judge's model",
            "PROVIDER/ID",
            "The model that looks at the progress. By default the agent's.",
            key="harness",
            models=(Role.AGENT, "checkpoint"),
            always_with=("checkpoint_every",),
            needs=("checkpoint_every",),
        ),
    ] = None

    @property
    def follows_plan(self) -> bool:
        return self.plan_source != "none"

    @property
    def due_step_models(self) -> dict[str, str]:
        """Those of `step_models` whose steps are run."""
        return {step: name for step, name in self.step_models.items() if self.step in (None, step)}

    @model_validator(mode="before")
    @classmethod
    def _step_implies_plan(cls, given: Any) -> Any:
        return {"plan_source": "reference"} | given if isinstance(given, dict) and given.get("step") else given

    @field_validator("step_models", mode="before")
    @classmethod
    def _step_and_model(cls, value: Any) -> Any:
        if isinstance(value, str) and not value.strip():
            return value
        if isinstance(value, dict):
            pairs = list(value.items())
        else:
            given = value if isinstance(value, list | tuple) else [value]
            pairs = [part.partition("=")[::2] for one in given for part in str(one).split(",") if part.strip()]
        models: dict[str, str] = {}
        for step, model in pairs:
            if not (str(step).strip() and isinstance(model, str) and model.strip()):
                raise ValueError(f"give STEP=MODEL, as in cash={LARGE}")
            if str(step).strip() in models:
                raise ValueError(f"the step '{step}' is given twice")
            models[str(step).strip()] = model.strip()
        return models


class ReviewOptions(OptionGroup):
    heading, form_step = "Reviews", "Models"

    self_review: Annotated[bool, Option("Self-review", "", "Ask the agent how well it did.", key="harness")] = False
    reviewer_model: Annotated[
        str | None,
        Option(
            "Reviewer's model",
            "PROVIDER/ID",
            "Have this model review what the agent built.",
            key="harness",
            models=(Role.JUDGE, "reviewer"),
            commands=("regrade",),
        ),
    ] = None
    reviewer_weight: Annotated[
        float,
        Field(ge=0, le=1),
        Option(
            "Reviewer's weight",
            "SHARE",
            "The share of the reviewer's rating in a second, blended score.",
            key="harness",
            always_with=("reviewer_model",),
            commands=("regrade",),
            needs=("reviewer_model",),
        ),
    ] = 0


class Harness(ReviewOptions, StepOptions):
    """The part of a recipe that steps, reviews and the reference agent read."""
