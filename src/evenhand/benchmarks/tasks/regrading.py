"""Telling the agent's failure from the verifier's: by grading again, and by grading the task's own solution."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from evenhand.benchmarks.grading import CONTROL_FAILED
from evenhand.benchmarks.tasks.verifier import Verdict
from evenhand.records.check import FLAKY
from evenhand.records.errors import SandboxError, outage_in


class GradingMode(Enum):
    USUAL = auto()
    """As the task's settings say."""
    LIVE = auto()
    ALONE = auto()
    """Apart, and with ports of its own, so that no server that was left running is in the tests' way."""


Grade = Callable[[], Awaitable[Verdict]]
Solved = Callable[[GradingMode], AbstractAsyncContextManager[Grade]]
"""Runs the solution, and gives a function that grades what it left in that way."""

FEW, MANY = 3, 10
"""How often one piece of work is graded. A verifier that fails half the time does so MANY times once in a thousand."""
_TRIALS, _AT_ONCE = 2, 8
_UNPROVED = "The verifier's own download or tool failed each time, so this says nothing about the agent."


@dataclass
class SharedState:
    """Among a run's tasks."""

    silent: bool = False
    """Some verifier has failed right work without saying why, so no bare zero is taken at its word."""
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_AT_ONCE))
    """The solution's box is open beside the agent's, and an engine has only so many networks."""
    listed: dict[str, set[str]] = field(default_factory=dict)
    """The top level of each image that has been seen to run bash, by its digest."""


class Regrader:
    """What has been learnt of one step's verifier."""

    def __init__(self, solved: Solved | None, shared: SharedState, altered: bool) -> None:
        """`altered` says that the task does not run as it was made to, so that any zero may be undeserved."""
        self._solved, self._shared, self._altered = solved, shared, altered
        self._flaky = False
        self._proved = dict.fromkeys(GradingMode, -math.inf)
        """When the solution last passed."""
        self._live: bool | None = None
        self._alone: bool | None = None
        self._shows_tests: bool | None = None
        self.has_solution = solved is not None
        self.tools: frozenset[str] | None = None
        """What the solution needs changed beyond its own files, once it has been seen to pass apart."""
        self._choosing = asyncio.Lock()

    def labelled(self, verdict: Verdict) -> Verdict:
        return replace(verdict, labels=(FLAKY,) if self._flaky else ())

    async def needs_live(self) -> bool | str:
        """Whether the solution passes only in its own box. If that cannot be told now, why not."""
        async with self._choosing:
            if self._live is None and self._solved:
                # More than once, or a flaky verifier could give a task away by chance.
                for _ in range(_TRIALS):
                    if (apart := (await self._control(GradingMode.USUAL))[-1]).reward == 1:
                        self.tools = apart.tools
                        break
                    live = next((one for one in await self._control(GradingMode.LIVE) if not one.broken), None)
                    if not live:
                        return _failed(apart)
                    if live.reward <= apart.reward:
                        break
                else:
                    self._live = True
                self._live = bool(self._live)
        return bool(self._live)

    async def needed_tools(self) -> frozenset[str] | None:
        if self.tools is None:
            await self.needs_live()
        return self.tools

    async def passes_alone(self) -> bool:
        """Whether the solution passes with none of its servers within the tests' reach."""
        async with self._choosing:
            if self._alone is None:
                if (control := (await self._control(GradingMode.ALONE))[-1]).reward == 1:
                    self._alone, self.tools = True, control.tools
                elif not (control.broken or control.complaints):
                    self._alone = False
        return bool(self._alone)

    async def shows_tests(self) -> bool | None:
        """Whether the solution's pass comes with a sign that tests ran. None if there is no such pass."""
        async with self._choosing:
            if (
                self._shows_tests is None
                and self._solved
                and (control := (await self._control(GradingMode.USUAL))[-1]).reward
            ):
                self._shows_tests = control.tests_ran
        return self._shows_tests

    async def settled(
        self,
        grade: Grade,
        way: GradingMode = GradingMode.USUAL,
        *,
        first: Verdict | None = None,
        since: float | None = None,
    ) -> Verdict:
        """A verdict that is the agent's, or is void. `first` is one that `grade` has given, `since` that time."""
        since = since or time.monotonic()
        first = first or await grade()
        if (first := await self._without_complaint(first, grade, way)).void:
            return self.labelled(first)
        seen = await self._again(grade, [first], FEW)
        if seen[-1].doubtful or (self._altered and not seen[-1].reward):
            if self._solved and self._proved[way] < since and not (control := (await self._control(way))[-1]).reward:
                return self.labelled(replace(seen[-1], void=_failed(control)))
            seen = await self._again(grade, seen, MANY)
        if len(seen) > 1:
            seen[-1] = await self._without_complaint(seen[-1], grade, way)
        whole = [verdict for verdict in seen if not verdict.broken]
        if not whole:
            # If the solution has just passed without a hitch, it is the agent's work that breaks the verifier.
            return self.labelled(seen[-1] if self._solved and not self._flaky else replace(seen[-1], void=_UNPROVED))
        if whole[0].doubtful and not whole[0].cut and whole[-1].reward and not self._flaky:
            # Work that passes only at times must not gain by its second chance.
            if self._solved and all(one.reward for one in await self._control(way, to_fail=True)):
                return whole[0]
            self._shared.silent = True
        self._flaky |= len(whole) < len(seen) or (whole[0].doubtful and bool(whole[-1].reward))
        return self.labelled(whole[-1])

    async def _without_complaint(self, verdict: Verdict, grade: Grade, way: GradingMode) -> Verdict:
        """Most verifiers go on after a failed download, and their tests may then fail for want of it."""
        harmless = frozenset[str]()
        for count in range(1, MANY + 1):
            if verdict.reward == 1 or verdict.complaints <= harmless:
                return verdict
            if count == FEW and self._solved:
                if not (control := (await self._control(way))[-1]).reward:
                    return replace(verdict, void=_failed(control))
                harmless = control.complaints
            # Under the same complaints, a second verdict would only be a second chance.
            elif count < MANY and not (again := await grade()).broken and not verdict.complaints <= again.complaints:
                verdict, self._flaky = again, True
        # If the solution has just passed without them, they are of the agent's making.
        return verdict if self._solved else replace(verdict, void=_UNPROVED)

    async def _again(self, grade: Grade, seen: list[Verdict], most: int) -> list[Verdict]:
        """Until a verdict shows that tests ran, or enough bare zeros agree."""
        while seen[-1].doubtful and len(seen) < most:
            # A verifier that is cut off has taken all of its time.
            enough = 2 if seen[-1].cut else MANY if self._shared.silent else FEW
            if sum(verdict.cut or not verdict.broken for verdict in seen) >= enough:
                break
            seen = [*seen, await grade()]
        return seen

    async def _control(self, way: GradingMode, *, to_fail: bool = False) -> list[Verdict]:
        """The verdicts on one run of the solution: until it earns a reward or, with `to_fail`, until it earns none."""
        assert self._solved
        try:
            async with self._shared.slots, self._solved(way) as grade:
                seen = [await grade()]
                while bool(seen[-1].reward) == to_fail:
                    if len(seen) >= (2 if seen[-1].cut else MANY if to_fail or self._flaky else FEW):
                        break
                    seen.append(await grade())
        except SandboxError as error:
            if outage_in(error):
                raise
            return [Verdict(said=str(error), doubtful=True, broken=True)]
        if seen[-1].reward:
            self._proved[way] = time.monotonic()
        if 0 < len(failures := [verdict for verdict in seen if not verdict.reward]) < len(seen):
            self._flaky = True
            self._shared.silent |= any(not (verdict.broken or verdict.cut) for verdict in failures)
        return seen


def _failed(control: Verdict) -> str:
    return f"{CONTROL_FAILED} {control.said} {control.output}".strip()
