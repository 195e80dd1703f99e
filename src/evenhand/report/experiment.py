"""What is said of an experiment before its comparison: its arms, its one cap, and the arms' notes."""

from collections.abc import Collection, Iterator, Mapping

from evenhand.records.base import ZERO
from evenhand.records.call import Source
from evenhand.records.layout import Fact
from evenhand.records.result import Result
from evenhand.records.words import duration, outcomes, usd
from evenhand.report import run
from evenhand.results.derive import TOO_FEW
from evenhand.shards import summary as shards

_GATES = {"failed": "; below --fail-under", "undecided": "; may end below --fail-under"}


def experiment_rows(arms: Mapping[str, Result]) -> Iterator[Fact]:
    results = list(arms.values())
    first, budgets = results[0], [result.budget for result in results]
    took = duration(max(result.seconds for result in results))
    yield "Arms", f"{len(results)} ({run.problems_and_attempts(first)}, in {took})"
    for name, result in arms.items():
        causes = ", ".join(f"{count.units:,} {cause}" for cause, count in result.causes.items())
        gate = _GATES.get(result.gate or "", "")
        yield "", f"{name}: {outcomes(result.outcomes)}{f' ({causes})' if causes else ''}{gate}"
    if first.failed_in:
        yield run.chosen_by_failure(first.failed_in)
    yield from shards.experiment_rows(first)
    # The comparison tells of an early stop.
    reasons = (one.stop_reason for one in results if not one.stopped_early)
    for reason in dict.fromkeys(filter(None, reasons)):
        yield "Stopped", reason
    unpriced = sum(budget.unpriced_calls for budget in budgets)
    spent = sum((budget.spent_usd for budget in budgets), ZERO)
    if spent or not unpriced:
        yield "Spent", f"{usd(spent)} over all arms"
    if unpriced:
        yield run.unpriced(unpriced).fact
    yield from run.unsettled(sum((budget.by_source.get(Source.UNSETTLED, ZERO) for budget in budgets), ZERO))
    yield from run.prices(results, brief=True)
    if first.budget.max_usd:
        yield "Cap", run.run_cap(first, spent, reached=any(budget.stopped for budget in budgets))
    conditions = [list(run.conditions(result)) for result in results]
    for fact in conditions[0]:
        if fact[0] in ("Audit", "Conditions") or all(fact in others for others in conditions):
            yield fact


def experiment_notes(arms: Mapping[str, Result], told: Collection[str], *, compared: bool) -> Iterator[str]:
    """The arms' notes but those already `told`. One that is not true of every arm names its arm."""
    for name, result in arms.items():
        for note in run.notes(result):
            # The comparison has its own note on too few attempts.
            if note in told or (compared and note.startswith(TOO_FEW)):
                continue
            everywhere = all(note in other.notes for other in arms.values())
            yield note if everywhere or note.startswith(f"In {name}: ") else f"In {name}: {note}"
