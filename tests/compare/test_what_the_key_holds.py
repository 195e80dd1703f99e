"""The key holds all that bears on a result, and nothing else."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

import evenhand as api
from evenhand import KeyMismatchError
from evenhand.benchmarks.tasks import load_folder
from evenhand.records import versions
from evenhand.runner.planning.plugins import module_hashes
from tests.runs import evenhand, result_in
from tests.sandboxes import opened
from tests.sizes import full_size

BENCHMARK = """
from evenhand import BenchmarkInfo, Finding, Problem

class Words:
    info = BenchmarkInfo(name="words", oracle="same/1")
    problems = [Problem(id=word, instruction=f"Say {word}", solution=word) for word in ("a", "b")]

    async def grade(self, problem, snapshot, grading):
        from helpers.matching import same
        return [Finding(check="answer", status="PASS" if same(snapshot.answer, problem.solution) else "FAIL")]

benchmark = Words()
"""
KEYS = """
import asyncio, json, evenhand
from evenhand.runner.planning.plan import planned

async def key(**options):
    async with planned(evenhand.Recipe(model="scripted/good", **options)) as plan:
        print(plan.key.model_dump_json())

print(json.dumps(evenhand.__file__))
asyncio.run(key(benchmark="questions.csv"))
asyncio.run(key(benchmark="questions.csv", agent="mine:solve"))
asyncio.run(key(benchmark="warmup"))
asyncio.run(key(benchmark="starter", self_review=True))
"""


def users_benchmark(folder):
    (folder / "helpers").mkdir()
    (folder / "words.py").write_text(BENCHMARK)
    (folder / "helpers" / "matching.py").write_text("from .rules import same\n")
    (folder / "helpers" / "rules.py").write_text("def same(a, b):\n    return a == b\n")
    return folder / "helpers" / "rules.py"


@full_size
async def test_a_comment_in_every_file_of_evenhand_changes_no_key(tmp_path):
    async with opened("bubblewrap"):
        pass
    copy = shutil.copytree(Path(api.__file__).parent, tmp_path / "commented" / "evenhand")
    for path in copy.rglob("*.py"):
        path.write_text(path.read_text(encoding="utf-8") + "\n# A comment.\n", encoding="utf-8")
    (tmp_path / "questions.csv").write_text("question,answer\nCapital of Peru?,Lima\n")
    (tmp_path / "mine.py").write_text("def solve(task):\n    return ''\n")

    def keys(**env):
        command = [sys.executable, "-c", KEYS]
        printed = subprocess.run(command, cwd=tmp_path, env=os.environ | env, stdout=subprocess.PIPE, check=True).stdout
        return [json.loads(line) for line in printed.splitlines()]

    (_, *ours), (origin, *commented) = keys(), keys(PYTHONPATH=str(copy.parent))
    assert Path(origin).parent == copy and len(ours) == 4 and commented == ours


async def test_an_edit_to_a_module_that_a_users_grader_imports_changes_the_key_and_a_comment_does_not(tmp_path):
    rules = users_benchmark(tmp_path)

    async def run(out):
        assert (await evenhand("run", "words:benchmark", "--agent", "solution", "--out", out, cwd=tmp_path)).status == 0
        return result_in(tmp_path / out)

    first = await run("first")
    for path in (rules, tmp_path / "words.py"):
        path.write_text(f"# A comment.\n\n{path.read_text()}")
    assert (await run("commented"))["key"] == first["key"]
    rules.write_text(rules.read_text().replace("==", "is not None and a !="))
    assert (await run("edited"))["score"]["pass_rate"] == 0

    refused = await evenhand("compare", "edited", "first", cwd=tmp_path)
    assert refused.status == 4 and "The grader's code has changed, in the module helpers.rules." in refused.err
    assert (await evenhand(*refused.err.splitlines()[-1].split()[1:], cwd=tmp_path)).status == 0
    assert (await evenhand("compare", "edited", "first-regraded", cwd=tmp_path)).status == 0

    refused = await evenhand("resume", "first", cwd=tmp_path)
    assert refused.status == 4 and "helpers.rules" in refused.err and "evenhand resume first --regrade" in refused.err
    assert result_in(tmp_path / "first") == first


def test_only_local_modules_count_however_they_are_imported(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "root_of_it.py").write_text(
        "import json, numpy, evenhand, missing, importlib\nfrom kit import part\nimportlib.import_module('by_name')\n"
    )
    (tmp_path / "kit").mkdir()
    for name in ("by_name.py", "unused.py", "kit/__init__.py", "kit/part.py", "kit/unused.py"):
        (tmp_path / name).write_text("import root_of_it\n")
    assert list(module_hashes(["root_of_it"])) == ["by_name", "kit", "kit.part", "root_of_it"]


async def test_a_version_is_held_only_against_runs_that_use_that_part(tmp_path, monkeypatch):
    (tmp_path / "q.csv").write_text("question,answer\nOne?,1\nTwo?,2\n")

    def run(out, **options):
        return api.run(api.Recipe(benchmark=str(tmp_path / "q.csv"), out=tmp_path / out, **options))

    before = await run("before", model="scripted/good")
    monkeypatch.setitem(versions.PARTS, "sandbox", 2)
    assert (await run("same", model="scripted/good")).result.key == before.result.key
    monkeypatch.setitem(versions.PARTS, "relay", 2)
    assert api.compare([await run("control", agent="solution"), before]).varied
    with pytest.raises(KeyMismatchError, match=r"Evenhand's relay: 2 for A; 1 for B\n.*--vary runner"):
        api.compare([await run("after", model="scripted/good"), before])
    with pytest.raises(KeyMismatchError, match="The version of Evenhand's relay was 1, and is now 2"):
        await api.resume(before.folder)


async def test_a_column_counts_only_where_a_template_shows_it(tmp_path):
    def run(out, hint, tag, template="{question} {hint}"):
        (tmp_path / "q.csv").write_text(f"question,answer,hint,tag\nOne?,1,{hint},{tag}\nTwo?,2,even,x\n")
        (tmp_path / "t.txt").write_text(template)
        options = {"prompt_template": tmp_path / "t.txt", "model": "scripted/good", "out": tmp_path / out}
        return api.run(api.Recipe(benchmark=str(tmp_path / "q.csv"), **options))

    first = await run("first", "odd", "x")
    assert (await run("retagged", "odd", "y")).result.key == first.result.key
    assert {one.factor for one in api.compare([await run("bare", "odd", "x", "{question}"), first]).varied} == {
        "prompt"
    }
    hinted = await run("hinted", "it is 1", "x")
    with pytest.raises(KeyMismatchError, match="The column hint: "):
        api.compare([hinted, first])
    assert api.compare([hinted, first], common=True).left_out.changed == ("1",)
    with pytest.raises(KeyMismatchError, match="What the agent is given has changed in 1 problem, such as '1'"):
        await api.resume(first.folder, regrade=True)
    with pytest.raises(api.InputError, match="answer another question"):
        await api.regrade(first.folder, out=tmp_path / "again")


async def test_a_tasks_tags_and_readme_are_no_part_of_it_and_its_settings_are(tmp_path):
    assert (await evenhand("init", "task", tmp_path / "task")).status == 0
    config = tmp_path / "task" / "task.toml"

    def problem():
        return load_folder(config.parent, api.Recipe(benchmark="any")).problems[0]

    first = problem()
    (config.parent / "README.md").write_text("About it.")
    config.write_text(config.read_text() + '\n[metadata.more]\ntags = ["new"]\n')
    assert problem().hash == first.hash and problem().hashes_in_format_1 != first.hashes_in_format_1
    config.write_text(config.read_text() + '\n[solution.env]\nMODE = "fast"\n')
    assert problem().hash != first.hash


async def test_a_field_of_a_users_problem_that_the_template_shows_is_not_graded_away(tmp_path):
    users_benchmark(tmp_path)
    source = BENCHMARK.replace("solution=word", 'solution=word, fields={"hint": "none"}')
    (tmp_path / "words.py").write_text(source)
    (tmp_path / "t.txt").write_text("{instruction} {hint}")
    options = ("--model", "scripted/good", "--prompt-template", "t.txt", "--out", "run")
    assert (await evenhand("run", "words:benchmark", *options, cwd=tmp_path)).status == 0
    (tmp_path / "words.py").write_text(source.replace('"none"', "word"))
    refused = await evenhand("resume", "run", "--regrade", cwd=tmp_path)
    assert refused.status == 4 and "What the agent is given has changed in 2 problems" in refused.err
    assert "answer another question" in (await evenhand("regrade", "run", cwd=tmp_path)).err


async def test_a_conversations_state_is_not_graded_away_and_its_code_may_be(tmp_path):
    source = (Path(__file__).parents[2] / "examples" / "shop" / "shop.py").read_text()
    (tmp_path / "shop.py").write_text(source)
    assert (await evenhand("run", "shop:benchmark", "--agent", "solution", "--out", "run", cwd=tmp_path)).status == 0
    (tmp_path / "shop.py").write_text(source.replace('"usd": 140', '"usd": 1400'))
    refused = await evenhand("resume", "run", "--regrade", cwd=tmp_path)
    assert refused.status == 4 and "state, tools, ends_on or max_moves have changed" in refused.err
    (tmp_path / "shop.py").write_text(f"{source}\nUNUSED = 1\n")
    assert (await evenhand("resume", "run", "--regrade", cwd=tmp_path)).status == 0


def test_a_script_counts_with_its_imports_and_the_standard_library_does_not(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "script.py").write_text("import its_helper\n")
    (tmp_path / "its_helper.py").write_text("")
    script = ModuleType("__main__")
    script.__file__ = str(tmp_path / "script.py")
    monkeypatch.setitem(sys.modules, "__main__", script)
    assert list(module_hashes(["__main__", "types"])) == ["__main__", "its_helper"]
    del script.__file__
    assert module_hashes(["__main__"]) == {}


async def test_the_printed_regrade_follows_a_table_that_has_moved_and_is_not_offered_for_another(tmp_path):
    async def run(name, question, **options):
        (table := tmp_path / f"{name}.csv").write_text(f"question,answer\n{question},1\n")
        return await api.run(api.Recipe(benchmark=str(table), agent="solution", out=tmp_path / name, **options))

    before, moved = await run("before", "One?", grader="exact"), await run("moved", "One?")
    (tmp_path / "before.csv").unlink()
    with pytest.raises(KeyMismatchError) as refusal:
        api.compare([moved, before])
    assert (await evenhand(*shlex.split(str(refusal.value).splitlines()[-1])[1:])).status == 0
    assert api.compare([moved, tmp_path / "before-regraded"]).varied == ()
    with pytest.raises(KeyMismatchError) as refusal:
        api.compare([await run("other", "Half of two?"), before])
    assert "--out" not in str(refusal.value)


async def test_regrade_grades_again_though_the_key_is_the_same(tmp_path):
    (tmp_path / "right.txt").write_text("yes")
    (tmp_path / "mine.py").write_text(
        "from pathlib import Path\n"
        "from evenhand import BenchmarkInfo, Check, Finding, Problem\n"
        "class Mine:\n"
        "    info = BenchmarkInfo(name='mine', oracle='file/1')\n"
        "    problems = [Problem(id='a', instruction='Well?', solution='no', checks=(Check(id='c'),))]\n"
        "    def __init__(self, recipe): pass\n"
        "    async def grade(self, problem, snapshot, grading):\n"
        "        same = snapshot.answer == Path('right.txt').read_text()\n"
        "        return [Finding(check='c', status='PASS' if same else 'FAIL')]\n"
    )
    assert "1 failed" in (await evenhand("run", "mine:Mine", "--agent", "solution", "--out", "run", cwd=tmp_path)).out
    (tmp_path / "right.txt").write_text("no")
    again = await evenhand("resume", "run", "--regrade", cwd=tmp_path)
    assert "1 passed" in again.out and "graded again, because --regrade was given" in again.out
