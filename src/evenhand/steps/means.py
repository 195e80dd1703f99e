"""Steps' scores with what they used, for one unit and over many."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from statistics import fmean
from typing import NamedTuple

from evenhand.ledger.totals import Totals
from evenhand.records.base import ZERO
from evenhand.records.call import Call, Role
from evenhand.records.steps import PlanScores, StepMeans, StepRecord, StepScore, StepSummary, StepUsage
from evenhand.records.unit import Tokens, Try, UnitResult
from evenhand.steps.gains import score_steps

StepGroup = Sequence[StepScore]
"""One unit's step, or those of its steps that together do one piece of work."""


def step_scores(tried: Try, calls: Sequence[Call] | None) -> tuple[StepScore, ...]:
    """Score a try's steps. Without `calls`, which a regrade does not hold, their cost is unknown."""
    scores = zip(tried.steps, score_steps(tried.steps, tried.graded), strict=True)
    return tuple(score.model_copy(update={"usage": _usage(step, calls)}) for step, score in scores)


def _usage(step: StepRecord, calls: Sequence[Call] | None) -> StepUsage:
    seconds, totals = round(max(step.finished - step.started - step.away, 0), 3), Totals()
    if calls is None:
        return StepUsage(seconds=seconds)
    for call in calls:
        if call.sent.role is Role.AGENT and step.started <= call.sent.started < step.finished:
            totals.add(call)
    tokens = totals.tokens.get(Role.AGENT, Tokens())
    silent = tokens.calls and not tokens.input + tokens.output and (totals.unpriced or totals.unsettled)
    return StepUsage(
        cost_usd=None if totals.unpriced or (totals.unsettled and not totals.spent) else totals.spent,
        unsettled_usd=totals.unsettled,
        calls=tokens.calls,
        input_tokens=None if silent else tokens.input,
        output_tokens=None if silent else tokens.output,
        seconds=seconds,
    )


class UnitSteps(NamedTuple):
    unit: str
    steps: tuple[StepScore, ...]


UnitsByPlan = dict[str, list[UnitSteps]]
"""The units of one problem, by the hash of the plan that they followed."""


class StepTotals:
    """Collects the steps of scored units, by problem and plan."""

    def __init__(self) -> None:
        self.problems: defaultdict[str, UnitsByPlan] = defaultdict(dict)

    def add(self, unit: UnitResult) -> None:
        if unit.plan and unit.outcome.scored:
            self.problems[unit.problem].setdefault(unit.plan, []).append(UnitSteps(unit.id, unit.steps))

    def scores(self) -> tuple[PlanScores, ...]:
        return tuple(
            PlanScores(
                problem=problem,
                plan=plan,
                units=tuple(one.unit for one in units),
                steps=tuple(map(summary, zip(*(one.steps for one in units), strict=True))),
            )
            for problem, plans in self.problems.items()
            for plan, units in sorted(plans.items(), key=lambda item: -len(item[1]))
        )


def summary(tries: Sequence[StepScore]) -> StepSummary:
    return StepSummary(
        **dict(means([[step] for step in tries])),
        id=tries[0].id,
        goal=tries[0].goal,
        statuses=Counter(step.status for step in tries),
        ended=Counter(step.ended for step in tries if step.ended),
        rescued=sum(step.rescued for step in tries),
        stopped=sum(step.stopped for step in tries),
        models=tuple(dict.fromkeys(step.model for step in tries if step.model)),
        gained=_counts(step.gained for step in tries),
        repaired=_counts(step.repaired for step in tries),
        broke=_counts(step.broke for step in tries),
        missed=_counts(step.missed for step in tries),
        inherited=_counts(step.inherited for step in tries),
        fault=next((step.fault for step in tries if step.fault), ""),
    )


def means(attempts: Sequence[StepGroup]) -> StepMeans:
    graded = [attempt for attempt in attempts if not any(step.fault for step in attempt)]

    def points(name: str) -> float | None:
        return _mean([sum(getattr(step, name) for step in attempt) for attempt in graded])

    def used(name: str) -> float | None:
        each = [[getattr(step.usage, name) for step in attempt] for attempt in attempts]
        return _mean([None if None in values else sum(values) for values in each])

    def money(amounts: Sequence[Decimal | None]) -> Decimal | None:
        return None if None in amounts else round(sum(filter(None, amounts), ZERO) / len(attempts), 12)

    usages = [step.usage for attempt in attempts for step in attempt]
    due = any(step.due for attempt in attempts for step in attempt)
    return StepMeans(
        attempts=len(attempts),
        ungraded=len(attempts) - len(graded),
        gained_pct=points("gained_pct"),
        repaired_pct=points("repaired_pct"),
        broke_pct=points("broke_pct"),
        after_pct=_mean([attempt[-1].after_pct for attempt in graded]),
        met=sum(not any(step.missed for step in attempt) for attempt in graded) if due else None,
        met_before=sum(all(step.met_before for step in attempt) for attempt in attempts),
        inheriting=sum(bool(attempt[0].inherited) for attempt in attempts),
        usage=StepUsage(
            cost_usd=money([usage.cost_usd for usage in usages]),
            unsettled_usd=money([usage.unsettled_usd for usage in usages]) or ZERO,
            calls=used("calls"),
            input_tokens=used("input_tokens"),
            output_tokens=used("output_tokens"),
            seconds=used("seconds") or 0,
        ),
    )


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 9) if known and len(known) == len(values) else None


def _counts(checks: Iterable[Sequence[str]]) -> dict[str, int]:
    return dict(Counter(check for some in checks for check in some).most_common())
