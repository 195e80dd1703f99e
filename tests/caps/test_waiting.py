"""Outages, rate limits, interruptions and suspensions change when a run ends, and not its score."""

import asyncio
import os
import signal
import time
from contextlib import suppress
from decimal import Decimal

import psutil
import pytest

import evenhand
from evenhand import Cause
from evenhand.providers.scripted import Reply, ScriptedProvider, ToolCall
from evenhand.runner import session
from tests.rig import rigged
from tests.runs import asked, finish, flags, outcomes, recipe, result_in, right, start, until
from tests.runs import evenhand as command
from tests.sandboxes import require_sandbox
from tests.sizes import full_size, sized

# Asks once, or so many times, and gives each call that many seconds.
IMPATIENT = """command:python3 - <<'END'
import json, os, urllib.request
said = [{{"role": "user", "content": open(os.environ["EVENHAND_INSTRUCTION_FILE"]).read()}}]
body = json.dumps({{"model": "m", "messages": said}}).encode()
headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
for _ in range({tries}):
    try:
        print(json.load(urllib.request.urlopen(request, timeout={seconds}))["choices"][0]["message"]["content"])
        break
    except TimeoutError:
        pass
else:
    {then}
END"""


def impatient(seconds, tries=1, then="exit(1)"):
    return {"agent": IMPATIENT.format(seconds=seconds, tries=tries, then=then), "sandbox": "bubblewrap"}


def failing(first, seconds, **fault):
    """From the request of that number on, for so long."""
    ends = []

    def script(request):
        if request.number >= first and not ends:
            ends.append(time.monotonic() + seconds)
        return Reply(**fault) if ends and time.monotonic() < ends[0] else right(request)

    return script


@pytest.mark.parametrize("status", sized([502, 429], [500, 502, 503, 429]))
async def test_an_outage_is_waited_out_with_few_calls_no_retry_and_no_hold(tmp_path, status):
    told = []
    async with ScriptedProvider(failing(40, 2.5, status=status)) as provider:
        settings = recipe(tmp_path, provider, 100, max_usd=5, retries=1, concurrency=16)
        run = await evenhand.run(settings, watch=lambda progress: told.append(progress.waiting))
    assert outcomes(run.result) == {"passed": 100} and run.result.score.redrawn == 0
    assert (run.result.budget.unsettled_usd, run.result.budget.spent_usd) == (0, provider.bill)
    assert len(provider.requests) <= 100 + 16 + 6
    assert any(line and f"HTTP {status}" in line and "Waiting for custom/m" in line for line in told)


async def test_an_outage_that_outlasts_the_wait_stops_the_run(tmp_path):
    async with ScriptedProvider(failing(4, 600, status=503)) as provider:
        ended = await command(*flags(tmp_path, provider, 100, max_wait=2))
    assert ended.status == 3 and "--max-wait is 2" in ended.out and "Waiting for custom/m" in ended.err


async def test_with_no_retries_a_call_fails_at_once(tmp_path):
    async with ScriptedProvider(lambda r: Reply(status=429) if asked(r) == 1 else right(r)) as provider:
        run = await evenhand.run(recipe(tmp_path, provider, retries=0))
    assert (outcomes(run.result), len(provider.requests)) == ({"passed": 3, "infrastructure": 1}, 4)


async def test_one_question_that_always_fails_is_no_outage_nor_on_resuming(tmp_path):
    def script(request):
        return Reply(status=500) if asked(request) in (3, 4) else right(request, delay=0.01)

    async with ScriptedProvider(script) as provider:
        run = await evenhand.run(recipe(tmp_path, provider, 100, retries=1))
        assert run.result.provisional.bounds == (0.98, 1) and run.result.stop_cause is None
        before = len(provider.requests)
        assert (await evenhand.resume(run.folder)).result.provisional.bounds == (0.98, 1)
    assert len(provider.requests) == before + 4


@full_size
async def test_a_run_that_is_killed_again_and_again_ends_at_full_speed(tmp_path):
    hang = asyncio.Event()
    hanging = []

    async def script(request):
        if request.number % 40 > 23 and not hang.is_set():
            hanging.append(request)
            await asyncio.sleep(60)
        return right(request, output_tokens=20, delay=0.1 * hang.is_set())

    async with ScriptedProvider(script) as provider:
        words = flags(tmp_path, provider, 150, max_usd="1", concurrency=16)
        for kills in (1, 2):
            process = await start(*words)
            await until(lambda n=kills: len(hanging) == 16 * n)
            process.kill()
            await finish(process)
            words = ["resume", tmp_path / "run"]
        hang.set()
        provider.peak = -32
        result = (await evenhand.resume(tmp_path / "run")).result
    assert outcomes(result) == {"passed": 150} and provider.peak == 32 + 16
    assert result.budget.spent_usd == provider.bill and result.budget.unsettled_usd < Decimal("0.8")


@pytest.mark.parametrize("client", [impatient(2.5), impatient(2.5, tries=5), impatient(2.5, then="print('no idea')")])
async def test_an_agent_that_gives_up_while_the_relay_obeys_a_rate_limit_goes_on_and_pays_once(tmp_path, client):
    await require_sandbox("bubblewrap")
    limited = Reply(status=429, headers={"Retry-After": "4"})
    async with ScriptedProvider(lambda request: right(request) if request.number else limited) as provider:
        run = await evenhand.run(recipe(tmp_path, provider, 1, max_calls_per_unit=1, **client))
    assert outcomes(run.result) == {"passed": 1} and run.result.score.redrawn == 0
    assert len(provider.bills) == 1


async def test_so_does_one_that_gives_up_while_its_call_waits_for_money(tmp_path):
    await require_sandbox("bubblewrap")
    async with ScriptedProvider(lambda request: right(request, output_tokens=3000, delay=1)) as provider:
        run = await evenhand.run(recipe(tmp_path, provider, 4, max_usd="0.2", **impatient(1.6)))
    assert outcomes(run.result) == {"passed": 4} and len(provider.bills) == 4


@pytest.mark.parametrize(("always", "outcome"), [(False, "passed"), (True, "agent_error")])
async def test_one_that_crashes_just_as_a_delayed_reply_arrives_gets_it_again_at_once(tmp_path, always, outcome):
    await require_sandbox("bubblewrap")
    # It has read the reply when its own deadline falls, so the relay sees no caller leave.
    deadline = 0 if always else 2
    late = f"began = time.time(); urllib.request.urlopen(request).read(); assert time.time() - began < {deadline}"
    agent = IMPATIENT.partition("for _ in")[0].format() + f"import time; {late}; print(0)\nEND"
    limited = Reply(status=429, headers={"Retry-After": "2.2"})
    async with ScriptedProvider(lambda request: right(request) if request.number else limited) as provider:
        run = await evenhand.run(recipe(tmp_path, provider, 1, agent=agent, sandbox="bubblewrap", setup_check=False))
    assert (outcomes(run.result), len(run.tries("0#0")), len(provider.bills)) == ({outcome: 1}, 2, 1)


async def test_one_that_would_have_given_up_on_the_provider_alone_has_crashed(tmp_path):
    await require_sandbox("bubblewrap")
    limited = Reply(status=429, headers={"Retry-After": "1"})
    async with ScriptedProvider(lambda request: right(request, delay=4) if request.number else limited) as provider:
        run = await evenhand.run(recipe(tmp_path, provider, 1, setup_check=False, **impatient(0.5)))
    assert list(run.result.causes) == [Cause.AGENT_CRASH]


@pytest.mark.parametrize("whole_tree", sized([True], [False, True]))
async def test_a_suspension_is_off_every_clock(tmp_path, whole_tree):
    await require_sandbox("bubblewrap")

    def script(request):
        if request.tool_results:
            return Reply(request.tool_results[0])
        work = f"for n in 1 2 3 4 5; do sleep 0.2; done; echo {asked(request)}"
        return Reply("", tool_calls=(ToolCall("bash", {"command": work, "timeout": 4}),))

    async with ScriptedProvider(script) as provider:
        process = await start(*flags(tmp_path, provider, 1, agent="reference", sandbox="bubblewrap", timeout=4))
        own = psutil.Process(process.pid)
        await until(lambda: provider.requests and "sleep" in names_under(own))
        stopped = [own, *(own.children(recursive=True) if whole_tree else ())]
        for number, pause in ((signal.SIGSTOP, 5), (signal.SIGCONT, 0)):
            for one in stopped:
                with suppress(ProcessLookupError):
                    os.kill(one.pid, number)
            await asyncio.sleep(pause)
        assert (await finish(process)).status == 0
    assert outcomes(result_in(tmp_path / "run")) == {"passed": 1}


def names_under(process):
    with suppress(psutil.Error):
        return [child.name() for child in process.children(recursive=True)]
    return []


async def test_an_interruption_waits_for_the_calls_in_flight_however_long_they_take(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "GRACE", 0.3)
    stop, told = asyncio.Event(), []

    def script(request):
        if request.number == 4:
            stop.set()
        return right(request, delay=1.5 if request.number else 0)

    async with ScriptedProvider(script) as provider:
        run = await evenhand.run(recipe(tmp_path, provider, 20), stop=stop, watch=lambda p: told.append(p.waiting))
    assert (outcomes(run.result)["passed"], run.result.budget.unsettled_usd) == (5, 0)
    assert "Waiting for 4 calls in flight." in told


@pytest.mark.parametrize("between_sessions", [False, True])
async def test_there_is_no_score_over_two_models_unless_that_is_allowed(tmp_path, between_sessions):
    def script(request):
        return right(request, served="m-1" if request.number < 3 else "m-2", output_tokens=100)

    async with ScriptedProvider(script) as provider:
        cap = "0.0035" if between_sessions else None
        first = await command(*flags(tmp_path, provider, 8, concurrency=1, max_usd=cap))
        resumed = [await command("resume", tmp_path / "run", "--max-usd", 1) for _ in range(2)]
        assert [ended.status for ended in (first, *resumed)] == [3 if between_sessions else 4, 4, 4]
        assert "--allow-model-change" in resumed[1].out and outcomes(result_in(tmp_path / "run"))["passed"] == 3
        allowed = await command("resume", tmp_path / "run", "--allow-model-change")
    assert allowed.status == 0 and "served under several names" in allowed.out


async def test_a_provider_that_asks_for_no_pause_is_not_called_without_one(tmp_path):
    async with ScriptedProvider(failing(0, 0.8, status=429, headers={"Retry-After": "0"})) as provider:
        run = await evenhand.run(recipe(tmp_path, provider, 1, retries=2))
    assert outcomes(run.result) == {"passed": 1} and len(provider.requests) <= 4


@pytest.mark.parametrize("how", ["under a cap", "from the record"])
async def test_calls_made_side_by_side_are_on_the_clock_once(how):
    async with rigged(lambda request: Reply(delay=0.3), cap="1" if how == "under a cap" else None) as rig:
        caller = rig.caller()
        await asyncio.gather(*(caller.chat(str(number)) for number in range(8)))
        if how == "from the record":
            caller = rig.caller()
            assert not list(caller.session.replay.load(rig.calls(), (), ()))
            await asyncio.gather(*(caller.chat(str(number)) for number in range(8)))
        calls = rig.calls()
        assert len(calls) == 8 and 0.3 <= caller.session.clock.used < 3 * max(call.settled.seconds for call in calls)
