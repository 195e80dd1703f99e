"""`python -m evenhand` in a fork of a Python that has done its imports, which are most of a short command's time.

It is still a process of its own, with the caller's variables and folder.
"""

import asyncio
import atexit
import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

LOADED = (
    "evenhand.cli.main evenhand.cli.progress evenhand.cli.summary evenhand.runner.runs evenhand.runner.experiments "
    "evenhand.runner.scripted evenhand.steps.hooks evenhand.reviews.hooks evenhand.benchmarks.tasks "
    "genai_prices.data rich.console rich.table scipy.special"
)
_MAX_ORDER = 2**20
_idle, _statuses = [], []


class _Parent:
    """It has one fork at a time, and tells that one's process id and then its exit status."""

    def __init__(self):
        self.line, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far:
            # With a terminal as its stdout, its forks would flush each line.
            command = [sys.executable, "-P", __file__]
            self._process = subprocess.Popen(command, stdin=far, stdout=far, process_group=0)
        self.line.setblocking(False)
        atexit.register(self._end)

    async def told(self):
        try:
            return int(await asyncio.get_running_loop().sock_recv(self.line, 32))
        except BaseException:
            self._end()
            raise

    def _end(self):
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self.line.close()


class Fork:
    """As much of asyncio's Process as the tests use."""

    stdout = stderr = returncode = None

    async def start(self, args, cwd, env, outputs):
        parent, order = _idle.pop() if _idle else _Parent(), json.dumps([args, cwd, dict(env)], default=os.fspath)
        socket.send_fds(parent.line, [order.encode()], [file.fileno() for file in outputs])
        self.pid = await parent.told()
        self._ending = asyncio.create_task(self._ended(parent))

    async def _ended(self, parent):
        self.returncode = await parent.told()
        _idle.append(parent)

    async def wait(self):
        await asyncio.shield(self._ending)
        return self.returncode

    async def communicate(self):
        out, err, _ = await asyncio.gather(self.stdout.read(), self.stderr.read(), self.wait())
        return out, err

    def send_signal(self, number):
        if self.returncode is not None:
            raise ProcessLookupError
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


async def forked(args, cwd, env):
    """Its exit status, its output and its errors."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        await (fork := Fork()).start(args, cwd, env, [out, err])
        status = await fork.wait()
        out.seek(0)
        err.seek(0)
        return status, out.read(), err.read()


async def piped(args, cwd, env):
    """A fork whose output can be read while it runs."""
    fork, outputs = Fork(), []
    fork.stdout, fork.stderr = asyncio.StreamReader(), asyncio.StreamReader()
    with ExitStack() as stack:
        for reader in (fork.stdout, fork.stderr):
            ours, theirs = os.pipe()
            outputs.append(stack.enter_context(os.fdopen(theirs, "wb")))
            protocol = asyncio.StreamReaderProtocol(reader)
            await asyncio.get_running_loop().connect_read_pipe(lambda one=protocol: one, os.fdopen(ours, "rb"))
        await fork.start(args, cwd, env, outputs)
    return fork


def _build_schemas(model):
    """A record builds its schema when it is first used, which would be once in every fork."""
    for one in model.__subclasses__():
        one.model_rebuild(raise_errors=False)
        _build_schemas(one)


def _serve():
    """Returns only in a fork, with its order."""
    gc.disable()
    for name in LOADED.split():
        import_module(name)
    _build_schemas(import_module("evenhand.records.base").Record)
    # Or each fork's collector would touch, and so copy, all of these pages.
    gc.freeze()
    gc.enable()
    with socket.socket(fileno=os.dup(0)) as line:
        while True:
            order, outputs, *_ = socket.recv_fds(line, _MAX_ORDER, 2)
            if not order:
                sys.exit()
            if not (pid := os.fork()):
                return *json.loads(order), outputs
            for fd in outputs:
                os.close(fd)
            line.send(b"%d" % pid)
            line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _become(args, cwd, env, outputs):
    for number, fd in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
        os.dup2(fd, number)
        os.close(fd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    os.chdir(cwd)
    sys.path.insert(0, str(Path.cwd()))
    sys.argv[1:] = args
    try:
        runpy.run_module("evenhand", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        _statuses.append(ending.code or 0)
        raise


def _leave():
    """The last of the exit handlers. Python would go on to free every module, and so copy the parent's pages."""
    if _statuses and isinstance(_statuses[0], int):
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(_statuses[0])


if __name__ == "__main__":
    atexit.register(_leave)
    _become(*_serve())
