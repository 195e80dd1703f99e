"""Comparing runs by their ids, and ranking those whose keys allow it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from evenhand.analysis.alike import FACTORS, require_comparable
from evenhand.records.base import Record
from evenhand.records.comparison import Comparison
from evenhand.records.errors import EvenhandError, KeyMismatchError
from evenhand.records.key import Budgets
from evenhand.records.result import Result
from evenhand.runner.results.compare import compare
from evenhand.runner.results.sides import MAX_SIDES
from evenhand.web.body import Given
from evenhand.web.errors import NotFoundError
from evenhand.web.library import Library
from evenhand.web.published import result_of


class Asked(Given):
    side: list[str] = Field(default_factory=list, max_length=MAX_SIDES)
    """Each is a run's id, several joined by commas to pool them, or an experiment's id."""
    vary: list[str] = Field(default_factory=list)
    allow_budget_mismatch: bool = False
    common: bool = False


class League(Record):
    """Complete runs whose keys differ at most in the model, the agent and the prompt."""

    benchmark: str
    problems: int
    scripted: bool
    budgets: Budgets
    sides: tuple[tuple[str, ...], ...]
    """Runs' ids, the newest first. Those with equal keys are pooled as one side."""


class Leaderboard(Record):
    league: League
    comparison: Comparison | None
    """None where there is only one side."""


def compared(library: Library, asked: Asked) -> Comparison:
    sides = [[library.either(run.strip()) for run in side.split(",")] for side in asked.side if side]
    return compare(sides, vary=asked.vary, allow_budget_mismatch=asked.allow_budget_mismatch, common=asked.common)


def leagues(library: Library) -> list[League]:
    found: list[list[dict[str, Result]]] = []
    for run, result in _contenders(library):
        league = next((league for league in found if _belongs(result, league)), None)
        if league is None:
            found.append([{run: result}])
        elif (side := next((side for side in league if _first(side).key == result.key), None)) is None:
            league.append({run: result})
        elif all(_is_another_draw(result, other) for other in side.values()):
            side[run] = result
    return [_league(league) for league in found]


def leaderboard(library: Library, run: str) -> Leaderboard:
    """Of the league that this run is in."""
    league = next((one for one in leagues(library) if any(run in side for side in one.sides)), None)
    if league is None:
        raise NotFoundError("That run is on no leaderboard: it is partial, a control, or a copy of another.")
    sides: list[list[Path]] = [[library.folder(one) for one in side] for side in league.sides[:MAX_SIDES]]
    return Leaderboard(league=league, comparison=compare(sides, vary=FACTORS) if len(sides) > 1 else None)


def _contenders(library: Library) -> Iterator[tuple[str, Result]]:
    for run in library.newest():
        with suppress(EvenhandError):
            result = result_of(library.folder(run))
            if result.score and not result.key.agent.control:
                yield run, result


def _first(side: dict[str, Result]) -> Result:
    return next(iter(side.values()))


def _belongs(result: Result, league: Sequence[dict[str, Result]]) -> bool:
    first = _first(league[0])
    if (first.key.benchmark, first.scripted) != (result.key.benchmark, result.scripted):
        return False
    try:
        # With every side, since a field may follow from the model beside one run and not beside another.
        for side in league:
            if _first(side).key == result.key:
                break
            require_comparable([_first(side).key, result.key], vary=FACTORS)
    except KeyMismatchError:
        return False
    return True


def _is_another_draw(a: Result, b: Result) -> bool:
    """A copy, a regrade or a second import would count the same attempts twice."""
    return a.origin == b.origin == "run" and (a.started, a.seconds) != (b.started, b.seconds)


def _league(sides: Sequence[dict[str, Result]]) -> League:
    first = _first(sides[0])
    return League(
        benchmark=first.benchmark,
        problems=first.problems,
        scripted=first.scripted,
        budgets=first.key.budgets,
        sides=tuple(map(tuple, sides)),
    )
