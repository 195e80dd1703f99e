"""Agents that call no model: the two controls, and `replay`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from evenhand.agents.replay_file import read_answers
from evenhand.records.agent import Agent, AgentInfo, Work
from evenhand.records.base import digest
from evenhand.records.box import Box
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem
from evenhand.records.sandbox import Ran
from evenhand.records.stage import Step
from evenhand.records.unit import Unit


class Fixed(Agent):
    def __init__(self, info: AgentInfo, answer: Callable[[Unit], str]) -> None:
        self.info, self._answer = info, answer

    async def act(self, work: Work) -> str:
        return self._answer(work.unit)


class Solution(Agent):
    info = AgentInfo(name="solution", version="1", control=True)

    async def act(self, work: Work) -> str:
        if work.box is None or work.step.solution is None:
            return work.unit.problem.solution
        ran = await solve(work.box, work.step, lambda printed: work.log(printed.decode(errors="replace")))
        # As in Harbor, only the verifier says whether the script did its job.
        work.log(f"{(ran.stdout + ran.stderr).decode(errors='replace')}\nsolve.sh ended with {ran.exit_status}.")
        return ""


async def solve(box: Box, step: Step, if_cancelled: Callable[[bytes], None] | None = None) -> Ran:
    assert step.solution
    await box.copy(step.solution, "/solution")
    script, env = box.path("/solution/solve.sh"), {"DEBIAN_FRONTEND": "noninteractive", **step.solution_env}
    await box.exec(["chmod", "+x", script], user="root")
    ran = await box.exec(["bash", "-c", '"$0"', script], env=env, user=step.user, if_cancelled=if_cancelled)
    await box.remove("/solution")
    return ran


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
