"""A benchmark whose problems are solved in a box, step by step, and graded on the files left there."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from evenhand.records.benchmark import Benchmark
from evenhand.records.box import Access, Box, Environment, Host
from evenhand.records.check import Finding
from evenhand.records.problem import Problem


@dataclass(frozen=True)
class Step:
    """One instruction. Most problems have a single step."""

    instruction: str
    name: str = ""
    seconds: float | None = None
    """The agent's time for it, unless the recipe sets the unit's."""
    user: str | None = None
    solution: Path | None = None
    """A folder whose solve.sh, run from /solution, solves it."""
    solution_env: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Conditions:
    """How the chosen problems will run in the chosen sandbox."""

    images: Mapping[str, str] = field(default_factory=dict)
    """The digests that each problem runs on."""
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each problem, what a reader of its result must know, such as `network` or `graded-live`."""
    notes: tuple[str, ...] = ()
    hidden: tuple[Path, ...] = ()
    """Where its tests and solutions lie on the host."""
    toolchain: Mapping[str, str] = field(default_factory=dict)
    """The versions of the tools that it brings into its boxes."""
    patches: bool = False
    """Its snapshots are patches, so the files that an agent began with need not be kept."""


class Stage(Protocol):
    """One try at a problem. Raises SandboxError where the machine or the task failed, and never the agent."""

    box: Box

    async def next_step(self) -> Step | None:
        """Set the next step up, off the agent's clock. None if there is no other, or the last one bars it."""

    async def snapshot(self, into: Path) -> None:
        """Write what the agent has left as a tar. Unless the step is graded live, its processes are ended first."""

    async def review(self, archive: Path) -> Sequence[Finding]:
        """Grade the step just ended if that cannot wait: it is graded live, or decides on the next. Else nothing."""


@runtime_checkable
class Staged(Benchmark, Protocol):
    """A benchmark that is solved in a box.

    Its `grade` gets each step's archive, and what `review` found, in `Grading`.
    """

    def environments(self, problem: Problem) -> Sequence[Environment]:
        """Return the agent's environment, and then any that the verifiers have of their own."""

    def steps(self, problem: Problem) -> Sequence[Step]: ...

    async def prepare(self, problems: Sequence[Problem], host: Host) -> Conditions:
        """Refuse by name what cannot run there, then build the images. Called once, before any stage or grade."""

    def stage(self, problem: Problem, host: Host, access: Access) -> AbstractAsyncContextManager[Stage]:
        """Open a stage, whose box has passed its health check and its smoke test."""

    async def aclose(self) -> None: ...


@runtime_checkable
class TakesPatches(Protocol):
    """A benchmark of repository tasks, whose work is a patch and can be made elsewhere."""

    takes_patches: bool


def lacks_solution(staged: Staged | None, problem: Problem) -> bool:
    return staged is not None and not all(step.solution for step in staged.steps(problem))
