"""`evenhand compare`."""

import sys
from typing import Annotated

import typer

from evenhand.cli import options
from evenhand.cli.options import Text, Texts, option


def compare(
    sides: Annotated[
        list[str],
        typer.Argument(
            metavar="A B...",
            help="Each side is a run's folder, or several joined by commas. An experiment's folder gives its arms.",
            show_default=False,
        ),
    ],
    vary: Annotated[
        Texts,
        option(
            "FACTOR",
            "One of model, agent and prompt may differ unnamed. Name any more that does, or a field of the comparison "
            "key such as temperature or sandbox. May be repeated.",
        ),
    ] = None,
    allow_budget_mismatch: Annotated[
        bool, typer.Option("--allow-budget-mismatch", help="Compare though the units' budgets differ, and say so.")
    ] = False,
    common: Annotated[
        bool, typer.Option("--common", help="Compare only the problems that are the same on every side.")
    ] = False,
    trust_import: Annotated[
        bool,
        typer.Option("--trust-import", help="Compare an import with a run, taking what it does not say on trust."),
    ] = False,
    max_drop: Annotated[
        float | None,
        option("POINTS", "A gate: fail unless the interval rules out that A is more percentage points below B."),
    ] = None,
    no_corrections: Annotated[
        bool, typer.Option("--no-corrections", help="Take every verdict as it was graded.")
    ] = False,
    by: options.By = None,
    format: Annotated[Text, option("markdown|html", "Write the report in this format, to standard output.")] = None,
    json: options.Json = False,
) -> None:
    """Say whether A is better than B, or rank more sides."""
    from evenhand.cli.summary import comparison_status, print_comparison
    from evenhand.comparison import compare as api

    found = api.compare(
        sides,
        vary=vary or (),
        allow_budget_mismatch=allow_budget_mismatch,
        common=common,
        trust_import=trust_import,
        max_drop=max_drop,
        by=by or (),
        corrections=not no_corrections,
    )
    if json:
        print(found.model_dump_json(indent=2))
    elif format:
        from evenhand.exchange.exporting import comparison_text

        sys.stdout.buffer.writelines(piece.encode() for piece in comparison_text(found, format))
    else:
        print_comparison(found)
    raise typer.Exit(comparison_status(found))
