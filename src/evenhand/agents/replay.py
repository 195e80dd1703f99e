"""`replay:FILE`: answers that were made elsewhere, read from a table."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from evenhand.agents.fixed import Fixed
from evenhand.inputs.rows import Column, Row, Table, Wanted
from evenhand.inputs.tables import read_table
from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem

# In order of precedence. An export often has a row's own `id` beside `task_id`, or the expected `answer` beside the
# model's `response`, and grading the expected answers would score 100%.
_IDS = ("task_id", "problem_id", "question_id", "id", "problem", "task", "row")
_ANSWERS = ("completion", "response", "reply", "prediction", "generation", "model_answer", "model_output")
_OR_EXPECTED = ("answer", "output", "solution", "code")
_WANTED = Wanted(
    (Column("id", _IDS, ranked=len(_IDS)), Column("answer", (*_ANSWERS, *_OR_EXPECTED), ranked=len(_ANSWERS))),
    "Call the problem's id 'task_id', and the answer to grade 'completion'.",
)


def replay(path: Path, everything: Sequence[Problem], chosen: Sequence[Problem], k: int) -> Fixed:
    return replaying(path, read_answers(path, everything), chosen, k, "answer", " (an empty answer counts as a miss)")


def read_answers(path: Path, problems: Sequence[Problem]) -> dict[str, list[str]]:
    """Exactly as written."""
    table = read_table(path, _WANTED, keep_spaces=True)
    return by_problem(table, problems, lambda row: str(table.cell(row, "answer")))


def by_problem(table: Table, problems: Sequence[Problem], read: Callable[[Row], str]) -> dict[str, list[str]]:
    """What each problem's rows hold, in their order."""
    known, held = {problem.id for problem in problems}, dict[str, list[str]]()
    for row in table.rows:
        name = str(table.filled(row, "id"))
        # A data frame writes the id 7 as 7.0.
        if name not in known and (name := re.sub(r"(?<=\d)\.0$", "", name)) not in known:
            span = f"'{problems[0].id}' to '{problems[-1].id}'"
            raise table.error(row, f"the benchmark has no problem '{name[:80]}'. Its ids run from {span}.")
        held.setdefault(name, []).append(read(row))
    return held


def replaying(
    path: Path, held: Mapping[str, Sequence[str]], chosen: Sequence[Problem], k: int, what: str, hint: str = ""
) -> Fixed:
    # Reusing one for several attempts would make them look like independent evidence.
    if short := [problem.id for problem in chosen if len(held.get(problem.id, ())) < k]:
        few = f"fewer than {k} {what}s" if k > 1 else f"no {what}"
        raise InputError(
            f"{path} has {few} for {len(short)} of the problems, such as '{short[0]}'. "
            f"Add them{hint}, or choose the problems with --include or --limit."
        )
    info = AgentInfo(name="replay", version="1", prompts={"answers": digest(held)})
    return Fixed(info, lambda unit: held[unit.problem.id][unit.attempt])
