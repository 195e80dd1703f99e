"""The scripted models in a conversation, where they play both the agent and the user."""

import hashlib
from collections.abc import Awaitable, Mapping

import orjson

from evenhand.benchmarks.conversation.task import Task, solution_of
from evenhand.benchmarks.conversation.user import GREETING
from evenhand.providers.scripted.attempts import AttemptCounter, AttemptNumbers
from evenhand.providers.scripted.models import GIVING_UP, MODELS
from evenhand.providers.scripted.script import Reply, Request, Script, ToolCall
from evenhand.records.dialogue import STOP, MessageMove

DONE, GO_ON = "That is all done.", "Yes, please go on."
_PATIENCE = 6
"""So many messages of an agent that is not scripted, and the scripted user leaves."""


class DialogueScript:
    """A scripted model that plays both sides of a conversation.

    As the user, reads the brief out. As the agent, knows a task by its brief, and plays its solution or gives up.
    """

    def __init__(self, tasks: Mapping[str, Task], otherwise: Script, own: AttemptNumbers) -> None:
        self._solutions = {task.brief: solution_of(task).moves for task in tasks.values()}
        self._otherwise = otherwise
        self._attempts = AttemptCounter({tasks[problem].brief: some for problem, some in own.items()})

    def __call__(self, request: Request) -> Reply | Awaitable[Reply]:
        if request.model not in MODELS or not request.heard:
            return self._otherwise(request)
        first = request.heard[0].text
        if first == GREETING:
            return self._user(request)
        return self._agent(request, first) if first in self._solutions else Reply(GIVING_UP)

    def _user(self, request: Request) -> Reply:
        if len(request.heard) == 1:
            body = orjson.dumps(request.body)
            return Reply(max((brief for brief in self._solutions if orjson.dumps(brief)[1:] in body), key=len))
        solution = any(
            isinstance(m, MessageMove) and m.say == request.prompt for ms in self._solutions.values() for m in ms
        )
        leaves = request.prompt in (DONE, GIVING_UP) or (len(request.heard) > _PATIENCE and not solution)
        return Reply(STOP if leaves else GO_ON)

    def _agent(self, request: Request, brief: str) -> Reply:
        made, moves = len(request.heard) - 1, self._solutions[brief]
        if not made and not self._succeeds(request.model, brief):
            return Reply(GIVING_UP)
        if made >= len(moves):
            return Reply(DONE)
        move = moves[made]
        return (
            Reply(move.say)
            if isinstance(move, MessageMove)
            else Reply("", tool_calls=(ToolCall(move.tool, move.arguments or {}),))
        )

    def _succeeds(self, model: str, brief: str) -> bool:
        begun = self._attempts.next((model, brief), brief) + 1
        draw = hashlib.sha256(f"{model}\0{brief}\0{begun}".encode()).digest()
        return int.from_bytes(draw[:4]) / 2**32 < MODELS[model]
