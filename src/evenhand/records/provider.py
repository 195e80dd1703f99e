"""A row of the provider registry, and the way to one of its models."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Literal

from pydantic import Field

from evenhand.records.base import Record

Cloud = Literal["azure", "bedrock", "vertex"]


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
    """For each protocol it speaks, the URL up to the version, and any query. Built-in agents prefer the first."""
    key_env: str | None = None
    """The environment variable that holds the key."""
    local: bool = False
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """The output limit that its Chat Completions honours."""
    price_list: str | None = None
    """Its id in genai-prices, where the URL does not tell."""
    headers: dict[str, str] = Field(default_factory=dict)
    """Sent with every request. Here and in a query, `{key}` stands for the key and `{NAME}` for a variable's value."""
    cloud: Cloud | None = None
    """Whose paths and credentials it takes."""
    region: str | None = None
    """Of Bedrock or Vertex, in place of the environment's."""
    project: str | None = None
    """Of Vertex, in place of the environment's."""


@dataclass(frozen=True)
class Route:
    provider: Provider
    model: str
    """The id that the provider knows."""
    key: str | None = field(default=None, repr=False)
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values of those that the row's headers and queries name."""

    @property
    def secrets(self) -> list[str]:
        return [secret for secret in (self.key, *self.variables.values()) if secret]

    @cached_property
    def name(self) -> str:
        return f"{self.provider.name}/{self.model}"
