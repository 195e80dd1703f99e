"""A run or an experiment in the server's queue."""

from enum import StrEnum

from pydantic import JsonValue

from evenhand.records.base import Record


class State(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    DONE = "done"
    PARTIAL = "partial"
    CANCELLED = "cancelled"
    FAILED = "failed"

    @property
    def active(self) -> bool:
        return self in (State.QUEUED, State.STARTING, State.RUNNING)


class Job(Record):
    id: int
    name: str
    state: State
    priority: int
    """The highest starts first."""
    cancelling: bool
    at_once: bool = False
    """It was cancelled a second time, and does not wait for its calls in flight."""
    detail: str
    """Why it is not done."""
    folder: str
    options: dict[str, JsonValue]
    """Its recipe, if the server started it. A regrade has its source's folder, as `regrade_of`."""
    changes: dict[str, JsonValue]
    """What its latest resume changed."""
    queued: float
    started: float | None
    ended: float | None
