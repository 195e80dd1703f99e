"""The reference agent: its tools in a real box, and its loop through whole runs."""

from contextlib import aclosing, asynccontextmanager

import orjson
import pytest

import evenhand
from evenhand import Cause, Recipe
from evenhand.agents.prompts import Prompts
from evenhand.agents.reference import Reference
from evenhand.agents.reference.loop import GARBLED, SYSTEM
from evenhand.agents.reference.tools import MAX_EDITED, MAX_OUTPUT, Toolbox
from evenhand.protocols import DIALECTS
from evenhand.protocols.common import turns
from evenhand.protocols.common.turns import ToolResult, ToolSpec, Turn
from evenhand.providers.scripted import Reply, ScriptedProvider, ToolCall
from evenhand.providers.scripted.protocol import SIGNATURE
from evenhand.records.agent import Work
from evenhand.records.base import digest
from evenhand.records.box import Access
from evenhand.records.call import Endpoint
from evenhand.records.provider import Api
from evenhand.records.stage import Step
from evenhand.runner.planning.sandboxes import EMPTY
from tests import runs
from tests.harbor import atif_errors
from tests.real_parts import require_docker
from tests.relay.canned import GENERATING, canned, completion
from tests.rig import rigged
from tests.sandboxes import BOTH, nap, opened, sleepers
from tests.sizes import full_size
from tests.test_real_model import url  # noqa: F401


@asynccontextmanager
async def tools(sandbox="bubblewrap"):
    async with opened(sandbox) as host, host.open(EMPTY, Access()) as box:

        async def use(name, /, **arguments):
            result = await Toolbox(box, None).use(turns.ToolRequest("1", name, arguments))
            assert result.failed == result.text.startswith("Error: ")
            return result.text

        yield use


@pytest.mark.parametrize("sandbox", BOTH)
async def test_files_are_written_edited_and_read_where_the_shell_sees_them(sandbox):
    path, filler = "-a dir/it's $x.txt", "filler\r\n" * 40_000
    async with tools(sandbox) as use:
        assert await use("write", path=path, content=f"é one\r\n{filler}") == f"Wrote {path}."
        await use("bash", command="printf '\\377\\0' | tee -a ./-a*/*; chmod 750 ./-a*/*; cp ./-a*/* before")
        assert await use("edit", path=path, old="one", new="t&w\\o") == f"Edited {path}."
        compared = await use("bash", command="cmp <(tail -n +2 before) <(tail -n +2 ./-a*/*) && stat -c %a ./-a*/*")
        assert compared == "750\n"
        start = await use("read", path=f"{(await use('bash', command='pwd')).strip()}/{path}")
        assert start.startswith("é t&w\\o\r\nfiller") and len(start) < MAX_OUTPUT + 100
        assert start.endswith(f"filler\r\n[cut here; the next line is {start.count(chr(10)) + 1}]")
        assert await use("read", path=path, line=40_001) == "filler\r\n\ufffd\0"
        await use("write", path="~/note", content="home")
        assert await use("bash", command="cat ~/note") == "home"


async def test_what_goes_wrong_goes_back_to_the_model():
    async with tools() as use:
        await use("bash", command=f"echo aa > twice; mkfifo pipe; head -c {MAX_EDITED + 1} /dev/zero > large")
        for name, arguments, said in [
            ("use", {}, "no tool 'use'. The tools are bash, read, write, edit."),
            ("bash", {"cmd": "ls"}, "bash takes command, timeout (optional). It got cmd."),
            ("bash", {"command": ["ls"]}, "command must be a string"),
            ("bash", {"command": "ls", "timeout": 0}, "timeout must be a whole number"),
            ("read", {"path": "a\0"}, "NUL"),
            ("read", {"path": "a" * 200_000}, "too long"),
            ("read", {"path": "pipe"}, "There is no file pipe."),
            ("write", {"path": "twice/x", "content": "x" * 10**6}, "twice"),
            ("edit", {"path": "twice", "old": "a", "new": "b"}, "occurs 2 times"),
            ("edit", {"path": "twice", "old": "c", "new": "b"}, "occurs 0 times"),
            ("edit", {"path": "twice", "old": "", "new": "b"}, "old is empty"),
            ("write", {"path": "twice", "content": "a\n[900 characters removed to save room]"}, "the real text"),
            ("edit", {"path": "large", "old": "a", "new": "b"}, "larger than"),
        ]:
            text = await use(name, **arguments)
            assert text.startswith("Error: ") and said in text
        assert await use("read", path="twice", line=None) == "aa\n"


async def test_commands_are_bounded_in_output_and_time_and_servers_live_on():
    kept, ended = nap(), nap()
    async with tools() as use:
        assert await use("bash", command="echo a; echo b >&2; cat; echo c; exit 3") == "a\nb\nc\n\n[exit status 3]"
        assert await use("bash", command=f": {'x' * 300_000}") == "[no output]"
        long = await use("bash", command="seq 1000000")
        assert long.startswith("1\n2\n") and long.endswith("\n1000000\n") and len(long) < MAX_OUTPUT + 100
        await use("bash", command=f"mkfifo go done; (read < go; echo noise; echo alive > done; sleep {kept}) &")
        assert (await use("bash", command=f"sleep {ended}", timeout=1), sleepers(ended)) == ("[stopped after 1 s]", [])
        assert await use("bash", command="echo > go; cat done") == "alive\n"
    assert not sleepers(kept)


async def test_every_tool_has_only_the_rights_of_the_steps_user():
    require_docker()
    calls = (
        ToolCall("bash", {"command": "id -un"}),
        ToolCall("read", {"path": "/tmp/roots"}),
        ToolCall("edit", {"path": "/tmp/open", "old": "x", "new": "y"}),
        ToolCall("write", {"path": "/tmp/own", "content": "a"}),
        ToolCall("edit", {"path": "/tmp/own", "old": "a", "new": "b"}),
        ToolCall("bash", {"command": "stat -c %U /tmp/own; cat /tmp/own"}),
    )
    async with (
        rigged(lambda request: Reply(tool_calls=() if request.number else calls)) as rig,
        opened("docker") as host,
        aclosing(Reference(Prompts(None, {}))) as agent,
    ):
        await host.prepare(EMPTY)
        async with host.open(EMPTY, Access()) as box:
            await box.exec(["bash", "-c", "cd /tmp; echo x | tee open roots; chmod 600 roots"], user="root")
            endpoint = Endpoint(rig.relay.url, rig.caller().token, "m", Api.CHAT)
            assert await agent.act(Work(None, Step("Go.", user="nobody"), endpoint, box, print)) == "ok"
    name, read, edited, *_, own = rig.provider.requests[-1].tool_results
    assert (name, own) == ("nobody\n", "nobody\nb")
    assert "/tmp/roots: Permission denied" in read and "/tmp/open: Permission denied" in edited


async def run_on(folder, api, address, rows=1, **more):
    """The agent's unit, with a provider that speaks only this protocol."""
    assert (await runs.evenhand("providers", "add", "mine", "--url", f"{api}={address}", "--local")).status == 0
    settings = {"model": "mine/m", "price": "2,10", "agent": "reference", "out": folder / "run", "retries": 0}
    async with opened("bubblewrap"):
        return await evenhand.run(Recipe(**{"benchmark": str(runs.table(folder, rows))} | settings | more))


@pytest.mark.parametrize("api", GENERATING)
async def test_the_loop_in_each_protocol_under_a_cap(tmp_path, api):
    first = (ToolCall("write", {"path": "n", "content": "0"}), ToolCall("bash", '{"command": '))
    replies = [Reply(thought="Hm.", tool_calls=first), Reply("", tool_calls=(ToolCall("read", {"path": "n"}),))]

    def script(request):
        return replies[request.number] if request.number < 2 else Reply(request.tool_results[-1])

    async with ScriptedProvider(script) as provider:
        run = await run_on(tmp_path, api, provider.provider.urls[api], max_usd="1", reasoning_effort="low")
    assert [(unit.outcome, unit.measures.turns) for unit in run.units()] == [("passed", 3)]
    assert run.result.key.sampler == {"reasoning_effort": "low"}
    last = provider.requests[-1]
    assert list(last.tools) == ["bash", "read", "write", "edit"]
    assert [text[:6] for text in last.tool_results] == ["Wrote ", "Error:", "0"]
    sent = orjson.dumps(last.body).decode()
    assert "Hm." in sent and (api is Api.CHAT or SIGNATURE in sent)
    assert '{\\"command\\": "' not in sent
    assert sent.count("cache_control") == 2 * (api is Api.MESSAGES)


@pytest.mark.parametrize(("api", "model"), [(Api.MESSAGES, "m"), (Api.CHAT, "anthropic/claude")])
def test_cache_marks_are_all_that_changes_in_the_turns_already_sent(api, model):
    dialect, history, bodies = DIALECTS[api], ["Task"], []
    for _ in range(3):
        bodies.append(orjson.dumps(dialect.body(model, None, history, [ToolSpec("t", "", {})])["messages"]))
        call = turns.ToolRequest("1", "t", {})
        history += [Turn("", [call], [{"role": "assistant"}]), [ToolResult(call, "r")]]
    mark = b',"cache_control":{"type":"ephemeral"}'
    assert [body.count(mark) for body in bodies] == [1, 2, 2]
    assert all(bodies[2].replace(mark, b"").startswith(body.replace(mark, b"")[:-1]) for body in bodies)
    assert "cache_control" not in str(dialect.body(model, None, ["A lone question"], ()))


@pytest.mark.parametrize(
    ("api", "reply", "cause"),
    [
        (Api.CHAT, {"choices": [{"finish_reason": "content_filter"}]}, None),
        (Api.CHAT, completion(None, content=None, refusal="No.", tool_calls=None), None),
        (Api.RESPONSES, {"status": "incomplete", "output": []}, Cause.TURN_BUDGET),
        (Api.MESSAGES, {"content": [], "stop_reason": "refusal"}, None),
        (Api.GEMINI, {"promptFeedback": {"blockReason": "SAFETY"}}, None),
        (Api.GEMINI, {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, Cause.TURN_BUDGET),
        (
            Api.CHAT,
            completion(None, tool_calls=[{"function": {"arguments": "[" * 999 + "]" * 999}}]),
            Cause.TURN_BUDGET,
        ),
        (Api.CHAT, completion(None, tool_calls="bash"), Cause.PROVIDER),
    ],
)
async def test_a_blocked_or_garbled_reply_is_the_models_and_a_broken_one_the_providers(tmp_path, api, reply, cause):
    async with canned(reply) as rig:
        run = await run_on(tmp_path, api, rig.targets["m"].route.provider.urls[api], max_turns=2)
    (unit,) = run.units()
    assert (unit.cause, unit.outcome) == (cause, cause.outcome if cause else "failed")
    assert (GARBLED.encode() in rig.provider.seen[-1][2]) == ("MALFORMED" in str(reply))


async def test_the_key_tells_system_prompts_apart_and_the_users_replaces_the_agents_own(tmp_path):
    (path := tmp_path / "system.txt").write_text("Be terse.")
    async with ScriptedProvider(runs.right) as provider:
        run = await run_on(tmp_path, Api.CHAT, provider.url, system_prompt=path)
    own, given = Reference(Prompts(None, {})).info, run.result.key.agent
    assert "Be terse." in str(provider.requests[0].body) and SYSTEM not in str(provider.requests[0].body)
    assert (set(own.prompts), given.prompts) == ({"built_in", "tools"}, own.prompts | {"system": digest("Be terse.")})


@full_size
async def test_built_in_models_solve_their_share_of_tasks_the_same_every_time(tmp_path):
    async def passes(model, name, **more):
        chosen = {"include": ["*greet", "*fix-median"], "sandbox": "bubblewrap", "out": tmp_path / name}
        run = await evenhand.run(Recipe(benchmark="starter", model=f"scripted/{model}", **chosen | more))
        assert all(unit.cause is None for unit in run.units())
        return sorted(unit.problem for unit in run.units() if unit.outcome == "passed")

    async with opened("bubblewrap"):
        assert (len(await passes("perfect", "a")), await passes("wrong", "b")) == (2, [])
        some = await passes("weak", "c", k=3, concurrency=1)
        assert 0 < len(some) < 6 and some == await passes("weak", "d", k=3, concurrency=6)
    saved = list(tmp_path.glob("*/trajectories/*"))
    assert atif_errors(*saved) == [[]] * 16


async def test_the_real_model_makes_a_real_tool_call(tmp_path, url):  # noqa: F811
    for name, text in {
        "task.toml": 'schema_version = "1.4"',
        "instruction.md": "Use the bash tool to run: echo hello > hello.txt",
        "environment/Dockerfile": "FROM python:3.12-slim\nWORKDIR /app\n",
        "tests/test.sh": "#!/bin/bash\ngrep -cx hello /app/hello.txt > /logs/verifier/reward.txt\n",
    }.items():
        (path := tmp_path / "hello" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    limits = {"temperature": 0, "max_tokens": 48, "max_turns": 2, "sandbox": "bubblewrap"}
    run = await run_on(tmp_path, Api.CHAT, url, benchmark=str(tmp_path / "hello"), **limits)
    (unit,) = run.units()
    step = next(step for step in run.trajectory(unit.id)["steps"] if step["source"] == "agent")
    assert step["tool_calls"][0]["function_name"] == "bash"
    # A second turn shows that the server took the call and its result back.
    assert (unit.checks[0].status, unit.measures.turns) == ("PASS", 2)


def test_gemini_gets_no_schema_for_a_tool_without_arguments():
    bare = ToolSpec("list", "Lists.", {"type": "object", "properties": {}})
    body = DIALECTS[Api.GEMINI].body("m", None, ["Go."], [bare])
    assert body["tools"] == [{"functionDeclarations": [{"name": "list", "description": "Lists."}]}]
