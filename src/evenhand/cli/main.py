"""The `evenhand` command. Every command imports what it needs when it runs, so that `--help` is quick."""

import io
import sys
from typing import Annotated

import typer

from evenhand.cli import (
    agreement,
    analysis,
    audit,
    benchmarks,
    certificate,
    compare,
    doctor,
    exchange,
    init,
    match,
    merge,
    mine,
    prices,
    providers,
    prune,
    relay,
    repair,
    runs,
    serve,
    show,
)
from evenhand.cli.recipe_options import add_command
from evenhand.cli.repeats import CheckedGroup
from evenhand.cli.terminal import printable
from evenhand.records.collector import spare_the_collector
from evenhand.records.errors import EvenhandError, outage_in

# Rich's help costs more than all the rest of start-up, and its tracebacks can show an API key.
app = typer.Typer(
    cls=CheckedGroup, no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)
for command in (
    runs.run,
    runs.experiment,
    runs.forecast,
    runs.resume,
    benchmarks.benchmarks,
    show.show,
    compare.compare,
    analysis.runs,
    analysis.explain,
    analysis.grid,
    analysis.override,
    analysis.ask,
    match.match,
    runs.regrade,
    merge.merge,
    repair.repair,
    audit.audit,
    agreement.agreement,
    init.init,
    mine.mine,
    serve.serve,
    runs.demo,
    doctor.doctor,
    prune.prune,
    relay.relay,
    certificate.certificate,
):
    add_command(app, command)
app.command("import")(exchange.import_)
app.command()(exchange.export)
app.add_typer(providers.app, name="providers")
app.add_typer(prices.app, name="prices")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"evenhand {version('evenhand')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _evenhand(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark LLM agents: a number you can defend, at a cost you set."""


def main() -> None:
    spare_the_collector()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="evenhand")
    except EvenhandError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        if not (outage := outage_in(error)):
            raise
        sys.exit(f"Error: {printable(outage)}")
