"""`evenhand audit`."""

from pathlib import Path
from typing import Annotated

import typer

from evenhand.cli import options
from evenhand.cli.options import Text, Texts, given, option


def audit(
    benchmark: Annotated[
        str,
        typer.Argument(
            metavar="BENCHMARK|RECIPE.toml", help="Whatever `run` takes. Options override a recipe.", show_default=False
        ),
    ],
    data: Annotated[Text, option("PATH", "A local copy of a built-in benchmark's data.")] = None,
    grader: Annotated[Text, option("NAME", "For a table: exact, numeric, choice, contains or regex.")] = None,
    columns: Annotated[Text, option("question=A,answer=B", "For a table: which column is which.")] = None,
    sheet: Annotated[Text, option("NAME", "For a workbook: which sheet.")] = None,
    levels: Annotated[Texts, option("A,B", "For brokerage: any of core, durable and stack (core,durable).")] = None,
    include: Annotated[Texts, option("GLOB", "Only problems whose id matches. May be repeated.")] = None,
    exclude: Annotated[Texts, option("GLOB", "No problem whose id matches. May be repeated.")] = None,
    sample: Annotated[Text, option("N", "Draw N problems.")] = None,
    seed: Annotated[Text, option("N", "Of the draw (0).")] = None,
    limit: Annotated[Text, option("N", "The first N problems.")] = None,
    repeats: Annotated[int, option("N", "Runs of the solution, to find flaky problems (3).", "--repeats", "-k")] = 3,
    user_model: Annotated[Text, option("PROVIDER/ID", "For a benchmark with a simulated user.")] = None,
    judge_model: Annotated[Text, option("PROVIDER/ID", "For a benchmark with a judge.")] = None,
    max_usd: Annotated[Text, option("USD", "The cap on what those models cost in the whole audit.")] = None,
    concurrency: options.Concurrency = None,
    sandbox: options.Sandbox = None,
    network: Annotated[Text, option("task|none", "Under Docker: the network that a task asks for, or none.")] = None,
    verifier: Annotated[Text, option("task|fresh", "Under Docker: grade where a task asks, or always afresh.")] = None,
    allow_env: options.AllowEnv = None,
    out: Annotated[Text, option("DIR", "Keep each control's run, and audit.json, in this folder.")] = None,
    json: options.Json = False,
) -> None:
    """Prove an oracle: solutions pass, doing nothing and cheating fail."""
    values = given(locals())
    del values["json"], values["repeats"]

    from evenhand.cli.audit_report import attend, report
    from evenhand.inputs.recipes import make_recipe, read_recipe

    if benchmark.lower().endswith(".toml"):
        # The recipe's own folder is for its run.
        values = read_recipe(Path(values.pop("benchmark")).expanduser()) | {"out": None} | values
    found = attend(make_recipe(values), repeats)
    if json:
        print(found.model_dump_json(indent=2))
    else:
        report(found, out)
    raise typer.Exit(0 if found.ok else 1)
