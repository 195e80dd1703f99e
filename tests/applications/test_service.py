"""A running HTTP service as the agent."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

import evenhand
from evenhand import Cause, InputError, Recipe
from evenhand.agents.applications import service
from evenhand.providers.scripted import ScriptedProvider
from evenhand.web.launch import Launch, job_specs
from evenhand.web.review import review
from tests.runs import evenhand as command
from tests.runs import outcomes, recipe, result_in, right, table

SECRET = "0123456789-of-the-shop"


@asynccontextmanager
async def serving(answer):
    """`answer` gets the question's number and the request. Yields the address, and the bodies that came."""
    bodies = []

    async def handle(request):
        bodies.append(body := await request.json())
        reply = answer(int(json.dumps(body).split("Say ")[1][0]), request)
        reply = await reply if asyncio.iscoroutine(reply) else reply
        return reply if isinstance(reply, web.Response) else web.json_response(reply)

    async with RawTestServer(handle) as server:
        yield str(server.make_url("/ask/")), bodies


async def run(folder, url, rows=6, **more):
    benchmark = more.pop("benchmark", None) or table(folder, rows)
    return await evenhand.run(Recipe(benchmark=str(benchmark), agent=url, out=folder / "run", **more))


async def test_it_gets_the_row_without_its_answer_and_the_user_is_told_about_the_cap(tmp_path):
    rows = [{"Question": f"Say {n}", "answer": n, "explanation": "So.", "tags": [n], "also": n} for n in range(5)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    replies = [{"answer": "0", "ms": 7}, {"answer": 1}, web.Response(text="2"), "3", {"answer": None, "ms": 4}]
    async with serving(lambda n, request: request.path == "/ask/" and replies[n]) as (url, bodies):
        ended = await command("run", "rows.json", "--agent", url, "--max-usd", 1, "--out", "run", cwd=tmp_path)
    assert sorted(bodies, key=str) == [{"Question": f"Say {n}", "tags": [n]} for n in range(5)]
    assert (ended.status, outcomes(result_in(tmp_path / "run"))) == (0, {"passed": 4, "failed": 1})
    assert ended.err.index("no cap bounds them") < ended.err.index("evenhand relay") < ended.err.index("0/5")


async def test_options_change_both_shapes_and_a_headers_secret_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_TOKEN", SECRET)
    (path := tmp_path / "rows.jsonl").write_text(json.dumps({"q": 'Say 0 "{id}"', "answer": 0, "User ID": [7]}))

    def answer(n, request):
        assert (request.headers["Authorization"], request.query["key"]) == (f"Bearer {SECRET}", SECRET)
        return {"data": [{"answer": "0", "token": SECRET}]}

    shapes = {"agent_body": {"text": ["Q: {question}"], "user": "{user id}"}, "agent_reply": "data[0]"}
    async with serving(answer) as (url, bodies):
        headers = ["Authorization: Bearer $AGENT_TOKEN", "Content-Type: application/json"]
        done = await run(tmp_path, url + "?key={AGENT_TOKEN}", benchmark=path, agent_header=headers, **shapes)
    assert bodies == [{"text": ['Q: Say 0 "{id}"'], "user": [7]}]
    assert done.tries("1#0")[0].snapshot.value == {"answer": "0", "token": "{AGENT_TOKEN}"}
    assert done.result.score.pass_rate == 1
    assert not any(SECRET.encode() in file.read_bytes() for file in done.folder.rglob("*") if file.is_file())


async def test_its_calls_are_capped_and_counted_if_it_takes_the_relay_from_the_headers(tmp_path):
    async def answer(n, request):
        given = request.headers
        body = {"model": given["Evenhand-Model"], "messages": [{"role": "user", "content": f"Say {n}"}]}
        key = {"Authorization": f"Bearer {given['Evenhand-API-Key']}"}
        async with aiohttp.request(
            "POST", f"{given['Evenhand-Base-URL']}/chat/completions", json=body, headers=key
        ) as r:
            return await r.json()

    async with ScriptedProvider(right) as provider, serving(answer) as (url, _):
        options = {"agent": url, "agent_reply": "choices.0.message.content", "max_usd": 1}
        done = await evenhand.run(recipe(tmp_path, provider, **options))
    assert [(unit.outcome, unit.cost_usd > 0) for unit in done.units()] == [("passed", True)] * 4


async def test_two_services_are_compared(tmp_path):
    async with serving(lambda n, request: n) as (good, _), serving(lambda n, request: 9) as (bad, _):
        ended = await command(
            "run", table(tmp_path, 8), "--agent", good, "--agent", bad, "-k", 1, "--json", cwd=tmp_path
        )
    rates = [arm["score"]["pass_rate"] for arm in json.loads(ended.out)["arms"].values()]
    assert (ended.status, rates) == (0, [1, 0])


async def test_a_crash_is_a_miss_and_an_outage_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "RETRY_WAITS", (0.01, 0.01))
    monkeypatch.setattr(service, "MAX_REPLY", 1000)
    busy = [web.Response(status=429, headers={"Retry-After": "0"})]

    def answer(n, request):
        if n == 4:
            request.transport.abort()
        special = {1: web.Response(status=500), 2: web.Response(status=503), 5: {"answer": "5" * 1000}}
        return busy.pop() if n == 3 and busy else special.get(n, {"answer": n})

    async with serving(answer) as (url, _):
        done = await run(tmp_path, url)
    crash = Cause.AGENT_CRASH
    assert [unit.cause for unit in done.units()] == [None, crash, Cause.SERVICE, None, crash, crash]


@pytest.mark.parametrize(
    ("reply", "options", "said"),
    [
        ({"status": 404}, {}, "HTTP 404.*whole address"),
        ({"status": 401}, {}, "--agent-header"),
        ({"status": 422, "text": "query is missing"}, {}, "query is missing.*--agent-body"),
        ({"status": 500}, {}, "own log"),
        ({"status": 307, "headers": {"Location": "/ask"}}, {}, "/ask.*no redirect"),
        ({"text": '{"result": "a", "ms": 99}'}, {}, "fields result, ms.*--agent-reply"),
        ({"text": '{"result": "a"}'}, {"agent_reply": "text"}, "nothing at text.*result"),
        ({"text": '{"answer": "Error: Connection refused"}'}, {}, "Connection refused"),
        ({"text": "<!DOCTYPE html><p>Our shop"}, {}, "web page"),
        ({"status": 204}, {}, "answer is empty"),
        ({"text": "data: a", "content_type": "text/event-stream"}, {}, "streaming"),
    ],
)
async def test_a_service_that_is_set_up_wrongly_gets_no_score(tmp_path, reply, options, said):
    async with serving(lambda n, request: web.Response(**reply)) as (url, bodies):
        result = (await run(tmp_path, url, 9, concurrency=1, **options)).result
    assert (result.score, result.stop_cause, len(bodies)) == (None, Cause.SETUP, 5)
    assert outcomes(result) == {"infrastructure": 5, "not_run": 4}
    assert re.search(said, result.stop_reason)


async def test_a_service_that_is_not_running_is_named_and_the_run_is_resumed_later(tmp_path):
    async with serving(None) as (url, _):
        pass
    stopped = await run(tmp_path, url)
    assert "cannot be reached" in stopped.result.stop_reason

    async def handle(request):
        return web.Response(text=(await request.json())["id"])

    async with RawTestServer(handle, port=int(url.split(":")[2].partition("/")[0])):
        assert (await evenhand.resume(stopped.folder)).result.score.pass_rate == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent_body": "{query: 1}"}, "not JSON"),
        ({"agent_body": '{"q": "{answer}"}'}, "never the expected answer"),
        ({"agent_body": '{"q": "hello"}'}, "no placeholder"),
        ({"agent_body": "[" * 60 + "]" * 60}, "50 levels"),
        ({"agent_header": f"Authorization: Bearer {SECRET}"}, r"In its place write \{NAME\}"),
        ({"agent_header": "X-Key: {UNSET}"}, "needs UNSET"),
        ({"agent_header": "X-Key: {OPENAI_API_KEY}"}, "sent to no agent"),
        ({"agent_files": "docs"}, "is for a Python function"),
        ({"benchmark": "starter"}, "graded on files"),
    ],
)
async def test_a_mistake_is_refused_before_any_request(tmp_path, options, message):
    async with serving(None) as (url, bodies):
        with pytest.raises(InputError, match=message) as refused:
            await run(tmp_path, url, **options)
    assert (bodies, SECRET in str(refused.value)) == ([], False)


def test_link_local_addresses_are_told_from_private_ones():
    assert all(map(service.is_forbidden, ["169.254.0.7", "::ffff:169.254.0.7", "fe80::7"]))
    assert not any(map(service.is_forbidden, ["127.0.0.1", "10.0.0.7", "::1", "192.0.2.7"]))


async def test_a_forbidden_address_is_not_connected_to(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "is_forbidden", lambda address: True)
    async with serving(None) as (url, bodies):
        done = await run(tmp_path, url, 1)
    assert (bodies, "does not call" in done.result.stop_reason) == ([], True)


async def test_the_builder_reviews_it_without_calling_it_and_sends_only_variables_meant_for_agents(monkeypatch):
    monkeypatch.setenv("AGENT_TOKEN", SECRET)
    async with serving(None) as (url, bodies):
        values = {"benchmark": "warmup", "agent": [url], "agent_body": '{"q": "{question}"}'}
        (spec,) = job_specs(Launch(**values, agent_header=["X-Key: {AGENT_TOKEN}"]))
        reviewed = await review(spec)
        for field, value in (("agent_header", "X-Key: {DB_PASSWORD}"), ("agent", url + "?x={DB_PASSWORD}")):
            with pytest.raises(InputError, match="not DB_PASSWORD") as refused:
                job_specs(Launch(**values | {field: [value]}))
            assert refused.value.option == field
    assert (reviewed.refusal, bodies) == (None, [])
    assert "no cap bounds them" in reviewed.notes[0]
