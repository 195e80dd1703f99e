"""What this machine can do, found by trying."""

from contextlib import aclosing
from typing import NamedTuple

from evenhand.records.errors import SandboxError
from evenhand.sandbox.choose import working


class Probe(NamedTuple):
    name: str
    ok: bool
    detail: str
    """The versions found, or what to install."""


async def examine() -> list[Probe]:
    return [await _probe(name) for name in ("bubblewrap", "local")]


async def _probe(name: str) -> Probe:
    try:
        async with aclosing(await working(name)) as sandbox:
            versions = ", ".join(f"{tool} {version}" for tool, version in sorted((await sandbox.preflight()).items()))
    except SandboxError as error:
        return Probe(name, False, str(error))
    return Probe(name, True, versions if sandbox.isolated else f"{versions}; does not isolate code from this machine")
