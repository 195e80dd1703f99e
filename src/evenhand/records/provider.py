"""A row of the provider registry, and the way to one of its models."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from evenhand.records.base import Record


class Api(StrEnum):
    """A wire protocol."""

    CHAT = "chat"
    RESPONSES = "responses"
    EMBEDDINGS = "embeddings"
    MESSAGES = "messages"
    GEMINI = "gemini"


class Provider(Record):
    name: str
    urls: dict[Api, str]
    """For each protocol it speaks, the URL up to and including the version. Built-in agents use the first."""
    key_env: str | None = None
    """The environment variable that holds the key."""
    local: bool = False
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """The output limit that its Chat Completions honours."""
    price_list: str | None = None
    """Its id in genai-prices, where the URL does not tell."""


@dataclass(frozen=True)
class Route:
    provider: Provider
    model: str
    """The id that the provider knows."""
    key: str | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return f"{self.provider.name}/{self.model}"
