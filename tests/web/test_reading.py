"""Runs that were made elsewhere, read through the API and the pages."""

import json
import os
import re
import shutil
import sys
import tarfile
from decimal import Decimal
from io import BytesIO
from pathlib import Path

import pytest

import evenhand
from evenhand.comparison.sides import lineage_of
from evenhand.inputs.recipes import read_recipe
from evenhand.options.recipe import taken_by
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.results.changes import MAX_FILE_BYTES, changes
from tests.runs import asked, recipe, result_in, right, table, units_in
from tests.steps import tiny
from tests.steps.walking import isolated, walk  # noqa: F401

FIXTURES = Path(__file__).parents[1] / "fixtures"


def by_model(request):
    return right(request) if request.model == "good" or asked(request) < 2 else Reply(text="no idea")


async def made(tmp_path, provider, name, **more):
    return await evenhand.run(recipe(tmp_path, provider, 12, out=tmp_path / name, **{"model": "good"} | more))


async def test_runs_are_listed_wherever_they_were_made_and_a_partial_one_has_no_score(client, tmp_path):
    async with ScriptedProvider(by_model) as provider:
        whole = await made(tmp_path, provider, "far/away")
        cut = await made(tmp_path, provider, "cut", max_usd="0.0005", max_tokens=10)
    shutil.copytree(FIXTURES / "experiment-format-1", tmp_path / "runs" / "copied")
    (tmp_path / "runs" / "notes.txt").write_text("not a run")

    found = {run["folder"]: run for run in (await client.get("/runs"))["runs"]}
    assert len(found) == 4 and found[str(whole.folder)]["pass_rate"] == 1
    partial = found[str(cut.folder)]
    assert (partial["status"], partial["pass_rate"], partial["stopped_by_cap"]) == ("partial", None, True)
    assert (await client.get(f"/runs/{partial['id']}"))["result"] == result_in(cut.folder)
    page = await client.page(f"/runs/{partial['id']}")
    assert "No score" in page and "What to do next" in page and "95% interval" not in page
    assert "Ended by the run&#39;s spending cap" in await client.page(f"/runs/{partial['id']}/live")
    assert (await client.send("POST", f"/api/v1/runs/{partial['id']}/resume", {"max_usd": "0.000001"})).status == 422
    assert all(f'name="{name}"' in page for name in taken_by("resume"))
    for refused in ({"retries": -1}, {"temperature": 0}, {"cluster": "tcp://head"}):
        assert (await client.send("POST", f"/api/v1/runs/{partial['id']}/resume", refused)).status == 422
    changes = {"retries": "7", "allow_model_change": "true", "cluster": "none"}
    job = await client.api("POST", f"/runs/{partial['id']}/resume", changes)
    assert job["changes"] == {"retries": 7, "allow_model_change": True, "cluster": "none"}

    (experiment,) = {run["experiment"] for run in found.values()} - {None}
    stored = json.loads((FIXTURES / "experiment-format-1" / "comparison.json").read_text())
    assert (await client.get(f"/experiments/{experiment}"))["comparison"]["verdict"] == stored["verdict"]
    page = await client.page(f"/experiments/{experiment}")
    assert "Score against cost" in page and " over all arms" in page and "Model: A scripted/" in page

    assert (await client.get("/runs", search="AWAY good"))["total"] == 1
    shutil.rmtree(whole.folder)
    assert (await client.get("/runs"))["total"] == 3
    assert (await client.send("GET", f"/runs/{found[str(whole.folder)]['id']}")).status == 404


async def test_a_problem_that_was_won_opens_its_own_units_and_no_others(client, tmp_path):
    async with ScriptedProvider(
        lambda r: right(r) if r.model == "good" or asked(r) != 1 else Reply(text="?")
    ) as provider:
        runs = [await made(tmp_path, provider, model, model=model) for model in ("good", "poor")]
    a, b = [await client.id_of(run.folder) for run in runs]
    (link,) = re.findall(rf'href="(/runs/{b}/units[^"]+)"', await client.page(f"/compare?side={a}&side={b}"))
    assert [unit["id"] for unit in (await client.get(link))["units"]] == ["1#0"]


async def test_units_are_paged_and_filtered_and_their_calls_add_up_to_the_bill(client, tmp_path):
    odd = 'a/b #?&"é'
    (tmp_path / "odd.jsonl").write_text(
        "".join(json.dumps({"id": f"{odd}{n}", "question": f"Say {n}", "answer": n}) + "\n" for n in range(5))
    )
    async with ScriptedProvider(by_model) as provider:
        run = await made(tmp_path, provider, "run", benchmark=str(tmp_path / "odd.jsonl"), model="poor", k=2)
    here, units, start = f"/runs/{await client.id_of(run.folder)}", [], 0
    while start is not None:
        page = await client.get(f"{here}/units", start=start, limit=4, outcome="failed")
        units, start = units + page["units"], page["next"]
    assert units == [unit for unit in units_in(run.folder) if unit["outcome"] == "failed"] and len(units) == 6
    assert len((await client.get(f"{here}/units", search='"É3'))["units"]) == 2
    assert len((await client.get(f"{here}/units", problem=f"{odd}3"))["units"]) == 2

    calls = [await client.get(f"{here}/unit/calls/1", id=unit.id) for unit in run.units()]
    assert sum(Decimal(call["cost_usd"]) for call in calls) == provider.bill
    assert all(json.loads(call["request"]) in [request.body for request in provider.requests] for call in calls)
    assert (await client.get(f"{here}/unit", id=units[0]["id"]))["unit"] == units[0]
    link = re.search(r'href="([^"]*/unit\?[^"]*)"', await client.page(f"{here}/units", outcome="failed"))[1]
    assert "no idea" in await client.page(link)
    assert (await client.send("GET", f"/api/v1{here}/export/csv")).text == "".join(
        evenhand.export_text(run.folder, "csv")
    )


async def test_after_a_kill_the_figures_come_from_the_evidence(client, tmp_path):
    async with ScriptedProvider(right) as provider:
        run = await made(tmp_path, provider, "run")
    true = result_in(run.folder)
    (run.folder / "result.json").write_text(json.dumps(true | {"budget": true["budget"] | {"spent_usd": "0"}}))
    (run.folder / "live.json").touch()
    os.utime(run.folder / "live.json", (0, 0))
    assert Decimal((await client.get("/runs"))["runs"][0]["spent_usd"]) == provider.bill


async def test_a_leaderboard_ranks_only_runs_whose_keys_can_be_compared(client, tmp_path):
    async with ScriptedProvider(by_model) as provider:
        runs = [
            await made(tmp_path, provider, "good"),
            await made(tmp_path, provider, "again"),
            await made(tmp_path, provider, "poor", model="poor", price=None),
            await made(tmp_path, provider, "richer", model="poor", max_usd_per_unit="1"),
            await made(tmp_path, provider, "cut", max_usd="0.0005", max_tokens=10),
        ]
    good, again, poor, richer, cut = [await client.id_of(run.folder) for run in runs]
    leagues = [{frozenset(side) for side in league["sides"]} for league in await client.get("/leaderboards")]
    assert sorted(leagues, key=len) == [{frozenset([richer])}, {frozenset([good, again]), frozenset([poor])}]
    ranked = (await client.get(f"/leaderboards/{poor}"))["comparison"]
    names = {side["letter"]: side["name"] for side in ranked["sides"]}
    assert [(names[place["side"]], place["rank"]) for place in ranked["ranking"]] == [
        ("custom/good", 1),
        ("custom/poor", 2),
    ]
    page = await client.page(f"/leaderboard/{poor}")
    assert "custom/good" in page and re.search(r"Left out, as the cost is unknown: [AB]\.", page)

    refused = await client.send("GET", f"/api/v1/compare?side={good},{again}&side={richer}")
    assert refused.status == 409
    assert refused.json["differences"] == [{"field": "budgets.usd", "factor": "budgets", "values": [None, "1"]}]
    allowed = await client.get("/compare", side=[good, richer], allow_budget_mismatch="true")
    assert allowed["budget_mismatch"] and allowed["verdict"] == "a_better"
    partial = {"side": [good, cut], "vary": "max_tokens,cap_mode"}
    found, page = await client.get("/compare", **partial), await client.page("/compare", **partial)
    assert (found["sides"][1]["pass_rate"], found["depends_on_unscored"]) == (None, True)
    assert "Bounds " in page and "Finishing may settle the verdict: resume what is partial." in page


async def test_runs_with_the_same_answers_stay_apart_from_each_others_regrades(client, tmp_path):
    options = {"benchmark": str(table(tmp_path, 6)), "agent": f"replay:{tmp_path / 'questions.csv'}"}
    one, two = [await evenhand.run(evenhand.Recipe(**options, out=tmp_path / name)) for name in ("one", "two")]
    first = await evenhand.regrade(one.folder, out=tmp_path / "first")
    second = await evenhand.regrade(first.folder, out=tmp_path / "second")
    lines = [lineage_of(run.folder) for run in (one, two, first, second)]
    assert [lines[2].overlaps(other) for other in lines] == [True, False, True, True]
    assert lines[3].overlaps(lines[0]) and not lines[0].overlaps(lines[1])


async def test_a_leaderboard_takes_a_released_run_once_it_can_be_compared_and_says_why_until_then(client, tmp_path):
    stored = shutil.copytree(FIXTURES / "tables-format-1", tmp_path / "runs", ignore=shutil.ignore_patterns("exp*"))
    async with ScriptedProvider(lambda request: Reply(text="1")) as provider:
        options = read_recipe(stored / "baseline" / "recipe.toml") | {"base_url": provider.url, "model": "new"}
        new = await evenhand.run(evenhand.Recipe(**options | {"benchmark": str(stored / "sums.csv")}, out=stored / "n"))
    run, old = await client.id_of(new.folder), await client.id_of(stored / "baseline")
    reasons = {one["run"]: one["reason"] for one in (await client.get(f"/leaderboards/{run}"))["left_out"]}
    assert "an earlier Evenhand graded" in reasons[old]
    again = await evenhand.regrade(stored / "baseline", benchmark=str(stored / "sums.csv"), out=stored / "again")
    sides = (await client.get(f"/leaderboards/{run}"))["league"]["sides"]
    assert sorted(sides) == sorted([[run], [await client.id_of(again.folder)]])


async def test_runs_that_differ_only_in_a_prompt_are_told_apart_wherever_they_are_listed(client, tmp_path):
    async with ScriptedProvider(right) as provider:
        for name in ("terse", "kind"):
            (prompt := tmp_path / f"{name}.md").write_text(f"Be {name}.")
            run = await evenhand.run(recipe(tmp_path, provider, 2, system_prompt=prompt, out=prompt.with_suffix("")))
    for path in ("/", "/compare", f"/leaderboard/{await client.id_of(run.folder)}"):
        assert {*re.findall(r"system prompt (\w+)\.md #[0-9a-f]{8}\b", await client.page(path))} == {"terse", "kind"}


async def test_an_agents_own_streams_are_shown_as_they_came_and_as_a_conversation(client, tmp_path):
    said = {"role": "user", "content": "Say 0"}
    asks = {
        "responses": {"model": "m", "stream": True, "input": [said]},
        "messages": {"model": "m", "stream": True, "max_tokens": 99, "messages": [said]},
        "models/m:streamGenerateContent?alt=sse": {"contents": [{"role": "user", "parts": [{"text": "Say 0"}]}]},
    }
    (tmp_path / "agent.py").write_text(
        "import json, os, urllib.request as web\n"
        "headers = {'authorization': 'Bearer ' + os.environ['OPENAI_API_KEY'], 'content-type': 'application/json'}\n"
        f"for path, body in {asks!r}.items():\n"
        "    url = os.environ['OPENAI_BASE_URL'] + 'beta' * (':' in path) + '/' + path\n"
        "    web.urlopen(web.Request(url, json.dumps(body).encode(), headers)).read()\n"
    )
    agent = f"command:{sys.executable} -I {tmp_path / 'agent.py'}"
    async with ScriptedProvider(lambda request: Reply(text=f"Reply in {request.api}")) as provider:
        run = await evenhand.run(recipe(tmp_path, provider, 1, agent=agent, sandbox="local"))
    here = f"/runs/{await client.id_of(run.folder)}/unit"
    page = await client.page(here, id="0#0")
    assert all(f"Reply in {api}" in page for api in ("responses", "messages", "gemini"))
    for number in (1, 2, 3):
        assert "data: " in await client.page(f"{here}/calls/{number}", id="0#0")


async def test_imports_of_one_name_are_told_apart_and_an_arm_outlives_its_fellow(client, tmp_path):
    for passes, name in enumerate(("m1", "m2")):
        (tmp_path / name).mkdir()
        (path := tmp_path / name / "results.csv").write_text(f"task_id,trial,reward\na,0,{passes}\n")
        run = evenhand.import_results(path, tmp_path / name / "run")
    page = await client.page(f"/leaderboard/{await client.id_of(run.folder)}")
    assert "from m1/results.csv · folder m1/run" in page and "from m2/results.csv · folder m2/run" in page
    assert {*re.findall(r">(m\d/run)</a>", page)} == {"m1/run", "m2/run"}
    whole = shutil.copytree(FIXTURES / "experiment-format-1", tmp_path / "runs" / "whole")
    lost, left = [arm for arm in whole.iterdir() if arm.is_dir()]
    shutil.rmtree(lost)
    run = await client.get(f"/runs/{await client.id_of(left)}")
    page = await client.page(f"/experiments/{run['experiment']}")
    assert f"moved or deleted ({lost.name})" in page and f'href="/runs/{run["id"]}"' in page
    assert (await client.send("POST", f"/api/v1/runs/{run['id']}/resume")).status == 409


async def test_two_benchmarks_are_said_to_be_different(client, tmp_path):
    (tmp_path / "capitals.csv").write_text("id,question,answer\n0,Capital of France?,Paris\n")
    runs = [
        await evenhand.run(evenhand.Recipe(benchmark=str(path), agent="solution", out=tmp_path / path.stem))
        for path in (table(tmp_path, 2), tmp_path / "capitals.csv")
    ]
    page = await client.page("/compare", side=[await client.id_of(run.folder) for run in runs], common="true")
    assert "These are different benchmarks: A is of questions, and B of capitals." in page and "regrade" not in page


async def test_a_long_list_says_where_its_page_is_and_leads_both_ways(client, tmp_path):
    (tmp_path / "r.csv").write_text("task_id,trial,reward\n" + "".join(f"p{n},0,{n % 2}\n" for n in range(250)))
    run = await client.id_of(evenhand.import_results(tmp_path / "r.csv", tmp_path / "run").folder)
    for path, query, said, first in (
        ("", {"page": 2}, "Problems 101 to 200 of 250", "p100"),
        ("/units", {"page": 9}, "Units 201 to 250 of 250", "p200#0"),
        ("/units", {"page": 2, "outcome": "passed"}, "Units 101 to 125 of 125", "p201#0"),
    ):
        page = await client.page(f"/runs/{run}{path}", **query)
        assert said in page and ">Previous<" in page and re.search(r"<code>(p[\d#]+)<", page)[1] == first
    assert "outcome=passed&amp;page=1" in page


@pytest.mark.parametrize("api", ["chat", "responses", "messages", "gemini"])
async def test_streamed_replies_and_how_they_ended_are_shown_in_every_protocol(client, tmp_path, api):
    def script(request):
        replies = [Reply(text="It is 0", thought="Let me see"), Reply(text="long " * 99, output_tokens=500)]
        return [*replies, Reply(refusal="I will not")][asked(request)]

    async with ScriptedProvider(script) as provider:
        url = provider.url + "beta" * (api == "gemini")
        await client.api("POST", "/providers", {"name": "p", "urls": {api: url}})
        run = await evenhand.run(recipe(tmp_path, provider, 3, model="p/m", base_url=None, max_tokens=50))
    here = f"/runs/{await client.id_of(run.folder)}"
    cut, refused = "cut off at an output limit", "refused by the model or its filter"
    assert f"1 {cut}, 1 {refused}" in await client.page(here)
    for number, said in enumerate(("It is 0", cut, refused)):
        page = await client.page(f"{here}/unit", id=f"{number}#0")
        assert f"Say {number}" in page and said in page
        call = await client.page(f"{here}/unit/calls/1", id=f"{number}#0")
        assert f"Say {number}" in call and (f"HTTP 200, {said}" if number else said) in call
    assert [request.stream for request in provider.requests] == [True] * 3


async def test_a_shard_and_a_judged_check_are_shown_as_what_they_are(client, tmp_path):
    options = {"benchmark": str(table(tmp_path, 4)), "model": "scripted/good", "judge_model": "scripted/good"}
    shards = [await evenhand.run(evenhand.Recipe(**options, shard=f"{n}/2", out=tmp_path / str(n))) for n in (1, 2)]
    page = await client.page(f"/runs/{await client.id_of(shards[0].folder)}")
    assert "No score:</strong> this is shard" in page and "This shard is done." in page and "Resume" not in page
    merged = await client.id_of(evenhand.merge([shard.folder for shard in shards], tmp_path / "all").folder)
    board = await client.get(f"/leaderboards/{merged}")
    assert [one["reason"][:17] for one in board["left_out"]] == ["It is only shard "] * 2
    passed = (await client.get(f"/runs/{merged}/units", outcome="passed"))["units"][0]
    page = await client.page(f"/runs/{merged}/unit", id=passed["id"])
    assert ">judged</span>" in page and "judge · scripted/good" in page


async def test_a_planned_run_shows_its_steps_and_its_files(client, tmp_path):
    walked = await walk(tmp_path, tiny.doing())
    other = shutil.copytree(walked.run.folder, tmp_path / "runs" / "other")
    run, copy = await client.id_of(walked.run.folder), await client.id_of(other)
    for page in (
        await client.page(f"/runs/{run}"),
        await client.page(f"/runs/{run}/unit", id=walked.unit),
        await client.page("/compare", side=[run, copy]),
    ):
        assert all(re.search(rf"<td[^>]*>{step}\b", page) for step in walked.steps)
    found = await client.get(f"/runs/{run}/unit/changes", id=walked.unit)
    assert found["from_start"] and {file["kind"] for file in found["files"]} == {"added"}


def test_the_diff_has_what_changed_and_nothing_else(tmp_path):
    def archive(name, files):
        with tarfile.open(tmp_path / name, "w:gz") as tar:
            for path, content in files.items():
                member = tarfile.TarInfo(path)
                member.size = len(content)
                tar.addfile(member, BytesIO(content))
        return tmp_path / name

    before = archive("before", {"same": b"1\n", "edited": b"a\nb\n", "gone": b"x\n"})
    after = archive(
        "after", {"same": b"1\n", "edited": b"a\nc\n", "binary": b"\0", "huge": b"x" * (MAX_FILE_BYTES + 1)}
    )
    assert [(file.path, file.kind, file.diff) for file in changes(before, after).files] == [
        ("/binary", "added", None),
        ("/edited", "changed", ("@@ -1,2 +1,2 @@", " a", "-b", "+c")),
        ("/gone", "removed", ("@@ -1 +0,0 @@", "-x")),
        ("/huge", "added", None),
    ]


async def test_a_key_goes_in_and_never_comes_out(client, tmp_path):
    old, new = "sk-old-0123456789abcdefghijklmnop", "sk-new-0123456789abcdefghijklmnop"
    async with ScriptedProvider(right, key=new, models=["m"]) as provider:
        said = [
            await client.send("POST", "/api/v1/providers", {"name": "Mine", "url": provider.url, "key": old}),
            await client.send("POST", "/api/v1/providers/mine/test"),
            await client.send("PATCH", "/api/v1/providers/mine", {"key": [new]}),
            await client.send("PATCH", "/api/v1/providers/mine", {"key_env": new}),
            await client.send("PATCH", "/api/v1/providers/mine", {"key": new, "default": True}),
            await client.send("POST", "/api/v1/providers/mine/test"),
            await client.send("GET", "/api/v1/providers"),
            await client.send("GET", "/providers"),
        ]
        run = await evenhand.run(evenhand.Recipe(benchmark=str(table(tmp_path, 1)), model="m", out=tmp_path / "run"))
    assert [answer.status for answer in said] == [201, 200, 422, 422, 200, 200, 200, 200]
    assert (said[0].json["key"], said[1].json["ok"], said[5].json["models"]) == ("stored", False, ["m"])
    assert not any(old in answer.text or new in answer.text for answer in said)
    assert run.result.score.pass_rate == 1


async def test_a_run_in_format_1_is_served_with_the_key_that_comparisons_use(client, tmp_path):
    folder = shutil.copytree(FIXTURES / "run-format-2", tmp_path / "runs" / "old")
    key = (await client.get(f"/runs/{await client.id_of(folder)}"))["result"]["key"]
    assert key == evenhand.show(folder).result.key.model_dump(mode="json") and key["runner"].startswith("unit 1")
