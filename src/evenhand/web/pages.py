"""The HTML pages. They read what the API reads, and change nothing."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import HTMLResponse, Response

from evenhand.benchmarks import BENCHMARKS
from evenhand.benchmarks.tables.graded import GRADER_NAMES
from evenhand.inputs.folders import SUFFIXES
from evenhand.options.values import Effort
from evenhand.records.comparison import Comparison
from evenhand.records.errors import EvenhandError, InputError, KeyMismatchError
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.unit import UnitResult
from evenhand.report.comparison import comparison_view
from evenhand.report.experiment import experiment_rows
from evenhand.report.page import styles
from evenhand.results.run import show
from evenhand.runner.planning.agents import BUILT_IN
from evenhand.store import seen
from evenhand.store.experiments import is_experiment
from evenhand.web import comparing, evidence, leaderboards, queueing, tables
from evenhand.web.analysis_pages import about_unit, misses_draft
from evenhand.web.api import builder, jobs, prices, providers, runs
from evenhand.web.api.paging import Number, Page, Search, TryNumber
from evenhand.web.board import board
from evenhand.web.errors import ConflictError, refusal
from evenhand.web.form import FIELDS, STEPS
from evenhand.web.launch import as_form
from evenhand.web.library import RunSummary, arms_of, why_incomplete
from evenhand.web.paging import Paging
from evenhand.web.render import live_page
from evenhand.web.render import page as rendered
from evenhand.web.result_files import is_live, live_of, matching, result_of, units_of
from evenhand.web.site import CurrentSite, Site
from evenhand.web.wording import for_page

router = APIRouter()
ROWS, UNITS, CHOICES = 50, 100, 200
TURNS, CALLS, LEFT_OUT = 100, 200, 100
Polled = tuple[dict[str, Any], bool]


@router.get("/static/report.css")
def report_styles() -> Response:
    return Response(styles(), media_type="text/css")


@router.get("/login")
def login(request: Request) -> HTMLResponse:
    return rendered(request, "login.html")


@router.get("/")
def runs_page(site: CurrentSite, request: Request, page: Page = 1, search: Search = "") -> HTMLResponse:
    at = Paging.of(page, ROWS, len(site.library.newest(search)))
    return rendered(request, "runs.html", found=site.library.page(at.start, ROWS, search), at=at, search=search)


@router.get("/runs/{run}")
async def run_page(site: CurrentSite, request: Request, run: str, page: Page = 1, by: str = "") -> Response:
    """Show a run's result or, while it runs, its board."""

    def ended() -> HTMLResponse | None:
        if is_live(folder := site.library.folder(run)) or "text/event-stream" in request.headers.get("accept", ""):
            return None
        found = runs.get_run(site, run)
        result, k = show(folder, by=by).result if by else found.result, found.result.k
        # A shard has only some of each problem's attempts.
        at = Paging.of(page, max(UNITS // k, 1), -(-result.planned // k))
        listed = units_of(folder, at.start * k, at.size * k).units
        problems = [list(units) for _, units in groupby(listed, lambda unit: unit.problem)]
        source = site.library.source_of(run)
        columns = list(dict.fromkeys(name for unit in listed for name in unit.tags))
        shown = {"problems": problems, "at": at, "source": source, "columns": columns}
        return rendered(request, "run.html", run=found, result=result, **shown)

    return await run_in_threadpool(ended) or await board_page(site, request, run)


@router.get("/runs/{run}/units")
def units_page(
    site: CurrentSite,
    request: Request,
    run: str,
    also: Annotated[list[str], Query(default_factory=list, max_length=1000)],
    page: Page = 1,
    outcome: Outcome | None = None,
    cause: Cause | None = None,
    search: Search = "",
    problem: str | None = None,
) -> HTMLResponse:
    """List a run's units. `also` names the runs that are pooled with it."""
    pooled = [runs.get_run(site, one) for one in dict.fromkeys((run, *also))]
    whole, folder = pooled[0], site.library.folder(run)
    live, filters = live_of(folder), (outcome, cause, search, problem)
    if any(filters) or also:
        every = [(one, site.library.folder(one.id)) for one in pooled]

        def chosen() -> Iterator[tuple[RunSummary, UnitResult]]:
            return ((of, unit) for of, its in every for _, unit in matching(its, live_of(its), 0, *filters))

        at = Paging.of(page, UNITS, sum(1 for _ in chosen()))
        found = list(islice(chosen(), at.start, at.end))
    else:
        at = Paging.of(page, UNITS, whole.planned)
        found = [(whole, unit) for unit in units_of(folder, at.start, UNITS).units]
    query = {"outcome": outcome, "cause": cause, "search": search, "problem": problem, "also": also}
    outcomes, causes = Counter[Outcome](), Counter[Cause]()
    for one in pooled:
        outcomes.update(one.result.outcomes)
        causes.update({cause: seen.units for cause, seen in one.result.causes.items()})
    now = {"outcomes": outcomes, "causes": causes, "running": live.working if live else {}}
    return rendered(request, "units.html", run=whole, found=found, chosen=query, at=at, **now)


@router.get("/runs/{run}/unit")
def unit_page(
    site: CurrentSite,
    request: Request,
    run: str,
    id: str,
    try_number: TryNumber = None,
    turns: Page = 1,
    calls: Page = 1,
) -> HTMLResponse:
    whole, folder = runs.get_run(site, run), site.library.folder(run)
    found = evidence.unit_evidence(folder, id)
    tried = None if found.running and try_number is None else evidence.chosen_try(found, try_number)
    try:
        changes, lost = evidence.changed_files(folder, tried), None
    except EvenhandError as error:
        changes, lost = None, str(error)
    number = tried.number if tried else max((one.try_number for one in found.calls), default=0)
    # A try that only graded again has the conversation of the one before it.
    acted = [one.try_number for one in found.calls if one.role == "agent" and one.try_number <= number]
    carried = set(tried.carried or () if tried else ())
    acted += [number] if carried or whole.origin == "regrade" else []
    talk = evidence.trajectory(folder, id, max(acted)) if acted else None
    own = [one for one in found.calls if one.try_number in (number, *sorted(acted)[-1:]) or one.started in carried]
    shown = {
        "tried": tried,
        "changes": changes,
        "lost": lost,
        "turns": Paging.of(turns, TURNS, len(talk["steps"]) if talk else 0),
        "at": Paging.of(calls, CALLS, len(own)),
        "query": {"id": id, "try_number": try_number},
        "source": site.library.source_of(run),
        **about_unit(folder, found.unit),
    }
    return rendered(request, "unit.html", run=whole, found=found, talk=talk, calls=own, **shown)


@router.get("/runs/{run}/unit/calls/{number}")
def call_page(site: CurrentSite, request: Request, run: str, id: str, number: Number) -> HTMLResponse:
    return rendered(
        request, "call.html", run=runs.get_run(site, run), unit=id, call=runs.get_call(site, run, id, number)
    )


@router.get("/runs/{run}/live")
async def board_page(site: CurrentSite, request: Request, run: str) -> Response:
    def look() -> Polled:
        folder = site.library.either(run)
        now, job = board(folder), site.jobs.of(folder)
        result = f"/{'experiments' if is_experiment(folder) else 'runs'}/{run}"
        return {"board": now, "job": job, "id": run, "result": result}, now.status == "running"

    return await live_page(request, "live.html", look)


@router.get("/experiments/{experiment}")
def experiment_page(site: CurrentSite, request: Request, experiment: str) -> HTMLResponse:
    found = runs.get_experiment(site, experiment)
    folder = site.library.experiment(experiment)
    shown = {"board": board(folder), "lost": why_incomplete(folder), **_of(site, found.comparison)}
    said = experiment_rows({name: result_of(arm) for name, arm in arms_of(folder).items()})
    rows = [(for_page(label), for_page(text)) for label, text in said]
    return rendered(request, "experiment.html", whole=found, rows=rows, **shown)


@router.get("/new")
def builder_page(site: CurrentSite, request: Request, failed_in: Search = "") -> HTMLResponse:
    """Show the draft or, given a run's id as `failed_in`, that run's recipe for its misses alone."""
    models = ["scripted/good", "scripted/weak", *(f"{row.name}/" for row in providers.list_providers())]
    offers = {"benchmark": [*BENCHMARKS, *tables.available()], "agent": list(BUILT_IN)}
    offers |= {"reasoning_effort": list(get_args(Effort))}
    offers |= {"sandbox": ["auto", "bubblewrap", "docker", "local"]}
    offers |= {"grader": list(GRADER_NAMES)}
    draft = misses_draft(site.library.folder(failed_in)) if failed_in else site.jobs.draft()
    shown = {name: value for name, value in draft.items() if name != "price"}
    with suppress(InputError):
        shown = as_form(draft)
    kept = {"draft": as_form(shown), "recipes": builder.list_recipes(), "models": models, "suffixes": SUFFIXES}
    return rendered(request, "builder.html", steps=STEPS, fields=list(FIELDS.values()), offers=offers, **kept)


@router.get("/jobs")
async def queue_page(site: CurrentSite, request: Request, page: Page = 1) -> Response:
    def look() -> Polled:
        at = Paging.of(page, ROWS, site.jobs.count_past())
        found = jobs.list_jobs(site, at.start, ROWS).jobs
        return {"jobs": found, "slots": site.slots, "at": at}, any(j.state.active for j in found)

    return await live_page(request, "queue.html", look)


@router.get("/jobs/{job}")
async def job_page(site: CurrentSite, request: Request, job: Number) -> Response:
    def look() -> Polled:
        found = queueing.shown(queueing.find(site, job))
        now = board(Path(found.folder)) if found.run or found.experiment else None
        result = f"/experiments/{found.experiment}" if found.experiment else f"/runs/{found.run}"
        return {"job": found, "board": now, "result": result}, found.state.active

    return await live_page(request, "job.html", look)


@router.get("/compare")
def compare_page(
    site: CurrentSite, request: Request, asked: Annotated[comparing.CompareQuery, Query()]
) -> HTMLResponse:
    found, why = None, None
    given = [side for side in asked.side if side]
    # One alone is compared only if it is an experiment.
    if given[1:] or (given and is_experiment(site.library.either(given[0].split(",")[0]))):
        try:
            found = comparing.compared(site.library, asked)
        except (InputError, KeyMismatchError, ConflictError) as error:
            why = refusal(error)
    named = site.library.entries(run for side in given for run in side.split(","))
    choices = list((named | {run.id: run for run in site.library.page(0, CHOICES).runs}).values())
    shown = _of(site, found)
    shown["entries"] |= named
    return rendered(request, "compare.html", asked=asked, why=why, choices=choices, **shown)


@router.get("/leaderboard")
def leagues_page(site: CurrentSite, request: Request) -> HTMLResponse:
    leagues, left_out = leaderboards.leagues(site.library)
    entries = site.library.entries(one.run for one in left_out[:LEFT_OUT])
    return rendered(request, "leagues.html", leagues=leagues, left_out=left_out, entries=entries)


@router.get("/leaderboard/{run}")
def leaderboard_page(site: CurrentSite, request: Request, run: str) -> HTMLResponse:
    found = leaderboards.leaderboard(site.library, run)
    shown = _of(site, found.comparison)
    shown["entries"] |= site.library.entries(
        [found.league.sides[0][0], *(one.run for one in found.left_out[:LEFT_OUT])]
    )
    sides = found.comparison.sides if found.comparison else ()
    apart = site.library.apart([seen.id_of(Path(side.runs[0])) for side in sides])
    shown["apart"] = {side.letter: its for side, its in zip(sides, apart, strict=True)}
    return rendered(request, "leaderboard.html", league=found.league, left_out=found.left_out, **shown)


@router.get("/providers")
def providers_page(site: CurrentSite, request: Request, saved: Search = "") -> HTMLResponse:
    rows, kept = providers.list_providers(), prices.list_kept_prices()
    orders = {row.name: providers.protocols_of(row, site.jobs.protocol_order(row.name)) for row in rows}
    return rendered(request, "providers.html", rows=rows, orders=orders, prices=kept, saved=saved)


def _of(site: Site, found: Comparison | None) -> dict[str, Any]:
    """Gather the template's values for a comparison."""
    if found is None:
        return {"found": None, "entries": {}}
    entries = site.library.entries(seen.id_of(Path(side.runs[0])) for side in found.sides)
    return {"found": found, "view": comparison_view(found).reworded(for_page), "entries": entries}
