"""Arguments and flags that several commands share, and that are not options of a recipe."""

from typing import Annotated, Any

import typer

from evenhand.benchmarks import BENCHMARKS, FORMS


def option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Text = str | None
Texts = list[str] | None

Vary = Annotated[
    Texts,
    typer.Option(
        metavar="FACTOR",
        help="One more thing that may differ between arms. May be repeated.",
        show_default=False,
        rich_help_panel="Experiments",
    ),
]
By = Annotated[Texts, option("COLUMN", "Also give the scores for each value of this column. May be repeated.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Grep = Annotated[Text, option("TEXT", "Only units whose question, reply, transcript or details hold it, in any case.")]
Outcomes = Annotated[Texts, option("NAME", "Only units with this outcome, such as failed. May be repeated.")]
Reasons = Annotated[Texts, option("NAME", "Only units with this reason, such as cut_off. May be repeated.")]
Tags = Annotated[Texts, option("NAME=VALUE", "Only units with this value in that column. May be repeated.")]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="A run's folder.", show_default=False)]
Benchmark = Annotated[
    str,
    typer.Argument(
        metavar="BENCHMARK|RECIPE.toml",
        help=f"A built-in benchmark ({', '.join(BENCHMARKS)}), a table of questions, a folder of tasks, "
        f"{FORMS}, module:object, or a recipe. Options override a recipe.",
        show_default=False,
    ),
]


def given(values: dict[str, Any]) -> dict[str, Any]:
    """Keep the options that the user gave."""
    return {name: value for name, value in values.items() if value is not None and value != []}
