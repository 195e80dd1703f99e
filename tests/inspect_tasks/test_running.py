"""Inspect's tasks under the real Inspect. Each run starts it anew, so a test covers many cases."""

import asyncio
import base64
import re
from collections import Counter
from contextlib import AsyncExitStack
from decimal import Decimal

import psutil
import pytest

import evenhand
from evenhand import InputError, KeyMismatchError
from evenhand.inputs.recipes import make_recipe
from evenhand.providers.registry import Registry
from evenhand.providers.scripted import Reply, ScriptedProvider, ToolCall
from evenhand.records.provider import Api
from tests import runs
from tests.inspect_tasks.parts import TASKS, options, outcomes_of, run, use_inspect
from tests.sizes import THOROUGH, full_size

pytestmark = full_size
thorough = pytest.mark.skipif(not THOROUGH, reason="starts Inspect again: set EVENHAND_TEST_THOROUGH=1")
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
DOUBLING = Reply("", tool_calls=(ToolCall("double", {"number": 21}),))


@pytest.fixture(autouse=True)
def inspect(monkeypatch):
    use_inspect(monkeypatch)


def by_kind(request):
    if request.model != "m":
        return Reply({"user": "Do as asked."}.get(request.model) or ("Hm." if "badly" in request.prompt else "C"))
    if request.prompt == "fail":
        return Reply(status=500)
    if "overflows" in request.prompt:
        return Reply(status=400, error={"message": "maximum context length", "code": "context_length_exceeded"})
    if "loops" in request.prompt or ("tool" in request.prompt and not request.tool_results):
        return DOUBLING
    words = {"Do wrong.": "7", "Do partly.": "maybe 42"}
    return Reply(words.get(request.prompt) or "".join(request.tool_results) or "42")


async def test_each_kind_of_sample_gets_its_verdict_its_blame_and_its_bill(tmp_path, monkeypatch):
    (picture := tmp_path / "dot.png").write_bytes(base64.b64decode(PIXEL))
    (tmp_path / ".env").write_text("ANTHROPIC_API_KEY=from-a-file\n")
    (system := tmp_path / "system.txt").write_text("Be brief.")
    monkeypatch.chdir(tmp_path)
    for name in ("OPENAI_API_KEY", "MINE", "NOT_MINE"):
        monkeypatch.setenv(name, "from-the-shell")
    more = {"task_arg": [f"picture={picture}"], "allow_env": "MINE", "system_prompt": system, "retries": 0, "k": 2}
    async with ScriptedProvider(by_kind) as provider:
        done = await run("kinds", tmp_path / "run", provider, user_model="user", judge_model="judge", **more)

    expected = dict.fromkeys(("right", "tool", "talks", "pries", "sees", "judged"), "passed")
    expected |= dict.fromkeys(("wrong", "partly", "loops"), "failed")
    expected |= dict.fromkeys(("swallows", "crashes", "judged-badly"), "CheckError")
    expected["overflows"] = "ContextWindowExceeded"
    assert outcomes_of(done) == {f"{kind}#{n}": outcome for kind, outcome in expected.items() for n in (0, 1)}
    units = {unit.problem: unit for unit in done.units()}
    assert "the solver's own bug" in units["crashes"].detail and "agent role failed" in units["swallows"].detail
    assert "message limit" in units["loops"].detail and units["sees"].tags["topic"] == "sight"
    (check,) = units["partly"].checks
    assert (check.id, check.credit, check.judged) == ("several.right", 0.5, True) and "Said maybe 42." in check.detail
    assert check.metrics == {"several.right": 0.5, "several.short": 0}
    assert done.result.score is None

    assert sum(unit.cost_usd for unit in done.units()) == provider.bill > 0
    assert {str(role) for role in units["talks"].tokens} == {"agent", "user"}
    assert {str(role) for role in units["judged"].tokens} == {"agent", "judge"}
    asked = Counter((request.model, request.prompt) for request in provider.requests)
    # The task asks for Inspect's cache, and each attempt still gets a reply of its own.
    assert asked["m", "Do right."] == asked["judge", "Judge judged."] == asked["m", "Do pries. ['MINE']"] == 2
    assert all(("Be brief." in str(one.body)) == (one.model == "m") for one in provider.requests)
    assert {one.body["temperature"] for one in provider.requests if one.model == "m"} == {0.5}
    assert sum(PIXEL in str(request.body) for request in provider.requests) == 2

    with pytest.raises(InputError, match="cannot be graded again"):
        await evenhand.regrade(done.folder)


def choosing(request, **fields):
    """Right but for multiples of three."""
    number = int(re.search(r"Say (\d+)", request.prompt)[1])
    return Reply(f"ANSWER: {re.search(rf'(.)[)] {number if number % 3 else chr(120)}', request.prompt)[1]}", **fields)


async def test_a_kill_and_a_cap_change_no_score_and_nothing_is_paid_twice(tmp_path):
    folder, held = tmp_path / "run", asyncio.Event()

    async def script(request):
        if request.number == 4:
            await held.wait()
        return choosing(request, output_tokens=1000)

    async with ScriptedProvider(script) as provider:
        (recipe := tmp_path / "recipe.toml").write_text('benchmark = "inspect:copy.py@shuffled"\nmax_tokens = 1000\n')
        (tmp_path / "copy.py").write_text(TASKS.read_text())
        flags = ["--model", "m", "--base-url", provider.url, "--price", "2,10", "--concurrency", 1, "--out", folder]
        process = await runs.start("run", recipe, *flags, "--max-usd", 1)
        async with asyncio.timeout(240):
            while len(provider.requests) < 5:
                assert process.returncode is None, await process.stderr.read()
                await asyncio.sleep(0.05)
        (child,) = psutil.Process(process.pid).children()
        process.kill()
        await runs.finish(process)
        await runs.until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
        held.set()

        capped = await evenhand.resume(folder, max_usd=Decimal("0.09"))
        assert capped.result.score is None and provider.bill <= Decimal("0.09")
        assert 4 < sum(unit.outcome.scored for unit in capped.units()) < 12
        done = await evenhand.resume(folder, max_usd=Decimal(1))
        if THOROUGH:
            (tmp_path / "copy.py").write_text(TASKS.read_text().replace("scorer=choice()", "scorer=match()"))
            with pytest.raises(KeyMismatchError, match="cannot be again"):
                await evenhand.resume(folder, regrade=True)

    assert done.result.score.pass_rate == pytest.approx(8 / 12)
    # Only the call that was in flight at the kill is made again.
    assert sorted(Counter(request.prompt for request in provider.requests).values()) == [1] * 11 + [2]
    assert all((unit.outcome == "passed") == bool(int(unit.question.split()[1]) % 3) for unit in done.units())


def grading(request):
    if request.model == "judge":
        said, wanted = re.findall(r"^\d+$", request.prompt, re.MULTILINE)
        return Reply(f"GRADE: {'C' if said == wanted else 'I'}")
    return runs.right(request) if request.model == "m" else Reply("99")


async def test_the_arms_of_an_experiment_have_one_judge_and_can_be_compared(tmp_path):
    async with ScriptedProvider(grading) as provider:
        flags = ["--base-url", provider.url, "--judge-model", "judge", "--out", tmp_path / "both", "--max-usd", 1]
        prices = [part for name in ("m", "other", "judge") for part in ("--prices", f"{name}=2,10")]
        models = ["--model", "m", "--model", "other", "--task-arg", "rows=10", "-k", 1]
        ended = await runs.finish(await runs.start("run", f"inspect:{TASKS}@judged", *models, *flags, *prices))
    assert ended.status == 0, ended.err
    assert "The task names openai/gpt-4o as its judge, and this run has judge in its place." in ended.err
    assert Counter(request.model for request in provider.requests) == {"m": 10, "other": 10, "judge": 20}
    folders = [arm.folder for arm in evenhand.show_experiment(tmp_path / "both").arms.values()]
    assert [evenhand.show(folder).result.score.pass_rate for folder in folders] == [1, 0]
    compared = await runs.evenhand("compare", *folders)
    assert compared.status == 0 and "better" in compared.out


HOSTS = {
    "responses": ("openai", Api.RESPONSES, "gpt-6-luna"),
    "anthropic": ("anthropic", Api.MESSAGES, "claude-sonnet-5-6"),
    "gemini": ("gemini", Api.GEMINI, "gemini-3.8-flash"),
    "chat": ("openai", Api.CHAT, "gpt-4.1"),
    "deepseek": ("deepseek", Api.CHAT, "deepseek-flash"),
    "openrouter": ("openrouter", Api.CHAT, "qwen/qwen3-32b"),
}


def agentic(request):
    if "GRADE" in request.prompt:
        return Reply(f"GRADE: {'C' if 'It is 42' in request.prompt else 'I'}")
    if not request.tools:
        return Reply("Double 21.")
    if request.tool_results:
        return Reply("", tool_calls=(ToolCall("submit", {"answer": f"It is {request.tool_results[0]}"}),))
    return DOUBLING


@pytest.mark.parametrize(
    "cast",
    [
        ("anthropic", "gemini", "responses"),
        pytest.param(("responses", "chat", "deepseek"), marks=thorough),
        pytest.param(("gemini", "openrouter", "anthropic"), marks=thorough),
    ],
    ids="-".join,
)
async def test_each_role_speaks_its_own_providers_protocol(tmp_path, cast):
    providers, models = [], []
    async with AsyncExitStack() as stack:
        for name in cast:
            strict, api, model = HOSTS[name]
            providers.append(await stack.enter_async_context(ScriptedProvider(agentic, key="sesame", strict=strict)))
            own = providers[-1].provider
            listed = {
                "name": f"my-{name}",
                "urls": {api: own.urls[api]},
                "price_list": strict.replace("gemini", "google"),
            }
            with Registry.open() as registry:
                registry.add(own.model_copy(update=listed | {"local": False}))
                registry.store_key(f"my-{name}", "sesame")
            models.append(f"my-{name}/{model}")
        roles = dict(zip(("model", "user_model", "judge_model"), models, strict=True))
        more = {"base_url": None, "prices": dict.fromkeys(models, "2,10,2,2")}
        done = await run("agentic", tmp_path / "run", providers[0], **roles, **more)
    (unit,) = done.units()
    assert unit.outcome == "passed", unit.detail
    assert [len(one.bills) for one in providers] == [2, 1, 1]
    assert [one.requests[0].api for one in providers] == [HOSTS[name][1] for name in cast]
    assert unit.cost_usd == sum(one.bill for one in providers)
    assert unit.measures.tool_calls == 2


@thorough
async def test_the_tasks_time_limit_counts_only_the_agents_time(tmp_path):
    waits = iter([Reply(status=429, headers={"Retry-After": "6"})])

    def script(request):
        if "slowly" in request.prompt:
            return Reply("42", tool_calls=DOUBLING.tool_calls, delay=2.5)
        return next(waits, Reply("42"))

    async with ScriptedProvider(script) as provider:
        done = await run("timed", tmp_path / "run", provider, concurrency=1)
        assert outcomes_of(done)["after-a-wait#0"] != "failed"
        if not done.result.score:
            done = await evenhand.resume(done.folder)
    slow, waited = done.units()
    assert slow.outcome in ("passed", "failed") and "time limit" in slow.checks[0].detail
    assert waited.outcome == "passed"


@thorough
async def test_an_agent_that_has_spent_its_budget_is_a_miss_and_is_still_scored(tmp_path):
    async with ScriptedProvider(lambda _: Reply("42", tool_calls=DOUBLING.tool_calls)) as provider:
        (unit,) = (await run("timed", tmp_path / "run", provider, max_turns=2, limit=1)).units()
    assert (unit.cause, unit.checks[0].status, len(provider.requests)) == ("TurnBudgetError", "PASS", 2)


@thorough
async def test_a_sandbox_that_isolates_nothing_has_to_be_accepted(tmp_path):
    def script(request):
        reading = ToolCall("bash", {next(iter(request.tools["bash"]["properties"])): "head -1 note.txt"})
        return (
            Reply(request.tool_results[0].replace("for the", "from"))
            if request.tool_results
            else Reply("", tool_calls=(reading,))
        )

    async with ScriptedProvider(script) as provider:
        with pytest.raises(InputError, match="give --sandbox local"):
            await run("boxed", tmp_path / "run", provider)
        assert outcomes_of(await run("boxed", tmp_path / "run", provider, sandbox="local")) == {"1#0": "passed"}


async def test_a_sandbox_that_is_lost_is_no_miss(tmp_path):
    async with ScriptedProvider(lambda _: Reply("Done.")) as provider:
        done = await run("engine_lost", tmp_path / "run", provider, sandbox="local")
    assert outcomes_of(done) == {"right#0": "passed", "wrong#0": "failed", "lost#0": "CheckError"}


async def test_a_simulated_user_with_no_role_stops_the_run_and_a_critique_of_its_own_does_not(tmp_path):
    async with ScriptedProvider(lambda request: Reply(f"In reply {request.number}, I say 42.")) as provider:
        done = await run("talks_to_itself", tmp_path / "run", provider, task_arg="first=plain", concurrency=1)
        assert [unit.outcome for unit in done.units()] == ["passed", "infrastructure"]
        assert "get_model(role='user')" in done.result.stop_reason
        if THOROUGH:
            assert (await evenhand.resume(done.folder, model_role="unnamed=agent")).result.score.pass_rate == 1


@thorough
async def test_a_task_that_scores_nothing_is_stopped_early(tmp_path):
    async with ScriptedProvider(lambda _: Reply()) as provider:
        done = await run("broken", tmp_path / "run", provider, concurrency=2)
    assert 5 <= len(provider.requests) <= 7
    assert "the scorer's own bug" in done.result.stop_reason


@thorough
@pytest.mark.parametrize(
    ("task", "more", "words"),
    [
        ("with_helper", {}, "give --model-role openai/gpt-4o=agent"),
        ("talks_to_itself", {}, "give --model-role unnamed=agent"),
        ("reworded", {"judge_model": "judge"}, "--better lower"),
        ("shuffled", {"task_arg": "row=3"}, "no argument 'row'. It takes rows."),
        ("changing", {}, "another each time"),
        ("unscored", {}, "no scorer"),
        ("approved", {}, "waits for a person"),
        ("absent", {}, "after an @: kinds, shuffled"),
    ],
)
async def test_what_cannot_run_rightly_is_refused_before_any_call(tmp_path, task, more, words):
    async with ScriptedProvider(lambda _: Reply()) as provider:
        with pytest.raises(InputError, match=words):
            await evenhand.run(make_recipe(options(task, tmp_path / "run", provider, **more)))
    assert not provider.requests and not (tmp_path / "run").exists()
