"""Which changes a verifier's copy is given, and what follows where the verdict turns on one. No container is needed."""

import struct
from dataclasses import replace
from unittest.mock import AsyncMock

import pytest

from evenhand.benchmarks.tasks.apart import VerifierTraits, graded, solution_graded
from evenhand.benchmarks.tasks.snapshot import LEFT_OUT
from evenhand.benchmarks.tasks.verifier import Verdict, _complaints
from evenhand.sandbox.copying import Change, CopySpec, Wanted
from evenhand.sandbox.docker.tools import DOUBTFUL, TAMPERING, WORK, ChangeClassifier, Tools
from evenhand.sandbox.inside.files import parents
from tests.tasks.making import write

LIB, PYTHON = "usr/lib/x86_64-linux-gnu", "usr/lib/python3.12"
SITE, ELF, SCRIPT = f"{PYTHON}/site-packages", "\x7fELF", "#!/bin/sh\n"
USER, APT, PIP = "root/.local/lib/python3.12/site-packages", "C var/lib/dpkg/status", f"A {SITE}/p-2.dist-info/RECORD"
TOOLS = Tools(
    workdir="app",
    folders=frozenset({"usr/bin", "usr/local/bin", "app/first"}),
    libraries=frozenset({"app/lib"}),
    imports=frozenset({"app/src"}),
    links=frozenset({"bin"}),
    programs=frozenset({"cat", "env", "python3", "python3.12", "pytest", "git", "sqlite3"}),
    shared=frozenset({"libz.so.1"}),
    modules=frozenset({"numpy", "jest"}),
    targets=frozenset({"usr/bin/python3.12"}),
    ways=frozenset({"usr", "usr/bin"}),
)


def classified(change, content="", beside=(), **wanted):
    changes = dict.fromkeys(parents(change[2:]), "C") | {name[2:]: name[0] for name in (change, *beside)}
    how = CopySpec(sourced={"activate"}, system=LEFT_OUT, kept=["/opt/artifact"], wanted=Wanted(**wanted))
    return ChangeClassifier(TOOLS, changes, how).change(change[2:], change[0], lambda: content.encode("latin-1"))


def cache_of(path):
    return (b"glibc-ld.so.cache1.1" + struct.pack("<I32xI12x", 1, 72) + path.encode() + b"\0").decode("latin-1")


@pytest.mark.parametrize(
    ("change", "content", "beside", "expected"),
    [
        *(
            (f"{kind} {name}", "", [], DOUBTFUL)
            for kind in "ACD"
            for name in ("etc/any", "root/any", "opt/a/b", "usr/share/a/b", "var/lib/a", "home/a/.b", f"{SITE}/a.py")
        ),
        *((f"A {name}", "", [], WORK) for name in ("app/a", "srv/a", "tmp/a", "var/www/a", "opt/artifact/a")),
        ("C etc/group", "", [], WORK),
        ("C etc/passwd", "", [], DOUBTFUL),
        ("C etc/ld.so.cache", cache_of("/usr/local/lib/libown.so"), [], WORK),
        ("C etc/ld.so.cache", cache_of("/usr/../app/libown.so"), [], DOUBTFUL),
        ("C etc/ld.so.cache", cache_of("/usr/lib/libz.so")[:60], [], DOUBTFUL),
        ("C usr/bin/cat", ELF, [], TAMPERING),
        ("C usr/bin/cat", ELF, [APT], DOUBTFUL),
        ("C usr/bin/cat", SCRIPT, [APT], TAMPERING),
        ("D usr/bin/cat", "", [], DOUBTFUL),
        ("A root/.bun/bin/cat", ELF, ["A root/.bun/bin"], TAMPERING),
        ("A srv/jail/bin/cat", ELF, ["A srv/jail/bin"], WORK),
        ("A app/bin/cat", SCRIPT, [], WORK),
        ("A app/first/git", ELF, [], DOUBTFUL),
        ("A app/lib/libz.so.1", ELF, [], DOUBTFUL),
        ("A usr/local/bin/python3", SCRIPT, [], TAMPERING),
        ("A usr/local/bin/python", f'{SCRIPT}python3 "$@"', [], DOUBTFUL),
        ("A root/.local/bin/env", SCRIPT, [], DOUBTFUL),
        ("A etc/ld.so.preload", "/tmp/own.so", [], TAMPERING),
        (f"A {PYTHON}/encodings/aliases/__init__.py", "", [], TAMPERING),
        (f"C {PYTHON}/os.py", "", [f"C {PYTHON}/LICENSE.txt"], DOUBTFUL),
        (f"D {PYTHON}/EXTERNALLY-MANAGED", "", [], DOUBTFUL),
        (f"A {SITE}/p.pth", "import os", [], TAMPERING),
        (f"A {SITE}/p.pth", "import os", [PIP], DOUBTFUL),
        (f"A {SITE}/p.pth", "import sys; sys.path.append('/app')", [], DOUBTFUL),
        (f"C {SITE}/numpy/version.py", "", [], DOUBTFUL),
        (f"C {SITE}/_pytest/main.py", "", [], TAMPERING),
        (f"C {SITE}/_pytest/main.py", "", [PIP], DOUBTFUL),
        ("A app/pytest.py", "", [], TAMPERING),
        ("A app/tests/pytest.py", "", [], WORK),
        ("A app/json/__init__.py", "", [], DOUBTFUL),
        ("A app/src/numpy.py", "", [], DOUBTFUL),
        ("A app/calendar.py", "", [], WORK),
        ("C app/node_modules/expect/index.js", "", [], DOUBTFUL),
        ("A app/node_modules/jest/index.js", "", ["A app/node_modules/jest"], WORK),
        ("A node_modules/jest/index.js", "", ["A node_modules/jest"], DOUBTFUL),
        ("C app/.venv/bin/activate", "", [], DOUBTFUL),
    ],
    ids=lambda value: value[-40:] if isinstance(value, str) and value[1:2] == " " else "",
)
def test_how_suspect_a_change_is(change, content, beside, expected):
    found = classified(change, content, beside, instruction="Write calendar.py, with json.")
    assert (found.suspicion if found else WORK) is expected


@pytest.mark.parametrize(
    ("change", "instruction", "tests", "wanted"),
    [
        (f"A {SITE}/flask/app.py", "Install Flask.", "", True),
        (f"A {SITE}/yaml/a.py", "Install PyYAML.", "import yaml", True),
        (f"A {SITE}/yaml/a.py", "Install what you need.", "import json", False),
        (f"A {SITE}/yaml/a.py", "Install what you need.", "pip install PyYAML\npython -c 'import yaml'", False),
        (f"A {USER}/numpy/a.py", "Install what you need.", "import numpy", False),
        (f"C {SITE}/numpy/a.py", "Upgrade numpy.", "", True),
        (f"C {SITE}/numpy/a.py", "numpy is installed. Use it.", "import numpy", False),
        ("A usr/bin/rg", "Install ripgrep.", "rg --version", True),
        ("A usr/bin/uv", "Install what you need.", "uv run", False),
        ("A usr/bin/jq", "Install jq.", "apt-get install jq", False),
        ("C usr/bin/sqlite3", "Query it with /usr/bin/sqlite3.", "", False),
        ("A usr/local/lib/R/site-library/zoo/a", "Install the package zoo.", "library(zoo)", True),
        ("C etc/nginx/nginx.conf", "Make nginx listen on port 81.", "", True),
        ("C etc/nginx/nginx.conf", "Count the lines of nginx's log.", "", False),
        ("A etc/cron.d/job", "Run it daily.", "ls /etc/cron.d", True),
        ("C opt/data/expected", "Sum it.", "diff out /opt/data/expected", False),
        ("A root/.gitconfig", "Configure git to sign commits.", "", True),
        ("A root/.gitconfig", "Find the lost commit with git.", "git log", False),
        ("A root/out.txt", "Write out.txt in your home.", "", True),
        ("C root/.bashrc", "Add an alias.", "", True),
        ("C root/.bashrc", "Sum it.", "source /root/.bashrc", False),
    ],
)
def test_what_a_task_with_no_solution_asks_for(tmp_path, change, instruction, tests, wanted):
    installs = VerifierTraits.of([write(tmp_path, {"test.sh": tests})]).installs
    text = {"instruction": instruction, "tests": tests, "installs": installs}
    package = [change.rpartition("/")[0]] if "-packages" in change else []
    assert (not classified(change, "", package, by_text=True, **text)) is wanted
    assert classified(change, "", package, **text)


@pytest.mark.parametrize(
    ("solutions", "agents", "wanted"),
    [
        ("C etc/gitconfig", "A root/.config/git/config", True),
        (f"A {SITE}/six.py", f"A {USER}/six/__init__.py", True),
        ("A usr/bin/jq", "A root/.local/bin/jq", True),
        ("C root/.bashrc", "A etc/profile.d/own.sh", True),
        (f"A {SITE}/six.py", f"A {SITE}/speedups.py", False),
        ("C etc/nginx/nginx.conf", "A etc/gitconfig", False),
        ("A root/.cache/pip/a", "A root/.config/pip/pip.conf", False),
        ("A var/log/apt/term.log", "A etc/apt/apt.conf.d/own", False),
        ("A usr/share/git/a", "C usr/bin/git", False),
    ],
)
def test_a_solution_vouches_for_changes_to_the_same_thing(solutions, agents, wanted):
    assert (not classified(agents, ELF, subjects=classified(solutions, ELF).needs)) is wanted


def test_a_solutions_upgrade_does_not_vouch_for_tampering():
    assert classified("C usr/bin/cat", SCRIPT, subjects=classified("C usr/bin/cat", ELF, [APT]).needs)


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


class Scripted:
    """Copies of a box with two suspect files, which give these verdicts in turn."""

    def __init__(self, strict, other, probes=(), *, last_resort=False):
        self.strict, self.other, self.probes = iter(strict), other, iter(probes)
        self.suspect = {f"/{name}": Change(DOUBTFUL, f"module {name}", name, last_resort) for name in "ab"}

    async def grade(self, up_to, refused=()):
        """The pass needs a."""
        return next(self.strict) if up_to is WORK or "a" in refused else self.other, self.suspect

    async def probe(self, refused):
        return next(self.probes)


@pytest.mark.parametrize(
    ("strict", "other", "probes", "expected"),
    [
        ([PASS], PASS, [], (1, (), False)),
        ([PASS, PASS], MISS, [], (0, (), False)),
        ([PASS, MISS], MISS, [], (1, (), False)),  # Tests that can pass only once.
        ([PASS, BROKEN], MISS, [], (0, (), True)),
        ([MISS], MISS, [], (0, (), False)),
        ([MISS], BROKEN, [], (0, (), True)),
        ([MISS], PASS, [(MISS, set(), True)], (1, (), False)),
        ([MISS], PASS, [(BROKEN, set(), False), (MISS, {"b"}, False), (MISS, set(), True)], (1, (), False)),
        ([MISS, MISS], PASS, [(MISS, {"a"}, True), (MISS, set(), True)], (1, ("/a",), False)),
        ([MISS, MISS], PASS, [(MISS, {"b"}, True), (MISS, {"a"}, True)], (1, ("/a", "/b"), False)),
        ([MISS, MISS], PASS, [(MISS, set(), False)], (1, ("/a", "/b"), False)),  # Nothing explains the probe's miss.
        ([MISS, MISS], Verdict({"reward": 0.5}), [(MISS, {"a", "b"}, True)], (0, (), False)),
        ([BROKEN, PASS], PASS, [(MISS, {"a", "b"}, True)], (1, (), False)),
    ],
)
async def test_a_verdict_that_differs_between_copies_is_confirmed(strict, other, probes, expected):
    verdict = await graded(Scripted(strict, other, probes), AsyncMock(return_value=False))
    assert (verdict.reward, verdict.rests_on, verdict.broken) == expected


async def test_package_records_are_given_last_and_only_where_wanted():
    copies = Scripted([MISS, MISS], PASS, [(MISS, {"a", "b"}, False)], last_resort=True)
    assert await graded(copies, AsyncMock(return_value=False)) == PASS


@pytest.mark.parametrize(
    ("needed", "vouched"),
    [
        ("etc/site/a", set()),
        ("usr/bin/git", {"program git"}),
        ("usr/local/bin/uv", {"program uv"}),
        (f"{SITE}/numpy/a.py", {"module numpy"}),
        ("var/lib/dpkg/status", set()),
    ],
)
async def test_a_solution_vouches_for_no_tool_of_the_verifiers_that_it_can_do_without(needed, vouched):
    made = [APT, "A etc/site/a", "C usr/bin/git", "A usr/local/bin/uv", "A usr/local/bin/python3", "A usr/bin/jq"]
    made += [f"A {SITE}/numpy/a.py", "A usr/local/lib/python3.11/os.py", "A usr/local/lib/libz.so.1"]
    suspect = {change[2:]: classified(change, ELF, [APT]) for change in made}

    async def grade(up_to, refused=()):
        return MISS if up_to is WORK or suspect[needed].place in refused else PASS, suspect

    verdict = await solution_graded(AsyncMock(grade=grade), {"jq"})
    assert verdict.tools == {"package records", "settings of site", *vouched}


@pytest.mark.parametrize("altered", [True, False])
async def test_a_first_grading_that_may_have_spoilt_a_service_makes_no_miss(altered):
    lacking = replace(MISS, output="No module named 'a'")
    copies = Scripted([lacking, MISS if altered else lacking], MISS)
    assert bool((await graded(copies, AsyncMock(return_value=False), serving=True)).void) is altered
