"""What the built-in benchmarks of published questions share: reading their table, and making problems of its rows."""

from collections.abc import Iterable, Sequence
from string import ascii_uppercase as LETTERS

from evenhand.benchmarks.datasets import Dataset, fetch
from evenhand.benchmarks.tables.answers import with_numbers
from evenhand.benchmarks.tables.loading import ids_of
from evenhand.benchmarks.tables.questions import Questions, reference_of
from evenhand.graders.answers import VERSION, Expected
from evenhand.graders.choices import listed
from evenhand.inputs.rows import Column, Row, Table, WantedColumns
from evenhand.inputs.tables import read_table
from evenhand.options.recipe import Recipe
from evenhand.records.benchmark import Benchmark, BenchmarkInfo
from evenhand.records.problem import Problem

BOXED = r"Please reason step by step, and put your final answer within \boxed{}."
"""The prompt of most published scores in mathematics, among them DeepSeek's and Qwen's."""


def read(dataset: Dataset, recipe: Recipe, *columns: Column) -> tuple[Table, list[str]]:
    """Return the published table or the user's copy of it, and notes for the user."""
    path, notes = fetch(dataset, recipe.data)
    table = read_table(
        path, WantedColumns(columns, f"Give a copy of {dataset.name} with the columns that it was published with.")
    )
    return table, [*notes, *table.notes]


def mathematics(dataset: Dataset, recipe: Recipe, grader: str, tags: Sequence[str] = ()) -> Benchmark:
    """A table of `problem` and `answer`, asked with the usual prompt."""
    table, notes = read(
        dataset,
        recipe,
        Column("question", ("problem", "question")),
        Column("answer", ("answer",)),
        Column("id", ("unique_id", "id"), required=False),
    )
    questions = [str(table.filled(row, "question")) for row in table.rows]
    answers = [table.filled(row, "answer") for row in table.rows]
    expected = with_numbers(table, questions, answers, notes, all_numbers=grader == "numeric")
    problems = (
        problem(name, f"{question}\n\n{BOXED}", question, own, tags_of(row, tags))
        for row, name, question, own in zip(table.rows, ids_of(table), questions, expected, strict=True)
    )
    return benchmark(dataset, problems, grader, notes)


def problem(name: str, instruction: str, question: str, expected: Expected, tags: dict[str, str]) -> Problem:
    choices = {"choices": listed(expected.options)} if expected.options else {}
    return Problem(
        id=name,
        instruction=instruction,
        solution=expected.answer,
        fields={"question": question, **choices},
        tags=tags,
        reference=reference_of(expected),
    )


def lettered(options: Sequence[str], mark: str) -> str:
    return "\n".join(f"{letter}{mark} {option}" for letter, option in zip(LETTERS, options, strict=False))


def tags_of(row: Row, columns: Iterable[str]) -> dict[str, str]:
    """Return these columns of a row as tags. The others are left out, since they may hold a worked solution."""
    return {column: row.cells[column].strip() for column in columns if column in row.cells}


def benchmark(
    dataset: Dataset, problems: Iterable[Problem], grader: str, notes: Sequence[str], by: tuple[str, ...] = ()
) -> Benchmark:
    info = BenchmarkInfo(name=dataset.name, oracle=f"{grader}/{VERSION}", notes=tuple(notes), by=by)
    return Questions(info, list(problems), grader)
