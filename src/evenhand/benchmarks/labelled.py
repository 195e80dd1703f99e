"""Labelled answers as a benchmark of the judge: a unit passes if the verdict agrees with the label."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from evenhand.benchmarks.tables.columns import NAMES, named_columns
from evenhand.benchmarks.tables.loading import ids_of, optional_text, text_of
from evenhand.benchmarks.tables.open_questions import RUBRIC_COLUMNS, JudgedQuestions, read_rubric, standard_of
from evenhand.inputs.rows import Column, Row, Table, WantedColumns
from evenhand.inputs.tables import read_table
from evenhand.options.recipe import Recipe
from evenhand.records.base import digest
from evenhand.records.benchmark import BenchmarkInfo, Grading
from evenhand.records.check import Check, Finding, Status
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem, Snapshot

CHECK = "agrees"
LABELLED = {True: "labelled pass", False: "labelled fail"}
"""The category of that check."""

_RESPONSES = ("response", "completion", "reply", "prediction", "generation", "model_answer", "model_output")
_NAMES = {
    "question": NAMES["question"],
    "response": (*_RESPONSES, "candidate", "output", "answer"),
    "label": ("label", "verdict", "correct", "is_correct", "passed", "pass", "grade", "human_label"),
    "reference": (
        *("reference", "reference_answer", "expected", "expected_answer", "expected_output", "correct_answer"),
        *("target", "ground_truth", "gold", "ideal", "answer"),
    ),
    "rubric": RUBRIC_COLUMNS,
    "id": ("id", "uid"),
}
_LABELS = {
    **dict.fromkeys(("pass", "passed", "true", "yes", "y", "1", "1.0", "1,0", "correct", "right"), True),
    **dict.fromkeys(("fail", "failed", "false", "no", "n", "0", "0.0", "0,0", "incorrect", "wrong"), False),
}
_NOTE = "This run measures the judge: a unit passes where its verdict agrees with the label."


@dataclass(frozen=True)
class LabelledAnswers(JudgedQuestions):
    async def grade(self, problem: Problem, snapshot: Snapshot, grading: Grading) -> list[Finding]:
        (found,) = await super().grade(problem, snapshot, grading)
        if not found.status.decided:
            return [found]
        label = problem.checks[0].category
        status = Status.PASS if LABELLED[found.status is Status.PASS] == label else Status.FAIL
        return [found.model_copy(update={"status": status, "detail": f"It is {label}. {found.detail}"})]


def load(recipe: Recipe) -> LabelledAnswers:
    """Load the labelled answers in the recipe's `data`. Each problem's `solution` is the answer that was labelled."""
    if recipe.data is None:
        raise InputError("Give the table of labelled answers with --data.")
    table, shared = read_table(recipe.data, _wanted(recipe.columns), sheet=recipe.sheet), read_rubric(recipe.rubric)
    # `answer` is the reference beside a response, and otherwise the response.
    referred = table.roles.get("reference") not in (None, table.roles["response"])
    problems = []
    for row, name in zip(table.rows, ids_of(table), strict=True):
        reference = optional_text(table, row, "reference") if referred else ""
        problems.append(
            Problem(
                id=name,
                instruction=str(text_of(table, row, "question")),
                solution=str(table.cell(row, "response")),
                checks=(Check(id=CHECK, category=LABELLED[_label(table, row)], judged=True),),
                reference=standard_of(table, row, reference, shared),
            )
        )
    # A judge that misreads a question is wrong about many of its answers, so those count as one in an interval.
    asked = Counter(problem.instruction for problem in problems)
    groups = {question: f"question {digest(question)[:12]}" for question, count in asked.items() if count > 1}
    problems = [problem.model_copy(update={"group": groups.get(problem.instruction, "")}) for problem in problems]
    name = Path(recipe.data.name.removesuffix(".gz")).stem
    info = BenchmarkInfo(name=name, oracle=f"agreement/2/{digest(shared)}", notes=(*table.notes, _NOTE))
    return LabelledAnswers(info, problems, shared)


def _wanted(chosen: dict[str, str]) -> WantedColumns:
    if "answer" in chosen:
        raise InputError("--columns: give response=NAME for the answer that was labelled, and reference=NAME.")
    named, columns = named_columns(chosen, _NAMES), []
    for role, names in _NAMES.items():
        free = (named[role],) if role in named else tuple(name for name in names if name not in named.values())
        required = role in named or role in ("question", "response", "label")
        ranked = len(free) if role in ("response", "reference") else 1
        columns.append(Column(role, free, required, ranked))
    hint = "Say which column is which with --columns question=NAME,response=NAME,label=NAME[,reference=NAME]."
    return WantedColumns(tuple(columns), hint)


def _label(table: Table, row: Row) -> bool:
    text = table.filled(row, "label")
    if text.casefold() not in _LABELS:
        raise table.error(row, f"the label '{text[:80]}' is not pass or fail, yes or no, true or false, or 1 or 0.")
    return _LABELS[text.casefold()]
