"""What an application is given of a problem's row, and how its answer is found in what it returns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import orjson
from pydantic import JsonValue

from evenhand.inputs.rows import plain_name
from evenhand.records.agent import Work
from evenhand.records.errors import AgentCrashError
from evenhand.records.problem import Problem
from evenhand.records.words import some

WHOLE = "."
NO_FIELD = "The reply has nothing at"
# A table often holds its answer more than once: as a worked solution, an index or an explanation.
_LIKE_AN_ANSWER = re.compile(
    r"(?:^|[\W_])(?:answers?|answerkey|solutions?|expected|gold|golden|truths?|references?|correct|ideal|explanations?"
    r"|rationales?|cot|rubrics?)(?:$|[\W_\d])|(?:^|[\W_])(?:target|label|output|response|completion)s?$"
)


@dataclass(frozen=True)
class Columns:
    """A benchmark's columns, apart from the one that is graded against."""

    given: tuple[str, ...]
    withheld: tuple[str, ...]
    """Those that look like the answer, by their name or because they hold it in every row."""

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> Self:
        is_answer: dict[str, bool] = {}
        is_asked: dict[str, bool] = {}
        for problem in problems:
            for name, cell in (problem.row or problem.inputs).items():
                if name not in problem.hidden:
                    text = str(cell).strip()
                    is_answer[name] = is_answer.get(name, True) and text == problem.solution
                    is_asked[name] = is_asked.get(name, True) and text in (
                        question_of(problem),
                        problem.id,
                    )
        withheld = [
            name
            for name, same in is_answer.items()
            if not is_asked[name] and ((same and len(problems) > 2) or _is_like_an_answer(name))
        ]
        return cls(tuple(name for name in is_answer if name not in withheld), tuple(withheld))

    def row(self, problem: Problem) -> dict[str, JsonValue]:
        return {name: cell for name, cell in problem.inputs.items() if name not in self.withheld}

    def notes(self) -> Iterator[str]:
        if self.withheld:
            yield f"The agent's rows lack {some(self.withheld)}, which may hold the answer. If not, rename it."


def _is_like_an_answer(column: str) -> bool:
    return bool(_LIKE_AN_ANSWER.search(plain_name(re.sub("(?<=[a-z])(?=[A-Z])", "_", column))))


def question_of(problem: Problem) -> str:
    return problem.fields.get("question", problem.instruction)


def answer_in(returned: Any, path: str | None, work: Work) -> str:
    """Return the text to grade in what an agent returned. An object is also kept whole, for a grader's function."""
    if path and path != WHOLE:
        returned = _at(returned, path)
    if isinstance(returned, dict | list):
        work.remains.returned = returned
    if path != WHOLE and isinstance(returned, dict) and "answer" in returned:
        returned = returned["answer"]
    return returned if isinstance(returned, str) else "" if returned is None else orjson.dumps(returned).decode()


def _at(value: Any, path: str) -> Any:
    for step in re.findall(r"[^.\[\]]+", path.removeprefix("$")):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            found = f"the fields {some(value)}" if isinstance(value, dict) else repr(str(value)[:100])
            raise AgentCrashError(f"{NO_FIELD} {path}. In place of {step} it has {found}.")
    return value
