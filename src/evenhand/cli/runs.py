"""The commands that start units: `run`, `experiment`, `resume`, `regrade`, `forecast` and `demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evenhand.cli import options
from evenhand.cli.options import Text, given, option
from evenhand.options.example_models import SMALL
from evenhand.records.errors import InputError

if TYPE_CHECKING:
    from evenhand.options.experiment import Experiment

DEMO = {"model": ["scripted/good", "scripted/weak"], "max_usd": "15", "max_usd_per_unit": "0.1"}


def run(benchmark: options.Benchmark, *, vary: options.Vary = None, json: options.Json = False, **flags: Any) -> None:
    """Run a benchmark, and print its score and its cost."""
    design = _design(benchmark, flags | {"vary": vary})
    if len(design.arms) > 1:
        raise typer.Exit(_experiment(design, as_json=json))
    if design.vary:
        raise InputError(
            "--vary is for an experiment, and this is one run. Repeating --model, --agent, --system-prompt or a "
            "sampler option makes one. To compare any other option, write a file with an [[arms]] table for each value."
        )

    from evenhand.cli.progress import run_and_report
    from evenhand.runner import runs

    (recipe,) = design.arms.values()
    raise typer.Exit(run_and_report(lambda watch, stop: runs.run(recipe, watch=watch, stop=stop), as_json=json))


def experiment(
    file: Annotated[str, typer.Argument(metavar="FILE.toml", help="A recipe with several arms.", show_default=False)],
    *,
    vary: options.Vary = None,
    allow_budget_mismatch: Annotated[
        bool | None, option("", "Let the arms' budgets differ, and say so.", "--allow-budget-mismatch")
    ] = None,
    json: options.Json = False,
    **flags: Any,
) -> None:
    """Run several arms under one cap, and compare them."""
    flags |= {"vary": vary, "allow_budget_mismatch": allow_budget_mismatch}
    raise typer.Exit(_experiment(_design(file, flags), as_json=json))


def resume(
    folder: options.Folder,
    *,
    regrade: Annotated[
        bool, option("", "Take a change to grading: grade the stored answers again.", "--regrade")
    ] = False,
    json: options.Json = False,
    **flags: Any,
) -> None:
    """Run the units that a run or an experiment left unscored."""
    from evenhand.store.experiments import is_experiment

    changes = given(flags | {"regrade": regrade})
    if is_experiment(Path(folder)):
        from evenhand.cli.progress import run_experiment_and_report
        from evenhand.runner.experiments import resume_experiment

        raise typer.Exit(
            run_experiment_and_report(lambda w, s: resume_experiment(folder, **changes, watch=w, stop=s), json)
        )

    from evenhand.cli.progress import run_and_report
    from evenhand.runner import runs

    raise typer.Exit(
        run_and_report(lambda watch, stop: runs.resume(folder, **changes, watch=watch, stop=stop), as_json=json)
    )


def regrade(folder: options.Folder, *, json: options.Json = False, **flags: Any) -> None:
    """Grade a run's or an experiment's snapshots again, with no call by its agent."""
    from evenhand.cli.progress import run_and_report, run_experiment_and_report
    from evenhand.runner import regrade as api
    from evenhand.store.experiments import is_experiment

    changes = given(flags)
    if is_experiment(Path(folder)):
        raise typer.Exit(
            run_experiment_and_report(lambda w, s: api.regrade_experiment(folder, watch=w, stop=s, **changes), json)
        )
    raise typer.Exit(
        run_and_report(lambda watch, stop: api.regrade(folder, watch=watch, stop=stop, **changes), as_json=json)
    )


def forecast(
    benchmark: options.Benchmark,
    pilot: Annotated[
        int | None, typer.Option(metavar="N", help="Spend a little: run N units, and estimate from them.")
    ] = None,
    pilot_usd: Annotated[
        Text, option("USD", "The pilot's cap. By default 1. By itself, it asks for a pilot of 10 units.")
    ] = None,
    *,
    vary: options.Vary = None,
    json: options.Json = False,
    **flags: Any,
) -> None:
    """Say what a run may cost, and what it could tell.

    Without --pilot it spends nothing. --max-usd is the sum to plan for.
    """
    from evenhand.cli.progress import with_progress
    from evenhand.cli.summary import PARTIAL, forecast_lines
    from evenhand.forecasts import pilot as api

    def cut_off(folder: Path) -> Any:
        raise typer.Exit(PARTIAL)

    design = _design(benchmark, flags | {"vary": vary})
    made, _ = with_progress(
        lambda w, s: api.forecast(design, pilot=pilot, pilot_usd=pilot_usd, watch=w, stop=s), cut_off
    )
    typer.echo(made.model_dump_json(indent=2) if json else "\n".join(forecast_lines(made)))
    raise typer.Exit(PARTIAL if made.pilot and not made.pilot.estimate else 0)


def demo(**flags: Any) -> None:
    """Compare two scripted models, with no API key and no download."""
    status = _experiment(_design("starter", DEMO | flags), as_json=False)
    print(
        "\nThe agent, the relay, the sandbox and the grader were real. To measure a real model, set OPENAI_API_KEY"
        "\n(or see `evenhand providers`), and run:"
        f"\n\n  evenhand run starter --model {SMALL} --max-usd 1"
    )
    raise typer.Exit(status)


def _design(benchmark: str, flags: dict[str, Any]) -> "Experiment":
    from evenhand.inputs.experiments import make_experiment

    if benchmark.lower().endswith(".toml"):
        return make_experiment(Path(benchmark).expanduser(), given(flags))
    return make_experiment(None, given(flags) | {"benchmark": benchmark})


def _experiment(design: "Experiment", *, as_json: bool) -> int:
    from evenhand.cli.progress import run_experiment_and_report
    from evenhand.cli.summary import announce
    from evenhand.forecasts.outlook import outlook
    from evenhand.runner import experiments

    return run_experiment_and_report(
        lambda w, s: experiments.experiment(design, announce=lambda plans: announce(outlook(plans)), watch=w, stop=s),
        as_json,
    )
