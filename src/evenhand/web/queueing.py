"""Put launches, resumes and regrades in the queue, and report each job's status."""

from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import WrapValidator, create_model

from evenhand.ledger.shares import require_cap_above_used
from evenhand.options.recipe import Recipe, taken_by
from evenhand.options.values import Cap
from evenhand.records.errors import EvenhandError, about
from evenhand.results.run import Run
from evenhand.runner.opening import new_folder
from evenhand.store import seen
from evenhand.store.experiments import experiment_of, is_experiment
from evenhand.store.jobs import Job, NewJob, State
from evenhand.web.body import RequestBody
from evenhand.web.errors import ConflictError, NotFoundError
from evenhand.web.launch import Launch, job_specs
from evenhand.web.library import arms_of, ended_early, require_ended, runs_in, why_incomplete
from evenhand.web.result_files import is_live, live_of, result_of
from evenhand.web.review import validated
from evenhand.web.site import Site
from evenhand.web.wording import for_page
from evenhand.web.worker import REGRADE_OF, has_begun


def _optional(name: str) -> Any:
    """The type of an option of the recipe, with its checks and its help, as a field that may be left out."""
    field = Recipe.model_fields[name]
    # The `none` of --cluster has to reach the resume, for which None means that nothing changes.
    kept = WrapValidator(lambda given, check: given if (value := check(given)) is None else value)
    return Annotated[field.annotation, *field.metadata, kept] | None, None


class _Regrade(RequestBody):
    regrade: bool | None = None
    """Take a change to grading: grade the stored answers again."""


if TYPE_CHECKING:

    class Resume(_Regrade):
        max_usd: Decimal | None = None

else:
    Resume = create_model("Resume", __base__=_Regrade, **{name: _optional(name) for name in taken_by("resume")})


class Regrade(RequestBody):
    max_usd: Cap | None = None
    """For the judges' calls. By default, the run's own cap."""


class JobStatus(Job):
    """A job, with what its folder says of it now."""

    run: str | None
    """The id of its run, once that has begun. For an experiment, `experiment` is set in its place."""
    experiment: str | None
    resumable: bool = False
    gone: bool = False
    """It had a folder, which has been moved or deleted."""


def shown(job: Job) -> JobStatus:
    """Report a job. One that has ended takes the state of its folder, which a terminal may have resumed."""
    folder = Path(job.folder)
    made, whole = seen.id_of(folder) if runs_in(folder) else None, is_experiment(folder)
    found = JobStatus(**dict(job), run=None if whole else made, experiment=made if whole else None)
    now: dict[str, object] = {"detail": for_page(job.detail), "resumable": not job.state.active}
    if not job.state.active and (lost := why_incomplete(folder)):
        now = {"gone": not made, "detail": lost}
    elif not job.state.active and made:
        with suppress(EvenhandError):
            now |= _state_of_runs(job, list(arms_of(folder).values()))
    elif job.cancelling and made:
        lives = map(live_of, arms_of(folder).values())
        now["detail"] = for_page(next((live.waiting for live in lives if live and live.waiting), ""))
    elif not (job.state.active or has_begun(folder)) and _had_begun(job):
        now = {"gone": True, "detail": f"Its folder, {folder}, has been moved or deleted."}
    if made and REGRADE_OF in job.options:
        now["resumable"] = False
    return found.model_copy(update=now)


def _had_begun(job: Job) -> bool:
    return job.state in (State.DONE, State.PARTIAL) or not job.options or job.detail.endswith("is kept.")


def _state_of_runs(job: Job, runs: list[Path]) -> dict[str, object]:
    if any(map(is_live, runs)):
        return {"detail": "It is being resumed outside this server.", "resumable": False}
    results = list(map(result_of, runs))
    if all(result.finished for result in results):
        return {"state": State.DONE, "detail": "", "resumable": False}
    # A resume would spend all that an early stop saved, so only the experiment's page offers it.
    if job.state is State.DONE and any(result.stopped_early for result in results):
        return {"resumable": False}
    if job.state is State.PARTIAL and ended_early(results):
        return {"state": State.DONE, "detail": "", "resumable": False}
    if job.state is State.CANCELLED and not job.started:
        scored = sum(count for one in results for outcome, count in one.outcomes.items() if outcome.scored)
        kept = f"{scored:,} of its {sum(one.planned for one in results):,} units are scored"
        return {"state": State.PARTIAL, "detail": f"Its resume was cancelled. The run is as it was: {kept}."}
    return {}


def find(site: Site, number: int) -> Job:
    if job := site.jobs.get(number):
        return job
    raise NotFoundError(f"There is no job {number}.")


def launch(site: Site, asked: Launch) -> list[Job]:
    """Validate a launch and queue its jobs, all or none."""
    every = validated(job_specs(asked))
    folders = [site.library.runs / new_folder(Path(spec.options["benchmark"]).stem).name for spec in every]
    new = [NewJob(spec.name, folder, spec.options) for spec, folder in zip(every, folders, strict=True)]
    return site.jobs.add(new, asked.priority)


def regrade(site: Site, folder: Path, asked: Regrade) -> Job:
    """Queue the grading of a run's or an experiment's stored answers, into a new folder."""
    require_ended(folder)
    if lost := why_incomplete(folder):
        raise ConflictError(lost)
    name = result_of(next(iter(arms_of(folder).values()))).benchmark
    options = {REGRADE_OF: str(folder), **asked.model_dump(mode="json", exclude_none=True)}
    new = NewJob(f"{name:.180} · regrade", site.library.runs / new_folder(f"{name}-regrade").name, options)
    return site.jobs.add([new], 0)[0]


def resume(site: Site, folder: Path, asked: Resume) -> Job:
    """Queue a resume. An arm is resumed with its whole experiment, and a job that never began starts afresh."""
    folder, name = experiment_of(folder) or folder, folder.name
    if lost := why_incomplete(folder):
        raise ConflictError(lost)
    if has_begun(folder):
        if any(is_live(run) for run in arms_of(folder).values()):
            raise ConflictError("It is running.")
        runs = [Run(run, result_of(run)) for run in arms_of(folder).values()]
        if all(run.result.finished for run in runs):
            raise ConflictError("It is complete, so there is nothing to resume.")
        if (origin := runs[0].result.origin) != "run":
            raise ConflictError(f"Only a run can be resumed, and this is the result of `evenhand {origin}`.")
        with about("max_usd"):
            require_cap_above_used(asked.max_usd, [run.result for run in runs])
        name = f"{runs[0].result.benchmark} · {', '.join(run.result.model or run.result.agent for run in runs)}"
    elif not (earlier := site.jobs.of(folder)) or _had_begun(earlier):
        raise ConflictError("Its folder is gone.")
    if job := site.jobs.again(name[:200], folder, asked.model_dump(mode="json", exclude_none=True)):
        return job
    raise ConflictError("It is in the queue already.")
