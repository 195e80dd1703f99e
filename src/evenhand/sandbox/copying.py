"""Copying a box, so that its work can be graded out of the agent's reach, and which changes a copy leaves out."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from evenhand.records.box import Box


class Suspicion(IntEnum):
    """What a change of the agent's may mean for a verifier."""

    WORK = 0
    DOUBTFUL = 1
    """Honest work may need it, and it could also forge a pass: a newer Python, say, or a plugin of pytest's."""
    EDITED = 2
    """A library that was changed by hand. That is honest where the task is to repair it."""
    TAMPERING = 3
    """Such as a `cat` that no package brought."""


class Change(NamedTuple):
    """A change to something that a verifier may run or load."""

    suspicion: Suspicion
    tools: frozenset[str]
    """The package or program that it belongs to, and the package manager that made it, if any did."""


@dataclass(frozen=True)
class CopySpec:
    """How a box is to be copied."""

    path: str | None = None
    """The verifier's PATH, if it has its own."""
    without: Sequence[str] = ()
    """Paths that stay as the image has them. A folder of /logs among those is empty."""
    tests: Sequence[Path] = ()
    """Folders of the host, which are laid over /tests in this order."""
    sourced: Collection[str] = ()
    """The start-up scripts that the verifier reads, and the folders of such, by the last part of their names."""
    up_to: Suspicion = Suspicion.WORK
    """Changes that are more suspect are withheld."""
    accepted: frozenset[str] = frozenset()
    """Changes to these tools are never withheld."""
    instruction: str = ""
    """A file that this names is less suspect."""
    installed: Callable[[], Awaitable[Collection[str]]] | None = None
    """Gives the paths that the verifier writes by itself. It is asked only if the agent has installed something."""
    joined: bool = True
    """It shares the original's ports, and so finds the agent's servers there."""


class BoxCopy(NamedTuple):
    box: Box
    withheld: dict[str, Change]
    """What was changed in the original, and is here as the image has it."""


@runtime_checkable
class Copyable(Protocol):
    """A box whose work can be graded out of its reach. A host that opens such boxes has `copies = True`.

    Its `changed` also names what was deleted from the root folder.
    """

    async def serves(self) -> bool:
        """Something runs there, which a copy could reach and so change."""

    async def busy(self) -> bool:
        """Return whether any process is running in the main service."""

    async def written(self) -> list[str]:
        """Return every file that was added or altered outside its volumes, also in its HOME."""

    def copied(self, how: CopySpec) -> AbstractAsyncContextManager[BoxCopy]:
        """Open a box on the same networks, with the same files and none of the processes."""

    async def stop(self) -> None:
        """End every process for good. Its files can still be read."""
