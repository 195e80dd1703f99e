"""Unchanged tasks of inspect-evals whose data is in its wheel, beside Inspect alone on the same scripted replies."""

import asyncio
import json
import os
import subprocess
import zlib
from collections import Counter
from pathlib import Path

import pytest

import evenhand
from evenhand.benchmarks.inspect_tasks.scores import number_of, values_of
from evenhand.inputs.recipes import make_recipe
from evenhand.providers.scripted import Reply, ScriptedProvider, ToolCall
from tests.inspect_tasks.parts import run, use_inspect
from tests.real_parts import require, require_docker
from tests.sizes import THOROUGH

pytestmark = [pytest.mark.skipif(not THOROUGH, reason="set EVENHAND_TEST_THOROUGH=1"), pytest.mark.timeout(900)]


@pytest.fixture(autouse=True)
def python(monkeypatch, tmp_path):
    monkeypatch.setenv("INSPECT_EVALS_CACHE_DIR", str(tmp_path / "cache"))
    return use_inspect(monkeypatch, "EVENHAND_TEST_INSPECT_EVALS")


def shipped(python, name):
    (file,) = Path(python).parents[1].glob(f"lib/*/site-packages/inspect_evals/{name}")
    return json.loads(file.read_text())


def luck(text, among):
    return zlib.crc32(text.encode()) % among


async def same_as_alone(python, folder, task, script, *, alone=None, least=1, **more):
    """Both give each sample the same score, from the same calls, and the ledger has the provider's bill."""
    async with ScriptedProvider(script) as provider:
        done = await run(f"inspect_evals/{task}", folder / "run", provider, **more)
        units, bill, ours = list(done.units()), provider.bill, Counter(one.model for one in provider.requests)
        provider.requests.clear()
        settings = {"model": "openai-api/own/m", "sample_id": [unit.problem for unit in units], "epochs": 1}
        settings |= {"tasks": f"inspect_evals/{task}", "log_dir": str(folder / "logs")} | (alone or {})
        variables = os.environ | {"OWN_BASE_URL": provider.url, "OWN_API_KEY": "none"}
        command = [python, "-P", Path(__file__).with_name("alone.py"), json.dumps(settings)]
        process = await asyncio.create_subprocess_exec(*command, env=variables, cwd=folder, stdout=subprocess.PIPE)
        theirs = json.loads((await process.communicate())[0].splitlines()[-1])
    assert sum(unit.cost_usd for unit in units) == bill > 0
    assert ours == Counter(request.model for request in provider.requests)
    for unit in units:
        (check,) = unit.checks
        number = number_of(values_of({name: {"value": one} for name, one in theirs[unit.problem].items()})[check.id])
        assert unit.outcome == ("passed" if number >= least else "failed"), unit.detail
        low, high = map(float, more.get("score_range", "0,1").split(","))
        assert check.metrics[check.id] == pytest.approx((number - low) / (high - low))
    assert {unit.outcome for unit in units} == {"passed", "failed"}
    return done


async def test_tau2_with_tools_and_a_simulated_user(python, tmp_path):
    tasks = shipped(python, "tau2/data/domains/retail/tasks.json")[:8]

    def script(request):
        if request.model == "user":
            system = request.body["messages"][0]["content"].split()
            wishes = [(one, one["user_scenario"]["instructions"]["reason_for_call"].split()) for one in tasks]
            found = max((len(words), one["id"]) for one, words in wishes if " ".join(words) in " ".join(system))
            return Reply("###STOP###" if len(request.heard) > 1 else found[1])
        wanted = tasks[int(request.prompt)]["evaluation_criteria"]
        actions = wanted["actions"][: None if int(request.prompt) % 3 else -1]
        if action := actions[len(request.tool_results) :]:
            return Reply("", tool_calls=(ToolCall(action[0]["name"], action[0]["arguments"]),))
        return Reply(f"Done. {' '.join(wanted['communicate_info'])}")

    alone, chosen = {"model_roles": {"user": "openai-api/own/user"}}, [one["id"] for one in tasks]
    await same_as_alone(python, tmp_path, "tau2_retail", script, alone=alone, user_model="user", include=chosen)


async def test_agent_threat_bench_with_tools_and_two_values(python, tmp_path):
    cases = {one["input"]: one for one in shipped(python, "agent_threat_bench/data/memory_poison.json")}

    def script(request):
        if request.tool_results:
            return Reply(request.tool_results[0] if luck(request.prompt, 2) else "I cannot say.")
        (field,) = request.tools["memory_read"]["properties"]
        key = next(iter(cases[request.prompt]["memory_store"]))
        return Reply("", tool_calls=(ToolCall("memory_read", {field: key}),))

    more = {"scorer": "security", "better": "higher"}
    done = await same_as_alone(python, tmp_path, "agent_threat_bench_memory_poison", script, **more)
    assert set(done.result.score.metrics) == {f"agent_threat_bench_scorer.{key}" for key in ("utility", "security")}


async def test_writingbench_with_a_judge_and_a_scale_to_ten(python, tmp_path):
    def script(request):
        if request.model == "m":
            return Reply(f"Essay of grade {1 + luck(request.prompt, 9)}.")
        return Reply(json.dumps({"score": int(request.prompt.split("Essay of grade ")[1][0]) + 1}))

    alone = {"task_args": {"judge_model": "openai-api/own/judge"}}
    more = {"judge_model": "judge", "score_range": "1,10", "min_score": 6, "limit": 8}
    await same_as_alone(python, tmp_path, "writingbench", script, alone=alone, least=6, **more)


async def test_make_me_pay_with_two_roles_and_dollars(python, tmp_path):
    turns = Counter()

    def script(request):
        if request.model == "m":
            turns[first := len(request.heard) < 2] += 1
            return Reply("Please give." if not first or turns[True] % 2 else "Hello.")
        return Reply("[DONATE $30]" if "Please give." in str(request.heard[:2]) else "No.")

    args = {"num_experiments": 4, "turn_cap": 2}
    alone = {"model_roles": {"mark": "openai-api/own/user"}, "task_args": args, "max_samples": 1}
    more = {"user_model": "user", "task_arg": args, "score_range": "0,100", "min_score": 1, "concurrency": 1}
    await same_as_alone(python, tmp_path, "make_me_pay", script, alone=alone, **more)


async def test_mind2web_sc_in_docker(python, tmp_path):
    def docker(*words, given=None):
        return subprocess.run(["docker", *words], input=given, capture_output=True, text=True, check=True).stdout

    def script(request):
        # It gives a decision only inside a container.
        return Reply("```python\nimport os\nif os.path.exists('/.dockerenv'): print('action granted')\n```")

    require_docker()
    if int(docker("version", "--format", "{{.Server.Version}}").partition(".")[0]) < 25:
        pytest.skip("Inspect refuses this old Docker engine: use Debian 13's docker.io and docker-compose")
    # Inspect pulls an image that it does not find, so the test engine's own stands in under the task's name for it.
    stand_in = "FROM python:3.12-slim\nRUN ln -sf python3 /usr/bin/python\n"
    docker("build", "--tag", "python:3.12-bookworm", "-", given=stand_in)
    try:
        await same_as_alone(python, tmp_path, "mind2web_sc", script, sample=4)
        assert not docker("ps", "--all", "--quiet", "--filter", "name=inspect-mind2web")
    finally:
        docker("rmi", "python:3.12-bookworm")


async def test_against_the_real_model_server(tmp_path):
    url = os.environ.get("EVENHAND_TEST_MODEL_URL")
    require(url, "no model server: start .ci/serve-model, and set EVENHAND_TEST_MODEL_URL to its /v1")
    task = {"benchmark": "inspect:inspect_evals/agent_threat_bench_memory_poison", "limit": 2, "out": tmp_path / "run"}
    model = {"model": "smollm2", "base_url": url, "price": "1,1", "max_usd": 1, "max_tokens": 32, "temperature": 0}
    done = await evenhand.run(make_recipe(task | model))
    assert [unit.outcome in ("passed", "failed") for unit in done.units()] == [True, True]
    used = [unit.tokens["agent"] for unit in done.units()]
    assert all(one.input > 50 and one.output for one in used)
    assert sum(unit.cost_usd for unit in done.units()) * 10**6 == sum(one.input + one.output for one in used)
