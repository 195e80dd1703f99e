"""The test engine, and ways to see what is on it."""

import asyncio
import subprocess

import pytest

from evenhand.records.box import Environment
from tests.real_parts import require_docker
from tests.sandboxes import opened

REACH = (
    "python3 -c 'import socket, sys; s = socket.socket(); s.settimeout(3); "
    "print(s.connect_ex((sys.argv[1], int(sys.argv[2]))) == 0)'"
)
_LISTEN = (
    "import socket, sys; s = socket.create_server(('', 0)); print(s.getsockname()[1], flush=True); sys.stdin.read()"
)


@pytest.fixture
async def host():
    require_docker()
    async with opened("docker") as sandbox:
        yield sandbox
    assert not things_of(sandbox)


@pytest.fixture
async def relay():
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nrelayed")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.fixture
def engine_listener():
    """A port that is open on every address of the test engine's own network namespace."""
    require_docker()
    command = ["docker", "run", "--rm", "-i", "--network=host", "python:3.12-slim", "python3", "-c", _LISTEN]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as listener:
        yield int(listener.stdout.readline())


def docker(*arguments):
    return subprocess.run(
        ["docker", *arguments], check=True, capture_output=True, text=True, timeout=120
    ).stdout.strip()


def things_of(owner):
    """The names of its containers, then of its networks and volumes."""
    mark = owner if isinstance(owner, str) else owner._engine.mark
    lists = (("ps", "-a", "{{.Names}}"), ("network", "ls", "{{.Name}}"), ("volume", "ls", "{{.Name}}"))
    rows = [row for *ask, name in lists for row in docker(*ask, "--format", name + " {{.Labels}}").splitlines()]
    return [row.split()[0] for row in rows if mark in row]


def built(folder, *lines, **settings):
    folder.mkdir(exist_ok=True)
    (folder / "Dockerfile").write_text("\n".join(["FROM python:3.12-slim", *lines, ""]))
    return Environment("built", context=folder, **settings)


async def said(box, script, **options):
    ran = await box.exec(["bash", "-c", script], **options)
    return (ran.stdout + ran.stderr).decode().strip()
