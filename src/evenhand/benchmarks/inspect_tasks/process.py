"""The process that holds an Inspect task, as Evenhand sees it. `child/__init__.py` describes the messages."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

from evenhand.records.base import storable
from evenhand.records.errors import InputError

Json = dict[str, Any]
PYTHON = "EVENHAND_INSPECT_PYTHON"
MAX_MESSAGE = 256 * 2**20
_TO_END = 120
_LAST_WORDS = 1500
# The child's folder is loaded as a package by its path, so that it needs no Evenhand and hides no module of a task's.
_START = (
    "import sys, types; package = sys.modules['evenhand_child'] = types.ModuleType('evenhand_child');"
    "package.__path__ = [sys.argv.pop(1)]; from evenhand_child.main import main; main()"
)
_PASSED_ON = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|LANG|TZ|TMPDIR|VIRTUAL_ENV|LD_LIBRARY_PATH|REQUESTS_CA_BUNDLE|(?i:\w+_proxy)"
    r"|(LC|XDG|SSL|DOCKER|COMPOSE|BUILDX|CUDA|HF|TRANSFORMERS|TIKTOKEN|NLTK|INSPECT_EVALS|INSPECT_SANDBOX)_\w+|PYTHON\w+"
)
_SECRET = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD)(_|$)")


def environment(allowed: Mapping[str, str]) -> dict[str, str]:
    """The child's variables: what finds programs, caches and the network, and those of `--allow-env`."""
    kept = {name: text for name, text in os.environ.items() if _PASSED_ON.fullmatch(name) and not _SECRET.search(name)}
    direct = ",".join(filter(None, (kept.get("no_proxy") or kept.get("NO_PROXY"), "127.0.0.1")))
    return kept | dict(allowed) | {"PYTHONHASHSEED": "0", "NO_PROXY": direct, "no_proxy": direct}


class TaskProcess:
    def __init__(self, variables: Mapping[str, str]) -> None:
        python = os.environ.get(PYTHON) or sys.executable
        self._socket, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._release = weakref.finalize(self, _close, self._socket, self._output)
        command = [python, "-P", "-c", _START, str(Path(__file__).with_name("child")), str(theirs.fileno())]
        try:
            with theirs:
                # In its own session, so that after Ctrl-C it lives to remove its sandboxes.
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    env=variables,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
        except OSError as error:
            raise InputError(f"{PYTHON} is {python}, which cannot be run: {error.strerror}.") from error
        self.ended: str | None = None
        """Why it runs no more samples."""
        self._numbers = count()
        self._inboxes: dict[int, asyncio.Queue[Json]] = {}
        self._opening = asyncio.Lock()
        self._writer: asyncio.StreamWriter | None = None

    def survey(self, request: Json) -> Iterator[Json]:
        """Have the task built. Yields its description and then its samples, or raises InputError with the cause."""
        with self._socket.makefile("rb") as lines:

            def read() -> Json:
                message: Json = {}
                with suppress(ConnectionError, json.JSONDecodeError):
                    message = _parsed(lines.readline(MAX_MESSAGE))
                if not message or "refused" in message:
                    raise InputError(message.get("refused") or self._last_words())
                return message

            with suppress(ConnectionError):
                self._socket.sendall(_line(request))
            yield (described := read())
            yield from (read() for _ in range(described["samples"]))

    async def start(self) -> None:
        """Start Inspect's evaluation, unless it is running."""
        async with self._opening:
            if not self._writer:
                reader, self._writer = await asyncio.open_unix_connection(sock=self._socket, limit=MAX_MESSAGE)
                self._listener = asyncio.create_task(self._listen(reader))
                self.send(do="serve")

    @contextmanager
    def inbox(self) -> Iterator[tuple[int, asyncio.Queue[Json]]]:
        """Give a unit its number, and the queue of the messages about it."""
        number = next(self._numbers)
        inbox = self._inboxes[number] = asyncio.Queue[Json]()
        if self.ended:
            inbox.put_nowait({"event": "ended", "error": self.ended})
        try:
            yield number, inbox
        finally:
            del self._inboxes[number]

    def send(self, **order: object) -> None:
        if self._writer and not self.ended:
            self._writer.write(_line(order))

    async def aclose(self) -> None:
        if self._writer:
            self._listener.cancel()
            self._writer.close()
            with suppress(ConnectionError):
                await self._writer.wait_closed()
        await asyncio.to_thread(self.close)

    def close(self) -> None:
        """Close the connection, upon which the child removes its sandboxes and ends."""
        self._release()
        try:
            self._process.wait(_TO_END)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        why = None
        with suppress(ConnectionError, ValueError):
            while line := await reader.readline():
                message = _parsed(line)
                why = message.get("refused", why)
                if inbox := self._inboxes.get(message.get("unit", -1)):
                    inbox.put_nowait(message)
        self.ended = f"Inspect has stopped. {why}" if why else self._last_words()
        for inbox in self._inboxes.values():
            inbox.put_nowait({"event": "ended", "error": self.ended})

    def _last_words(self) -> str:
        size = os.fstat(self._output.fileno()).st_size
        said = os.pread(self._output.fileno(), _LAST_WORDS, max(size - _LAST_WORDS, 0)).decode(errors="replace").strip()
        return "Inspect's process ended unexpectedly." + (f" It last printed:\n{said}" if said else "")


def _line(message: Mapping[str, object]) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _parsed(line: bytes) -> Json:
    """Read a message. Python's JSON has NaN, which a score may be, and half surrogates, which cannot be stored."""

    def whole(fields: Json) -> Json:
        return {name: storable(value) if isinstance(value, str) else value for name, value in fields.items()}

    message: Json = json.loads(line, object_hook=whole)
    return message


def _close(connection: socket.socket, output: IO[bytes]) -> None:
    # Closing alone would not end it while a reader, or a fork of this process, has it too.
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
    output.close()
