"""What an audit found, and how a judge's verdicts compare with labels."""

from pathlib import Path
from typing import Literal

from evenhand.records.base import ZERO, Money, Record

FlawKind = Literal["unsolved", "flaky", "idle", "cheated", "unscored"]


class Control(Record):
    """One agent of known result, and how its units came out."""

    name: str
    passed: int
    planned: int
    unscored: int
    ok: bool


class Flaw(Record):
    problem: str
    control: str
    kind: FlawKind
    hole: str
    remedy: str
    detail: str = ""


class Audit(Record):
    format: Literal[1] = 1
    ok: bool
    benchmark: str
    hash: str
    sandbox: str | None
    problems: int
    controls: tuple[Control, ...]
    flaws: tuple[Flaw, ...]
    recorded: bool
    """Later runs on this machine show its verdict."""
    notes: tuple[str, ...]
    models: tuple[str, ...] = ()
    """Those that grade. The verdict holds for them alone."""
    scripted: bool = False
    max_usd: Money | None = None
    spent_usd: Money = ZERO
    unsettled_usd: Money = ZERO


class JudgeAgreement(Record):
    """How far one judge, or the whole panel, agrees with the labels."""

    judge: str
    rate: float | None
    """The share of verdicts that agree with their labels. Withheld while an answer has no verdict."""
    interval: tuple[float, float] | None
    bounds: tuple[float, float]
    """What the answers with no verdict allow."""
    kappa: float | None
    """Cohen's. Withheld as the rate is, and undefined where all verdicts and labels are the same."""
    true_passes: int
    true_fails: int
    false_passes: tuple[str, ...]
    """The answers that it passed, and that are labelled fail."""
    false_fails: tuple[str, ...]
    no_verdict: int
    unreadable_replies: int
    cost_usd: Money


class Agreement(Record):
    format: Literal[1] = 1
    status: Literal["complete", "partial"]
    folder: Path
    answers: int
    labelled_pass: int
    scripted: bool
    panel: JudgeAgreement
    judges: tuple[JudgeAgreement, ...]
    max_usd: Money | None
    spent_usd: Money
    unsettled_usd: Money
    why_partial: str = ""
