"""Writing a run in another format."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path

import orjson

from evenhand.comparison.compare import compare
from evenhand.exchange import csv_file, junit, predictions
from evenhand.records.comparison import Comparison
from evenhand.records.errors import InputError, KeyMismatchError, StoreError, suggest
from evenhand.records.unit import UnitResult
from evenhand.report import markdown, page
from evenhand.report.overview import overview
from evenhand.results import derive
from evenhand.results.run import manifest_of, show
from evenhand.runner.experiments import show_experiment
from evenhand.store import experiments
from evenhand.store import folder as folders
from evenhand.store.corrections import CORRECTIONS
from evenhand.trajectory.atif import FOLDER, trajectory_path

FILES = {
    "csv": "units.csv",
    "junit": "junit.xml",
    "atif": "atif",
    "html": "report.html",
    "markdown": "summary.md",
    "steps": "steps.csv",
    "swe-bench": "predictions.jsonl",
}
"""Each format, and its name in the run's folder."""
_BY_SUFFIX = {"xml": "junit", "jsonl": "atif", "htm": "html", "md": "markdown", "predictions": "swe-bench"}
_EVIDENCE = (
    *(folders.DATABASE, folders.RESULT, folders.UNITS, folders.RECIPE, folders.LAYOUT, folders.LOCK),
    *(FOLDER, experiments.COMPARISON, CORRECTIONS),
)


def export(
    folder: str | PathLike[str],
    format: str | None = None,
    out: str | PathLike[str] | None = None,
    *,
    by: str | Sequence[str] = (),
) -> Path:
    """Write a run as csv, junit, atif, html, markdown, steps or swe-bench, by default in its folder. Returns where.

    An experiment gives its comparison as html or markdown, and all its arms' units as csv or steps.
    Without a format, the suffix of `out` tells. ATIF is a folder with a file for each unit, unless `out` is a .jsonl
    (a line for each) or a .json (a list).
    `by` names columns to give the scores by. The CSV then holds those scores in place of the units.
    """
    run, kind = Path(folder).expanduser(), format_of(format, out)
    _require_exportable(run, kind, by)
    name = "scores.csv" if by and kind == "csv" else FILES[kind]
    path = run / name if out is None else Path(out).expanduser()
    lines = kind != "atif" or path.suffix.lower() in (".json", ".jsonl") or (path.exists() and not path.is_dir())
    if lines and (path.is_dir() or str(out).endswith("/")):
        path /= name
    parent = path.resolve().parent
    if path.resolve().name in _EVIDENCE and ((parent / folders.DATABASE).exists() or experiments.is_experiment(parent)):
        raise InputError(f"{path} is part of a run's evidence. Give another --out.")
    try:
        if lines:
            pieces = export_text(run, kind, by=by)
            listed = kind in ("atif", "swe-bench") and path.suffix.lower() == ".json"
            _write(path, _as_list(pieces) if listed else pieces)
        else:
            for unit, text in _trajectories(run, orjson.OPT_INDENT_2):
                _write(path / trajectory_path(run, unit, 0).name.replace("-try1.json", ".json"), iter([text]))
    except StoreError as error:
        raise InputError(str(error)) from error
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    return path


def export_text(folder: str | PathLike[str], format: str, *, by: str | Sequence[str] = ()) -> Iterator[str]:
    """Yield an export piece by piece, without writing a file. ATIF has a line for each unit."""
    run, kind = Path(folder).expanduser(), format_of(format)
    _require_exportable(run, kind, by)
    if experiments.is_experiment(run):
        return _experiment(run, kind, by)
    if kind == "swe-bench":
        return predictions.write(run)
    return (text for _, text in _trajectories(run, 0)) if kind == "atif" else _run(run, kind, by)


def comparison_text(found: Comparison, format: str) -> Iterator[str]:
    """Yield a comparison as html or markdown."""
    if (kind := _BY_SUFFIX.get(format.lower(), format.lower())) not in ("html", "markdown"):
        raise InputError(f"A comparison has no format '{format}'. Give --format html|markdown, or --json.")
    return page.write_comparison(found) if kind == "html" else markdown.write_comparison(found)


def _experiment(folder: Path, kind: str, by: str | Sequence[str]) -> Iterator[str]:
    if kind in ("csv", "steps"):
        arms, extras = experiments.read_layout(folder).arms, csv_file.Extras()
        # All arms are written under one header.
        for unit in (unit for arm in arms[1:] if kind == "csv" and not by for unit in show(folder / arm).units()):
            extras.add(unit)
        for number, arm in enumerate(arms):
            yield from islice(_run(folder / arm, kind, by, arm, extras), 1 if number else 0, None)
        return
    done = show_experiment(folder)
    if done.refusal:
        raise KeyMismatchError(done.refusal)
    if done.comparison is None:
        raise InputError(f"{folder}: {done.why_not_compared}")
    yield from comparison_text(compare(folder, by=by) if by else done.comparison, kind)


def _run(
    run: Path, kind: str, by: str | Sequence[str], arm: str | None = None, extras: csv_file.Extras | None = None
) -> Iterator[str]:
    folders.require_sound(run)
    # One view of the evidence, so that totals agree with rows while a run is in progress.
    with folders.reading(run) as evidence:
        manifest = manifest_of(evidence, run, by)
        if kind in ("html", "markdown"):
            yield from (page if kind == "html" else markdown).write(overview(evidence, manifest))
        else:
            units = (unit for unit, _ in derive.units(evidence, manifest.recipe.k, manifest.key))
            if manifest.origin == "regrade" and kind == "csv":
                units = (derive.with_source_usage(evidence, unit) for unit in units)
            extras = extras or csv_file.Extras()
            result = derive.result(evidence, manifest, extras.add)
            if kind == "steps" and not arm and not result.plans and not manifest.recipe.follows_plan:
                raise InputError(f"{run} has no steps: its units followed no plan. --plan-source gives them one.")
            if kind == "csv":
                yield from (
                    csv_file.write_scores(result, arm) if by else csv_file.write_units(result, units, extras, arm)
                )
            else:
                yield from csv_file.write_steps(result, units, arm) if kind == "steps" else junit.write(result, units)


def format_of(format: str | None, out: str | PathLike[str] | None = None) -> str:
    name = (format or Path(out or "").suffix[1:]).strip().lower()
    if (kind := _BY_SUFFIX.get(name, name)) not in FILES:
        wrong = f"There is no format '{format}'.{suggest(name, FILES)} " if format else ""
        raise InputError(f"{wrong}Give --format {'|'.join(FILES)}.")
    return kind


def _require_exportable(path: Path, kind: str, by: str | Sequence[str]) -> None:
    if by and kind in ("atif", "steps"):
        raise InputError(f"--by is for a format that holds scores, which {kind} does not. Leave it out.")
    if kind in ("junit", "atif", "swe-bench") and experiments.is_experiment(path):
        arms = "".join(f"\n  {shlex.quote(str(path / arm))}" for arm in experiments.read_layout(path).arms)
        raise InputError(f"{path} is an experiment, and {kind} takes one run. Its arms are:{arms}")


def _write(path: Path, pieces: Iterator[str]) -> None:
    first = next(pieces)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A pipe or a device, such as /dev/stdout, is written to and never replaced.
    direct = path.is_symlink() or (path.exists() and not path.is_file())
    with path.open("wb") if direct else folders.replacing(path) as file:
        file.write(first.encode())
        file.writelines(piece.encode() for piece in pieces)


def _trajectories(folder: Path, layout: int) -> Iterator[tuple[str, str]]:
    run, found = show(folder), False
    if run.result.origin == "import":
        raise InputError(f"{folder} was imported, so it holds no calls to make trajectories of.")
    for unit in run.units():
        if trajectory := run.trajectory(unit.id):
            found = True
            trajectory["extra"] = (trajectory.get("extra") or {}) | _verdict(unit, scripted=run.result.scripted)
            yield unit.id, orjson.dumps(trajectory, option=layout | orjson.OPT_APPEND_NEWLINE).decode()
    if not found:
        raise InputError(f"{folder} has no trajectories: its agent made no call to a model in this run.")


def _as_list(lines: Iterator[str]) -> Iterator[str]:
    yield from (f"{',' if number else '['}{line}" for number, line in enumerate(lines))
    yield "]\n"


def _verdict(unit: UnitResult, *, scripted: bool) -> dict[str, object]:
    verdict = unit.model_dump(mode="json", include={"problem", "attempt", "outcome", "cause"}) | {"scripted": scripted}
    return verdict | ({"correction": unit.correction.reason} if unit.correction else {})
