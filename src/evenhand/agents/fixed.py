"""Agents that call no model: the two controls, and `replay`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from evenhand.agents.replay_file import read_answers
from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest
from evenhand.records.call import Endpoint
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem, Snapshot
from evenhand.records.unit import Unit


@dataclass(frozen=True)
class Fixed:
    info: AgentInfo
    answer: Callable[[Unit], str]

    async def act(self, unit: Unit, endpoint: Endpoint | None) -> Snapshot:
        return Snapshot(answer=self.answer(unit))

    async def aclose(self) -> None:
        """It holds nothing."""


def solution() -> Fixed:
    return Fixed(AgentInfo(name="solution", version="1", control=True), lambda unit: unit.problem.solution)


def nothing() -> Fixed:
    return Fixed(AgentInfo(name="nothing", version="1", control=True), lambda unit: "")


def replay(path: Path, everything: Sequence[Problem], chosen: Sequence[Problem], k: int) -> Fixed:
    answers = read_answers(path, everything)
    # Reusing one answer for several attempts would make them look like independent evidence.
    if short := [problem.id for problem in chosen if len(answers.get(problem.id, ())) < k]:
        raise InputError(
            f"{path} has fewer than {k} answer{'s' * (k > 1)} for {len(short)} of the problems, such as '{short[0]}'. "
            "Add them (an empty answer counts as a miss), or choose the problems with --include or --limit."
        )
    info = AgentInfo(name="replay", version="1", prompts={"answers": digest(answers)})
    return Fixed(info, lambda unit: answers[unit.problem.id][unit.attempt])
