"""One conversational task: who the user is, what a right agent does, and what is checked."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from evenhand.records.dialogue import MessageMove, ToolMove, Transcript

_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_EMPTY_DECIMALS = re.compile(r"(?<=\d)\.0+(?!\d)")


def call(tool: Callable[..., Any] | str, /, **arguments: Any) -> ToolMove:
    """Describe a tool call, for a task's solution."""
    return ToolMove(tool=tool if isinstance(tool, str) else tool.__name__, arguments=to_jsonable_python(arguments))


@dataclass(frozen=True)
class Task:
    id: str
    brief: str
    """Who the simulated user is, and what they want. The agent never sees it."""
    solution: Sequence[ToolMove | str] = ()
    """A right agent's calls, and what it says. If it says nothing, it says the facts."""
    _: KW_ONLY
    facts: Sequence[str] = ()
    """What the agent must tell the user."""
    checks: Mapping[str, Callable[[Any, Transcript], bool]] = field(default_factory=dict)
    """Further checks by name, on the final state and the transcript."""
    rubric: str | Sequence[str] | None = None
    """What the judge is to look for in the transcript: a text, or points that must all be met."""
    same_state: bool = True
    """The state must end as the solution leaves it."""
    idle_passes: bool = False
    """Doing nothing is right."""

    @property
    def rubric_text(self) -> str:
        return self.rubric if isinstance(self.rubric, str) else "\n".join(f"- {point}" for point in self.rubric or ())


def was_said(fact: str, said: Iterable[str]) -> bool:
    """Whether a fact was said, as whole words or a whole number: `$1,000.00` says 1000, and `4.5` does not say 4."""
    whole = re.compile(rf"(?<![^\W_])(?<!\d\.){re.escape(_plain(fact))}(?![^\W_]|\.\d)")
    return any(whole.search(_plain(text)) for text in said)


def _plain(text: str) -> str:
    return " ".join(_EMPTY_DECIMALS.sub("", _THOUSANDS.sub("", text.casefold())).split())


def solution_of(task: Task) -> Transcript:
    moves = [MessageMove(say=move) if isinstance(move, str) else move for move in task.solution]
    if task.facts and not any(isinstance(move, MessageMove) for move in moves):
        # First, since the last call may end the conversation.
        moves.insert(0, MessageMove(say="; ".join(task.facts)))
    return Transcript(moves=tuple(moves))
