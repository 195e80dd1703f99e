"""`command:` agents, and what every installed agent is given."""

import hashlib
import shlex

import pytest

import evenhand
from evenhand import Cause, InputError, Recipe
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.runner.planning.sandboxes import HOW_TO_ANSWER
from tests.agents.installed import EVERY, KEY, attempt, load, question, register, task
from tests.runs import outcomes, right, table
from tests.sandboxes import BOTH

GIVEN = {
    *("EVENHAND_INSTRUCTION_FILE", "EVENHAND_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    *("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
}
ASK = """
import json, os, urllib.request as web
env = os.environ
def ask():
    message = {"role": "user", "content": open(env["EVENHAND_INSTRUCTION_FILE"]).read()}
    body = json.dumps({"model": env["EVENHAND_MODEL"], "messages": [message]}).encode()
    request = web.Request(env["OPENAI_BASE_URL"] + "/chat/completions", body)
    request.add_header("Authorization", "Bearer " + env["OPENAI_API_KEY"])
    return json.load(web.urlopen(request))["choices"][0]["message"]["content"]
"""


def python(code):
    return f"command:python3 -c {shlex.quote(ASK + code)}"


@pytest.mark.parametrize("sandbox", EVERY)
async def test_a_command_calls_the_model_through_the_relay_and_prints_its_answer(tmp_path, monkeypatch, sandbox):
    async with ScriptedProvider(right, key=KEY) as provider:
        run, tried = await attempt(tmp_path, python("print(ask())"), sandbox, **register(provider, monkeypatch))
    assert (tried.outcome, tried.snapshot.answer) == ("passed", "0")
    assert run.result.budget.spent_usd == provider.bill > 0


@pytest.mark.parametrize("sandbox", BOTH)
async def test_it_has_its_token_and_not_the_key(tmp_path, monkeypatch, sandbox):
    async with ScriptedProvider(right, key=KEY) as provider:
        _, called = await attempt(tmp_path, "command:env", sandbox, **register(provider, monkeypatch))
    _, alone = await attempt(tmp_path, "command:env", sandbox)
    env, bare = (dict(line.split("=", 1) for line in one.snapshot.answer.splitlines()) for one in (called, alone))
    assert env.keys() - bare.keys() == GIVEN - {"EVENHAND_INSTRUCTION_FILE"}
    assert KEY not in called.log
    assert env["OPENAI_API_KEY"] == env["ANTHROPIC_API_KEY"] == env["GEMINI_API_KEY"] != ""
    assert (env["EVENHAND_MODEL"], env["OPENAI_BASE_URL"]) == ("m", env["ANTHROPIC_BASE_URL"] + "/v1")
    assert not bare["EVENHAND_INSTRUCTION_FILE"].startswith(bare["PWD"] + "/")


async def test_without_a_model_it_calls_none_and_is_no_control():
    info = (await load("command:true")).info
    assert (info.apis, info.control) == ((), False)
    assert info != (await load("command:false")).info


async def test_the_instruction_stays_text(tmp_path):
    text = "--help @x $(touch a) `touch b` '\" {{api_key}} é\n" * 4500 + "end"
    line = 'command:ls -A; : {{model}}; sha256sum < "$EVENHAND_INSTRUCTION_FILE"'
    _, tried = await attempt(tmp_path, line, "bubblewrap", question(tmp_path, text))
    assert len(text) > 200_000
    assert tried.snapshot.answer == f"{hashlib.sha256((text + HOW_TO_ANSWER).encode()).hexdigest()}  -"


async def test_an_exit_status_is_a_crash_and_the_output_is_kept(tmp_path):
    _, tried = await attempt(tmp_path, "command:echo 0; echo out of ideas >&2; exit 3", setup_check=False)
    assert (tried.outcome, tried.cause) == ("agent_error", Cause.AGENT_CRASH)
    assert "exit status 3: out of ideas" in tried.detail
    assert tried.log.split() == ["0", "out", "of", "ideas"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("echo licence $RANDOM has run out >&2; exit 3", "exit status 3: licence"),
        ("kill -SEGV $$", "each unit's log"),
        ("echo 0 >&2", "answer is empty. Have it print"),
    ],
)
async def test_one_that_never_answers_gets_no_score(tmp_path, line, said):
    recipe = Recipe(benchmark=str(table(tmp_path, 2)), agent=f"command:{line}", sandbox="local", out=tmp_path / "run")
    result = (await evenhand.run(recipe)).result
    assert (result.score, result.stop_cause, outcomes(result)) == (None, Cause.SETUP, {"infrastructure": 2})
    assert said in result.stop_reason


async def test_one_that_retries_a_refusal_for_ever_is_ended(tmp_path, monkeypatch):
    agent = python("print('asking', flush=True)\nwhile True:\n    try: ask()\n    except OSError: pass")
    async with ScriptedProvider(lambda request: Reply(output_tokens=100)) as provider:
        _, tried = await attempt(tmp_path, agent, max_usd_per_unit="0.01", **register(provider, monkeypatch))
    assert (tried.outcome, tried.cause) == ("agent_error", Cause.UNIT_CAP)
    assert provider.requests and tried.log.strip() == "asking"


def passing(folder, *args, **more):
    """A task that any work passes, since a miss takes several more containers to confirm."""
    benchmark = task(folder, *args, **more)
    (folder / "task/tests/test.sh").write_text("#!/bin/bash\necho 1 > /logs/verifier/reward.txt\n")
    return benchmark


async def test_it_runs_as_the_tasks_user(tmp_path):
    benchmark = passing(tmp_path, settings='[agent]\nuser = "nobody"\n')
    line = 'command:id -un; touch ~/mine; cat "$EVENHAND_INSTRUCTION_FILE"'
    _, tried = await attempt(tmp_path, line, "docker", benchmark)
    assert tried.log.strip().splitlines() == ["nobody", "Write done to out.txt."]


async def test_its_home_is_never_the_work_folder(tmp_path):
    benchmark = passing(tmp_path, "FROM python:3.12-slim\nWORKDIR /root\n")
    _, tried = await attempt(tmp_path, "command:ls -A | grep -c evenhand; ls ~/.evenhand", "docker", benchmark)
    assert tried.log.split() == ["0", "instruction.md"]


@pytest.mark.parametrize(
    ("agent", "system", "message"),
    [("command: ", None, "needs a shell line"), ("command:true", "Be brief.", "no way to receive --system-prompt")],
)
async def test_what_it_cannot_do_is_refused(agent, system, message):
    with pytest.raises(InputError, match=message):
        await load(agent, system)
