"""Problems that count as one sampling unit, such as the questions on one passage."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

Name = TypeVar("Name", bound=Hashable)


class Groups:
    """Which problems are together, from each one's label. A problem without a label is alone.

    If all are in one group, each is taken alone, and what is found holds for that group only.
    If these problems are a sample of a benchmark, `typical` is the whole benchmark's `typical_size`.
    """

    def __init__(self, labels: Sequence[str], typical: float = 1) -> None:
        self._typical = typical
        places: dict[str | int, int] = {}
        self.index = [places.setdefault(label or at, len(places)) for at, label in enumerate(labels)]
        """Each problem's sampling unit, numbered in order of appearance."""
        self.single = len(places) == 1 < len(labels)
        if self.single:
            self.index = list(range(len(labels)))
        self.count = max(self.index, default=-1) + 1
        self.shared = self.count < len(labels)
        self.sizes = self.totals([1] * len(labels))

    def totals(self, values: Iterable[float]) -> list[float]:
        """Add up a figure of each problem within each sampling unit."""
        totals = [0.0] * self.count
        for place, value in zip(self.index, values, strict=True):
            totals[place] += value
        return totals

    def differences(self, differences: Iterable[float]) -> list[float]:
        """Turn each problem's difference into each sampling unit's, between -1 and 1.

        Their mean, times `scale`, is the mean over problems.
        """
        largest = max(self.sizes)
        return [total / largest for total in self.totals(differences)]

    @property
    def scale(self) -> float:
        return self.count * max(self.sizes) / len(self.index)

    @property
    def effective_count(self) -> float:
        """How many groups of equal size would say as much (Kish's effective sample size).

        A sample counts for fewer if the benchmark has large groups that it has not met.
        """
        own = len(self.index) ** 2 / sum(size * size for size in self.sizes)
        return min(own, round(len(self.index) / self._typical, 9))

    @property
    def typical_size(self) -> float:
        """The size of a typical problem's group."""
        return max(sum(size * size for size in self.sizes) / len(self.index), self._typical)

    @property
    def padding(self) -> float:
        """Among `differences`, what a typical problem's group would have if one side won all of it."""
        return self.typical_size / max(self.sizes)


def joined_across(sides: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Give all sides the same label for each problem: those that are together on any side are together on all."""
    problems = list(dict.fromkeys(problem for side in sides for problem in side))
    names = [[f"{n} {label}" for n, side in enumerate(sides) if (label := side.get(one))] for one in problems]
    return {problem: label or "" for problem, label in zip(problems, joined(names), strict=True)}


def joined(memberships: Sequence[Sequence[Name]]) -> list[Name | None]:
    """Give problems that share any name, also through others, one of those names. A problem with none gets None."""
    parent: dict[Name, Name] = {}

    def root(name: Name) -> Name:
        while (above := parent.setdefault(name, name)) != name:
            parent[name] = parent[above]
            name = above
        return name

    for names in memberships:
        for name in names[1:]:
            parent[root(name)] = root(names[0])
    return [root(names[0]) if names else None for names in memberships]
