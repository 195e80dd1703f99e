"""Read a run's result files, with caches, so that a page is as quick for a large run as for a small one."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from pydantic import Field, ValidationError

from evenhand.comparison.sides import Lineage, lineage_of
from evenhand.records.base import ZERO, Record
from evenhand.records.errors import EvenhandError, StoreError
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.result import Provisional, Result
from evenhand.records.unit import UnitResult
from evenhand.results.run import manifest_of, publish
from evenhand.runner.arm import UNENDED
from evenhand.store.evidence import Evidence
from evenhand.store.folder import DATABASE, LIVE, RESULT, UNITS, reading, witnesses_in, writing
from evenhand.store.format_1 import upgraded_key
from evenhand.store.live import LiveStatus, Phase
from evenhand.store.manifest import RunManifest

SILENCE = 15
"""A run whose live.json is this many seconds old may have been killed."""


class Units(Record):
    units: tuple[UnitResult, ...]
    next: int | None
    """The `start` of the next page."""
    running: dict[str, Phase] = Field(default_factory=dict)
    """Those that are at work. Their outcome is `not_run` until they end."""


def is_live(folder: Path) -> bool:
    """Whether the run is running. If it was killed, this also rewrites its result files."""
    try:
        age = time.time() - (folder / LIVE).stat().st_mtime
    except OSError:
        return False
    if age < SILENCE:
        return True
    refresh_results(folder)
    return False


def refresh_results(folder: Path) -> None:
    """Rewrite the result files of a run that was killed, if its folder can be written."""
    with suppress(EvenhandError, OSError):
        _republish(folder)


def live_of(folder: Path) -> LiveStatus | None:
    """Read live.json, or return None if the run is not running."""
    try:
        return LiveStatus.model_validate_json((folder / LIVE).read_bytes()) if is_live(folder) else None
    except (OSError, ValidationError):
        return None


def result_of(folder: Path) -> Result:
    """Read result.json, rewriting it from the evidence if it is missing or damaged."""
    try:
        return _result(folder, *_stamp(folder))
    except (OSError, ValidationError):
        return _republish(folder)


def current_result(folder: Path) -> Result:
    """The result as of now. Unlike result.json, it does not count the units at work as interrupted."""
    live, result = live_of(folder), result_of(folder)
    if live is None or result.provisional is None:
        return result
    outcomes = dict.fromkeys(Outcome, 0) | live.outcomes
    outcomes[Outcome.NOT_RUN] += result.planned - sum(outcomes.values())
    passed, scored = outcomes[Outcome.PASSED], sum(count for outcome, count in outcomes.items() if outcome.scored)
    whole = result.problems * result.k
    bounds = (passed / whole, (passed + whole - scored) / whole)
    money = {"spent_usd": sum(live.by_role.values(), ZERO), "by_role": live.by_role}
    now = {
        "outcomes": outcomes,
        "causes": {cause: seen for cause, seen in result.causes.items() if cause.outcome.scored},
        "provisional": Provisional(rate_of_scored=passed / scored if scored else None, bounds=bounds),
        "stop_cause": None,
        "stop_reason": live.stopping,
        "budget": result.budget.model_copy(update=money | {"unsettled_usd": live.unsettled_usd}),
    }
    return result.model_copy(update=now)


def manifest(folder: Path) -> RunManifest:
    return _manifest(folder, *_stamp_or_none(folder))


def lineage(folder: Path) -> Lineage:
    return _lineage(folder, *_stamp_or_none(folder))


def current_unit(unit: UnitResult, live: LiveStatus | None) -> UnitResult:
    """Correct a unit of a running run, which is stored as interrupted until it ends, in case of a kill."""
    if live is None or unit.outcome.scored:
        return unit
    if unit.id not in live.working and (ended := live.ended.get(unit.id)):
        return unit if ended.cause == unit.cause and unit.cause else unit.model_copy(update=dict(ended, detail=""))
    if unit.id in live.working or unit.cause is Cause.INTERRUPTED:
        return unit.model_copy(update={"outcome": Outcome.NOT_RUN, "cause": None, "detail": ""})
    return unit


def units_of(
    folder: Path,
    start: int,
    limit: int,
    outcome: Outcome | None = None,
    cause: Cause | None = None,
    search: str = "",
    problem: str | None = None,
) -> Units:
    """Read a page of units, in the plan's order. `search` is looked for in their ids."""
    live = live_of(folder)
    found = list(islice(matching(folder, live, start, outcome, cause, search, problem), limit + 1))
    units = tuple(unit for _, unit in found[:limit])
    running = {unit.id: live.working[unit.id] for unit in units if live and unit.id in live.working}
    return Units(units=units, next=found[limit][0] if found[limit:] else None, running=running)


def matching(
    folder: Path,
    live: LiveStatus | None,
    start: int = 0,
    outcome: Outcome | None = None,
    cause: Cause | None = None,
    search: str = "",
    problem: str | None = None,
) -> Iterator[tuple[int, UnitResult]]:
    """Yield the units that pass the filters, each with its place in the plan."""
    # Most lines are passed over without being parsed.
    marks = [f'"{wanted}"'.encode() for wanted in (outcome, cause) if wanted and not live]
    words = (search or problem or "").lower()
    plain = words.encode() if words.isascii() and words.isprintable() and not {*words} & {*'"\\'} else b""
    try:
        for number, line in enumerate(islice(_lines(folder), start, None), start):
            if all(mark in line for mark in marks) and (not plain or plain in line.lower()):
                unit = current_unit(UnitResult.model_validate_json(line), live)
                chosen = outcome in (None, unit.outcome) and cause in (None, unit.cause)
                if chosen and problem in (None, unit.problem) and search.lower() in unit.id.lower():
                    yield number, unit
    except (OSError, ValidationError) as error:
        raise StoreError(f"{folder / UNITS} is damaged. Delete it, and it is written again.") from error


def _stamp(folder: Path) -> tuple[int, ...]:
    stat = (folder / RESULT).stat()
    return stat.st_mtime_ns, stat.st_ino


def _stamp_or_none(folder: Path) -> tuple[int, ...]:
    """A cache key for the run's present state. Without a result file it is new each time."""
    try:
        return _stamp(folder)
    except OSError:
        return (time.time_ns(),)


@lru_cache(256)
def _manifest(folder: Path, *stamp: int) -> RunManifest:
    with reading(folder) as evidence:
        return manifest_of(evidence, folder)


@lru_cache(2048)
def _lineage(folder: Path, *stamp: int) -> Lineage:
    return lineage_of(folder)


def _lines(folder: Path) -> Iterator[bytes]:
    if not (folder / UNITS).exists():
        _republish(folder)
    with (folder / UNITS).open("rb") as lines:
        yield from lines


@lru_cache(256)
def _result(folder: Path, *stamp: int) -> Result:
    result = Result.model_validate_json((folder / RESULT).read_bytes())
    return result.model_copy(update={"key": upgraded_key(result.key)})


def _republish(folder: Path) -> Result:
    """Rewrite the result files from the evidence. Raises while the run's own process holds the folder."""
    if not (folder / DATABASE).is_file():
        raise StoreError(f"{folder} has no {DATABASE}.")
    with writing(folder) as evidence:
        _note_kill(folder, evidence)
        result = publish(folder)
        (folder / LIVE).unlink(missing_ok=True)
    return result


def _note_kill(folder: Path, evidence: Evidence) -> None:
    """Store the time of a kill, which only live.json knows."""
    if (live := witnesses_in(folder).live) and (stored := evidence.manifest()) and stored.stop == UNENDED:
        evidence.write_off(live.time)
        with suppress(OSError):
            # Its time was last saved just before its result.
            since = max(live.time - (folder / RESULT).stat().st_mtime, 0)
            evidence.put_manifest(stored.model_copy(update={"seconds": stored.seconds + since}))
