"""An experiment's looks: the order of its problems, and what the rule makes of its units so far."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from evenhand.options.recipe import Recipe
from evenhand.records.base import digest
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.unit import UnitResult, unit_id
from evenhand.results import derive
from evenhand.statistics.groups import Groups, joined_across
from evenhand.statistics.significance import ALPHA, Level
from evenhand.stopping.boundaries import boundaries, level_of
from evenhand.stopping.rule import Rule
from evenhand.store.evidence import Evidence
from evenhand.store.folder import reading
from evenhand.store.manifest import RunManifest

Reader = Callable[[Sequence[str]], Sequence[tuple[float, float]] | None]
"""Gives one arm's lowest and highest pass rate at each of these problems, or None if it has not finished them."""


@dataclass(frozen=True, kw_only=True)
class LevelAtLook(Level):
    """The level of a test at one look. Its interval holds whatever made the experiment stop there."""

    size: int
    look: int

    @property
    def alpha(self) -> float:
        return level_of(boundaries(self.size, ALPHA / self.tests).winning[self.look])

    def p_value(self, plain: float) -> float:
        return boundaries(self.size, ALPHA / self.tests).p_value(self.look, plain)


class Looks:
    """Takes the planned looks at an experiment, each as soon as every arm that still runs has finished its problems."""

    def __init__(self, groups: Mapping[str, str], readers: Sequence[Reader], recipe: Recipe) -> None:
        """`groups` has every problem, with its group if it is in one."""
        together: defaultdict[int, list[str]] = defaultdict(list)
        whole = Groups(list(groups.values()))
        self.typical_size = whole.typical_size
        for problem, place in zip(groups, whole.index, strict=True):
            together[place].append(problem)
        shuffled = sorted(together.values(), key=lambda problems: digest([str(recipe.seed), 0, min(problems)]))
        self.rule, self.recipe = Rule(len(shuffled), len(readers), recipe.max_drop), recipe
        self.order = [problem for problems in shuffled for problem in problems]
        ends = list(accumulate(map(len, shuffled)))
        self.ends = [ends[size - 1] for size in self.rule.boundaries.looks]
        """How many problems each look covers."""
        self._groups, self._readers = groups, readers
        self.bounds = np.zeros((len(readers), len(self.order), 2))
        """Each arm's lowest and highest pass rate at each problem that it was read for."""

    def stretch(self, look: int) -> list[str]:
        """Return the problems that this look adds."""
        return self.order[self.ends[look - 1] if look else 0 : self.ends[look]]

    def groups(self, look: int) -> Groups:
        return Groups([self._groups[problem] for problem in self.order[: self.ends[look]]], self.typical_size)

    def typical_size_of(self, problems: Sequence[str]) -> float:
        """Return the size of a typical problem's group among these, whether or not they have run."""
        return Groups([self._groups[problem] for problem in problems]).typical_size

    def take_next(self) -> bool:
        """Take the next look, and return whether that could be done."""
        if not self.rule.open.any():
            return False
        problems, end = self.stretch(look := self.rule.looks), self.ends[look]
        for arm in np.flatnonzero(self.rule.running).tolist():
            if (found := self._readers[arm](problems)) is None:
                return False
            self.bounds[arm, end - len(problems) : end] = found
        self.rule.look(self.bounds[:, :end, 0], self.bounds[:, :end, 1], self.groups(look))
        return True

    def take_all(self) -> None:
        while self.take_next():
            pass

    def last_look(self, *arms: int) -> int:
        """Return the last look that one arm had, or a pair of them."""
        return int(self.rule.last_look[arms].max())

    def sample(self, *arms: int) -> list[str]:
        """Return the problems on which one arm, or a pair of them, was last looked at."""
        return self.order[: self.ends[self.last_look(*arms)]]

    def level(self, look: int, tests: int) -> Level:
        return LevelAtLook(tests, size=self.rule.boundaries.looks[-1], look=look)

    @property
    def used(self) -> list[int]:
        """How many problems each arm was looked at on."""
        return [self.ends[self.last_look(arm)] for arm in range(len(self._readers))]

    @property
    def stopped_early(self) -> bool:
        return not self.rule.open.any() and min(self.used) < len(self.order)


def looks_at(arms: Sequence[tuple[Evidence, RunManifest]]) -> Looks:
    """Prepare the looks at these arms' evidence."""
    groups = joined_across([{problem.id: problem.group for problem in evidence.described()} for evidence, _ in arms])
    return Looks(groups, [_reader(*arm) for arm in arms], arms[0][1].recipe)


def replay(arms: Iterable[tuple[Path, RunManifest]], *, corrections: bool = True) -> Looks:
    """Take every look that the stored units allow. These are the looks that were taken while they ran."""
    with ExitStack() as stack:
        opened = [(stack.enter_context(reading(folder)), manifest) for folder, manifest in arms]
        looks = looks_at([(one if corrections else one.without_corrections(), manifest) for one, manifest in opened])
        looks.take_all()
    return looks


def _reader(evidence: Evidence, manifest: RunManifest) -> Reader:
    k = manifest.recipe.k

    def read(problems: Sequence[str]) -> list[tuple[float, float]] | None:
        wanted = {unit_id(problem, attempt) for problem in problems for attempt in range(k)}
        sure, unsure = dict.fromkeys(problems, 0), dict.fromkeys(problems, 0)
        for unit, _ in derive.units(evidence, k, manifest.key, keep=wanted.__contains__):
            if _is_cut_off(unit):
                return None
            if unit.redrawn or not unit.outcome.scored:
                unsure[unit.problem] += 1
            else:
                sure[unit.problem] += unit.outcome is Outcome.PASSED
        return [(sure[problem] / k, (sure[problem] + unsure[problem]) / k) for problem in problems]

    return read


def _is_cut_off(unit: UnitResult) -> bool:
    """A unit that was lost to a fault does not hold a look up. The look counts it whichever way it might fall."""
    return unit.outcome is Outcome.NOT_RUN or unit.cause in (Cause.INTERRUPTED, Cause.RUN_CAP)
