"""Runs that the first release stored go on, and compare with new ones. Their replies came from a scripted model."""

import re
import shutil
from pathlib import Path

import pytest

import evenhand as api
from evenhand import KeyMismatchError
from evenhand.comparison.keys import pooled
from evenhand.inputs.recipes import read_recipe
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.report.page import key_rows
from evenhand.runner.planning.plan import outlined
from evenhand.store import format_1
from evenhand.store.folder import reading
from tests.runs import evenhand, outcomes, result_in

FIXTURES = Path(__file__).parents[1] / "fixtures"
CAPITALS = {"Japan": "Tokyo", "Ghana": "Accra"}


def script(request):
    said = next((capital for land, capital in CAPITALS.items() if land in request.prompt), request.prompt.split()[1])
    return Reply(text=f"It is {said}.")


@pytest.fixture
async def provider():
    async with ScriptedProvider(script) as provider:
        yield provider


@pytest.fixture
def stored(tmp_path, provider):
    folder = shutil.copytree(FIXTURES / "tables-format-1", tmp_path / "evals")
    for path in folder.rglob("recipe.toml"):
        text = re.sub(r"http://[^\"]+", provider.url, path.read_text())
        path.write_text(text.replace("/data/evals", str(folder)))
    return folder


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


async def test_a_partial_run_resumes_on_its_own_prompts_with_its_answers_graded_again(stored, provider):
    assert outcomes(api.show(stored / "partial").result) == {"passed": 1, "failed": 3, "infrastructure": 2}
    edit(stored / "capitals.csv", "It has 4", "Just 4")
    ended = await evenhand("resume", stored / "partial")
    assert [request.prompt for request in provider.requests] == [f"What is the capital of {land}?" for land in CAPITALS]
    assert ended.status == 0 and "4 stored answers graded again, because grading has changed" in ended.out + ended.err

    run = api.show(stored / "partial")
    assert [unit.problem for unit in run.units() if unit.outcome != "passed"] == ["Chile"]
    assert run.result.misses == {"cut_off": 1} and run.result.score.redrawn == 0
    assert [tried.outcome for tried in run.tries("Peru#0")] == ["failed", "passed"]
    assert (await api.resume(run.folder)).result.key == run.result.key and len(run.tries("Peru#0")) == 2


async def test_with_a_template_it_resumes_only_while_the_rows_are_as_they_were(stored, provider):
    before = result_in(stored / "templated")
    edit(stored / "capitals.csv", "It has 4", "Just 4")
    with pytest.raises(KeyMismatchError, match="What the agent is given has changed in 2 problems"):
        await api.resume(stored / "templated")
    assert result_in(stored / "templated") == before
    edit(stored / "capitals.csv", "Just 4", "It has 4")
    assert outcomes((await api.resume(stored / "templated")).result) == {"passed": 5, "failed": 1}
    assert provider.requests[0].prompt == "What is the capital of Japan? It has 5 letters."


async def test_an_experiment_resumes_and_its_arms_are_compared_as_graded_now(stored, provider):
    sides = api.show_experiment(stored / "experiment").comparison.sides
    assert [(side.passed, side.unscored) for side in sides] == [(3, 2), (1, 2)]
    done = await api.resume_experiment(stored / "experiment")
    assert done.complete and [side.passed for side in done.comparison.sides] == [5, 5] and len(provider.requests) == 4


async def test_a_baseline_is_refused_with_the_command_that_makes_it_comparable(stored):
    edit(stored / "sums.csv", ",old", ",new")
    assert (await evenhand("run", "baseline/recipe.toml", "--out", "new", cwd=stored)).status == 0
    refused = await evenhand("compare", "new", "baseline", "--max-drop", 30, cwd=stored)
    assert refused.status == 4 and "An earlier Evenhand graded B" in refused.err
    command = refused.err.splitlines()[-1]
    assert command == f"  evenhand regrade baseline --out baseline-regraded --benchmark {stored / 'sums.csv'}"
    assert (await evenhand(*command.split()[1:], cwd=stored)).status == 0
    assert (await evenhand("compare", "new", "baseline-regraded", "--max-drop", 30, cwd=stored)).status == 0


async def test_built_in_tasks_are_known_by_their_version_where_format_1_hashed_their_files():
    async with outlined(api.Recipe(benchmark="starter", agent="nothing")) as outline:
        now = {problem.id: problem.hash for problem in outline.problems}
    assert set(now.values()) <= set(format_1.renamed().values())
    with reading(FIXTURES / "run-format-2") as evidence:
        manifest = evidence.manifest()
    assert manifest.key.benchmark in format_1.renamed().values()
    assert api.show(FIXTURES / "run-format-1").result.key.runner == "unit 1, relay 1, sandbox 1"


async def test_pooling_with_a_later_run_is_refused_with_the_command_that_brings_it_up_to_date(stored):
    for out in ("new", "other"):
        await api.run(api.Recipe(**read_recipe(stored / "baseline" / "recipe.toml"), out=stored / out))
    refused = await evenhand("compare", "other", "new,baseline", cwd=stored)
    assert refused.status == 4 and refused.err.endswith("in place: evenhand resume baseline\n")
    await api.resume(stored / "baseline")
    assert api.compare([stored / "other", [stored / "new", stored / "baseline"]]).varied == ()


async def test_a_new_run_that_asks_for_an_answer_line_is_told_how_not_to(stored):
    old = await api.resume(stored / "partial")
    new = await api.run(api.Recipe(**read_recipe(old.folder / "recipe.toml") | {"answer_line": True}, out=stored / "n"))
    with pytest.raises(KeyMismatchError, match=r"The request for a final answer.*\n.*--no-answer-line"):
        pooled([old.result.key, new.result.key], ["old", "new"])


def test_a_page_shows_only_the_rows_of_the_key_that_hold_something():
    rows = dict(key_rows(api.show(FIXTURES / "tables-format-1" / "baseline").result.key))
    assert rows["Runner"] == ["unit 1, relay 1"] and not rows.keys() & {"Grader", "Modules", "Columns", "Images"}


async def test_a_reply_that_was_cut_at_the_old_limit_on_messages_is_asked_for_again(tmp_path, provider):
    folder = shutil.copytree(FIXTURES / "claude-format-1", tmp_path / "evals")
    edit(folder / "run" / "recipe.toml", "/data/evals", str(folder))
    await evenhand("providers", "add", "claude", "--url", f"messages={provider.url}")
    assert api.show(folder / "run").result.endings == {"cut_off": 1}
    result = (await api.resume(folder / "run")).result
    assert [(request.prompt, request.limit > 16_384) for request in provider.requests] == [
        ("Say 1", True),
        ("Say 2", True),
    ]
    assert (outcomes(result), result.score.redrawn) == ({"passed": 3}, 1)
    assert "1 unit continued from a reply that was cut at 16,384 tokens." in result.notes
