"""Printing a run, an experiment, a comparison or a forecast, and choosing the exit status. `report/` has the words."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

import orjson
import typer

from evenhand.cli.blocks import print_block, print_notes, print_rows, row, say
from evenhand.cli.terminal import printable
from evenhand.forecasts.records import Forecast
from evenhand.forecasts.summary import forecast_notes, forecast_rows
from evenhand.records.comparison import Comparison
from evenhand.records.errors import KeyMismatchError
from evenhand.records.outcome import Cause
from evenhand.records.result import Result
from evenhand.records.words import SCRIPTED
from evenhand.report.comparison import comparison_view
from evenhand.report.experiment import experiment_notes, experiment_rows
from evenhand.report.run import next_steps, run_view
from evenhand.results.run import Run

if TYPE_CHECKING:
    from evenhand.runner.experiments import ExperimentRun

PARTIAL, GATE_FAILED = 3, 5


def report(run: Run, *, as_json: bool = False, told: Collection[str] = ()) -> int:
    """Print a run's result, without the notes that were `told` already. Return the exit status."""
    if as_json:
        print(run.result.model_dump_json(indent=2))
        return run_status(run.result)
    view = run_view(run.result, brief=True)
    typer.secho(printable(f"\n{view.title}"), bold=True)
    causes = [("", f"{count}, such as {example}" if example else count) for count, example in view.causes.values()]
    print_rows([*view.score_rows(), *causes, *view.closing_rows(), ("Folder", str(run.folder))])
    for block in view.tables:
        print_block(block)
    print_notes([view.scripted, *view.notes, *next_steps(run.result, run.folder)], told)
    return run_status(run.result)


def report_experiment(done: "ExperimentRun", *, as_json: bool = False, told: Collection[str] = ()) -> int:
    """Print an experiment's arms and their comparison. Return the exit status."""
    arms = {name: run.result for name, run in done.arms.items()}
    if as_json:
        whole = {
            "format": 1,
            "status": "complete" if done.complete else "partial",
            "folder": str(done.folder),
            "comparison": done.comparison and done.comparison.model_dump(mode="json"),
            "refusal": done.refusal,
            "arms": {name: result.model_dump(mode="json") for name, result in arms.items()},
        }
        print(orjson.dumps(whole, option=orjson.OPT_INDENT_2).decode())
        return _experiment_status(done)
    results = list(arms.values())
    typer.secho(printable(f"\nExperiment on {results[0].benchmark}"), bold=True)
    print_rows([*experiment_rows(arms), ("Folder", str(done.folder))])
    notes = experiment_notes(arms, told, compared=done.comparison is not None)
    if done.comparison:
        print_notes(notes, told)
        print_comparison(done.comparison)
    else:
        # A part is told below how to get its comparison.
        why = "" if results[0].only_a_part else done.why_not_compared
        print_notes([SCRIPTED if any(result.scripted for result in results) else "", *notes, why], told)
    # An arm that was dropped does not know of the cap or the fault that stopped the others.
    unfinished = sorted((one for one in results if not one.finished), key=lambda one: one.stopped_early)
    print_notes([step for result in unfinished or results for step in next_steps(result, done.folder)][:1])
    return _experiment_status(done)


def print_comparison(comparison: Comparison) -> None:
    view = comparison_view(comparison, brief=True)
    print()
    for caution in view.cautions:
        say(caution, bold=True, fg="yellow")
    say(view.verdict, bold=True)
    if view.stopping:
        say(view.stopping)
    if view.why:
        say(view.why)
    if gate := view.gate:
        say(gate.summary, bold=True, fg={"passed": "green", "undecided": "yellow"}.get(gate.status, "red"))
    for block in view.blocks:
        print_block(block)
    if notes := [note for note in (view.scripted, *view.notes) if note]:
        print()
    for note in notes:
        say(note)


def forecast_lines(forecast: Forecast, *, brief: bool = False) -> Iterator[str]:
    """Lay a forecast out. `brief` leaves out the notes, which a run that follows will give anyway."""
    yield typer.style(printable(f"Forecast for {forecast.benchmark}"), bold=True)
    yield from (row(*one) for one in forecast_rows(forecast))
    yield ""
    yield from () if brief else map(printable, forecast_notes(forecast))


def announce(forecast: Forecast) -> None:
    """Print an experiment's forecast to standard error, before it starts."""
    typer.echo("\n".join(forecast_lines(forecast, brief=True)), err=True)


def run_status(result: Result) -> int:
    if result.stop_cause is Cause.MODEL_CHANGED:
        return KeyMismatchError.exit_status
    return GATE_FAILED if result.gate_failed else 0 if result.finished or result.gate == "passed" else PARTIAL


def comparison_status(comparison: Comparison) -> int:
    """Return a comparison's exit status. If there is a gate, it alone decides."""
    if comparison.gate:
        return {"passed": 0, "undecided": PARTIAL}.get(comparison.gate.status, GATE_FAILED)
    return PARTIAL if comparison.depends_on_unscored else 0


def _experiment_status(done: "ExperimentRun") -> int:
    results = [run.result for run in done.arms.values()]
    if done.refusal or KeyMismatchError.exit_status in map(run_status, results):
        return KeyMismatchError.exit_status
    gates = {result.gate for result in results}
    dropped = comparison_status(done.comparison) if done.comparison and done.comparison.gate else None
    if "failed" in gates or dropped == GATE_FAILED:
        return GATE_FAILED
    if "undecided" in gates:
        return PARTIAL
    if dropped is not None:
        return dropped
    return 0 if done.settled or all(result.finished for result in results) else PARTIAL
