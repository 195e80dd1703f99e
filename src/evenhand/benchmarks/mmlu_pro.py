"""MMLU-Pro: 12,032 questions with up to ten options, scored in all and by category.

Source: Wang et al. (2024).
Licence: MIT.
Prompt: its authors' request to think step by step and end with "the answer is (X)". No examples.
Published scores: its leaderboard gives five worked examples, and guesses at random where it finds no letter. Here such
a reply is a miss, and so is one that hedges between letters. Its answers have been corrected between revisions.
"""

from string import ascii_uppercase as LETTERS

from evenhand.benchmarks import published
from evenhand.benchmarks.datasets import Dataset
from evenhand.benchmarks.tables.choices import options_of, right_letters
from evenhand.benchmarks.tables.loading import ids_of
from evenhand.graders.answers import Expected
from evenhand.inputs.rows import Column, NestedCell, Row, Table
from evenhand.options.recipe import Recipe
from evenhand.records.benchmark import Benchmark

DATASET = Dataset(
    name="mmlu-pro",
    url="hf://datasets/TIGER-Lab/MMLU-Pro@b189ec765aa7ed75c8acfea42df31fdae71f97be/data/test-00000-of-00001.parquet",
    sha256="0e24a191921c2f453518a537a8b2117bd137e7714d4ef1565e9ba06c1ecb9ad8",
    filename="test-00000-of-00001.parquet",
)
PROMPT = (
    "The following are multiple choice questions (with answers) about {category}. Think step by step and then finish "
    'your answer with "the answer is (X)" where X is the correct letter choice.\n\n'
    "Question:\n{question}\nOptions:\n{options}"
)
_COLUMNS = {
    "id": "question_id",
    "question": "question",
    "choices": "options",
    "answer": "answer",
    "category": "category",
}


def load(recipe: Recipe) -> Benchmark:
    table, notes = published.read(DATASET, recipe, *(Column(role, (name,)) for role, name in _COLUMNS.items()))
    choices = [_options(table, row) for row in table.rows]
    letters, _ = right_letters(table, [table.filled(row, "answer") for row in table.rows], choices)
    problems = []
    for row, name, options, letter in zip(table.rows, ids_of(table), choices, letters, strict=True):
        question, category = str(table.filled(row, "question")), table.filled(row, "category")
        text = PROMPT.format(category=category, question=question, options=published.lettered(options, "."))
        tags = published.tags_of(row, ("category", "src"))
        problems.append(published.problem(name, text, question, Expected(letter, options=options), tags))
    return published.benchmark(DATASET, problems, "choice", notes, by=("category",))


def _options(table: Table, row: Row) -> tuple[str, ...]:
    """A published list is taken as it is, even where a user's own table would be refused for an empty option."""
    cell = row.cells.get("options")
    if isinstance(cell, NestedCell) and isinstance(cell.parts, list) and 1 < len(cell.parts) <= len(LETTERS):
        return tuple(str(option).strip() for option in cell.parts)
    return options_of(table, row, ())
