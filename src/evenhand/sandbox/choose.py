"""Choosing a built-in sandbox, and proving that it works."""

from collections import defaultdict
from collections.abc import Sequence

from evenhand.records.box import Environment, Host
from evenhand.records.errors import InputError, SandboxError, suggest
from evenhand.records.sandbox import Sandbox
from evenhand.records.words import some

NAMES = ("bubblewrap", "docker", "local")


async def choose(name: str, *, trusted: bool, environments: Sequence[Environment] = ()) -> Sandbox:
    """Start the sandbox of this name, or with `auto` the first that works here.

    `trusted` says that none of the code comes from a real model, so that `auto` may run it unisolated.
    """
    if name not in (*NAMES, "auto"):
        raise InputError(
            f"Unknown sandbox '{name}'.{suggest(name, (*NAMES, 'auto'))} "
            f"Give auto, {', '.join(NAMES)} or module:object."
        )
    portable = all(environment.portable for environment in environments)
    # Docker comes last where it is not needed, since it may have to download an image.
    order = ("bubblewrap", "local" if trusted else "docker") if portable else ("docker", "bubblewrap")
    reasons = []
    for candidate in order if name == "auto" else (name,):
        try:
            sandbox = await working(candidate)
        except SandboxError as error:
            reasons.append(f"The {candidate} sandbox does not work here: {error}")
            continue
        if not (lacking := _lacking(sandbox, environments)):
            return sandbox
        await sandbox.aclose()
        other = "Leave" if name == "auto" or candidate == "docker" else "Pass --sandbox docker, or leave"
        reasons.append(f"The {candidate} sandbox cannot run:\n{lacking}\n{other} such tasks out with --exclude.")
    if name == "auto":
        reasons.insert(0, "This benchmark or its agent runs code, and no sandbox here can run it in isolation.")
        if portable and not trusted:
            reasons.append("To run that code unisolated, with your own rights, pass --sandbox local.")
    raise InputError("\n".join(reasons))


async def working(name: str) -> Sandbox:
    """Start a sandbox. Raises SandboxError, with what to install, if it does not run code here."""
    # Late, so that a run loads only the sandbox that it uses.
    sandbox: Sandbox
    if name == "docker":
        from evenhand.sandbox.docker.host import Docker

        sandbox = Docker()
    else:
        from evenhand.sandbox.bubblewrap import Bubblewrap
        from evenhand.sandbox.local import Local

        sandbox = Bubblewrap() if name == "bubblewrap" else Local()
    try:
        await sandbox.preflight()
    except BaseException:
        await sandbox.aclose()
        raise
    return sandbox


def _lacking(sandbox: Sandbox, environments: Sequence[Environment]) -> str:
    """A line for each feature that is missing, with the tasks that need it."""
    needs: dict[str, dict[str, None]] = defaultdict(dict)
    for environment in environments:
        if feature := sandbox.lacks(environment) if isinstance(sandbox, Host) else "a box that stays open":
            needs[feature][environment.name] = None
    return "\n".join(
        f"  {some(names)} need{'s' if len(names) == 1 else ''} {feature}" for feature, names in needs.items()
    )
