"""Making a run's folder of results that were made elsewhere."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import datetime
from importlib.metadata import version
from os import PathLike
from pathlib import Path

from evenhand.exchange import harbor, table
from evenhand.exchange.imported import MAX_ATTEMPTS, AgentAndModel, ImportedResults
from evenhand.exchange.logs.common import Asked
from evenhand.exchange.logs.finding import find_log
from evenhand.inputs.other_tools import with_advice
from evenhand.options.recipe import Recipe
from evenhand.records.errors import InputError
from evenhand.results import corrections
from evenhand.results.run import Run, publish
from evenhand.store import folder as folders
from evenhand.store.manifest import RunManifest


def import_results(
    path: str | PathLike[str],
    out: str | PathLike[str],
    *,
    columns: str | Mapping[str, str] | None = None,
    sheet: str | None = None,
    agent: str | None = None,
    model: str | None = None,
    k: int | None = None,
    scorer: str | None = None,
    min_score: float | None = None,
    task: str | None = None,
    better: str | None = None,
) -> Run:
    """Score a table of trials, a Harbor job or another tool's log, and keep it as a run in `out`.

    `agent` and `model` choose among several in the source, or name what it leaves unnamed. `k` is the number of
    attempts that were planned, if that is more than the source shows. For Inspect and lm-eval, `scorer` names the score
    that decides and `min_score` the least that passes. `task` chooses among lm-eval's tasks. `better` is "higher" or
    "lower", for an Inspect score.
    """
    source, folder = Path(path).expanduser(), Path(out).expanduser()
    if k is not None and not 1 <= k <= MAX_ATTEMPTS:
        raise InputError(f"-k must be from 1 to {MAX_ATTEMPTS:,}.")
    if min_score is not None and not math.isfinite(min_score):
        raise InputError("--min-score must be a number.")
    if better not in (None, "higher", "lower"):
        raise InputError("--better must be higher or lower.")
    if (folder / folders.DATABASE).exists():
        raise InputError(f"{folder} holds a run already. Give another --out.")
    folders.require_unused(folder)
    asked = Asked(AgentAndModel(agent or None, model or None), k, scorer or None, min_score, task or None, better)
    results = _read(source, asked, table.column_roles(columns), sheet)
    with ExitStack() as unless_whole:
        with folders.writing(folder) as evidence:
            if evidence.manifest():
                raise InputError(f"Another process has just made a run in {folder}.")
            unless_whole.callback(folders.discard, folder)
            # The plan goes last, so that an import that is killed cannot pass for a partial run.
            evidence.put_tries(results.units())
            corrections.append(folder, results.corrections)
            evidence.plan(_manifest(source, results), results.problems)
        unless_whole.pop_all()
    return Run(folder, publish(folder))


def _manifest(source: Path, results: ImportedResults) -> RunManifest:
    return RunManifest(
        format=2,
        recipe=Recipe(benchmark=str(source), k=results.k, by=results.by, failed_in=results.failed_in),
        key=results.key(),
        benchmark=results.name,
        scripted=results.scripted,
        notes=tuple(results.notes),
        origin="import",
        version=version("evenhand"),
        started=results.started or datetime.now().astimezone().isoformat(timespec="seconds"),
        seconds=results.seconds,
    )


def _read(source: Path, asked: Asked, columns: Mapping[str, str], sheet: str | None) -> ImportedResults:
    if (
        source.name in harbor.FILES
        and source.is_file()
        and all(source.with_name(n).exists() for n in harbor.FILES[::2])
    ):
        source = source.parent
    if source.is_dir() and ((source / folders.DATABASE).exists() or (source / folders.LAYOUT).exists()):
        raise InputError(f"{source} is Evenhand's own, and needs no import: show, export and compare read it as it is.")
    # A job's trials may hold the log of a tool that their verifier used.
    if not harbor.looks_like_a_job(source) and (found := find_log(source)):
        if sheet is not None:
            raise InputError(f"--sheet is for an xlsx workbook, which {found[0]} is not.")
        log, read = found
        results = read(log, asked._replace(reward=columns.get(table.REWARD)))
        if columns:
            results.notes = [*results.notes, f"{log.name} was read as its tool's log, and not as a table of --columns."]
        return results
    with with_advice(source):
        what = "a table or a Harbor job, where --columns reward=NAME chooses"
        asked.refuse(what, "scorer", "min_score", "task", "better")
        if not source.is_dir():
            return table.read(source, asked.side, columns, sheet, asked.k)
        if sheet is not None or columns.keys() - {table.REWARD}:
            raise InputError("A Harbor job has no sheets or columns. --columns reward=NAME chooses among its rewards.")
        return harbor.read(source, asked.side, columns.get(table.REWARD), asked.k)
