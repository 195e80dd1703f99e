"""`evenhand match`."""

from typing import Annotated, Any

import typer

from evenhand.cli import options
from evenhand.cli.options import given, option
from evenhand.cli.terminal import printable


def match(
    sides: Annotated[
        list[str], typer.Argument(metavar="A B...", help="The sides, as `compare` takes them.", show_default=False)
    ],
    model: Annotated[str, option("PROVIDER/ID", "The matcher. scripted/perfect is a free stand-in.")],
    *,
    again: Annotated[bool, typer.Option("--again", help="Ask anew, though this model has matched them.")] = False,
    json: options.Json = False,
    **flags: Any,
) -> None:
    """Have a model align the steps of runs with different plans."""
    import asyncio
    import shlex

    from evenhand.cli.blocks import print_rows
    from evenhand.steps import matching

    found = asyncio.run(matching.match(sides, model=model, again=again, **given(flags)))
    if json:
        print(found.matching.model_dump_json(indent=2))
        return
    typer.secho(printable(f"\nThis matching is {found.matching.label}."), bold=True)
    for title, rows in matching.alignment_rows(found):
        print(printable(f"\n{title}"))
        print_rows(rows)
    print()
    print_rows(matching.cost_rows(found))
    vary = " --vary plan_source" if len(found.plan_sources) > 1 else ""
    print(printable(f"\nTo compare them step by step: evenhand compare {shlex.join(sides)}{vary}"))
