"""Telling a flaky test from a patch whose own fault shows only at times."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from evenhand.benchmarks.grading import CONTROL_FAILED
from evenhand.records.check import FLAKY, Finding, Status

Test = Callable[[], Awaitable[list[Finding]]]

FEW, MANY = 3, 10
"""The runs of the patch, and of the reference fix, for a test that always does the same, and for one that does not."""
OWN_FAULT = 4
"""So many failures in MANY runs, against none of the reference fix, are hardly chance."""


class Runs:
    """The tests that failed in each run of one patch."""

    def __init__(self, test: Test) -> None:
        self._test, self._lock = test, asyncio.Lock()
        self._failed: list[set[str]] = []

    def add(self, found: Sequence[Finding]) -> None:
        self._failed.append(failures(found))

    async def reach(self, count: int) -> None:
        async with self._lock:
            while len(self._failed) < count:
                self.add(await self._test())

    def tally(self, test: str) -> tuple[int, int]:
        """How often it failed, and how often it passed."""
        failed = sum(test in run for run in self._failed)
        return failed, len(self._failed) - failed


def failures(found: Sequence[Finding]) -> set[str]:
    return {finding.check for finding in found if finding.status is not Status.PASS}


async def retest(found: list[Finding], patch: Runs, reference: Runs | None) -> list[Finding]:
    """Run the patch and the reference fix in turn, until each failure is forgiven, the patch's own, or left open."""
    patch.add(found)
    settled: dict[str, Finding] = {}
    waiting = [finding for finding in found if finding.status is not Status.PASS]
    for count in range(2, MANY + 1):
        await patch.reach(count)
        if reference:
            await reference.reach(count)
        for finding in waiting:
            theirs = reference.tally(finding.check) if reference else (0, 0)
            if verdict := _verdict(finding, patch.tally(finding.check), theirs, count):
                settled[finding.check] = verdict
        waiting = [finding for finding in waiting if finding.check not in settled]
        if not waiting or any(finding.status is Status.FAIL for finding in settled.values()):
            break
    return [settled.get(finding.check, finding) for finding in found]


def _verdict(finding: Finding, own: tuple[int, int], theirs: tuple[int, int], count: int) -> Finding | None:
    """None if it takes more runs to tell."""
    (failed, passed), (fix_failed, fix_passed) = own, theirs
    if passed and fix_failed and fix_passed:
        return Finding(check=finding.check, status=Status.PASS, labels=(FLAKY,))
    steady = not passed and not (fix_failed and fix_passed)
    if count < (FEW if steady else MANY):
        return None
    detail = f"{finding.detail}\nIt failed in {failed} of {failed + passed} runs."
    if fix_failed and fix_failed >= fix_passed:
        detail += f" {CONTROL_FAILED} it failed in {fix_failed} of {fix_failed + fix_passed}."
        return Finding(check=finding.check, status=Status.INFRA, detail=detail)
    if steady or failed >= OWN_FAULT:
        return Finding(check=finding.check, status=Status.FAIL, detail=detail)
    detail += " That is too seldom to tell a fault of the patch from a flaky test."
    return Finding(check=finding.check, status=Status.INFRA, detail=detail)
