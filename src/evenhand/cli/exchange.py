"""`evenhand import` and `export`."""

import sys
from typing import Annotated

import typer

from evenhand.cli import options
from evenhand.cli.options import Text, option
from evenhand.cli.terminal import printable


def import_(
    path: Annotated[
        str,
        typer.Argument(
            metavar="PATH",
            help="A table of task_id, trial and reward (CSV, TSV, JSON, JSONL, xlsx), a Harbor job's folder, "
            "or the log of Inspect, lm-eval, promptfoo or SWE-bench.",
            show_default=False,
        ),
    ],
    out: Annotated[str, option("DIR", "The run's folder to write.")],
    columns: Annotated[Text, option("task_id=A,trial=B,reward=C", "Which column is which.")] = None,
    sheet: Annotated[Text, option("NAME", "For a workbook: which sheet.")] = None,
    agent: Annotated[Text, option("NAME", "Which of several agents to take, or a name for an unnamed one.")] = None,
    model: Annotated[Text, option("NAME", "The same for the model.")] = None,
    k: Annotated[int | None, option("N", "The attempts planned, if more than the results show.", "-k")] = None,
    scorer: Annotated[
        Text, option("NAME", "For Inspect and lm-eval: the score that decides, if not the first.")
    ] = None,
    min_score: Annotated[float | None, option("N", "For those too: the least score that passes, if not 1.")] = None,
    task: Annotated[Text, option("NAME", "For lm-eval: which of several tasks or groups.")] = None,
    better: Annotated[Text, option("higher|lower", "For Inspect: with lower, 0 passes, as for a harm.")] = None,
    json: options.Json = False,
) -> None:
    """Score results made elsewhere, and keep them as a run."""
    from evenhand.cli.summary import report
    from evenhand.exchange.importing import import_results

    run = import_results(
        path,
        out,
        columns=columns,
        sheet=sheet,
        agent=agent,
        model=model,
        k=k,
        scorer=scorer,
        min_score=min_score,
        task=task,
        better=better,
    )
    raise typer.Exit(report(run, as_json=json))


def export(
    folder: options.Folder,
    format: Annotated[
        Text, option("csv|junit|atif|html|markdown|steps|swe-bench", "By default, as --out ends.")
    ] = None,
    out: Annotated[
        Text,
        option("PATH", "Where to write; - is standard output, the default. In a terminal, html and atif go into DIR."),
    ] = None,
    by: options.By = None,
) -> None:
    """Write results as a table, a report or trajectories."""
    from evenhand.exchange import exporting

    kind = exporting.format_of(format, out)
    if out == "-" or (out is None and not (kind in ("html", "atif") and sys.stdout.isatty())):
        # As bytes, since the files say that they are UTF-8 whatever the locale.
        sys.stdout.buffer.writelines(piece.encode() for piece in exporting.export_text(folder, kind, by=by or ()))
        sys.stdout.buffer.flush()
    else:
        print(printable(f"Wrote {exporting.export(folder, kind, out, by=by or ())}"), file=sys.stderr)
