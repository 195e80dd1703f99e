"""Running a task's tests on a patch, in a fresh sandbox, and turning their results into findings."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from evenhand.benchmarks.repos.environment import Environments, last_words, step
from evenhand.benchmarks.repos.inside import rules
from evenhand.benchmarks.repos.inside.rules import STATE, Results
from evenhand.benchmarks.repos.task import INSIDE, RepoTask
from evenhand.records.box import Box
from evenhand.records.check import Finding, Status
from evenhand.records.errors import SandboxError
from evenhand.records.words import some

MAX_PATCH, MAX_REPORT, MAX_REPORTS = 64 * 2**20, 64 * 2**20, 1000
_TESTS_DO_NOT_APPLY = 4
_ACTIVATE = "{ . /opt/miniconda3/bin/activate && conda activate testbed; } >/dev/null 2>&1"
_COMPILED = re.compile(rb"\.(pyx|pxd|pxi|tp|c|cc|cpp|cxx|h|hpp)\0")
_FORGED = "A test that was added in order to fail is not reported as failed, so no result of this run is believed."


@dataclass(frozen=True)
class TestRun:
    results: Results
    ending: str
    """How the run ended, with the end of its output."""
    cut: bool = False
    """A limit ended it."""
    canary: str = "failed"
    """The state of the test that must fail."""
    put_back: Sequence[str] = ()
    watched: Sequence[str] = ()
    """The Python files that the patch changed."""
    wildcards: frozenset[str] = frozenset()
    """What those files have that equals anything."""


async def run_tests(
    environments: Environments, task: RepoTask, patch: bytes, *, online: bool = False, watch: Sequence[str] = ()
) -> TestRun:
    """`watch` are files to look for wildcards in, beside those that the patch changes."""
    tests, command = task.tests, rules.command(task.tests)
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
        await box.write(command.files | {f"{STATE}/watched": os.fsencode("\0".join(watched))})
        before = [_ACTIVATE, f"cd {rules.WORKDIR}"] if task.setup.published else []
        if task.setup.published and _COMPILED.search(changed):
            before.append("python setup.py build_ext --inplace")
        ran = await box.exec(["bash", "-c", "\n".join([*before, command.line])], seconds=task.seconds)
        # What a run wrote before it hung or ran out of memory says nothing of the whole.
        results = Results(tests, [] if ran.exceeded else await _reports(box, command.report))
        wildcards = (await box.read(f"{STATE}/wildcards", 2**16) or b"").decode(errors="replace").splitlines()
    ending = f"The test command {ran.ending}. {last_words(ran) if ran.printed.strip() else ''}".strip()
    canary = results.state(command.canary) if command.canary else "failed"
    results.by_id = {
        name: one for name, one in results.by_id.items() if not command.canary or command.canary not in name
    }
    return TestRun(results, ending, bool(ran.exceeded), canary, put_back, watched, frozenset(wildcards))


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


def needs_reference(task: RepoTask, run: TestRun) -> bool:
    """Whether the run shows something that is in order only if the reference fix gives the same."""
    states = [run.results.state(name) for name in task.tests.fail_to_pass]
    suspect = run.canary not in ("failed", "passed") or bool(run.wildcards)
    return (suspect and "passed" in states) or (task.lenient and "xfailed" in states)


def findings(task: RepoTask, run: TestRun, reference: TestRun | None, *, proven: bool) -> list[Finding]:
    """One for each listed test. `proven` says that all of them have passed in this environment before."""
    required = set(task.tests.fail_to_pass)
    forged = ""
    if run.canary == "passed" or (reference and reference.canary == "failed" != run.canary):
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
    for name in dict.fromkeys((*task.tests.fail_to_pass, *task.tests.pass_to_pass)):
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
