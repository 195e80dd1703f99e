"""A real scheduler and real workers, and what becomes of a run when one of them dies or is unfit."""

import asyncio
import logging
import os
import secrets
import shutil
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest

import evenhand
from evenhand.cluster import certificates
from evenhand.providers.scripted import Reply, ScriptedProvider
from tests.clusters import alive, cluster
from tests.runs import asked, outcomes, recipe, right, until
from tests.sandboxes import nap, require_sandbox, sleepers
from tests.sizes import full_size
from tests.steps.tiny import bash
from tests.tasks.making import task


def tasks(folder):
    for name in ("stuck", "easy", "hard", "other"):
        task(folder / "tasks" / name, files={"instruction.md": f"Do the {name} one.\n"})
    (folder / "tasks" / "easy" / "tests" / "same.sh").symlink_to(folder / "tasks" / "easy" / "tests" / "test.sh")
    return str(folder / "tasks")


def working(request):
    if request.tool_results:
        return Reply("Done.")
    return bash("true" if "the hard one" in request.heard[0].text else "touch done")


def verdicts(run):
    return [(unit.id, unit.outcome, unit.checks) for unit in run.units()]


async def spend_a_cap_on_both(folder, dask):
    """The units want twice the cap, so a ledger on each worker would pass it."""
    async with ScriptedProvider(lambda request: Reply("x", output_tokens=1000)) as provider:
        options = {"rows": 40, "max_tokens": 1000, "price": "0,1", "max_usd": "0.02", "concurrency": 4}
        run = await evenhand.run(recipe(folder, provider, **options, cluster=dask.address, out=folder / "capped"))
    paid = [run.tries(unit.id)[-1].worker for unit in run.units() if unit.cost_usd]
    assert (len(paid), len(provider.requests), run.result.stop_cause) == (20, 20, "SpendingCapError")
    assert set(paid) == {worker.address for worker in dask.workers}


@full_size
async def test_a_worker_that_is_killed_mid_unit_changes_no_score_and_leaves_nothing(tmp_path, monkeypatch):
    await require_sandbox("bubblewrap")
    key, seconds, held, killed = f"sk-{secrets.token_hex(16)}", nap(), asyncio.Event(), asyncio.Event()
    monkeypatch.setenv("LAB_KEY", key)

    async def stuck_once(request):
        if "the stuck one" not in request.heard[0].text or killed.is_set():
            return working(request)
        if not request.tool_results:
            return bash(f"setsid sleep {seconds} >/dev/null 2>&1 </dev/null &")
        held.set()
        await killed.wait()
        return bash("touch done", output_tokens=5000)

    options = {"benchmark": tasks(tmp_path), "api_key_env": "LAB_KEY", "max_usd": "1", "sandbox": "bubblewrap"}
    options |= {"concurrency": 2, "context_window": 100_000}
    async with ScriptedProvider(working, key=key) as provider:
        alone = await evenhand.run(recipe(tmp_path, provider, **options, out=tmp_path / "alone"))
    async with cluster(tmp_path) as dask, ScriptedProvider(stuck_once, key=key) as provider:
        await spend_a_cap_on_both(tmp_path, dask)
        running = asyncio.create_task(evenhand.run(recipe(tmp_path, provider, **options, cluster=dask.address)))
        await until(lambda: (held.is_set() and sleepers(seconds)) or running.done())
        assert not running.done(), running.result()
        (victim,) = (one for one in dask.workers if set(sleepers(seconds)) & {p.pid for p in one.started()})
        (survivor,) = (one for one in dask.workers if one is not victim)
        received = [file for file in (victim.folder / "local").rglob("*") if file.is_file()]
        assert sum(file.name == "instruction.md" for file in received) == 4
        assert not any(key.encode() in file.read_bytes() for file in received if file.suffix != ".dirlock")
        assert key not in str(victim.started()[0].environ())
        orphans = victim.kill()
        await until(lambda: not alive(orphans))
        killed.set()
        run = await running
        assert (survivor.started(), sleepers(seconds)) == ([], [])
        assert [path for worker in dask.workers for path in worker.folder.rglob("evenhand-*")] == []

    assert (run.result.score, verdicts(run)) == (alone.result.score, verdicts(alone))
    assert outcomes(run.result) == {"passed": 3, "failed": 1}
    assert run.result.key == alone.result.key
    assert run.result.budget.spent_usd == provider.bill < Decimal(1)
    assert run.result.budget.unsettled_usd == 0
    lost, again = run.tries("stuck#0")
    assert (lost.outcome, lost.cause, lost.worker) == ("infrastructure", "WorkerLostError", victim.address)
    assert (again.outcome, again.worker) == ("passed", survivor.address)
    assert [unit.id for unit in run.units() if unit.redrawn or unit.tries > 1] == ["stuck#0"]
    assert [call.sent.try_number for call in run.calls("stuck#0")] == [0, 0, 1]
    assert (run.folder / "snapshots" / again.snapshot.archives[0]).is_file()
    assert f'cluster = "{dask.address}"' in (run.folder / "recipe.toml").read_text()
    regraded = await evenhand.regrade(run.folder, out=tmp_path / "regraded")
    assert verdicts(regraded) == verdicts(alone)


@pytest.fixture
def another_bwrap():
    """Outside the tests' own folder, since root runs it as nobody."""
    with tempfile.TemporaryDirectory() as folder:
        shim = Path(folder, "bwrap")
        real = shutil.which("bwrap")
        shim.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo bubblewrap 99 || exec {real} "$@"\n')
        for path in (shim, shim.parent):
            path.chmod(0o755)
        yield folder


@full_size
async def test_an_unfit_worker_is_refused_and_a_run_outlives_its_scheduler(
    tmp_path, monkeypatch, caplog, another_bwrap
):
    await require_sandbox("bubblewrap")
    held, killed = asyncio.Event(), asyncio.Event()

    async def slow_on_the_second(request):
        if asked(request) == 1 and not killed.is_set():
            held.set()
            await killed.wait()
        return right(request)

    async with cluster(tmp_path, workers=0) as dask, ScriptedProvider(slow_on_the_second) as provider:
        odd = await dask.add_worker(env={"PATH": f"{another_bwrap}:{os.environ['PATH']}"})
        boxed = recipe(tmp_path, provider, cluster=dask.address, agent="command:true", sandbox="bubblewrap")
        with pytest.raises(evenhand.InputError, match=f"{odd.address} was refused: .* of bubblewrap is 99 there"):
            await evenhand.run(boxed)
        assert (provider.requests, (tmp_path / "run").exists()) == ([], False)

        certificates.write(tmp_path / "other.pem")
        with monkeypatch.context() as stranger:
            stranger.setenv(certificates.VARIABLE, str(tmp_path / "other.pem"))
            with pytest.raises(evenhand.InputError, match="Cannot connect to the Dask scheduler"):
                await evenhand.run(boxed)

        older = {"old/evenhand-0.0.1.dist-info/METADATA": "Name: evenhand\nVersion: 0.0.1\n"}
        old = await dask.add_worker(env={"PYTHONPATH": "old"}, files=older)
        # With no certificate of Evenhand's, those of Dask's own configuration are used.
        own = {f"distributed.comm.tls.{name}": str(dask.certificate) for name in ("ca-file", "client.cert")}
        with monkeypatch.context() as without, pytest.importorskip("dask").config.set(own):
            without.delenv(certificates.VARIABLE)
            running = asyncio.create_task(evenhand.run(recipe(tmp_path, provider, cluster=dask.address, concurrency=1)))
            await until(lambda: held.is_set() or running.done())
        monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
        started = odd.started()
        dask.scheduler.kill()
        await until(lambda: not alive(started))
        killed.set()
        run = await running
        assert (run.result.score, run.result.stop_cause) == (None, "ClusterError")
        assert f"The Dask scheduler at {dask.address} was lost" in run.result.stop_reason
        assert any(f"{old.address} was refused: Evenhand is 0.0.1 there" in note for note in run.result.notes)
        assert [record for record in caplog.records if record.exc_info] == []
        resumed = await evenhand.resume(run.folder, cluster="none")
    assert outcomes(resumed.result) == {"passed": 4}
    assert [asked(request) for request in provider.requests] == [0, 1, 2, 3]
    assert resumed.result.budget.spent_usd == provider.bill
