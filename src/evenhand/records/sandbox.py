"""The sandbox Protocol."""

from typing import Protocol

from evenhand.records.base import Record


class Limits(Record):
    seconds: float
    memory_mb: int
    processes: int
    disk_mb: int


class Sandbox(Protocol):
    name: str
    isolated: bool

    async def preflight(self) -> dict[str, str]:
        """Prove that code runs here, and return the toolchain's versions by name. Raises SandboxError."""

    async def aclose(self) -> None:
        """End and remove whatever is left."""
