"""Against a real llama.cpp server, which .ci/serve-model starts."""

import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import aiohttp
import orjson
import pytest
from filelock import FileLock

import evenhand as api
from evenhand import Cause, InputError, Role
from evenhand.records.provider import Api, Provider
from tests.real_parts import public_data, require
from tests.rig import rigged_to
from tests.runs import evenhand, outcomes, result_in, table


@pytest.fixture
def url(tmp_path_factory):
    """One test at a time, so that the server's counters are that test's own."""
    found = os.environ.get("EVENHAND_TEST_MODEL_URL")
    require(found, "no model server: start .ci/serve-model, and set EVENHAND_TEST_MODEL_URL to its /v1")
    with FileLock(tmp_path_factory.getbasetemp().parent / "model.lock"):
        yield found


@pytest.fixture
def quartered(url):
    """A second server on the same weights, whose four slots divide the window. It is asked to generate nothing."""
    script = Path(__file__).parents[1] / ".ci" / "serve-model"
    require(subprocess.run([script, "--installed"]).returncode == 0, "no weights: run .ci/serve-model --install")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = os.environ | {"MODEL_PORT": str(port), "MODEL_SLOTS": "4"}
    with subprocess.Popen([script], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not is_ready(port):
                assert server.poll() is None, "the second server did not start"
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_ready(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        return b" 200 " in connection.recv(100)
    return False


def tokens_generated(url):
    with urlopen(url.removesuffix("/v1") + "/metrics") as reply:
        lines = reply.read().decode().splitlines()
    return next(int(float(line.split()[1])) for line in lines if line.startswith("llamacpp:tokens_predicted_total"))


async def prompt_tokens(url, request):
    """By the server's own template and tokenizer."""
    async with aiohttp.ClientSession(url.removesuffix("/v1")) as session:
        prompt = await (await session.post("/apply-template", json=orjson.loads(request))).json()
        tokens = await (await session.post("/tokenize", json={"content": prompt["prompt"]})).json()
    return len(tokens["tokens"])


async def test_humaneval_with_token_counts_equal_to_the_servers(tmp_path, url):
    before = tokens_generated(url)
    ended = await evenhand(
        *("run", "humaneval", "--data", public_data("humaneval"), "--base-url", url, "--model", "smollm2-360M"),
        *(part for number in (23, 53) for part in ("--include", f"HumanEval/{number}")),
        *("--temperature", 0, "--max-tokens", 200, "--price", "1,2", "--max-usd", 1, "--out", tmp_path),
    )
    run = api.show(tmp_path)
    assert (ended.status, run.result.scripted, run.result.key.sandbox) == (0, False, "bubblewrap")
    assert outcomes(run.result)["passed"] >= 1
    tokens = run.result.tokens[Role.AGENT]
    assert tokens.output == tokens_generated(url) - before
    asked = [call for call in run.calls() if call.sent.role is Role.AGENT]
    assert tokens.input == sum([await prompt_tokens(url, call.sent.request) for call in asked])
    assert run.result.budget.spent_usd * 10**6 == tokens.input + 2 * tokens.output


async def test_plain_questions_score_as_a_reader_would_score_them(tmp_path, url):
    known = {"capital of France": "Paris", "largest planet": "Jupiter", "chemical symbol for gold": "Au"}
    # The model names Tokyo, which the last row does not expect.
    rows = [*(f"What is the {what}?,{answer}" for what, answer in known.items()), "Who wrote Hamlet?,Shakespeare"]
    (tmp_path / "plain.csv").write_text("\n".join(["question,answer", *rows, "What is the capital of Japan?,Kyoto"]))
    options = {"base_url": url, "model": "smollm2-360M", "temperature": 0, "max_tokens": 40, "out": tmp_path / "run"}
    run = await api.run(api.Recipe(benchmark=str(tmp_path / "plain.csv"), **options))
    replies = [run.tries(unit.id)[-1].snapshot.answer for unit in run.units()]
    assert [unit.outcome for unit in run.units()] == ["passed"] * 4 + ["failed"], replies


async def test_gsm8k(tmp_path, url):
    ended = await evenhand(
        *("run", "gsm8k", "--data", public_data("gsm8k"), "--base-url", url, "--model", "smollm2-360M"),
        *("--limit", 1, "--max-tokens", 8, "--out", tmp_path),
    )
    assert (ended.status, result_in(tmp_path)["tokens"]["agent"]["output"]) == (0, 8)
    assert "95% interval" in ended.out and "unknown for 1 call with no price" in ended.out


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])
async def test_the_built_in_agent_speaks_each_protocol_and_an_overflow_is_its_own(tmp_path, url, protocol):
    assert (await evenhand("providers", "add", "mine", "--url", f"{protocol}={url}", "--local")).status == 0
    recipe = api.Recipe(
        benchmark=str(table(tmp_path, 2, {1: "word " * 5000})),
        model="mine/smollm2-360M",
        max_tokens=8,
        out=tmp_path / "run",
    )
    run = await api.run(recipe)
    assert [unit.cause for unit in run.units()] == [None, Cause.CONTEXT_WINDOW]
    assert run.tries("0#0")[0].snapshot.answer.strip()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "turns"), [("chat/completions", "messages"), ("responses", "input"), ("messages", "messages")]
)
async def test_each_protocol_is_metered_and_keeps_the_cap(url, path, turns, stream):
    body = {
        "model": "m",
        turns: [{"role": "user", "content": "Count from 1 to 100."}],
        "temperature": 0,
        "stream": stream,
    }
    before = tokens_generated(url)
    async with rigged_to(Provider(name="llama", urls=dict.fromkeys(Api, url), local=True), price="0,1000") as rig:
        caller = rig.caller(usd="0.018")
        assert (await caller.post(f"/v1/{path}", body)).status == 200
        (call,) = rig.calls()
    assert call.settled.usage.output == tokens_generated(url) - before == call.sent.limit_sent
    assert 0 < call.settled.usage.input < 128
    assert caller.causes == [Cause.UNIT_CAP]


async def test_the_probe_finds_the_window_at_two_sizes(tmp_path, url, quartered):
    benchmark = str(table(tmp_path, 1, {0: "word " * 5000}))
    for base_url, window in ((url, 2048), (quartered, 512)):
        recipe = api.Recipe(benchmark=benchmark, model="smollm2-360M", base_url=base_url, out=tmp_path / str(window))
        with pytest.raises(InputError, match=f"has only {window:,} tokens, as llama.cpp reports.*--ctx-size"):
            await api.run(recipe.model_copy(update={"context_window": window + 1}))
        run = await api.run(recipe)
        trial, _ = run.calls()
        assert run.result.key.context_window == window and "refused a longer trial" in " ".join(run.result.notes)
        assert (trial.sent.role, orjson.loads(trial.settled.response)["error"]["n_ctx"]) == (Role.PROBE, window)
