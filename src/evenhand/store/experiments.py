"""An experiment's folder: its layout, and a run's folder for each arm."""

from pathlib import Path

from pydantic import ValidationError

from evenhand.options.experiment import ExperimentLayout
from evenhand.records.errors import InputError
from evenhand.store.folder import LAYOUT, write_record

COMPARISON = "comparison.json"


def is_experiment(folder: Path) -> bool:
    return (folder / LAYOUT).is_file()


def read_layout(folder: Path) -> ExperimentLayout:
    try:
        return ExperimentLayout.model_validate_json((folder / LAYOUT).read_bytes())
    except OSError as error:
        raise InputError(f"{folder} is not an experiment's folder: {LAYOUT}: {error.strerror}.") from error
    except ValidationError as error:
        raise InputError(f"{folder / LAYOUT} is damaged, or was written by a newer Evenhand.") from error


def runs_of(folder: Path) -> dict[str, Path]:
    """Return an experiment's runs by the names of their arms. A run by itself has the empty name."""
    return {arm: folder / arm for arm in read_layout(folder).arms} if is_experiment(folder) else {"": folder}


def write_layout(folder: Path, layout: ExperimentLayout) -> None:
    write_record(folder / LAYOUT, layout)


def experiment_of(run: Path) -> Path | None:
    whole = run.resolve().parent
    return whole if is_experiment(whole) and run.resolve().name in read_layout(whole).arms else None
