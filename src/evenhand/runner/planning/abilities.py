"""The optional Protocols by which a benchmark or an agent changes how its units are run.

The runner tests for these and for `Staged`, and never for a class.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

from evenhand.records.agent import Agent, Work
from evenhand.records.benchmark import PanelJudge
from evenhand.records.call import Endpoint
from evenhand.records.check import Finding
from evenhand.records.dialogue import Dialogue, DialogueSession
from evenhand.records.problem import Problem, Snapshot
from evenhand.records.unit import Unit
from evenhand.relay.session import SessionState


@runtime_checkable
class QuickToGrade(Protocol):
    def grades_at_once(self, problem: Problem, snapshot: Snapshot) -> bool:
        """Whether grading this answer waits for nothing, so that the runner need not save the try beforehand."""


@runtime_checkable
class Conversational(Protocol):
    """A benchmark whose problems are conversations with a simulated user."""

    def open_dialogue(
        self, problem: Problem, user: Endpoint, session: DialogueSession
    ) -> AbstractAsyncContextManager[Dialogue]:
        """Start the problem's conversation. `user` leads to the model that plays the user."""


class OpenAttempt(Protocol):
    answer: str

    async def score(self, *, missed: bool) -> Sequence[Finding]:
        """Report the checks, once the agent has ended. `missed` says that it ended with an error of its own."""


@runtime_checkable
class HasOwnSolver(Protocol):
    """A benchmark that brings its own agent and sandboxes, and scores an attempt while that is open.

    Its `grade` gets what `score` found. Where that is undecided, the agent is run again from the relay's record.
    """

    def own_agent(self, system: str | None, prompts: Mapping[str, str]) -> Agent:
        """The agent, with the recipe's system prompt and the hashes of its prompts."""

    def open_attempt(
        self,
        unit: Unit,
        user: Endpoint | None,
        judges: Sequence[PanelJudge],
        state: Callable[[], Awaitable[SessionState]],
        *,
        first: bool,
    ) -> AbstractAsyncContextManager[OpenAttempt]:
        """Get ready for the agent to work on a unit. `first` says that the unit has had no try before."""

    @property
    def fault(self) -> str | None:
        """Why no further unit would get a verdict, so that the run should stop."""

    async def aclose(self) -> None: ...


@runtime_checkable
class HasBuiltInLoop(Protocol):
    """An agent whose tool loop Evenhand runs itself, so that compaction, checkpoints and rescues apply to it."""

    async def rescue(self, work: Work, report: str) -> str:
        """As `act`, but continue from the latest turns in `work.remains`, with the harness's report on the work."""
