"""What a unit that is stopped needs, besides the relay's record, to continue where it was."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from pydantic import Field

from evenhand.records.base import Record
from evenhand.records.steps import StepRecord


class ToolResultEntry(NamedTuple):
    """A tool call's result, as the model was given it."""

    position: int
    call: str
    """A hash."""
    text: str
    failed: bool


class Journal(Protocol):
    async def result(self, call: str, use: Callable[[], Awaitable[tuple[str, bool]]]) -> tuple[str, bool]:
        """Use a tool, and return its text and whether it failed. An earlier try's call gets its old result."""

    def resting(self) -> AbstractAsyncContextManager[None]:
        """Mark a model's turn, during which no command runs and the work folder can be saved."""


class PlanProgress(Record):
    """How far a unit has got through its plan, up to the end of one of its steps."""

    steps: tuple[StepRecord, ...]
    next: int
    """The place of the first step that is not done."""
    pools: tuple[dict[str, str], ...]
    """What is left of the budgets, for the steps and for their rescues."""
    seconds: float
    """On the agent's clock."""
    at: float
    """When that step ended."""
    told: bool = False
    """The next step's prompt says that the sandbox is a new one."""


class SavedFolder(Record):
    """The work folder as it was when the journal had `position` entries."""

    archive: str | None = None
    position: int = 0


class Checkpoint(Record):
    latest: SavedFolder = Field(default_factory=SavedFolder)
    walked: PlanProgress | None = None
    """The other fields are as they were then."""
    start: SavedFolder = Field(default_factory=SavedFolder)
    replies: tuple[float, ...] = ()
    """Those that the finished steps have had, each by the time at which its call was sent."""
    snapshots: tuple[str, ...] = ()
    began_with: str | None = None

    @property
    def own(self) -> set[str]:
        """The archives that nothing else needs."""
        return set(filter(None, (self.latest.archive, self.start.archive)))

    @property
    def archives(self) -> set[str]:
        return self.own | set(filter(None, (*self.snapshots, self.began_with)))
