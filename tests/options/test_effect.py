"""An option that can have no effect is refused when it is given, and never stops a stored run."""

import asyncio
import re
import tomllib

import pytest

import evenhand
from evenhand import BenchmarkInfo, InputError, Problem, Recipe
from evenhand.options.recipe import OPTIONS
from evenhand.providers.scripted import ScriptedProvider
from evenhand.runner.planning.plan import outlined
from evenhand.web.launch import Launch, job_specs
from evenhand.web.review import validated
from tests.conversations.shop import SHOP
from tests.runs import recipe, right, table

MODEL = "scripted/good"


class Own:
    """A user's benchmark, which may read any option of the recipe."""

    problems = (Problem(id="1", instruction="Say 1", solution="1"),)

    def __init__(self, recipe):
        self.info = BenchmarkInfo(name="own", oracle=f"own {recipe and recipe.grader}")

    async def grade(self, problem, snapshot, grading):
        return []


ready_made = Own(None)


async def test_it_is_refused_by_name_with_the_reason_before_anything_is_spent(tmp_path):
    async with ScriptedProvider(right) as provider:
        for options, says in [
            ({"user_model": "m"}, "--user-model is for a benchmark with a simulated user, and questions has none"),
            ({"judge_model": "m", "grader": "exact"}, "--judge-model .* no judge grades questions"),
            ({"judge_max_tokens": 9}, "--judge-max-tokens .* no judge"),
            ({"rubric": "r.md", "grader": "exact"}, "--rubric is for the grader judge"),
            ({"min_similarity": 0.5}, "--min-similarity is for the grader similarity"),
            ({"network": "none"}, "--network is for tasks"),
            ({"sandbox": "local"}, "--sandbox .* neither questions nor the agent direct runs code in one"),
            ({"allow_env": "HOME"}, "--allow-env is for a run that needs a sandbox"),
            ({"levels": "core"}, "--levels .* has no levels"),
            ({"data": "copy"}, "--data is for a built-in benchmark"),
            ({"data": "copy", "benchmark": "starter"}, "--data .* starter downloads none"),
            ({"data": "copy", "benchmark": "warmup"}, "--data .* warmup downloads none"),
            ({"agent_docker": True}, "--agent-docker .* the agent direct needs none"),
            ({"verifier": "live", "benchmark": "brokerage"}, "--verifier is for tasks"),
            ({"answer_line": False, "benchmark": "warmup"}, "--no-answer-line .* warmup asks for none"),
            ({"judge_model": "m", "benchmark": "starter"}, "--judge-model .* no judge grades starter"),
            ({"sheet": "1", "benchmark": "warmup"}, "--sheet is for a table"),
            ({"grader": "exact", "benchmark": SHOP}, "--grader is for a table"),
            ({"grader": "exact", "benchmark": "warmup"}, "--grader is for a table"),
            ({"sheet": "1", "benchmark": f"{__name__}:ready_made"}, "--sheet is for a table"),
            ({"pass_mark": 0.5}, "--pass-mark is for a grader that gives numbers"),
            ({"json_schema": "s.json"}, "--json-schema is for the grader json-schema"),
        ]:
            with pytest.raises(InputError, match=f"^{says}") as refused:
                await evenhand.run(recipe(tmp_path, provider, **options))
            assert refused.value.option == next(iter(options))
    assert (provider.requests, (tmp_path / "run").exists()) == ([], False)


async def test_a_default_is_never_refused_nor_what_a_users_benchmark_may_read(tmp_path):
    spelt_out = {name: one.default for name, one in OPTIONS.items() if one.shown_default}
    for options in (
        spelt_out | {"benchmark": str(table(tmp_path, 2))},
        spelt_out | {"benchmark": "warmup"},
        {"benchmark": "starter", "network": "none", "verifier": "fresh"},
        {"benchmark": f"{__name__}:Own", "grader": "mine", "data": tmp_path, "network": "none"},
    ):
        given = Recipe(**options, model=MODEL)
        async with outlined(given) as outline:
            assert outline.recipe == given


async def test_a_sandbox_is_shared_by_arms_so_it_is_refused_only_if_none_needs_one(tmp_path):
    shared = {"benchmark": str(table(tmp_path, 1)), "sandbox": "local", "out": tmp_path / "run"}
    arms = {"good": Recipe(**shared, model=MODEL), "weak": Recipe(**shared, model="scripted/weak")}
    for start in (evenhand.experiment, evenhand.forecast):
        with pytest.raises(InputError, match=r"^--sandbox is for a run that needs a sandbox"):
            await start(evenhand.Experiment(arms=arms))
    arms["weak"] = Recipe(**shared, model=MODEL, agent="command:true")
    done = await evenhand.experiment(evenhand.Experiment(arms=arms))
    assert "In good: --sandbox is not used: this run starts no sandbox." in done.arms["good"].result.notes


def test_a_launch_gives_its_sandbox_to_the_jobs_that_need_one(tmp_path):
    def launched(*benchmarks):
        return validated(job_specs(Launch(benchmark=list(benchmarks), model=MODEL, sandbox="local")))

    questions = str(table(tmp_path, 1))
    assert [spec.options.get("sandbox") for spec in launched(questions, "warmup")] == [None, "local"]
    with pytest.raises(InputError, match=r"^--sandbox is for"):
        launched(questions)


def test_an_option_that_takes_a_model_says_in_which_role():
    # Otherwise its provider's credentials could be let into a sandbox.
    takes_model = {name for name, one in OPTIONS.items() if re.search("PROVIDER/|=MODEL", one.option.metavar)}
    assert takes_model == {name for name, one in OPTIONS.items() if one.option.models}


async def test_a_stored_run_that_has_one_is_resumed_and_regraded_without_it(tmp_path):
    stop = asyncio.Event()
    stop.set()
    folder = tmp_path / "run"
    begun = await evenhand.run(Recipe(benchmark=str(table(tmp_path, 2)), model=MODEL, out=folder), stop=stop)
    stored = folder / "recipe.toml"
    stored.write_text(f'user_model = "{MODEL}"\nverifier = "task"\nmin_similarity = 0.5\n{stored.read_text()}')
    again = await evenhand.regrade(folder, out=tmp_path / "again")
    done = await evenhand.resume(folder)
    assert done.result.finished and not begun.result.finished
    for run in (done, again):
        written = tomllib.loads((run.folder / "recipe.toml").read_text())
        assert not written.keys() & {"user_model", "verifier", "min_similarity"}
    with pytest.raises(InputError, match="--judge-max-tokens is for"):
        await evenhand.regrade(folder, judge_max_tokens=9, out=tmp_path / "never")
    with pytest.raises(InputError, match="resume does not take temperature"):
        await evenhand.resume(folder, temperature=0)
