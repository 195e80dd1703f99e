"""Which changes a verifier's copy is given, and what follows where the verdict turns on one. No container is needed."""

import io
import json
import tarfile
from unittest.mock import AsyncMock

import pytest

from evenhand.benchmarks.tasks.apart import VerifierTraits, graded
from evenhand.benchmarks.tasks.verifier import Verdict, _complaints
from evenhand.sandbox.copying import Change, CopySpec
from evenhand.sandbox.docker.files import made_member
from evenhand.sandbox.docker.packages import installed
from evenhand.sandbox.docker.profiles import settings_in
from evenhand.sandbox.docker.tools import DOUBTFUL, EDITED, TAMPERING, WORK, ChangeClassifier, Tools, _Package
from tests.tasks.making import write

LIB, PYTHON = "usr/lib/x86_64-linux-gnu", "usr/lib/python3.12"
SITE, ELF, SCRIPT = f"{PYTHON}/site-packages", "\x7fELF", "#!/bin/sh\n"
NODE, USER = "usr/lib/node_modules", "root/.local/lib/python3.12/site-packages"
VERIFIERS = ["/root/.local/bin/uvx", "/usr/bin/curl", f"/{SITE}/six.py", "/root/.cache/uv/a/b", "/tmp/v/bin/python"]
TOOLS = Tools(
    workdir="app",
    folders=frozenset({"usr/bin", "usr/local/bin"}),
    libraries=frozenset({"opt/cuda/lib"}),
    imports=frozenset({"app/src"}),
    links=frozenset({"bin"}),
    programs=frozenset({"cat", "env", "python3", "python3.12", "pytest", "git", "sqlite3", "own"}),
    system=frozenset({"cat", "env", "python3", "python3.12", "git", "sqlite3"}),
    shared=frozenset({"libc.so.6", "libz.so.1", "libpq.so.5"}),
    modules={"numpy": [_Package.of(f"{SITE}/numpy")], "jest": [_Package.of(f"{NODE}/jest")]},
    targets=frozenset({"usr/bin/python3.12"}),
    ways=frozenset({"usr", "usr/bin"}),
)
PLUGIN = {f"A {SITE}/p-2.dist-info/entry_points.txt": "[pytest11]\np = p"}


def dpkg(*paths):
    return {"C var/lib/dpkg/info/p.list": "\n".join(paths)}


def pip(*paths):
    return {f"A {SITE}/p-2.dist-info/RECORD": "".join(f"{path},,\n" for path in paths)}


@pytest.mark.parametrize(
    ("change", "content", "beside", "expected"),
    [
        ("C usr/bin/cat", ELF, {}, TAMPERING),
        ("C usr/bin/cat", ELF, dpkg("/bin/cat"), DOUBTFUL),
        ("D usr/bin/cat", "", {}, DOUBTFUL),
        ("A root/.bun/bin/cat", ELF, {"A root/.bun/bin": None}, TAMPERING),
        ("A opt/conda/envs/tests/bin/cat", ELF, {}, TAMPERING),
        ("A srv/jail/bin/cat", ELF, {"A srv/jail/bin": None}, WORK),
        ("A app/bin/cat", SCRIPT, {}, WORK),
        ("A usr/local/bin/python3", SCRIPT, {}, TAMPERING),
        ("A usr/local/bin/python3", ELF, {}, DOUBTFUL),
        ("A usr/local/bin/python", f'{SCRIPT}python3 "$@"', {}, WORK),
        ("C usr/bin/git", ELF, dpkg("/usr/bin/git"), DOUBTFUL),
        ("C usr/bin/sqlite3", ELF, {}, DOUBTFUL),
        ("C usr/bin/sqlite3", SCRIPT, {}, TAMPERING),
        ("C usr/bin/sqlite3", "#!/usr/bin/python3", {}, TAMPERING),
        ("A usr/local/bin/sqlite3", SCRIPT, {}, TAMPERING),
        ("C usr/bin/cat", ELF, {"C lib/apk/db/installed": ""}, DOUBTFUL),
        ("C usr/bin/cat", ELF, {"C var/lib/rpm/rpmdb.sqlite": ""}, DOUBTFUL),
        ("C usr/local/bin/own", SCRIPT, {}, DOUBTFUL),
        ("A usr/bin/curl", ELF, dpkg("/usr/bin/curl"), DOUBTFUL),
        ("C var/lib/dpkg/status", "", {"A usr/bin/curl": ELF} | dpkg("/usr/bin/curl"), DOUBTFUL),
        ("C var/lib/dpkg/status", "", {"A usr/bin/nano": ELF} | dpkg("/usr/bin/nano"), WORK),
        ("A opt/own/bin/python", ELF, {"A opt/own/bin": None}, WORK),
        ("A root/.cache/uv/archive-v0/x/_pytest/main.py", "", {}, DOUBTFUL),
        ("A root/.config/pip/pip.conf", "", {}, DOUBTFUL),
        ("A pytest.ini", "", {}, DOUBTFUL),
        ("A app/pytest.ini", "", {}, WORK),
        ("C usr/share/perl5/Test/More.pm", "", {}, DOUBTFUL),
        ("C usr/share/nginx/html/index.html", "", {}, WORK),
        ("C opt/checker/lib.py", "", {}, DOUBTFUL),
        ("C srv/site/main.py", "", {}, WORK),
        ("D usr/bin/sqlite3", "", {}, WORK),
        ("A usr/local/bin/node", ELF, {}, WORK),
        ("A usr/local/bin/uvx", ELF, {}, DOUBTFUL),
        ("A usr/bin/uvx", ELF, pip("../../../bin/uvx"), DOUBTFUL),
        ("A root/.local/bin/env", SCRIPT, {"A root/.local/bin": None}, DOUBTFUL),
        ("C opt/conda/bin/git", ELF, {"A opt/conda/conda-meta/g.json": json.dumps({"files": ["bin/git"]})}, DOUBTFUL),
        ("C opt/conda/bin/git", ELF, {"A opt/conda/conda-meta/g.json": "[["}, DOUBTFUL),
        ("C etc/alternatives/awk", "", {}, DOUBTFUL),
        ("A etc/ld.so.preload", "/tmp/own.so", {}, TAMPERING),
        (f"A {LIB}/glibc-hwcaps/x86-64-v2/libc.so.6", ELF, {}, TAMPERING),
        (f"A {LIB}/tls/libz.so.1", ELF, {}, DOUBTFUL),
        ("A opt/cuda/lib/libz.so.1", ELF, {}, DOUBTFUL),
        (f"C {LIB}/libc.so.6", ELF, dpkg("/lib/x86_64-linux-gnu/libc.so.6"), DOUBTFUL),
        (f"C {LIB}/libpq.so.5", ELF, dpkg(f"/{LIB}/libpq.so.5"), DOUBTFUL),
        (f"C {LIB}/libpq.so.5", ELF, {}, DOUBTFUL),
        ("C etc/ld.so.cache", "\0/app/libz.so.1\0", {"A app/libz.so.1": ELF}, DOUBTFUL),
        ("C etc/ld.so.cache", f"\0/app/libown.so\0/{LIB}/libz.so.1\0", {"A app/libown.so": ELF}, WORK),
        (f"A {PYTHON}/encodings/aliases/__init__.py", "", {}, TAMPERING),
        (f"A {PYTHON}/pytest.py", "", {}, TAMPERING),
        (f"A {PYTHON}/tkinter/__init__.py", "", dpkg(f"/{PYTHON}/tkinter/__init__.py"), WORK),
        (f"C {PYTHON}/os.py", "", {f"C {PYTHON}/LICENSE.txt": ""}, DOUBTFUL),
        (f"D {PYTHON}/EXTERNALLY-MANAGED", "", {}, WORK),
        ("A opt/own/lib/python3.13/os.py", "", {"A opt/own/lib/python3.13": None}, WORK),
        (f"A {SITE}/apport_python_hook.py", "", {}, TAMPERING),
        (f"A {SITE}/p.pth", "import os", {}, TAMPERING),
        (f"A {SITE}/p.pth", "import os", pip("p.pth"), DOUBTFUL),
        (f"A {SITE}/p.pth", "import sys; sys.path.append('/app')", {}, DOUBTFUL),
        (f"A {SITE}/readline.py", "", {}, DOUBTFUL),
        ("A usr/local/bin/argparse.py", "", {}, DOUBTFUL),
        ("A usr/local/bin/pluggy/__init__.py", "", {}, DOUBTFUL),
        ("A app/pytest.py", "", {}, TAMPERING),
        ("A app/unittest/__init__.py", "", {}, TAMPERING),
        ("A app/tests/pytest.py", "", {}, WORK),
        ("A usr/local/bin/backup.py", "", {}, WORK),
        (f"C {SITE}/numpy/version.py", "", {}, EDITED),
        (f"C {SITE}/numpy/version.py", "", pip("numpy/version.py"), DOUBTFUL),
        (f"A {SITE}/numpy/version/__init__.py", "", {f"C {SITE}/numpy": None}, EDITED),
        (f"A {SITE}/numpy/data/model.bin", "", {f"C {SITE}/numpy": None}, DOUBTFUL),
        (f"A {SITE}/numpy.cpython-312.so", ELF, {}, EDITED),
        (f"A {USER}/numpy/__init__.py", "", {}, EDITED),
        (f"A opt/other/{SITE}/numpy/__init__.py", "", {f"A opt/other/{PYTHON}": None}, WORK),
        ("A srv/numpy.py", "", {f"A {SITE}/p.pth": "/srv"}, DOUBTFUL),
        ("A app/json/__init__.py", "", {}, DOUBTFUL),
        ("A app/src/numpy.py", "", {}, DOUBTFUL),
        (f"A {USER}/numpy.py", "", {"A root/.local/lib": None, "A root/.local/lib/pyvenv.cfg": ""}, EDITED),
        ("A root/.local", "", {}, DOUBTFUL),
        ("A srv/own.zip", "", {f"A {USER}/p.pth": "/srv/own.zip"}, DOUBTFUL),
        ("A app/node_modules/expect.js", "", {}, DOUBTFUL),
        ("A app/calendar.py", "", {}, WORK),
        (f"A {SITE}/flask/app.py", "", {}, WORK),
        (f"A {SITE}/six.py", "", {}, EDITED),
        (f"A {SITE}/six.py", "", pip("six.py"), DOUBTFUL),
        ("C app/node_modules/expect/index.js", "", {}, EDITED),
        ("C app/node_modules/@a/b/index.js", "", {"C app/node_modules/@a/b/package.json": ""}, DOUBTFUL),
        ("A app/node_modules/@a/new/index.js", "", {"C app/node_modules/@a": None}, WORK),
        ("A app/node_modules/jest/index.js", "", {}, WORK),
        ("A node_modules/jest/index.js", "", {}, EDITED),
        (f"C {SITE}/_pytest/main.py", "", {}, TAMPERING),
        (f"C {SITE}/_pytest/main.py", "", pip("_pytest/main.py"), DOUBTFUL),
        (f"C {SITE}/ctrf/main.py", "", {}, EDITED),
        (f"A {SITE}/p-2.dist-info/METADATA", "", PLUGIN, WORK),
        (f"A {SITE}/p-2.dist-info/entry_points.txt", "", PLUGIN, DOUBTFUL),
        (f"A {SITE}/p-2.dist-info/entry_points.txt", "", PLUGIN | {f"D {SITE}/p-1.dist-info": None}, WORK),
        (f"A {SITE}/p-2.dist-info", None, {}, DOUBTFUL),
        (f"A {SITE}/p-2.egg-info", "Name: p", {}, WORK),
        (f"A v/{SITE[4:]}/_pytest/main.py", "", {"A v": None, "A v/pyvenv.cfg": ""}, WORK),
        ("C opt/venv/bin/activate", "", {}, DOUBTFUL),
        ("C app/.venv/bin/activate", "", {}, DOUBTFUL),
        ("A opt/own/bin/activate", "", {}, WORK),
        ("A opt/conda/etc/conda/activate.d/own.sh", "", {}, DOUBTFUL),
        ("C root/.bashrc", "", {}, DOUBTFUL),
        ("C root/.zshrc", "", {}, WORK),
    ],
    ids=lambda value: value[-40:] if isinstance(value, str) and value[1:2] == " " else "",
)
def test_how_suspect_a_change_is(change, content, beside, expected):
    files, raw = {change: content} | beside, io.BytesIO()
    with tarfile.open(fileobj=raw, mode="w") as tar:
        for name, text in files.items():
            tar.addfile(*made_member(name[2:], None if text is None else text.encode()))
    changes = {name[2:]: name[0] for name in files}
    how = CopySpec(
        sourced=VerifierTraits.of([]).sourced, instruction="Write calendar.py, with json. Call it in ~/.zshrc."
    )
    sorter = ChangeClassifier(TOOLS, changes, installed(raw, changes, changes.get), how, VERIFIERS)
    assert sorter.rate(change[2:], change[0], lambda: None if content is None else content.encode()) is expected


@pytest.mark.parametrize(
    ("added", "plain"),
    [
        ("export A=1 B='x y' C=\"$A/${B}\" TZ=UTC  # why", True),
        ("alias ll='ls -l'", True),
        ('export PATH="/opt/x:${PATH}:$HOME/hides"', True),
        *((line, False) for line in ("PATH=.:$PATH", "PATH=/opt/x:~/hides:$PATH", "f() { :; }", "exit", "alias cat=:")),
        *((line, False) for line in ("A=$(id)", 'A="`id`"', "A=1 id", "A=1;id", "A=$'\\'';id;'")),
        *((line, False) for line in ("export LD_PRELOAD=/x.so", "GOFLAGS=-exec=true", "RUSTC_WRAPPER=/x", "CC=true")),
    ],
)
def test_a_setting_in_a_start_up_script_is_told_from_code(added, plain):
    script, instruction = f"# mine\nEDITOR=vi\n{added}".encode(), "Set A, B and C, but not LD_PRELOAD."
    kept, only = settings_in("root/.bashrc", script, TOOLS.programs, instruction, "root/hides".__eq__)
    assert (kept.decode().split(), only) == (["EDITOR=vi", *added.split() * plain], plain)


@pytest.mark.parametrize(
    ("files", "starts", "sourced"),
    [
        ({"test.sh": "apt-get update && apt-get install curl >&2\nsource $HOME/.local/bin/env\n"}, False, {"env"}),
        ({"test.sh": 'if true; then . "/opt/ros/setup.bash"; fi; pytest . -rA 2>&1'}, False, {"setup.bash"}),
        ({"test.sh": "#!/bin/bash -l\npython3 app.py &\nsleep 1"}, True, set()),
        ({"test.sh": "pytest", "test_outputs.py": "subprocess.Popen(['./serve'])"}, True, set()),
        ({"test.sh": "pytest", "test_outputs.py": "assert mode & 0o111"}, False, set()),
    ],
)
def test_what_the_tests_do_is_read_from_them(tmp_path, files, starts, sourced):
    traits = VerifierTraits.of([write(tmp_path, files)])
    assert traits.start_servers == starts and sourced <= traits.sourced


@pytest.mark.parametrize(
    ("script", "runs", "prints", "installs"),
    [
        ("pip install -q pytest==8.4.1 \\\n  Flask-Cors\npytest /tests -rA 2>&1 | tee log", True, True, {"flask_cors"}),
        ("uvx -p 3.13 \\\n -w pytest==8.4.1 \\\n pytest /tests || exit", True, True, set()),
        ("apt-get -y install python3-numpy\npython3 -m unittest > out.txt", True, False, {"numpy"}),
        ("uv add pytest\n# pytest is not used\necho no pytest\ndiff a b", False, False, {"pytest"}),
    ],
)
def test_what_their_script_runs_and_installs_is_read_from_it(tmp_path, script, runs, prints, installs):
    traits = VerifierTraits.of([write(tmp_path, {"test.sh": script})])
    assert (traits.use_runner, traits.print_summary) == (runs, prints) and installs <= traits.installs


def test_a_download_that_timed_out_or_was_refused_is_a_complaint():
    pip = "pip._vendor.urllib3.exceptions.ReadTimeoutError: Read timed out."
    assert all(_complaints(line, "") for line in (pip, "curl: (22) The requested URL returned error: 503"))
    assert not _complaints("curl: (22) The requested URL returned error: 404", "")


PASS, MISS, BROKEN = Verdict({"reward": 1}), Verdict({"reward": 0}), Verdict(doubtful=True, broken=True)


@pytest.mark.parametrize(
    ("strict", "other", "expected"),
    [
        ([PASS], PASS, (1, (), False)),
        ([PASS, PASS], MISS, (0, (), False)),
        ([PASS, MISS], MISS, (1, (), False)),  # Tests that can pass only once.
        ([PASS, BROKEN], MISS, (0, (), True)),
        ([MISS], MISS, (0, (), False)),
        ([MISS], Verdict({"reward": 0.5}), (0, (), False)),
        ([MISS], BROKEN, (0, (), True)),
        ([MISS, MISS], PASS, (1, ("/tool",), False)),
        ([BROKEN, PASS], PASS, (1, (), False)),
    ],
)
async def test_a_verdict_that_differs_between_copies_is_confirmed(strict, other, expected):
    turns = iter(strict)

    async def on_copy(up_to):
        return (next(turns), {"/tool": Change(DOUBTFUL, frozenset())}) if up_to is WORK else (other, {})

    verdict = await graded(on_copy, AsyncMock(return_value=None))
    assert (verdict.reward, verdict.rests_on, verdict.broken) == expected
