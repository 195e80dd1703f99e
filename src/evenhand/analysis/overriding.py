"""Correcting a unit's verdict, and undoing that. `results/corrections.py` lays the corrections over the evidence."""

from datetime import datetime

from evenhand.analysis.searching import Folder, path_of
from evenhand.analysis.transcripts import opened
from evenhand.records.base import storable
from evenhand.records.corrections import Correction
from evenhand.records.errors import InputError
from evenhand.records.outcome import Outcome
from evenhand.results import corrections
from evenhand.results.run import Run, publish, show
from evenhand.runner.experiments import published
from evenhand.store.experiments import experiment_of, is_experiment, read_layout, runs_of
from evenhand.store.folder import DATABASE, locked, require_sound

MAX_REASON = 2000


def override(folder: Folder, unit: str, *, passed: bool | None, reason: str = "") -> Run:
    """Correct a unit's verdict, and write the run's result files again. `passed=None` undoes a correction.

    In an experiment's folder, the unit is `ARM/UNIT`. The evidence is not changed.
    """
    path, reason = path_of(folder), storable(reason.strip())
    if is_experiment(path):
        arm, _, unit = unit.partition("/")
        if arm not in (arms := runs_of(path)):
            raise InputError(f"{path} is an experiment. Give the unit as ARM/UNIT, with one of: {', '.join(arms)}.")
        path = arms[arm]
    if passed is not None and not reason:
        raise InputError("A correction needs a reason, so that a reader can check it. Give --reason TEXT.")
    if len(reason) > MAX_REASON:
        raise InputError(f"A reason may have {MAX_REASON:,} characters, and this has {len(reason):,}.")
    require_sound(path)
    with locked(path):
        with opened(path, checked=True) as run:
            found = run.unit(unit)
            last, stands = run.last_try(found.id), found.id in run.evidence.corrections
        if passed is None and not stands:
            raise InputError(f"{found.id} has no correction to undo.")
        if passed is not None and not found.outcome.scored:
            raise InputError(f"{found.id} has no verdict to correct: it is unscored ({found.cause or found.outcome}).")
        if passed is (found.as_graded().outcome is Outcome.PASSED):
            if not stands:
                raise InputError(f"{found.id} was graded as {'a pass' if passed else 'a miss'} already.")
            passed = None
        now, work = datetime.now().astimezone().isoformat(timespec="seconds"), corrections.work_of(last) if last else ""
        corrections.append(path, [Correction(unit=found.id, passed=passed, reason=reason, time=now, work=work)])
        result = publish(path)
    if (whole := experiment_of(path)) and all((arm / DATABASE).exists() for arm in runs_of(whole).values()):
        published(whole, read_layout(whole), [show(arm) for arm in runs_of(whole).values()])
    return Run(path, result)
