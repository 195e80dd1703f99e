"""GPQA Diamond: 198 graduate questions in biology, chemistry and physics, with four options.

Source: Rein et al. (2023). It is gated: accept its terms on the Hub, and set HF_TOKEN.
Licence: CC BY 4.0. Its authors ask that no question be published, and a run's report quotes them.
Prompt: that of OpenAI's simple-evals, which asks for steps and a last line "Answer: LETTER". No examples.
Published scores: most are a mean over several attempts (-k), often with a new order of the options for each. Here
--seed sets one order for all attempts, so only runs with the same seed can be compared. Guessing scores 25%.
"""

from evenhand.benchmarks import published
from evenhand.benchmarks.datasets import Dataset
from evenhand.benchmarks.tables.loading import ids_of
from evenhand.graders.answers import Expected
from evenhand.inputs.rows import Column
from evenhand.options.recipe import Recipe
from evenhand.records.base import digest
from evenhand.records.benchmark import Benchmark

DATASET = Dataset(
    name="gpqa-diamond",
    url="hf://datasets/Idavidrein/gpqa@633f5ee89ab8ad4522a9f850766b73f62147ffdd/gpqa_diamond.csv",
    sha256="41d1213cd7a4998605a26c2798500652572007161b3a92817ba46b35befcd305",
    filename="gpqa_diamond.csv",
)
PROMPT = (
    "Answer the following multiple choice question. The last line of your response should be of the following format: "
    "'Answer: $LETTER' (without quotes) where LETTER is one of ABCD. Think step by step before answering.\n\n"
    "{question}\n\n{options}"
)
_OPTIONS = ("correct_answer", "incorrect_answer_1", "incorrect_answer_2", "incorrect_answer_3")


def load(recipe: Recipe) -> Benchmark:
    columns = [Column(name, (name,)) for name in ("question", *_OPTIONS)]
    table, notes = published.read(DATASET, recipe, *columns, Column("id", ("record_id",), required=False))
    problems = []
    for row, name in zip(table.rows, ids_of(table), strict=True):
        question = str(table.filled(row, "question"))
        # By hash, so that a seed gives the same order on any Python, and whichever other rows there are.
        order = sorted(_OPTIONS, key=lambda column: digest([str(recipe.seed), name, column]))
        options = tuple(str(table.filled(row, column)) for column in order)
        text = PROMPT.format(question=question, options=published.lettered(options, ")"))
        expected = Expected("ABCD"[order.index("correct_answer")], options=options)
        tags = published.tags_of(row, ("high_level_domain", "subdomain"))
        problems.append(published.problem(name, text, question, expected, tags))
    return published.benchmark(DATASET, problems, "choice", notes)
