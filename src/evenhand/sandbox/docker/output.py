"""Following a command through the client that started it."""

import asyncio
import secrets
from asyncio.subprocess import Process
from contextlib import suppress

from evenhand.sandbox.docker.engine import CHUNK
from evenhand.sandbox.supervisor import MAX_OUTPUT

_STATUS_DIGITS = 3
_REST = 0.02


def new_token() -> str:
    return secrets.token_hex(16)


class Output:
    """One stream, up to its end, or up to the token and the exit status that follows it."""

    def __init__(self, stream: asyncio.StreamReader, opening: str, token: str) -> None:
        self._stream, self._opening, self._token = stream, opening.encode(), token.encode()
        self._start, self._end = bytearray(), bytearray()
        self.size = 0
        self.status: int | None = None

    @property
    def start(self) -> bytes:
        return bytes(self._start)

    @property
    def both_ends(self) -> bytes:
        if self.size <= MAX_OUTPUT:
            return self.start
        gap = b"\n[...]\n"
        return bytes(self._start[: MAX_OUTPUT // 2 - len(gap)] + gap + self._end[-MAX_OUTPUT // 2 :])

    async def session(self) -> str | None:
        """Wait for the line written before the command starts. Without it, this holds the client's complaint."""
        # A line too long for the reader is not ours.
        with suppress(ValueError):
            while self.size < MAX_OUTPUT and (line := await self._stream.readline()):
                if line.startswith(self._opening):
                    return line[len(self._opening) :].strip().decode(errors="replace")
                self._keep(line)
        return None

    async def read(self) -> None:
        held, whole = b"", len(self._token) + _STATUS_DIGITS
        try:
            while chunk := await self._stream.read(CHUNK):
                held += chunk
                at = held.find(self._token)
                if (
                    at >= 0
                    and len(held) >= at + whole
                    and (status := held[at : at + whole][-_STATUS_DIGITS:]).isdigit()
                ):
                    self.status, held = int(status), held[:at]
                    return
                self._keep(held[:-whole])
                held = held[-whole:]
        finally:
            self._keep(held)

    async def discard(self) -> None:
        """Slowly, so that a flood left in the background costs Evenhand little."""
        while await self._stream.read(CHUNK):
            await asyncio.sleep(_REST)

    def _keep(self, data: bytes) -> None:
        self.size += len(data)
        self._start += data[: MAX_OUTPUT - len(self._start)]
        self._end += data
        del self._end[:-MAX_OUTPUT]


def outputs(process: Process, token: str, closing: str | None = None) -> tuple[Output, Output]:
    """A `closing` token that the container never gets leaves the exit status to the engine."""
    assert process.stdout and process.stderr
    return Output(process.stdout, token, closing or token), Output(process.stderr, token, closing or token)
