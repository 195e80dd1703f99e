"""An agent's part of a try: each step on its clock, and a snapshot however the step ends."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from evenhand.client.client import UnreadableReplyError
from evenhand.records.agent import ANSWER_FILE, Agent, Work
from evenhand.records.box import Access, Box, Host
from evenhand.records.call import Role
from evenhand.records.check import Finding
from evenhand.records.errors import AgentCrashError, SandboxError
from evenhand.records.outcome import Cause, Event
from evenhand.records.problem import Snapshot
from evenhand.records.stage import Stage, Step
from evenhand.records.steps import StepRecord
from evenhand.records.unit import Unit
from evenhand.relay.line import Line
from evenhand.runner.desk import HOW_TO_ANSWER, desk
from evenhand.runner.plan import Plan
from evenhand.runner.switchboard import Switchboard
from evenhand.store.snapshots import Snapshots

BOX_SECONDS = 3600
"""For a step in a box, where neither the recipe nor the task sets a time."""
KEPT_LOG, MAX_ANSWER = 16_384, 16 * 2**20
_LEAST_WAIT, _LOOK_EVERY, _LAST_SNAPSHOT = 0.02, 0.2, 10


class Attempt:
    def __init__(
        self, plan: Plan, agent: Agent, unit: Unit, line: Line, board: Switchboard | None, snapshots: Snapshots
    ) -> None:
        """A control has no `board`."""
        self._plan, self._agent, self._unit, self._line = plan, agent, unit, line
        self._board, self._snapshots = board, snapshots
        self._endpoint = board.endpoints(line, Role.AGENT).get(Role.AGENT) if board else None
        self.events: tuple[Event, ...] = ()
        """What befell the agent, in the order in which that counts."""
        self.reviewed: tuple[Finding, ...] = ()
        self.steps: tuple[StepRecord, ...] = ()
        self.log = ""
        self._answer = ""
        self._archives: tuple[str, ...] = ()
        self._used = 0.0

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(answer=self._answer, archives=self._archives)

    async def make(self) -> None:
        try:
            if self._plan.staged or self._agent.needs_box:
                await self._on_stage()
            else:
                await self._act(Step(self._unit.problem.instruction), None)
        except SandboxError as error:
            self.events += (Event(Cause.SANDBOX, str(error)),)
        except Exception as error:
            self.events += (Event(Cause.INTERNAL, f"{type(error).__name__}: {error}"),)

    async def _on_stage(self) -> None:
        plan = self._plan
        assert isinstance(plan.sandbox, Host)
        hidden = (*plan.conditions.hidden, self._snapshots.folder.parent)
        access = Access(
            self._endpoint.url if self._endpoint else None, self._agent.mounts, plan.recipe.agent_docker, hidden
        )
        async with (plan.staged.stage if plan.staged else desk)(self._unit.problem, plan.sandbox, access) as stage:
            while not self.events and (step := await stage.next_step()):
                try:
                    await self._act(step, stage.box)
                except asyncio.CancelledError:
                    with suppress(Exception):
                        await asyncio.wait_for(self._keep(stage), _LAST_SNAPSHOT)
                    raise
                await self._keep(stage)
                # A snapshot that did not fit shows only now.
                if not self.events and (limit := _passed_limit(stage.box)):
                    self.events = (limit,)
                if not self.events or self.events[0].cause.outcome.scored:
                    self.reviewed += tuple(await stage.review(self._snapshots.paths(self.snapshot)[-1]))

    async def _keep(self, stage: Stage) -> None:
        with self._snapshots.draft() as tar:
            await stage.snapshot(tar)
            self._archives += (await asyncio.to_thread(self._snapshots.keep, tar),)
        if not self._plan.staged and (
            written := await stage.box.read(f"{stage.box.workdir}/{ANSWER_FILE}", MAX_ANSWER)
        ):
            self._answer = written.decode(errors="replace")

    async def _act(self, step: Step, box: Box | None) -> None:
        line, problem = self._line, self._unit.problem
        if step.instruction != problem.instruction:
            problem = problem.model_copy(update={"instruction": step.instruction})
        prompt = self._plan.prompts.user(problem) + (HOW_TO_ANSWER if box and not self._plan.staged else "")
        window = self._plan.key.context_window
        work = Work(self._unit, replace(step, instruction=prompt), self._endpoint, box, self._log, window)
        line.ended.clear()
        await self._agent.set_up(work)
        if box and box.exceeded and not self._archives:
            raise SandboxError(f"The sandbox passed its limit on {box.exceeded} before the agent started.")
        acting = asyncio.create_task(self._agent.act(work))
        ending, known = [], None
        try:
            if cut := await self._wait(acting, step, box):
                ending, known = [cut], len(line.events)
            elif acting.done():
                self._answer = acting.result().encode(errors="replace").decode()
        except AgentCrashError as error:
            ending = [Event(Cause.AGENT_CRASH, str(error))]
        except UnreadableReplyError as error:
            ending = [Event(Cause.PROVIDER, str(error))]
        except SandboxError as error:
            ending = [Event(Cause.SANDBOX, str(error))]
        except Exception as error:
            ending = [Event(Cause.INTERNAL, f"{type(error).__name__}: {error}")]
        finally:
            acting.cancel()
            await asyncio.gather(acting, return_exceptions=True)
        # A call that outlives the agent may yet show that the provider, not the model, took the time.
        await line.hang_up((Role.AGENT, Role.USER))
        self.events = (*line.events[:known], *line.setbacks, *ending)

    async def _wait(self, acting: asyncio.Task[str], step: Step, box: Box | None) -> Event | None:
        """Until the agent ends, is refused, or passes a limit, which is returned."""
        clock, whole = self._line.clock, self._line.budgets.seconds
        seconds = whole or step.seconds or (BOX_SECONDS if box else None)
        began = clock.used - (self._used if whole else 0)
        if not seconds:
            await asyncio.wait([acting])
            return None
        while True:
            left = seconds - (clock.used - began)
            await asyncio.wait([acting], timeout=min(max(left, _LEAST_WAIT), _LOOK_EVERY))
            self._used = clock.used - began
            if box and (limit := _passed_limit(box)):
                return limit
            if acting.done() or self._line.refused.is_set():
                return None
            if self._used >= seconds:
                return Event(Cause.AGENT_TIMEOUT, f"The agent used all of its {seconds:g} s.")

    def _log(self, text: str) -> None:
        self.log = f"{self.log}{text[-KEPT_LOG:].encode(errors='replace').decode()}\n"[-KEPT_LOG:]


def _passed_limit(box: Box) -> Event | None:
    limit = box.exceeded
    return Event(Cause.SANDBOX_LIMIT, f"The agent passed its sandbox's limit on {limit}.") if limit else None
