"""Rebuilding a damaged run from what is left of its evidence and from its result files."""

import time
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from evenhand.ledger.shares import own_cap
from evenhand.records.base import ZERO
from evenhand.records.call import PROBE_UNIT, Role, Sent, Settled, Source
from evenhand.records.errors import DamageError
from evenhand.records.result import Result
from evenhand.records.unit import Try, UnitResult
from evenhand.records.words import counted, usd
from evenhand.results import derive
from evenhand.results.run import Run, publish, show
from evenhand.store import folder as folders
from evenhand.store.evidence import Evidence
from evenhand.store.experiments import experiment_of, runs_of
from evenhand.store.manifest import RunManifest
from evenhand.store.salvage import beyond_repair, salvage, swapped
from evenhand.store.soundness import DerivedFiles

_TAKEN = ("outcome", "cause", "detail", "checks", "redrawn", "seconds", "measures", "self_review", "rating")


def repair(folder: str | PathLike[str]) -> list[Run]:
    """Mend a run, or an experiment's arms, in place. Returns those that were damaged, whose old files are kept.

    A unit's outcome is never drawn again where `units.jsonl` has it, and money that may have been spent is held.
    """
    path = Path(folder).expanduser()
    return [_repaired(run) for run in runs_of(path).values() if _is_damaged(run)]


def _is_damaged(folder: Path) -> bool:
    try:
        for _ in show(folder).calls():
            pass
    except DamageError:
        if not (folder / folders.DATABASE).is_file():
            raise
        return True
    return False


def _repaired(folder: Path) -> Run:
    with folders.locked(folder), swapped(folder) as (draft, kept):
        witnesses, manifest = folders.witnesses_in(folder), salvage(folder, draft)
        with folders.writing(draft) as evidence:
            evidence.put_manifest(manifest)
            restored = sum(_restore(evidence, unit) for unit in _published(folder) if unit.outcome.scored)
            left, last = derive.result(evidence, manifest), witnesses.result
            if last and (last.key.problems, last.planned) != (left.key.problems, left.planned):
                raise beyond_repair(folder)
            if held := _unaccounted(folder, manifest, left, witnesses):
                sent = Sent(PROBE_UNIT, 0, Role.PROBE, "", "", time.time(), held)
                evidence.put_settled(evidence.put_sent(sent), Settled(Source.UNSETTLED, held, fault="Lost records."))
            note = (
                f"Warning: the run was repaired. {counted(restored, 'unit')} had to be taken from {folders.UNITS}, and "
                f"{usd(held)} is held for calls whose records may be lost. The damaged files are in {kept.name}/."
            )
            evidence.put_manifest(manifest.model_copy(update={"notes": (*manifest.notes, note)}))
        publish(draft)
    return Run(folder, publish(folder))


def _published(folder: Path) -> Iterator[UnitResult]:
    with suppress(OSError), (folder / folders.UNITS).open("rb") as lines:
        for line in lines:
            with suppress(ValidationError):
                yield UnitResult.model_validate_json(line).as_graded()


def _restore(evidence: Evidence, unit: UnitResult) -> bool:
    """Take a unit's outcome from its line of `units.jsonl` if the evidence lost it, and say whether it had."""
    tries = evidence.tries(unit.id)
    last = tries[-1] if tries else Try(number=0)
    # A line also lists the planned checks that its try has no record of.
    lost = (last.outcome, last.checks) != (unit.outcome, unit.checks[: len(last.checks)])
    taken = {name: getattr(unit, name) for name in (_TAKEN if lost else ("redrawn",))}
    evidence.put_try(unit.id, last.model_copy(update=taken))
    return lost


def _unaccounted(folder: Path, manifest: RunManifest, left: Result, witnesses: DerivedFiles) -> Decimal:
    """Return the most that lost calls can have cost. Unless the run had ended, that is all that its cap had left."""
    last, live = witnesses.result, witnesses.live
    known = [
        left.budget.used_usd,
        last.budget.used_usd if last else ZERO,
        sum(live.by_role.values(), live.unsettled_usd) if live else ZERO,
    ]
    if (not last or (folder / folders.LIVE).exists()) and (cap := own_cap(manifest.recipe)):
        for other in runs_of(experiment_of(folder) or folder).values():
            with suppress(DamageError):
                cap -= ZERO if other.samefile(folder) else show(other).result.budget.used_usd
        known.append(cap)
    return max(known) - left.budget.used_usd
