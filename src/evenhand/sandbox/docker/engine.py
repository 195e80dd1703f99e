"""Calling the Docker CLI: with a deadline, and with none of our variables beyond those that it needs."""

import asyncio
import os
import secrets
import shutil
import signal
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import orjson

from evenhand.records.errors import OutageError, SandboxError
from evenhand.records.sandbox import Ran
from evenhand.records.words import sentence
from evenhand.sandbox.supervisor import MB, last_line
from evenhand.sandbox.trees import MARK

PROBE_SECONDS, CALL_SECONDS, COPY_SECONDS = 20.0, 120.0, 900.0
CHUNK = 2**16
_MAX_ANSWER = 64 * MB
_INSTALL = "Install Docker Engine or Docker Desktop, 20.10 or later."
_NEEDED = (
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CERT_PATH", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_API_VERSION"),
    *("DOCKER_BUILDKIT", "DOCKER_DEFAULT_PLATFORM", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    # For ssh and for the helpers that hold a registry's login.
    *("PATH", "HOME", "USER", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
)


class EngineInfo(NamedTuple):
    id: str
    cpus: int
    versions: dict[str, str]
    plugins: dict[str, str]
    """Each one's program, by name."""
    storage: str
    """Where containers' files are kept, on the engine's machine."""
    machine: str


class Engine:
    def __init__(self, mark: str = "") -> None:
        self.mark = mark or secrets.token_hex(8)
        """On every process, container, network and volume that is ours."""
        self.program = shutil.which("docker") or "docker"
        self.env = {name: os.environ[name] for name in _NEEDED if name in os.environ}
        self.env |= {"DOCKER_CONFIG": _settings(), "DOCKER_CLI_HINTS": "false"}
        # An attestation holds the time, and would give each build a digest of its own.
        self.env["BUILDX_NO_DEFAULT_ATTESTATIONS"] = "1"
        self._found: EngineInfo | SandboxError | None = None
        self._probing = asyncio.Lock()
        self._doubted, self._address = False, ""

    async def facts(self) -> EngineInfo:
        """Asked once, whatever the answer. Raises OutageError if the engine has gone since."""
        async with self._probing:
            if self._found is None:
                try:
                    self._found = await self._probe()
                except SandboxError as error:
                    self._found = error
        if isinstance(self._found, SandboxError):
            raise self._found
        await self._require_alive()
        return self._found

    async def call(self, *args: str, stdin: bytes | IO[bytes] = b"", seconds: float | None = None) -> str:
        ran = await self.attempt(*args, stdin=stdin, seconds=seconds)
        if ran.exit_status:
            await self._require_alive()
            raise SandboxError(f"docker {args[0]} failed: {complaint(ran)}")
        return ran.stdout.decode(errors="replace").strip()

    async def address(self) -> str:
        """Such as unix:///var/run/docker.sock, or ssh://me@server."""
        self._address = self._address or await self.call("context", "inspect", "--format={{.Endpoints.docker.Host}}")
        return self._address

    async def doubt(self) -> None:
        """After a call that got no answer. Raises OutageError if the engine has gone."""
        self._doubted = True
        await self._require_alive()

    async def tidy(self, *args: str) -> None:
        """Run a removal and ignore its failure, since the end of the run tries again."""
        with suppress(SandboxError):
            await self.attempt(*args)

    async def inspect(self, kind: str, *names: str) -> Any:
        return orjson.loads(await self.call(kind, "inspect", *names))[0]

    async def attempt(
        self, *args: str, stdin: bytes | IO[bytes] = b"", seconds: float | None = None, alone: str | None = None
    ) -> Ran:
        """Run a `docker` command, whatever its exit status.

        Raises only if there was no answer. `alone` is a plugin's program, to run with no variable at all.
        """
        try:
            ran = await self._answer(*args, stdin=stdin, seconds=seconds or CALL_SECONDS, alone=alone)
        except SandboxError:
            await self.doubt()
            raise
        self._doubted |= bool(ran.exit_status)
        return ran

    async def _answer(
        self, *args: str, seconds: float, stdin: bytes | IO[bytes] = b"", alone: str | None = None
    ) -> Ran:
        async with deadline(seconds, f"docker {args[0]}"), self.started(*args, stdin=stdin, alone=alone) as process:
            assert process.stdout and process.stderr
            stdout, stderr = await asyncio.gather(_end_of(process.stdout), _end_of(process.stderr))
            return Ran(await process.wait(), stdout, stderr)

    async def _require_alive(self) -> None:
        """After a call has failed. The client's own words for a lost engine differ from release to release."""
        if not (self._doubted and isinstance(self._found, EngineInfo)):
            return
        try:
            ran = await self._answer("version", seconds=PROBE_SECONDS)
            why = complaint(ran) if ran.exit_status else None
        except SandboxError as error:
            why = str(error)
        if why:
            raise OutageError(f"The Docker engine has stopped answering ({why}).")
        self._doubted = False

    @asynccontextmanager
    async def started(
        self,
        *args: str,
        stdin: bytes | IO[bytes] | None = b"",
        env: Mapping[str, str] | None = None,
        alone: str | None = None,
    ) -> AsyncIterator[Process]:
        """A client, which is killed on the way out. The caller sets the deadline. With None, its input stays open."""
        try:
            process = await asyncio.create_subprocess_exec(
                *((alone, *args[1:]) if alone else (self.program, *args)),
                env={**({} if alone else self.env), **(env or {}), MARK: self.mark},
                stdin=PIPE if isinstance(stdin, bytes | None) else stdin,
                stdout=PIPE,
                stderr=PIPE,
                cwd="/",
                # Out of the terminal's reach: Ctrl-C would read as the command's failure.
                start_new_session=True,
            )
        except OSError as error:
            raise SandboxError(f"docker could not be started: {error}") from error
        assert process.stdout and process.stderr
        try:
            if process.stdin and isinstance(stdin, bytes):
                process.stdin.write(stdin)
                process.stdin.close()
            yield process
        finally:
            end(process)
            # asyncio closes a pipe only once it is read to its end.
            with suppress(TimeoutError):
                async with asyncio.timeout(PROBE_SECONDS):
                    await asyncio.gather(process.stdout.read(), process.stderr.read(), process.wait())

    async def _probe(self) -> EngineInfo:
        if not shutil.which(self.program):
            raise SandboxError(f"docker was not found. {_INSTALL}")
        ran = await self.attempt("info", "--format", "{{json .}}", seconds=PROBE_SECONDS)
        try:
            info = orjson.loads(ran.stdout)
        except orjson.JSONDecodeError:
            info = {}
        if not info.get("ServerVersion"):
            why = " ".join(info.get("ServerErrors") or [complaint(ran)])
            raise SandboxError(
                f"Its engine does not answer: {sentence(why)} Start it, and see that `docker info` works for you."
            )
        if info["OSType"] != "linux":
            raise SandboxError("Its engine runs Windows containers. Switch it to Linux containers.")
        if not (info["MemoryLimit"] and info["PidsLimit"]):
            raise SandboxError(
                "Its engine cannot limit memory and processes. Rootless Docker needs cgroup v2 for that."
            )
        plugins = {p["Name"]: p for p in info["ClientInfo"].get("Plugins") or () if not p.get("Err")}
        versions = {"docker": info["ServerVersion"]}
        if "compose" in plugins:
            versions["compose"] = plugins["compose"].get("Version", "").removeprefix("v")
        programs = {name: plugin["Path"] for name, plugin in plugins.items()}
        return EngineInfo(
            info["ID"], info["NCPU"], versions, programs, info.get("DockerRootDir", ""), info.get("Architecture", "")
        )


@asynccontextmanager
async def deadline(seconds: float, what: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise SandboxError(f"{what} did not end within {seconds:g} s.") from None


def end(client: Process) -> None:
    if client.returncode is None:
        with suppress(OSError):
            os.killpg(client.pid, signal.SIGKILL)


def complaint(ran: Ran) -> str:
    said = ran.stderr.partition(b"\nRun 'docker ")[0].partition(b"\nSee 'docker ")[0]
    return last_line(said) or last_line(ran.stdout) or f"exit status {ran.exit_status}"


def _settings() -> str:
    """The CLI's folder of contexts and plugins. Under a fresh HOME, that is still the one in the user's real home."""
    if given := os.environ.get("DOCKER_CONFIG"):
        return str(Path(given).absolute())
    import pwd

    homes = [Path.home()]
    with suppress(KeyError):
        homes.append(Path(pwd.getpwuid(os.getuid()).pw_dir))
    return str(next((home for home in homes if os.access(home / ".docker", os.R_OK)), homes[0]) / ".docker")


async def _end_of(stream: asyncio.StreamReader) -> bytes:
    kept = bytearray()
    while chunk := await stream.read(CHUNK):
        kept += chunk
        del kept[:-_MAX_ANSWER]
    return bytes(kept)
