"""The benchmark Protocol."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from pydantic import Field

from evenhand.records.base import Record
from evenhand.records.call import Endpoint, Role
from evenhand.records.check import Finding
from evenhand.records.problem import Problem, Snapshot
from evenhand.records.sandbox import Limits, Sandbox


class BenchmarkInfo(Record):
    name: str
    oracle: str
    """Names the way of grading, with any setting of it. Hashed with the problems, so change it when grading changes."""
    limits: Limits | None = None
    """Of the sandbox that grades. None if grading runs no code."""
    roles: tuple[Role, ...] = ()
    """Which of `user` and `judge` it calls; the recipe names their models."""
    models: tuple[str, ...] = ()
    """The models it calls itself, in the `benchmark` role."""
    prompts: dict[Role, str] = Field(default_factory=dict)
    """The hash of what it tells the simulated user, or a judge that it asks in words of its own. For the key."""
    idle_passes: tuple[str, ...] = ()
    """The problems where doing nothing is right."""
    levels: tuple[str, ...] = ()
    """The problems that `--levels` chooses among."""
    by_default: tuple[str, ...] = ()
    """The problems of a run that has neither `--levels` nor `--include`, if not all."""
    turns: int = Field(default=200, ge=1)
    """What a unit gets without `--max-turns`."""
    notes: tuple[str, ...] = ()
    """What the user should know of how the data was read."""
    by: tuple[str, ...] = ()
    """The tags by which a run is scored if it has no `--by`."""


class PanelJudge(NamedTuple):
    """One judge of a panel."""

    name: str
    endpoint: Endpoint
    window: int | None = None


@dataclass(frozen=True, slots=True)
class Grading:
    """What a benchmark's `grade` may use."""

    sandbox: Sandbox | None = None
    """Set if the benchmark states limits, or is staged."""
    endpoints: Mapping[Role, Endpoint] = field(default_factory=dict)
    archives: Sequence[Path] = ()
    """The snapshot's archives: tars, compressed with gzip."""
    reviewed: Sequence[Finding] = ()
    """What was found while the agent's box was open. Those checks are not run again."""
    panel: Sequence[PanelJudge] = ()
    """Every `--judge-model`. The first is also in `endpoints`."""


class Benchmark(Protocol):
    @property
    def info(self) -> BenchmarkInfo: ...

    @property
    def problems(self) -> Sequence[Problem]: ...

    async def grade(self, problem: Problem, snapshot: Snapshot, grading: Grading) -> Iterable[Finding]:
        """Report each of the problem's checks. One left out has failed; raise SandboxError if the machine did."""
