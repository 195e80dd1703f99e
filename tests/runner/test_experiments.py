"""Arms under one cap: their order, the provisional comparison, resuming, and what is refused."""

import json
import signal
from collections import Counter
from decimal import Decimal
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.runner.experiments import order, slots
from tests.runs import asked, evenhand, finish, flags, result_in, right, start, table, units_in, until

FAR_B = ("--model", "far/b", "--price", "2,10")


def a_is_better(request, **more):
    return Reply(text=str(asked(request)) if request.model == "a" or asked(request) % 4 == 0 else "no", **more)


def two_models(folder, provider, price="2,10", **more):
    return [*flags(folder, provider, model="a", **more), "--model", "b", "--price", price]


async def remote(provider):
    """A registry row that is not local, so that the arms are not run in blocks."""
    added = await evenhand("providers", "add", "far", "--url", provider.url, "--remote")
    assert added.status == 0, added.err
    return {"base_url": None, "model": "far/a"}


@given(st.integers(1, 30), st.integers(1, 4), st.integers(2, 4), st.sampled_from([1, 10]), st.integers())
def test_any_start_of_the_order_is_fair(count, k, arms, block, seed):
    problems = [f"p{n}" for n in range(count)]
    turns = list(order(problems, k, seed, arms, block))
    assert len(set(turns)) == len(turns) == count * k * arms
    assert [attempt for _, _, attempt in turns] == sorted(attempt for _, _, attempt in turns)
    for arm in range(arms):
        assert [(p, attempt) for one, p, attempt in turns if one == arm] == list(slots(problems[::-1], k, seed))
    done = Counter(dict.fromkeys(range(arms), 0))
    for arm, _, _ in turns:
        done[arm] += 1
        assert max(done.values()) - min(done.values()) <= block


def test_the_seed_sets_the_order():
    problems = [str(n) for n in range(20)]
    assert list(slots(problems, 1, 1)) != list(slots(problems, 1, 2))
    assert [problem for problem, _ in slots(problems, 1, 1)] != problems


async def test_a_repeated_flag_makes_an_experiment_that_ends_with_its_comparison(tmp_path):
    async with ScriptedProvider(a_is_better) as provider:
        ended = await evenhand(*two_models(tmp_path, provider, rows=12, max_usd=50))
    assert ended.status == 0, ended.err
    assert ended.err.index("Forecast") < ended.err.index("Running 120 units") and "is better than" in ended.out
    results = [result_in(tmp_path / "run" / arm) for arm in "ab"]
    assert [(result["k"], result["score"]["pass_rate"]) for result in results] == [(5, 1), (5, 0.25)]
    assert sum(Decimal(result["budget"]["spent_usd"]) for result in results) == provider.bill
    stored = json.loads((tmp_path / "run" / "comparison.json").read_text())
    assert (stored["verdict"], stored["difference"], stored["provisional"]) == ("a_better", 0.75, False)
    # Only the run itself works out what stopping early would have saved.
    assert ["--stop-early" in note for note in stored["notes"]] == [True]
    assert json.loads((await evenhand("show", tmp_path / "run", "--json")).out)["comparison"] == stored | {"notes": []}


async def test_a_local_server_gets_one_model_at_a_time_in_blocks(tmp_path):
    async with ScriptedProvider(lambda request: a_is_better(request, delay=0.01)) as provider:
        assert (await evenhand(*two_models(tmp_path, provider, rows=20, k=1))).status == 0
    assert [len(list(run)) for _, run in groupby(request.model for request in provider.requests)] == [10, 20, 10]


async def test_a_remote_provider_gets_the_arms_interleaved(tmp_path):
    async with ScriptedProvider(a_is_better) as provider:
        options = await remote(provider) | {"rows": 6, "k": 2, "concurrency": 1}
        assert (await evenhand(*flags(tmp_path, provider, **options), *FAR_B)).status == 0
    calls = [(request.model, asked(request)) for request in provider.requests]
    for first, second in zip(calls[::2], calls[1::2], strict=True):
        assert first[1] == second[1] and {first[0], second[0]} == {"a", "b"}
    assert len(set(calls[:12])) == 12


async def test_one_cap_cuts_all_arms_alike_and_resume_finishes_them(tmp_path):
    folder = tmp_path / "run"
    async with ScriptedProvider(lambda request: a_is_better(request, output_tokens=100)) as provider:
        options = await remote(provider) | {"rows": 20, "k": 2, "max_tokens": 100, "max_usd": "0.04"}
        ended = await evenhand(*flags(tmp_path, provider, **options), *FAR_B)
        assert ended.status == 3 and provider.bill <= Decimal("0.04")
        assert "may not buy the plan" in ended.err and "rovisional" in ended.out
        assert f"evenhand resume {folder} --max-usd" in ended.out
        scored = [{u["id"] for u in units_in(folder / arm) if u["outcome"] in ("passed", "failed")} for arm in ARMS]
        assert abs(len(scored[0]) - len(scored[1])) <= 4
        partial = json.loads((folder / "comparison.json").read_text())
        assert partial["provisional"] and 10 < partial["sides"][0]["units"] <= len(scored[0] & scored[1])
        assert partial["sides"][0]["units"] == partial["sides"][1]["units"]

        alone = await evenhand("resume", folder / ARMS[0], "--max-usd", "9")
        assert alone.status == 2 and "arm of an experiment" in alone.err
        assert (await evenhand("resume", folder, "--max-usd", "0.03")).status == 2
        assert (await evenhand("resume", folder, "--max-usd", "0.06")).status == 3
        assert Decimal("0.05") < provider.bill <= Decimal("0.06")
        ends, calls = Counter(u["outcome"] for arm in ARMS for u in units_in(folder / arm)), len(provider.requests)
        assert ends["spending_cap"] <= 4
        assert (await evenhand("resume", folder, "--max-usd", "1")).status == 0
        assert len(provider.requests) - calls == ends["not_run"] + ends["spending_cap"]
    assert not json.loads((folder / "comparison.json").read_text())["provisional"]


ARMS = ("far-a", "far-b")


async def test_a_killed_experiment_resumes(tmp_path):
    async with ScriptedProvider(lambda request: a_is_better(request, delay=0.02)) as provider:
        process = await start(*two_models(tmp_path, provider, rows=30, k=2))
        await until(lambda: len(provider.requests) > 30)
        process.send_signal(signal.SIGKILL)
        await finish(process)
        assert (await evenhand("show", tmp_path / "run")).status == 3
        assert (await evenhand("resume", tmp_path / "run")).status == 0
    assert len(provider.requests) <= 120 + 4


async def test_a_bad_model_in_one_arm_stops_them_all(tmp_path):
    async with ScriptedProvider(right, models=["a"]) as provider:
        ended = await evenhand(*two_models(tmp_path, provider, rows=100))
    assert ended.status == 3 and "does not know the model" in ended.out and len(provider.requests) < 20


async def test_each_model_may_have_its_own_server_and_price(tmp_path):
    def script(request):
        return right(request, input_tokens=100, output_tokens=10)

    async with ScriptedProvider(script) as first, ScriptedProvider(script) as second:
        both = two_models(tmp_path, first, "20,100", k=1)
        ended = await evenhand(*both, "--base-url", second.url)
        assert ended.status == 0
        assert [{request.model for request in one.requests} for one in (first, second)] == [{"a"}, {"b"}]
        assert [result_in(tmp_path / "run" / arm)["budget"]["spent_usd"] for arm in "ab"] == ["0.0012", "0.012"]
        odd = await evenhand(*both, "--price", "1,1")
        assert odd.status == 2 and "--price is given 3 times" in odd.err
        shared = await evenhand(*both, "--base-url", second.url, "--api-key-env", "FIRSTS_KEY")
        assert shared.status == 2 and "would send its API key to every" in shared.err


async def test_the_agent_as_the_factor_and_a_note_says_whose_it_is(tmp_path):
    async with ScriptedProvider(lambda request: right(request, output_tokens=50)) as provider:
        ended = await evenhand(*flags(tmp_path, provider, agent="solution", k=1, max_tokens=20), "--agent", "direct")
    assert ended.status == 0 and "A (solution)" in ended.out and "spent $" in ended.err
    assert "In solution: --model m is not used" in ended.err and "Replies cut off" in ended.out
    assert "Too few attempts" not in ended.out


def write(folder, provider, text):
    table(folder, 6)
    (folder / "short.md").write_text("Be short.")
    prices = 'prices = {a = "2,10", b = "2,10", c = "2,10"}'
    shared = f'benchmark = "questions.csv"\nbase_url = "{provider.url}"\n{prices}\nk = 1\nout = "run"\n'
    (folder / "e.toml").write_text(shared + text)
    return folder / "e.toml"


@pytest.mark.parametrize(
    ("text", "arms"),
    [
        ('model = ["a", "b", "c"]', ["a", "b", "c"]),
        ('[[arms]]\nname = "cafe\\u0301"\nmodel = "a"\n[[arms]]\nmodel = "b"\nprice = "1,1"', ["café", "b"]),
        ('Models = ["a", "a"]', ["arm", "arm-2"]),
        ('[[arms]]\nmodel = "a"\n[[arms]]\nname = "new one"\nmodel = "b"', ["a", "new-one"]),
        ('model = "a"\n[arm.plain]\n[arm."../x"]\nsystem_prompt = "short.md"', ["plain", "x"]),
        ('model = "a"\nvary = "temperature"\n[[arms]]\ntemperature = 0\n[[arms]]\ntemperature = 1', None),
    ],
)
async def test_the_ways_to_write_an_experiment(tmp_path, text, arms):
    async with ScriptedProvider(right) as provider:
        ended = await evenhand("experiment", write(tmp_path, provider, text), "--json")
    assert ended.status == 0, ended.err
    result = json.loads(ended.out)
    assert list(result["arms"]) == (arms or ["temperature-0.0", "temperature-1.0"])
    assert result["comparison"]["verdict"] == "cannot_tell" and len(provider.requests) == 6 * len(result["arms"])


@pytest.mark.parametrize(
    ("text", "status", "says"),
    [
        ('model = "a"', 2, "2 to 32 arms"),
        ('[[arms]]\nmodel = "a"\n[[arms]]\nmodle = "b"', 2, "line 9: unknown key 'modle'. Did you mean 'model'"),
        ('[[arms]]\nmodel = "a"\ntimeout = 1\n[[arms]]\nmodel = "b"\ntimeout = -1', 2, "line 11: timeout"),
        ('[[arms]]\nmodel = "a"\n[[arms]]\nmodel = "b"\nmax_usd = 1', 2, "line 10: max_usd is the same for all"),
        ("arms = 2", 2, "line 6: give each arm a heading"),
        ("model = []", 2, "at least one value"),
        ('[[arms]]\nmodel = "a"\n[[arms]]\nmodel = "b"\nsystem_prompt = "short.md"', 4, "--vary"),
        ('[[arms]]\nmodel = "a"\n[[arms]]\nmodel = "b"\nmax_turns = 3', 4, "turns"),
    ],
)
async def test_what_is_wrong_with_an_experiment_is_said_before_any_call(tmp_path, text, status, says):
    async with ScriptedProvider(right) as provider:
        ended = await evenhand("experiment", write(tmp_path, provider, text))
    assert (ended.status, provider.requests, (tmp_path / "run").exists()) == (status, [], False)
    assert says in ended.err


async def test_the_flag_that_a_refusal_names_lets_unequal_budgets_through(tmp_path):
    async with ScriptedProvider(right) as provider:
        file = write(tmp_path, provider, 'model = "a"\n[[arms]]\n[[arms]]\nmax_turns = 3')
        ended = await evenhand("experiment", file, "--allow-budget-mismatch")
    assert ended.status == 0 and "Budget mismatch: --max-turns" in ended.out


async def test_vary_with_one_arm_is_refused(tmp_path):
    async with ScriptedProvider(right) as provider:
        ended = await evenhand(*flags(tmp_path, provider, temperature=0, vary="temperature"))
    assert (ended.status, provider.requests) == (2, []) and "[[arms]]" in ended.err


@pytest.mark.parametrize(("rate", "status"), [("0.25", 0), ("0.26", 5), ("80", 2)])
async def test_fail_under(tmp_path, rate, status):
    async with ScriptedProvider(a_is_better) as provider:
        assert (await evenhand(*flags(tmp_path, provider, fail_under=rate))).status == status


async def test_a_partial_run_passes_no_gate_on_its_scored_units_alone(tmp_path):
    async with ScriptedProvider(lambda request: right(request, status=500 if asked(request) else 200)) as provider:
        assert (await evenhand(*flags(tmp_path, provider, fail_under="0.3", retries=0))).status == 3
