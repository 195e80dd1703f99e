"""The facts that must be equal for two runs to be pooled or compared."""

from collections.abc import Iterator
from typing import Any

from pydantic import Field, JsonValue

from evenhand.records.agent import AgentInfo
from evenhand.records.base import Money, Record
from evenhand.records.call import Role
from evenhand.records.recipe import CapMode
from evenhand.records.sandbox import Limits


class Budgets(Record):
    """What each unit may use."""

    usd: Money | None = None
    calls: int | None = None
    tokens: int | None = None
    turns: int | None = None
    seconds: float | None = None


class ModelKey(Record):
    name: str
    serving_provider: str | None = None
    served: tuple[str, ...] = ()
    """What the replies called the model. Known only once there are some."""
    prompt: str | None = None
    """The hash of what a judge or a simulated user is told."""
    window: int | None = None
    """That of the agent's main model is the key's `context_window`."""


class Key(Record):
    benchmark: str
    """One hash over the instructions, solutions, checks and oracle of all its problems."""
    oracle: str
    """A hash of the way of grading alone, which stays the same when problems are added or changed."""
    problems: str
    """A hash of the ids chosen."""
    agent: AgentInfo
    models: dict[Role, tuple[ModelKey, ...]]
    sampler: dict[str, int | float | str]
    context_window: int | None
    harness: dict[str, JsonValue] = Field(default_factory=dict)
    """The settings for long tasks that can affect this run. A file or a snapshot stands as its hash."""
    budgets: Budgets
    cap_mode: CapMode | None
    sandbox: str | None
    sandbox_limits: Limits | None
    images: dict[str, str] = Field(default_factory=dict)
    """The digests that each problem runs on."""
    labels: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """For each problem that has any: whether it has the network, is graded live, or gives the agent Docker."""
    toolchain: dict[str, str]
    runner: str
    """A hash of Evenhand's code that affects results."""
    unknown: tuple[str, ...] = ()
    """The fields that an import cannot know. Their values mean nothing."""

    def differences(self, other: "Key") -> list[tuple[str, Any, Any]]:
        """Each field that differs, by its dotted name, with this key's value and the other's."""
        return list(_differences("", self.model_dump(mode="json"), other.model_dump(mode="json")))


def _differences(name: str, ours: Any, theirs: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for part in ours | theirs:
            yield from _differences(f"{name}.{part}".lstrip("."), ours.get(part), theirs.get(part))
    elif ours != theirs:
        yield name, ours, theirs
