import platform
import sys
import tempfile
from contextlib import aclosing
from pathlib import Path

import pytest

from evenhand.records.box import Environment
from evenhand.records.errors import InputError
from evenhand.sandbox.choose import choose
from evenhand.sandbox.doctor import examine
from tests.real_parts import require
from tests.sandboxes import opened


@pytest.fixture
def programs(monkeypatch):
    """The only folder on the PATH. It starts with no bwrap."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        monkeypatch.setenv("PATH", folder)
        yield Path(folder)


@pytest.mark.parametrize("trusted", [False, True])
async def test_auto_isolates_where_it_can(trusted):
    async with opened("bubblewrap"), aclosing(await choose("auto", trusted=trusted)) as sandbox:
        assert (sandbox.name, sandbox.isolated) == ("bubblewrap", True)


async def test_auto_never_runs_a_models_code_unisolated(programs):
    with pytest.raises(InputError, match=r"(?s)bubblewrap.*--sandbox local"):
        await choose("auto", trusted=False)


@pytest.mark.parametrize(("name", "trusted"), [("auto", True), ("local", False)])
async def test_local_is_for_trusted_code_or_by_name(programs, name, trusted):
    async with aclosing(await choose(name, trusted=trusted)) as sandbox:
        assert (sandbox.name, sandbox.isolated) == ("local", False)


@pytest.mark.parametrize(
    ("complaint", "advice"),
    [("No permissions to create new namespace", "AppArmor"), ("Unknown option --disable-userns", "0.8 or later")],
)
async def test_a_bwrap_that_does_not_work_is_found_out(programs, complaint, advice):
    require(sys.platform == "linux", "needs Linux")
    (programs / "bwrap").write_text(f"#!/bin/sh\necho 'bwrap: {complaint}' >&2\nexit 1\n")
    (programs / "bwrap").chmod(0o755)
    with pytest.raises(InputError, match=f"{complaint}.*{advice}"):
        await choose("bubblewrap", trusted=True)


async def test_a_misspelt_name():
    with pytest.raises(InputError, match="mean 'bubblewrap'"):
        await choose("bublewrap", trusted=True)


@pytest.mark.parametrize("name", ["bubblewrap", "auto"])
async def test_a_task_that_needs_its_image_is_never_run_without_it(name, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    (tmp_path / "Dockerfile").write_text("FROM python:3.12-slim\nRUN true")
    tasks = [Environment("fine", portable=True), *(Environment(f"t{n}", tmp_path) for n in range(7))]
    way_out = "--sandbox docker" if name == "bubblewrap" else "--exclude"
    async with opened("bubblewrap"):
        with pytest.raises(InputError, match=f"(?s)  t0, t1, t2, t3, t4 and 2 more need .*RUN.*{way_out}"):
            await choose(name, trusted=True, environments=tasks)


async def test_doctor_gives_versions():
    async with opened("bubblewrap") as sandbox:
        version = (await sandbox.preflight())["bubblewrap"]
    bubblewrap, _, _, local = await examine()
    assert version[0].isdigit()
    assert bubblewrap.ok and f"bubblewrap {version}" in bubblewrap.detail
    assert local.ok and platform.python_version() in local.detail


async def test_doctor_says_what_to_install(programs):
    require(sys.platform == "linux", "needs Linux")
    bubblewrap, docker, compose, local = await examine()
    assert (bubblewrap.ok, docker.ok, compose.ok, local.ok) == (False, False, False, True)
    assert "Install Docker" in docker.detail
    assert "apt install bubblewrap" in bubblewrap.detail
