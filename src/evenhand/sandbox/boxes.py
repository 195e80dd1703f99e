"""A box on the host's own tools, as Evenhand sees it: requests to the box server inside."""

import asyncio
import io
import json
import os
import posixpath
import socket
import tarfile
import tempfile
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from evenhand.records.box import Access, Environment
from evenhand.records.errors import SandboxError
from evenhand.records.sandbox import Limit, Ran
from evenhand.sandbox import archives
from evenhand.sandbox.disk_space import require_disk_space
from evenhand.sandbox.layout import FOLDERS, HOME, Layout, LayoutEntry, UnsupportedError, is_root, lay_out, pieces_of
from evenhand.sandbox.supervisor import MB, last_line
from evenhand.sandbox.trees import PATIENCE

_SILENCE = 300
"""Seconds after which a box server that should have answered has failed."""

Member = tuple[tarfile.TarInfo, IO[bytes] | None]
_T = TypeVar("_T")


class ServedBox:
    def __init__(
        self, control: socket.socket, errors: IO[bytes], root: str, layout: Layout, env: Mapping[str, str], disk: int
    ) -> None:
        self.workdir = layout.workdir
        self.relay_url: str | None = None
        self._control, self._errors, self._root, self._env, self._disk = control, errors, root, env, disk
        self._exceeded: Limit | None = None

    @property
    def exceeded(self) -> Limit | None:
        if not self._exceeded:
            with suppress(OSError):
                self._exceeded = cast(Limit, self._control.recv(16).decode()) or None
        return self._exceeded

    def path(self, inside: str) -> str:
        return self._root + inside if inside.startswith("/") else inside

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
        _check(user, service)

        async def talk(data: socket.socket) -> bytes:
            await asyncio.get_running_loop().sock_sendall(data, stdin)
            data.shutdown(socket.SHUT_WR)
            return await _all_of(data)

        ended, output = await self._ask(
            "exec",
            talk,
            None if seconds is None else seconds + _SILENCE,
            if_cancelled,
            command=list(command),
            env={**self._env, **(env or {})},
            cwd=self.path(f"/{self._name(cwd or '.')}"),
            seconds=seconds,
        )
        assert output is not None
        return Ran(ended["status"], output[: ended["stdout"]], output[ended["stdout"] :], *ended["exceeded"])

    async def write(self, files: Mapping[str, bytes], *, user: str | None = None) -> None:
        _check(user, None)
        await self._unpack(_file(self._name(path), content) for path, content in files.items())

    async def read(self, path: str, most: int) -> bytes | None:
        found, content = await self._ask("read", _all_of, name=self._name(path), most=most)
        return content if found else None

    async def copy(self, folder: Path, into: str) -> None:
        await self._unpack(members_of(pieces_of(folder, f"/{self._name(into)}")))

    async def remove(self, *paths: str) -> None:
        await self._ask("remove", _all_of, names=list(map(self._name, paths)))

    async def changed(self) -> list[str]:
        names, _ = await self._ask("changed", _all_of)
        return [f"/{name}" for name in names]

    async def archive(
        self, paths: Sequence[str], into: Path, *, exclude: Sequence[str] = (), service: str | None = None
    ) -> None:
        _check(None, service)
        names = list(map(self._name, paths))

        def keep(stream: IO[bytes]) -> bool:
            whole = archives.clean(stream, into, names, exclude=exclude, most=self._disk)
            while stream.read(MB):
                pass
            return whole

        if not all(await self._ask("pack", _in_thread(keep, "rb"), None, names=names, exclude=list(exclude))):
            self._exceeded = self.exceeded or "disk"

    async def restore(self, archive: Path) -> None:
        await self._unpack(archives.members(archive), replace=True)

    async def end_processes(self) -> None:
        await self._ask("end", _all_of)

    async def connect(self, network: bool) -> None:
        """Do nothing: a bubblewrap box has no network to switch, and a local box has none that could be closed."""

    async def listen(self) -> socket.socket:
        """A socket that listens on the box's own loopback."""

        def take(data: socket.socket) -> socket.socket | None:
            data.settimeout(_SILENCE)
            return next((socket.socket(fileno=fd) for fd in socket.recv_fds(data, 1, 1)[1]), None)

        _, listener = await self._ask("listen", lambda data: _to_its_end(data, take))
        assert listener
        return listener

    async def furnish(self, layout: Layout) -> None:
        folders = [LayoutEntry(None, folder) for folder in FOLDERS]
        await self._unpack(members_of([*folders, *layout.pieces, LayoutEntry(None, layout.workdir)]))
        await self._ask("remember", _all_of)

    def _name(self, path: str) -> str:
        return archives.name_of(posixpath.join(self.workdir, path))

    async def _unpack(self, members: Iterable[Member], *, replace: bool = False) -> None:
        def send(stream: IO[bytes]) -> None:
            with tarfile.open(fileobj=stream, mode="w|", encoding="utf-8") as tar:
                for member, content in members:
                    tar.addfile(member, content)

        try:
            await self._ask("unpack", _in_thread(send, "wb"), None, replace=replace)
        except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
            raise SandboxError(f"Files could not be put into the box: {error}") from error

    async def _ask(
        self,
        action: str,
        talk: Callable[[socket.socket], Awaitable[_T]],
        patience: float | None = _SILENCE,
        if_cancelled: Callable[[bytes], None] | None = None,
        **details: object,
    ) -> tuple[Any, _T | None]:
        """The box server's answer, and what came of `talk`, which has the socket for bytes."""
        loop, talked = asyncio.get_running_loop(), None
        try:
            with ExitStack() as stack:
                line, data = await self._sockets(stack)
                await loop.sock_sendall(line, json.dumps({"action": action, **details}).encode() + b"\n")
                try:
                    async with asyncio.timeout(patience):
                        # If the box server hangs up, its answer says why.
                        with suppress(ConnectionError):
                            talked = await talk(data)
                except asyncio.CancelledError:
                    if action == "exec":
                        # It sends the output once the command and all that it started are gone.
                        with suppress(OSError):
                            line.shutdown(socket.SHUT_WR)
                            data.shutdown(socket.SHUT_WR)
                            printed = await asyncio.wait_for(_all_of(data), 2 * PATIENCE)
                            if if_cancelled:
                                if_cancelled(printed)
                    raise
                async with asyncio.timeout(_SILENCE):
                    reply = json.loads(await _all_of(line))
        except TimeoutError as error:
            raise SandboxError("The box has stopped answering.") from error
        except (ConnectionError, json.JSONDecodeError) as error:
            said = "" if self._errors.closed else last_line(os.pread(self._errors.fileno(), MB, 0))
            raise SandboxError(f"The box has ended: {said}" if said else "The box has ended.") from error
        if self._root:
            require_disk_space()
        self._exceeded = self._exceeded or next(iter(reply["exceeded"]), None)
        if "error" in reply:
            raise SandboxError(f"The box could not do as asked: {reply['error']}")
        return reply["result"], talked

    async def _sockets(self, stack: ExitStack) -> list[socket.socket]:
        if self._control.fileno() < 0:
            raise ConnectionResetError
        with ExitStack() as theirs:
            try:
                pairs = [(stack.enter_context(a), theirs.enter_context(b)) for a, b in (_pair(), _pair())]
            except OSError as error:
                raise SandboxError(f"The box could not be reached: {error}") from error
            while True:
                try:
                    socket.send_fds(self._control, [b"."], [far.fileno() for _, far in pairs])
                    return [near for near, _ in pairs]
                except BlockingIOError:
                    await asyncio.sleep(0.01)


@asynccontextmanager
async def open_box(
    command: Sequence[str],
    environment: Environment,
    layout: Layout,
    *,
    env: Mapping[str, str],
    server_env: Mapping[str, str],
    mark: str,
    root: str = "",
    fixed: Iterable[str],
    pass_fds: Sequence[int] = (),
    cpus: Sequence[int] = (),
) -> AsyncIterator[ServedBox]:
    """Start the command, which runs a box server, and lay the box out. `fixed` are the paths that are not its own."""
    control, far = _pair()
    with control, far, tempfile.TemporaryFile() as errors, tempfile.TemporaryFile() as settings:
        disk = environment.disk_mb * MB
        limits = {"memory": environment.memory_mb * MB, "disk": disk, "processes": environment.processes, "cpus": cpus}
        places = {"root": root, "home": archives.name_of(HOME), "fixed": list(map(archives.name_of, fixed))}
        settings.write(json.dumps({"control": far.fileno(), "mark": mark, **limits, **places}).encode())
        settings.seek(0)
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                env=server_env,
                stdin=settings,
                stdout=errors,
                stderr=errors,
                cwd="/",
                pass_fds=[far.fileno(), *pass_fds],
                # Out of the terminal's reach: Ctrl-C would read as the agent's failure.
                start_new_session=True,
            )
        except OSError as error:
            raise SandboxError(f"The box could not be started: {error}") from error
        try:
            far.close()
            basics = {"HOME": root + HOME, "LANG": "C.UTF-8", "PYTHONHASHSEED": "0"}
            box = ServedBox(control, errors, root, layout, {**basics, **env, **layout.env}, disk)
            await box.furnish(layout)
            if box.exceeded:
                raise SandboxError(f"The files of {environment.name} do not fit in its {environment.disk_mb} MB.")
            yield box
        finally:
            control.close()
            await finished(_end(process))


def lacking(environment: Environment, env: Mapping[str, str]) -> str | None:
    try:
        lay_out(environment, env)
    except UnsupportedError as lack:
        return str(lack)
    return None


async def laid_out(environment: Environment, access: Access, env: Mapping[str, str]) -> Layout:
    if access.docker:
        raise SandboxError("Only the docker sandbox can give an agent Docker.")
    try:
        return await asyncio.to_thread(lay_out, environment, env)
    except UnsupportedError as lack:
        raise SandboxError(f"{environment.name} cannot run in this sandbox: it needs {lack}.") from None


async def finished(work: Awaitable[_T]) -> _T:
    """A cancellation waits for it."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.wait([task])
        task.exception()


async def _end(process: asyncio.subprocess.Process) -> None:
    try:
        await asyncio.wait_for(process.wait(), 2 * PATIENCE)
    except TimeoutError:
        process.kill()
        await process.wait()


def _check(user: str | None, service: str | None) -> None:
    if user is not None and not is_root(user):
        raise SandboxError(f"This sandbox has one user, and cannot act as '{user}'. That needs --sandbox docker.")
    if service not in (None, "main"):
        raise SandboxError(f"This sandbox has no service '{service}'. That needs --sandbox docker.")


def _pair() -> tuple[socket.socket, socket.socket]:
    near, far = socket.socketpair()
    near.setblocking(False)
    return near, far


async def _all_of(data: socket.socket) -> bytes:
    pieces = []
    while piece := await asyncio.get_running_loop().sock_recv(data, MB // 4):
        pieces.append(piece)
    return b"".join(pieces)


def _in_thread(work: Callable[[IO[bytes]], _T], mode: str) -> Callable[[socket.socket], Awaitable[_T]]:
    def on_stream(data: socket.socket) -> _T:
        data.settimeout(_SILENCE)
        with cast(IO[bytes], data.makefile(mode)) as stream:  # type: ignore[call-overload]
            return work(stream)

    return lambda data: _to_its_end(data, on_stream)


async def _to_its_end(data: socket.socket, work: Callable[[socket.socket], _T]) -> _T:
    """A thread cannot be cancelled, but it ends soon after its socket does."""
    task = asyncio.ensure_future(asyncio.to_thread(work, data))
    try:
        return await asyncio.shield(task)
    finally:
        with suppress(OSError):
            data.shutdown(socket.SHUT_RDWR)
        await asyncio.gather(task, return_exceptions=True)


def _file(name: str, content: bytes) -> Member:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = len(content), time.time()
    return member, io.BytesIO(content)


def members_of(pieces: Iterable[LayoutEntry]) -> Iterable[Member]:
    for source, path, mode in pieces:
        member = tarfile.TarInfo(archives.name_of(path))
        member.type, member.mode = tarfile.DIRTYPE, 0o755
        if source:
            found = source.lstat()
            member.mode, member.mtime = found.st_mode & 0o777 if mode is None else mode, found.st_mtime
            if source.is_symlink():
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(source)  # noqa: PTH115
            elif source.is_file():
                member.type, member.size = tarfile.REGTYPE, found.st_size
                with source.open("rb") as content:
                    yield member, content
                continue
            elif not source.is_dir():
                continue
        if member.name:
            yield member, None
