"""One thing to solve, and what an agent leaves of its attempt."""

from typing import Self

from pydantic import Field, JsonValue, model_validator

from evenhand.records.base import Record, digest
from evenhand.records.check import Check


class Problem(Record):
    id: str = Field(min_length=1)
    instruction: str
    solution: str
    """An answer that passes every check."""
    checks: tuple[Check, ...] = (Check(id="answer"),)
    fields: dict[str, str] = Field(default_factory=dict)
    """What a prompt template may use. Never the answer."""
    reference: JsonValue = None
    """What the oracle needs and the agent must not see."""

    @property
    def hash(self) -> str:
        return digest(self.model_dump())

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not any(check.required for check in self.checks):
            raise ValueError("a problem needs a required check, or doing nothing would pass it")
        if len({check.id for check in self.checks}) < len(self.checks):
            raise ValueError("two checks have the same id")
        return self


class Snapshot(Record):
    """All that the oracle sees of an attempt."""

    answer: str = ""
    archives: tuple[str, ...] = ()
    """For each step reached in a box, the name of a tar in the run's snapshots/ folder."""
