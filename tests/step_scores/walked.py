"""Planned tries, written from the oracle's verdict on each snapshot."""

from evenhand import Check, Status
from evenhand.records.check import CheckResult
from evenhand.records.problem import Snapshot
from evenhand.records.steps import StepRecord, StepStatus
from evenhand.records.unit import Try
from evenhand.runner.unit import classify

CHECKS = (Check(id="w", weight=1), Check(id="x", weight=2), Check(id="y", weight=3), Check(id="z", weight=4))
LETTERS = {"P": Status.PASS, "F": Status.FAIL, "N": Status.NOT_ATTEMPTED, "?": Status.INFRA, "S": Status.SKIPPED}


def verdict(letters, checks=CHECKS):
    """A letter for each check. A digit is a fail with that many tenths of credit."""
    return tuple(
        CheckResult(
            **dict(check),
            status=LETTERS.get(letter, Status.FAIL),
            credit=int(letter) / 10 if letter.isdigit() else 0,
            detail="" if letter == "P" else f"{check.id} is wrong",
        )
        for check, letter in zip(checks, letters, strict=True)
    )


def walked(verdicts, steps="a b c integration", due="w x y z", checks=CHECKS):
    """`verdicts` has the start's, then one for each step reached."""
    verdicts, ids = verdicts.split(), steps.split()
    records = [
        StepRecord(id=name, goal=f"Do {name}.", checks=tuple(due.split()[at : at + 1])) for at, name in enumerate(ids)
    ]
    for at in range(len(verdicts) - 1):
        ends = {"before": f"s{at}", "after": f"s{at + 1}", "started": at, "finished": at + 1}
        records[at] = records[at].model_copy(update=ends | {"status": StepStatus.DONE})
    graded = {f"s{at}": verdict(letters, checks) for at, letters in enumerate(verdicts)}
    last = verdict(verdicts[-1], checks)
    outcome, cause, detail = classify((), last)
    left = {"steps": tuple(records), "graded": graded, "snapshot": Snapshot(archives=tuple(graded))}
    return Try(number=0, outcome=outcome, cause=cause, detail=detail, checks=last, **left)
