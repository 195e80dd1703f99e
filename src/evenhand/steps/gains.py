"""What each step of a unit gained and broke, from the oracle's verdicts on the snapshots between steps."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from evenhand.records.check import Check, CheckResult, Status
from evenhand.records.steps import PlanStep, StepRecord, StepScore

EMPTY = ""
"""Stands for the archive of an empty work folder."""
BROKE_NOTHING = "broke-nothing"

Verdicts = Mapping[str, Sequence[CheckResult]]
"""By archive."""


def earned(check: CheckResult) -> float | None:
    """Return the share of its weight that a check earned, or None if it is undecided."""
    if not check.status.decided:
        return None
    return 1 if check.status is Status.PASS else check.credit if check.status is Status.FAIL else 0


def ends(step: StepRecord) -> tuple[str, ...]:
    """Return the archives from before and after a step, or nothing if it left none."""
    return (step.before or EMPTY, step.after) if step.after else ()


def score_steps(steps: Sequence[StepRecord], verdicts: Verdicts) -> Iterator[StepScore]:
    """Work out what each step gained and broke. A check counts only if it was decided before and after."""
    weights = {check.id: check.weight for checks in verdicts.values() for check in checks}
    whole = math.fsum(weights.values())

    def points(shares: Mapping[str, float]) -> float:
        return 100 * math.fsum(weights[check] * share for check, share in shares.items()) / whole if shares else 0

    best = dict.fromkeys(weights, 0.0)
    owed: set[str] = set()
    left = EMPTY
    for step in steps:
        start, left = ends(step) or (left, left)
        before, after = ({check.id: check for check in verdicts.get(archive, ())} for archive in (start, left))
        was, now = _decided(before.values()), _decided(after.values())
        best |= {check: max(best[check], share) for check, share in was.items()}
        known = [check for check in weights if check in was and check in now]
        gained = {c: now[c] - best[c] for c in known if now[c] > best[c]}
        repaired = {c: min(now[c], best[c]) - was[c] for c in known if min(now[c], best[c]) > was[c]}
        broke = {c: was[c] - now[c] for c in known if now[c] < was[c]}
        behind = [c for c in known if now[c] == was[c] and (now[c] < best[c] or (c in owed and now[c] < 1))]
        undecided = [check for check in weights if check not in was or check not in now]
        faults = (f"{c.id}: {c.status} {c.detail}" for c in (*after.values(), *before.values()) if not c.status.decided)
        reached = bool(step.after)
        yield StepScore(
            **step.model_dump(include={"id", "goal", "status", "ended", "model", "rescued"}),
            stopped=bool(step.stopped),
            gained=tuple(gained),
            repaired=tuple(repaired),
            broke=tuple(broke),
            inherited=tuple(behind) if reached else (),
            due=step.checks,
            missed=tuple(check for check in step.checks if now.get(check, reached) < 1),
            met_before=reached and bool(step.checks) and all(was.get(check) == 1 for check in step.checks),
            undecided=tuple(undecided) if reached else (),
            fault=next(faults, "Its snapshots were not graded.").strip()
            if reached and (undecided or not known)
            else "",
            gained_pct=points(gained),
            repaired_pct=points(repaired),
            broke_pct=points(broke),
            after_pct=points(now) if weights and len(now) == len(weights) else None,
        )
        owed.update(step.checks)


def checks_alone(checks: Sequence[Check], step: PlanStep) -> tuple[Check, ...]:
    """Return the checks of a step that is run alone: its own, and one more for breaking no earlier step's."""
    own = [check for check in checks if check.id in step.checks]
    if not any(check.required for check in own):
        own = [check.model_copy(update={"required": True}) for check in own]
    return (*own, Check(id=BROKE_NOTHING, weight=math.fsum(check.weight for check in own) / len(own)))


def results_alone(
    plan: Sequence[PlanStep], step: PlanStep, before: Sequence[CheckResult], after: Sequence[CheckResult]
) -> tuple[CheckResult, ...]:
    *own, last = checks_alone(after, step)
    earlier = {check for one in plan[: plan.index(step)] for check in one.checks}
    was, now = _decided(before), _decided(after)
    # An undecided check might have been anything, so it is left open only where that could matter.
    at_risk = [c for c in after if c.required and c.id in earlier and now.get(c.id, 0) < was.get(c.id, 1)]
    broke = [check for check in at_risk if check.id in was and check.id in now]
    status, detail = Status.PASS, ""
    if broke:
        status, detail = Status.FAIL, f"It broke {', '.join(check.id for check in broke)}. {broke[0].detail}"
    elif at_risk:
        fault = next((c.detail for c in (*after, *before) if c.id == at_risk[0].id and not c.status.decided), "")
        status, detail = Status.INFRA, f"Whether it broke {at_risk[0].id} is not known. {fault}"
    found = [check for check in own if isinstance(check, CheckResult)]
    return (*found, CheckResult(**dict(last), status=status, detail=detail.strip()))


def _decided(checks: Iterable[CheckResult]) -> dict[str, float]:
    return {check.id: share for check in checks if (share := earned(check)) is not None}
