import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from evenhand import InputError, Recipe
from evenhand.benchmarks.tasks import load
from evenhand.benchmarks.tasks.config import Config, Machine
from evenhand.benchmarks.tasks.task import without_canary
from tests.harbor import in_harbor
from tests.tasks.making import CLOSED, outcomes, refusal, run, script, stepped, task, write

JUDGED = """
import json, sys
from pathlib import Path
from harbor.models.task.task import Task
from harbor.publisher.packager import Packager
def judged(path):
    task = Task(path)
    digest, machine = Packager.compute_content_hash(path)[0], task.config.environment
    steps = [task.step_instruction(step.name) for step in task.config.steps or ()] or [task.instruction]
    return [task.name, "sha256:" + digest, "\\n\\n".join(steps), machine.memory_mb or 4096, machine.storage_mb or 4096]
print(json.dumps([judged(Path(path)) for path in json.load(sys.stdin)]))
"""
OLD = """
version = "1.0"
[metadata]
author_name = "A"
tags = ["x"]
[agent]
timeout_sec = 900.0
[environment]
cpus = 1
memory = "1.5g"
storage = "10G"
gpus = 0
allow_internet = false
mcp_servers = []
[verifier.env]
"""


def loaded(folder):
    return load(Recipe(benchmark=str(folder)))


def test_names_digests_instructions_and_sizes_are_harbors_own(tmp_path):
    canary = "<!-- a CANARY line -->\n  # canary too\n\n\nDo it.\n# canary below stays\n"
    task(tmp_path / "old", OLD, {"instruction.md": canary, "README.md": "r", "notes.txt": "n", "tests/a.pyc": "x"})
    ignoring = {
        "tests/.harborignore": "*.log\nbig/\n/top.txt\n",
        "tests/deep/.harborignore": "!keep.log\n",
        "environment/.harborignore": "*.log\n",
        ".gitignore": "*.csv\n",
    }
    names = "a.log deep/keep.log deep/b.log big/x top.txt deep/top.txt d.csv a.pyc é.txt a-b a/b B"
    files = {f"{folder}/{name}": name for name in names.split() for folder in ("tests", "environment")}
    task(tmp_path / "ignoring", '[task]\nname = "org/named"', ignoring | files)
    linked = task(tmp_path / "linked", files={"shared/x.py": "x"})
    (linked / "tests/folder").symlink_to("../shared")
    (linked / "tests/file").symlink_to("../shared/x.py")
    steps = {"steps/a/tests/.harborignore": "x", "steps/a/tests/x": "", "steps/b/workdir/x": ""}
    stepped(tmp_path / "steps", '[[steps]]\nname = "a"\n[[steps]]\nname = "b"', "ab", steps)
    benchmark = loaded(tmp_path)
    ours = [
        [p.id, p.reference["digest"], p.instruction, machine.memory_mb, machine.disk_mb]
        for p in benchmark.problems
        for machine in benchmark.environments(p)[:1]
    ]
    assert ours == in_harbor(JUDGED, sorted(tmp_path.iterdir()))


def test_the_hash_covers_every_file_that_is_used_and_no_path(tmp_path):
    first = task(tmp_path / "a/t", files={".gitignore": "*.csv", "tests/.harborignore": "*.log"})
    seen = {loaded(first).problems[0].hash}
    moved = write(shutil.copytree(first, tmp_path / "b/t"), {"tests/x.log": "", "notes.txt": ""})
    assert loaded(moved).problems[0].hash in seen
    for name in ("instruction.md", "environment/x", "tests/test.sh", "solution/solve.sh", "tests/kept-from-git.csv"):
        seen.add(loaded(write(first, {name: "changed"})).problems[0].hash)
    assert len(seen) == 6


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({"task.toml": None}, "has no task.toml"),
        ({"task.toml": None, "Task.toml": ""}, "Rename Task.toml"),
        ({"task.toml": None, "task.yaml": ""}, "Terminal-Bench 1"),
        ({"instruction.md": None, "instructions.md": "x"}, "Rename instructions.md"),
        ({"instruction.md": "# canary\n"}, "holds no instruction"),
        ({"tests/test.sh": None}, "has no tests/test.sh"),
        ({"tests/.harborignore": "*.sh"}, "needs tests/test.sh, which its .harborignore"),
        ({"environment/Dockerfile": None}, "no environment/ folder"),
        ({"task.toml": "\n[agent"}, "line 2: not valid TOML"),
        ({"task.toml": '[agent]\ntimeout_sec = "soon"'}, "line 2: agent.timeout_sec: it should be a valid number"),
        ({"task.toml": '[environment]\nmemory = "2GB"'}, 'such as "2G"'),
        ({"task.toml": '[environment]\nmemory = "2G"\nmemory_mb = 1'}, "disagree"),
        ({"task.toml": "[environment]\nmemory_mb = 1e999999999"}, "memory_mb"),
        ({"task.toml": 'artifacts = ["/app/../etc"]'}, "may not hold"),
        ({"task.toml": '[[steps]]\nname = "../x"'}, "name of its folder"),
        ({"task.toml": '[[steps]]\nname = "a"'}, "has no steps/a/instruction.md"),
        ({"task.toml": "[metadata.evenhand]\nportible = true"}, "line 2: .*Did you mean 'portable'"),
        ({"task.toml": "[metadata.evenhnad]\nportable = true"}, "Did you mean 'evenhand'"),
        ({"task.toml": '[metadata.evenhand]\nchecks = [{id = "a", wieght = 2}]'}, "Did you mean 'weight'"),
        ({"task.toml": '[metadata.evenhand]\nchecks = ["a", "a"]'}, "declared twice"),
        ({"task.toml": '[metadata.evenhand]\nchecks = [{id = "a", required = false}]'}, "must be required"),
        ({"task.toml": '[metadata.evenhand]\nreport = "../x"'}, "may not hold"),
        ({"task.toml": '[task]\nname = "org/fine"'}, "the same name"),
    ],
)
def test_a_broken_task_is_refused_and_not_skipped(tmp_path, files, why):
    task(tmp_path / "fine", '[task]\nname = "org/fine"')
    task(tmp_path / "broken", files=files)
    with pytest.raises(InputError, match=why) as raised:
        loaded(tmp_path)
    assert "broken" in str(raised.value).replace(str(tmp_path), "")


def test_checks_are_declared_for_a_task_or_for_a_step(tmp_path):
    toml = """
        [metadata.evenhand]
        idle_passes = true
        checks = ["all"]
        steps.a.checks = []
        [[steps]]
        name = "a"
        [[steps]]
        name = "b"
        metadata.evenhand.checks = ["own"]
        [[steps]]
        name = "c"
    """
    benchmark = loaded(stepped(tmp_path / "t", toml, "abc"))
    assert [check.id for check in benchmark.problems[0].checks] == ["a/reward", "b/own", "c/all"]
    assert benchmark.info.idle_passes == ("t",)


def test_a_folder_that_is_no_task_is_named(tmp_path):
    task(tmp_path / "repo/tasks/a")
    write(tmp_path / "repo/tasks", {"docs/x.md": "", ".git/x": ""})
    assert loaded(tmp_path / "repo/tasks").info.notes[0].endswith(": docs.")
    with pytest.raises(InputError, match="but tasks in it does"):
        loaded(tmp_path / "repo")


async def test_what_is_not_supported_is_refused_by_name_unless_it_is_excluded(tmp_path):
    folder, cases = tmp_path / "tasks", {}
    for toml, files, why in (
        ('[environment]\nos = "Windows"', {"tests/test.sh": None}, "windows"),
        ("[environment]\ngpus = 1", {}, "gpus is not"),
        ('[verifier.environment]\ntpu = {type = "v4", topology = "2x2"}', {}, "tpu is not"),
        ('[[environment.mcp_servers]]\nname = "m"', {}, "mcp_servers is not"),
        ('[environment]\nskills_dir = "/s"', {}, "skills_dir is not"),
        ("", {"trajectory.json": "{}"}, "trajectory.json"),
        ("[agent]\ntimeout_secs = 1", {}, "'agent.timeout_secs'. Did you mean 'timeout_sec'"),
        ('schema_version = "2.0"', {}, "schema_version 2.0"),
        ('[verifier.env]\nA = "${SOME_TOKEN}"', {}, "--allow-env SOME_TOKEN"),
        ("", {"environment/Dockerfile": None, "environment/dockerfile": ""}, "must be called Dockerfile"),
        ("", {"environment/s/solve.sh": script("touch done")}, "a copy of the solution"),
        ("", {"tests/data": "version https://git-lfs.example/spec/v1\n"}, "LFS pointer"),
    ):
        cases[task(folder / f"x{len(cases)}", toml, files).name] = why
    (task(folder / "xleak") / "environment/t").symlink_to("../tests")
    (task(folder / "xout") / "tests/t").symlink_to(write(tmp_path, {"private": "x"}) / "private")
    (task(folder / "xloop") / "tests/t").symlink_to(".")
    os.mkfifo(task(folder / "xpipe") / "tests/t")
    cases |= {"xleak": "would show the agent", "xout": "leads out", "xloop": "in a circle", "xpipe": "neither a file"}
    task(folder / "fine", OLD)
    lines = (await refusal(folder)).splitlines()
    for name, why in cases.items():
        assert any(name in line.partition(":")[0].replace(",", " ").split() and why in line for line in lines), name
    assert outcomes(await run(folder, exclude="x*")) == {"fine": "passed"}


async def test_what_the_sandbox_cannot_give_is_refused(tmp_path):
    assert "the user 'nobody'" in await refusal(task(tmp_path / "user", '[agent]\nuser = "nobody"'))
    assert "system's tools" in await refusal(task(tmp_path / "tool", 'artifacts = ["/usr/bin/python3"]'))
    assert "RUN" in await refusal(task(tmp_path / "run", files={"environment/Dockerfile": "FROM x\nRUN true\n"}))
    assert "absolute paths" in await refusal(task(tmp_path / "plain", CLOSED), sandbox="local")


@given(st.lists(st.sampled_from(["# canary", "<!-- Canary -->", "", " ", "text", "a canary", "<!-- canary"])))
def test_only_leading_comments_and_blanks_are_dropped(lines):
    text = "\n".join(lines)
    kept = without_canary(text)
    assert text.endswith(kept)
    assert all(kept.split("\n").count(line) == lines.count(line) for line in ("text", "a canary", "<!-- canary"))
    assert not lines or "# canary" in lines[1:] or not kept.startswith("# canary")


@given(st.integers(1, 10**5), st.sampled_from("GMgm"))
def test_old_sizes_are_whole_megabytes(number, suffix):
    assert Machine(memory=f"{number}{suffix}").memory_mb == number * (1024 if suffix in "Gg" else 1)


KEYS = "environment verifier agent steps name metadata evenhand checks id artifacts source memory env min_reward user"
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.decimals() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
)


@given(st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=2))
def test_any_table_is_read_or_refused_and_no_key_is_lost(table):
    try:
        unknown = " ".join(Config.model_validate(table).unknown())
    except ValidationError:
        return
    assert all(key in Config.model_fields or f"'{key}'" in unknown for key in table)
