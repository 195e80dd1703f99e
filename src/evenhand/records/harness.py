"""The part of a recipe that says how a long task is carried out."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from evenhand.records.base import Record
from evenhand.records.settings import Count

PlanSource = Literal["reference", "agent", "none"]
Compaction = Literal["tool_result_mask", "structured_eviction", "none"]


class Harness(Record):
    plan_source: PlanSource = "none"
    step: str | None = None
    """The one step to run, from the snapshot before it."""
    from_run: Path | None = None
    """With `step`: the run whose snapshot it starts from, in place of the reference's."""
    step_models: dict[str, str] = Field(default_factory=dict)
    pitfalls: Path | None = None
    verify: bool = True
    handoff: bool = True
    note_tokens: Count | None = None
    notes_tokens: Count | None = None
    lessons: bool = False
    rescue: bool = False
    rescue_share: float = Field(default=0.25, gt=0, le=10)
    """What all of a unit's rescues may add to its budgets, as a share of them."""

    compaction: Compaction = "tool_result_mask"
    checkpoint_every: Count | None = None
    checkpoint_model: str | None = None

    self_review: bool = False
    reviewer_model: str | None = None
    reviewer_weight: float = Field(default=0, ge=0, le=1)
