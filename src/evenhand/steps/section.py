"""The steps' part of a unit, a result and a comparison. `results/sections.py` loads it."""

from collections.abc import Sequence
from typing import Self

from evenhand.records.call import Call
from evenhand.records.result import Score
from evenhand.records.unit import Try, UnitResult
from evenhand.results.sections import Compared, Fields, Section
from evenhand.steps.matchings import plan_hash
from evenhand.steps.means import StepTotals, step_scores
from evenhand.store.manifest import RunManifest


class StepSection(Section):
    def __init__(self, manifest: RunManifest) -> None:
        super().__init__(manifest)
        self.totals = StepTotals()

    @staticmethod
    def unit_fields(last: Try, calls: Sequence[Call] | None) -> Fields:
        return {"plan": plan_hash(last.steps), "steps": step_scores(last, calls)} if last.steps else {}

    def add(self, unit: UnitResult) -> None:
        self.totals.add(unit)

    def result_fields(self, score: Score | None) -> Fields:
        return {"step": self.manifest.recipe.step, "plans": self.totals.scores()}

    @classmethod
    def comparison_fields(cls, sides: Sequence[Self], compared: Compared) -> Fields:
        # It needs NumPy, which a run's own result does without.
        from evenhand.steps.comparison import compare_steps

        steps = compare_steps([side.totals for side in sides], *compared)
        return {"step": sides[0].manifest.recipe.step, "steps": steps}


SECTION = StepSection
