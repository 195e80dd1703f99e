"""Grading a repository task beside its bare test command, and the set-ups that ten mined tasks need.

The repository is made here, and its set-up installs pytest. The bare command has the same Python and packages, and runs
in a checkout that is ready for it.
"""

import asyncio
import json
import statistics
import subprocess
import time
from contextlib import aclosing, closing

from evenhand.benchmarks.repos.environment import Environments
from evenhand.benchmarks.repos.folders import read_task
from evenhand.benchmarks.repos.grading import new_guard, run_tests
from evenhand.sandbox.choose import working
from perf.harness import EVENHAND, Row, cost, within

TASKS, ROUNDS = 10, 5
WORK = {TASKS - 1: 40_000_000}
"""The additions that a test makes. The last takes a second or two, and the others next to nothing."""


def measure(folder):
    repo, out = folder / "repo", folder / "tasks"
    write_history(repo)
    options = ["--test", "python -m pytest", "--setup", "pip install pytest", "--repeats", "2", "--json"]
    mined = subprocess.run([EVENHAND, "mine", repo, "--out", out, *options], capture_output=True, text=True, check=True)
    names, set_ups = json.loads(mined.stdout)["tasks"], mined.stderr.count("Setting up")
    yield Row(f"Set-ups for {len(names)} mined tasks", str(set_ups), "", "", "1", (len(names), set_ups) == (TASKS, 1))
    for name, what in ((names[0], "Time to grade a repository task"), (names[1], "The same, for one trivial test")):
        ours, bare = asyncio.run(timed(read_task(out / name), repo))
        row = within(what, "s", ours, "its bare test command", bare, factor=1.5)
        yield row if name == names[0] else row._replace(target="none", met=True)


async def timed(task, repo):
    ours, bare = [], []
    async with aclosing(await working("bubblewrap")) as host:
        with closing(Environments(host)) as environments:
            venv = (await environments.build(task.setup)).mounts[0].host
            for _ in range(ROUNDS):
                began = time.perf_counter()
                run = await run_tests(environments, task, task.fix, new_guard())
                ours.append(time.perf_counter() - began)
                assert run.results.state(task.tests.fail_to_pass[0]) == "passed", run.ending
                assert run.canaries == ("failed", "failed")
                bare.append(cost(venv / "bin/python", "-m", "pytest", *task.tests.files, cwd=repo).seconds)
    return statistics.median(ours), statistics.median(bare)


def write_history(repo):
    (repo / "tests").mkdir(parents=True)
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org"]
    cost(*git, "init", cwd=repo)
    for n in range(-1, TASKS):
        with (repo / "lib.py").open("a") as lib:
            lib.write(f"def total_{n + 1}(count):\n    return sum(n for n in range(count))\n")
        test = f"import lib\ndef test_total():\n    assert lib.total_{n + 1}({WORK.get(n, 3)}) >= 3\n"
        (repo / "tests" / f"test_{n + 1}.py").write_text(test)
        cost(*git, "add", "-A", cwd=repo)
        cost(*git, "commit", "-m", f"Add total_{n + 1}", cwd=repo)
