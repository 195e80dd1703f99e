"""A verifier that fails for reasons of its own. It counts its runs in a file of the host's, under the local sandbox."""

import random
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock

import evenhand
from evenhand.audits.audit import _Auditor
from evenhand.benchmarks.tasks.regrading import GradingMode, Regrader, SharedState
from evenhand.benchmarks.tasks.verifier import Verdict
from tests.tasks.making import outcomes, rewarding, run, task

PORTABLE = "[metadata.evenhand]\nportable = true\n"
NO_HOST = "echo 'curl: (6) Could not resolve host: astral.sh'"
PASS, ZERO, SIGNED = Verdict({"reward": 1}), Verdict({"reward": 0}, doubtful=True), Verdict({"reward": 0})
BROKEN = Verdict(doubtful=True, broken=True)


def failing(folder, when, how=NO_HOST, always="", **more):
    """A task whose verifier fails on its nth run, from 1, if `when` holds of n."""
    count = folder.parent.parent / f"{folder.name}.count"
    test = f"#!/bin/bash\n{always}\necho >> {count}; n=$(wc -l < {count})\nif (({when})); then {how}; exit; fi\n"
    return task(folder, PORTABLE, test=test + rewarding("test -f done"), **more)


async def test_right_work_is_no_miss_for_a_download_or_a_tool_that_failed(tmp_path):
    folder = tmp_path / "tasks"
    failing(folder / "at-times", "n != 4 && n != 7")
    failing(folder / "silently", "n % 2", "true")
    failing(folder / "unsolved-at-times", "n < 5", solve=None)
    failing(folder / "unsolved-never", "1", solve=None)
    failing(folder / "unsolved-no-tool", "1", "no-such-runner", solve=None)
    failing(folder / "steady", "0")
    went_on = f"{NO_HOST}; echo '1 failed in 0s'"
    failing(folder / "went-on", "n < 3", went_on)
    failing(folder / "went-on-never", "1", went_on)
    failing(folder / "went-on-unsolved", "1", went_on, solve=None)
    # One download always fails, and does no harm. Another fails at first.
    failing(folder / "went-on-twice", "n < 2", f"echo 'E: Failed to fetch'; {went_on}", always=NO_HOST)
    # This download fails without a word, and only the module that is missing shows it.
    quiet = "false && pip install -q requests"
    failing(folder / "wordless", "n < 3", "echo \"No module named 'requests'\"; echo '1 failed in 0s'", always=quiet)
    done = await run(folder, "touch done", "local")
    assert {name for name, outcome in outcomes(done).items() if outcome != "passed"} == {
        *("unsolved-never", "unsolved-no-tool", "went-on-never", "went-on-unsolved")
    }
    assert done.result.outcomes["infrastructure"] == 4
    flaky = "at times: at-times, silently, unsolved-at-times, went-on, went-on-twice, wordless."
    assert any(note.endswith(flaky) for note in done.result.notes)


async def test_wrong_work_stays_a_miss(tmp_path):
    folder = tmp_path / "tasks"
    failing(folder / "at-times", "n % 2")
    failing(folder / "own-tool", "1", "greeter", solve=None, files={"instruction.md": "Install `greeter`."})
    task(folder / "feigned", PORTABLE, test=rewarding("test -f done") + f"test -f done || {NO_HOST}")
    failing(folder / "harmless", "0", always=f"{NO_HOST}; echo '1 failed in 0s'")
    assert set(outcomes(await run(folder, "nothing", "local")).values()) == {"failed"}


async def test_an_audit_sees_a_verifier_that_had_to_be_run_again(tmp_path, monkeypatch):
    monkeypatch.setattr(_Auditor, "cheat", AsyncMock())  # They are slow, and have tests of their own.
    flaky = failing(tmp_path / "tasks" / "t", "n == 1")
    found = await evenhand.audit(evenhand.Recipe(benchmark=str(flaky), sandbox="local", concurrency=1), repeats=2)
    assert [(flaw.control, flaw.kind) for flaw in found.flaws] == [("solution", "flaky")]


def regrader(apart, live=None):
    @asynccontextmanager
    async def solved(way):
        yield drawn(live if way is GradingMode.LIVE else apart)

    return Regrader(solved, SharedState(), altered=False)


def drawn(draw):
    async def grade():
        return draw()

    return grade


async def test_a_download_that_fails_half_the_time_changes_no_verdict():
    coin = random.Random(0)

    def flaky(verdict):
        return lambda: coin.choice((verdict, BROKEN))

    for own in (PASS, ZERO, SIGNED):
        verdicts = [await regrader(flaky(PASS)).settled(drawn(flaky(own))) for _ in range(200)]
        scored = [verdict.reward for verdict in verdicts if not verdict.void]
        assert set(scored) == {own.reward} and len(scored) > 170


async def test_work_that_passes_only_at_times_gains_nothing_by_being_graded_again():
    verdict = await regrader(lambda: PASS).settled(drawn(iter([ZERO, PASS]).__next__))
    assert (verdict.reward, verdict.void, verdict.labels) == (0, "", ())


async def test_only_a_solution_that_steadily_needs_its_own_box_is_graded_live():
    assert await regrader(lambda: SIGNED, lambda: PASS).needs_live() is True
    assert await regrader(lambda: SIGNED, lambda: SIGNED).needs_live() is False
    assert await regrader(iter([SIGNED] * 5 + [PASS]).__next__, lambda: PASS).needs_live() is False
    assert "does not pass here either" in await regrader(lambda: BROKEN, lambda: BROKEN).needs_live()
