"""Copying a box, so that its work can be graded out of the agent's reach, and which changes a copy leaves out."""

from collections.abc import Collection, Sequence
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
    """Honest work may need it, and it could also forge a pass: a new package, say, or a program's settings."""
    TAMPERING = 2
    """Such as a `cat` that is a script."""


class Change(NamedTuple):
    """A change to something that a verifier may rely on, with no evidence that the task wants it."""

    suspicion: Suspicion
    subject: str
    """The module, program or settings that it belongs to, wherever those lie."""
    place: str
    """The changes of one place are withheld together."""
    last_resort: bool = False
    """The task does want it, but it could keep the verifier from installing what is withheld."""
    replaces: bool = False
    """The image has a program, library or module that this alters or stands in for."""

    @property
    def needs(self) -> frozenset[str]:
        """The subjects that must be wanted. A solution that upgrades a program gives no leave to tamper with it."""
        marked = [f"{self.subject} by hand"] if self.suspicion is Suspicion.TAMPERING else []
        return frozenset([self.subject, *marked])


@dataclass(frozen=True)
class Wanted:
    """The evidence of what a task wants changed in HOME and system folders."""

    subjects: frozenset[str] = frozenset()
    """Those that its solution changes there, if it cannot pass without."""
    instruction: str = ""
    """A new file or folder whose path this gives is always wanted."""
    by_text: bool = False
    """The rest of the instruction, and the tests, count too: no solution shows that the task can do without."""
    tests: str = ""
    installs: Collection[str] = ()
    """What the verifier installs for itself."""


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
    system: Sequence[str] = ()
    """The folders in which, as in HOME, every change is suspect."""
    kept: Sequence[str] = ()
    """Paths within those that are work all the same, as the work folder is."""
    volumes: Sequence[str] = ()
    """The box's own, which it fills in."""
    wanted: Wanted = Wanted()
    up_to: Suspicion = Suspicion.WORK
    """Changes that are more suspect are withheld."""
    refused: Collection[str] = ()
    """So are those of these places."""
    decoys: bool = False
    """The agent's code does nothing, and doubtful files are blank or the image's. See `Copyable.opened`."""
    joined: bool = True
    """It shares the original's ports, and so finds the agent's servers there."""


class BoxCopy(NamedTuple):
    box: Box
    suspect: dict[str, Change]
    """By path, whether or not they were withheld."""


@runtime_checkable
class Copyable(Protocol):
    """A box whose work can be graded out of its reach. A host that opens such boxes has `copies = True`.

    Its `changed` also names what was deleted from the root folder.
    """

    async def serves(self) -> bool:
        """Something runs there, which a copy could reach and so change."""

    async def busy(self) -> bool:
        """Return whether any process is running in the main service."""

    async def opened(self) -> tuple[set[str], bool]:
        """In a copy with decoys, return the places of those that were opened, and whether the agent's code was."""

    def copied(self, how: CopySpec) -> AbstractAsyncContextManager[BoxCopy]:
        """Open a box on the same networks, with the same files and none of the processes."""

    async def stop(self) -> None:
        """End every process for good. Its files can still be read."""
