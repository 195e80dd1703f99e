"""Partial runs, interruptions and kills, through the real command."""

import asyncio
import os
import pty
import shutil
import signal
from collections import Counter
from decimal import Decimal

import pytest

import evenhand as api
from evenhand import Cause, KeyMismatchError
from evenhand.benchmarks.tables import questions
from evenhand.cli.progress import on_signals
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.store.folder import reading
from tests.runs import asked, evenhand, finish, flags, outcomes, recipe, result_in, right, start, units_in, until


async def test_sixty_right_twenty_wrong_and_twenty_met_by_http_500(tmp_path):
    healthy, run = False, tmp_path / "run"

    def script(request):
        if asked(request) >= 80 and not healthy:
            return Reply(status=500)
        return Reply(text="wrong") if 60 <= asked(request) < 80 else right(request)

    async with ScriptedProvider(script) as provider:
        ended = await evenhand(*flags(tmp_path, provider, 100, retries=1, max_wait=0, concurrency=16))
        result = result_in(run)
        assert (ended.status, result["status"], result["score"]) == (3, "partial", None)
        assert result["provisional"] == {"rate_of_scored": 0.75, "bounds": [0.6, 0.8]}
        assert outcomes(result) == {"passed": 60, "failed": 20, "infrastructure": 20}
        assert "60.0% to 80.0%" in ended.out and "Pass rate" not in ended.out

        healthy, before = True, len(provider.requests)
        ended = await evenhand("resume", run)
    result = result_in(run)
    assert (ended.status, result["status"], result["score"]["pass_rate"]) == (0, "complete", 0.8)
    assert sorted(map(asked, provider.requests[before:])) == list(range(80, 100))
    assert not any(unit["redrawn"] for unit in units_in(run))


class Gate:
    """Answers ten calls, and holds the rest until it is opened."""

    def __init__(self):
        self.open, self.held = asyncio.Event(), 0

    async def __call__(self, request):
        if request.number >= 10:
            self.held += 1
            await self.open.wait()
        return right(request, output_tokens=300)


async def test_kill_9_with_calls_in_flight_then_resume(tmp_path):
    gate, run = Gate(), tmp_path / "run"
    async with ScriptedProvider(gate) as provider:
        process = await start(*flags(tmp_path, provider, 30, max_usd="2"))
        await until(lambda: gate.held == 4)
        process.kill()
        await finish(process)
        gate.open.set()
        assert outcomes(api.show(run).result) == {"passed": 10, "infrastructure": 4, "not_run": 16}
        assert result_in(run)["status"] == "partial"
        assert (await evenhand("resume", run)).status == 0
    assert Counter(Counter(map(asked, provider.requests)).values()) == {1: 26, 2: 4}
    spent, unsettled = (Decimal(result_in(run)["budget"][name]) for name in ("spent_usd", "unsettled_usd"))
    assert spent < provider.bill <= spent + unsettled <= 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_ctrl_c_lets_calls_in_flight_settle(tmp_path, number):
    gate, run = Gate(), tmp_path / "run"
    async with ScriptedProvider(gate) as provider:
        process = await start(*flags(tmp_path, provider, 30, max_usd="2"))
        await until(lambda: gate.held == 4)
        process.send_signal(number)
        await process.stderr.readuntil(b"Stopping")
        gate.open.set()
        ended = await finish(process)
    result = result_in(run)
    assert (ended.status, outcomes(result)) == (3, {"passed": 14, "not_run": 16})
    assert (Decimal(result["budget"]["spent_usd"]), result["budget"]["unsettled_usd"]) == (provider.bill, "0")
    assert f"evenhand resume {run}" in ended.out


async def test_closing_the_terminal_lets_calls_in_flight_settle(tmp_path):
    gate, (ours, theirs) = Gate(), pty.openpty()
    async with ScriptedProvider(gate) as provider:
        process = await start(*flags(tmp_path, provider, 30, max_usd="2"), stdout=theirs, stderr=theirs)
        os.close(theirs)
        await until(lambda: gate.held == 4)
        os.close(ours)
        # The shell sends one, and the system another when the shell has gone.
        for _ in range(2):
            process.send_signal(signal.SIGHUP)
            await asyncio.sleep(0.5)
        gate.open.set()
        await process.wait()
    result = result_in(tmp_path / "run")
    assert (result["outcomes"]["infrastructure"], result["budget"]["unsettled_usd"]) == (0, "0")
    assert Decimal(result["budget"]["spent_usd"]) == provider.bill


async def test_two_hang_ups_at_once_are_one():
    heard, earlier = [], signal.signal(signal.SIGHUP, signal.SIG_DFL)
    on_signals(lambda: heard.append(1))
    for number in (signal.SIGHUP, signal.SIGHUP):
        signal.raise_signal(number)
    await until(lambda: heard)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().remove_signal_handler(number)
    signal.signal(signal.SIGHUP, earlier)
    assert heard == [1]


async def test_a_second_ctrl_c_stops_at_once_and_keeps_the_bookings(tmp_path):
    gate = Gate()
    async with ScriptedProvider(gate) as provider:
        process = await start(*flags(tmp_path, provider, 30, max_usd="2"))
        await until(lambda: gate.held == 4)
        process.send_signal(signal.SIGINT)
        await process.stderr.readuntil(b"Stopping")
        process.send_signal(signal.SIGINT)
        ended = await finish(process)
        gate.open.set()
    result = result_in(tmp_path / "run")
    assert (ended.status, outcomes(result)) == (3, {"passed": 10, "infrastructure": 4, "not_run": 16})
    assert Decimal(result["budget"]["unsettled_usd"]) > 0


async def test_two_processes_cannot_write_one_run_but_one_may_read_it(tmp_path):
    gate, run = Gate(), tmp_path / "run"
    async with ScriptedProvider(gate) as provider:
        command = flags(tmp_path, provider, 20)
        process = await start(*command)
        await until(lambda: gate.held == 4)
        second, third, reader = await asyncio.gather(evenhand("resume", run), evenhand(*command), evenhand("show", run))
        gate.open.set()
        assert (await finish(process)).status == 0
    assert (second.status, third.status, len(provider.requests)) == (2, 2, 20)
    assert "Another process" in second.err
    assert "10 passed" in reader.out


async def partial(tmp_path, provider, **more):
    run = await api.run(recipe(tmp_path, provider, retries=0, **more))
    assert run.result.status == "partial"
    return run.folder


def third_call_fails(request):
    return right(request, status=500 if request.number == 2 else 200)


@pytest.mark.parametrize(
    ("file", "old", "new", "field"),
    [
        (
            "questions.csv",
            "Say 3 ,3",
            "Say 3 ,4",
            r"What is expected has changed in 1 problem, such as '3'.\n.* --regrade",
        ),
        (
            "questions.csv",
            "Say 3 ,3",
            "Say 3 now,3",
            r"What the agent is given has changed in 1 problem.*\n.*evenhand run",
        ),
        ("system.txt", "brief", "long", "The system prompt's text changed"),
        ("run/recipe.toml", "temperature = 0.5", "temperature = 0.7", "--temperature was 0.5, and is now 0.7"),
        ("run/recipe.toml", 'model = "m"', 'model = "other"', "Model was custom/m, and is now custom/other.\nPut"),
        ("run/recipe.toml", "k = 2", "k = 3", "-k was 2, and is now 3"),
    ],
)
async def test_resume_refuses_a_changed_key(tmp_path, file, old, new, field):
    (tmp_path / "system.txt").write_text("Be brief.")
    async with ScriptedProvider(third_call_fails) as provider:
        run = await partial(tmp_path, provider, system_prompt=tmp_path / "system.txt", temperature=0.5, k=2)
        before = result_in(run)
        (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
        with pytest.raises(KeyMismatchError, match=f"\n  {field}") as refusal:
            await api.resume(run)
    assert (refusal.value.exit_status, len(provider.requests), result_in(run)) == (4, 8, before)


async def test_with_regrade_a_corrected_answer_is_taken_and_no_reply_is_paid_for_twice(tmp_path):
    async with ScriptedProvider(third_call_fails) as provider:
        run = await partial(tmp_path, provider, concurrency=1)
        (tmp_path / "questions.csv").write_text(
            (tmp_path / "questions.csv").read_text().replace("Say 3 ,3", "Say 3 ,4")
        )
        result = (await api.resume(run, regrade=True)).result
    assert (outcomes(result), len(provider.requests)) == ({"passed": 3, "failed": 1}, 5)
    assert any(note.startswith("3 stored answers graded again, because what is expected") for note in result.notes)


async def test_a_new_version_of_evenhands_own_grader_is_taken_without_asking(tmp_path, monkeypatch):
    async with ScriptedProvider(third_call_fails) as provider:
        run = await partial(tmp_path, provider)
        monkeypatch.setattr("evenhand.graders.answers.VERSION", 98)
        result = (await api.resume(run)).result
    assert (result.score.pass_rate, result.key.grader) == (1, "default/99")
    assert any("graded again, because the grader has changed" in note for note in result.notes)


async def test_resume_refuses_a_server_that_now_serves_another_model(tmp_path):
    def script(request):
        return third_call_fails(request) if request.number < 4 else right(request, served="m-2027")

    async with ScriptedProvider(script) as provider:
        run = await partial(tmp_path, provider)
        ended = await evenhand("resume", run)
    assert (ended.status, result_in(run)["score"], result_in(run)["stop_cause"]) == (4, None, Cause.MODEL_CHANGED)


async def test_a_folder_that_has_moved_opens_and_resumes(tmp_path):
    async with ScriptedProvider(third_call_fails) as provider:
        moved = shutil.move(await partial(tmp_path, provider), tmp_path / "some where?#")
        assert (await evenhand("resume", moved, cwd="/")).status == 0
        assert (await api.resume(moved)).result.score.pass_rate == 1
    assert len(provider.requests) == 5


@pytest.mark.parametrize(("grader", "stored"), [("regex", [True]), ("numeric", [False])])
async def test_an_answer_is_stored_before_any_grading_that_can_take_time(tmp_path, monkeypatch, grader, stored):
    def spy(*args, **options):
        with reading(tmp_path / "run") as evidence:
            seen.extend(tried.gradable for tried in evidence.tries("0#0"))
        return grade(*args, **options)

    seen, grade = [], questions.grade_reply
    monkeypatch.setattr(questions, "grade_reply", spy)
    async with ScriptedProvider(right) as provider:
        result = (await api.run(recipe(tmp_path, provider, 1, grader=grader))).result
    assert (seen, result.score.pass_rate) == (stored, 1)


async def test_where_grading_alone_failed_the_same_snapshot_is_graded_again(tmp_path, monkeypatch):
    async with ScriptedProvider(right) as provider:
        monkeypatch.setenv("BREAK_GRADING", "1")
        run = await partial(tmp_path, provider, benchmark="tests.runner.stand_ins:Breakable")
        monkeypatch.delenv("BREAK_GRADING")
        score = (await api.resume(run)).result.score
    assert (score.pass_rate, score.redrawn) == (1, 0)
    assert sum(request.model == "m" for request in provider.requests) == 6
