"""What is promised from release to release, and the ways to install it."""

import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib import import_module
from importlib.metadata import packages_distributions
from pathlib import Path
from unittest.mock import ANY

import pytest

import evenhand
from evenhand.store import journals
from evenhand.store.snapshots import Snapshots
from tests.deploy.standins import closure
from tests.real_parts import require
from tests.runs import result_in, units_in
from tests.sizes import full_size

ROOT = Path(__file__).parents[1]
PUBLIC = """Audit Benchmark BenchmarkInfo Call Cause Check Comparison Endpoint EvenhandError Experiment ExperimentRun
    Finding Forecast Grading InputError KeyMismatchError Limits Outcome Problem Progress Recipe Result Role Run Sandbox
    SandboxError Snapshot Status UnitResult audit compare experiment export export_text forecast import_results regrade
    resume resume_experiment run show show_experiment"""


def test_the_public_names_are_all_there():
    assert set(evenhand.__all__) >= set(PUBLIC.split())
    assert [getattr(evenhand, name).__name__ for name in evenhand.__all__] == evenhand.__all__


DOCUMENTED = {
    "": "Agreement DamageError Matching Requirement agreement ask_judges compare_embeddings match merge "
    "merge_experiment repair",
    ".benchmarks.brokerage": "Brokerage",
    ".benchmarks.functions": "Functions function_problem",
    ".conversation": "Conversations Table Task ToolError Transcript call",
    ".providers.scripted": "Reply ScriptedProvider ToolCall Window",
    ".records.box": "Box Host",
    ".records.errors": "SandboxError",
    ".records.sandbox": "Ran Sandbox",
    ".records.steps": "Planned Verifiable",
    ".sandbox.choose": "working",
    ".service": "AbsentError Build Client Compose Contract Dockerfile Java Level Mutation NoReplyError Python Reply "
    "Scenario Service Starts Step Stored Tests Toolchain",
}


def test_the_names_that_released_docs_show_stay_where_they_were():
    shown = [(f"evenhand{module}", name) for module, names in DOCUMENTED.items() for name in names.split()]
    assert [(module, name) for module, name in shown if not hasattr(import_module(module), name)] == []


WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import evenhand.agents.cheats, evenhand.service, evenhand.web.app
from evenhand.cli.main import main
sys.argv[1:] = ["run", "brokerage", "--model", "scripted/good", "--out", "run"]
main()
"""


def test_a_plain_install_is_small_and_a_run_names_the_extra_that_it_lacks(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    plain = {one.name for one in closure(project["dependencies"])}
    assert len(plain) < 80 and "requests" not in plain
    absent = [module for module, owners in packages_distributions().items() if plain.isdisjoint(owners)]
    command = [sys.executable, "-c", WITHOUT_EXTRAS, *set(absent) - {"evenhand", *sys.stdlib_module_names}]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 2 and "pip install 'evenhand[service]'" in " ".join(ended.stderr.split()), ended.stderr
    assert not (tmp_path / "run").exists()


def within(stored, read):
    """Later releases may add fields, and may drop or change none."""
    if isinstance(stored, dict):
        return all(name in read and within(value, read[name]) for name, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(read) and all(map(within, stored, read))
    return stored == (pytest.approx(read) if isinstance(read, float) else read)


def as_stored(folder):
    """Format 1's hash of Evenhand's code is read as versions."""
    result = result_in(folder)
    return result if "grader" in result["key"] else result | {"key": {**result["key"], "runner": ANY, "benchmark": ANY}}


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_a_run_stored_in_each_format_opens_whole_and_unchanged(tmp_path, number):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / f"run-format-{number}", tmp_path / "run")

    def contents():
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}

    before, run = contents(), evenhand.show(folder)
    assert within(as_stored(folder), run.result.model_dump(mode="json"))
    assert within(units_in(folder), [unit.model_dump(mode="json") for unit in run.units()])
    assert all(call.sent.request for call in run.calls()) and any(call.settled.response for call in run.calls())
    assert all(run.trajectory(unit.id)["steps"] and run.tries(unit.id)[-1].snapshot.archives for unit in run.units())
    assert contents() == before


def test_a_stopped_unit_stored_in_format_2_has_all_that_it_needs_to_go_on():
    folder = ROOT / "tests" / "fixtures" / "stopped-format-2"
    (tried,) = evenhand.show(folder).tries("1#0")
    assert [entry.text for entry in journals.read(folder, "1#0")] == ["1\n", "2\n"]
    assert (len(tried.carried), tried.checkpoint.latest.position) == (2, 2)
    (saved,) = Snapshots(folder).paths(tried.checkpoint.own)
    with tarfile.open(saved) as tar:
        assert tar.extractfile("app/counted").read() == b"1\n2\n"


@pytest.mark.parametrize("number", [1])
def test_an_experiment_stored_in_each_format_gives_the_same_comparison(number):
    folder = ROOT / "tests" / "fixtures" / f"experiment-format-{number}"
    stored, read = json.loads((folder / "comparison.json").read_text()), evenhand.show_experiment(folder)
    figures = {name: stored[name] for name in ("difference", "interval", "p_value", "verdict", "problems")}
    assert within(figures, read.comparison.model_dump(mode="json"))
    for name, run in read.arms.items():
        assert within(as_stored(folder / name), run.result.model_dump(mode="json"))


def call(*command, cwd=None):
    ended = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@full_size
@pytest.mark.timeout(900)
def test_a_git_install_runs_the_demo_outside_the_checkout_and_a_wheel_has_the_same_files(tmp_path):
    require(shutil.which("git") and (ROOT / ".git").exists(), "this is no git checkout")
    pip, venv = [sys.executable, "-m", "pip"], tmp_path / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    into = [*pip, "--python", venv / "bin" / "python", "install", "--no-compile"]
    call(*into, "--constraint", ROOT / "constraints.txt", f"git+{ROOT.as_uri()}")
    (package,) = venv.glob("lib/*/site-packages/evenhand")
    installed = {str(path.relative_to(package.parent)) for path in package.rglob("*") if path.is_file()}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("evenhand/")} == installed
    assert "Pass rate" in call(venv / "bin" / "evenhand", "demo", "-k", "1", cwd=tmp_path)
