"""A box: a sandbox that stays open for many commands, in which an agent works or a verifier runs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from evenhand.records.sandbox import Limit, Ran, Sandbox

DEFAULT_IMAGE = "python:3.12-slim"


@dataclass(frozen=True, eq=False)
class Environment:
    """What a box is made from. With neither `context` nor `image`, an empty work folder, bash and python3."""

    name: str
    """Whose it is, for messages."""
    context: Path | None = None
    """A folder with a Dockerfile, a docker-compose.yaml or both. With neither, its files go into the work folder."""
    image: str | None = None
    """Wins over a Dockerfile."""
    workdir: str | None = None
    """Wins over the image's."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    network: bool = False
    """Some phase reaches beyond the box. The box opens with its network on, and `Box.connect` switches it."""
    cpus: float | None = None
    memory_mb: int = 4096
    disk_mb: int = 4096
    processes: int = 1024
    build_seconds: float = 600
    portable: bool = False
    """It needs only bash and python3, and its scripts put $EVENHAND_ROOT before any absolute path of their own."""


class Mount(NamedTuple):
    """A folder or file of the host, read-only."""

    host: Path
    inside: str


@dataclass(frozen=True)
class Access:
    """What a box may reach of the host. By default, nothing."""

    relay_url: str | None = None
    mounts: Sequence[Mount] = ()
    docker: bool = False
    hidden: Sequence[Path] = ()
    """Never visible, even where a mount or the host's own tools would show them."""


class Box(Protocol):
    """Paths are absolute, as the task writes them. Every method raises SandboxError if the box itself has failed."""

    workdir: str
    relay_url: str | None
    """The relay, as commands inside reach it."""

    @property
    def exceeded(self) -> Limit | None:
        """Return the first limit of memory, processes or disk that was passed. The box still answers after that."""

    def path(self, inside: str) -> str:
        """Return the path as a command must spell it. It changes only in a box that lives under $EVENHAND_ROOT."""

    async def exec(
        self,
        command: Sequence[str],
        *,
        seconds: float | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        user: str | None = None,
        service: str | None = None,
        stdin: bytes = b"",
        if_cancelled: Callable[[bytes], None] | None = None,
        sole: bool = False,
    ) -> Ran:
        """Run a command, by default in the work folder. Of long output, the start and the end are kept.

        What it leaves in the background lives on, unless it timed out or this is cancelled.
        Then `if_cancelled` gets what it had printed.
        With `sole`, nothing that it starts can forge its exit status, but may lose its output once the command ends.
        """

    async def write(self, files: Mapping[str, bytes], *, user: str | None = None) -> None:
        """Make these files and their folders, owned by `user`, or by the box's own user."""

    async def read(self, path: str, most: int) -> bytes | None:
        """Read a regular file, up to a limit. Return None for a link, a special file or a missing one."""

    async def copy(self, folder: Path, into: str) -> None:
        """Lay a host folder's content over a folder of the box, with its modes."""

    async def remove(self, *paths: str) -> None:
        """Delete these paths, whoever owns them and whatever they are."""

    async def changed(self) -> list[str]:
        """Return the topmost paths that were added or altered since the box opened, but not its HOME or its mounts."""

    async def archive(
        self, paths: Sequence[str], into: Path, *, exclude: Sequence[str] = (), service: str | None = None
    ) -> None:
        """Write those paths that exist as a tar whose names have no leading slash. `exclude` holds tar's patterns.

        It has no special file, no setuid bit and no link that leads outside those paths, and is the same for the same
        files. It is at most as large as the box's disk.
        """

    async def restore(self, archive: Path) -> None:
        """Put an archive's paths back. Each of its topmost members replaces what is there."""

    async def end_processes(self) -> None:
        """End all that commands left running in the main service."""

    async def connect(self, network: bool) -> None:
        """Switch the outside network on or off. The relay and the other services stay within reach."""


@runtime_checkable
class Host(Sandbox, Protocol):
    """A sandbox that can also open boxes."""

    images: bool
    """It runs an environment's own image, with its network, users and services, and not the host's tools."""

    def lacks(self, environment: Environment) -> str | None:
        """Name the features that the environment needs and this host lacks. It starts nothing."""

    async def prepare(self, environment: Environment) -> str:
        """Build or fetch its images, once however often it is asked. Returns their digests, or nothing."""

    def open(self, environment: Environment, access: Access) -> AbstractAsyncContextManager[Box]:
        """Open a fresh box, with a fresh HOME, /logs/{agent,verifier,artifacts} and none of Evenhand's variables.

        Nothing of it is left afterwards, however Evenhand ends.
        """
