"""A benchmark of questions with short answers, whatever they were read from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evenhand.oracle.answers import SLOW_GRADERS, Expected, grade_in_run
from evenhand.records.benchmark import BenchmarkInfo, Grading
from evenhand.records.check import Finding
from evenhand.records.problem import Problem, Snapshot


@dataclass(frozen=True)
class Questions:
    info: BenchmarkInfo
    problems: Sequence[Problem]
    """Each with a `reference` made by `reference_of`."""
    grader: str

    @property
    def grades_at_once(self) -> bool:
        return self.grader not in SLOW_GRADERS

    async def grade(self, problem: Problem, snapshot: Snapshot, grading: Grading) -> list[Finding]:
        reference: Any = problem.reference
        expected = Expected(question=problem.instruction, **reference)
        return [await grade_in_run(self.grader, snapshot.answer, expected)]


def reference_of(expected: Expected) -> dict[str, Any]:
    """As JSON, with only what is set, so that equal problems hash alike whichever format they came in."""
    reference = {"answer": str(expected.answer), "options": list(expected.options)}
    return {name: value for name, value in (reference | {"decimal_comma": expected.decimal_comma}).items() if value}
