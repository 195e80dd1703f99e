"""`--shots`: the worked examples that come before each question."""

from collections.abc import Sequence
from itertools import islice

from evenhand.benchmarks.tables.loading import load
from evenhand.options.recipe import Recipe, defaults
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem


def examples(recipe: Recipe, problems: Sequence[Problem]) -> list[Problem]:
    """The first rows of `--shots-from`, read as the run's own table is. No question of the run is among them."""
    if recipe.shots is None and recipe.shots_from:
        raise InputError("--shots-from needs --shots N, the number of examples.")
    if not recipe.shots:
        return []
    if not recipe.shots_from:
        raise InputError("--shots needs --shots-from TABLE, the table that the examples come from.")
    own = defaults("judge_model", "rubric", "embedding_model", "sheet") | {"benchmark": str(recipe.shots_from)}
    own |= {"columns": {role: name for role, name in recipe.columns.items() if role not in ("id", "rubric")}}
    asked = set(map(_question, problems))
    table = load(
        recipe.model_copy(update=own | {"grader": recipe.grader if _reads_otherwise(recipe) else None})
    ).problems
    found = list(islice((one for one in table if _question(one) not in asked and one.solution), recipe.shots))
    if len(found) < recipe.shots:
        raise InputError(
            f"--shots {recipe.shots}: {recipe.shots_from} has only {len(found):,} rows that are not questions of this "
            "run. Give a table of other questions, or leave the examples out of the run with --exclude."
        )
    if any(one.images or one.history for one in found):
        raise InputError(f"{recipe.shots_from} has images or earlier messages, and a worked example is plain text.")
    return found


def _reads_otherwise(recipe: Recipe) -> bool:
    """Whether the answers may be other than the short ones that the default grader reads."""
    return any(name in ("json", "json-schema", "tool-call", "regex") or ":" in name for name in recipe.graders)


def _question(problem: Problem) -> tuple[str, ...]:
    parts = problem.fields.get("question", problem.instruction), problem.context
    options = sorted(line.partition(" ")[2] for line in problem.fields.get("choices", "").splitlines())
    return tuple(" ".join(part.casefold().split()) for part in (*parts, *options))
