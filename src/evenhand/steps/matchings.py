"""Which steps of different plans do the same work, as a model saw it, and the run's matchings/ folder that holds that.

A matching names plans by their hashes and names no folder, so it holds for any copy of a run.
"""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, model_validator

from evenhand.records.base import ZERO, Money, Record, digest
from evenhand.records.errors import InputError
from evenhand.records.key import ModelKey
from evenhand.records.steps import PlanStep

FOLDER, FILE = "matchings", "matching.json"


def plan_hash(steps: Iterable[PlanStep]) -> str:
    """Hash a plan. The record of its steps has the same hash."""
    return digest([[step.id, step.goal, step.needs] for step in steps])


class StepMatch(Record):
    """Steps of the anchor and steps of another plan that together do the same work."""

    anchor: tuple[str, ...]
    steps: tuple[str, ...]
    reason: str = ""


def check_groups(groups: Iterable[StepMatch], anchor: Iterable[PlanStep], steps: Iterable[PlanStep]) -> None:
    """Check the matcher's groups. Raise ValueError, in words that the matcher can act on."""
    known = {"A": {step.id for step in anchor}, "B": {step.id for step in steps}}
    used: set[tuple[str, str]] = set()
    for group in groups:
        for plan, ids in (("A", group.anchor), ("B", group.steps)):
            if not ids:
                raise ValueError(f"a group has no step of plan {plan}")
            for step in ids:
                if step not in known[plan]:
                    raise ValueError(f"plan {plan} has no step {step[:80]!r}")
                if (plan, step) in used:
                    raise ValueError(f"step {step!r} of plan {plan} is named twice")
                used.add((plan, step))


class Alignment(Record):
    """All the plans for one problem, by hash. Each is aligned with one of them, the anchor."""

    anchor: str
    plans: dict[str, tuple[PlanStep, ...]]
    groups: dict[str, tuple[StepMatch, ...]] = Field(default_factory=dict)
    """For each plan but the anchor."""

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if any(plan_hash(steps) != plan for plan, steps in self.plans.items()):
            raise ValueError("a plan does not have the hash that it is stored under")
        if self.anchor not in self.plans or self.groups.keys() != self.plans.keys() - {self.anchor}:
            raise ValueError("every plan but the anchor needs its groups")
        for plan, groups in self.groups.items():
            check_groups(groups, self.plans[self.anchor], self.plans[plan])
        return self

    def rows(self, among: Iterable[str] | None = None) -> list[dict[str, tuple[str, ...]]]:
        """The pieces of work that can be compared, in the anchor's order: for each plan, its steps that do that piece.

        Groups that share a step of the anchor are joined, so that no step is divided between rows. A row is left out
        unless two of the plans, all or those `among`, have steps in it.
        """
        plans = set(self.plans if among is None else among)
        groups = {plan: groups for plan, groups in self.groups.items() if plan in plans}
        order = [step.id for step in self.plans[self.anchor]]
        row_of = {step: {step} for step in order}
        for group in (group for some in groups.values() for group in some):
            joined = set().union(*(row_of[step] for step in group.anchor))
            row_of.update(dict.fromkeys(joined, joined))
        rows = []
        for anchors in dict.fromkeys(tuple(step for step in order if step in row_of[first]) for first in order):
            row = {self.anchor: anchors} if self.anchor in plans else {}
            for plan, some in groups.items():
                if ids := {step for group in some if group.anchor[0] in anchors for step in group.steps}:
                    row[plan] = tuple(step.id for step in self.plans[plan] if step.id in ids)
            if len(row) > 1 or len(row) == len(plans):
                rows.append(row)
        return rows

    def unmatched(self, among: Iterable[str] | None = None) -> dict[str, tuple[str, ...]]:
        """For each plan, its steps that are in none of the rows."""
        plans = list(self.plans if among is None else among)
        placed = {(plan, step) for row in self.rows(plans) for plan, steps in row.items() for step in steps}
        return {plan: tuple(step.id for step in self.plans[plan] if (plan, step.id) not in placed) for plan in plans}


class Matching(Record):
    """The aligned plans, as `matching.json` holds them."""

    format: Literal[1] = 1
    made_by: Literal["model"] = "model"
    matcher: ModelKey
    scripted: bool
    prompt: str
    """The hash of what the matcher is told."""
    made: str
    calls: int = 0
    spent_usd: Money = ZERO
    unsettled_usd: Money = ZERO
    reused: int = 0
    """The alignments taken from this matcher's earlier matchings, which hold their cost."""
    problems: dict[str, Alignment]

    @property
    def label(self) -> str:
        """The note that is shown wherever the matching is used."""
        by = f"{self.matcher.name}, a script and no real model" if self.scripted else self.matcher.name
        return f"model-made, by {by}"


def find(runs: Iterable[Path], plans: Mapping[str, Collection[str]]) -> Matching | None:
    """The latest matching in these runs' folders that has all the `plans`, which are hashes by problem."""
    return next((matching for _, matching in reversed(stored(runs)) if covers(matching, plans)), None)


def stored(runs: Iterable[Path]) -> list[tuple[Path, Matching]]:
    """Each matching with its folder, oldest first."""
    paths = (path for run in runs for path in sorted(run.glob(f"{FOLDER}/*/{FILE}")))
    return sorted(((path.parent, read(path)) for path in paths), key=lambda found: found[1].made)


def covers(matching: Matching, plans: Mapping[str, Collection[str]]) -> bool:
    has = matching.problems
    needed = {problem: set(hashes) for problem, hashes in plans.items() if len(set(hashes)) > 1}
    return all(problem in has and hashes <= has[problem].plans.keys() for problem, hashes in needed.items())


def read(path: Path) -> Matching:
    try:
        return Matching.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except ValidationError as error:
        first = error.errors()[0]
        if any(one["loc"] == ("format",) for one in error.errors()):
            raise InputError(f"{path} is in a format that only a later release of Evenhand reads.") from error
        raise InputError(f"{path} is damaged ({first['msg']}). Delete it, and match the runs again.") from error
