"""A user's benchmark whose oracle can be made to fail."""

import os

from evenhand import BenchmarkInfo, Finding, Problem, SandboxError, Status


class Breakable:
    def __init__(self, recipe):
        self.info = BenchmarkInfo(name="breakable", oracle="1")
        self.problems = [Problem(id=str(n), instruction=f"Say {n}", solution=str(n)) for n in range(6)]

    async def grade(self, problem, snapshot, grading):
        if os.environ.get("BREAK_GRADING"):
            raise SandboxError("The grader's machine is gone.")
        return [Finding(check="answer", status=Status.PASS if snapshot.answer == problem.solution else Status.FAIL)]
