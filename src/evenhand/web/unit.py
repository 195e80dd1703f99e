"""All the evidence of one unit."""

from itertools import islice
from pathlib import Path
from typing import Any

from evenhand.analysis import report
from evenhand.analysis.changes import Changes, changes
from evenhand.records.base import Money, Record
from evenhand.records.call import Call, Refused, Role, Source
from evenhand.records.unit import Try, UnitResult
from evenhand.runner.results.reading import Run
from evenhand.store.folder import reading
from evenhand.store.snapshots import Snapshots
from evenhand.web.errors import NotFoundError
from evenhand.web.published import result_of


class CallFacts(Record):
    number: int
    """Among the unit's calls, from 1."""
    try_number: int
    role: Role
    model: str
    path: str
    started: float
    seconds: float
    status: int | None
    fault: str | None
    refused: Refused | None
    truncated: bool
    source: Source
    cost_usd: Money
    booked_usd: Money
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None


class RawCall(CallFacts):
    request: str
    response: str


class Dossier(Record):
    unit: UnitResult
    tries: tuple[Try, ...]
    calls: tuple[CallFacts, ...]


def dossier(folder: Path, unit: str) -> Dossier:
    result = result_of(folder)
    with reading(folder) as evidence:
        for found, calls in report.units(evidence, result.k, result.key, only=unit.rpartition("#")[0]):
            if found.id == unit:
                facts = (CallFacts(**_facts(number, call)) for number, call in enumerate(calls, 1))
                return Dossier(unit=found, tries=tuple(evidence.tries(unit)), calls=tuple(facts))
    raise NotFoundError(f"This run has no unit {unit!r:.200}.")


def raw_call(folder: Path, unit: str, number: int) -> RawCall:
    with reading(folder) as evidence:
        for call in islice(evidence.calls(unit, bodies=True), number - 1, None):
            request, response = (body.decode(errors="replace") for body in (call.sent.request, call.settled.response))
            return RawCall(**_facts(number, call), request=request, response=response)
    raise NotFoundError(f"The unit {unit!r:.200} has no call {number}.")


def trajectory(folder: Path, unit: str, try_number: int | None) -> dict[str, Any] | None:
    return Run(folder, result_of(folder)).trajectory(unit, try_number)


def changed_files(folder: Path, tried: Try | None) -> Changes | None:
    """None if the agent had no sandbox."""
    if tried is None or tried.snapshot is None or not tried.snapshot.archives:
        return None
    start = (tried.steps[0].before if tried.steps else None) or tried.began_with
    names = (*filter(None, [start]), tried.snapshot.archives[-1])
    *before, after = Snapshots(folder).paths(names)
    return changes(next(iter(before), None), after)


def chosen_try(found: Dossier, number: int | None) -> Try | None:
    """By default, the last."""
    if number is None:
        return next(reversed(found.tries), None)
    if tried := next((tried for tried in found.tries if tried.number == number), None):
        return tried
    raise NotFoundError(f"This unit has no try numbered {number}.")


def _facts(number: int, call: Call) -> dict[str, Any]:
    sent, end, usage = call.sent, call.settled, call.settled.usage
    return {
        "number": number,
        **{name: getattr(sent, name) for name in ("try_number", "role", "model", "path", "started", "booked_usd")},
        **{name: getattr(end, name) for name in ("seconds", "status", "fault", "refused", "truncated", "source")},
        "cost_usd": end.cost_usd,
        "input_tokens": usage.input if usage else None,
        "output_tokens": usage.output if usage else None,
        "cached_tokens": usage.cache_read if usage else None,
    }
