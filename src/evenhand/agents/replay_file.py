"""Answers that were made elsewhere, read from a table."""

import re
from collections.abc import Sequence
from pathlib import Path

from evenhand.inputs.rows import Column, Wanted
from evenhand.inputs.tables import read_table
from evenhand.records.problem import Problem

# In order of precedence. An export often has a row's own `id` beside `task_id`, or the expected `answer` beside the
# model's `response`, and grading the expected answers would score 100%.
_IDS = ("task_id", "problem_id", "question_id", "id", "problem", "task", "row")
_ANSWERS = ("completion", "response", "reply", "prediction", "generation", "model_answer", "model_output")
_OR_EXPECTED = ("answer", "output", "solution", "code")


def read_answers(path: Path, problems: Sequence[Problem]) -> dict[str, list[str]]:
    """Each problem's answers, exactly as written, in the order of their rows."""
    wanted = Wanted(
        (Column("id", _IDS, ranked=len(_IDS)), Column("answer", (*_ANSWERS, *_OR_EXPECTED), ranked=len(_ANSWERS))),
        "Call the problem's id 'task_id', and the answer to grade 'completion'.",
    )
    table = read_table(path, wanted, keep_spaces=True)
    known = {problem.id for problem in problems}
    answers: dict[str, list[str]] = {}
    for row in table.rows:
        name = str(table.filled(row, "id"))
        # A data frame writes the id 7 as 7.0.
        if name not in known and (name := re.sub(r"(?<=\d)\.0$", "", name)) not in known:
            raise table.error(row, f"the benchmark has no problem '{name[:80]}'. Its ids run from {_span(problems)}.")
        answers.setdefault(name, []).append(str(table.cell(row, "answer")))
    return answers


def _span(problems: Sequence[Problem]) -> str:
    return f"'{problems[0].id}' to '{problems[-1].id}'"
