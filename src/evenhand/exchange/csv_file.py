"""CSV exports: a row for each unit, which an import reads back to the same score, for each step, or for each score."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from evenhand.exchange.cells import escape_formula
from evenhand.inputs.rows import plain_name
from evenhand.records.base import plain
from evenhand.records.errors import InputError
from evenhand.records.outcome import Outcome
from evenhand.records.result import Result
from evenhand.records.text import printable
from evenhand.records.unit import UnitResult
from evenhand.report.overview import clipped
from evenhand.results.scores import weighted
from evenhand.reviews.section import brier_bounds
from evenhand.steps import tables as steps

MAX_CELL = 32_000
"""Characters. A spreadsheet holds 32,767 in a cell."""
COLUMNS = (
    *("task_id", "trial", "reward", "outcome", "cause", "weighted_score", "undecided", "redrawn"),
    *("cost_usd", "unsettled_usd", "input_tokens", "output_tokens", "seconds", "agent", "model", "scripted", "detail"),
    *("judged_checks", "brier", "reviewer_rating", "question", "reply", "sampling_group", "reason"),
    *("correction", "failed_in"),
)


@dataclass
class Extras:
    """The metrics and the tags that some units have. Each gets a column."""

    metrics: dict[str, None] = field(default_factory=dict)
    tags: dict[str, None] = field(default_factory=dict)

    def add(self, unit: UnitResult) -> None:
        self.metrics.update(dict.fromkeys(unit.metrics))
        self.tags.update(dict.fromkeys(unit.tags))

    def header(self) -> Iterator[str]:
        """Name the columns. One whose name is taken gets its kind before it."""
        taken = {"arm", *COLUMNS}
        for kind, name in (*(("metric", name) for name in self.metrics), *(("tag", name) for name in self.tags)):
            while plain_name(name) in taken or not plain_name(name):
                name = f"{kind}_{name}"
            taken.add(plain_name(name))
            yield name if re.fullmatch(r"\w+", name) else _cell(name)


def write_units(result: Result, units: Iterable[UnitResult], extras: Extras, arm: str | None = None) -> Iterator[str]:
    """Yield the header, and then a row for each unit."""
    arms = [arm] if arm else []
    yield ",".join([*["arm"] * len(arms), *COLUMNS, *extras.header()]) + "\n"
    agent = None if "agent" in result.key.unknown else result.agent
    source = result.failed_in and Path(result.failed_in).name
    for unit in units:
        scored, tokens = unit.outcome.scored, unit.tokens.values()
        counted = "tokens" not in unit.unknown and any(used.input or used.output for used in tokens)
        yield line(
            *(*arms, unit.problem, unit.attempt, int(unit.outcome is Outcome.PASSED) if scored else None),
            *(unit.outcome, unit.cause, *(weighted(unit.checks) if scored else (None, None)), int(unit.redrawn)),
            None if "cost_usd" in unit.unknown or unit.unpriced_calls else unit.cost_usd,
            unit.unsettled_usd or None,
            sum(used.input for used in tokens) if counted else None,
            sum(used.output for used in tokens) if counted else None,
            None if "seconds" in unit.unknown else unit.seconds,
            *(agent, result.model, int(result.scripted), clipped(" ".join(unit.detail.split()))),
            sum(check.judged for check in unit.checks),
            _brier(unit) if scored else None,
            unit.rating.value if unit.rating and scored else None,
            *(clipped(unit.question, MAX_CELL), clipped(unit.reply, MAX_CELL), unit.group, unit.reason),
            *(unit.correction.reason if unit.correction else None, source),
            *(unit.metrics.get(name, 0) if scored else None for name in extras.metrics),
            *(clipped(unit.tags.get(name, ""), MAX_CELL) for name in extras.tags),
        )


def write_scores(result: Result, arm: str | None = None) -> Iterator[str]:
    """Yield the header, and then a row for the pass rate and for each metric, within each value of each column."""
    arms = [arm] if arm else []
    if result.score is None:
        raise InputError(f"{arm or 'The run'} is partial, and has no scores yet. Without --by, its units are written.")
    header = ("column", "value", "problems", "metric", "mean", "low", "high", "caveats")
    yield ",".join([*["arm"] * len(arms), *header]) + "\n"
    caveats = ", ".join(_caveats(result))
    for column, values in result.score.by.items():
        for value, one in values.items():
            rates = [(name, metric.mean, metric.interval) for name, metric in one.metrics.items()]
            for name, mean, (low, high) in [("pass_rate", one.pass_rate, one.interval), *rates]:
                yield line(*arms, column, value, one.problems, name, mean, low, high, caveats)


def _caveats(result: Result) -> Iterator[str]:
    if result.corrections and result.corrections.to_passed + result.corrections.to_failed:
        yield "corrected"
    if result.failed_in:
        yield "chosen by failure"


def line(*cells: str | float | Decimal | None) -> str:
    return ",".join(map(_cell, cells)) + "\n"


def _brier(unit: UnitResult) -> float | None:
    if unit.self_review is None:
        return None
    best, worst = brier_bounds(unit.self_review, {check.id: check.status for check in unit.checks})
    return round(worst, 12) if best == worst else None


def _cell(value: str | float | Decimal | None) -> str:
    """Write a cell. All text is quoted, since some spreadsheets split at semicolons, and no number has an exponent."""
    if isinstance(value, str):
        return '"{}"'.format(escape_formula(printable(value)).replace('"', '""')) if value else ""
    return "" if value is None else plain(Decimal(str(value)))


def write_steps(result: Result, units: Iterable[UnitResult], arm: str | None = None) -> Iterator[str]:
    """Yield the header, and then a row for each step of each unit that followed a plan."""
    arms = [arm] if arm else []
    yield ",".join([*["arm"] * len(arms), *steps.CSV_COLUMNS]) + "\n"
    for unit in units:
        yield from (line(*arms, *cells) for cells in steps.csv_cells(unit, scripted=result.scripted))
