"""A user's benchmark whose oracle calls models, and can be made to fail."""

import os

from evenhand import BenchmarkInfo, Check, Finding, Problem, Role, SandboxError, Status
from evenhand.client.client import Client


class Judged:
    def __init__(self, recipe):
        self.info = BenchmarkInfo(name="judged", oracle="1", roles=(Role.USER, Role.JUDGE), models=("embedder",))
        checks = (Check(id="answer"),)
        self.problems = [Problem(id=str(n), instruction=f"Say {n}", solution=str(n), checks=checks) for n in range(6)]

    async def grade(self, problem, snapshot, grading):
        if os.environ.get("BREAK_GRADING"):
            raise SandboxError("The grader's machine is gone.")
        client = Client()
        try:
            for role in (Role.JUDGE, Role.BENCHMARK):
                await client.ask(grading.endpoints[role], None, problem.instruction)
        finally:
            await client.aclose()
        return [Finding(check="answer", status=Status.PASS if snapshot.answer == problem.solution else Status.FAIL)]


def judged(**more):
    prices = dict.fromkeys(("judge", "embedder", "user"), "2,10")
    return {
        "benchmark": "tests.runner.stand_ins:Judged",
        "judge_model": "judge",
        "user_model": "user",
        "prices": prices,
    } | more
