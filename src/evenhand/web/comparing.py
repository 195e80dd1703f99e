"""Compare runs that are given by their ids."""

from pydantic import Field

from evenhand.comparison.compare import compare
from evenhand.comparison.sides import MAX_SIDES
from evenhand.records.comparison import Comparison
from evenhand.web.body import RequestBody
from evenhand.web.library import Library, require_ended


class CompareQuery(RequestBody):
    side: list[str] = Field(default_factory=list, max_length=MAX_SIDES)
    """Each is a run's id, several joined by commas to pool them, or an experiment's id."""
    vary: list[str] = Field(default_factory=list)
    allow_budget_mismatch: bool = False
    common: bool = False
    trust_import: bool = False
    by: list[str] = Field(default_factory=list, max_length=10)
    """Columns, for a comparison within each of their values."""


def compared(library: Library, asked: CompareQuery) -> Comparison:
    """Compare the sides. Raises ConflictError if one of them is still running."""
    sides = [[library.either(run.strip()) for run in side.split(",")] for side in asked.side if side]
    for folder in (folder for side in sides for folder in side):
        require_ended(folder)
    return compare(sides, by=[name for name in asked.by if name.strip()], **asked.model_dump(exclude={"side", "by"}))
