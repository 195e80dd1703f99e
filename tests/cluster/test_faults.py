"""The coordinator's side, against workers in the test's own process that fail at a chosen moment."""

import asyncio
import errno
import os
import pickle
import re
import shutil
import ssl
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp
import distributed
import pytest

import evenhand
from evenhand.cli.show import show
from evenhand.cluster import certificates, plugin, pool, process, remote, transport
from evenhand.cluster.remote import RemoteConnection
from evenhand.cluster.scheduler import connected
from evenhand.cluster.workers import Worker
from evenhand.providers.registry import Registry
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.records.provider import Provider
from evenhand.runner import unit as unit_module
from evenhand.runner.connection import LocalConnection
from evenhand.store.snapshots import Snapshots
from tests.agents.installed import agent_toml
from tests.faults.test_dead_docker import front, script  # noqa: F401
from tests.real_parts import public_data
from tests.runs import outcomes, recipe, right, table, until
from tests.tasks.making import CLOSED, task

ADDRESS = None
"""The fixture `workers` sets it."""


class Dask:
    """A real scheduler and real workers in the test's own process, where the run's processes are tasks."""

    def __init__(self, stack, folder):
        self._stack, self._folder, self.workers, self.configs, self._leaving = stack, folder, [], [], []
        certificates.write(path := folder / "dask.pem")
        roles = {f"tls_{role}_cert": str(path) for role in ("scheduler", "worker", "client")}
        security = distributed.Security(require_encryption=True, tls_ca_file=str(path), **roles)
        self.certificate = path
        self._options = {"security": security, "host": "127.0.0.1", "protocol": "tls", "dashboard": False}
        self._options |= {"dashboard_address": "127.0.0.1:0", "local_directory": str(folder)}

    async def start(self):
        self.scheduler = await self._stack.enter_async_context(distributed.Scheduler(port=0, **self._options))
        self.address = self.scheduler.address
        await self.add_worker()

    async def add_worker(self):
        worker = distributed.Worker(self.address, nthreads=1, memory_limit=0, **self._options)
        self.workers.append(await self._stack.enter_async_context(worker))

    @asynccontextmanager
    async def started(self, config, root):
        leaving, port = asyncio.Event(), asyncio.get_running_loop().create_future()
        self.configs.append(config)
        self._leaving.append(leaving)
        working = asyncio.create_task(process.work(config, Path(root), port.set_result, leaving))
        try:
            yield await port, working
        finally:
            leaving.set()
            await working

    def die(self):
        self._leaving[-1].set()


@pytest.fixture
async def workers(monkeypatch, tmp_path_factory):
    monkeypatch.setattr("evenhand.cluster.workers._POLL_SECONDS", 0.02)
    monkeypatch.setattr(sys, "path", list(sys.path))
    async with AsyncExitStack() as stack:
        made = Dask(stack, tmp_path_factory.mktemp("dask"))
        monkeypatch.setenv(certificates.VARIABLE, str(made.certificate))
        monkeypatch.setattr(plugin, "started", made.started)
        await made.start()
        monkeypatch.setitem(globals(), "ADDRESS", made.address)
        yield made
        assert [name for worker in made.workers for name in worker.plugins if name.startswith("evenhand")] == []


async def run(folder, script=right, rows=1, stop=None, **more):
    async with ScriptedProvider(script) as provider:
        done = await evenhand.run(recipe(folder, provider, rows=rows, cluster=ADDRESS, **more), stop=stop)
    return done, provider


def endings(done, unit="0#0"):
    return [(tried.outcome, tried.cause) for tried in done.tries(unit)]


async def test_a_lost_workers_token_is_dead_while_its_last_call_still_settles(tmp_path, workers, monkeypatch):
    issued, statuses, issue = [], [], LocalConnection.issue
    monkeypatch.setattr(LocalConnection, "issue", lambda *args: issued.append((args[1], issue(*args))))

    async def dying(request):
        if request.number == 0:
            (unit_session, endpoint), body = issued[0], {"model": "m", "messages": []}
            workers.die()
            await until(lambda: unit_session.ended_roles)
            async with aiohttp.ClientSession(headers={"x-api-key": endpoint.token}) as session:
                statuses.append((await session.post(f"{endpoint.url}/v1/chat/completions", json=body)).status)
        return right(request)

    done, provider = await run(tmp_path, dying, max_usd="1")
    assert (statuses, endings(done)) == ([401], [("infrastructure", "WorkerLostError"), ("passed", None)])
    assert (done.result.budget.spent_usd, done.result.budget.unsettled_usd) == (provider.bill, 0)


async def test_a_loss_during_grading_does_not_pay_for_the_agent_again(tmp_path, workers, monkeypatch):
    grade = unit_module._grade

    async def dying(context, tried, earlier):
        if tried.number == 0:
            workers.die()
        return await grade(context, tried, earlier)

    monkeypatch.setattr(unit_module, "_grade", dying)
    done, provider = await run(tmp_path, agent="command:echo 0 >answer.txt", sandbox="local")
    assert endings(done) == [("infrastructure", "WorkerLostError"), ("passed", None)]
    assert len({tried.snapshot for tried in done.tries("0#0")}) == 1
    done, provider = await run(tmp_path, out=tmp_path / "direct")
    assert (len(provider.requests), [unit.redrawn for unit in done.units()]) == (1, [False])


async def test_a_worker_whose_disk_fills_is_let_go_and_one_that_joins_takes_over(
    tmp_path, workers, monkeypatch, caplog
):
    keep = Snapshots.keep

    def full_on_the_first(self, tar):
        if len(workers.configs) > 1:
            return keep(self, tar)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async def join_then():
        await until(lambda: "was refused" in caplog.text)
        await workers.add_worker()

    monkeypatch.setattr(Snapshots, "keep", full_on_the_first)
    (done, _), _ = await asyncio.gather(run(tmp_path, agent="command:echo 0 >answer.txt", sandbox="local"), join_then())
    one, two = (worker.address for worker in workers.workers)
    went = [(tried.outcome, tried.worker) for tried in done.tries("0#0")]
    assert went == [("infrastructure", one), ("passed", two)]
    assert re.search(f"{one} was refused: .*No space left", caplog.text)


async def test_a_worker_is_not_blamed_for_the_coordinators_full_disk(tmp_path, workers, monkeypatch, caplog):
    def full(*args):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "trajectories")

    monkeypatch.setattr(LocalConnection, "save_trajectory", full)
    done, _ = await run(tmp_path, agent="command:echo 0 >answer.txt", sandbox="local")
    assert "trajectories: No space left" in done.result.stop_reason
    assert "was refused" not in caplog.text


async def test_a_worker_whose_docker_engine_dies_is_let_go(tmp_path, workers, monkeypatch, front):  # noqa: F811
    monkeypatch.setattr(pool, "NO_WORKER", 0)
    task(tmp_path / "task", CLOSED)
    front.fatal = b"# work"
    options = {"benchmark": str(tmp_path / "task"), "sandbox": "docker", "cluster": ADDRESS}
    async with ScriptedProvider(script) as provider:
        done = await evenhand.run(recipe(tmp_path, provider, **options))
        assert (endings(done, "task#0"), done.result.stop_cause) == (
            [("infrastructure", "SandboxError")],
            "ClusterError",
        )
        assert (
            f"{workers.workers[0].address} was refused: The Docker engine has stopped answering"
            in done.result.stop_reason
        )
        await front.start()
        assert outcomes((await evenhand.resume(done.folder)).result) == {"passed": 1}


async def test_shards_run_on_a_cluster_and_each_try_shows_its_worker(tmp_path, workers, capsys):
    shards = [(await run(tmp_path, rows=5, shard=f"{n}/2", max_usd="1", out=tmp_path / str(n)))[0] for n in (1, 2)]
    merged = evenhand.merge(shards, tmp_path / "merged")
    assert [shard.result.planned for shard in shards] == [3, 2]
    assert (outcomes(merged.result), merged.result.budget.max_usd) == ({"passed": 5}, 1)
    show(str(merged.folder), unit="0#0")
    assert f"Try 1, on {workers.workers[0].address}: passed" in capsys.readouterr().out


async def test_a_snapshot_that_is_gone_at_a_resume_costs_a_new_try(tmp_path, workers, monkeypatch):
    async def failing(context, tried, earlier):
        raise RuntimeError("A bug.")

    with monkeypatch.context() as broken:
        broken.setattr(unit_module, "_grade", failing)
        done, _ = await run(tmp_path, agent="command:echo 0 >answer.txt", sandbox="local")
    assert done.result.stop_reason == f"The worker {workers.workers[0].address} failed on 0#0: RuntimeError: A bug."
    shutil.rmtree(done.folder / "snapshots")
    causes = [cause for _, cause in endings(await evenhand.resume(done.folder))]
    assert causes == ["WorkerLostError", "DamagedRunError", None]


async def test_a_unit_that_kills_its_workers_is_given_up(tmp_path, workers):
    def deadly(request):
        if "Say 0" in request.prompt:
            workers.die()
            return Reply(status=500)
        return right(request)

    done, _ = await run(tmp_path, deadly, rows=2, concurrency=1, retries=0)
    assert endings(done) == [("infrastructure", "WorkerLostError")] * pool.MOST_LOSSES
    assert outcomes(done.result) == {"infrastructure": 1, "passed": 1}


async def test_a_process_that_hangs_in_a_sound_worker_is_lost_and_a_slow_one_is_not(tmp_path, workers, monkeypatch):
    monkeypatch.setattr("evenhand.cluster.workers.SILENT_SECONDS", 1)
    monkeypatch.setattr(process, "BEAT_SECONDS", 2)
    save_try, at_once, hung = RemoteConnection.save_try, process.RunProcess.prepare, []

    async def prepare(self, arm):
        process.BEAT_SECONDS = 0.02
        await asyncio.sleep(0 if hung else 2)
        return await at_once(self, arm)

    async def hanging(self, *args):
        if hung:
            return await save_try(self, *args)
        await asyncio.sleep(1.5)
        hung.append("after a wait")
        process.BEAT_SECONDS = 60
        await asyncio.sleep(0.2)
        process.BEAT_SECONDS = 0.02
        return await asyncio.Future()

    monkeypatch.setattr(RemoteConnection, "save_try", hanging)
    monkeypatch.setattr(process.RunProcess, "prepare", prepare)
    done, _ = await run(tmp_path)
    assert (hung, endings(done)) == (["after a wait"], [("infrastructure", "WorkerLostError"), ("passed", None)])
    assert "silent for 1 s" in done.tries("0#0")[0].detail


async def test_a_lost_worker_takes_no_other_workers_result_with_it(workers, monkeypatch):
    fetch, asked = distributed.Client._gather_remote, asyncio.Event()

    async def slowly(*args):
        asked.set()
        await asyncio.sleep(0.5)
        return await fetch(*args)

    async def add(number, dask_worker):
        return number + 1

    monkeypatch.setattr(distributed.Client, "_gather_remote", slowly)
    async with connected(ADDRESS) as client:
        lost, sound = (Worker(client, workers.workers[0].address, 1) for _ in range(2))
        first, second = (asyncio.create_task(one.unless_lost(one._submit(("t",), add, 1))) for one in (lost, sound))
        await asked.wait()
        await asyncio.sleep(0.2)
        lost.lose("it was killed")
        with pytest.raises(transport.ConnectionLostError):
            await first
        assert await second == 2


async def test_a_worker_that_dask_gives_up_is_lost_and_with_none_left_the_run_stops(tmp_path, workers, monkeypatch):
    monkeypatch.setattr(pool, "NO_WORKER", 0)

    async def freezing(self, *args):
        """As the scheduler does when a worker's heartbeats stop."""
        await workers.scheduler.remove_worker(workers.workers[0].address, stimulus_id="silent", close=False)
        await asyncio.Future()

    monkeypatch.setattr(RemoteConnection, "save_try", freezing)
    done, _ = await run(tmp_path, rows=2, concurrency=1)
    assert endings(done) == [("infrastructure", "WorkerLostError")]
    assert outcomes(done.result) == {"infrastructure": 1, "not_run": 1}
    assert done.result.stop_reason.startswith(f"The cluster at {ADDRESS} has no worker that can take units.")


async def test_a_unit_is_a_dask_task_and_one_that_runs_again_spends_and_counts_nothing(tmp_path, workers):
    seen = []

    async def rerunning(request):
        (config,), (worker,) = workers.configs, workers.workers
        seen.append([key[:2] for key in workers.scheduler.tasks if key[0] == "unit"])
        async with distributed.Client(workers.address, security=worker.security, asynchronous=True) as client:
            seen.append(await client.submit(plugin.task, plugin.call, config.plugin, "attempt", 0))
        return right(request)

    done, provider = await run(tmp_path, rerunning)
    assert (seen, len(provider.requests), endings(done)) == ([[("unit", "0#0")], None], 1, [("passed", None)])
    assert workers.scheduler.task_prefixes["unit"].all_durations["compute"] > 0


async def test_the_clusters_own_certificate_does_not_open_the_coordinator(tmp_path, workers, monkeypatch):
    monkeypatch.setattr(transport, "_CONNECT_SECONDS", 0.5)
    heard = []

    async def knocking(request):
        (config,) = workers.configs
        for certificate in (workers.certificate.read_text(), config.certificate):
            async with transport.RpcClient(config.coordinator, certificate) as peer:
                heard.extend(await asyncio.gather(peer.call("arm", 0, "settings"), return_exceptions=True))
        bare = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        bare.check_hostname, bare.verify_mode = False, ssl.CERT_NONE
        with pytest.raises(OSError):
            await distributed.comm.connect(config.coordinator, timeout=0.5, ssl_context=bare)
        return right(request)

    done, _ = await run(tmp_path, knocking)
    assert [type(one).__name__ for one in heard] == ["ConnectionLostError", "ArmSettings"]
    assert endings(done) == [("passed", None)]


async def test_a_cancelled_run_keeps_its_snapshot_and_is_resumed_on_the_cluster(tmp_path, workers, monkeypatch):
    monkeypatch.setattr(remote, "CHUNK", 512)
    agent = f"command:echo 0 >answer.txt; test -e {tmp_path}/begun && exit; touch {tmp_path}/begun; sleep 60"
    options = {"benchmark": str(table(tmp_path, 1)), "out": tmp_path / "run"}
    running = asyncio.create_task(
        evenhand.run(evenhand.Recipe(**options, agent=agent, sandbox="local", cluster=ADDRESS))
    )
    await until(lambda: (tmp_path / "begun").exists() or running.done())
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    done = await evenhand.resume(tmp_path / "run")
    assert endings(done) == [("infrastructure", "Interrupted"), ("passed", None)]
    assert [(len(tried.snapshot.archives), tried.worker) for tried in done.tries("0#0")] == [
        (1, workers.workers[0].address)
    ] * 2


async def test_a_built_in_benchmarks_data_travels(tmp_path, workers):
    options = {"data": public_data("gsm8k").parent, "limit": 2, "model": "scripted/perfect", "out": tmp_path / "run"}
    done = await evenhand.run(evenhand.Recipe(benchmark="gsm8k", cluster=ADDRESS, **options))
    assert outcomes(done.result) == {"passed": 2}


async def test_a_worker_that_runs_no_tasks_is_refused_and_not_waited_for(tmp_path, workers, monkeypatch):
    monkeypatch.setattr("evenhand.cluster.workers._START_SECONDS", 0.5)
    workers.workers[0].status = distributed.Status.paused
    with pytest.raises(evenhand.InputError, match="may be busy"):
        await asyncio.wait_for(run(tmp_path), 20)


async def test_a_worker_is_sent_neither_the_api_key_nor_the_secret_of_a_header(tmp_path, workers, monkeypatch):
    secrets, received, ask = {"LAB_KEY": "the-api-key", "GATE": "the-gates-secret"}, [], remote.Coordinator.ask
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)

    async def asking(*args):
        received.append(pickle.dumps(answer := await ask(*args)))
        return answer

    monkeypatch.setattr(remote.Coordinator, "ask", asking)
    async with ScriptedProvider(right, key=secrets["LAB_KEY"]) as provider:
        with Registry.open() as registry:
            registry.add(Provider(name="lab", urls={"chat": provider.url}, key_env="LAB_KEY", headers={"X": "{GATE}"}))
        made = recipe(tmp_path, provider, rows=1, cluster=ADDRESS)
        done = await evenhand.run(made.model_copy(update={"model": "lab/m", "base_url": None}))
    assert done.result.score.pass_rate == 1 and b"LAB_KEY" in b"".join(received)
    assert [value for value in secrets.values() if value.encode() in b"".join(received)] == []


@pytest.mark.parametrize("variable", ["LAB_KEY", "ANTHROPIC_API_KEY"], ids=["in use", "of another provider"])
async def test_a_file_or_a_variable_that_holds_an_api_key_never_leaves(tmp_path, workers, monkeypatch, variable):
    monkeypatch.setenv("LAB_KEY", "stand-in")
    for name in (variable, "COPY"):
        monkeypatch.setenv(name, key := "sk-" + "0123456789" * 2)
    (prompt := tmp_path / "system.txt").write_text(f"Use {key}.")
    with pytest.raises(evenhand.InputError, match=f"{prompt} holds a provider's API key") as refusal:
        await run(tmp_path, api_key_env="LAB_KEY", system_prompt=prompt)
    with pytest.raises(evenhand.InputError, match="--allow-env COPY: that variable holds a provider's API key"):
        await run(tmp_path, api_key_env="LAB_KEY", agent="command:true", sandbox="local", allow_env=["COPY"])
    assert (key in str(refusal.value), (tmp_path / "run").exists()) == (False, False)


async def test_the_clusters_certificate_reaches_no_agent(tmp_path, workers):
    files = dict.fromkeys(("cluster.pem", "old.pem"), certificates.usual_path().read_text())
    options = {"agent": agent_toml(tmp_path / "mine", files, command=["ls", "{{folder}}"]), "sandbox": "local"}
    with pytest.raises(evenhand.InputError, match=r"old\.pem holds the cluster's certificate"):
        await run(tmp_path, **options)
    (tmp_path / "mine" / "old.pem").rename(tmp_path / "mine" / "notes")
    (tmp_path / "mine" / "notes").write_text("None.")
    (tried,) = (await run(tmp_path, **options))[0].tries("0#0")
    assert ("notes" in tried.snapshot.answer, "cluster.pem" in tried.snapshot.answer) == (True, False)
