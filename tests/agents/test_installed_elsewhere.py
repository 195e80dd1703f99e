"""Agents for a Docker engine that cannot see this machine's files, or is not of its kind."""

import asyncio
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from evenhand import InputError
from evenhand.agents.installed import function
from evenhand.agents.installed.cross import BuildTarget, CrossBuilder
from evenhand.records.box import Access, Mount
from evenhand.sandbox.copying import CopySpec
from evenhand.sandbox.docker import volumes
from evenhand.sandbox.docker.engine import Engine
from evenhand.store import builds
from tests.agents.installed import agent_toml, attempt, shared_builds  # noqa: F401
from tests.dockers import built, docker, said
from tests.real_parts import require_docker
from tests.sandboxes import opened
from tests.sizes import THOROUGH, full_size

thorough = pytest.mark.skipif(not THOROUGH, reason="it downloads much: set EVENHAND_TEST_THOROUGH=1")
GREETER = """
import pathlib, orjson
def solve(task):
    pathlib.Path("greet.py").write_text("import sys; print('Hello, %s!' % [*sys.argv, 'world'][1])")
    return orjson.__file__
"""


@pytest.fixture
def unseen():
    """The test engine has a /run of its own."""
    require_docker()
    with tempfile.TemporaryDirectory(dir="/run") as folder:
        yield Path(folder)


@pytest.fixture
async def remote(monkeypatch):
    """The test engine, behind a port of the test's own. No container may be asked for with a folder of the host's."""
    require_docker()
    path, writers, binds = os.environ["DOCKER_HOST"].removeprefix("unix://"), [], []

    async def pour(reader, writer, asked=False):
        with suppress(OSError):
            while data := await reader.read(2**18):
                binds.extend(re.findall(rb'"Type": ?"bind"[^}]*|"Binds": ?\["[^]]*', data) if asked else ())
                writer.write(data)
                await writer.drain()
            writer.write_eof()

    async def serve(reader, writer):
        theirs, to_engine = await asyncio.open_unix_connection(path)
        writers.extend((writer, to_engine))
        await asyncio.gather(pour(reader, to_engine, asked=True), pour(theirs, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    yield
    server.close()
    for writer in writers:
        writer.transport.abort()
    assert not binds


async def test_a_folder_that_the_engine_cannot_see_goes_into_a_volume(unseen, tmp_path):
    (unseen / "secret").write_text("the answers")
    (unseen / "tool").write_text("#!/bin/sh\necho ran")
    (unseen / "tool").chmod(0o700)
    access = Access(mounts=[Mount(unseen, "/opt/agent")], hidden=[unseen / "secret"])
    (tmp_path / "docker-compose.yaml").write_text("services: {main: {network_mode: none}}")
    async with opened("docker") as host:
        async with host.open(built(tmp_path, "USER nobody"), access) as box:
            assert await said(box, "ls /opt/agent; /opt/agent/tool") == "tool\nran"
            assert "Read-only" in await said(box, "touch /opt/agent/new", user="root")
            async with box.copied(CopySpec()) as (copy, _):
                assert await said(copy, "/opt/agent/tool") == "ran"
            (name,) = docker("inspect", "--format={{range .Mounts}}{{.Name}} {{end}}", box._main.name).split()
        await volumes.prune(Engine())
        assert name in docker("volume", "ls")
    assert await volumes.prune(Engine()) and name not in docker("volume", "ls")


@full_size
async def test_a_python_agent_from_a_mac_solves_a_starter_task_on_a_remote_engine(tmp_path, monkeypatch, remote):
    # The user's one package has a binary that Linux cannot load.
    orjson, packages = importlib.metadata.distribution("orjson"), tmp_path / "packages"
    for name in ("orjson", f"orjson-{orjson.version}.dist-info"):
        shutil.copytree(orjson.locate_file(name), packages / name)
    next(packages.glob("orjson/*.so")).write_bytes(b"\xcf\xfa\xed\xfe")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "greeter.py").write_text(GREETER)
    monkeypatch.chdir(tmp_path / "mine")
    monkeypatch.setattr(function, "_package_folders", lambda: [packages])
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    _, tried = await attempt(tmp_path, "greeter:solve", "docker", "starter", include="greet")
    assert tried.outcome == "passed", tried
    assert tried.snapshot.answer.startswith("/opt/evenhand-agent/python/")


@thorough
@pytest.mark.timeout(900)
async def test_pi_from_a_mac_solves_a_starter_task_on_a_remote_engine(tmp_path, monkeypatch, remote):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    _, tried = await attempt(tmp_path, "pi", "docker", "starter", include="greet", model="scripted/perfect")
    assert tried.outcome == "passed", tried


@thorough
async def test_a_set_up_from_a_mac_runs_on_the_engine(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    setup = ["python -m pip --version", "pygmentize -V", "test -e /.dockerenv && echo 0 > made"]
    command = ["sh", "-c", "{{bin}}/pygmentize -V >&2 && cat {{folder}}/made"]
    agent = agent_toml(tmp_path / "a", {"x": ""}, pip=["pygments==2.19.1"], setup=setup, command=command)
    _, tried = await attempt(tmp_path, agent, "docker")
    assert tried.outcome == "passed", tried
    agent = agent_toml(tmp_path / "b", setup=["echo no compiler; false"], command=["true"])
    with pytest.raises(InputError, match=r"(?s)In a container of python.*no compiler"):
        await attempt(tmp_path, agent, "docker")


@thorough
async def test_what_is_downloaded_is_for_the_engines_processor(tmp_path):
    cross, env = CrossBuilder(None), builds.variables()
    cross.target = BuildTarget("aarch64", "3.12", "2.36")
    # The first of these is for Linux alone, and the second for a Mac alone.
    cross.pip(tmp_path, ["orjson==3.10.18; sys_platform == 'linux'", "appnope==0.1.4; sys_platform == 'darwin'"], env)
    cross.npm(tmp_path, "22.23.3", ["esbuild@0.25.0"], env)
    programs = [tmp_path / "node/node", *tmp_path.glob("node_modules/@esbuild/*/bin/esbuild"), *tmp_path.rglob("*.so")]
    assert [program.read_bytes()[18] for program in programs] == [183] * 3  # ELF's number for AArch64.
    assert not [*tmp_path.rglob("appnope*")]


def test_pruning_spares_what_is_recent_or_in_use(tmp_path):
    Path(os.environ["EVENHAND_HOME"], "cache").unlink()
    make = "import sys; from evenhand.store.builds import built; make = lambda at: str((at / 'f').write_text('four'))\n"
    make += "for name in 'old', 'recent': print(built(name, make).folder)"
    old, recent = map(Path, subprocess.check_output([sys.executable, "-c", make], text=True).splitlines())
    held = builds.built("held", lambda at: "hash").folder
    for folder in (old, held):
        os.utime(folder.with_suffix(".used"), (0, 0))
    assert builds.prune(30) == (1, 4)
    assert (old.exists(), recent.exists(), held.exists()) == (False, True, True)
    assert builds.prune(0)[0] == 1 and held.exists()
