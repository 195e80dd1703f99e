"""Trajectories, rebuilt from what a real relay recorded, and from records made by hand."""

import asyncio
import random
import tracemalloc
from dataclasses import replace
from decimal import Decimal

import orjson
import pytest

import evenhand
from evenhand.agents.reference.tools import TOOLS
from evenhand.protocols import DIALECTS
from evenhand.protocols.common.turns import ToolResult
from evenhand.providers.scripted import Reply, ScriptedProvider, ToolCall
from evenhand.records.agent import AgentInfo
from evenhand.records.call import Call, Role, Sent, Settled, Source, Usage
from evenhand.records.provider import Api
from evenhand.trajectory.atif import rebuild, save_trajectory, trajectory_path
from tests.harbor import atif_errors
from tests.relay.canned import GENERATING, ask, completion
from tests.rig import rigged
from tests.runs import evenhand as command
from tests.runs import recipe, right

AGENT = AgentInfo(name="a", version="1", apis=(Api.CHAT,))
LS, LONG = {"command": "ls"}, {"command": "echo 'long enough to come in several pieces: 日本語'"}
SCRIPT = [
    Reply("Looking.", 100, 10, thought="Hm.", tool_calls=(ToolCall("bash", LS), ToolCall("bash", LONG))),
    Reply("", 130, 10, cache_read=100, tool_calls=(ToolCall("bash", LS),)),
    Reply("Done.", 170, 10, cache_read=100),
]
BASH = [{"type": "function", "function": {"name": "bash"}}]


def rebuilt(calls):
    return rebuild(calls, AGENT, "u", 0)


def outline(atif):
    return [
        (step["source"], step["message"], *(one["content"] for one in step.get("observation", {}).get("results", ())))
        for step in atif["steps"]
    ]


async def conversation(api, stream):
    """Each request is sent with its own `stream`, and once more unrecorded for the reply to send back."""
    dialect, history = DIALECTS[api], ["Do it."]

    def script(request):
        reply = SCRIPT[{0: 0, 2: 1, 3: 2}[len(request.tool_results)]]
        # Ids must not depend on which of the two calls this is.
        object.__setattr__(request, "number", len(request.tool_results))
        return reply

    async with rigged(script) as rig:
        caller, other = rig.caller(), rig.caller("other")
        for results in (["a", "b"], ["c"], []):
            body = dialect.body("m", "Be brief.", history, TOOLS) | dialect.limit(4096, "max_tokens")
            await caller.post(ask(api, stream)[0], body | ({"stream": True} if stream and "model" in body else {}))
            turn = dialect.read((await other.post(ask(api)[0], body)).json, 0)
            history += [turn, list(map(ToolResult, turn.calls, results))]
        return rig.calls("u")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", GENERATING)
async def test_every_protocol_gives_the_same_trajectory(api, stream):
    calls = await conversation(api, stream)
    atif, measures = rebuilt(calls)
    assert outline(atif) == [
        *(("system", "Be brief."), ("user", "Do it.")),
        *(("agent", "Looking.", "a", "b"), ("agent", "", "c"), ("agent", "Done.")),
    ]
    first = atif["steps"][2]
    assert (first["reasoning_content"], [call["arguments"] for call in first["tool_calls"]]) == ("Hm.", [LS, LONG])
    assert [tool["function"] for tool in atif["agent"]["tool_definitions"]] == [tool._asdict() for tool in TOOLS]
    assert atif["final_metrics"]["total_cost_usd"] == float(sum(call.settled.cost_usd for call in calls)) > 0
    assert measures.model_dump(exclude={"tokens_per_second"}) == {
        "turns": 3,
        "side_calls": 0,
        "failed_calls": 0,
        "conversations": 1,
        "compactions": 0,
        "stalls": 0,
        "tool_calls": 3,
        "repeated_calls": 1,
        "final_repeats": 0,
        "context_peak": 170,
        "context_growth": 35,
        "cache_hit_rate": 0.5,
    }


@pytest.mark.parametrize("api", GENERATING)
async def test_a_retried_call_and_a_stream_that_broke_off(api):
    replies = [Reply(status=500), Reply("So far", fault="cut")]
    async with rigged(lambda request: replies[request.number]) as rig:
        async with rig.caller().request(*ask(api, stream=True)) as response:
            await asyncio.gather(response.read(), return_exceptions=True)
        atif, measures = rebuilt(rig.calls())
    assert outline(atif) == [("user", "hi"), ("agent", "So far")]
    assert atif["steps"][1]["extra"]["fault"]
    assert (measures.turns, [one["status"] for one in atif["extra"]["failed_calls"]]) == (0, [500, 200])
    assert "total_cost_usd" not in atif["final_metrics"]


def user(text):
    return {"role": "user", "content": text}


def calling(name, arguments="{}"):
    return {"role": "assistant", "tool_calls": [{"id": name, "function": {"name": "bash", "arguments": arguments}}]}


def result(name, text):
    return {"role": "tool", "tool_call_id": name, "content": text}


def call(turns, reply=None, *, at=0, tokens=10, tools=BASH, path="/chat/completions", **more):
    """With no reply, a call that was refused."""
    sent = Sent("u", 0, Role.AGENT, "m", path, at, request=orjson.dumps({"messages": turns, "tools": tools, **more}))
    if reply is None:
        return Call(sent, Settled(Source.UNBILLED, status=402, fault="No."))
    body = orjson.dumps(completion({}, **{"content": reply} if isinstance(reply, str) else {"content": "", **reply}))
    usage = Usage(tokens, 20)
    return Call(sent, Settled(Source.COMPUTED, Decimal(1), 200, replied=True, seconds=2, usage=usage, response=body))


def eventful():
    start, long = [user("Task")], [calling("1"), result("1", "x" * 100)]
    picture = [
        {"type": "text", "text": "Next"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}},
    ]
    second = [user("Summary"), calling("2", "{oops"), result("2", "y")]
    return [
        call([user("Name this: Task")], "A title", tools=None),
        call(start, calling("1"), tokens=10),
        call([*start, *long], calling("2", "{oops"), at=61, tokens=40),
        call(second, "Done.", at=123, tokens=15),
        call([], "", path="/embeddings"),
        call([user(picture)], calling("3", "[" * 99 + "]" * 99), at=500),
        call([user(picture), calling("3"), result("3", "z")], at=502),
    ]


def test_side_calls_compaction_a_fresh_conversation_bad_arguments_and_a_refusal():
    atif, measures = rebuilt(eventful())
    assert outline(atif) == [
        *(("user", "Task"), ("agent", "", "x" * 100), ("agent", "", "y")),
        *(("system", "The agent shortened its conversation."), ("user", "Summary"), ("agent", "Done.")),
        *(("user", "Next\n[image_url]"), ("agent", "", "z")),
    ]
    (bad,) = atif["steps"][2]["tool_calls"]
    assert (bad["arguments"], bad["extra"]) == ({}, {"raw_arguments": "{oops"})
    assert list(map(outline, atif["subagent_trajectories"])) == [[("user", "Name this: Task"), ("agent", "A title")]]
    assert atif["final_metrics"]["total_cost_usd"] == 6
    assert measures.model_dump() == {
        "turns": 4,
        "side_calls": 2,
        "failed_calls": 1,
        "conversations": 2,
        "compactions": 1,
        "stalls": 1,
        "tool_calls": 3,
        "repeated_calls": 0,
        "final_repeats": 0,
        "context_peak": 40,
        "context_growth": 30,
        "cache_hit_rate": 0,
        "tokens_per_second": 10,
    }


def test_a_question_asked_again_is_a_new_conversation_and_other_tries_and_roles_are_left_out():
    one = call([user("Q")], "A")
    others = [replace(one, sent=replace(one.sent, **change)) for change in ({"role": Role.JUDGE}, {"try_number": 1})]
    assert outline(rebuilt([one, *others, one]).atif) == [("user", "Q"), ("agent", "A")] * 2
    assert rebuilt(others) is None


@pytest.mark.parametrize("given_id", ["1", ""])
def test_masked_arguments_are_a_compaction_also_behind_a_long_instruction_and_a_refused_call(given_id):
    start, write = user("Task " * 9000), orjson.dumps({"text": "x" * 900}).decode()
    first, second = [calling("1", write), result("1", "a")], [calling("2", write), result("2", "b"), user("Hurry")]
    masked = [calling("1"), first[1], calling("2"), *second[1:]]
    calls = [call([start], calling(given_id, write)), call([start, *first], calling(given_id and "2", write))]
    for between in ([], [call([start, *first, *second])]):
        atif, measures = rebuilt([*calls, *between, call([start, *masked], "Done.")])
        assert sorted(outline(atif)[1:]) == [
            *(("agent", "", "a"), ("agent", "", "b"), ("agent", "Done.")),
            *(("system", "The agent shortened its conversation."), ("user", "Hurry")),
        ]
        assert (measures.turns, measures.conversations, measures.compactions) == (3, 1, 1)


def test_a_changed_system_prompt_is_no_compaction():
    turns = [user("Task"), calling("1"), result("1", "r")]
    clock = [{"role": "system", "content": f"It is {hour}."} for hour in ("ten", "two")]
    atif, measures = rebuilt([call([clock[0], turns[0]], turns[1]), call([clock[1], *turns], "Done.")])
    assert outline(atif)[2:] == [("agent", "", "r"), ("system", "It is two."), ("agent", "Done.")]
    assert (measures.conversations, measures.compactions) == (1, 0)


async def test_a_conversation_that_the_provider_stores():
    async with rigged(lambda request: SCRIPT[request.number + 1]) as rig:
        caller = rig.caller()
        first = (await caller.post(*ask(Api.RESPONSES, instructions="S"))).json
        output = [{"type": "function_call_output", "call_id": first["output"][0]["call_id"], "output": "r"}]
        await caller.post(*ask(Api.RESPONSES, prompt=output, instructions="S", previous_response_id=first["id"]))
        atif, _ = rebuilt(rig.calls())
    assert outline(atif) == [("system", "S"), ("user", "hi"), ("agent", "", "r"), ("agent", "Done.")]


@pytest.mark.parametrize("one_message", [False, True])
def test_memory_follows_the_conversation_and_not_the_sum_of_its_requests(one_message):
    def calls():
        turns = [user("Task")]
        for n in range(150):
            yield call(turns, f"Step {n}" if one_message else calling(str(n)))
            if one_message:
                turns = [user(f"{turns[0]['content']}Step {n}{'x' * 2000}")]
            else:
                turns += [calling(str(n)), result(str(n), "x" * 2000)]

    tracemalloc.start()
    try:
        _, measures = rebuilt(calls())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # The requests add up to 22 MB.
    assert (measures.turns, measures.conversations) == (150, 1)
    assert peak < 10 * 2**20


def spoilt(value, rng):
    if rng.random() < 0.03:
        return rng.choice([None, 1, True, "", "x", [], {}, [None], [[1]], {"type": {}}, {"text": 1}])
    if isinstance(value, dict):
        return {name: spoilt(one, rng) for name, one in value.items() if rng.random() > 0.02}
    return [spoilt(one, rng) for one in value] if isinstance(value, list) else value


def spoilt_body(body, rng):
    if rng.random() < 0.1:
        return body[: rng.randrange(len(body))]
    lines = (line.partition(b"{") for line in body.split(b"\n"))
    return b"\n".join(
        head + (orjson.dumps(spoilt(orjson.loads(b + rest), rng)) if b else b"") for head, b, rest in lines
    )


async def test_harbor_accepts_every_trajectory_also_one_rebuilt_from_garbage():
    records = [await conversation(api, stream) for api in GENERATING for stream in (False, True)]
    records, rng = [*records, eventful()], random.Random(4)
    for calls in records * 60:
        records.append(
            [
                Call(
                    replace(one.sent, request=spoilt_body(one.sent.request, rng)),
                    replace(one.settled, response=spoilt_body(one.settled.response or b"{}", rng)),
                )
                for one in calls
            ]
        )
    trajectories = [orjson.loads(orjson.dumps(rebuilt(calls).atif)) for calls in records]
    *ours, wrong = atif_errors(*trajectories, {**trajectories[0], "steps": trajectories[0]["steps"][1:]})
    assert (list(filter(None, ours)), bool(wrong)) == ([], True)


def test_each_unit_and_try_has_a_file_of_its_own_inside_the_folder(tmp_path):
    units = ["a#0", "A#0", "a/0", "../../a#0", "日本#0", "語#0", "x" * 999 + "#0", "y" + "x" * 999 + "#0", "con#0"]
    paths = [trajectory_path(tmp_path, unit, number) for unit in units for number in (0, 1)]
    assert len({path.name.lower() for path in paths}) == len(paths)
    assert all(path.parent == tmp_path / "trajectories" and len(path.name) < 100 for path in paths)


async def test_a_run_saves_each_try_and_shows_its_measures(tmp_path):
    def script(request):
        return Reply(status=500) if request.number == 0 else right(request)

    async with ScriptedProvider(script) as provider:
        first = await evenhand.run(recipe(tmp_path, provider, rows=1, retries=0))
        run = await evenhand.resume(first.folder)
    failed, passed = (orjson.loads(trajectory_path(run.folder, "0#0", number).read_bytes()) for number in (0, 1))
    assert (run.trajectory("0#0", 0), run.trajectory("0#0"), run.trajectory("none")) == (failed, passed, None)
    assert (outline(failed), outline(passed)) == ([("user", "Say 0")], [("user", "Say 0"), ("agent", "0")])
    assert [unit.measures.turns for unit in run.units()] == [1]
    shown = (await command("show", run.folder, "--unit", "0#0")).out
    assert "failed calls: 1" in shown and str(trajectory_path(run.folder, "0#0", 1)) in shown


async def test_a_long_record_is_read_beside_the_event_loop_and_an_interruption_waits_for_it():
    async with rigged() as rig:
        await rig.caller().chat("x" * 100_000)
        found = []

        async def unit():
            found.append(await save_trajectory(rig.folder, rig.relay.evidence, AGENT, "u", 0, ()))
            await asyncio.sleep(60)

        task = asyncio.create_task(unit())
        await asyncio.sleep(0)
        assert not found
        task.cancel()
        await asyncio.wait([task])
        assert (task.cancelled(), found[0].turns, trajectory_path(rig.folder, "u", 0).exists()) == (True, 1, True)


async def test_a_trajectory_that_cannot_be_saved_costs_no_unit(caplog):
    async with rigged() as rig:
        await rig.caller().chat()
        (rig.folder / "trajectories").touch()
        assert await save_trajectory(rig.folder, rig.relay.evidence, AGENT, "u", 0, ()) is None
    assert "was not saved" in caplog.text
