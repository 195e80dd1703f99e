"""Stops a run whose first units all end in an error of the agent's set-up, which would otherwise score 0%."""

from itertools import islice

from evenhand.records.agent import SetupFault
from evenhand.records.outcome import Cause, Event, Outcome
from evenhand.records.unit import Try, Unit
from evenhand.runner.planning.plan import Plan
from evenhand.store.evidence import Evidence

FIRST_UNITS = 5
_UNSCORED = {"outcome": Outcome.INFRASTRUCTURE, "cause": Cause.SETUP, "gradable": False, "checks": ()}


class SetupCheck:
    """Looks for set-up errors in the plan's first units.

    It does not take the first to end, since those would be the quick failures, however well the rest do. Any unit
    that passes meanwhile shows that the set-up works.
    """

    def __init__(self, plan: Plan, evidence: Evidence) -> None:
        self._agent, self._evidence = plan.agent, evidence
        self._first = {unit.id: unit for unit in islice(plan.units(), FIRST_UNITS)}
        self._faulty: dict[str, tuple[Try, SetupFault]] = {}
        self._watching = plan.recipe.setup_check
        self.stop: Event | None = None

    def recall(self) -> None:
        """Count the first units that an earlier session scored. If it scored them all, it found no fault."""
        last = {unit: tries[-1] for unit in self._first if (tries := self._evidence.tries(unit))}
        scored = {unit: tried for unit, tried in last.items() if tried.outcome.scored}
        self._watching &= len(scored) < len(self._first)
        for unit, tried in scored.items():
            self.note(self._first[unit], tried)

    def note(self, unit: Unit, tried: Try) -> dict[str, tuple[Try, Try]]:
        """Note how a unit ended. Returns each try that this takes the score from, as it was and as it is now stored."""
        if not self._watching:
            return {}
        if fault := self._agent.setup_fault(unit.problem, tried):
            self._faulty[unit.id] = tried, fault
        elif (unit.id in self._first or tried.outcome is Outcome.PASSED) and not self.stop:
            self._watching, self._faulty = False, {}
        self.stop = self.stop or self._reason_to_stop()
        if not self.stop:
            return {}
        faulty, self._faulty = self._faulty, {}
        taken = {
            name: (was, was.model_copy(update=_UNSCORED | {"detail": its.error}))
            for name, (was, its) in faulty.items()
            if was.outcome.scored
        }
        for name, (_, now) in taken.items():
            self._evidence.put_try(name, now)
        return taken

    def _reason_to_stop(self) -> Event | None:
        if not self._first.keys() <= self._faulty.keys():
            return None
        faults = [self._faulty[unit][1] for unit in self._first]
        if len({fault.evidence for fault in faults} - {None}) > 1:
            return None
        which = f"The first {len(faults)} units all" if faults[1:] else "The only unit"
        return Event(Cause.SETUP, f"{which} ended in an error of the set-up. {faults[0].error} {faults[0].fix}")
