"""A benchmark of questions with short answers, whatever they were read from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evenhand.graders.answers import Expected, grade_reply, may_wait
from evenhand.records.benchmark import BenchmarkInfo, Grading
from evenhand.records.check import Finding
from evenhand.records.problem import Problem, Snapshot


@dataclass(frozen=True)
class Questions:
    info: BenchmarkInfo
    problems: Sequence[Problem]
    """Each with a `reference` made by `reference_of`."""
    grader: str

    def grades_at_once(self, problem: Problem, snapshot: Snapshot) -> bool:
        return not may_wait(self.grader, snapshot.answer, problem.solution)

    async def grade(self, problem: Problem, snapshot: Snapshot, grading: Grading) -> list[Finding]:
        return [await grade_reply(self.grader, snapshot.answer, expected_of(problem), cut=snapshot.cut)]


def expected_of(problem: Problem) -> Expected:
    """Read what `reference_of` wrote. A problem with another kind of reference expects its solution."""
    own: Any = problem.reference if isinstance(problem.reference, dict) else {}
    question = problem.fields.get("question", problem.instruction)
    if not isinstance(own.get("answer"), str):
        return Expected("" if problem.row else problem.solution, question)
    parts: Any = {name: own[name] for name in Expected._fields if name in own} | {"question": question}
    return Expected(**parts)


def reference_of(expected: Expected) -> dict[str, Any]:
    """Convert to JSON with only what is set, so that equal problems hash alike in any file format."""
    lists = {"options": list(expected.options), "accepted": list(map(str, expected.accepted))}
    reference = expected._asdict() | {"answer": str(expected.answer)} | lists
    return {name: value for name, value in reference.items() if value}
