"""What a run's checks show beside the score: how much is a model's opinion, and which verifiers are doubtful."""

import math
from collections.abc import Iterator, Sequence

from evenhand.records.call import Role
from evenhand.records.check import APART, FLAKY, LIVE, OWN_TOOLS, UNGUARDED, CheckResult
from evenhand.records.key import Key
from evenhand.records.result import JudgedSummary
from evenhand.records.unit import UnitResult
from evenhand.records.words import some


class JudgedTotals:
    """Counts the checks that a model judged, over a run's units."""

    def __init__(self, key: Key) -> None:
        self._named = [model.name for model in key.models.get(Role.JUDGE, ())]
        self._voted: dict[str, None] = {}
        self._units = self._judged = self._checks = self._split = 0
        self._share = 0.0

    def add(self, unit: UnitResult) -> None:
        self._units += 1
        self._checks += len(unit.checks)
        if judged := [check for check in unit.checks if check.judged]:
            self._judged += len(judged)
            self._share += math.fsum(c.weight for c in judged) / math.fsum(c.weight for c in unit.checks)
            self._split += sum({True, False} <= {ballot.passed for ballot in check.ballots} for check in judged)
            self._voted |= dict.fromkeys(ballot.judge for check in judged for ballot in check.ballots)

    def judged(self, reviewer: str | None) -> JudgedSummary | None:
        """Return the totals, or None if no check was judged. The `reviewer` is not named among the judges."""
        if not self._judged:
            return None
        judges: Sequence[str] = [*self._voted] or [name for name in self._named if name != reviewer] or self._named
        return JudgedSummary(
            judges=tuple(judges),
            checks=self._judged,
            of_checks=self._checks,
            weight_pct=100 * self._share / self._units,
            split=self._split,
        )


_NAMED = 20
_NOTES = {
    LIVE: "Graded in the agent's live sandbox, where an agent could tamper with the verifier, because the task's own "
    "solution passes only there",
    OWN_TOOLS: "Passed with the agent's changes to HOME, the system or its tools, because the task's own solution "
    "needs such changes too",
    UNGUARDED: "Passed where a forged test report would not be noticed, because no test that must fail could be added",
    FLAKY: "The verifier is flaky, and failed on the same work only at times",
}


def unit_labels(planned: Sequence[str], checks: Sequence[CheckResult]) -> tuple[str, ...]:
    """Return the labels of a unit's problem, with those that its grading added."""
    found = [label for check in checks for label in check.labels]
    return tuple(label for label in dict.fromkeys((*planned, *found)) if not (label == APART and LIVE in found))


class VerifierNotes:
    """Collects the problems whose verifier was flaky, or had to run in the agent's sandbox."""

    def __init__(self) -> None:
        self._problems: dict[str, dict[str, None]] = {label: {} for label in _NOTES}

    def add(self, unit: UnitResult) -> None:
        for label in self._problems.keys() & {label for check in unit.checks for label in check.labels}:
            self._problems[label][unit.problem] = None

    def notes(self) -> Iterator[str]:
        return (f"{_NOTES[label]}: {some(names, _NAMED)}." for label, names in self._problems.items() if names)
