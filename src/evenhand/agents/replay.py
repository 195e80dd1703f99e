"""`replay:FILE`: answers or conversations that were made elsewhere, read from a table."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import orjson
from pydantic import BaseModel, TypeAdapter, ValidationError

from evenhand.agents.fixed import FixedAgent
from evenhand.inputs.rows import Column, Row, Table, WantedColumns
from evenhand.inputs.tables import read_table
from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest
from evenhand.records.dialogue import MessageMove, Move, ToolMove, Transcript, is_shallow, transcript_of
from evenhand.records.errors import InputError
from evenhand.records.problem import Problem

# In order of precedence. An export often has a row's own `id` beside `task_id`, or the expected `answer` beside the
# model's `response`, and grading the expected answers would score 100%.
_IDS = ("task_id", "problem_id", "question_id", "id", "problem", "task", "row")
_ANSWERS = ("completion", "response", "reply", "prediction", "generation", "model_answer", "model_output")
_OR_EXPECTED = ("answer", "output", "solution", "code")
_ANSWER_COLUMNS = WantedColumns(
    (Column("id", _IDS, ranked=len(_IDS)), Column("answer", (*_ANSWERS, *_OR_EXPECTED), ranked=len(_ANSWERS))),
    "Call the problem's id 'task_id', and the answer to grade 'completion'.",
)
_TASK_IDS = ("task_id", "problem_id", "id", "problem", "task")
_CONVERSATION_COLUMNS = WantedColumns(
    (
        Column("id", _TASK_IDS, ranked=len(_TASK_IDS)),
        Column("conversation", ("messages", "traj", "trajectory", "conversation")),
    ),
    "Call the task's id 'task_id', and its list of chat messages 'messages'.",
)


def replay_answers(path: Path, everything: Sequence[Problem], chosen: Sequence[Problem], k: int) -> FixedAgent:
    return _agent(path, read_answers(path, everything), chosen, k, "answer", " (an empty answer counts as a miss)")


def read_answers(path: Path, problems: Sequence[Problem]) -> dict[str, list[str]]:
    """Read each problem's answers, exactly as they are written."""
    table = read_table(path, _ANSWER_COLUMNS, keep_spaces=True)
    return _by_problem(table, problems, lambda row: str(table.cell(row, "answer")))


def _by_problem(table: Table, problems: Sequence[Problem], read: Callable[[Row], str]) -> dict[str, list[str]]:
    """Group what `read` returns for each row by problem, in the table's order."""
    known, held = {problem.id for problem in problems}, dict[str, list[str]]()
    for row in table.rows:
        name = str(table.filled(row, "id"))
        # A data frame writes the id 7 as 7.0.
        if name not in known and (name := re.sub(r"(?<=\d)\.0$", "", name)) not in known:
            span = f"'{problems[0].id}' to '{problems[-1].id}'"
            raise table.error(row, f"the benchmark has no problem '{name[:80]}'. Its ids run from {span}.")
        held.setdefault(name, []).append(read(row))
    return held


def _agent(
    path: Path, held: Mapping[str, Sequence[str]], chosen: Sequence[Problem], k: int, what: str, hint: str = ""
) -> FixedAgent:
    # Reusing one for several attempts would make them look like independent evidence.
    if short := [problem.id for problem in chosen if len(held.get(problem.id, ())) < k]:
        few = f"fewer than {k} {what}s" if k > 1 else f"no {what}"
        raise InputError(
            f"{path} has {few} for {len(short)} of the problems, such as '{short[0]}'. "
            f"Add them{hint}, or choose the problems with --include or --limit."
        )
    info = AgentInfo(name="replay", version="1", prompts={"answers": digest(held)})
    return FixedAgent(info, lambda unit: held[unit.problem.id][unit.attempt])


class _Function(BaseModel):
    name: str
    arguments: Any = None


class _Call(BaseModel):
    function: _Function


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _Message(BaseModel):
    """A message in OpenAI's chat form."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_TextPart] | None = None
    tool_calls: list[_Call] | None = None

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""


def replay_conversations(path: Path, everything: Sequence[Problem], chosen: Sequence[Problem], k: int) -> FixedAgent:
    table, messages = read_table(path, _CONVERSATION_COLUMNS), TypeAdapter(list[_Message])

    def read(row: Row) -> str:
        cell = str(row.cells.get(table.roles["conversation"], ""))
        try:
            return (transcript_of(cell) or _transcript(messages.validate_json(cell))).model_dump_json()
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            at, why = first["loc"], first["msg"]
            place = f"message {int(at[0]) + 1}, {'.'.join(map(str, at[1:2]))}: " if at else ""
            raise table.error(row, f"this is no list of messages in OpenAI's chat form ({place}{why}).") from None

    return _agent(path, _by_problem(table, everything, read), chosen, k, "conversation")


def _transcript(messages: Sequence[_Message]) -> Transcript:
    """Convert messages to a transcript. The tools' results are left out, since grading makes each call again."""
    spoken = [message for message in messages if message.role in ("user", "assistant")]
    opening = spoken[0].text if spoken and spoken[0].role == "user" else None
    return Transcript(opening=opening, moves=tuple(_moves(spoken)))


def _moves(spoken: Sequence[_Message]) -> Iterator[Move]:
    for message, following in zip(spoken, [*spoken[1:], None], strict=False):
        if message.role != "assistant":
            continue
        if not message.tool_calls:
            yield MessageMove(
                say=message.text, reply=following.text if following and following.role == "user" else None
            )
        for call in message.tool_calls or ():
            yield ToolMove(tool=call.function.name, arguments=_arguments(call.function.arguments))


def _arguments(given: Any) -> dict[str, Any] | None:
    try:
        arguments = orjson.loads(given) if given and isinstance(given, str) else given or {}
    except orjson.JSONDecodeError:
        return None
    return arguments if isinstance(arguments, dict) and is_shallow(arguments) else None
