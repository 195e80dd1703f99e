"""Experiments that stop early, run as a user does against a scripted provider."""

import asyncio
import json
import re
import signal
from collections import Counter
from decimal import Decimal

import pytest

import evenhand as api
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.records.base import digest
from tests.runs import asked, evenhand, finish, start, table, units_in, until
from tests.sizes import full_size
from tests.web.serving import held

ROWS = 100
ORDER = sorted(range(ROWS), key=lambda n: digest(["0", 0, str(n)]))
"""The seeded order, worked out apart from the product's."""
RIGHT_AT = {
    "strong": lambda n: n % 10 > 0,
    "twin": lambda n: n % 10 != 1,
    "weak": lambda n: n % 5 == 1,
    "broad": lambda n: n < 40,
    "narrow": lambda n: n >= 40,
    "most": lambda n: n < 80,
    "rest": lambda n: n >= 80,
}


def answer(request):
    n = asked(request)
    return Reply(str(n if RIGHT_AT[request.model](n) else -1))


def command(folder, provider, *models, more=(), benchmark=None):
    arms = [part for model in models for part in ("--model", model, "--price", "2,10")]
    # Two models on one local server would take turns, so the weak one gets another name for it.
    urls = [provider.url.replace("127.0.0.1", "localhost") if model == "weak" else provider.url for model in models]
    rest = [*(f"--base-url={url}" for url in urls), "--concurrency", 4, "--out", folder / "out", *more]
    return ["run", benchmark or table(folder, ROWS), *arms, *([] if "-k" in more else ["-k", 1]), *rest]


async def stopped(folder, provider, *models, more=(), status=0, **options):
    ended = await evenhand(*command(folder, provider, *models, more=["--stop-early", "--json", *more], **options))
    assert ended.status == status, ended.err
    return json.loads(ended.out)["comparison"]


def problems_run(folder, arm):
    return {int(unit["problem"]) for unit in units_in(folder / "out" / arm) if unit["outcome"] != "not_run"}


async def test_it_stops_at_a_verdict_reports_a_sample_and_can_be_finished(tmp_path):
    async with ScriptedProvider(answer) as provider:
        found = await stopped(tmp_path, provider, "strong", "weak", more=["-k", 2])
        size, calls = found["stopping"]["problems"][0], len(provider.requests)
        assert (found["stopped_early"], found["verdict"], found["provisional"]) == (True, "a_better", False)
        assert size <= 30
        assert set(ORDER[:size]) <= problems_run(tmp_path, "weak") <= set(ORDER[: size + 5])
        assert found["stopping"]["units_saved"] == 400 - calls
        assert Decimal(found["stopping"]["saved_usd"]) == pytest.approx(
            provider.bill * (400 - calls) / calls, rel=Decimal("0.05")
        )
        rates = [sum(map(RIGHT_AT[model], ORDER[:size])) / size for model in ("strong", "weak")]
        assert [side["pass_rate"] for side in found["sides"]] == pytest.approx(rates)
        assert found["interval"][0] < found["difference"] < rates[0] - rates[1]

        only = {f"{n}#{attempt}" for n in ORDER[:size] for attempt in range(2)}
        plain = api.compare([tmp_path / "out/strong", tmp_path / "out/weak"], only=only)
        assert found["p_value"] > 10 * plain.p_value
        assert found["interval"][0] < plain.interval[0]
        assert "That experiment's own comparison has the verdict" in plain.cautions[0]
        assert json.loads(api.compare(tmp_path / "out").model_dump_json()) == found

        shown, arm = await evenhand("show", tmp_path / "out"), await evenhand("show", tmp_path / "out/weak")
        said = " ".join(shown.out.split())
        assert shown.status == 0
        assert f"On a sample of {size} of the 100 problems" in said
        assert f"That saved {400 - calls} of 400 units" in said
        assert api.show(tmp_path / "out/weak").result.score is None
        assert f"{rates[1]:.1%} of attempts at {size} of the 100 problems: a sample" in " ".join(arm.out.split())

        assert (await evenhand("resume", tmp_path / "out", "--stop-early")).status == 0
        assert len(provider.requests) == calls
        finished = json.loads((await evenhand("resume", tmp_path / "out", "--json")).out)
    assert len(provider.requests) == 400
    assert (finished["status"], finished["comparison"]["stopped_early"]) == ("complete", False)
    assert finished["comparison"]["difference"] == pytest.approx(0.7)
    assert f"would have ended after about {size}% of its units" in " ".join(finished["comparison"]["notes"])


async def test_it_gives_up_on_equal_arms_and_says_what_is_ruled_out(tmp_path):
    async with ScriptedProvider(answer) as provider:
        found = await stopped(tmp_path, provider, "strong", "twin")
    assert (found["stopped_early"], found["verdict"]) == (True, "cannot_tell")
    assert f"a lead of more than {100 * found['interval'][1]:.1f} points for A" in found["stopping"]["summary"]
    assert len(provider.requests) < 180


async def test_an_arm_that_is_behind_is_dropped_and_the_rest_go_on(tmp_path):
    async with ScriptedProvider(answer) as provider:
        found = await stopped(tmp_path, provider, "strong", "weak", "twin")
    calls = Counter(request.model for request in provider.requests)
    assert calls["weak"] <= 25 < 40 <= min(calls["strong"], calls["twin"])
    assert [place["side"] for place in found["ranking"] if place["rank"] == 1] in (["A", "C"], ["C", "A"])
    assert [side["units"] for side in found["sides"]] == found["stopping"]["problems"]
    assert (await evenhand("export", tmp_path / "out", "--out", tmp_path / "report.html")).status == 0
    assert "Stopped early" in (tmp_path / "report.html").read_text()
    # What a dropped arm did not run is no part of its gap.
    assert "unscored" not in [part.reason for part in api.explain(tmp_path / "out").gap.parts]


@pytest.mark.parametrize(
    ("arms", "status", "gate"), [(("strong", "twin"), 0, "passed"), (("weak", "strong"), 5, "worse")]
)
async def test_it_stops_when_the_gate_is_decided(tmp_path, arms, status, gate):
    async with ScriptedProvider(answer) as provider:
        found = await stopped(tmp_path, provider, *arms, more=["--max-drop", 30], status=status)
    assert (found["stopped_early"], found["gate"]["status"]) == (True, gate)
    assert len(provider.requests) < 140


async def test_quick_units_do_not_decide_and_a_slow_one_holds_the_spending(tmp_path):
    released = asyncio.Event()

    async def script(request):
        if (request.model, asked(request)) == ("weak", ORDER[3]):
            await released.wait()
        return answer(request)

    async with ScriptedProvider(script) as provider:
        running = asyncio.create_task(stopped(tmp_path, provider, "strong", "weak"))
        await until(lambda: len(provider.requests) >= 6)
        await asyncio.sleep(0.5)
        assert {asked(request) for request in provider.requests} <= set(ORDER[:10])
        released.set()
        assert (await running)["verdict"] == "a_better"


async def test_a_cap_a_kill_and_a_lost_unit_change_no_verdict(tmp_path):
    (tmp_path / "calm").mkdir()
    async with ScriptedProvider(answer) as provider:
        calm = await stopped(tmp_path / "calm", provider, "strong", "weak")
        cap = provider.bill / 2
    size, hanging = calm["stopping"]["problems"][0], asyncio.Event()

    async def script(request):
        if (request.model, asked(request)) == ("weak", ORDER[size - 1]) and not hanging.is_set():
            hanging.set()
            await asyncio.sleep(60)
        return answer(request)

    async with ScriptedProvider(script) as provider:
        more = ["--max-usd", cap, "--cap-mode", "average", "--max-tokens", 5, "--concurrency", 1]
        line = [part for part in command(tmp_path, provider, "strong", "weak") if part not in ("--concurrency", 4)]
        cut = await evenhand(*line, "--stop-early", "--json", *more)
        found = json.loads(cut.out)["comparison"]
        assert (cut.status, found["stopped_early"], found["provisional"]) == (3, False, True)
        process = await start("resume", tmp_path / "out", "--max-usd", 1)
        await hanging.wait()
        process.send_signal(signal.SIGKILL)
        await finish(process)
        ended = await evenhand("resume", tmp_path / "out", "--json")
    found = json.loads(ended.out)["comparison"]
    assert ended.status == 0
    assert [found[name] for name in ("difference", "interval", "p_value")] == [
        calm[name] for name in ("difference", "interval", "p_value")
    ]
    assert len(provider.requests) <= 2 * (size + 5) + 1


async def test_a_unit_lost_to_a_fault_counts_either_way_and_holds_nothing_up(tmp_path):
    def script(request):
        return Reply(status=500) if (request.model, asked(request)) == ("weak", ORDER[2]) else answer(request)

    async with ScriptedProvider(script) as provider:
        found = await stopped(tmp_path, provider, "strong", "weak", more=["--retries", 0])
    assert (found["stopped_early"], found["verdict"], found["sides"][1]["unscored"]) == (True, "a_better", 1)
    assert found["difference"] is None


async def test_groups_are_run_whole_and_count_once(tmp_path):
    path = tmp_path / "grouped.csv"
    path.write_text("id,question,answer,group\n" + "".join(f"{n},Say {n},{n},g{n % 25}\n" for n in range(ROWS)))
    async with ScriptedProvider(answer) as provider:
        found = await stopped(tmp_path, provider, "strong", "weak", benchmark=path)
    compared = Counter(int(problem["id"]) % 25 for problem in found["problems"])
    assert found["stopped_early"]
    assert set(compared.values()) == {4}
    assert found["stopping"]["looks"][0] == 20


async def test_a_large_group_that_has_not_run_yet_keeps_small_ones_from_deciding(tmp_path):
    path = tmp_path / "grouped.csv"
    rows = (f"{n},Say {n},{n},{'large' if n >= 40 else ''}\n" for n in range(ROWS))
    path.write_text("id,question,answer,group\n" + "".join(rows))
    assert sum(n < 40 for n in ORDER[: ORDER.index(40)]) > 15
    async with ScriptedProvider(answer) as provider:
        found = await stopped(tmp_path, provider, "broad", "narrow", benchmark=path)
    assert found["verdict"] == "cannot_tell"
    assert found["interval"][0] < 0.4 - 0.6


async def test_each_arms_interval_and_each_slice_allow_for_a_large_group_that_has_not_run(tmp_path):
    path = tmp_path / "grouped.csv"
    rows = (f"{n},Say {n},{n},{'large' if n >= 80 else ''},all\n" for n in range(ROWS))
    path.write_text("id,question,answer,group,topic\n" + "".join(rows))
    async with ScriptedProvider(answer) as provider:
        found = await stopped(tmp_path, provider, "most", "rest", benchmark=path, more=["--by", "topic"])
    sliced = found["by"]["topic"]["all"]
    # The sample shows 100% and 0%, where the whole benchmark would give 80% and 20%.
    assert found["stopped_early"] and sliced["pass_rates"] == [1, 0]
    for most, rest in ([side["interval"] for side in found["sides"]], sliced["intervals"]):
        assert most[0] < 0.7 and rest[1] > 0.3
    assert sliced["pairs"][0]["interval"] == pytest.approx(found["interval"])


@full_size
async def test_the_app_shows_it_as_done_with_no_score_and_does_not_urge_a_resume(tmp_path):
    async with ScriptedProvider(answer) as provider, held(tmp_path, jobs=1) as client:
        options = {"benchmark": str(table(tmp_path, ROWS)), "base_url": provider.url, "k": 1, "stop_early": True}
        job = await client.job_when((await client.launch(model=["strong", "weak"], **options))[0])
        assert (job["state"], job["resumable"], job["detail"][:13]) == ("done", False, "Stopped early")
        whole, runs = job["experiment"], (await client.get("/runs"))["runs"]
        assert [(run["stopped_early"], run["pass_rate"]) for run in runs] == [(True, None)] * 2
        board = await client.get(f"/runs/{whole}/board")
        assert (board["stopped_early"], board["stop_reason"]) == (True, None)
        own = (f"/experiments/{whole}", f"/runs/{whole}/live", f"/runs/{runs[0]['id']}", f"/jobs/{job['id']}")
        for path in ("/", "/jobs", "/leaderboard", *own):
            said = re.sub(r"<[^>]*>", " ", await client.page(path)).lower()
            assert ("stopped early" in said, "partial" in said, "score against" in said) == (True, False, False), path


async def test_a_forecast_gives_the_cost_with_and_without_it(tmp_path):
    async with ScriptedProvider(answer) as provider:
        line = ["forecast", *command(tmp_path, provider, "strong", "weak")[1:], "--pilot", 4]
        found = json.loads((await evenhand(*line, "--json")).out)
        said = (await evenhand(*line[:-4])).out
    whole, costs = Decimal(found["pilot"]["estimate"]["usd"]), [Decimal(stop["usd"]) for stop in found["stops"]]
    assert whole > costs[0] > 2 * costs[2] > 0
    assert "--stop-early would use" in said


@pytest.mark.parametrize(
    ("more", "why"),
    [
        (["--stop-early"], "is for an experiment"),
        (["--max-drop", 5], "takes two arms"),
        (["--model", "scripted/weak", "--stop-early", "--limit", 9], "at least 10 problems"),
        (["--model", "scripted/weak", "--stop-early", "--shard", "1/2"], "a shard has only some"),
        (["--model", "scripted/weak", "--stop-early", "--fail-under", 0.5], "needs a score"),
    ],
)
async def test_it_is_refused_where_it_cannot_work(tmp_path, more, why):
    ended = await evenhand("run", table(tmp_path, 20), "--model", "scripted/good", *more, cwd=tmp_path)
    assert (ended.status, why in " ".join(ended.err.split())) == (2, True), ended.err
    assert not (tmp_path / "runs").exists()
