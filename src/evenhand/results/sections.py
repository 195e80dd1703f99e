"""The parts of a result and of a comparison that a feature works out for itself.

Each feature has a module `evenhand.<feature>.section`, whose `SECTION` is a subclass of `Section`. It is loaded by
name, as the runner's hooks are, and it imports nothing of the runner's, so that reading a result stays quick.
"""

from collections.abc import Collection, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Self

from evenhand.records.call import Call
from evenhand.records.result import Score
from evenhand.records.unit import Try, UnitResult
from evenhand.store.manifest import RunManifest

FEATURES = ("steps", "reviews")

Fields = dict[str, Any]
"""Some fields of a record, by name."""


class Compared(NamedTuple):
    """What a comparison covers."""

    folders: Sequence[Sequence[str]]
    """Each side's runs."""
    problems: Sequence[str]
    unsure: Collection[str]
    """The problems that have a redrawn or an unscored unit."""
    experiment: Path | None


class Section:
    """Adds up one feature's part of a run, or of one side of a comparison."""

    def __init__(self, manifest: RunManifest) -> None:
        self.manifest = manifest

    @staticmethod
    def unit_fields(last: Try, calls: Sequence[Call] | None) -> Fields:
        """Return its fields of a `UnitResult`. `calls` is None in a regrade, which does not hold the agent's."""
        return {}

    def add(self, unit: UnitResult) -> None:
        """Count a planned unit, whatever became of it."""

    def result_fields(self, score: Score | None) -> Fields:
        """Return its fields of the `Result`."""
        return {}

    def side_fields(self, weighted_pct: float | None) -> Fields:
        """Return its fields of a comparison's `Side`."""
        return {}

    @classmethod
    def comparison_fields(cls, sides: Sequence[Self], compared: Compared) -> Fields:
        """Return its fields of the `Comparison`."""
        return {}


class Sections:
    """Every feature's section, used as one."""

    def __init__(self, manifest: RunManifest) -> None:
        self.each = [kind(manifest) for kind in _kinds()]

    def add(self, unit: UnitResult) -> None:
        for section in self.each:
            section.add(unit)

    def result_fields(self, score: Score | None) -> Fields:
        return _joined([section.result_fields(score) for section in self.each])

    def side_fields(self, weighted_pct: float | None) -> Fields:
        return _joined([section.side_fields(weighted_pct) for section in self.each])


def unit_fields(last: Try, calls: Sequence[Call] | None) -> Fields:
    return _joined([kind.unit_fields(last, calls) for kind in _kinds()])


def comparison_fields(sides: Sequence[Sections], compared: Compared) -> Fields:
    by_feature = zip(*(side.each for side in sides), strict=True)
    return _joined([sections[0].comparison_fields(sections, compared) for sections in by_feature])


@cache
def _kinds() -> list[type[Section]]:
    return [import_module(f"evenhand.{feature}.section").SECTION for feature in FEATURES]


def _joined(parts: Sequence[Fields]) -> Fields:
    return {name: value for part in parts for name, value in part.items()}
