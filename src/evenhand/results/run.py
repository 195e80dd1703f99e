"""Opening a run's folder, finished or not, and writing its `result.json` and `units.jsonl`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from evenhand.options.values import as_columns
from evenhand.records.call import Call, Role
from evenhand.records.errors import InputError
from evenhand.records.outcome import Outcome
from evenhand.records.result import Result
from evenhand.records.unit import Try, UnitResult
from evenhand.records.words import percent, span
from evenhand.results import derive
from evenhand.store import seen
from evenhand.store.evidence import Evidence
from evenhand.store.folder import RESULT, UNITS, reading, replacing, require_sound
from evenhand.store.manifest import RunManifest
from evenhand.trajectory.atif import rebuild

_FIRST_COLUMNS = ("id", "problem", "attempt", "question", "reply")
_WORD_COLUMNS = ("outcome", "cause", "reason", "detail")


@dataclass(frozen=True)
class Run:
    """A run's folder and its result."""

    folder: Path
    result: Result

    def units(self) -> Iterator[UnitResult]:
        with reading(self.folder) as evidence:
            for unit, _ in derive.units(evidence, self.result.k, self.result.key):
                yield unit

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each unit, and a column for each tag and each metric.

        `passed` is missing for an unscored unit. A tag or a metric whose name is taken gets `tag_` or `metric_` first.
        """
        try:
            pandas = import_module("pandas")
        except ImportError:
            raise InputError("Run.to_pandas() needs pandas: pip install pandas") from None
        units = list(self.units())
        columns: dict[str, Any] = {name: [getattr(unit, name) for unit in units] for name in _FIRST_COLUMNS}
        columns["passed"] = pandas.array(
            [unit.outcome is Outcome.PASSED if unit.outcome.scored else None for unit in units], dtype="boolean"
        )
        last = {name: [str(value) if (value := getattr(u, name)) else None for u in units] for name in _WORD_COLUMNS}
        cost = [math.nan if u.unpriced_calls or "cost_usd" in u.unknown else float(u.cost_usd) for u in units]
        numbers = {"cost_usd": cost, "seconds": [unit.seconds for unit in units]}
        for kind, each in (("metric", [unit.metrics for unit in units]), ("tag", [unit.tags for unit in units])):
            for name in dict.fromkeys(name for own in each for name in own):
                values = [own.get(name) for own in each]
                if name != "id" or values != columns["problem"]:
                    columns[f"{kind}_{name}" if name in (*columns, *last, *numbers) else name] = values
        return pandas.DataFrame(columns | last | numbers)

    def __repr__(self) -> str:
        score = self.result.score
        said = f"{percent(score.pass_rate)} ({span(score.interval)})" if score else "no score"
        return f"<Run of {self.result.benchmark} in {self.folder}: {said}>"

    def _repr_html_(self) -> str:
        """Draw the run in a notebook. That belongs to `report`, which is above this package."""
        return str(import_module("evenhand.report.notebook").html(self))

    def tries(self, unit: str) -> list[Try]:
        with reading(self.folder) as evidence:
            return evidence.tries(unit)

    def calls(self, unit: str | None = None) -> Iterator[Call]:
        """Yield each call of the run or of one unit, with its request and its reply."""
        with reading(self.folder) as evidence:
            yield from evidence.calls(unit, bodies=True)

    def trajectory(self, unit: str, try_number: int | None = None) -> dict[str, Any] | None:
        """Rebuild a try, by default the last, as an ATIF trajectory. Return None if the agent made no call."""
        with reading(self.folder) as evidence:
            carried = {tried.number: tried.carried for tried in evidence.tries(unit) if tried.carried}
            if try_number is None:
                acted = (call.sent.try_number for call in evidence.calls(unit) if call.sent.role is Role.AGENT)
                try_number = max((*acted, *carried), default=0)
            calls = evidence.calls(unit, bodies=True)
            found = rebuild(calls, self.result.key.agent, unit, try_number, carried.get(try_number, ()))
        return found.atif if found else None


def show(folder: str | PathLike[str], *, by: str | Sequence[str] = ()) -> Run:
    """Open a run. The result is derived from the evidence, so it is current also after a kill.

    `by` names the columns to score it by, in place of the run's own.
    """
    path = Path(folder)
    require_sound(path)
    with reading(path) as evidence:
        return Run(path, derive.result(evidence, manifest_of(evidence, path, by)))


def publish(folder: Path) -> Result:
    """Derive the result from the evidence, and write `units.jsonl` and `result.json`."""
    with reading(folder) as evidence, replacing(folder / UNITS) as lines:
        manifest = manifest_of(evidence, folder)
        result = derive.result(evidence, manifest, lambda unit: lines.write(unit.model_dump_json().encode() + b"\n"))
    with replacing(folder / RESULT) as file:
        file.write(result.model_dump_json(indent=2).encode() + b"\n")
    seen.note(folder)
    return result


def manifest_of(evidence: Evidence, folder: Path, by: str | Sequence[str] = ()) -> RunManifest:
    """Read a run's manifest. `by` replaces the columns that it is scored by."""
    manifest = evidence.manifest()
    if manifest is None:
        raise InputError(f"{folder} holds no planned run. It is a relay's ledger, or was stopped before it began.")
    if by:
        return manifest.model_copy(update={"recipe": manifest.recipe.model_copy(update={"by": as_columns(by)})})
    return manifest
