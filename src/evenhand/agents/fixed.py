"""Agents that call no model: one that is given its answers, and the controls `solution` and `nothing`."""

from collections.abc import Callable

from evenhand.benchmarks.solution import solve
from evenhand.graders.answers import result_of
from evenhand.records.agent import Agent, AgentInfo, Work
from evenhand.records.errors import InputError, suggest
from evenhand.records.unit import Unit

STYLES = {
    "boxed": "Putting this together gives\n\\[\n\\boxed{%s}\n\\]",
    "bold": "**%s**",
    "sentence": "As far as I can tell, the answer is %s.",
    "reasoned": "<think>Is the answer 987654? No.</think>\nI take the 2 parts in turn, and check both.\n\nAnswer: %s",
}


class FixedAgent(Agent):
    """Answers each unit with what a function returns."""

    def __init__(self, info: AgentInfo, answer: Callable[[Unit], str]) -> None:
        self.info, self._answer = info, answer

    async def act(self, work: Work) -> str:
        return self._answer(work.unit)


class Solution(Agent):
    """Gives the problem's own solution, or runs a task's solve.sh."""

    info = AgentInfo(name="solution", version="1", control=True)

    async def act(self, work: Work) -> str:
        if work.box is None or work.step.solution is None:
            return work.unit.problem.solution
        ran = await solve(work.box, work.step, lambda printed: work.log(printed.decode(errors="replace")))
        # As in Harbor, only the verifier says whether the script did its job.
        work.log(f"{ran.printed}\nsolve.sh ended with {ran.exit_status}.")
        return ""


def nothing() -> FixedAgent:
    return FixedAgent(AgentInfo(name="nothing", version="1", control=True), lambda unit: "")


def styled(style: str) -> FixedAgent:
    """`solution:STYLE`: the right answer as models write it. A grader that fails it would fail right replies."""
    if style not in STYLES:
        raise InputError(f"There is no solution:{style}.{suggest(style, STYLES)} Give one of {', '.join(STYLES)}.")
    info = AgentInfo(name=f"solution:{style}", version="1", control=True)
    return FixedAgent(info, lambda unit: STYLES[style] % result_of(unit.problem.solution).strip("$"))
