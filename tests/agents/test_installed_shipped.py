"""The shipped agents, the real programs, in sandboxes with no network."""

import json
import os
import shutil

import pytest

from evenhand import Cause
from evenhand.providers.scripted import Reply, ScriptedProvider, shell
from evenhand.providers.scripted.models import SUBMIT
from tests.agents.installed import ISOLATED, KEY, attempt, question, register, shared_builds  # noqa: F401
from tests.real_parts import require

SPEAKS = {
    "pi": ["chat", "responses", "messages"],
    "mini-swe-agent": ["chat"],
    "codex": ["responses"],
    "claude-code": ["messages"],
}
NAMED = os.environ.get("EVENHAND_TEST_AGENTS", "").replace(",", " ").split()
# The others are large, so they are no part of the ordinary suite.
AGENTS = list(dict.fromkeys(["pi", *NAMED]))
GREET = {"benchmark": "starter", "include": ["greet"]}
WRITE = 'echo \'import sys; print("Hello, %s!" % (sys.argv[1:] or ["world"])[0])\' > greet.py; echo written'

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(autouse=True)
def real_part(agent):
    require(agent in NAMED, f"{agent} is downloaded only if EVENHAND_TEST_AGENTS names it")
    require(agent == "mini-swe-agent" or (shutil.which("node") and shutil.which("npm")), "node and npm are missing")


def running(*commands):
    """Each command in turn, and then an ending that the agent takes."""

    def script(request):
        steps = [*commands, *[SUBMIT] * (SUBMIT in json.dumps(request.body))]
        if (tool := shell.shell_of(request)) and (rest := steps[len(request.tool_results) :]):
            return Reply("", tool_calls=(shell.call(request, tool, rest[0]),))
        return Reply("Done.")

    return script


def texts(value):
    if isinstance(value, dict | list):
        return [text for part in (value.values() if isinstance(value, dict) else value) for text in texts(part)]
    return [value] if isinstance(value, str) else []


@pytest.mark.parametrize("sandbox", ISOLATED)
@pytest.mark.parametrize(("agent", "protocol"), [(agent, api) for agent in AGENTS for api in SPEAKS[agent]])
async def test_it_solves_a_starter_task_under_a_strict_cap(tmp_path, monkeypatch, agent, protocol, sandbox):
    async with ScriptedProvider(running(f"{WRITE}; env"), key=KEY) as provider:
        model = register(provider, monkeypatch, protocol)
        run, tried = await attempt(tmp_path, agent, sandbox, max_usd="5", **GREET, **model)
    assert tried.outcome == "passed", tried
    assert {(request.api, request.model) for request in provider.requests} == {(protocol, "m")}
    assert run.result.budget.spent_usd == provider.bill

    steps = run.trajectory("greet#0")["steps"]
    [step] = [step for step in steps if any("greet.py" in text for text in texts(step.get("tool_calls")))]
    [result] = step["observation"]["results"]
    assert result["source_call_id"] == step["tool_calls"][0]["tool_call_id"]
    assert ("written" in result["content"], "HOME=" in result["content"], KEY in result["content"]) == (
        True,
        True,
        False,
    )
    assert sum(step["source"] == "agent" for step in steps) == len(provider.requests)


@pytest.mark.parametrize("sandbox", ISOLATED)
@pytest.mark.parametrize("agent", AGENTS)
async def test_a_unit_cap_stops_it(tmp_path, monkeypatch, agent, sandbox):
    def endless(request):
        tool = shell.shell_of(request)
        return Reply("", tool_calls=(shell.call(request, tool, "true"),) if tool else (), output_tokens=8000)

    async with ScriptedProvider(endless) as provider:
        model = register(provider, monkeypatch)
        run, tried = await attempt(tmp_path, agent, sandbox, max_usd_per_unit="0.5", **GREET, **model)
    assert (tried.outcome, tried.cause) == ("agent_error", Cause.UNIT_CAP)
    assert len(provider.requests) > 1
    assert run.result.budget.spent_usd == provider.bill <= 0.5


@pytest.mark.parametrize("agent", AGENTS)
async def test_the_built_in_scripted_model_works_through_it(tmp_path, agent):
    _, tried = await attempt(tmp_path, agent, model="scripted/perfect", **GREET)
    assert tried.outcome == "passed", tried


@pytest.mark.parametrize("start", ["--help", "@/etc/passwd", "/help"])
@pytest.mark.parametrize("agent", AGENTS)
async def test_the_instruction_and_the_system_prompt_arrive_as_they_are(tmp_path, monkeypatch, agent, start):
    odd = "{{ task }} {% raw %} $(id) \\n \"é\" '😀'\nnext"
    text = f"{start} {odd}" + " word" * 40_000 * (start == "--help")
    (tmp_path / "system.txt").write_text(system := f"Be brief. {odd}")
    async with ScriptedProvider(running("echo 0 > answer.txt")) as provider:
        more = {"system_prompt": tmp_path / "system.txt", **register(provider, monkeypatch)}
        _, tried = await attempt(tmp_path, agent, benchmark=question(tmp_path, text), **more)
    assert tried.outcome == "passed", tried
    sent = texts(next(request for request in provider.requests if request.tools).body)
    assert any(text in one for one in sent)
    assert any(system in one for one in sent)
    assert not any("root:x:" in one for one in sent)
