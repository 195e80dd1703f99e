"""The commands, as a user or a script meets them."""

import asyncio
import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from evenhand.providers.scripted import Reply, ScriptedProvider
from tests.runs import asked, evenhand, finish, flags, new_python, outcomes, result_in, right, start, table, units_in
from tests.sizes import full_size


async def test_the_result_files_hold_what_scripts_rely_on(tmp_path):
    def script(request):
        return Reply(text=str(asked(request) or "no"), input_tokens=10, output_tokens=5)

    async with ScriptedProvider(script) as provider:
        ended = await evenhand(*flags(tmp_path, provider, 5, k=2, max_usd="5", max_usd_per_unit="0.05"), "--json")
    result = result_in(tmp_path / "run")
    assert (ended.status, json.loads(ended.out)) == (0, result)
    assert (result["format"], result["status"], result["planned"], result["provisional"]) == (1, "complete", 10, None)
    assert result["outcomes"] == {"passed": 8, "failed": 2} | dict.fromkeys(
        ("agent_error", "infrastructure", "spending_cap", "not_run"), 0
    )
    score = {"pass_rate": 0.8, "weighted_score_pct": 80, "pass_at_k": {"1": 0.8, "2": 0.8}}
    assert result["score"].items() >= score.items()
    budget = {"max_usd": "5", "unit_max_usd": "0.05", "spent_usd": "0.0007", "unsettled_usd": "0", "over_unit": []}
    assert result["budget"].items() >= budget.items()
    unit = units_in(tmp_path / "run")[1]
    expected = {
        "problem": "0",
        "attempt": 1,
        "redrawn": False,
        "outcome": "failed",
        "cause": None,
        "cost_usd": "0.00007",
    }
    assert unit.items() >= expected.items()
    assert unit["checks"][0].keys() >= {"id", "status", "weight", "detail"}


async def test_the_summary_gives_the_score_the_spend_and_each_cap(tmp_path):
    questions = str(table(tmp_path, 8, {5: "word " * 20_000}))
    async with ScriptedProvider(lambda request: right(request, input_tokens=10, output_tokens=5)) as provider:
        ended = await evenhand(*flags(tmp_path, provider, benchmark=questions, max_usd="5", max_usd_per_unit="0.05"))
    for line in (
        r"Pass rate +87\.5% \(95% interval 52\.9% to 97\.8%",
        r"Spent +\$0\.00049 \(computed",
        r"agent +7 calls, 70 tokens in, 35 out",
        r"Run cap +\$5 \(strict\): not reached",
        r"Unit cap +\$0\.05 \(strict\): 1 unit reached it \(5#0\)",
    ):
        assert re.search(f"^ +{line}", ended.out, re.MULTILINE), ended.out
    assert "too small for a first call" in ended.err.partition("0/8")[0]
    assert "\x1b" not in ended.out + ended.err
    assert (await evenhand("show", tmp_path / "run")).out == ended.out


async def test_a_recipe_and_flags_make_the_same_run_and_flags_win(tmp_path):
    async with ScriptedProvider(right) as provider:
        (tmp_path / "r.toml").write_text(
            f'benchmark = "questions.csv"\nmodel = "m"\nbase_url = "{provider.url}"\nprice = "2,10"\n'
            "sample = 3\nseed = 7\ntemperature = 1\nmax_usd_per_unit = 0.05\n"
        )
        await evenhand(*flags(tmp_path, provider, 20, sample=3, seed=7, temperature=0, max_usd_per_unit="0.05"))
        # A new Python, whose sets have another order than a fork's.
        again = ("run", tmp_path / "r.toml", "--temperature", 0, "--out", tmp_path / "other")
        await finish(await new_python(*again, cwd="/"))
    assert result_in(tmp_path / "run")["key"] == result_in(tmp_path / "other")["key"]
    assert [request.body["temperature"] for request in provider.requests] == [0] * 6


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"max_usd": "0"}, "0.000001"),
        ({"max_usd_per_unit": "nan"}, "max.usd.per.unit"),
        ({"max_usd": "1", "price": None}, "custom/m.*--price"),
        ({"price": "2"}, "IN,OUT"),
        ({"agent": "dirct"}, "Did you mean 'direct'"),
        ({"benchmark": "humanevl"}, "Did you mean 'humaneval'"),
        ({"benchmark": "missing.csv"}, "no file missing.csv"),
        ({"benchmark": "missing.toml"}, "missing.toml"),
        ({"benchmark": "json:nothing"}, "Cannot load json:nothing"),
        ({"model": None}, "--model"),
        ({"include": "x*"}, "matches no problem"),
        ({"sandbox": "bublewrap"}, "Did you mean 'bubblewrap'"),
        ({"judge_model": "nobody/m", "base_url": None, "model": "scripted/good"}, "nobody"),
        ({"serving_provider": "groq", "base_url": None, "model": "scripted/good"}, "OpenRouter"),
        ({"api_key_env": "UNSET_VARIABLE"}, "UNSET_VARIABLE"),
    ],
)
async def test_bad_input_is_named_before_anything_is_spent_or_written(tmp_path, options, says):
    async with ScriptedProvider(right) as provider:
        ended = await evenhand(*flags(tmp_path, provider, **options))
    assert (ended.status, provider.requests, (tmp_path / "run").exists()) == (2, [], False)
    assert re.search(says, ended.err), ended.err


async def test_a_second_model_is_not_silently_dropped(tmp_path):
    models = ["--model", "scripted/good", "--model", "scripted/weak"]
    assert (await evenhand("run", table(tmp_path, 2), *models, "--out", tmp_path / "both")).status == 0
    assert sorted(result_in(path.parent)["model"] for path in tmp_path.glob("both/*/result.json")) == models[1::2]


async def test_the_key_is_sent_to_the_provider_and_written_nowhere(tmp_path, monkeypatch):
    key = "sk-0123456789abcdefghij"
    monkeypatch.setenv("MY_KEY", key)
    async with ScriptedProvider(lambda request: Reply(text=f"Your key is {key}"), key=key) as provider:
        ended = await evenhand(*flags(tmp_path, provider, api_key_env="MY_KEY"))
    assert outcomes(result_in(tmp_path / "run")) == {"failed": 4}
    written = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert key.encode() not in written + (ended.out + ended.err).encode()


async def test_show_prints_a_units_evidence_as_text(tmp_path):
    async with ScriptedProvider(lambda request: Reply(text="\x1b]0;title\x07[bold]é")) as provider:
        await evenhand(*flags(tmp_path, provider))
    run = tmp_path / "run"
    ended = await evenhand("show", run, "--unit", "2#0")
    assert all(text in ended.out for text in ("Say 2", r"\x1b]0;title\x07[bold]é", "Check answer: FAIL"))
    assert "\x1b" not in ended.out
    assert (await evenhand("show", run, "--unit", "2", env=os.environ | {"PYTHONIOENCODING": "ascii"})).status == 0
    assert len((await evenhand("show", run, "--units")).out.splitlines()) == 4
    assert [(await evenhand("show", *args)).status for args in ([run, "--unit", "9"], [tmp_path])] == [2, 2]


async def test_a_terminal_gets_a_live_display_that_says_why_the_run_ended(tmp_path):
    ours, theirs = pty.openpty()
    async with ScriptedProvider(lambda request: right(request, delay=0.1, output_tokens=500)) as provider:
        command = flags(tmp_path, provider, 40, max_usd="0.05")
        process = await start(
            *command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "80"}
        )
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while chunk := await asyncio.to_thread(os.read, ours, 65536):
                screen += chunk
        await process.communicate()
    os.close(ours)
    assert process.returncode == 3
    assert re.search(r"━.* \d+/40 \| about .* left\s+\d+ passed\s+spent \$0\.\d+ \| cap \$0\.05", screen.decode())
    assert "Stopping: The run's spending cap of $0.05 was reached" in screen.decode()
    summary = re.sub(r"\x1b\[\d+m", "", screen.decode()).partition("No score")[2].partition("Folder")[0]
    assert 60 < max(map(len, summary.splitlines())) <= 80


@full_size
async def test_the_demo_says_that_it_is_scripted_and_how_to_go_on(tmp_path):
    ended = await evenhand("demo", "-k", "1", cwd=tmp_path, env=os.environ | {"PATH": str(tmp_path)})
    results = [result_in(path.parent) for path in tmp_path.glob("runs/*/*/result.json")]
    assert ended.status == 0
    assert [(result["scripted"], result["key"]["sandbox"]) for result in results] == [(True, "local")] * 2
    assert {outcome for result in results for outcome in outcomes(result)} == {"passed", "failed"}
    assert "scripted" in ended.out and "evenhand run starter --model" in ended.out


@pytest.mark.parametrize("which", [[], ["run"]])
def test_help_imports_nothing_heavy(which):
    command = [sys.executable, "-X", "importtime", "-m", "evenhand", *which, "--help"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "typer" in imported and not imported & {"aiohttp", "asyncio", "numpy", "rich", "scipy"}
    # Typer itself parses a command's options with pydantic.
    assert which or "pydantic" not in imported
