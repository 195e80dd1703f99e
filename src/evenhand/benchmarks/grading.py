"""Grading a snapshot so that it fails closed: one status for each planned check, whatever the benchmark does."""

import traceback
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

from evenhand.records.benchmark import Benchmark, Grading
from evenhand.records.check import Check, CheckResult, Finding, Status
from evenhand.records.errors import SandboxError, outage_in
from evenhand.records.problem import Problem, Snapshot

MAX_DETAIL = 20_000
CRASHED = "The grader crashed:"
CONTROL_FAILED = "The reference solution does not pass here either:"

Solved = Callable[[], Awaitable[tuple[Snapshot, Grading] | None]]
"""Lets the solution control attempt the problem, and gives what it left. None if the problem has no solution."""


async def grade(
    benchmark: Benchmark, problem: Problem, snapshot: Snapshot, grading: Grading, solved: Solved | None = None
) -> tuple[CheckResult, ...]:
    """Return a result for each planned check. Where a failure is doubtful, the solution is graded as a control.

    `solved` is given for work in a sandbox, where what the agent left can be what crashes Evenhand's own code.
    """
    findings, crashed = await _findings(benchmark, problem, snapshot, grading)
    if crashed and not solved:
        # A grader that raises has given no verdict.
        findings = {
            name: one.model_copy(update={"status": Status.INFRA, "doubtful": False}) for name, one in findings.items()
        }
    doubted = any(finding.doubtful for finding in findings.values())
    if doubted and (control := await _control(benchmark, problem, grading, solved)):
        if crashed:
            # A passing fault of the machine's does not come twice; one that the answer causes does.
            findings, _ = await _findings(benchmark, problem, snapshot, grading)
        for check, finding in findings.items():
            if finding.doubtful and control[check].status is not Status.PASS and not control[check].credit:
                detail = f"{finding.detail} {CONTROL_FAILED} {control[check].detail}"
                findings[check] = Finding(check=check, status=Status.INFRA, detail=detail)
    return tuple(result_of(check, findings[check.id]) for check in problem.checks)


def result_of(check: Check, finding: Finding) -> CheckResult:
    # Through bytes, since an answer's own error message may hold what JSON cannot.
    text = finding.detail[:MAX_DETAIL].encode(errors="backslashreplace").decode()
    planned: dict[str, Any] = vars(check) | {"judged": check.judged or finding.judged}
    found = {name: getattr(finding, name) for name in ("status", "credit", "ballots", "miss", "labels", "metrics")}
    return CheckResult(**planned, **found, detail=text)


async def _control(
    benchmark: Benchmark, problem: Problem, grading: Grading, solved: Solved | None
) -> dict[str, Finding] | None:
    try:
        left = await solved() if solved else (Snapshot(answer=problem.solution), grading)
    except SandboxError as error:
        return _each(problem, Status.INFRA, str(error))
    return (await _findings(benchmark, problem, *left))[0] if left else None


def _each(problem: Problem, status: Status, detail: str, *, doubtful: bool = False) -> dict[str, Finding]:
    return {c.id: Finding(check=c.id, status=status, detail=detail, doubtful=doubtful) for c in problem.checks}


async def _findings(
    benchmark: Benchmark, problem: Problem, snapshot: Snapshot, grading: Grading
) -> tuple[dict[str, Finding], bool]:
    """A finding for each check, and whether the grader crashed."""
    try:
        return _one_each(problem, await benchmark.grade(problem, snapshot, grading)), False
    except SandboxError as error:
        return _each(problem, Status.INFRA, str(error)), False
    except Exception as error:
        if outage := outage_in(error):
            return _each(problem, Status.INFRA, outage), False
        where = traceback.extract_tb(error.__traceback__)[-1]
        detail = f"{CRASHED} {type(error).__name__}: {error} ({Path(where.filename).name}, line {where.lineno})."
        return _each(problem, Status.FAIL, detail, doubtful=True), True


def _one_each(problem: Problem, reported: Iterable[object]) -> dict[str, Finding]:
    found: dict[str, Finding] = {}
    for finding in reported:
        # Of two reports on one check, a pass never wins.
        if isinstance(finding, Finding) and (finding.check not in found or found[finding.check].status is Status.PASS):
            found[finding.check] = finding
    return {
        check.id: found.get(check.id)
        or Finding(check=check.id, status=Status.FAIL, detail="The check reported nothing.")
        for check in problem.checks
    }
