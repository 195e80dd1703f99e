"""`evenhand benchmarks`."""

import json as json_text
from typing import Annotated

import typer

from evenhand.benchmarks import BENCHMARKS, FORMS, datasets_of, description_of
from evenhand.cli import options
from evenhand.records.errors import InputError, suggest


def benchmarks(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="One to describe.", show_default=False)] = None,
    json: options.Json = False,
) -> None:
    """List the built-in benchmarks, or describe one."""
    if name is not None and name.lower() not in BENCHMARKS:
        raise InputError(
            f"No benchmark '{name}' is built in.{suggest(name, BENCHMARKS)} Leave the name out for a list."
        )
    names = list(BENCHMARKS) if name is None else [name.lower()]
    if json:
        print(json_text.dumps([_facts(one) for one in names], indent=2))
    elif name is not None:
        print(description_of(names[0]))
        for dataset in datasets_of(name):
            print(f"Data: {dataset.url}")
    else:
        width = max(map(len, names))
        for one in names:
            print(f"{one:{width}}  {description_of(one).splitlines()[0]}")
        print("\n`evenhand benchmarks NAME` says more. A benchmark may also be a table, a folder of tasks, or:")
        print(f"{FORMS}.")


def _facts(name: str) -> dict[str, object]:
    data = [{"url": dataset.url, "sha256": dataset.sha256} for dataset in datasets_of(name)]
    return {"name": name, "description": description_of(name), "data": data}
