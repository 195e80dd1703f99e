"""Takes one unit through its plan. Each step gets a conversation, a snapshot, a status and perhaps a rescue."""

import asyncio
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from evenhand.benchmarks.solution import solve
from evenhand.options.harness import Harness
from evenhand.records.agent import UnfitBoxError, Work
from evenhand.records.base import storable
from evenhand.records.box import Box, Host
from evenhand.records.checkpoint import PlanProgress
from evenhand.records.errors import SandboxError
from evenhand.records.outcome import Cause, Event
from evenhand.records.stage import Stage, Step
from evenhand.records.steps import Planned, PlanStep, StepRecord, StepStatus, Verifiable
from evenhand.runner.unit import BOX_SECONDS, AgentRun, ConversationEnd, exceeded_limit
from evenhand.sandbox.archives import members
from evenhand.steps.budgets import BudgetPool, split_budgets
from evenhand.steps.lessons import LESSONS_FILE, Lessons
from evenhand.steps.plans import MAX_PLAN_BYTES, PLAN_FILE, PLANNING, PlanError, in_order, read_plan
from evenhand.steps.prompts import (
    PromptBudget,
    StepPrompt,
    planning_prompt,
    rescue_report,
    shared_prefix,
    size_of,
    start_of,
)
from evenhand.steps.setup import PreparedSteps, StartingPoint
from evenhand.steps.verification import StepVerifier

RESTARTED = "\n\nThe sandbox was restarted after the last step. Only the work folder was kept."
TRIES, PARTS, MOST_STEPS = 3, 8, 20
"""For an agent that makes its own plan: each of its tries may use 1/PARTS of the budgets that are left."""


async def follow_plan(agent: AgentRun, whole: Step, stage: Stage) -> None:
    """Have the agent do the problem step by step, continuing after the last step that an earlier try finished."""
    run, checkpoints = PlanRun(agent, whole, stage), agent.checkpoints
    try:
        if checkpoints and checkpoints.last and checkpoints.last.walked:
            latest, told = agent.context.snapshots.path(agent.archives[-1]), await checkpoints.tell_next_step()
            await run.resume(checkpoints.last.walked, latest, told=told)
        else:
            await run.start()
    finally:
        agent.steps, agent.events = run.steps, run.events


class PlanRun:
    """One unit's progress through its plan."""

    _latest: Path

    def __init__(self, agent: AgentRun, whole: Step, stage: Stage) -> None:
        """`whole` is the problem as one step."""
        plan, problem, box = agent.context.plan, agent.context.unit.problem, stage.box
        recipe, setup = plan.recipe, plan.steps
        assert isinstance(plan.sandbox, Host) and isinstance(plan.benchmark, Verifiable)
        assert isinstance(setup, PreparedSteps)
        self._plan, self._recipe, self._problem = plan, recipe, problem
        self._agent, self._box, self._whole, self._stage = agent, box, whole, stage
        self._prefix = shared_prefix(agent.prompt(whole), recipe, setup.pitfalls, box.path(LESSONS_FILE))
        self._verifier = StepVerifier(plan.benchmark if recipe.verify else None, problem, plan.sandbox, recipe.from_run)
        self._start = setup.starts.get(problem.id, StartingPoint(()))
        self._lessons = Lessons(setup.pitfalls, (line for step in self._start.earlier for line in step.lessons))
        self._pool, self._rescues = split_budgets(
            agent, plan.key.budgets, whole.seconds or BOX_SECONDS, recipe.rescue_share if recipe.rescue else 0
        )
        first = len(self._start.earlier)
        later = setup.plans.get(problem.id, ())[first:]
        self._steps = [*self._start.earlier, *(StepRecord(**dict(step)) for step in later)]
        self._own = slice(first, first + 1) if recipe.step else slice(None)
        self._notice = ""
        self._stopped_at: float | None = None
        self.events: tuple[Event, ...] = ()

    @property
    def steps(self) -> tuple[StepRecord, ...]:
        return tuple(self._steps[self._own])

    async def start(self) -> None:
        await self._set_up_start()
        self._latest = await self._agent.take_snapshot(self._stage)
        await self._follow(None)

    async def resume(self, walked: PlanProgress, latest: Path, *, told: bool) -> None:
        """Go on after the finished steps, in a box whose work folder is as they left it."""
        self._steps, self._latest, self._stopped_at = list(walked.steps), latest, walked.at
        self._notice = RESTARTED if told else ""
        self._lessons = Lessons(self._plan.steps.pitfalls, (line for step in walked.steps for line in step.lessons))
        self._agent.seconds, self._agent.used = walked.seconds, (await self._agent.session.state()).used
        for pool, left in zip((self._pool, self._rescues), walked.pools, strict=True):
            pool.restore(left)
        await self._follow(walked.next)

    async def _follow(self, first: int | None) -> None:
        """Run the steps from the index `first`, or with None from the very start."""
        try:
            if first is None and self._recipe.plan_source == "agent":
                await self._make_plan()
            places = range(len(self._steps))[self._own]
            for at in range(first or places.start, places.stop):
                if not self.events:
                    await self._run_step(at, left=places.stop - at)
                if not self.events:
                    await self._checkpoint(at + 1)
        except UnfitBoxError as error:
            if not self._agent.seconds:
                raise
            self.events = (Event(Cause.AGENT_CRASH, f"Its earlier work spoilt its sandbox. {error}"),)
            for at in (at for at, step in enumerate(self._steps) if not step.after):
                self._update(at, status=StepStatus.NOT_REACHED, model=None, before=None, started=0)

    async def _make_plan(self) -> None:
        made, self.events = await _ask_for_plan(
            self._agent, self._recipe, self._pool, self._box, self._whole, self._prefix
        )
        self._steps = [StepRecord(**dict(step)) for step in made]
        if not self.events:
            await self._box.restore(self._latest)
            await self._checkpoint(0)

    async def _checkpoint(self, next: int) -> None:
        """Save the progress, so that a later try can begin at the step with the index `next`."""
        agent, pools = self._agent, (self._pool.left, self._rescues.left)
        if agent.checkpoints:
            walked = PlanProgress(
                steps=tuple(self._steps), next=next, pools=pools, seconds=agent.seconds, at=time.time()
            )
            await agent.checkpoints.finish_step(walked, agent.archives, agent.began_with)

    async def _set_up_start(self) -> None:
        """For a step that runs alone, bring the box to where the earlier steps leave it."""
        if self._start.archive:
            await self._box.restore(self._start.archive)
            return
        for step in self._start.earlier:
            solution = self._solution(step.id)
            if not solution or (await solve(self._box, replace(self._whole, solution=solution))).exit_status:
                raise SandboxError(f"The reference's solution of the step '{step.id}' is missing, or failed.")

    async def _run_step(self, at: int, left: int) -> None:
        """Run one step, and its rescue if it needs one. It shares the remaining budgets with `left` - 1 others."""
        recipe, box, name = self._recipe, self._box, self._steps[at].id
        model, before = recipe.step_models.get(name), self._latest
        budget = PromptBudget.of(self._agent.window(model), recipe)
        files = await asyncio.to_thread(_files, before, box.workdir)
        if recipe.lessons:
            await self._lessons.write_to(box, self._whole.user)
        shown = (model or recipe.model) if self._agent.endpoint else None
        # The calls that an earlier try made for this step are its own too.
        now, notice, self._notice = time.time(), self._notice, ""
        started, self._stopped_at = self._stopped_at or now, None
        self._update(at, status=StepStatus.UNVERIFIED, model=shown, before=before.name)
        self._update(at, started=started, away=now - started)
        with self._pool.share(left) as share:
            own = StepPrompt(budget, self._steps, at, self._lessons.latest(budget.lessons), files, share.turns)
            prompt = f"{self._prefix}{own}{notice}"
            step = replace(self._whole, instruction=prompt, name=name, solution=self._solution(name))
            work = self._agent.work(step, box, model=model, prefix=self._prefix)
            ending = await self._agent.converse(work, share)
        await self._finish_step(at, before, work, budget, ending)
        if recipe.rescue and not self.events and (ending.limit or self._steps[at].status is StepStatus.UNFINISHED):
            with self._rescues.share(left) as share:
                report = rescue_report(budget, self._steps[at], share.turns)
                self._update(at, rescued=True)
                ending = await self._agent.converse(work, share, report)
            await self._finish_step(at, before, work, budget, ending)

    async def _finish_step(
        self, at: int, before: Path, work: Work, budget: PromptBudget, ending: ConversationEnd
    ) -> None:
        """Take a snapshot, and record the step's handoff note, lessons and status."""
        step, self.events = self._steps[at], ending.events
        self._update(at, finished=time.time(), stopped=work.remains.stopped or step.stopped)
        if ending.limit:
            self._update(at, ended=ending.limit.cause)
        elif self.events and self.events[0].cause.outcome.scored:
            self._update(at, ended=self.events[0].cause)
        self._latest = await self._agent.take_snapshot(self._stage)
        self._update(at, after=self._latest.name)
        # A snapshot that did not fit shows only now.
        if not self.events and (limit := exceeded_limit(self._box)):
            self.events = (limit,)
        if self.events and not self.events[0].cause.outcome.scored:
            return
        # What it said beside a tool call, when the checkpoint judge stopped it, was never meant as a note.
        if ending.words and self._recipe.handoff and not work.remains.stopped:
            self._update(at, note=start_of(ending.words.strip(), budget.note))
        if self._recipe.lessons:
            self._update(at, lessons=step.lessons + await self._lessons.read_from(self._box))
        status, verification = await self._verifier.status(step.id, before, self._latest, ending)
        self._update(at, status=status, verification=verification)

    def _update(self, at: int, **facts: Any) -> None:
        self._steps[at] = self._steps[at].model_copy(update=facts)

    def _solution(self, step: str) -> Path | None:
        benchmark = self._plan.benchmark
        if self._recipe.plan_source == "reference" and isinstance(benchmark, Planned):
            return benchmark.solution(self._problem, step)
        return None


def _files(archive: Path, workdir: str) -> list[str]:
    names = (f"/{member.name}".removeprefix(f"{workdir}/") for member, content in members(archive) if content)
    return [storable(name) for name in names]


async def _ask_for_plan(
    agent: AgentRun, harness: Harness, pool: BudgetPool, box: Box, whole: Step, prefix: str
) -> tuple[tuple[PlanStep, ...], tuple[Event, ...]]:
    """Have the agent write a plan. Returns it, or else the events that ended the unit."""
    model, rejected = harness.step_models.get(PLANNING), ""
    budget = PromptBudget.of(agent.window(None), harness)
    for _ in range(TRIES):
        await box.remove(PLAN_FILE)
        with pool.share(PARTS) as share:
            most = max(min(MOST_STEPS, pool.conversations - (share.turns or 0)), 2)
            asked = planning_prompt(budget, box.path(PLAN_FILE), most - 1, share.turns, rejected)
            step = replace(whole, instruction=prefix + asked, name=PLANNING, solution=None)
            ending = await agent.converse(agent.work(step, box, model=model, prefix=prefix), share)
        if ending.events:
            return (), ending.events
        await box.end_processes()
        try:
            return _read_answer(await box.read(PLAN_FILE, MAX_PLAN_BYTES), ending, budget, most), ()
        except PlanError as error:
            rejected = str(error)
    return (), (Event(Cause.INVALID_PLAN, f"The agent made no usable plan in {TRIES} tries. Of the last: {rejected}"),)


def _read_answer(
    written: bytes | None, ending: ConversationEnd, budget: PromptBudget, most: int
) -> tuple[PlanStep, ...]:
    if not written and ending.limit:
        raise PlanError(f"It never came. {ending.limit.detail}")
    steps = in_order(read_plan(written.decode(errors="replace") if written else ending.words or ""), most)
    for step in steps[:-1]:
        if size_of(step.goal) > budget.goal:
            raise PlanError(f"The goal of '{step.id}' is too long.")
    return steps
