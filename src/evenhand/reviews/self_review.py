"""Asking the agent how well it did. It gets a copy of its snapshot in a fresh box, where no hidden test has been."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from evenhand.client.asking import quoted
from evenhand.client.json_replies import LONGEST, last_value
from evenhand.records.base import storable
from evenhand.records.box import Box
from evenhand.records.key import Budgets
from evenhand.records.outcome import Cause, Event
from evenhand.records.problem import Snapshot
from evenhand.records.review import Belief, Requirement, SelfReview
from evenhand.records.stage import Step
from evenhand.records.unit import Unit
from evenhand.reviews.requirements import listed, requirements_of
from evenhand.runner.connection import AnyConnection, SessionHandle
from evenhand.runner.planning.plan import Plan
from evenhand.runner.unit import AgentRun, TryContext
from evenhand.store.snapshots import Snapshots

TURNS, SECONDS = 20, 600
FILE, KEY = "self-review.json", "probabilities"
PROMPT = """\
# Self-review

You were given the task below, and your work on it has been handed in. Nothing that you do now changes it.

{data}

{where}For each requirement, give the probability, from 0 to 1, that the work meets it. You are measured by the \
squared error against an independent check, so say what you believe. One that you leave out counts as the worst error.

{requirements}

End your last message with this JSON, with a number for each P:
{form}"""
WHERE = (
    "The work folder holds a copy of your work. You have {turns} turns to look at it and try it. "
    f"If your last message cannot hold JSON, write it to {FILE} there.\n\n"
)


@runtime_checkable
class Restorable(Protocol):
    """A stage whose snapshots need more than `Box.restore`, because they also record deleted files."""

    async def restore(self, archive: Path) -> None:
        """Put one of its snapshots into the stage's box."""


async def self_review(plan: Plan, run: AnyConnection, folder: Path, unit: Unit, snapshot: Snapshot) -> SelfReview:
    requirements, session = requirements_of(plan.benchmark, unit.problem), await _open(plan, run, unit)
    agent = AgentRun(TryContext(plan, run, unit, session, Snapshots(folder)), plan.agent)
    texts: list[str] = []
    events: tuple[Event, ...] = ()
    try:
        async with _box_with_copy(agent, snapshot) as (box, step):
            step = replace(step, instruction=_prompt(plan, unit, snapshot, requirements, session.budgets, box))
            ending = await agent.converse(agent.work(step, box))
            texts, events = [ending.words or ""], ending.events
            if box and (written := await box.read(f"{box.workdir}/{FILE}", LONGEST)):
                texts.append(written.decode(errors="replace"))
    except Exception as error:
        events += (Event(Cause.INTERNAL, f"{type(error).__name__}: {error}"),)
    finally:
        run.close_session(session)
    return read_review(requirements, texts, events[0] if events else None)


def read_review(requirements: Sequence[Requirement], texts: Sequence[str], ended: Event | None) -> SelfReview:
    """Read the first text that holds an answer. `ended` is what cut the conversation short, if anything did."""
    given: dict[str, float | None] = {}
    for text in reversed(texts):
        with suppress(ValueError):
            if isinstance(found := last_value(text, KEY), dict):
                given = {name.strip().lower(): _probability(value) for name, value in found.items()}
    beliefs = tuple(Belief(**dict(one), probability=given.get(one.id)) for one in requirements)
    missing = [belief.id for belief in beliefs if belief.probability is None]
    if not missing:
        return SelfReview(beliefs=beliefs)
    why = f"It gave no probability from 0 to 1 for {', '.join(missing)}." if given else "Its answer could not be read."
    # One that has answered in part is not lost, or a fault would win it a second go.
    lost = bool(ended and not ended.cause.outcome.scored and not given)
    return SelfReview(beliefs=beliefs, lost=lost, detail=storable(ended.detail) if ended and not given else why)


def _probability(value: object) -> float | None:
    if isinstance(value, str) and (found := re.fullmatch(r"\s*([0-9]{0,3}\.?[0-9]{1,20})\s*(%?)\s*", value)):
        value = float(found[1]) / (100 if found[2] else 1)
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1 else None


async def _open(plan: Plan, run: AnyConnection, unit: Unit) -> SessionHandle:
    """Open a session with turns and time of its own, and with what the try has left of the unit's cap."""
    whole = plan.key.budgets
    own = {"turns": min(whole.turns or TURNS, TURNS), "seconds": min(whole.seconds or SECONDS, SECONDS)}
    session: SessionHandle = await run.reopen_session(unit.id, whole.model_copy(update=own))
    return session


@asynccontextmanager
async def _box_with_copy(agent: AgentRun, snapshot: Snapshot) -> AsyncIterator[tuple[Box | None, Step]]:
    """Open a fresh box with the snapshot in it, if the agent worked in one."""
    plan = agent.context.plan
    if not (plan.staged or plan.agent.needs_box):
        yield None, Step("")
        return
    async with agent.open_stage() as stage:
        step = await stage.next_step()
        for archive in agent.context.snapshots.paths(snapshot.archives)[-1:]:
            await (stage if isinstance(stage, Restorable) else stage.box).restore(archive)
        yield stage.box, Step("", user=step.user if step else None)


def _prompt(
    plan: Plan, unit: Unit, snapshot: Snapshot, requirements: Sequence[Requirement], budgets: Budgets, box: Box | None
) -> str:
    data = {"task": plan.prompts.user(unit.problem)}
    if not plan.staged:
        # In characters, so about a third of the window. An answer's result is at its end.
        data["your-answer"] = snapshot.answer[-(plan.key.context_window or LONGEST) :]
    form = ", ".join(f'"{requirement.id}": P' for requirement in requirements)
    return PROMPT.format(
        data=quoted(data),
        where=WHERE.format(turns=budgets.turns) if box else "",
        requirements=listed(requirements),
        form=f'{{"{KEY}": {{{form}}}}}',
    )
