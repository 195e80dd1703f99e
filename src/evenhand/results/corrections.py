"""Laying corrections over a run's units. The evidence under them stays as it was graded."""

from collections.abc import Iterable
from pathlib import Path

from evenhand.records.base import digest
from evenhand.records.check import Status
from evenhand.records.corrections import Corrected, Correction, CorrectionSummary, Graded
from evenhand.records.outcome import Outcome
from evenhand.records.reasons import Reason
from evenhand.records.result import Result
from evenhand.records.unit import Try, UnitResult
from evenhand.store.corrections import CORRECTIONS, history
from evenhand.store.folder import replacing


def work_of(tried: Try) -> str:
    """Hash what the agent left, which a resume, a regrade and a merge all keep."""
    return digest([tried.snapshot.answer, tried.snapshot.archives] if tried.snapshot else None)


def corrected(unit: UnitResult, last: Try, correction: Correction) -> UnitResult:
    """Apply a correction, if it is of this work and differs from the grader's verdict.

    The checks follow it, so that the weighted score does: a pass meets every required check, and a miss earns nothing.
    """
    passed = unit.outcome is Outcome.PASSED
    if not unit.outcome.scored or correction.passed is passed or correction.work != work_of(last):
        return unit
    detail = f"Corrected: {correction.reason}"
    flipped = {"status": Status.FAIL if passed else Status.PASS, "detail": detail, "credit": 0, "miss": None}
    checks = tuple(
        check.model_copy(update=flipped) if passed or (check.required and check.status is not Status.PASS) else check
        for check in unit.checks
    )
    now = Graded(
        outcome=Outcome.FAILED if passed else Outcome.PASSED,
        cause=None,
        reason=Reason.CORRECTED if passed else None,
        detail=detail,
        checks=checks,
    )
    graded = Graded(**{name: getattr(unit, name) for name in Graded.model_fields})
    kept = Corrected(reason=correction.reason, time=correction.time, graded=graded)
    return unit.model_copy(update={**dict(now), "correction": kept})


def summary(standing: int, to_passed: int, to_failed: int, without: Result) -> CorrectionSummary:
    return CorrectionSummary(
        to_passed=to_passed,
        to_failed=to_failed,
        without_effect=standing - to_passed - to_failed,
        pass_rate_without=without.score.pass_rate if without.score else None,
        interval_without=without.score.interval if without.score else None,
        bounds_without=without.provisional.bounds if without.provisional else None,
    )


def append(folder: Path, corrections: Iterable[Correction]) -> None:
    """Add to a run's corrections. The caller holds the folder's lock, or is still making the folder."""
    if every := [*history(folder), *corrections]:
        with replacing(folder / CORRECTIONS) as file:
            file.writelines(one.model_dump_json().encode() + b"\n" for one in every)


def carry_over(source: Path, folder: Path) -> None:
    """Give a regrade its source's corrections, or a merged run a shard's."""
    append(folder, history(source))
