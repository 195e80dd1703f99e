"""Runs, experiments and their units."""

import shutil
import tempfile
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Request
from starlette.background import BackgroundTask
from starlette.responses import FileResponse, Response, StreamingResponse

from evenhand.exchange import exporting
from evenhand.records.base import Record
from evenhand.records.comparison import Comparison
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.result import Result
from evenhand.results.changes import ChangedFiles
from evenhand.runner.experiments import show_experiment
from evenhand.store import seen
from evenhand.web import events, evidence, queueing
from evenhand.web.api.paging import Limit, Number, Search, Start, TryNumber
from evenhand.web.board import Board, board
from evenhand.web.errors import NotFoundError
from evenhand.web.library import RunList, RunSummary, arms_of, require_ended, why_incomplete
from evenhand.web.result_files import Units, current_result, units_of
from evenhand.web.site import CurrentSite

router = APIRouter(tags=["runs"])
Format = Literal["csv", "junit", "atif", "html", "markdown"]
FILE: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}
_EVENTS: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


class RunDetail(RunSummary):
    result: Result
    """As in result.json. While it runs, the units at work count as `not_run`, and `running` says how many they are."""


class ExperimentDetail(Record):
    id: str
    arms: dict[str, RunSummary]
    comparison: Comparison | None
    """None while it runs, and while an arm has no scored unit."""
    refusal: str | None


@router.get("/runs")
def list_runs(site: CurrentSite, offset: Start = 0, limit: Limit = 50, search: Search = "") -> RunList:
    """The newest first. Each arm of an experiment is a run."""
    return site.library.page(offset, limit, search)


@router.get("/runs/{run}")
def get_run(site: CurrentSite, run: str) -> RunDetail:
    return RunDetail(**dict(site.library.entry(run)), result=current_result(site.library.folder(run)))


@router.get("/experiments/{experiment}")
def get_experiment(site: CurrentSite, experiment: str) -> ExperimentDetail:
    folder = site.library.experiment(experiment)
    arms = {name: site.library.entry(seen.id_of(run)) for name, run in arms_of(folder).items()}
    if lost := why_incomplete(folder):
        return ExperimentDetail(id=experiment, arms=arms, comparison=None, refusal=lost)
    if any(arm.status == "running" for arm in arms.values()):
        return ExperimentDetail(id=experiment, arms=arms, comparison=None, refusal=None)
    done = show_experiment(folder)
    return ExperimentDetail(id=experiment, arms=arms, comparison=done.comparison, refusal=done.refusal)


@router.get("/runs/{run}/board")
def get_board(site: CurrentSite, run: str) -> Board:
    """Here, and for events, resume, regrade and export, `run` may be an experiment's id."""
    return board(site.library.either(run))


@router.get("/runs/{run}/events", response_class=Response, responses=_EVENTS)
async def watch_board(site: CurrentSite, request: Request, run: str) -> StreamingResponse:
    """The board, each time it changes. The last event is named `end`."""

    def look() -> tuple[dict[str, Any], bool]:
        now = get_board(site, run)
        return now.model_dump(mode="json"), now.status == "running"

    return await events.stream(request, look)


@router.post("/runs/{run}/resume", status_code=202)
def resume_run(site: CurrentSite, run: str, asked: queueing.Resume | None = None) -> queueing.JobStatus:
    return queueing.shown(queueing.resume(site, site.library.either(run), asked or queueing.Resume()))


@router.post("/runs/{run}/regrade", status_code=202)
def regrade_run(site: CurrentSite, run: str, asked: queueing.Regrade | None = None) -> queueing.JobStatus:
    """Grade the stored answers again, by the benchmark and grader as they are now, into a new run."""
    return queueing.shown(queueing.regrade(site, site.library.either(run), asked or queueing.Regrade()))


@router.get("/runs/{run}/export/{format}", response_class=Response, responses=FILE)
def export_run(site: CurrentSite, run: str, format: Format) -> FileResponse:
    require_ended(folder := site.library.either(run))
    scratch = tempfile.mkdtemp(prefix="evenhand-export-")
    name = "trajectories.jsonl" if format == "atif" else exporting.FILES[format]
    try:
        path = exporting.export(folder, format, Path(scratch, name))
    except BaseException:
        shutil.rmtree(scratch)
        raise
    cleanup = BackgroundTask(shutil.rmtree, scratch)
    return FileResponse(path, media_type="application/octet-stream", filename=f"{run}-{name}", background=cleanup)


@router.get("/runs/{run}/units")
def list_units(
    site: CurrentSite,
    run: str,
    start: Start = 0,
    limit: Limit = 100,
    outcome: Outcome | None = None,
    cause: Cause | None = None,
    search: Search = "",
    problem: str | None = None,
) -> Units:
    """`search` is any part of a unit's id, and `problem` the whole of a problem's."""
    return units_of(site.library.folder(run), start, limit, outcome, cause, search, problem)


@router.get("/runs/{run}/unit")
def get_unit(site: CurrentSite, run: str, id: str) -> evidence.UnitEvidence:
    """A unit's id may hold any character, so it goes in the query."""
    return evidence.unit_evidence(site.library.folder(run), id)


@router.get("/runs/{run}/unit/calls/{number}")
def get_call(site: CurrentSite, run: str, id: str, number: Number) -> evidence.RawCall:
    return evidence.raw_call(site.library.folder(run), id, number)


@router.get("/runs/{run}/unit/trajectory")
def get_trajectory(site: CurrentSite, run: str, id: str, try_number: TryNumber = None) -> dict[str, Any]:
    """The agent's conversation, in ATIF."""
    if found := evidence.trajectory(site.library.folder(run), id, try_number):
        return found
    raise NotFoundError("The agent made no call in that try.")


@router.get("/runs/{run}/unit/changes")
def get_changes(site: CurrentSite, run: str, id: str, try_number: TryNumber = None) -> ChangedFiles:
    """The diff of the agent's files."""
    tried = evidence.chosen_try(get_unit(site, run, id), try_number)
    if found := evidence.changed_files(site.library.folder(run), tried):
        return found
    raise NotFoundError("The agent left no files in that try.")
