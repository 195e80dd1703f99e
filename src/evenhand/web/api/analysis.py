"""Explanations, searches, grids, corrections, questions and a benchmark's history."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field

from evenhand.analysis import explaining, overriding, questioning, searching, side_by_side
from evenhand.comparison.sides import MAX_SIDES
from evenhand.options.values import Cap
from evenhand.records.base import Record
from evenhand.records.result import Result
from evenhand.records.unit import UnitResult
from evenhand.store import seen
from evenhand.store.corrections import CORRECTIONS
from evenhand.store.folder import DATABASE, LOG
from evenhand.web.api.paging import Limit, Search, Start
from evenhand.web.body import RequestBody
from evenhand.web.errors import ConflictError
from evenhand.web.history import History, history_in
from evenhand.web.library import Library, arms_of, require_ended, why_incomplete
from evenhand.web.result_files import current_unit, live_of
from evenhand.web.site import CurrentSite

router = APIRouter(tags=["analysis"])
Sides = Annotated[
    list[str],
    Query(
        min_length=1,
        max_length=MAX_SIDES,
        description="Each is a run's id, several joined by commas to pool them, or an experiment's id.",
    ),
]
_Folders = tuple[tuple[Path, ...], ...]


class Filters(RequestBody):
    grep: str = Field(default="", max_length=searching.MAX_TEXT)
    """A text in the question, a reply, a tool call or a detail. Its case is ignored."""
    outcome: str = Field(default="", max_length=200)
    reason: str = Field(default="", max_length=400)
    """Like `outcome`, one or several joined by commas."""
    tag: str = Field(default="", max_length=2000)
    """NAME=VALUE."""


class SearchQuery(Filters):
    start: int = Field(default=0, ge=0, le=10**9)
    limit: int = Field(default=100, ge=1, le=1000)


class FoundUnit(Record):
    run: str
    arm: str
    unit: UnitResult
    excerpt: dict[str, str] | None
    """`where` the text first is, and `before`, `match` and `after`."""


class FoundUnits(Record):
    units: tuple[FoundUnit, ...]
    total: int


class Override(RequestBody):
    unit: str = Field(max_length=10_000)
    passed: bool | None = None
    """Null undoes the unit's correction."""
    reason: str = ""


class Question(Filters):
    question: str
    model: str = Field(max_length=500)
    """PROVIDER/ID, of a provider that the server knows."""
    max_usd: Cap | None = None
    """By default 1."""
    price: str | None = Field(default=None, max_length=200)
    """IN,OUT, for a model whose price is not listed."""


@router.get("/explain")
def explain(site: CurrentSite, side: Sides) -> explaining.Explanation:
    """Misses by reason, suspect passes and, with more than one side, the gap's parts and suspect problems."""
    return _explained(*_stamped(site.library, side))


def whole_grid(library: Library, sides: Sequence[str]) -> side_by_side.Grid:
    return _grid(*_stamped(library, sides))


@router.get("/grid")
def get_grid(
    site: CurrentSite, side: Sides, start: Start = 0, limit: Limit = 100, differing: bool = False
) -> side_by_side.Grid:
    """A page of problems, with each side's attempts. `differing` keeps those on which the sides disagree."""
    found = whole_grid(site.library, side)
    rows = found.disagreements() if differing else found.rows
    return found.model_copy(update={"rows": tuple(rows[start : start + limit])})


@router.get("/runs/{run}/search")
def search_units(site: CurrentSite, run: str, asked: Annotated[SearchQuery, Query()]) -> FoundUnits:
    """Here, and for questions, `run` may be an experiment's id."""
    wanted = searching.UnitFilter.of(asked.grep or None, asked.outcome, asked.reason, asked.tag)
    page, total = [], 0
    for arm, folder in arms_of(site.library.either(run)).items():
        live, its = live_of(folder), seen.id_of(folder)
        for _, stored, excerpt in searching.found_by(folder, wanted):
            unit = current_unit(stored, live)
            if not wanted.admits(unit):
                continue
            if asked.start <= total < asked.start + asked.limit:
                page.append(FoundUnit(run=its, arm=arm, unit=unit, excerpt=excerpt._asdict() if excerpt else None))
            total += 1
    return FoundUnits(units=tuple(page), total=total)


@router.post("/runs/{run}/corrections")
def correct_verdict(site: CurrentSite, run: str, asked: Override) -> Result:
    """Correct a unit's verdict, or undo that. The evidence is not changed."""
    require_ended(folder := site.library.folder(run))
    return overriding.override(folder, asked.unit, passed=asked.passed, reason=asked.reason).result


@router.get("/runs/{run}/questions")
def list_questions(site: CurrentSite, run: str) -> list[questioning.Findings]:
    return questioning.asked_of(site.library.either(run))


@router.post("/runs/{run}/questions")
def ask_question(site: CurrentSite, request: Request, run: str, asked: Question) -> questioning.Findings:
    """Have a model read each transcript, under a cap. It answers when all are read, and keeps each as it comes."""
    require_ended(folder := site.library.either(run))
    given = asked.model_dump(exclude_defaults=True)
    return asyncio.run(questioning.ask(folder, stopping=request.app.state.closing, **given))


@router.get("/history")
def get_history(site: CurrentSite, benchmark: Annotated[str, Query(max_length=2000)], search: Search = "") -> History:
    """A benchmark's scores and costs over time, with what changed from each run to the next."""
    return history_in(site.library, benchmark, search)


def _stamped(library: Library, sides: Sequence[str]) -> tuple[_Folders, tuple[object, ...]]:
    """Find the sides' folders, and a value that changes whenever a verdict in them does."""
    folders = tuple(tuple(library.either(run.strip()) for run in side.split(",")) for side in sides)
    stamps: list[object] = []
    for folder in (folder for side in folders for folder in side):
        require_ended(folder)
        if lost := why_incomplete(folder):
            raise ConflictError(lost)
        for path in (run / name for run in arms_of(folder).values() for name in (DATABASE, LOG, CORRECTIONS)):
            with suppress(OSError):
                stamps.append((path, (found := path.stat()).st_mtime_ns, found.st_size))
    return folders, tuple(stamps)


@lru_cache(4)
def _explained(sides: _Folders, stamps: tuple[object, ...]) -> explaining.Explanation:
    return explaining.explain(*sides)


@lru_cache(2)
def _grid(sides: _Folders, stamps: tuple[object, ...]) -> side_by_side.Grid:
    return side_by_side.grid(*sides)
