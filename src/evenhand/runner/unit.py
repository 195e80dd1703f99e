"""The life of one unit, in order: run the agent, take a snapshot, grade it, classify it, and record the try.

Read `try_unit` first. The rest of the module is its parts, in the order in which it uses them.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from pydantic import JsonValue

from evenhand.agents.fixed import Solution
from evenhand.agents.prompts import with_pitfalls
from evenhand.benchmarks import grading
from evenhand.client.client import UnreadableReplyError
from evenhand.options.harness import Harness
from evenhand.records.agent import ANSWER_FILE, Agent, Work
from evenhand.records.base import storable
from evenhand.records.benchmark import Grading
from evenhand.records.box import Access, Box, Host
from evenhand.records.call import Endpoint, Role
from evenhand.records.check import CheckResult, Finding, Status
from evenhand.records.clock import awake, slept
from evenhand.records.dialogue import Dialogue
from evenhand.records.errors import AgentCrashError, SandboxError, ServiceUnavailableError, SetupError
from evenhand.records.key import Budgets
from evenhand.records.outcome import Cause, Event, Outcome
from evenhand.records.problem import Snapshot
from evenhand.records.stage import Stage, Step, lacks_solution
from evenhand.records.steps import StepRecord
from evenhand.records.unit import Try, Unit
from evenhand.relay.session import BudgetUse, LastReply, SessionState, UnitSession
from evenhand.runner import hooks
from evenhand.runner.checkpoints import Checkpoints
from evenhand.runner.connection import AnyConnection, SessionHandle
from evenhand.runner.planning.abilities import HasBuiltInLoop, HasOwnSolver
from evenhand.runner.planning.plan import Plan
from evenhand.runner.planning.sandboxes import HOW_TO_ANSWER, empty_stage
from evenhand.store.snapshots import Snapshots
from evenhand.trajectory.conversations import ends_with

AWAITS_GRADING = "Grading has changed, and this answer is yet to be graded again."
BOX_SECONDS = 3600
"""The time limit of a step in a box, where neither the recipe nor the task sets one."""
MAX_ANSWER, MAX_LOG = 16 * 2**20, 16_384
_SHORTEST_POLL, _LONGEST_POLL = 0.02, 0.2
_LAST_SNAPSHOT_SECONDS = 10
_GRADING_ROLES = (Role.JUDGE, Role.BENCHMARK)
# An agent that is refused or overflows often crashes on that, or raises.
_SIDE_EFFECTS = (Cause.AGENT_CRASH, Cause.INTERNAL)
_SUSPENDED = Event(Cause.INTERRUPTED, "The agent crashed after Evenhand had been suspended.")
_LATE = Event(Cause.INTERRUPTED, "The agent crashed just as a reply came that the relay had delayed.")

Checks = tuple[CheckResult, ...]
Events = tuple[Event, ...]


@dataclass(frozen=True, slots=True)
class TryContext:
    """What every part of one try works with."""

    plan: Plan
    run: AnyConnection
    unit: Unit
    session: SessionHandle
    snapshots: Snapshots


async def try_unit(plan: Plan, run: AnyConnection, folder: Path, unit: Unit, earlier: Try | None) -> tuple[Try, bool]:
    """Make one try at a unit and record it, continuing from the `earlier` try if there is one.

    Also returns whether another try should follow at once, because this one was held up and the next would get further.
    """
    if earlier and earlier.outcome.scored:
        return await _review(plan, run, folder, unit, earlier), False
    began, asleep = awake(), slept()
    # A try that only waits to be graded again gives its number to the one that grades it.
    number = earlier.number + (earlier.detail != AWAITS_GRADING) if earlier else 0
    session = run.open_session(unit.id, number, plan.key.budgets)
    context = TryContext(plan, run, unit, session, Snapshots(folder))
    checkpoints = Checkpoints(run, session, unit.id, context.snapshots, earlier.checkpoint if earlier else None)
    faults: Events = ()
    try:
        # 1. Run the agent, unless it finished in an earlier try. Replies that were paid for are given again, free.
        if earlier and plan.models:
            await run.load_replies(session, checkpoints.last.replies if checkpoints.last else ())
        if earlier and earlier.gradable:
            tried = ungraded(earlier, session.try_number).model_copy(update={"graded": earlier.graded})
        else:
            earlier, tried = None, await _run_agent(context, checkpoints)

        # 2. Grade what it left. The try is saved first, so that a kill during grading does not pay for the agent twice.
        if tried.gradable:
            if not _grades_at_once(context, tried):
                await run.save_try(unit.id, tried)
                await checkpoints.clear()
            checks, faults = await _grade(context, tried, earlier)
            if tried.steps or plan.recipe.step is not None:
                paused = awake()
                tried, checks = await _steps().grade(context, tried, checks, faults)
                # Left out of the unit's time, which a plan would otherwise lengthen.
                began += awake() - paused
            tried = tried.model_copy(update={"checks": checks})

        # 3. Decide the outcome, and who is to blame.
        outcome, cause, detail = classify(tried.events, tried.checks, faults)
        again = not outcome.scored and (
            slept() > asleep or (state := await session.state()).suspended or cause in state.reruns
        )
    finally:
        run.close_session(session)

    # 4. Record it. Reviews come afterwards, so that nothing in them can change the outcome.
    ended = {"outcome": outcome, "cause": cause, "detail": detail, "seconds": awake() - began + tried.seconds}
    gradable = tried.gradable and (outcome.scored or not _needs_live_box(tried))
    tried = tried.model_copy(update=ended | {"gradable": gradable})
    await run.save_try(unit.id, tried)
    return await _review(plan, run, folder, unit, tried), again


def ungraded(tried: Try, number: int) -> Try:
    """Copy the agent's part of a try into a new try, which is yet to be graded."""
    kept = (
        "events",
        "snapshot",
        "gradable",
        "reviewed",
        "steps",
        "self_review",
        "log",
        "measures",
        "redrawn",
        "seconds",
    )
    fields = {name: getattr(tried, name) for name in (*kept, "began_with", "rating", "carried", "endings")}
    return Try(number=number, **fields)


# Running the agent


async def _run_agent(context: TryContext, checkpoints: Checkpoints) -> Try:
    """Run the plan's agent, and return the ungraded try. If this is cancelled, the try so far is saved."""
    plan, run, unit, session = context.plan, context.run, context.unit.id, context.session
    number, last = session.try_number, checkpoints.last
    if last:
        # A kill must not lose it.
        await run.save_try(unit, Try(number=number, checkpoint=last, carried=last.replies))
    agent = AgentRun(context, plan.agent, checkpoints if plan.agent.info.apis else None)

    async def so_far(*, gradable: bool) -> Try:
        had = await session.delivered() if number or not gradable else None
        return Try(
            number=number,
            events=agent.events,
            snapshot=agent.snapshot,
            began_with=agent.began_with,
            gradable=gradable,
            reviewed=agent.findings,
            steps=agent.steps,
            log=agent.log,
            measures=await run.save_trajectory(plan.agent.info, unit, number, had.replies if had and number else ()),
            redrawn=bool(had and gradable and had.redrawn),
            carried=had.replies if had else None,
            seconds=(had.seconds if had else 0) + (last.walked.seconds if last and last.walked else 0),
            clock=None if gradable else (await session.state()).seconds,
            spoilt=await agent.unusable_replies(),
            checkpoint=None if gradable else checkpoints.last,
        )

    try:
        await agent.solve()
    except asyncio.CancelledError:
        await run.save_try(unit, await so_far(gradable=False))
        raise
    return await so_far(gradable=not is_unscored(agent.events))


@dataclass(frozen=True)
class ConversationEnd:
    """How one conversation of the agent ended."""

    words: str | None
    """The agent's last message, if it ended by itself."""
    events: Events
    """What decides the unit, in the order in which that counts."""
    limit: Event | None = None
    """For a conversation with a share of the budgets: the limit that ended it without ending the unit."""
    last_reply: LastReply | None = None
    cut: bool = False
    """Whether its words end with a reply that was cut off."""


class AgentRun:
    """An agent at work on one unit, and what it has left so far."""

    def __init__(
        self, context: TryContext, agent: Agent, checkpoints: Checkpoints | None = None, *, offline: bool = False
    ) -> None:
        """An `offline` agent gets no token for the relay."""
        self.context, self.session, self.checkpoints = context, context.session, checkpoints
        self._plan, self._agent, self._problem = context.plan, agent, context.unit.problem
        self.endpoint = None if offline else context.run.endpoints(self.session, Role.AGENT).get(Role.AGENT)
        self.events: Events = ()
        """What happened to the agent, in the order in which that counts."""
        self.findings: tuple[Finding, ...] = ()
        """Of the checks that were run while its box was open."""
        self.steps: tuple[StepRecord, ...] = ()
        self.log = ""
        self.seconds, self.used = 0.0, BudgetUse()
        """What all of its conversations have used of its time and of its other budgets."""
        last = checkpoints.last if checkpoints else None
        self.began_with = last.began_with if last else None
        self.archives = last.snapshots if last else ()
        self._dialogue: Dialogue | None = None
        self._answer, self._cut = "", False
        self._value: JsonValue = None
        self._has_acted = self._got_unreadable_reply = False

    async def solve(self) -> None:
        """Have the agent do the whole problem. Whatever goes wrong is added to `events`."""
        try:
            async with self._open_dialogue() as self._dialogue:
                if self._plan.own_solver:
                    await self._solve_and_score(self._plan.own_solver)
                elif self._plan.staged or self._agent.needs_box:
                    await self._solve_in_box()
                else:
                    await self._do_step(Step(self._problem.instruction), None)
        except SandboxError as error:
            self.events += (Event(Cause.SANDBOX, str(error)),)
        except Exception as error:
            self.events += (Event(Cause.INTERNAL, f"{type(error).__name__}: {error}"),)

    def _open_dialogue(self) -> AbstractAsyncContextManager[Dialogue | None]:
        """Start the simulated user, if the benchmark has one and the agent takes part live."""
        if not (self._plan.conversational and self._agent.info.apis):
            return nullcontext()
        user = self.context.run.endpoints(self.session, Role.USER)[Role.USER]
        return self._plan.conversational.open_dialogue(self._problem, user, self.session)

    def open_stage(self) -> AbstractAsyncContextManager[Stage]:
        """Open a fresh box that reaches the relay, and sees neither the oracle nor a run's folder."""
        plan, relay = self._plan, self.endpoint.url if self.endpoint else None
        assert isinstance(plan.sandbox, Host)
        hidden = (*plan.conditions.hidden, self.context.snapshots.folder.parent, *filter(None, [plan.recipe.from_run]))
        access = Access(relay, self._agent.mounts, plan.recipe.agent_docker, hidden)
        return (plan.staged.stage if plan.staged else empty_stage)(self._problem, plan.sandbox, access)

    async def _solve_in_box(self) -> None:
        async with self.open_stage() as stage:
            while not self.events and (step := await stage.next_step()):
                keeps_files = self._plan.staged and not self._plan.conditions.patches
                if keeps_files and not self._agent.info.control and not self.archives:
                    await self._snapshot_start(stage.box)
                if self.checkpoints:
                    await self.checkpoints.enter(stage.box)
                if self._plan.recipe.follows_plan:
                    async with self._snapshot_if_cancelled(stage):
                        await _steps().follow_plan(self, step, stage)
                else:
                    async with self._snapshot_if_cancelled(stage):
                        await self._do_step(step, stage.box)
                    await self.take_snapshot(stage)
                    # A snapshot that did not fit shows only now.
                    if not self.events and (limit := exceeded_limit(stage.box)):
                        self.events = (limit,)
                if not is_unscored(self.events):
                    self.findings += tuple(await stage.review(self.context.snapshots.paths(self.archives)[-1]))

    async def _solve_and_score(self, benchmark: HasOwnSolver) -> None:
        """Run a benchmark's own solver, and then its scorers, which need the attempt as it stands."""
        run, unit, session = self.context.run, self.context.unit, self.session
        user, judges = run.endpoints(session, Role.USER).get(Role.USER), run.panel(session)
        async with benchmark.open_attempt(unit, user, judges, session.state, first=not session.try_number) as attempt:
            await self._do_step(Step(self._problem.instruction), None)
            if not is_unscored(self.events):
                session.start_stage()
                self.findings = tuple(await attempt.score(missed=bool(self.events)))
                self.events += (await session.end_calls(Role)).faults
            self._answer = attempt.answer

    async def _do_step(self, step: Step, box: Box | None) -> None:
        how = HOW_TO_ANSWER if box and not self._plan.staged and not self._dialogue else ""
        prompt = with_pitfalls(self.prompt(step) + how, self._plan.steps.pitfalls)
        work = self.work(replace(step, instruction=prompt), box)
        end = await self.converse(work)
        self.events = end.events
        if end.words is not None:
            self._answer, self._cut, self._value = end.words, end.cut, work.remains.returned

    def prompt(self, step: Step) -> str:
        """Apply the recipe's template to the step's instruction."""
        problem = self._problem
        if step.instruction != problem.instruction:
            problem = problem.model_copy(update={"instruction": step.instruction})
        return self._plan.prompts.user(problem)

    def work(self, step: Step, box: Box | None, *, model: str | None = None, prefix: str = "") -> Work:
        """Gather what the agent is handed for one conversation. `model` replaces its main model."""
        judge = self._plan.recipe.checkpoint_model
        return Work(
            self.context.unit,
            step,
            self._endpoint_of(model) or self.endpoint,
            box,
            self._add_to_log,
            self.window(model),
            prefix,
            dialogue=self._dialogue,
            checkpoint=self._endpoint_of(judge),
            checkpoint_window=self.window(judge or model),
            journal=self.checkpoints,
        )

    def window(self, model: str | None) -> int | None:
        """The context window of one of the agent's models, as the recipe spells it, or of the main one."""
        found = next((one for one in self._plan.models if one.role is Role.AGENT and one.given == model), None)
        return found.window if found and found.window else self._plan.key.context_window

    def _endpoint_of(self, model: str | None) -> Endpoint | None:
        return self.context.run.endpoint(self.session, Role.AGENT, model) if self.endpoint and model else None

    def _add_to_log(self, text: str) -> None:
        self.log = f"{self.log}{storable(text[-MAX_LOG:])}\n"[-MAX_LOG:]

    async def converse(self, work: Work, share: Budgets | None = None, report: str | None = None) -> ConversationEnd:
        """Run one conversation on the agent's clock, and work out how it ended.

        With a `share` of the unit's budgets, spending that or overflowing the window ends this conversation alone.
        With a `report`, it is a rescue of the same work.
        """
        session = self.session
        session.resume_calls(Role, share)
        acting = await self._start(work, report)
        words, ending, known, asleep = None, [], None, slept()
        try:
            if limit := await self._wait(acting, work, share):
                ending, known = [limit], len((await session.state()).events)
            elif acting.done():
                words = storable(acting.result())
        except Exception as error:
            self._got_unreadable_reply = isinstance(error, UnreadableReplyError)
            ending = [_event_of(error)]
            if isinstance(error, AgentCrashError):
                # The agent's own time limits run on while Evenhand is suspended, or holds a reply back.
                state = await session.state()
                if slept() > asleep or state.suspended:
                    ending = [_SUSPENDED]
                elif state.late_reply:
                    ending = [_LATE]
        finally:
            by_itself = acting.done()
            if acting.cancel() or words is None:
                await asyncio.gather(acting, return_exceptions=True)
        # A call that outlives the agent may yet show that the provider, not the model, took the time.
        state = await session.end_calls((Role.AGENT, Role.USER), by_itself)
        self.used, events = state.used, (*state.events[:known], *state.setbacks, *ending)
        if state.share is None:
            reply = state.cut_reply
            return ConversationEnd(
                words, events, cut=bool(words and reply and ends_with(words, reply.path, reply.body))
            )
        limit = None
        if events and _ends_only_conversation(events[0], state):
            later = (*state.faults, *(event for event in ending if event.cause not in _SIDE_EFFECTS))
            limit, events = events[0], tuple(event for event in later if not _ends_only_conversation(event, state))
        session.start_stage()
        return ConversationEnd(words, events, limit, state.share.last_reply)

    async def _start(self, work: Work, report: str | None) -> asyncio.Task[str]:
        if report is not None:
            assert isinstance(self._agent, HasBuiltInLoop)
            return asyncio.create_task(self._agent.rescue(work, report))
        await self._agent.set_up(work)
        if work.box and work.box.exceeded and not self._has_acted:
            raise SandboxError(f"The sandbox passed its limit on {work.box.exceeded} before the agent started.")
        self._has_acted = True
        return asyncio.create_task(self._agent.act(work))

    async def _wait(self, acting: asyncio.Task[str], work: Work, share: Budgets | None) -> Event | None:
        """Wait until the agent ends, is refused a call, or passes a limit. Returns the limit, if it passed one."""
        session, box, whole = self.session, work.box, self.session.budgets.seconds
        seconds = whole or work.step.seconds or (BOX_SECONDS if box else None)
        if not seconds:
            await asyncio.wait([acting])
            return None
        began, before, used = (await session.state()).seconds, self.seconds, 0.0
        left = seconds - (before if whole else 0)
        own = left if share is None or share.seconds is None else share.seconds
        while True:
            await asyncio.wait([acting], timeout=min(max(min(left, own) - used, _SHORTEST_POLL), _LONGEST_POLL))
            state = await session.state()
            used = state.seconds - began
            self.seconds = before + used
            if box and (limit := exceeded_limit(box)):
                return limit
            if acting.done() or state.refused:
                return None
            if used >= left:
                return Event(Cause.AGENT_TIMEOUT, f"The agent used all of its {seconds:g} s.")
            if share and used >= own:
                spent = Event(Cause.AGENT_TIMEOUT, f"The step used its share of the time, {own:.3g} s.")
                session.spend_share(spent)
                return spent

    async def _snapshot_start(self, box: Box) -> None:
        """Archive the work folder as the agent finds it, so that its changes can be shown."""
        if box.workdir != "/":
            with self.context.snapshots.draft() as tar:
                await box.archive([box.workdir], tar, exclude=["__pycache__"])
                self.began_with = await asyncio.to_thread(self.context.snapshots.keep, tar)

    async def take_snapshot(self, stage: Stage) -> Path:
        """End the agent's processes, archive its work, and return the archive's path."""
        snapshots = self.context.snapshots
        if self.checkpoints:
            await self.checkpoints.save_if_stopped()
        with snapshots.draft() as tar:
            await stage.snapshot(tar)
            self.archives += (await asyncio.to_thread(snapshots.keep, tar),)
        if not self._plan.staged and (
            written := await stage.box.read(f"{stage.box.workdir}/{ANSWER_FILE}", MAX_ANSWER)
        ):
            self._answer, self._cut, self._value = written.decode(errors="replace"), False, None
        return snapshots.path(self.archives[-1])

    @asynccontextmanager
    async def _snapshot_if_cancelled(self, stage: Stage) -> AsyncIterator[None]:
        try:
            yield
        except asyncio.CancelledError:
            with suppress(Exception):
                await asyncio.wait_for(self.take_snapshot(stage), _LAST_SNAPSHOT_SECONDS)
            raise

    @property
    def snapshot(self) -> Snapshot:
        if self._dialogue:
            return Snapshot(answer=self._dialogue.record, archives=self.archives)
        return Snapshot(answer=self._answer, value=self._value, cut=self._cut, archives=self.archives)

    async def unusable_replies(self) -> tuple[float, ...]:
        """The replies that ended the try by being unusable. If they were replayed, they would end the next try too."""
        silent_user = any(event.cause is Cause.SIMULATED_USER for event in self.events)
        if not (silent_user or self._got_unreadable_reply):
            return ()
        had = await self.session.delivered()
        return had.replies[-(had.last_turn if silent_user else 1) :]


def is_unscored(events: Events) -> bool:
    """Whether the deciding event is none of the agent's doing, so that its work cannot be graded."""
    return bool(events) and not events[0].cause.outcome.scored


def exceeded_limit(box: Box) -> Event | None:
    limit = box.exceeded
    return Event(Cause.SANDBOX_LIMIT, f"The agent passed its sandbox's limit on {limit}.") if limit else None


def _ends_only_conversation(event: Event, state: SessionState) -> bool:
    return state.share is not None and (event.cause is Cause.CONTEXT_WINDOW or event == state.share.spent)


def _event_of(error: Exception) -> Event:
    for kind, cause in (
        (AgentCrashError, Cause.AGENT_CRASH),
        (UnreadableReplyError, Cause.PROVIDER),
        (SandboxError, Cause.SANDBOX),
        (ServiceUnavailableError, Cause.SERVICE),
        (SetupError, Cause.SETUP),
    ):
        if isinstance(error, kind):
            return Event(cause, str(error))
    return Event(Cause.INTERNAL, f"{type(error).__name__}: {error}")


# Grading


def _grades_at_once(context: TryContext, tried: Try) -> bool:
    """Whether nothing waits between the agent's end and the verdict, so that one save of the try is enough."""
    assert tried.snapshot
    benchmark = context.plan.quick_to_grade
    if not benchmark or not context.run.in_process or context.plan.agent.needs_box:
        return False
    return benchmark.grades_at_once(context.unit.problem, tried.snapshot)


async def _grade(context: TryContext, tried: Try, earlier: Try | None) -> tuple[Checks, Events]:
    """Grade what the agent left in the end."""
    assert tried.snapshot
    snapshot = tried.snapshot
    if tried.final_archives != snapshot.archives:
        snapshot = snapshot.model_copy(update={"archives": tried.final_archives})
    checks, faults = await grade_snapshot(context, snapshot, tried.reviewed)
    # Where grading alone failed, only the checks that could not be carried out get a new status.
    return keep_decided(earlier.checks if earlier and earlier.cause is Cause.CHECK else (), checks), faults


async def grade_snapshot(context: TryContext, snapshot: Snapshot, findings: Sequence[Finding]) -> tuple[Checks, Events]:
    """Have the benchmark grade a snapshot. Returns the checks, and the faults of the calls that grading made."""
    plan, run, session = context.plan, context.run, context.session
    session.start_stage()
    session.resume_calls(_GRADING_ROLES)
    tools = Grading(plan.sandbox, run.endpoints(session, *_GRADING_ROLES), panel=run.panel(session))
    with ExitStack() as stack:
        given = replace(tools, archives=context.snapshots.paths(snapshot.archives), reviewed=findings)
        control = partial(_run_solution, context, tools, stack) if plan.staged else None
        grade = partial(grading.grade, plan.benchmark, context.unit.problem, snapshot, given, control)
        asleep, checks = slept(), await grade()
        # A time limit may have run out while Evenhand was suspended. A judge's verdict gets no second draw.
        while slept() > asleep and any(c.status is not Status.PASS and not c.judged for c in checks):
            judged = [check for check in checks if check.judged]
            asleep, checks = slept(), keep_decided(judged, await grade())
    return checks, (await session.end_calls(Role)).faults


async def _run_solution(context: TryContext, tools: Grading, stack: ExitStack) -> tuple[Snapshot, Grading] | None:
    """Run the reference solution, whose result shows whether the agent or the machine broke a doubtful check."""
    plan, unit = context.plan, context.unit
    if lacks_solution(plan.staged, unit.problem):
        return None
    scratch = Snapshots(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="evenhand-control-"))))
    without_steps = replace(plan, recipe=plan.recipe.model_copy(update=dict(Harness())))
    apart = TryContext(without_steps, context.run, unit, UnitSession(unit.id, 0, None), scratch)
    control = AgentRun(apart, Solution(), offline=True)
    await control.solve()
    if control.events:
        raise SandboxError(control.events[0].detail)
    return control.snapshot, replace(tools, archives=scratch.paths(control.archives), reviewed=control.findings)


def keep_decided(old: Iterable[CheckResult], new: Iterable[CheckResult]) -> Checks:
    """The new results, except for the checks that the old ones had decided."""
    decided = {check.id: check for check in old if check.status.decided}
    return tuple(decided.get(check.id, check) for check in new)


def _needs_live_box(tried: Try) -> bool:
    """Whether an undecided check was run in the agent's open box, and so cannot be run again on the snapshot."""
    return not {c.id for c in tried.checks if not c.status.decided}.isdisjoint(f.check for f in tried.reviewed)


# Deciding the outcome


def classify(
    events: Sequence[Event], checks: Sequence[CheckResult], later: Sequence[Event] = ()
) -> tuple[Outcome, Cause | None, str]:
    """Return the outcome, its cause and a sentence of detail. This is the only place where blame is given.

    `events` happened to the agent, in order, and the first one decides. `later` happened to the calls that graded it.
    """
    missed = [check for check in checks if check.required and check.status in (Status.FAIL, Status.NOT_ATTEMPTED)]
    undecided = [check for check in checks if not check.status.decided]
    # A fault that left no check undecided may be what failed one. So may a judge that is no longer the same model.
    if missed and undecided:
        later = [event for event in later if event.cause is Cause.MODEL_CHANGED]
    if first := next(iter((*events, *later)), None):
        return first.cause.outcome, first.cause, first.detail
    if missed:
        return Outcome.FAILED, None, missed[0].detail
    if undecided:
        return Outcome.INFRASTRUCTURE, Cause.CHECK, undecided[0].detail
    if not any(check.required for check in checks):
        return Outcome.FAILED, None, "No required check reported."
    return Outcome.PASSED, None, ""


# What the steps and reviews features add


class StepHooks(Protocol):
    async def follow_plan(self, agent: AgentRun, whole: Step, stage: Stage) -> None:
        """Have the agent do the problem as a plan of steps, and set its `steps` and `events`."""

    async def grade(self, context: TryContext, tried: Try, checks: Checks, faults: Events) -> tuple[Try, Checks]:
        """Given the grading of the last snapshot, grade the earlier ones. Also returns the checks that count."""


class ReviewHooks(Protocol):
    def is_pending(self, plan: Plan, tried: Try) -> bool:
        """Whether the try lacks a review that the recipe asks for."""

    async def review(self, plan: Plan, run: AnyConnection, folder: Path, unit: Unit, tried: Try) -> Try:
        """Get the reviews that are pending, and save the try with each."""


def _steps() -> StepHooks:
    steps: StepHooks = hooks.load("steps")
    return steps


def _reviews(plan: Plan) -> ReviewHooks | None:
    return hooks.load("reviews") if plan.recipe.self_review or plan.recipe.reviewer_model else None


async def _review(plan: Plan, run: AnyConnection, folder: Path, unit: Unit, tried: Try) -> Try:
    reviews = _reviews(plan)
    return await reviews.review(plan, run, folder, unit, tried) if reviews else tried


def is_finished(plan: Plan, tried: Try) -> bool:
    """Whether the unit needs nothing more: it is scored, and has its reviews."""
    return tried.outcome.scored and not ((reviews := _reviews(plan)) and reviews.is_pending(plan, tried))
