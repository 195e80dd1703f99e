"""A grid of problems by runs, and two attempts at one problem next to each other."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from evenhand.analysis.explaining import origin_cautions, shared_problems
from evenhand.analysis.suspects import Flag, flags_of
from evenhand.analysis.transcripts import Passage, grading_passages, opened
from evenhand.comparison.sides import Given, find_sides, names
from evenhand.records.base import Record
from evenhand.records.errors import InputError
from evenhand.records.outcome import Outcome
from evenhand.records.reasons import Reason
from evenhand.records.unit import UnitResult
from evenhand.records.words import letter


class GridSide(Record):
    letter: str
    name: str
    runs: tuple[str, ...]


class Cell(Record):
    """One attempt."""

    side: str
    run: str
    unit: str
    outcome: Outcome
    reason: Reason | None


class GridRow(Record):
    problem: str
    attempts: tuple[tuple[Cell, ...], ...]
    """Those of each side."""
    disagree: bool
    """The sides pass it at different rates. With one side, its attempts do not all agree."""

    @property
    def cells(self) -> list[Cell]:
        return [cell for side in self.attempts for cell in side]

    def telling_pair(self, reason: Reason | None = None) -> tuple[Cell, Cell]:
        """Choose a pass of the best side and a miss of the worst, with this reason if it has one."""
        ranked = sorted((side for side in self.attempts if side), key=lambda side: -(_rate(side) or 0))
        best, worst = ranked[0], ranked[-1]
        if reason:
            worst = next((side for side in reversed(ranked) if any(cell.reason is reason for cell in side)), worst)
            best = next((side for side in ranked if side is not worst), best)
        miss = max(
            worst, key=lambda cell: (bool(reason) and cell.reason is reason, cell.outcome.scored and bool(cell.reason))
        )
        other = max(best, key=lambda cell: (cell is not miss, cell.outcome is Outcome.PASSED))
        left, right = sorted((other, miss), key=self.cells.index)
        return left, right


class Grid(Record):
    benchmark: str
    sides: tuple[GridSide, ...]
    rows: tuple[GridRow, ...]
    """For each problem that is the same on every side."""
    cautions: tuple[str, ...]

    def row(self, problem: str) -> GridRow:
        if found := next((row for row in self.rows if row.problem == problem), None):
            return found
        raise InputError(f"No problem '{problem:.200}' is on every side.")

    def disagreements(self, reason: Reason | None = None, side: str | None = None) -> list[GridRow]:
        """The problems on which the sides disagree. With `reason`, those that a side, or this `side`, lost by it.

        Where the other sides missed those problems too, it gives every problem that has the reason.
        """
        if reason is None:
            return [row for row in self.rows if row.disagree]

        def with_reason(row: GridRow) -> list[Sequence[Cell]]:
            return [one for one in row.attempts if any(c.reason is reason and side in (None, c.side) for c in one)]

        def lost(row: GridRow) -> bool:
            best = max(_rate(one) or 0 for one in row.attempts) if len(self.sides) > 1 else 1
            return row.disagree and any((_rate(one) or 0) < best for one in with_reason(row))

        having = [row for row in self.rows if with_reason(row)]
        return [row for row in having if lost(row)] or having

    def neighbours(self, problem: str, among: Sequence[GridRow]) -> tuple[str | None, str | None]:
        """The problems of `among` that come before and after this one."""
        wanted, every = {row.problem for row in among}, [row.problem for row in self.rows]
        at = every.index(problem)
        before, after = (
            next((one for one in some if one in wanted), None) for some in (every[:at][::-1], every[at + 1 :])
        )
        return before, after


class Attempt(NamedTuple):
    """All that is shown of one attempt."""

    cell: Cell
    unit: UnitResult
    transcript: list[Passage]
    grading: list[Passage]
    flags: tuple[Flag, ...]


def grid(run: Given, *others: Given) -> Grid:
    """Lay out each problem's attempts by side. The sides are given as to `compare`, and one will do."""
    sides = find_sides([run, *others], least=1).runs
    problems = shared_problems(sides)
    columns = [defaultdict[str, list[Cell]](list) for _ in sides]
    for number, side in enumerate(sides):
        for stored in side:
            place = {"side": letter(number), "run": str(stored.folder)}
            with opened(stored.folder, checked=True) as source:
                for unit in source.units():
                    cell = Cell(**place, unit=unit.id, outcome=unit.outcome, reason=unit.reason)
                    columns[number][unit.problem].append(cell)
    rows = (_row(problem, [tuple(column[problem]) for column in columns]) for problem in problems)
    return Grid(
        benchmark=sides[0][0].manifest.benchmark,
        sides=tuple(
            GridSide(letter=letter(number), name=name, runs=tuple(str(one.folder) for one in side))
            for number, (name, side) in enumerate(zip(names(sides), sides, strict=True))
        ),
        # A shard has no attempt at some problems.
        rows=tuple(row for row in rows if any(row.attempts)),
        cautions=tuple(origin_cautions(sides)),
    )


def attempt(cell: Cell) -> Attempt:
    """Read the attempt in a grid's cell."""
    with opened(Path(cell.run), checked=True) as run:
        unit = run.unit(cell.unit)
        return Attempt(cell, unit, run.transcript(unit), list(grading_passages(unit)), flags_of(run, unit))


def _row(problem: str, attempts: Sequence[tuple[Cell, ...]]) -> GridRow:
    rates = {rate for rate in map(_rate, attempts) if rate is not None}
    disagree = len(rates) > 1 if len(attempts) > 1 else bool(rates - {0, 1})
    return GridRow(problem=problem, attempts=tuple(attempts), disagree=disagree)


def _rate(cells: Sequence[Cell]) -> Fraction | None:
    """The pass rate of those that are scored."""
    scored = [cell.outcome is Outcome.PASSED for cell in cells if cell.outcome.scored]
    return Fraction(sum(scored), len(scored)) if scored else None
