"""What is promised from release to release, and the ways to install it."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import evenhand
from tests.real_parts import require
from tests.runs import result_in, units_in

ROOT = Path(__file__).parents[1]
PUBLIC = """Benchmark BenchmarkInfo Call Cause Check Endpoint EvenhandError Finding Grading InputError KeyMismatchError
    Limits Outcome Problem Progress Recipe Result Role Run Sandbox SandboxError Snapshot Status UnitResult
    resume run show"""


def test_the_public_names_are_all_there():
    assert set(evenhand.__all__) >= set(PUBLIC.split())
    assert [getattr(evenhand, name).__name__ for name in evenhand.__all__] == evenhand.__all__


def within(stored, read):
    """Later releases may add fields, and may drop or change none."""
    if isinstance(stored, dict):
        return all(name in read and within(value, read[name]) for name, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(read) and all(map(within, stored, read))
    return stored == (pytest.approx(read) if isinstance(read, float) else read)


@pytest.mark.parametrize("number", [1])
def test_a_run_stored_in_each_format_opens_whole_and_unchanged(tmp_path, number):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / f"run-format-{number}", tmp_path / "run")

    def contents():
        return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in folder.iterdir()}

    before, run = contents(), evenhand.show(folder)
    assert within(result_in(folder), run.result.model_dump(mode="json"))
    assert within(units_in(folder), [unit.model_dump(mode="json") for unit in run.units()])
    assert all(call.sent.request for call in run.calls()) and any(call.settled.response for call in run.calls())
    assert contents() == before


def call(*command, cwd=None):
    ended = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.mark.timeout(900)
def test_a_wheel_and_a_git_install_both_run_the_demo_outside_the_checkout(tmp_path):
    require(shutil.which("git") and (ROOT / ".git").exists(), "this is no git checkout")
    pip, venv = [sys.executable, "-m", "pip"], tmp_path / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    into = [*pip, "--python", venv / "bin" / "python"]
    for source in (next(tmp_path.glob("*.whl")), f"git+{ROOT.as_uri()}"):
        call(*into, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", source)
        assert "Pass rate" in call(venv / "bin" / "evenhand", "demo", cwd=tmp_path)
        call(*into, "uninstall", "--yes", "evenhand")
