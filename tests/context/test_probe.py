"""The context probe: what each server reports, the trial calls, and what is refused."""

from decimal import Decimal

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import evenhand as api
from evenhand import Cause, InputError, KeyMismatchError, Role
from evenhand.providers.scripted import Reply, ScriptedProvider, Window
from evenhand.providers.windows import ServerKind, ServerWindow, reported
from evenhand.records.provider import Api, Provider, Route
from tests.runs import evenhand, flags, outcomes, recipe, right, table

RAISED_BY = {
    "llama.cpp": "--ctx-size",
    "vllm": "--max-model-len",
    "ollama": "OLLAMA_CONTEXT_LENGTH",
    "lmstudio": "--context-length",
    "omlx": "max_context_window",
}


def answering(request):
    return right(request) if "Say " in request.prompt else Reply()


def trials(run):
    return [call for call in run.calls() if call.sent.role is Role.PROBE]


def notes(run):
    return " ".join(run.result.notes)


@pytest.mark.parametrize("server", RAISED_BY)
async def test_each_server_reports_its_window_and_a_larger_one_is_refused_with_how_to_raise_it(tmp_path, server):
    window = Window(3000, "drop_oldest" if server == "ollama" else "error", server)
    async with ScriptedProvider(answering, window=window) as provider:
        with pytest.raises(InputError, match=rf"is 3,001, but custom/m has only 3,000 .*{RAISED_BY[server]}"):
            await api.run(recipe(tmp_path, provider, context_window=3001))
        assert not (tmp_path / "run").exists() and not any("Say" in r.prompt for r in provider.requests)
        before, billed = len(provider.requests), provider.bill
        run = await api.run(recipe(tmp_path, provider, rows=2))
    assert (run.result.key.context_window, run.result.score.pass_rate) == (3000, 1)
    (trial,) = trials(run)
    assert trial.sent.limit_sent == 1 and provider.requests[before].input_tokens > 3000
    assert run.result.budget.spent_usd == provider.bill - billed
    assert "is 3,000 tokens" in notes(run) and ("gave no error" if server == "ollama" else "refused") in notes(run)


@pytest.mark.parametrize(
    ("server", "overflow"), [("ollama", "drop_oldest"), ("lmstudio", "cut_middle"), ("llama.cpp", "error")]
)
async def test_the_trial_finds_the_real_window_of_a_server_that_overstates_it(tmp_path, server, overflow):
    async with ScriptedProvider(answering, window=Window(3000, overflow, server, reported=8192)) as provider:
        with pytest.raises(InputError, match=r"as a trial call found, though .* reports 8,192"):
            await api.run(recipe(tmp_path, provider, context_window=8000))
        run = await api.run(recipe(tmp_path, provider, benchmark=str(table(tmp_path, 1, {0: "word " * 1800}))))
    assert 2700 < run.result.key.context_window <= 3000 and run.result.score.pass_rate == 1


async def test_a_cheap_run_never_has_a_large_window_filled(tmp_path):
    async with ScriptedProvider(answering, window=Window(200_000, "drop_oldest", "ollama")) as provider:
        run = await api.run(recipe(tmp_path, provider))
    assert run.result.key.context_window == 200_000 and run.result.tokens[Role.PROBE].input < 10


async def test_no_trial_goes_to_a_remote_server_or_an_unrecognised_one(tmp_path):
    async with ScriptedProvider(right, window=Window(3000, server="vllm")) as provider:
        assert (await evenhand("providers", "add", "far", "--url", provider.url, "--remote")).status == 0
        far = await api.run(recipe(tmp_path, provider, rows=1, model="far/m", base_url=None))
        provider.window = Window(3000)
        unknown = await api.run(recipe(tmp_path, provider, rows=1, out=tmp_path / "unknown"))
        given = await api.run(recipe(tmp_path, provider, rows=1, out=tmp_path / "given", context_window=9000))
    assert [run.result.key.context_window for run in (far, unknown, given)] == [3000, None, 9000]
    assert len(provider.requests) == 3


async def test_trials_are_under_the_cap_also_across_arms_and_sessions(tmp_path):
    def script(request):
        return answering(request) if "Say " not in request.prompt else right(request, output_tokens=100)

    async with ScriptedProvider(script, window=Window(2048, "drop_oldest", "ollama")) as provider:
        small = await api.run(recipe(tmp_path, provider, max_usd="0.0045", max_tokens=100))
        assert "No trial call confirmed" in notes(small) and provider.overflows == 0
        assert small.result.score and not any(small.result.budget.refusals.values())

        options = {"rows": 40, "max_usd": "0.03", "max_tokens": 100, "context_window": 2048, "out": tmp_path / "both"}
        arms = {name: recipe(tmp_path, provider, model=name, **options) for name in "ab"}
        before = provider.bill
        await api.experiment(api.Experiment(arms=arms))
        assert provider.bill - before <= Decimal("0.03")
        done = await api.resume_experiment(tmp_path / "both", max_usd="0.06")
    assert sum(run.result.budget.spent_usd for run in done.arms.values()) == provider.bill - before <= Decimal("0.06")
    assert done.arms["a"].result.budget.by_role[Role.PROBE] > Decimal("0.005")


async def test_a_resumed_run_keeps_its_window_once_a_result_rests_on_it(tmp_path):
    benchmark = str(table(tmp_path, 2, dict.fromkeys((0, 1), "word " * 2500)))
    down = []

    def script(request):
        return Reply(status=500) if down and "Say 1" in request.prompt else answering(request)

    async with ScriptedProvider(script, window=Window(2048, "drop_oldest", "ollama")) as provider:
        run = await api.run(recipe(tmp_path, provider, benchmark=benchmark, retries=0))
        assert outcomes(run.result) == {"infrastructure": 2}
        provider.window, down = Window(4096, "drop_oldest", "ollama"), [True]
        run = await api.resume(run.folder)
        assert (outcomes(run.result)["passed"], run.result.key.context_window) == (1, 4096) and "4,096" in notes(run)
        provider.window = Window(8192, "drop_oldest", "ollama")
        with pytest.raises(KeyMismatchError, match="--context-window was 4096, and is now 8192"):
            await api.resume(run.folder)


async def test_a_cut_prompt_leaves_the_run_without_a_score_and_says_what_to_do(tmp_path):
    benchmark = str(table(tmp_path, 2, {1: "word " * 4000}))
    async with ScriptedProvider(answering, window=Window(3000, "drop_oldest", "ollama")) as provider:
        ended = await evenhand(*flags(tmp_path, provider, benchmark=benchmark))
    run = api.show(tmp_path / "run")
    assert [(unit.outcome, unit.cause) for unit in run.units()] == [
        ("passed", None),
        ("infrastructure", Cause.PROMPT_CUT),
    ]
    assert ended.status == 3 and run.result.score is None and "3,000 tokens" in ended.out
    assert "OLLAMA_CONTEXT_LENGTH" in run.result.causes[Cause.PROMPT_CUT].example


LOADED = {
    "key": "m",
    "loaded_instances": [{"id": n, "config": {"context_length": w}} for n, w in (("m", 8), ("m:2", 9))],
}


@pytest.mark.parametrize(
    ("path", "said", "model", "offer"),
    [
        (
            "/api/ps",
            {"models": [{"name": "Qwen3:latest", "context_length": 7}]},
            "qwen3",
            ServerWindow(7, ServerKind.OLLAMA),
        ),
        ("/api/ps", {"models": [{"name": "m:8b", "context_length": 7}]}, "m", ServerWindow(None, ServerKind.OLLAMA)),
        ("/api/v1/models", {"models": [LOADED]}, "m:2", ServerWindow(9, ServerKind.LM_STUDIO)),
        (
            "/api/v0/models",
            {"data": [{"id": "m", "state": "loaded", "max_context_length": 99, "loaded_context_length": 7}]},
            "m",
            ServerWindow(7, ServerKind.LM_STUDIO),
        ),
        (
            "/v1/models/status",
            {"models": [{"id": "long", "model_alias": "m", "max_context_window": 7}]},
            "m",
            ServerWindow(7, ServerKind.OMLX),
        ),
        (
            "/v1/models",
            {"data": [{"id": "base", "owned_by": "vllm", "max_model_len": 7}, {"id": "m", "parent": "base"}]},
            "m",
            ServerWindow(7, ServerKind.VLLM),
        ),
        (
            "/v1/models",
            {"data": [{"id": "m", "context_length": 9, "top_provider": {"context_length": 7}}]},
            "m",
            ServerWindow(7),
        ),
        ("/v1/models", {"data": [{"id": "m", "max_input_tokens": 7}]}, "m", ServerWindow(7)),
        ("/v1/models", {"models": [{"name": "models/m", "inputTokenLimit": 7}]}, "m", ServerWindow(7)),
        ("/props", {"default_generation_settings": {"n_ctx": 0}}, "m", ServerWindow(None, ServerKind.LLAMA_CPP)),
        *(
            ("/v1/models", {"data": [{"id": "m", "max_model_len": bad}]}, "m", ServerWindow())
            for bad in (True, "7", -1, 1e99)
        ),
        *(
            ("/{any:.*}", bad, "m", ServerWindow())
            for bad in ([], 7, None, {"models": 1, "data": [None]}, {"error": "no"})
        ),
    ],
)
async def test_what_is_made_of_a_report(path, said, model, offer):
    async def answer(request):
        return web.json_response(said)

    app = web.Application()
    app.router.add_get(path, answer)
    async with TestServer(app) as server:
        assert await reported(Route(Provider(name="p", urls={Api.CHAT: str(server.make_url("/v1"))}), model)) == offer


async def test_a_slow_trial_says_so_and_one_that_gets_no_answer_leaves_the_report(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("evenhand.runner.planning.windows._UNREMARKED", 0)
    monkeypatch.setattr("evenhand.runner.planning.windows._FOR_A_REFUSAL", 0.05)

    def busy(request):
        return right(request) if "Say " in request.prompt else Reply(fault="stall")

    async with ScriptedProvider(busy, window=Window(3000, "drop_oldest", "llama.cpp")) as provider:
        run = await api.run(recipe(tmp_path, provider, rows=1))
    assert "Waiting for llama.cpp to answer a trial call" in caplog.text and "No trial call confirmed" in notes(run)
    assert (run.result.key.context_window, run.result.score.pass_rate) == (3000, 1)
