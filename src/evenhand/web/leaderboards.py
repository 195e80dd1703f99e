"""Group comparable runs into leaderboards, and say why any other run is left out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evenhand.comparison.compare import compare
from evenhand.comparison.key_fields import factor_name
from evenhand.comparison.keys import FACTORS, PROTOCOL, pooled, require_comparable
from evenhand.comparison.sides import MAX_SIDES
from evenhand.records.base import Record
from evenhand.records.comparison import Comparison
from evenhand.records.errors import EvenhandError, KeyMismatchError
from evenhand.records.key import Budgets, Key
from evenhand.records.result import Result
from evenhand.store.corrections import standing
from evenhand.web.errors import NotFoundError
from evenhand.web.library import Library
from evenhand.web.result_files import is_live, lineage, manifest, result_of
from evenhand.web.traits import differing, traits_of


class ComparableRuns(Record):
    """Complete runs whose comparison keys differ at most in the model, the agent and the prompt."""

    benchmark: str
    problems: int
    scripted: bool
    budgets: Budgets
    sides: tuple[tuple[str, ...], ...]
    """Runs' ids, the newest first. Those with equal keys are pooled as one side, but an import stands alone."""
    differs: tuple[str, ...] = ()
    """What sets it apart from the other boards of its benchmark."""


class UnrankedRun(Record):
    """A run that is not ranked, and why."""

    run: str
    benchmark: str
    reason: str
    see: str | None = None
    """The run that stands in its place."""


class Leaderboard(Record):
    league: ComparableRuns
    comparison: Comparison | None
    """None where there is only one side."""
    left_out: tuple[UnrankedRun, ...] = ()
    """The other runs of its benchmark."""


class _Run(NamedTuple):
    id: str
    folder: Path
    result: Result
    key: Key
    """With the hashes of an earlier format as they are made today."""


_Sides = list[list[_Run]]


def leagues(library: Library) -> tuple[list[ComparableRuns], list[UnrankedRun]]:
    """List the leaderboards, and the runs that are on none."""
    found, left_out = _group_runs(library)
    return _described(found), left_out


def leaderboard(library: Library, run: str) -> Leaderboard:
    """Rank the league of this run, or of the regrade or copy that replaces it."""
    found, left_out = _group_runs(library)
    why = next((one for one in left_out if one.run == run), None)
    wanted = why.see if why else run
    at = next((at for at, sides in enumerate(found) if any(one.id == wanted for one in _all(sides))), None)
    if at is None:
        raise NotFoundError(f"That run is on no leaderboard. {why.reason if why else 'Its folder may be gone.'}")
    sides, names = found[at], {one.result.benchmark for one in _all(found[at])}
    left_out = [one for one in left_out if one.benchmark in names]
    left_out += [_left(one, f"Only the newest {MAX_SIDES} entrants are ranked.") for one in _all(sides[MAX_SIDES:])]
    for other in found[:at] + found[at + 1 :]:
        near = (one for one in _all(other) if one.result.benchmark in names)
        left_out += [
            _left(one, f"It is on another board, as {_why_incomparable(one, sides) or _ELSEWHERE}.") for one in near
        ]
    folders = [[one.folder for one in side] for side in sides[:MAX_SIDES]]
    comparison = compare(folders, vary=(*FACTORS, PROTOCOL)) if len(folders) > 1 else None
    return Leaderboard(league=_described(found)[at], comparison=comparison, left_out=tuple(left_out))


_ELSEWHERE = "it fits that one too"


def _group_runs(library: Library) -> tuple[list[_Sides], list[UnrankedRun]]:
    found: list[_Sides] = []
    left_out = []
    for run in _runs(library):
        if reason := _why_unranked(run):
            left_out.append(_left(run, reason))
        elif (sides := next((sides for sides in found if not _why_incomparable(run, sides)), None)) is None:
            found.append([[run]])
        else:
            try:
                left_out += _join(run, sides)
            except EvenhandError as error:
                left_out.append(_left(run, str(error)))
    return found, left_out


def _runs(library: Library) -> list[_Run]:
    """Read all runs, the newest first. Regrades come before the rest, so that they replace their sources."""
    runs, renamed = [], dict[str, str]()
    for run in library.newest():
        with suppress(EvenhandError):
            result = result_of(folder := library.folder(run))
            runs.append(_Run(run, folder, result, result.key))
    earlier = {run.result.benchmark for run in runs if not (run.key.grader or run.key.unknown)}
    for one in (run for run in runs if run.key.grader and run.result.benchmark in earlier):
        with suppress(EvenhandError):
            renamed |= manifest(one.folder).renamed
    runs = [run._replace(key=run.key.renamed(renamed)) for run in runs] if renamed else runs
    return sorted(runs, key=lambda run: run.result.origin != "regrade")


def _why_unranked(run: _Run) -> str | None:
    if run.result.failed_in:
        return "Its problems were chosen by failure, so its score is not the benchmark's."
    if run.result.score:
        return "It is a control, whose result is known beforehand." if run.key.agent.control else None
    if why := run.result.only_a_part:
        return why
    if is_live(run.folder):
        return "It is still running."
    return f"It {'was stopped early' if run.result.stopped_early else 'is partial'}, and so has no score."


def _join(run: _Run, sides: _Sides) -> list[UnrankedRun]:
    """Add the run to a side, unless its attempts are on the board already."""
    side = next((side for side in sides if _pools(run, side)), None)
    # A regrade's key may differ from its source's, and a copy's cannot.
    for other in _all(sides):
        suspect = "regrade" in (run.result.origin, other.result.origin) or run.result.started == other.result.started
        if (suspect or run.key.unknown or other in (side or ())) and lineage(run.folder).overlaps(
            lineage(other.folder)
        ):
            regraded = other.result.origin == "regrade"
            reason = "A regrade of its attempts takes its place." if regraded else "It is a copy of another run here."
            if _corrected(run) != _corrected(other):
                reason += " Their corrections differ, and only that run's count here."
            return [_left(run, reason, other.id)]
    if side is None:
        sides.append([run])
    else:
        side.append(run)
    return []


def _corrected(run: _Run) -> dict[str, bool | None]:
    return {unit: one.passed for unit, one in standing(run.folder).items()}


def _pools(run: _Run, side: Sequence[_Run]) -> bool:
    """Whether the run pools with this side. An import never does, since its key says too little."""
    if run.key.unknown:
        return False
    keys = [run.key, *(one.key for one in side if one.key != run.key)]
    try:
        pooled(keys, [""] * len(keys))
    except KeyMismatchError:
        return False
    return True


def _why_incomparable(run: _Run, sides: _Sides) -> str | None:
    """Say why the run cannot be ranked with these sides, or return None if it can."""
    first = sides[0][0]
    if bool(first.key.unknown) != bool(run.key.unknown):
        return "imports are ranked apart from runs"
    if first.result.scripted != run.result.scripted:
        return "scripted models are ranked apart from real ones"
    if first.key.oracle != run.key.oracle:
        earlier = "an earlier Evenhand graded one of them, which a regrade would put right"
        return "it was graded in another way" if bool(first.key.grader) == bool(run.key.grader) else earlier
    if (first.key.benchmark, first.key.problems) != (run.key.benchmark, run.key.problems):
        return "its problems differ"
    if any(side[0].key == run.key for side in sides):
        return None
    try:
        # With every side, since a field may follow from the model beside one run and not beside another.
        for side in sides:
            require_comparable([side[0].key, run.key], vary=FACTORS)
    except KeyMismatchError as error:
        return f"it differs in {', '.join(dict.fromkeys(factor_name(field.factor) for field in error.fields))}"
    return None


def _described(found: Sequence[_Sides]) -> list[ComparableRuns]:
    names = [{one.result.benchmark for one in _all(sides)} for sides in found]
    traits = [traits_of(sides[0][0].result, of_entrant=False) for sides in found]
    described = []
    for sides, own, its_names in zip(found, traits, names, strict=True):
        first, apart = sides[0][0].result, differing(t for t, n in zip(traits, names, strict=True) if n & its_names)
        described.append(
            ComparableRuns(
                benchmark="Imported results" if first.key.unknown and len(its_names) > 1 else first.benchmark,
                problems=first.problems,
                scripted=first.scripted,
                budgets=first.key.budgets,
                sides=tuple(tuple(one.id for one in side) for side in sides),
                differs=tuple(f"{name} {value}" for name, value in own.items() if name in apart),
            )
        )
    return described


def _all(sides: _Sides) -> Iterator[_Run]:
    return (run for side in sides for run in side)


def _left(run: _Run, reason: str, see: str | None = None) -> UnrankedRun:
    return UnrankedRun(run=run.id, benchmark=run.result.benchmark, reason=reason, see=see)
