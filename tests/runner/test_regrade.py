"""Grading stored snapshots again."""

import shutil

import pytest

import evenhand as api
from evenhand.benchmarks import starter
from evenhand.providers.scripted import Reply, ScriptedProvider
from tests.runs import asked, evenhand, outcomes, recipe, result_in, right


async def test_a_corrected_answer_changes_the_score_with_no_call_and_no_key(tmp_path, monkeypatch):
    def script(request):
        return Reply(status=500) if asked(request) == 3 else right(request) if asked(request) else Reply("7")

    monkeypatch.setenv("MY_KEY", "secret")
    async with ScriptedProvider(script) as provider:
        old = await api.run(recipe(tmp_path, provider, retries=0, api_key_env="MY_KEY"))
        monkeypatch.delenv("MY_KEY")
        calls, table = len(provider.requests), tmp_path / "questions.csv"
        table.write_text(table.read_text().replace(",0\n", ",7\n") + "9,Say 9,9\n")
        ended = await evenhand("regrade", old.folder, "--out", tmp_path / "new")
    new = result_in(tmp_path / "new")
    assert (ended.status, len(provider.requests), new["budget"]["spent_usd"]) == (3, calls, "0")
    assert outcomes(new) == {"passed": 3, "infrastructure": 1}
    assert outcomes(api.show(old.folder).result) == {"passed": 2, "failed": 1, "infrastructure": 1}
    assert [name for name, _, _ in old.result.key.differences(api.show(tmp_path / "new").result.key)] == ["benchmark"]
    assert "regrade again" in (await evenhand("resume", tmp_path / "new")).err


async def test_a_changed_instruction_is_refused(tmp_path):
    async with ScriptedProvider(right) as provider:
        old = await api.run(recipe(tmp_path, provider))
    table = tmp_path / "questions.csv"
    table.write_text(table.read_text().replace("Say 2", "Do not say 2"))
    with pytest.raises(api.InputError, match=r"instruction of 1 .* '2'"):
        await api.regrade(old.folder, out=tmp_path / "new")
    assert not (tmp_path / "new").exists()


async def test_an_agent_error_stays_one_and_a_task_is_graded_from_its_files(tmp_path):
    (greet,) = [one for one in starter.load(api.Recipe(benchmark="starter")).tasks if one.name == "greet"]
    task = shutil.copytree(greet.folder, tmp_path / "greet")
    solve = (task / "solution" / "solve.sh").read_text()
    for name, ending, outcome in (("done", "", "passed"), ("crashed", "\nexit 1", "agent_error")):
        options = {"agent": f"command:{solve}{ending}", "model": "scripted/good", "out": tmp_path / name}
        await api.run(api.Recipe(benchmark=str(task), setup_check=False, **options))
        moved = shutil.move(tmp_path / name, tmp_path / f"{name}-moved")
        new = await api.regrade(moved, out=tmp_path / f"{name}-again")
        assert (outcomes(new.result), new.result.score.weighted_score_pct) == ({outcome: 1}, 100)
    (task / "tests" / "test.sh").write_text("#!/bin/bash\nexit 1\n")
    shutil.rmtree(task / "solution")
    stricter = await api.regrade(tmp_path / "done-moved", out=tmp_path / "stricter")
    assert outcomes(stricter.result) == {"failed": 1}
    for name, outcome in (("done", "infrastructure"), ("crashed", "agent_error")):
        shutil.rmtree(tmp_path / f"{name}-moved" / "snapshots")
        without = await api.regrade(tmp_path / f"{name}-moved", out=tmp_path / f"{name}-without")
        assert outcomes(without.result) == {outcome: 1}
