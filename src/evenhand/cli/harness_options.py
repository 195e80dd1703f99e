"""The options for long tasks."""

from typing import Annotated, Any

from evenhand.cli.options import Text, Texts, option


def _switch(name: str, text: str) -> Any:
    return option("", text, f"--{name}/--no-{name}")


def declared(
    *,
    plan_source: Annotated[Text, option("reference|agent|none", "Whose plan divides a long task (none).")] = None,
    step: Annotated[Text, option("ID", "Run this step of the plan alone, from the snapshot before it.")] = None,
    from_run: Annotated[Text, option("DIR", "With --step: take that snapshot from this run.")] = None,
    step_models: Annotated[Texts, option("STEP=MODEL", "Another model for a step. May be repeated.")] = None,
    pitfalls: Annotated[Text, option("FILE", "Known pitfalls, which every step is told.")] = None,
    verify: Annotated[bool | None, _switch("verify", "Build and test after each step (on).")] = None,
    handoff: Annotated[bool | None, _switch("handoff", "Give a step the notes of those it needs (on).")] = None,
    note_tokens: Annotated[Text, option("N", "The longest handoff note (a share of the window).")] = None,
    notes_tokens: Annotated[Text, option("N", "All the notes that one step gets (a share of the window).")] = None,
    lessons: Annotated[bool | None, _switch("lessons", "Share a lessons.md between a unit's steps (off).")] = None,
    rescue: Annotated[bool | None, _switch("rescue", "One more conversation for an unfinished step (off).")] = None,
    rescue_share: Annotated[Text, option("SHARE", "What rescues may add to a unit's budgets (0.25).")] = None,
    compaction: Annotated[Text, option("NAME", "tool_result_mask (default), structured_eviction or none.")] = None,
    checkpoint_every: Annotated[Text, option("N", "Let a model look at progress every N turns.")] = None,
    checkpoint_model: Annotated[Text, option("PROVIDER/ID", "That model, if it is not the agent's.")] = None,
    self_review: Annotated[bool | None, _switch("self-review", "Ask the agent how well it did (off).")] = None,
    reviewer_model: Annotated[Text, option("PROVIDER/ID", "An independent reviewer of what was built.")] = None,
    reviewer_weight: Annotated[Text, option("SHARE", "Its rating's share in a second, blended score (0).")] = None,
) -> None:
    """Only its signature is used."""
