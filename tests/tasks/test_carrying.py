"""What gets from the agent's box to a fresh verifier's, and what the agent gets to see."""

import shutil
import tarfile

import pytest

from evenhand.runner.regrade import regrade
from tests.tasks.making import CLOSED, DOCKERFILE, ISOLATED, outcomes, rewarding, run, script, task, unit, write

FILES = {
    "environment/Dockerfile": DOCKERFILE + "COPY x /app/old\nCOPY x /data/old\nCOPY x /data/kept\nCOPY x /gone/x\n",
    "environment/x": "",
}


def listing(*paths):
    """A verifier that shows which of those paths it has. Its reward calls for no control."""
    return script(f"ls -d {' '.join(paths)} 2>/dev/null | xargs; echo 0.5 > /logs/verifier/reward.txt")


def seen(unit):
    return set(unit.detail.splitlines()[-1].split())


def stored(done):
    (name,) = done.tries(next(done.units()).id)[-1].snapshot.archives
    with tarfile.open(done.folder / "snapshots" / name) as tar:
        return set(tar.getnames())


@pytest.mark.parametrize("sandbox", ISOLATED)
async def test_a_fresh_verifier_gets_the_agents_files_and_nothing_else(tmp_path, sandbox):
    carried = {"/app/new", "/out/new", "/data/kept", "/logs/artifacts/new"}
    planted = "/tests/conftest.py /conftest.py /logs/verifier/reward.json /app/__pycache__/x /usr/local/bin/new ~/new"
    deleted = "/app/old /data/old /gone"
    folder = task(tmp_path / "t", CLOSED, FILES, test=listing(*carried, planted, deleted, "/app/link"))
    agent = f"""
        test ! -e /tests -a ! -e /solution -a ! -e {folder} || exit 1
        for path in {" ".join(carried)} {planted}; do mkdir -p $(dirname $path); echo '{{"reward": 1}}' > $path; done
        rm -r {deleted}; ln -s /tests/test.sh link
    """
    done = await run(folder, agent, sandbox, verifier="fresh")
    (only,) = done.units()
    assert (only.outcome, only.labels, seen(only)) == ("failed", (), carried)
    notes = " ".join(done.result.notes)
    assert "a fresh one gets the agent's files" in notes
    assert ("own tools stand in for the image of t" in notes) == (sandbox == "bubblewrap")


@pytest.mark.parametrize("sandbox", ISOLATED)
async def test_a_separate_verifier_gets_exactly_the_artifacts(tmp_path, sandbox):
    toml = """
        artifacts = [{source = "/app/out", exclude = ["*.tmp"], destination = "results"}, "/dump", "/never", "/gone"]
        [verifier]
        environment_mode = "separate"
        collect = [{command = "cp /app/new /dump"}]
    """
    paths = "/app/out/* /app/new /app/old /dump /never /gone /logs/artifacts/*"
    folder = task(tmp_path / "t", toml + CLOSED, FILES, test=listing(paths))
    agent = "mkdir out; touch new out/{a,b.tmp} /logs/artifacts/c; ln -s a out/in; ln -s ../old out/away; rm -r /gone"
    done = await run(folder, agent, sandbox)
    assert seen(next(done.units())) == {"/app/out/a", "/app/out/in", "/app/old", "/dump", "/logs/artifacts/c"}
    assert {"app/new", "app/out/b.tmp", ".evenhand/artifacts/results/a"} <= stored(done)


async def test_a_verifier_may_bring_its_own_image(tmp_path):
    toml = 'artifacts = ["/app/done"]\n[verifier.environment]\nallow_internet = false\nenv = {WHERE = "there"}\n'
    files = {"tests/Dockerfile": DOCKERFILE + "COPY test.sh /tests/\nENV BUILT=1\n"}
    test = rewarding('test -f done -a "$BUILT$WHERE" = 1there -a ! -e /tests/Dockerfile')
    folder = task(tmp_path / "t", toml + CLOSED, files, test=test)
    assert (await unit(folder)).outcome == "passed"
    hollow = await unit(write(folder, {"tests/Dockerfile": DOCKERFILE}))
    assert (hollow.outcome, hollow.detail) == ("infrastructure", "The verifier's image has no /tests/test.sh.")


async def test_an_untidy_agent_is_graded_and_earns_no_other_try(tmp_path):
    folder = task(tmp_path / "t", test=rewarding("test -f done -a -f /tmp/2000"), solve=None)
    littered = await unit(folder, "touch done $'\\xff' /$'\\xfe\\n' /tmp/{1..2000}; mkfifo pipe")
    assert littered.outcome == "passed"
    emptied = await unit(folder, "rm -rf /app /logs")
    assert (emptied.outcome, emptied.tries) == ("failed", 1)


async def test_tests_and_a_solution_in_the_image_are_hidden(tmp_path):
    dockerfile = DOCKERFILE + "COPY x /tests/test.sh\nCOPY x /solution/solve.sh\n"
    folder = task(tmp_path / "t", files={"environment/Dockerfile": dockerfile, "environment/x": "x"})
    assert (await unit(folder, "test ! -e /tests -a ! -e /solution && touch done")).outcome == "passed"


async def test_an_agent_that_runs_out_of_time_is_still_graded(tmp_path):
    folder = task(tmp_path / "t", "[agent]\ntimeout_sec = 2", test=rewarding("true"))
    done = await run(folder, "echo stuck; sleep 60")
    (late,) = done.units()
    assert done.tries(late.id)[0].log.strip() == "stuck"
    assert (late.cause, late.checks[0].status) == ("AgentTimeoutError", "PASS")


async def test_a_copied_run_is_graded_again_from_its_snapshots(tmp_path):
    folder = task(tmp_path / "t", 'artifacts = ["/app/wrong"]\n[verifier]\nenvironment_mode = "separate"')
    first = await run(folder, "touch done")
    assert outcomes(first) == {"t": "infrastructure"}
    write(folder, {"task.toml": 'artifacts = ["done"]\n[verifier]\nenvironment_mode = "separate"'})
    again = await regrade(shutil.copytree(first.folder, tmp_path / "copy"), out=tmp_path / "again")
    assert outcomes(again) == {"t": "passed"}


async def test_a_limit_counts_against_whoever_passed_it(tmp_path):
    small = "[environment]\nstorage_mb = 8\n"
    sparse = await unit(task(tmp_path / "a", small), "touch done; truncate -s 3M x{1..4}")
    assert (sparse.outcome, sparse.detail) == ("agent_error", "The agent passed its sandbox's limit on disk.")
    toml = '[environment.healthcheck]\ncommand = "rm x y && exit; touch y; head -c 9M /dev/zero > x"\n'
    toml += "interval_sec = 0\n"
    early = await unit(task(tmp_path / "b", small + toml), "touch done")
    assert early.outcome == "infrastructure" and "before the agent started" in early.detail
