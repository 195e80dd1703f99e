"""The state and rules of one conversation, the same while it is held and when it is replayed for grading."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from typing import Any

from evenhand.benchmarks.conversation.tools import Tool
from evenhand.records.dialogue import STOP, MessageMove, Move, ToolMove, Transcript


class Episode:
    def __init__(self, state: Any, tools: Mapping[str, Tool], ending: Collection[str], max_moves: int) -> None:
        self.state = deepcopy(state)
        self._tools, self._ending, self.max_moves = tools, ending, max_moves
        self.opening: str | None = None
        self.moves: list[Move] = []
        self.ended = False
        """The user left, or a tool ended it."""

    @property
    def cut_off(self) -> bool:
        return not self.ended and len(self.moves) >= self.max_moves

    @property
    def over(self) -> bool:
        return self.ended or self.cut_off

    @property
    def transcript(self) -> Transcript:
        return Transcript(opening=self.opening, moves=tuple(self.moves))

    def say(self, text: str) -> None:
        self.moves.append(MessageMove(say=text))

    def hear(self, reply: str | None) -> None:
        """Record the user's reply to what the agent said last."""
        self.moves[-1] = self.moves[-1].model_copy(update={"reply": reply})
        self.ended = STOP in (reply or "")

    def call(self, tool: str, arguments: dict[str, Any] | None) -> ToolMove:
        if arguments is None:
            result, failed = "Error: the call could not be read. Its arguments must be one JSON object.", True
        elif tool in self._tools:
            result, failed = self._tools[tool].use(self.state, arguments)
        else:
            result, failed = f"Error: there is no tool {tool!r:.80}. The tools are {', '.join(self._tools)}.", True
        self.moves.append(made := ToolMove(tool=tool, arguments=arguments, result=result, failed=failed))
        self.ended = tool in self._ending and not failed
        return made

    def play(self, transcript: Transcript) -> None:
        """Replay a transcript's moves, until the conversation is over."""
        self.opening = transcript.opening
        for move in transcript.moves:
            if self.over:
                return
            if isinstance(move, MessageMove):
                self.say(move.say)
                self.hear(move.reply)
            else:
                self.call(move.tool, move.arguments)


def cut_off(episode: Episode) -> str:
    return f"The conversation had not ended after {episode.max_moves} moves, which is the benchmark's limit."
