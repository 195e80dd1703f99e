"""A model call: who makes it, where it goes, and what it used."""

from dataclasses import dataclass, field
from enum import StrEnum

from evenhand.records.provider import Api


class Role(StrEnum):
    AGENT = "agent"
    USER = "user"
    JUDGE = "judge"
    BENCHMARK = "benchmark"


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A caller's way to the relay."""

    url: str
    """Without a version: `http://127.0.0.1:PORT`."""
    token: str = field(repr=False)
    model: str
    api: Api
