"""One unit of an Inspect task: its solver as the agent, and then its scorers on the sample that is still open."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from evenhand.benchmarks.inspect_tasks.description import ModelUse, Verdicts
from evenhand.benchmarks.inspect_tasks.process import Json, TaskProcess
from evenhand.benchmarks.inspect_tasks.scores import ScoreChoiceError
from evenhand.records.agent import Agent, AgentInfo, Work
from evenhand.records.call import Endpoint, Role
from evenhand.records.check import Finding, Status
from evenhand.records.errors import SandboxError

_POLL = 0.2
_LONGEST_ERROR = 2000
# Inspect's clock runs on while the relay keeps a call waiting. A sample that has lost more than this is not judged.
_LOST_SHARE, _LOST_SECONDS = 0.05, 1.0
_TIME_LIMITS = ("time", "working")


class RelayState(Protocol):
    @property
    def seconds(self) -> float: ...

    @property
    def refused(self) -> bool: ...


class Attempt:
    def __init__(
        self,
        process: TaskProcess,
        number: int,
        inbox: asyncio.Queue[Json],
        verdicts: Verdicts,
        helpers: Mapping[Role, Sequence[Json]],
        state: Callable[[], Awaitable[RelayState]],
    ) -> None:
        """`helpers` are the endpoints of the simulated user and the judges, as `described` writes them."""
        self._process, self._number, self._inbox = process, number, inbox
        self._verdicts, self._helpers, self._state = verdicts, helpers, state
        limits = verdicts.task.limits
        self._limit = min((limits[f"{kind}_limit"] for kind in _TIME_LIMITS if f"{kind}_limit" in limits), default=None)
        self._seconds = 0.0
        self._latest: Json = {}
        self.answer = ""
        self.error: str | None = None
        """Why the task gave the sample no verdict."""
        self.scored = False
        self.fatal = False
        """No other sample would get one either."""

    async def start(self, work: Work, system: str | None) -> None:
        """Hand Inspect the sample, and wait until its sandbox is up."""
        assert work.endpoint
        endpoints = {Role.AGENT: [described(work.endpoint, Role.AGENT)], **self._helpers}
        unit = work.unit
        self._send("run", sample=unit.problem.id, epoch=unit.attempt + 1, endpoints=endpoints, system=system)
        if await self._next() == "ended":
            self.error, self.fatal = _clipped(self._latest["error"]), self._latest.get("fatal", False)
            raise SandboxError(f"Inspect could not start the sample. {self.error}")

    async def solve(self) -> str:
        """Wait for the solver, and end it at the task's time limit by the agent's clock, or once a call is refused."""
        began = (await self._state()).seconds
        try:
            while self._latest["event"] == "started":
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL):
                        await self._next()
                state = await self._state()
                self._seconds = state.seconds - began
                if state.refused or (self._limit and self._seconds >= self._limit):
                    self._send("stop")
        except asyncio.CancelledError:
            self._send("stop")
            raise
        return self.answer

    async def score(self, *, missed: bool) -> Sequence[Finding]:
        """Run the scorers. With `missed`, the unit is the agent's error already, and no failure here changes that."""
        if self._latest["event"] == "started":
            await self._next()
        check = self._verdicts.score
        if why := None if missed else self._failure("solver"):
            return [Finding(check=check, status=Status.INFRA, detail=why)]
        if self._latest["event"] == "solved":
            self._send("score")
            await self._next()
        if why := None if missed else self._failure("scorer") or self._cut_short():
            return [Finding(check=check, status=Status.INFRA, detail=why)]
        try:
            found = self._verdicts.finding(self._latest.get("scores", {}))
        except ScoreChoiceError as error:
            self.error, self.fatal = str(error), True
            return [Finding(check=check, status=Status.INFRA, detail=str(error))]
        self.scored = found.status.decided
        if not self.scored:
            if missed:
                return [found.model_copy(update={"status": Status.FAIL})]
            self.error = _clipped(found.detail)
        if limit := self._latest.get("limit"):
            timed_out = self._limit and self._seconds >= self._limit
            ended = f"The sample ended at the task's {'time' if timed_out else limit} limit."
            found = found if missed else found.model_copy(update={"detail": f"{found.detail}\n{ended}"})
        return [found]

    def drop(self) -> None:
        if self._latest.get("event") != "ended":
            self._send("drop")

    def _failure(self, part: str) -> str | None:
        """The task's code may fail for any reason, so that is never put down to the agent."""
        latest = self._latest
        if unrouted := latest.get("unrouted"):
            self.error, self.fatal = ModelUse.model_validate(unrouted[0]).missing(), True
            return self.error
        if latest.get("fault"):
            return _clipped(latest["fault"])
        if latest.get("error"):
            self.error = _clipped(self._process.ended or f"The task's {part} failed: {latest['error']}")
        return self.error

    def _cut_short(self) -> str | None:
        limit = self._limit or 0
        if self._latest.get("limit") in _TIME_LIMITS and limit - self._seconds > max(
            _LOST_SHARE * limit, _LOST_SECONDS
        ):
            return (
                f"Inspect ended the sample at the task's time limit, {limit:g} s, of which the agent had only "
                f"{self._seconds:.0f} s. The rest went on waiting."
            )
        return None

    async def _next(self) -> str:
        self._latest = await self._inbox.get()
        self.answer = self._latest.get("answer", self.answer)
        return str(self._latest["event"])

    def _send(self, do: str, **details: object) -> None:
        self._process.send(do=do, unit=self._number, **details)


def described(endpoint: Endpoint, role: Role, stands_for: Sequence[str] = ()) -> Json:
    """An endpoint as the child takes it. `stands_for` are the task's own names for this model."""
    facts = {name: getattr(endpoint, name) for name in ("url", "token", "model", "api", "price_list")}
    return facts | {"role": role, "limit": endpoint.asked_limit, "stands_for": stands_for}


def _clipped(text: str) -> str:
    """Keep both ends, since Inspect puts a whole request before the provider's error."""
    half = _LONGEST_ERROR // 2
    return text if len(text) <= _LONGEST_ERROR else f"{text[:half]} … {text[-half:]}"


class Solver(Agent):
    """The task's own solver, as the agent of its run."""

    def __init__(self, info: AgentInfo, system: str | None, attempts: Mapping[str, Attempt], most: int | None) -> None:
        self.info, self.concurrency = info, most
        self._system, self._attempts = system, attempts

    async def set_up(self, work: Work) -> None:
        await self._attempts[work.unit.id].start(work, self._system)

    async def act(self, work: Work) -> str:
        return await self._attempts[work.unit.id].solve()
