"""What the readers of other tools' logs share."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from evenhand.exchange.imported import AgentAndModel
from evenhand.inputs.other_tools import json_objects
from evenhand.inputs.text import read_text
from evenhand.records.base import storable
from evenhand.records.check import Check, CheckResult, Finding, Status
from evenhand.records.errors import InputError
from evenhand.records.outcome import Cause, Outcome
from evenhand.records.problem import Problem, Snapshot
from evenhand.records.reasons import Reason
from evenhand.records.unit import Claim, Try
from evenhand.runner.unit import classify

CHECK, DETAIL = "score", 2000


class Asked(NamedTuple):
    """The user's choices among what a log holds."""

    side: AgentAndModel
    k: int | None = None
    scorer: str | None = None
    min_score: float | None = None
    task: str | None = None
    better: str | None = None
    reward: str | None = None
    """From `--columns`. For lm-eval's samples, which are a table too, it names the metric."""

    def refuse(self, what: str, *unused: str) -> None:
        for name in unused:
            if getattr(self, name) is not None:
                raise InputError(f"--{name.replace('_', '-')} has no effect on {what}. Leave it out.")

    def attempts(self, most: int, source: Path) -> int:
        if self.k is not None and self.k < most:
            raise InputError(f"-k is {self.k}, but {source} has {most} trials of a task. No trial is ever dropped.")
        return self.k or most

    def model(self, logged: str | None, source: Path) -> str | None:
        if logged and self.side.model not in (None, logged):
            raise InputError(f"{source} is of the model {logged}, and not of {self.side.model}. Leave --model out.")
        return logged or self.side.model


class LogRecord(BaseModel):
    """The fields of a log that an import reads. Any other is ignored."""

    model_config = ConfigDict(defer_build=True, protected_namespaces=(), coerce_numbers_to_str=True)


R = TypeVar("R", bound=LogRecord)


def checked(kind: type[R], value: Any, where: object, tool: str) -> R:
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise InputError(f"{where} is not as {tool} writes it: {field}{': ' if field else ''}{first['msg']}.") from None


def objects_in(path: Path) -> Iterator[Any]:
    return json_objects(read_text(path), path)


def only(found: Sequence[Any], path: Path) -> Any:
    if len(found) != 1:
        raise InputError(f"{path} holds {len(found):,} logs, and an import takes one.")
    return found[0]


def problem(name: str, question: str = "", *, content: str | None = None, tags: Mapping[str, Any] = {}) -> Problem:
    """Make the problem of an imported sample.

    `content` is a hash of what was asked and how it was graded, so that unlike imports are not compared.
    """
    plain = {storable(key): storable(str(value)) for key, value in tags.items() if isinstance(value, str | int)}
    return Problem(
        id=storable(name),
        instruction=storable(question),
        solution="",
        checks=(Check(id=CHECK),),
        reference=content,
        tags={key: value for key, value in plain.items() if len(value) <= 200},
    )


def never_begun(known: int, planned: int) -> list[Problem]:
    """Stand in for the problems that a log counts and does not name."""
    return [problem(f"(problem {at + 1}, never begun)") for at in range(known, planned)]


def numbers(values: Mapping[str, object]) -> dict[str, float]:
    return {storable(name): float(n) for name, n in values.items() if isinstance(n, int | float) and abs(n) < 1e15}


def with_whole_metrics(tries: Sequence[tuple[str, int, Try]]) -> Iterator[tuple[str, int, Try]]:
    """Keep only the metrics that every scored unit has, from 0 to 1. The mean of any other would mislead."""
    kept: set[str] | None = None
    for *_, tried in tries:
        if tried.outcome.scored:
            own = {name for name, value in tried.checks[0].metrics.items() if 0 <= value <= 1}
            kept = own if kept is None else kept & own
    for name, attempt, tried in tries:
        checks = tuple(
            check.model_copy(update={"metrics": {key: n for key, n in check.metrics.items() if key in (kept or ())}})
            for check in tried.checks
        )
        yield name, attempt, tried.model_copy(update={"checks": checks})


def verdict(passed: bool, detail: str, credit: float = 0) -> Finding:
    status = Status.PASS if passed else Status.FAIL
    return Finding(check=CHECK, status=status, detail=storable(detail), credit=0 if passed else credit)


def judged(
    finding: Finding,
    reply: str | None = None,
    metrics: Mapping[str, float] = {},
    claim: Claim | None = None,
    reason: Reason | None = None,
) -> Try:
    """Make the try of an imported sample from its verdict.

    `reason` is why it missed, if it did, where the log shows more of that than the reply does.
    """
    detail = "" if finding.status is Status.PASS else storable(finding.detail[:DETAIL])
    check = CheckResult(id=CHECK, status=finding.status, detail=detail, credit=finding.credit, metrics=dict(metrics))
    outcome, cause, detail = classify((), [check])
    snapshot = None if reply is None else Snapshot(answer=storable(reply))
    return Try(
        number=0,
        outcome=outcome,
        cause=cause,
        detail=detail,
        checks=(check,),
        snapshot=snapshot,
        claim=claim,
        reason=reason,
    )


def unscored(cause: Cause | None, detail: str, claim: Claim | None = None) -> Try:
    return Try(number=0, outcome=Outcome.INFRASTRUCTURE, cause=cause, detail=storable(detail[:DETAIL]), claim=claim)
