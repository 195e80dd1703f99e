"""Corrections are a layer over the evidence, and a run chosen by failure cannot pass for a fair one."""

import json
import shutil
from pathlib import Path

import pytest

import evenhand
from evenhand import InputError, KeyMismatchError
from evenhand.providers.scripted import Reply, ScriptedProvider
from evenhand.store.folder import locked, writing
from tests.analysis import planted
from tests.compare.made import made
from tests.runs import asked, recipe, result_in, right, units_in
from tests.runs import evenhand as command


def corrected(run):
    return {unit.id: unit.outcome for unit in run.units() if unit.correction}


async def test_a_correction_changes_the_score_and_no_evidence_and_can_be_undone(tmp_path):
    folder = (await planted.run(tmp_path, "bad")).folder
    before = {name: (folder / name).read_bytes() for name in ("run.sqlite", "result.json", "units.jsonl")}
    ended = await command("override", folder, "12#0", "--passed", "--reason", "1012 is right too")
    assert "Pass rate   35.0%" in ended.out
    assert "1 verdict to passed; without corrections, the pass rate is 30.0% (95% interval" in ended.out
    (unit,) = [unit for unit in units_in(folder) if unit["correction"]]
    assert (unit["outcome"], unit["reason"], unit["correction"]["reason"]) == ("passed", None, "1012 is right too")
    assert unit["correction"]["graded"]["reason"] == "wrong_answer"

    evenhand.override(folder, "18", passed=False, reason="<b>a lucky guess</b>")
    score = evenhand.override(folder, "19", passed=False, reason="another").result.score
    assert (score.pass_rate, score.weighted_score_pct) == (0.25, 25)
    assert result_in(folder)["corrections"]["pass_rate_without"] == 0.3
    page = "".join(evenhand.export_text(folder, "html"))
    assert "without corrections, the pass rate is 30.0%" in page and "&lt;b&gt;a lucky guess" in page

    assert (await command("override", folder, "12#0", "--undo")).status == 0
    evenhand.override(folder, "18#0", passed=None)
    evenhand.override(folder, "19#0", passed=True, reason="the grader was right")
    assert {name: (folder / name).read_bytes() for name in before} == before
    assert len((folder / "corrections.jsonl").read_text().splitlines()) == 6


def test_what_cannot_be_corrected_is_refused_with_the_cause(tmp_path):
    folder = made(tmp_path / "run", "PF F?")
    for unit, passed, reason, said in [
        ("0#0", True, "why", "as a pass already"),
        ("0#1", True, " ", "needs a reason"),
        ("0#1", None, "", "no correction to undo"),
        ("1#1", True, "why", "it is unscored"),
        ("0", True, "why", "a problem with 2 attempts"),
        ("7#0", True, "why", "has no unit '7#0'"),
    ]:
        with pytest.raises(InputError, match=said):
            evenhand.override(folder, unit, passed=passed, reason=reason)
    with locked(folder), pytest.raises(InputError, match="Another process is writing"):
        evenhand.override(folder, "0#1", passed=True, reason="why")
    assert not (folder / "corrections.jsonl").exists()
    (folder / "corrections.jsonl").write_text('{"unit": "0#1", "pass')
    with pytest.raises(InputError, match="line 1, is damaged"):
        evenhand.show(folder)


async def test_corrections_survive_a_resume_a_merge_a_copy_a_regrade_and_a_repair(tmp_path):
    down = {15}

    def script(request):
        return Reply(status=500) if asked(request) in down else planted.flawed(request)

    async with ScriptedProvider(script) as provider:
        options = {"benchmark": planted.tagged_table(tmp_path), "retries": 0, "max_wait": 1}
        shards = [
            await evenhand.run(recipe(tmp_path, provider, **options, shard=f"{n}/2", out=tmp_path / str(n)))
            for n in (1, 2)
        ]
        wanted = {}
        for shard in shards:
            miss = next(unit.id for unit in shard.units() if unit.outcome == "failed")
            evenhand.override(shard, miss, passed=True, reason="why")
            wanted[miss] = "passed"
        merged = evenhand.merge(shards, tmp_path / "merged")
        assert corrected(merged) == wanted and merged.result.corrections.bounds_without
        down.clear()
        resumed = await evenhand.resume(merged.folder)
    assert (resumed.result.score.pass_rate, resumed.result.corrections.pass_rate_without) == (0.4, 0.3)
    copy = shutil.copytree(resumed.folder, tmp_path / "copy")
    assert corrected(await evenhand.resume(copy, regrade=True)) == wanted
    assert corrected(await evenhand.regrade(copy, out=tmp_path / "regraded")) == wanted

    # The table is mended, so that the grader agrees with a correction.
    evenhand.override(copy, "12#0", passed=True, reason="the table is wrong")
    (table := tmp_path / "tagged.csv").write_text(table.read_text().replace("now,12,", "now,1012,"))
    result = (await evenhand.regrade(copy, out=tmp_path / "mended")).result
    assert (result.score.pass_rate, result.corrections.to_passed, result.corrections.without_effect) == (0.45, 2, 1)

    (copy / "run.sqlite.crc").write_text(json.dumps(json.loads((copy / "run.sqlite.crc").read_text()) | {"crc32": 0}))
    (repaired,) = evenhand.repair(copy)
    assert (repaired.result.score.pass_rate, repaired.result.corrections.pass_rate_without) == (0.45, 0.3)


async def test_every_export_says_what_was_corrected_and_an_import_keeps_it(tmp_path):
    run = await planted.run(tmp_path, "bad", grader=["default", "f1"])
    for unit, passed in {"12": True, "13": True, "18": False}.items():
        run = evenhand.override(run, unit, passed=passed, reason=f'=see, "{unit}"')
    assert any(note.startswith("The metrics are as graded") for note in run.result.notes)
    junit = "".join(evenhand.export_text(run.folder, "junit"))
    assert '"corrected" value="3"' in junit and '"pass_rate_without_corrections" value="0.3"' in junit
    assert "".join(evenhand.export_text(run.folder, "atif")).count('"correction":') == 3
    assert list(evenhand.export_text(run.folder, "csv", by="parity"))[1].endswith(',"corrected"\n')

    again = evenhand.import_results(evenhand.export(run.folder, "csv"), tmp_path / "imported")
    assert corrected(again) == corrected(run) and again.result.corrections == run.result.corrections
    assert again.result.score.weighted_score_pct == run.result.score.weighted_score_pct
    assert [unit.correction.reason for unit in again.units() if unit.problem == "12"] == ['=see, "12"']
    assert evenhand.override(again, "18", passed=None).result.score.pass_rate == 0.4


def test_a_correction_lapses_if_its_unit_is_done_again(tmp_path):
    folder = made(tmp_path / "run", "F F")
    evenhand.override(folder, "0#0", passed=True, reason="why")
    with writing(folder) as evidence:
        again = {"number": 1, "snapshot": evenhand.Snapshot(answer="other work")}
        evidence.put_try("0#0", evidence.tries("0#0")[0].model_copy(update=again))
    result = evenhand.show(folder).result
    assert (result.score.pass_rate, result.corrections.without_effect) == (0, 1)


def test_the_stored_format_of_corrections_is_read(tmp_path):
    fixtures = Path(__file__).parents[1] / "fixtures"
    folder = shutil.copytree(fixtures / "run-format-1", tmp_path / "run")
    shutil.copy(fixtures / "corrections-format-1.jsonl", folder / "corrections.jsonl")
    assert corrected(evenhand.show(folder)) == {"greet#1": "passed"}


async def test_compare_says_when_its_verdict_rests_on_corrections(tmp_path):
    a, b = made(tmp_path / "a", "P " * 4 + "F " * 16), made(tmp_path / "b", "F " * 20)
    evenhand.override(a, "0", passed=False, reason="why")
    found = evenhand.compare([a, b])
    assert (found.verdict, found.without_corrections.changes_verdict, found.cautions) == ("cannot_tell", False, ())
    assert "Corrections (1 unit of A) do not change the verdict" in found.notes[-1]
    for problem in range(4, 10):
        evenhand.override(a, str(problem), passed=True, reason="why")
    said = " ".join((await command("compare", a, b)).out.split())
    assert said.startswith("The verdict rests on corrections (7 units of A). Without them: Cannot tell")
    assert "A (a) is better than B (b): it passes 45.0%" in said
    assert json.loads((await command("compare", a, b, "--no-corrections", "--json")).out)["difference"] == 0.2


def test_a_gate_may_rest_on_corrections_to_problems_that_are_left_out(tmp_path):
    a, b = made(tmp_path / "a", "P " * 40), made(tmp_path / "b", "P " * 50)
    for problem in range(40, 50):
        evenhand.override(b, str(problem), passed=False, reason="why")
    found = evenhand.compare([a, b], common=True, max_drop=10)
    assert (found.gate.status, found.without_corrections.corrected) == ("passed", (0, 10))
    assert "rests on corrections (10 units of B)" in found.cautions[-1] and "Gate failed" in found.cautions[-1]


async def test_one_values_verdict_may_rest_on_corrections(tmp_path):
    async def replayed(name, passes):
        rows = (f"{n},Say {n},{n},{n if passes(n) else -1},{'few' if n < 8 else 'many'}\n" for n in range(30))
        (replies := tmp_path / f"{name}.csv").write_text("id,question,answer,reply,topic\n" + "".join(rows))
        options = {"benchmark": str(tmp_path / "a.csv"), "agent": f"replay:{replies}", "out": tmp_path / name}
        return await evenhand.run(evenhand.Recipe(**options))

    a, b = await replayed("a", lambda n: n >= 8), await replayed("b", lambda n: False)
    for problem in range(8):
        evenhand.override(a, str(problem), passed=True, reason="why")
    found = evenhand.compare([a, b], by="topic")
    assert found.without_corrections.changes_verdict
    assert found.cautions[-1].startswith("The verdict for topic = few rests on corrections (8 units of A).")
    assert not evenhand.compare([a, b]).without_corrections.changes_verdict


async def test_correcting_an_arm_rewrites_its_experiments_comparison(tmp_path):
    folder = (await planted.experiment(tmp_path)).folder
    evenhand.override(folder, "bad/12#0", passed=True, reason="why")
    assert json.loads((folder / "comparison.json").read_text())["difference"] == pytest.approx(0.65)


async def test_only_the_misses_are_run_again_and_give_no_verdict_against_their_source(tmp_path):
    source = await planted.run(tmp_path, "bad")
    evenhand.override(source, "13#0", passed=True, reason="why")
    down = {3}
    async with ScriptedProvider(
        lambda request: Reply(status=500) if asked(request) in down else right(request)
    ) as provider:
        (tmp_path / "prompt.txt").write_text("Be brief.")
        flags = ["--model", "bad", "--base-url", provider.url, "--price", "1,1", "--retries", 0, "--max-wait", 1]
        flags += ["--system-prompt", "prompt.txt", "--failed-in", "bad"]
        ended = await command("run", "tagged.csv", *flags, "--out", "again", cwd=tmp_path)
        assert ended.status == 3 and "chosen by failure: only the problems that bad missed" in ended.out
        # A resume needs nothing of the source.
        source.folder.rename(tmp_path / "moved")
        down.clear()
        again = await evenhand.resume(tmp_path / "again")
        (tmp_path / "moved").rename(source.folder)
    assert [unit.problem for unit in again.units()] == [str(n) for n in range(13)]
    regraded = await evenhand.regrade(again.folder, out=tmp_path / "regraded")
    imported = evenhand.import_results(evenhand.export(again.folder, "csv"), tmp_path / "imported")
    assert imported.result.failed_in == "bad"
    with pytest.raises(KeyMismatchError, match="chosen by failure"):
        evenhand.compare([imported, source], common=True, trust_import=True)
    for run in (again, regraded):
        assert run.result.failed_in == str(source.folder)
        with pytest.raises(KeyMismatchError, match="chosen by failure"):
            evenhand.compare([run, source], common=True)
    assert "no fair comparison" in evenhand.explain(again, source).cautions[0]

    control = await planted.run(tmp_path, "control", model="bad", failed_in=source.folder)
    found = evenhand.compare([again, control])
    assert found.chosen_by_failure and found.summary.startswith("On the misses of bad alone")
    with pytest.raises(KeyMismatchError, match="cannot show what got worse"):
        evenhand.compare([again, control], max_drop=5)
    gated = {
        "benchmark": planted.tagged_table(tmp_path),
        "failed_in": source.folder,
        "max_drop": 5,
        "out": tmp_path / "x",
    }
    arms = {name: evenhand.Recipe(model=f"scripted/{name}", **gated) for name in ("good", "weak")}
    with pytest.raises(InputError, match="cannot gate a run with --failed-in"):
        await evenhand.experiment(evenhand.Experiment(arms=arms))
    with pytest.raises(InputError, match="missed none"):
        await planted.run(tmp_path, "none", failed_in=again.folder)
    with pytest.raises(InputError, match="shares no problem with warmup"):
        await planted.run(tmp_path, "other", benchmark="warmup", failed_in=source.folder)


async def test_the_misses_are_found_in_a_table_whose_rows_have_shifted(tmp_path):
    def table(rows):
        (tmp_path / "plain.csv").write_text("question,answer\n" + "".join(f"Say {n} now,{n}\n" for n in rows))
        return str(tmp_path / "plain.csv")

    source = await planted.run(tmp_path, "bad", benchmark=table([15, 12, 16, 13]))
    again = await planted.run(tmp_path, "good", benchmark=table([17, 15, 12, 16]), failed_in=source.folder)
    assert [unit.question for unit in again.units()] == ["Say 12 now"]
