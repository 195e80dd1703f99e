"""The commands that look into results: `explain`, `grid`, `override`, `ask` and `runs`."""

import shlex
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evenhand.cli import options
from evenhand.cli.options import Text, given, option
from evenhand.cli.terminal import printable
from evenhand.records.errors import InputError

if TYPE_CHECKING:
    from evenhand.analysis.explaining import ExplainedSide, Explanation
    from evenhand.analysis.side_by_side import Attempt, Grid, GridRow
    from evenhand.web.library import RunSummary

LISTED = 20
Sides = Annotated[
    list[str],
    typer.Argument(metavar="RUN [OTHER]...", help="Runs' folders, or an experiment's.", show_default=False),
]
_MARKS = {"passed": "+", "failed": "-", "agent_error": "-"}


def explain(sides: Sides, json: options.Json = False) -> None:
    """Say why a run missed, and why it lost to another."""
    from evenhand.analysis import explaining
    from evenhand.analysis.summary import gap_table
    from evenhand.cli.blocks import print_block, print_notes

    found = explaining.explain(*sides)
    if json:
        print(found.model_dump_json(indent=2))
        return
    if found.gap:
        print_block(gap_table(found.gap)._replace(remarks=[(side.letter, side.name) for side in found.sides]))
    for side in found.sides:
        _print_side(side, f"{side.letter} ({side.name})" if found.sides[1:] else f"{found.benchmark}: {side.name}")
    _print_suspect_problems(found)
    worst = max(found.sides, key=lambda side: side.misses)
    more = f"evenhand show {shlex.quote(worst.runs[0])} --reason {worst.reasons[0].reason}" if worst.reasons else ""
    print_notes([*found.cautions, more and f"To list a reason's units: {more}"])


def _print_side(side: "ExplainedSide", title: str) -> None:
    from evenhand.analysis.summary import SUSPECT_PASSES
    from evenhand.cli.blocks import say
    from evenhand.records.words import counted, percent

    print()
    say(f"{title} missed {side.misses:,} of {counted(side.units, 'unit')}", bold=True)
    for group in side.reasons:
        share = percent(group.count / side.misses)
        typer.echo(f"\n  {typer.style(f'{group.count:,} {group.reason}', bold=True)} ({share}): {group.meaning}")
        if group.details:
            _indented(", ".join(f"{name} ({count:,})" for name, count in group.details.items()), 4)
        for example in group.examples:
            _indented(f"{example.unit}: {example.detail}", 4)
            if example.reply:
                _indented(f"> {example.reply[-160:]}", 6)
    if suspects := side.suspect_passes:
        print()
        say(f"Suspect passes: {len(suspects):,}. {SUSPECT_PASSES}", bold=True, fg="yellow")
        for suspect in suspects[:LISTED]:
            for flag in suspect.flags:
                _indented(f"{suspect.unit} {flag.in_words}: {flag.quote}", 4)
        _print_rest(len(suspects))


def _print_suspect_problems(found: "Explanation") -> None:
    from evenhand.analysis.summary import SUSPECT_PROBLEMS
    from evenhand.cli.blocks import say

    if suspects := found.suspect_problems:
        print()
        say(f"Suspect problems: {len(suspects):,}. {SUSPECT_PROBLEMS}", bold=True, fg="yellow")
        for one in suspects[:LISTED]:
            _indented(f"{one.problem} ({one.attempts:,} attempts): {one.detail or one.answer}", 4)
        _print_rest(len(suspects))


def _print_rest(count: int) -> None:
    if count > LISTED:
        print(f"    and {count - LISTED:,} more in --json")


def _indented(text: str, by: int) -> None:
    """Print a text on one line, so that no reply can pass for a heading."""
    print(" " * by + printable(" ".join(text.split())))


def grid(
    sides: Sides,
    problem: Annotated[Text, option("ID", "Print two attempts at this problem next to each other.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Also list the problems on which the runs agree.")] = False,
    json: options.Json = False,
) -> None:
    """Put runs side by side, problem by problem."""
    from evenhand.analysis import side_by_side
    from evenhand.records.words import counted

    found = side_by_side.grid(*sides)
    differing = found.disagreements()
    rows = [found.row(problem)] if problem is not None else found.rows if every else differing
    if json:
        print(found.model_copy(update={"rows": tuple(rows)}).model_dump_json(indent=2))
        return
    if problem is None:
        _print_grid(found, rows)
        print(f"\nThey disagree on {len(differing):,} of {counted(len(found.rows), 'problem')}.")
        following = differing[0].problem if differing else None
    else:
        _print_pair(found, [side_by_side.attempt(cell) for cell in rows[0].telling_pair()])
        following = found.neighbours(problem, differing)[1]
    for caution in found.cautions:
        print(printable(caution))
    if following is not None:
        print(printable(f"The next disagreement: {shlex.join(['evenhand', 'grid', *sides, f'--problem={following}'])}"))


def _print_grid(found: "Grid", rows: "Sequence[GridRow]") -> None:
    def cells(row: "GridRow") -> Iterator[str]:
        for attempts in row.attempts:
            reasons = ", ".join(dict.fromkeys(cell.reason for cell in attempts if cell.reason))
            yield f"{''.join(_MARKS.get(cell.outcome, '?') for cell in attempts)} {reasons}".strip()

    head = ["Problem", *(f"{side.letter} ({side.name})" for side in found.sides)]
    _print_columns([head, *([row.problem, *cells(row)] for row in rows)])


def _print_pair(found: "Grid", pair: "Sequence[Attempt]") -> None:
    import shutil
    import textwrap

    from rich.cells import chop_cells, set_cell_size

    width, names = (
        max((shutil.get_terminal_size((120, 0)).columns - 3) // 2, 20),
        {s.letter: s.name for s in found.sides},
    )

    def lines(one: "Attempt") -> Iterator[str]:
        verdict = f"{one.unit.id}: {one.unit.outcome} {one.unit.reason or ''}"
        for kind, text in [(f"{one.cell.side} ({names[one.cell.side]})", verdict), *one.grading, *one.transcript]:
            yield from chop_cells(printable(" ".join(f"[{kind}]".split())), width)
            for line in printable(text).expandtabs(4).splitlines():
                wrapped = textwrap.wrap(line, width - 2) or [""]
                yield from (f"  {part}" for whole in wrapped for part in chop_cells(whole, width - 2) or [""])

    for left, right in zip_longest(*map(lines, pair), fillvalue=""):
        print(f"{set_cell_size(left, width)} | {right}".rstrip())
    print()


def _print_columns(rows: Sequence[Sequence[str]]) -> None:
    """Align columns without cutting any, since an id or a folder must be whole to be used."""
    from rich.cells import cell_len, set_cell_size

    cells = [[printable(" ".join(cell.split())) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        typer.secho("  ".join(map(set_cell_size, row, widths)).rstrip(), bold=number == 0 or None)


def override(
    folder: options.Folder,
    unit: Annotated[str, typer.Argument(metavar="UNIT", help="Such as 17#0. In an experiment, ARM/UNIT.")],
    passed: Annotated[bool, typer.Option("--passed", help="It should have passed.")] = False,
    failed: Annotated[bool, typer.Option("--failed", help="It should have missed.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Go back to the grader's verdict.")] = False,
    reason: Annotated[Text, option("TEXT", "Why. It is kept, and shown with the unit.")] = None,
    json: options.Json = False,
) -> None:
    """Correct a unit's verdict. The evidence is not changed."""
    from evenhand.analysis import overriding
    from evenhand.cli.summary import report

    if passed + failed + undo != 1:
        raise InputError("Give one of --passed, --failed and --undo.")
    report(overriding.override(folder, unit, passed=None if undo else passed, reason=reason or ""), as_json=json)


def ask(
    folder: options.Folder,
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="One that a yes or a no answers.")],
    model: Annotated[str, option("PROVIDER/ID", "The model that reads the transcripts.")],
    *,
    grep: options.Grep = None,
    outcome: options.Outcomes = None,
    reason: options.Reasons = None,
    tag: options.Tags = None,
    json: options.Json = False,
    **flags: Any,
) -> None:
    """Have a model answer a question about every transcript."""
    import asyncio
    import sys

    from evenhand.analysis import questioning
    from evenhand.analysis.summary import findings_rows
    from evenhand.cli.blocks import print_rows, say
    from evenhand.cli.progress import on_signals
    from evenhand.cli.summary import PARTIAL

    async def asked() -> questioning.Findings:
        stop, task = asyncio.Event(), asyncio.current_task()

        def interrupt() -> None:
            if task and stop.is_set():
                task.cancel()
            stop.set()
            print("Letting calls in flight end, since they are paid for. Ctrl-C again stops at once.", file=sys.stderr)

        on_signals(interrupt)
        filters = given({"grep": grep, "outcome": outcome, "reason": reason, "tag": tag})
        return await questioning.ask(folder, question, model=model, stopping=stop.is_set, **filters, **given(flags))

    try:
        found = asyncio.run(asked())
    except asyncio.CancelledError:
        raise typer.Exit(PARTIAL) from None
    if json:
        print(found.model_dump_json(indent=2))
    else:
        print()
        say(found.question, bold=True)
        say(found.label)
        for one in (one for one in found.findings if one.answer == "yes"):
            print()
            _indented(f"{f'{one.arm}/' if one.arm else ''}{one.unit} ({one.outcome}): yes. {one.why}", 2)
            _indented(f"> {one.quote}", 4)
        print()
        print_rows([*findings_rows(found), ("Folder", found.folder)])
    raise typer.Exit(PARTIAL if found.unanswered else 0)


def runs(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WORD]...", help="Only runs whose benchmark, agent, model or folder has each."),
    ] = None,
    benchmark: Annotated[Text, option("NAME", "Its scores over time, with what changed from run to run.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="List at most this many.")] = 100,
    json: options.Json = False,
) -> None:
    """List your runs, the newest first."""
    import orjson

    from evenhand.web import history

    search, more = " ".join(words or ()), False
    if benchmark is None:
        found = history.list_runs(search, limit=limit + 1)
        records: Sequence[Any] = found[:limit]
        rows, more = [_run_cells(run) for run in found[:limit]], bool(found[limit:])
    else:
        records = history.history(benchmark, search).points[::-1][:limit]
        rows = [[*_run_cells(point.run), "; ".join(point.changes)] for point in records]
    if json:
        print(orjson.dumps([one.model_dump(mode="json") for one in records], option=orjson.OPT_INDENT_2).decode())
    elif rows:
        head = ["Started", "Benchmark", "Model or agent", "Pass rate", "95% interval", "Cost", "Notes", "Folder"]
        _print_columns([[*head, *(["Changed"] if benchmark else [])], *rows])
        if more:
            print("There are more: give a higher --limit.")
    else:
        print(
            "No run matches." if search or benchmark else "No runs yet. Try: evenhand run warmup --model scripted/good"
        )


def _run_cells(run: "RunSummary") -> list[str]:
    from datetime import datetime

    from evenhand.records.words import percent, span, usd

    folder, scored = Path(run.folder), run.interval and run.pass_rate is not None
    cost = "unknown" if run.spent_usd is None else ("" if run.cost_known else "at least ") + usd(run.spent_usd)
    return [
        f"{datetime.fromisoformat(run.started).astimezone():%Y-%m-%d %H:%M}",
        run.benchmark,
        run.name,
        percent(run.pass_rate or 0) if scored else run.status,
        span(run.interval) if run.interval else "",
        cost,
        ", ".join(
            [*([run.origin] if run.origin != "run" else []), *(["scripted"] if run.scripted else []), *run.caveats]
        ),
        str(folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder),
    ]
