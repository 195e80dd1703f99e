"""The Protocol of a benchmark that brings its own agent and sandboxes, and scores an attempt while that is open."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

from evenhand.records.agent import Agent
from evenhand.records.benchmark import PanelJudge
from evenhand.records.call import Endpoint
from evenhand.records.check import Finding
from evenhand.records.unit import Unit
from evenhand.relay.session import SessionState


class OpenAttempt(Protocol):
    answer: str

    async def score(self, *, missed: bool) -> Sequence[Finding]:
        """Report the checks, once the agent has ended. `missed` says that it ended with an error of its own."""


@runtime_checkable
class HasOwnSolver(Protocol):
    """Its `grade` gets what `score` found. Where that is undecided, the agent is run again from the relay's record."""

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
