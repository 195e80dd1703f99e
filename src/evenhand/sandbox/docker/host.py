"""The docker sandbox."""

from evenhand.records.errors import SandboxError
from evenhand.sandbox.local import Local


class Docker(Local):
    async def preflight(self) -> dict[str, str]:
        raise SandboxError("It is not built yet.")
