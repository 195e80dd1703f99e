"""`evenhand show`: a run's summary, or all the evidence of one unit."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli import options
from evenhand.cli.terminal import printable
from evenhand.records.errors import DamageError, InputError

if TYPE_CHECKING:
    from evenhand.records.call import Call
    from evenhand.records.unit import UnitResult
    from evenhand.results.run import Run


def show(
    folder: options.Folder,
    units: Annotated[bool, typer.Option("--units", help="List every unit with its outcome.")] = False,
    unit: Annotated[options.Text, options.option("ID", "One unit's or problem's answers, checks and calls.")] = None,
    json: options.Json = False,
) -> None:
    """Print a run's or an experiment's result, also while it runs."""
    from evenhand.cli.summary import report
    from evenhand.results import run as runs
    from evenhand.store.experiments import is_experiment
    from evenhand.store.folder import RESULT, witnesses_in

    if unit is None and not units and is_experiment(Path(folder)):
        from evenhand.cli.summary import report_experiment
        from evenhand.runner.experiments import show_experiment

        raise typer.Exit(report_experiment(show_experiment(folder), as_json=json))
    try:
        run = runs.show(folder)
    except DamageError:
        if unit is None and not (units or json) and (last := witnesses_in(Path(folder)).result):
            print(f"This is what {RESULT} last said. The evidence behind it is damaged.")
            report(runs.Run(Path(folder), last))
        raise
    if unit is None and not units:
        raise typer.Exit(report(run, as_json=json))
    found = False
    for one in run.units():
        if unit not in (None, one.id, one.problem):
            continue
        found = True
        if json:
            print(one.model_dump_json())
            continue
        line = "\t".join(" ".join(part.split()) for part in (one.id, one.outcome, one.cause or "-", one.detail))
        print(printable(line.rstrip()))
        if unit is not None:
            _evidence(run, one.id)
            _scores(one)
    if not found:
        raise InputError(f"{folder} has no unit '{unit}'. --units lists them.")


def _evidence(run: "Run", unit: str) -> None:
    """Print each of a unit's tries, with its calls, answer and checks."""
    from evenhand.records.dialogue import readable, transcript_of
    from evenhand.report.run import ballots, check_name
    from evenhand.runner.trajectories import trajectory_path
    from evenhand.steps.tables import step_evidence

    calls = list(run.calls(unit))
    for tried in run.tries(unit):
        name = f"Try {tried.number + 1}" + (f", on {tried.worker}" if tried.worker else "")
        _block(f"{name}: {tried.outcome} {tried.cause or ''}", tried.detail if tried.cause else "")
        carried = set(tried.carried or ())
        if earlier := sum(call.sent.started in carried and call.sent.try_number < tried.number for call in calls):
            _block("Replies from earlier tries", str(earlier))
        for call in calls:
            if call.sent.try_number == tried.number:
                _call(call)
        if tried.measures:
            known = ((name, value) for name, value in tried.measures if value is not None)
            _block("Measures", "\n".join(f"{name.replace('_', ' ')}: {value}" for name, value in known))
        if (path := trajectory_path(run.folder, unit, tried.number)).exists():
            _block("Trajectory", str(path))
        if tried.log:
            _block("The agent's output", tried.log)
        for heading, text in step_evidence(tried, run.folder):
            _block(heading, text)
        if tried.snapshot:
            answer = tried.snapshot.answer
            if answer or not tried.snapshot.archives:
                _block("Conversation" if transcript_of(answer) else "Answer", readable(answer))
            for name in tried.snapshot.archives[-1:] if tried.steps else tried.snapshot.archives:
                _block("Snapshot", str(run.folder / "snapshots" / name))
        for check in tried.checks:
            credit = f", with a credit of {check.credit:.12g}" if check.credit else ""
            _block(f"Check {check_name(check)}: {check.status}{credit}", "\n".join([check.detail, *ballots(check)]))


def _scores(unit: "UnitResult") -> None:
    """Print a unit's step scores and reviews."""
    from evenhand.cli.blocks import print_block, print_rows
    from evenhand.reviews.section import unit_review_rows
    from evenhand.steps.tables import unit_table

    if unit.steps:
        print_block(unit_table(unit))
    if rows := list(unit_review_rows(unit)):
        print()
        print_rows(rows)


def _call(call: "Call") -> None:
    from evenhand.records.call import Source
    from evenhand.records.words import usd

    sent, end = call.sent, call.settled
    cost = end.source if end.source in (Source.UNPRICED, Source.UNBILLED) else f"{usd(end.cost_usd)} {end.source}"
    _block(f"Call by {sent.role} to {sent.model} {sent.path}", sent.request.decode(errors="replace"))
    heading = f"Refused by the relay ({end.refused})" if end.refused else f"Reply: HTTP {end.status or '-'}, {cost}"
    _block(heading, end.response.decode(errors="replace") or end.fault or "")


def _block(heading: str, text: str) -> None:
    typer.secho(printable(f"\n{heading}"), bold=True)
    # Indented, so that no reply can pass for a heading.
    for line in printable(text).splitlines():
        print(f"    {line}")
