"""What this machine can do, found by trying."""

import re
from contextlib import aclosing
from typing import NamedTuple

from evenhand.records.errors import SandboxError
from evenhand.sandbox.choose import NAMES, working
from evenhand.sandbox.docker.host import NO_COMPOSE


class Probe(NamedTuple):
    name: str
    ok: bool
    detail: str
    """The versions found, or what to install."""


async def examine() -> list[Probe]:
    bubblewrap, docker, local = [await _probe(name) for name in NAMES]
    return [bubblewrap, docker, _compose(docker), local]


def _compose(docker: Probe) -> Probe:
    if not docker.ok:
        return Probe("compose", False, "It needs Docker.")
    if version := re.search(r"compose [^,]*", docker.detail):
        return Probe("compose", True, version[0])
    return Probe("compose", False, f"Tasks with several services need {NO_COMPOSE}.")


async def _probe(name: str) -> Probe:
    try:
        async with aclosing(await working(name)) as sandbox:
            versions = ", ".join(f"{tool} {version}" for tool, version in sorted((await sandbox.preflight()).items()))
    except SandboxError as error:
        return Probe(name, False, str(error))
    return Probe(name, True, versions if sandbox.isolated else f"{versions}; does not isolate code from this machine")
