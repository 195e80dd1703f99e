"""The agent Protocol."""

from typing import Protocol

from pydantic import Field

from evenhand.records.base import Record
from evenhand.records.call import Endpoint
from evenhand.records.problem import Snapshot
from evenhand.records.provider import Api
from evenhand.records.unit import Unit


class AgentInfo(Record):
    name: str
    version: str
    prompts: dict[str, str] = Field(default_factory=dict)
    """The hash of each prompt or file that shapes its answers."""
    apis: tuple[Api, ...] = ()
    """The protocols it can speak. None for an agent that calls no model."""
    control: bool = False
    """Its result is known beforehand, and none of its code comes from a model."""


class Agent(Protocol):
    @property
    def info(self) -> AgentInfo: ...

    async def act(self, unit: Unit, endpoint: Endpoint | None) -> Snapshot:
        """Attempt the unit. Raises AgentCrashError for a crash of its own; any other error is Evenhand's."""

    async def aclose(self) -> None: ...
