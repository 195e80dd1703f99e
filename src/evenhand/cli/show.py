"""`evenhand show`: a run's summary, or all the evidence of one unit."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evenhand.cli import options
from evenhand.cli.terminal import printable
from evenhand.records.errors import DamageError, InputError

if TYPE_CHECKING:
    from evenhand.analysis.searching import UnitFilter
    from evenhand.records.call import Call
    from evenhand.records.unit import UnitResult


def show(
    folder: options.Folder,
    units: Annotated[bool, typer.Option("--units", help="List every unit with its outcome.")] = False,
    unit: Annotated[options.Text, options.option("ID", "One unit's or problem's answers, checks and calls.")] = None,
    grep: options.Grep = None,
    outcome: options.Outcomes = None,
    reason: options.Reasons = None,
    tag: options.Tags = None,
    by: options.By = None,
    json: options.Json = False,
) -> None:
    """Print a run's or an experiment's result, also while it runs."""
    from evenhand.cli.summary import report
    from evenhand.results import run as runs
    from evenhand.store.experiments import is_experiment
    from evenhand.store.folder import RESULT, witnesses_in

    if unit is not None or units or grep is not None or outcome or reason or tag:
        from evenhand.analysis.searching import UnitFilter

        if by:
            raise InputError("--by divides the score, and this lists units. Choose some with --tag COLUMN=VALUE.")
        _list_units(Path(folder), unit, UnitFilter.of(grep, outcome or (), reason or (), tag or ()), as_json=json)
        return
    if is_experiment(Path(folder)):
        from evenhand.cli.summary import report_experiment
        from evenhand.comparison.compare import compare
        from evenhand.runner.experiments import show_experiment

        done = show_experiment(folder)
        if by:
            arms = {name: runs.show(arm.folder, by=by) for name, arm in done.arms.items()}
            done = replace(done, arms=arms, comparison=done.comparison and compare(folder, by=by))
        raise typer.Exit(report_experiment(done, as_json=json))
    try:
        run = runs.show(folder, by=by or ())
    except DamageError:
        if not json and (last := witnesses_in(Path(folder)).result):
            print(f"This is what {RESULT} last said. The evidence behind it is damaged.")
            report(runs.Run(Path(folder), last))
        raise
    raise typer.Exit(report(run, as_json=json))


def _list_units(folder: Path, name: str | None, wanted: "UnitFilter", *, as_json: bool) -> None:
    """Print a line for each unit that passes the filter. With `name`, print those units with their evidence."""
    import orjson

    from evenhand.analysis.searching import UnitFilter, found_by

    filtered, found = wanted != UnitFilter(), False
    for arm, one, excerpt in found_by(folder, wanted):
        prefix = f"{arm}/" if arm else ""
        if name not in (None, one.id, one.problem, prefix + one.id, prefix + one.problem):
            continue
        found = True
        if as_json:
            more = ({"arm": arm} if arm else {}) | ({"match": excerpt._asdict()} if excerpt else {})
            print(orjson.dumps(one.model_dump(mode="json") | more).decode() if more else one.model_dump_json())
            continue
        said = f"{excerpt.where}: {''.join(excerpt[1:])}" if excerpt else one.detail
        cells = (prefix + one.id, one.outcome, (one.reason if filtered else one.cause) or "-", said)
        print(printable("\t".join(" ".join(cell.split()) for cell in cells).rstrip()))
        if name is not None:
            _evidence(folder / arm, one)
            _scores(one)
    if not found and filtered:
        print("No unit matches.", file=sys.stderr)
    elif not found:
        raise InputError(f"{folder} has no unit '{name}'. --units lists them.")


def _evidence(folder: Path, one: "UnitResult") -> None:
    """Print each of a unit's tries, with its calls, answer and checks, and then what was made of it."""
    from evenhand.analysis.suspects import flags_of
    from evenhand.analysis.transcripts import opened
    from evenhand.records.dialogue import readable, transcript_of
    from evenhand.report.run import ballots, check_name
    from evenhand.report.unit import own_tries, unit_facts
    from evenhand.steps.tables import step_evidence
    from evenhand.trajectory.atif import trajectory_path

    with opened(folder, checked=True) as run:
        unit, flags = one.id, flags_of(run, one)
        calls, tries = list(run.evidence.calls(unit, bodies=True)), run.evidence.tries(unit)
    for place, tried in enumerate(own_tries(tries, run.manifest.origin), 1):
        name = f"Try {place}" + (f", on {tried.worker}" if tried.worker else "")
        _block(f"{name}: {tried.outcome} {tried.cause or ''}", tried.detail if tried.cause else "")
        carried = set(tried.carried or ())
        if earlier := sum(call.sent.started in carried and call.sent.try_number < tried.number for call in calls):
            _block("Replies from earlier tries", str(earlier))
        for number, call in enumerate(calls, 1):
            if call.sent.try_number == tried.number:
                _call(number, call)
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
            for name in tried.final_archives:
                _block("Snapshot", str(run.folder / "snapshots" / name))
        for check in tried.checks:
            credit = f", with a credit of {check.credit:.12g}" if check.credit else ""
            _block(f"Check {check_name(check)}: {check.status}{credit}", "\n".join([check.detail, *ballots(check)]))
    for label, text in unit_facts(one):
        _block(label, text)
    if one.correction:
        _block(f"Corrected to {one.outcome}, on {one.correction.time[:10]}", one.correction.reason)
    elif one.reason and one.outcome.scored:
        _block(f"Reason: {one.reason}", one.reason.meaning)
    for flag in flags:
        _block(f"Suspect pass: it {flag.in_words}", flag.quote)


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


def _call(number: int, call: "Call") -> None:
    from evenhand.report.unit import CallFacts

    sent, end, facts = call.sent, call.settled, CallFacts.of(number, call)
    _block(f"Call {number} by {sent.role} to {sent.model} {sent.path}", sent.request.decode(errors="replace"))
    heading = facts.outcome if end.refused else f"{facts.outcome}; cost {facts.cost} ({end.source})"
    _block(heading, end.response.decode(errors="replace") or end.fault or "")


def _block(heading: str, text: str) -> None:
    typer.secho(printable(f"\n{heading}"), bold=True)
    # Indented, so that no reply can pass for a heading.
    for line in printable(text).splitlines():
        print(f"    {line}")
