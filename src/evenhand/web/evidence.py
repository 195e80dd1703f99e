"""Read the evidence of one unit: its tries, calls, conversation and files."""

from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from evenhand.records.base import Record
from evenhand.records.outcome import Cause
from evenhand.records.unit import Try, UnitResult
from evenhand.report.unit import CallFacts, own_tries
from evenhand.results import derive
from evenhand.results.changes import ChangedFiles, changes
from evenhand.results.run import Run
from evenhand.store.folder import reading
from evenhand.store.live import Phase
from evenhand.store.snapshots import Snapshots
from evenhand.trajectory.atif import trajectory_path
from evenhand.web.errors import NotFoundError
from evenhand.web.result_files import current_unit, live_of, result_of


class RawCall(CallFacts):
    request: str
    response: str


class UnitEvidence(Record):
    unit: UnitResult
    tries: tuple[Try, ...]
    calls: tuple[CallFacts, ...]
    running: Phase | None = None
    """Set while it is at work. The try that is under way is not among `tries`."""


def unit_evidence(folder: Path, unit: str) -> UnitEvidence:
    """Read a unit with its tries and calls. Raises NotFoundError if the run has no such unit."""
    live, result = live_of(folder), result_of(folder)
    with reading(folder) as evidence:
        for found, calls in derive.units(evidence, result.k, result.key, only=unit.rpartition("#")[0]):
            if found.id == unit:
                running, stored = live.working.get(unit) if live else None, evidence.tries(unit)
                if len(tries := own_tries(stored, result.origin)) < len(stored):
                    found = found.model_copy(update={"tries": len(tries)})
                if running and tries and tries[-1].cause is Cause.INTERRUPTED:
                    tries = tries[:-1]
                own = list(evidence.calls(unit)) if running else calls
                facts = tuple(CallFacts.of(n, call, running=bool(running)) for n, call in enumerate(own, 1))
                running = None if found.outcome.scored else running
                stands = current_unit(found, live) if running or found.cause is Cause.INTERRUPTED else found
                return UnitEvidence(unit=stands, tries=tuple(tries), calls=facts, running=running)
    raise NotFoundError(f"This run has no unit {unit!r:.200}.")


def raw_call(folder: Path, unit: str, number: int) -> RawCall:
    running = bool((live := live_of(folder)) and unit in live.working)
    with reading(folder) as evidence:
        for call in islice(evidence.calls(unit, bodies=True), number - 1, None):
            request, response = (body.decode(errors="replace") for body in (call.sent.request, call.settled.response))
            return RawCall.of(number, call, running=running, request=request, response=response)
    raise NotFoundError(f"The unit {unit!r:.200} has no call {number}.")


def trajectory(folder: Path, unit: str, try_number: int | None) -> dict[str, Any] | None:
    """Read the agent's conversation. A regrade has no calls of the agent's, but a copy of its trajectories."""
    if (result := result_of(folder)).origin != "regrade":
        return Run(folder, result).trajectory(unit, try_number)
    first = trajectory_path(folder, unit, 0)
    kept = first.parent.glob(first.name.replace("-try1.", "-try*."))
    with suppress(OSError, ValueError):
        last: dict[str, Any] = orjson.loads(max(kept, key=lambda path: (len(path.name), path.name)).read_bytes())
        return last
    return None


def changed_files(folder: Path, tried: Try | None) -> ChangedFiles | None:
    """Diff the agent's files in this try. None if the agent had no sandbox."""
    if tried is None or tried.snapshot is None or not tried.snapshot.archives:
        return None
    names = (*filter(None, [tried.first_archive]), tried.snapshot.archives[-1])
    *before, after = Snapshots(folder).paths(names)
    return changes(next(iter(before), None), after)


def chosen_try(found: UnitEvidence, number: int | None) -> Try | None:
    """Find a try by number, or the last one."""
    if number is None:
        return next(reversed(found.tries), None)
    if tried := next((tried for tried in found.tries if tried.number == number), None):
        return tried
    raise NotFoundError(f"This unit has no try numbered {number}.")
