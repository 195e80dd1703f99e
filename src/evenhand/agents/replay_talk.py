"""Conversations that were held elsewhere, read from a table, for `replay:FILE`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import orjson
from pydantic import BaseModel, TypeAdapter, ValidationError

from evenhand.agents.fixed import Fixed
from evenhand.agents.replay import by_problem, replaying
from evenhand.inputs.rows import Column, Row, Wanted
from evenhand.inputs.tables import read_table
from evenhand.records.dialogue import Called, Move, Said, Transcript, is_shallow, transcript_of
from evenhand.records.problem import Problem

_IDS = ("task_id", "problem_id", "id", "problem", "task")
_WANTED = Wanted(
    (Column("id", _IDS, ranked=len(_IDS)), Column("conversation", ("messages", "traj", "trajectory", "conversation"))),
    "Call the task's id 'task_id', and its list of chat messages 'messages'.",
)


class _Function(BaseModel):
    name: str
    arguments: Any = None


class _Call(BaseModel):
    function: _Function


class _Part(BaseModel):
    type: Literal["text"]
    text: str


class _Message(BaseModel):
    """In OpenAI's chat form."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content) if isinstance(self.content, list) else self.content or ""


def replay(path: Path, everything: Sequence[Problem], chosen: Sequence[Problem], k: int) -> Fixed:
    table, messages = read_table(path, _WANTED), TypeAdapter(list[_Message])

    def read(row: Row) -> str:
        cell = str(row.cells.get(table.roles["conversation"], ""))
        try:
            return (transcript_of(cell) or _transcript(messages.validate_json(cell))).model_dump_json()
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            at, why = first["loc"], first["msg"]
            place = f"message {int(at[0]) + 1}, {'.'.join(map(str, at[1:2]))}: " if at else ""
            raise table.error(row, f"this is no list of messages in OpenAI's chat form ({place}{why}).") from None

    return replaying(path, by_problem(table, everything, read), chosen, k, "conversation")


def _transcript(messages: Sequence[_Message]) -> Transcript:
    """The tools' results are left out: the oracle makes each call itself."""
    spoken = [message for message in messages if message.role in ("user", "assistant")]
    opening = spoken[0].text if spoken and spoken[0].role == "user" else None
    return Transcript(opening=opening, moves=tuple(_moves(spoken)))


def _moves(spoken: Sequence[_Message]) -> Iterator[Move]:
    for message, following in zip(spoken, [*spoken[1:], None], strict=False):
        if message.role != "assistant":
            continue
        if not message.tool_calls:
            yield Said(say=message.text, reply=following.text if following and following.role == "user" else None)
        for call in message.tool_calls or ():
            yield Called(tool=call.function.name, arguments=_arguments(call.function.arguments))


def _arguments(given: Any) -> dict[str, Any] | None:
    try:
        arguments = orjson.loads(given) if given and isinstance(given, str) else given or {}
    except orjson.JSONDecodeError:
        return None
    return arguments if isinstance(arguments, dict) and is_shallow(arguments) else None
