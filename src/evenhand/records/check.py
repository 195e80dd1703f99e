"""A check as planned, and as it came out."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from evenhand.records.base import Record

Miss = Literal["no_answer", "cut_off", "holds_answer"]
"""A failing reply gives no answer that can be read, was cut off before one, or holds the expected one somewhere."""

APART, LIVE, FLAKY, OWN_TOOLS = "graded-apart", "graded-live", "flaky-verifier", "agents-tools"
UNGUARDED = "unguarded"
"""Labels of a task's units."""


class Status(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    NOT_ATTEMPTED = "NOT_ATTEMPTED"
    SKIPPED = "SKIPPED"
    INFRA = "INFRA"

    @property
    def decided(self) -> bool:
        """Whether the check says something about the agent. An undecided one never counts as a zero."""
        return self not in (Status.SKIPPED, Status.INFRA)


class Check(Record):
    id: str
    weight: float = Field(default=1, gt=0)
    required: bool = True
    category: str = ""
    judged: bool = False
    """Its status is a model's opinion. A run that has such a check needs `--judge-model`."""


class Ballot(Record):
    """What one judge made of a check."""

    judge: str
    passed: bool | None = None
    """None if it gave no verdict."""
    reason: str = ""
    unreadable: int = 0
    """How many of its replies could not be read."""


class Finding(Record):
    """What a benchmark reports of one check."""

    check: str
    status: Status
    detail: str = ""
    doubtful: bool = False
    """The machine may have caused this failure (a time limit, say), so the solution control must confirm it."""
    credit: float = Field(default=0, ge=0, le=1)
    """The share of its weight that a failed check still earns in the weighted score, such as a fractional reward."""
    judged: bool = False
    ballots: tuple[Ballot, ...] = ()
    miss: Miss | None = None
    labels: tuple[str, ...] = ()
    """What was learnt of the grading itself while it went on: LIVE, FLAKY, OWN_TOOLS or UNGUARDED."""
    metrics: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    """Further figures by name. Each gets a mean and an interval in the run's score."""


class CheckResult(Check):
    status: Status
    detail: str = ""
    credit: float = 0
    ballots: tuple[Ballot, ...] = ()
    miss: Miss | None = None
    labels: tuple[str, ...] = ()
    metrics: dict[str, float] = Field(default_factory=dict)
