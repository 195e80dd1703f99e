"""The pages that look into results: reasons, search, side by side, questions and history."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from starlette.responses import HTMLResponse

from evenhand.analysis import questioning, side_by_side, summary
from evenhand.analysis.suspects import flags_of
from evenhand.analysis.transcripts import Passage, opened
from evenhand.records.outcome import Outcome
from evenhand.records.reasons import Reason
from evenhand.records.unit import UnitResult
from evenhand.store import seen
from evenhand.store.experiments import experiment_of, is_experiment
from evenhand.web import history
from evenhand.web.api import analysis
from evenhand.web.api.analysis import Sides
from evenhand.web.api.paging import Page, Search, TryNumber
from evenhand.web.errors import NotFoundError
from evenhand.web.library import arms_of
from evenhand.web.paging import Paging
from evenhand.web.render import page as rendered
from evenhand.web.result_files import manifest
from evenhand.web.site import CurrentSite, Site

router = APIRouter()
ROWS = 100
Letter = Annotated[str | None, Query(max_length=4)]


class SearchPageQuery(analysis.Filters):
    page: Page = 1


@router.get("/explain")
def explain_page(site: CurrentSite, request: Request, side: Sides) -> HTMLResponse:
    found = analysis.explain(site, side)
    return rendered(request, "explain.html", found=found, words=summary, **_place(site, side))


@router.get("/runs/{run}/search")
def search_page(
    site: CurrentSite, request: Request, run: str, asked: Annotated[SearchPageQuery, Query()]
) -> HTMLResponse:
    query = asked.model_dump(exclude={"page"})
    found = analysis.search_units(
        site, run, analysis.SearchQuery(**query, start=min((asked.page - 1) * ROWS, 10**9), limit=ROWS)
    )
    at = Paging(asked.page, ROWS, found.total)
    choices = {"outcomes": list(Outcome), "reasons": list(Reason)}
    return rendered(request, "search.html", found=found, query=query, at=at, **choices, **_place(site, [run]))


@router.get("/grid")
def grid_page(site: CurrentSite, request: Request, side: Sides, every: bool = False, page: Page = 1) -> HTMLResponse:
    found = analysis.whole_grid(site.library, side)
    differing = found.disagreements()
    rows = found.rows if every or not differing else differing
    at = Paging.of(page, ROWS, len(rows))
    shown = {"rows": rows[at.start : at.end], "differing": len(differing), "every": rows is found.rows, "at": at}
    return rendered(request, "grid.html", found=found, **shown, **_place(site, side))


@router.get("/side-by-side")
def pair_page(
    site: CurrentSite,
    request: Request,
    side: Sides,
    problem: str | None = None,
    reason: Reason | None = None,
    of: Letter = None,
    left: TryNumber = None,
    right: TryNumber = None,
) -> HTMLResponse:
    """Show two attempts at a problem, by default the first that the side `of` lost for this reason.

    `left` and `right` choose among the problem's attempts, which are numbered through all sides.
    """
    found = analysis.whole_grid(site.library, side)
    among = found.disagreements(reason, of)
    if problem is None and not (among or found.rows):
        raise NotFoundError("These runs have no attempt to show.")
    row = (among or found.rows)[0] if problem is None else found.row(problem)
    cells, usual = row.cells, row.telling_pair(reason)
    pair = [
        cells[n] if n is not None and n < len(cells) else cell for n, cell in zip((left, right), usual, strict=True)
    ]
    attempts = [side_by_side.attempt(cell) for cell in pair]
    before, after = found.neighbours(row.problem, among)
    shown = {
        "attempts": attempts,
        "places": [cells.index(cell) for cell in pair],
        "shared": _shared_opening(*(one.transcript for one in attempts)),
        "before": before,
        "after": after,
        "among": len(among),
        "place": next((number for number, one in enumerate(among, 1) if one is row), None),
        "query": {"side": side, "reason": reason, "of": of},
    }
    return rendered(request, "pair.html", found=found, row=row, **shown, **_place(site, side))


@router.get("/runs/{run}/questions")
def questions_page(site: CurrentSite, request: Request, run: str) -> HTMLResponse:
    folder = site.library.either(run)
    ids = {arm: seen.id_of(path) for arm, path in arms_of(folder).items()}
    shown = {"asked": questioning.asked_of(folder), "ids": ids, "outcomes": [one for one in Outcome if one.scored]}
    reasons = [one for one in Reason if one is not Reason.UNSCORED]
    return rendered(request, "questions.html", words=summary, reasons=reasons, **shown, **_place(site, [run]))


@router.get("/history")
def history_page(site: CurrentSite, request: Request, benchmark: str = "", search: Search = "") -> HTMLResponse:
    every = history.benchmarks_in(site.library)
    chosen = benchmark or next(iter(every), None)
    found = history.history_in(site.library, chosen, search) if chosen else None
    return rendered(request, "history.html", found=found, benchmarks=list(every), search=search)


def about_unit(folder: Path, unit: UnitResult) -> dict[str, Any]:
    """Gather what a unit's own page shows of its suspicions, and of the questions that were asked about it."""
    with opened(folder, checked=True) as run:
        flags = flags_of(run, unit)
    whole = experiment_of(folder)
    places = [(folder, ""), *([(whole, folder.name)] if whole else [])]
    opinions = [
        (asked, one)
        for place, arm in places
        for asked in questioning.asked_of(place)
        for one in asked.findings
        if (one.arm, one.unit) == (arm, unit.id)
    ]
    return {"flags": flags, "opinions": opinions}


def misses_draft(folder: Path) -> dict[str, Any]:
    """Make the builder's values for running a run's misses again. Its choice of problems gives way to the misses."""
    chosen = {"include", "exclude", "sample", "limit", "shard", "fail_under"}
    stored = manifest(folder)
    # A regrade's or an import's recipe does not say how its answers were made.
    values = (
        stored.recipe.model_dump(mode="json", exclude_defaults=True, exclude=chosen) if stored.origin == "run" else {}
    )
    return values | {"failed_in": str(folder)}


def _place(site: Site, sides: Sequence[str]) -> dict[str, Any]:
    """Gather what the heading of each of these pages needs: the sides, and the way back."""
    if sides[1:] or "," in sides[0]:
        return {"sides": sides, "whole": None, "back": ("Comparison", "/compare", {"side": sides})}
    folder = site.library.either(sides[0])
    if is_experiment(folder):
        return {"sides": sides, "whole": sides[0], "back": ("Experiment", f"/experiments/{sides[0]}", {})}
    run = site.library.entry(sides[0])
    name = f"{run.benchmark} · {run.name}{' (scripted model)' if run.scripted else ''}"
    return {"sides": sides, "whole": sides[0], "back": (name, f"/runs/{run.id}", {})}


def _shared_opening(ours: Sequence[Passage], theirs: Sequence[Passage]) -> int:
    """Count the passages that both attempts were given before either said anything."""
    pairs = list(zip(ours, theirs, strict=False))
    given = ("system", "user", "question")
    return next((at for at, (a, b) in enumerate(pairs) if a != b or a.kind not in given), len(pairs))
