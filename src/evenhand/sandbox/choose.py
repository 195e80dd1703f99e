"""Choosing a built-in sandbox, and proving that it works."""

from collections.abc import Sequence

from evenhand.records.box import Environment
from evenhand.records.errors import InputError, SandboxError, suggest
from evenhand.records.sandbox import Sandbox

NAMES = ("bubblewrap", "docker", "local")


async def choose(name: str, *, trusted: bool, environments: Sequence[Environment] = ()) -> Sandbox:
    """`trusted` says that none of the code comes from a real model, so that `auto` may run it unisolated."""
    if name == "docker":
        raise InputError("The docker sandbox is not available yet. Pass --sandbox bubblewrap or --sandbox local.")
    if name not in (*NAMES, "auto"):
        raise InputError(
            f"Unknown sandbox '{name}'.{suggest(name, (*NAMES, 'auto'))} Give auto, bubblewrap, local or module:object."
        )
    try:
        return await working("bubblewrap" if name == "auto" else name)
    except SandboxError as error:
        if name != "auto":
            raise InputError(f"The {name} sandbox does not work here: {error}") from error
        if trusted:
            return await choose("local", trusted=True)
        raise InputError(
            f"This benchmark runs a model's code, and there is no sandbox here to isolate it: {error} "
            "To run that code unisolated, with your own rights, pass --sandbox local."
        ) from error


async def working(name: str) -> Sandbox:
    """Raises SandboxError, with what to install, if it does not run code here."""
    # Late, so that a run with no code to grade does not load psutil.
    from evenhand.sandbox.bubblewrap import Bubblewrap
    from evenhand.sandbox.local import Local

    sandbox: Sandbox = Bubblewrap() if name == "bubblewrap" else Local()
    try:
        await sandbox.preflight()
    except BaseException:
        await sandbox.aclose()
        raise
    return sandbox
