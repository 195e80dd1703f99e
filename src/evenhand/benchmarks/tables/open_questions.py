"""Questions whose answers no rule can grade. A judge grades them, or their similarity to a reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenhand.graders.judging import ask_judges
from evenhand.graders.replies import spoken, without_reasoning
from evenhand.graders.similarity import compare_embeddings
from evenhand.inputs.rows import NestedCell, Row, Table, trimmed
from evenhand.inputs.text import read_text
from evenhand.records.benchmark import BenchmarkInfo, Grading
from evenhand.records.check import Finding
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem, Snapshot

MAX_RUBRIC = 2**20
RUBRIC_COLUMNS = ("rubric", "rubrics", "criteria", "grading_criteria", "grading_notes")


@dataclass(frozen=True)
class JudgedQuestions:
    info: BenchmarkInfo
    problems: Sequence[Problem]
    """Each with one check, and a `reference` that may hold an `answer` and a `rubric`."""
    rubric: str = ""
    """For all of them, before each one's own."""

    async def grade(self, problem: Problem, snapshot: Snapshot, grading: Grading) -> list[Finding]:
        own: Any = problem.reference
        return [await judge(grading, problem, snapshot.answer, own.get("answer", ""), self.rubric)]


async def judge(grading: Grading, problem: Problem, reply: str, reference: str, shared_rubric: str) -> Finding:
    """Ask the judges, who are shown the problem's context and its earlier messages too."""
    own: Any = problem.reference if isinstance(problem.reference, dict) else {}
    before = [own.get("context", ""), *(f"{message.role}: {message.text}" for message in problem.history)]
    return await ask_judges(
        grading,
        problem.checks[0].id,
        question="\n\n".join(filter(None, [*before, problem.instruction])),
        answer=without_reasoning(reply).strip(),
        reference=reference,
        rubric=f"{shared_rubric}\n\n{own.get('rubric', '')}".strip(),
    )


@dataclass(frozen=True)
class SimilarityQuestions:
    info: BenchmarkInfo
    problems: Sequence[Problem]
    least: float

    async def grade(self, problem: Problem, snapshot: Snapshot, grading: Grading) -> list[Finding]:
        answer = spoken(snapshot.answer)
        found = await compare_embeddings(grading, "answer", answer=answer, reference=problem.solution, least=self.least)
        return [found]


def read_rubric(path: Path | None) -> str:
    text = trimmed(read_text(path, MAX_RUBRIC)).replace("\r\n", "\n") if path else ""
    if path and not text:
        raise InputError(f"The rubric {path} is empty.")
    return text


def standard_of(table: Table, row: Row, reference: str, shared: str) -> dict[str, Any]:
    """Return the reference and the rubric that a row's answer is judged by. A rubric may be a JSON list of points."""
    cell = row.cells.get(table.roles["rubric"], "") if "rubric" in table.roles else ""
    rubric = trimmed(cell)
    if isinstance(cell, NestedCell) and isinstance(cell.parts, list) and all(isinstance(p, str) for p in cell.parts):
        rubric = "\n".join(f"- {point}" for point in map(trimmed, cell.parts) if point)
    if not (reference or rubric or shared):
        raise table.error(row, "the judge needs a reference answer or a rubric. Fill one in, or give --rubric FILE.")
    return {name: text for name, text in {"answer": reference, "rubric": rubric}.items() if text}
