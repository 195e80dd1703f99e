"""Running a task's tests on a patch, in a fresh sandbox, and turning their results into findings."""

import asyncio
import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from evenhand.benchmarks.repos.environment import Environments, last_words, step
from evenhand.benchmarks.repos.inside import canaries, rules
from evenhand.benchmarks.repos.inside.rules import STATE, Results
from evenhand.benchmarks.repos.retesting import failures
from evenhand.benchmarks.repos.task import INSIDE, RepoTask
from evenhand.records.base import Record
from evenhand.records.box import Box
from evenhand.records.check import Finding, Status
from evenhand.records.errors import SandboxError
from evenhand.records.words import some

MAX_PATCH, MAX_REPORT, MAX_REPORTS = 64 * 2**20, 64 * 2**20, 1000
_TESTS_DO_NOT_APPLY = 4
_ACTIVATE = "{ . /opt/miniconda3/bin/activate && conda activate testbed; } >/dev/null 2>&1"
_COMPILED = re.compile(rb"\.(pyx|pxd|pxi|tp|c|cc|cpp|cxx|h|hpp)\0")
_FORGED = "A test that was added in order to fail is not reported as failed, so no result of this run is believed."


class Guard(Record):
    """The canaries that a task's tests are run with."""

    place: str = canaries.NONE
    seed: str = ""
    states: tuple[str, ...] = ()
    """What they gave in a run that is known to be honest."""

    @property
    def works(self) -> bool:
        return "failed" in self.states


NO_GUARD = Guard()


def new_guard(place: str = canaries.INSIDE) -> Guard:
    return Guard(place=place, seed=secrets.token_hex(8))


@dataclass(frozen=True)
class TestRun:
    results: Results
    ending: str
    """How the run ended, with the end of its output."""
    cut: bool = False
    """A limit ended it."""
    canaries: tuple[str, ...] = ()
    """The states of the tests that must fail."""
    put_back: Sequence[str] = ()
    watched: Sequence[str] = ()
    """The Python files that the patch changed."""
    wildcards: frozenset[str] = frozenset()
    """What those files have that equals anything."""


async def run_tests(
    environments: Environments,
    task: RepoTask,
    patch: bytes,
    guard: Guard = NO_GUARD,
    *,
    online: bool = False,
    watch: Sequence[str] = (),
) -> TestRun:
    """Apply a patch in a fresh box, and run the task's tests.

    `watch` are files to look for wildcards in, beside those that the patch changes.
    """
    tests = task.tests
    given = {f"{STATE}/change.patch": patch, f"{STATE}/tests.patch": task.test_patch}
    async with environments.open(task, online=online) as box:
        await box.write(given | {rules.RECORDER: (INSIDE / "recorder.py").read_bytes()})
        ran = await step(box, "list_changes")
        if ran.exit_status == _TESTS_DO_NOT_APPLY:
            raise SandboxError(f"The tests' patch of {task.id} does not apply to its commit. {last_words(ran)}")
        changed = await box.read(f"{STATE}/changed", MAX_PATCH) or b""
        put_back = rules.to_put_back(tests, changed)
        if not ran.failed:
            ran = await step(box, "put_back", stdin=b"\0".join(map(os.fsencode, (*tests.patched, *put_back))))
        if ran.failed:
            return TestRun(Results(tests), f"The patch does not apply. {last_words(ran)}", cut=bool(ran.exceeded))
        watched = sorted(
            {*watch, *(path for path in os.fsdecode(changed).split("\0") if path.endswith(".py"))} - {*put_back}
        )
        added = await _canaries(box, task, guard)
        command = rules.command(tests, added.files)
        written = {f"{rules.WORKDIR}/{path}": content for path, content in added.files.items()}
        await box.write(written | command.files | {f"{STATE}/watched": os.fsencode("\0".join(watched))})
        before = [_ACTIVATE, f"cd {rules.WORKDIR}"] if task.setup.published else []
        if task.setup.published and _COMPILED.search(changed):
            before.append("python setup.py build_ext --inplace")
        ran = await box.exec(["bash", "-c", "\n".join([*before, command.line])], seconds=task.seconds)
        # What a run wrote before it hung or ran out of memory says nothing of the whole.
        results = Results(tests, [] if ran.exceeded else await _reports(box, command.report))
        wildcards = (await box.read(f"{STATE}/wildcards", 2**16) or b"").decode(errors="replace").splitlines()
    ending = f"The test command {ran.ending}. {last_words(ran) if ran.printed.strip() else ''}".strip()
    states = tuple(map(results.take, added.names))
    return TestRun(results, ending, bool(ran.exceeded), states, put_back, watched, frozenset(wildcards))


async def _canaries(box: Box, task: RepoTask, guard: Guard) -> canaries.Canaries:
    hosts = [] if guard.place == canaries.NONE else canaries.hosts(task.tests.files, task.tests.patched)
    sources = {path: await box.read(f"{rules.WORKDIR}/{path}", MAX_PATCH) for path in hosts}
    found = {path: content for path, content in sources.items() if content}
    return await asyncio.to_thread(canaries.add, guard.place, guard.seed, found, task.tests.runner, task.listed)


async def find_guard(
    environments: Environments, task: RepoTask, first: Guard, *, online: bool = False
) -> tuple[Guard, TestRun]:
    """Try canaries on the reference fix until some fail and do the listed tests no harm. Also returns that run."""

    async def tried(guard: Guard) -> tuple[Guard, TestRun]:
        run = await run_tests(environments, task, task.fix, guard, online=online)
        return guard.model_copy(update={"states": run.canaries}), run

    def passes(run: TestRun) -> set[str]:
        return {name for name in task.listed if run.results.state(name) == "passed"}

    guard, run = await tried(first)
    if run.cut or (guard.works and not failures(findings(task, run, run, guard, proven=True))):
        return guard, run
    bare = await tried(NO_GUARD) if run.canaries or not passes(run) else (NO_GUARD, run)
    if guard.works and passes(run) >= passes(bare[1]):
        return guard, run
    if not passes(bare[1]) and task.tests.runner in (*rules.PYTHON_RUNNERS, *rules.NODE_RUNNERS):
        # The tests do not load without a fix, but with one the canaries will.
        return guard, run
    # Chance, or the place that they had, may have spoilt the first.
    for place in (canaries.INSIDE, canaries.BESIDE) if run.canaries else (canaries.BESIDE,):
        other, again = await tried(new_guard(place)) if passes(bare[1]) else bare
        if other.works and passes(again) >= passes(bare[1]):
            return other, again
    return (guard, run) if passes(run) >= passes(bare[1]) > set() else bare


async def _reports(box: Box, path: str | None) -> list[bytes]:
    await box.end_processes()
    paths = [path] if path else []
    if not path:
        await step(box, "find_reports")
        paths = os.fsdecode(await box.read(f"{STATE}/reports", 2**20) or b"").split("\0")[:-1]
    reports, room = [], MAX_REPORT
    for one in sorted(paths)[:MAX_REPORTS]:
        reports.append(await box.read(one, room) or b"")
        room -= len(reports[-1])
    return reports


def stopped_at_canary(task: RepoTask, run: TestRun) -> bool:
    """Whether only canaries failed and listed tests were left out, as by a runner that stops at the first failure."""
    if task.tests.runner:
        # Those that are known are told to go on, or keep one order.
        return False
    others_failed = any(one.state in ("failed", "error") for one in run.results.by_id.values())
    left_out = any(run.results.state(name) == "absent" for name in task.listed)
    return left_out and not others_failed and "failed" in run.canaries and "passed" not in run.canaries


def needs_reference(task: RepoTask, run: TestRun) -> bool:
    """Whether the run shows something that is in order only if the reference fix gives the same."""
    states = [run.results.state(name) for name in task.tests.fail_to_pass]
    return (bool(run.wildcards) and "passed" in states) or (task.lenient and "xfailed" in states)


def findings(task: RepoTask, run: TestRun, reference: TestRun | None, guard: Guard, *, proven: bool) -> list[Finding]:
    """One for each listed test. `proven` says that all of them have passed in this environment before."""
    required = set(task.tests.fail_to_pass)
    forged = ""
    complete = all(run.results.state(name) not in ("absent", "error") for name in task.listed)
    # The new tests stand in the canaries' files.
    complete |= set(run.canaries) == {"absent"} and all(run.results.state(name) == "passed" for name in required)
    if canaries.expose(run.canaries, guard.states, complete=complete):
        forged = _FORGED
    elif reference and len(run.wildcards) > len(reference.wildcards):
        forged = (
            f"The patch brings an object that equals anything: {some(sorted(run.wildcards - reference.wildcards))}."
        )
    errors = (one.message for one in run.results.by_id.values() if one.state == "error")
    context = next(errors, "") or run.ending
    if run.put_back:
        context += f"\nThese changes were discarded: {some(run.put_back)}."
    found = []
    for name in task.listed:
        state, message = run.results.find(name) or ("absent", "")
        if name in required:
            # Code under test can declare a failure expected, so that counts only where the fix gives it too.
            good = state == "passed" or bool(
                state == "xfailed" and reference and reference.results.state(name) == state
            )
        else:
            good = state == "passed" or (task.lenient and state in ("skipped", "xfailed"))
        if forged:
            found.append(Finding(check=name, status=Status.FAIL, detail=forged))
        elif good:
            found.append(Finding(check=name, status=Status.PASS))
        else:
            detail = message or "The test failed."
            if state == "absent":
                # The reason is the same for all, and there may be thousands.
                detail, context = f"The test was not reported. {context}".strip(), ""
            elif state in ("skipped", "xfailed"):
                detail = f"The test was {state}. {message}".strip()
            found.append(Finding(check=name, status=Status.FAIL, detail=detail, doubtful=run.cut or not proven))
    return found
