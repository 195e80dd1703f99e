"""The stage for an agent that needs a box, on a problem that brings none."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from evenhand.records.agent import ANSWER_FILE
from evenhand.records.box import Access, Box, Environment, Host
from evenhand.records.check import Finding
from evenhand.records.problem import Problem
from evenhand.records.stage import Stage, Step

EMPTY = Environment(name="an empty work folder", portable=True)
HOW_TO_ANSWER = f"\n\nGive your answer as your last message, or write it to {ANSWER_FILE} in the work folder."


class Desk:
    def __init__(self, box: Box, problem: Problem) -> None:
        self.box = box
        self._steps = iter([Step(problem.instruction)])

    async def next_step(self) -> Step | None:
        return next(self._steps, None)

    async def snapshot(self, into: Path) -> None:
        await self.box.end_processes()
        await self.box.archive([self.box.workdir], into, exclude=["__pycache__"])

    async def review(self, archive: Path) -> Sequence[Finding]:
        return ()


@asynccontextmanager
async def desk(problem: Problem, host: Host, access: Access) -> AsyncIterator[Stage]:
    async with host.open(EMPTY, access) as box:
        yield Desk(box, problem)
