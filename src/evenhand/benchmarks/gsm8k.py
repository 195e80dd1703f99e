"""GSM8K's test set: 1,319 word problems of school arithmetic, graded on the final number.

Source: Cobbe et al. (2021), with ids from 0.
Licence: MIT.
"""

from evenhand.benchmarks.datasets import Dataset, fetch
from evenhand.benchmarks.tables.questions import Questions, reference_of
from evenhand.graders.answers import VERSION, Expected
from evenhand.graders.numbers import parse_number
from evenhand.inputs.rows import Column, WantedColumns
from evenhand.inputs.tables import read_table
from evenhand.options.recipe import Recipe
from evenhand.records.benchmark import Benchmark, BenchmarkInfo
from evenhand.records.problem import Problem

DATASET = Dataset(
    name="gsm8k",
    url="https://raw.githubusercontent.com/openai/grade-school-math/"
    "3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl",
    sha256="3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
    filename="test.jsonl",
)
REQUEST = 'Work it out step by step, then end with a line of the form "Answer: NUMBER".'
_WANTED = WantedColumns((Column("question", ("question",)), Column("answer", ("answer",))), "Give GSM8K's test.jsonl.")


def load(recipe: Recipe) -> Benchmark:
    path, notes = fetch(DATASET, recipe.data)
    table = read_table(path, _WANTED)
    problems = []
    for index, row in enumerate(table.rows):
        question, worked = str(table.filled(row, "question")), str(table.filled(row, "answer"))
        _, mark, answer = worked.rpartition("####")
        if not mark or not parse_number(answer):
            raise table.error(row, "a GSM8K answer ends with '#### NUMBER', and this one does not.")
        problems.append(
            Problem(
                id=str(index),
                instruction=f"{question}\n\n{REQUEST}",
                solution=worked,
                fields={"question": question},
                reference=reference_of(Expected(answer.strip())),
            )
        )
    info = BenchmarkInfo(name="gsm8k", oracle=f"numeric/{VERSION}", notes=(*notes, *table.notes))
    return Questions(info, problems, "numeric")
