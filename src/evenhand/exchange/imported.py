"""Imported results, whatever their source, and their conversion to a run."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evenhand.records.agent import AgentInfo
from evenhand.records.base import digest
from evenhand.records.call import Role
from evenhand.records.check import CheckResult, Status
from evenhand.records.corrections import Correction
from evenhand.records.errors import InputError
from evenhand.records.key import DETAILS, Budgets, Key, ModelKey
from evenhand.records.problem import Problem
from evenhand.records.unit import Try, unit_id
from evenhand.records.words import counted

UNKNOWN = "unknown"
MAX_ATTEMPTS, MAX_UNITS = 1000, 2_000_000
DIGITS = 12
"""Of a reward. Any more are the noise of adding floats."""
LISTED = 20


class AgentAndModel(NamedTuple):
    """Whose results these are."""

    agent: str | None
    model: str | None


@dataclass
class ImportedResults:
    name: str
    problems: Sequence[Problem]
    k: int
    tries: Iterable[tuple[str, int, Try]]
    """With their problem and attempt; any other unit is unscored. Read once, and a bad one raises InputError then."""
    agent: AgentInfo | None
    model: str | None
    scripted: bool = False
    hashed: bool = False
    """Each problem's `reference` is a hash of its content."""
    seconds: float = 0
    started: str | None = None
    notes: Sequence[str] = ()
    by: tuple[str, ...] = ()
    """The tags by which it is scored."""
    failed_in: Path | None = None
    """The run whose misses are its problems."""
    corrections: Sequence[Correction] = ()
    """Its tries hold the verdicts from before these."""

    def __post_init__(self) -> None:
        check_plan(self.name, len(self.problems), self.k)

    def units(self) -> Iterator[tuple[str, Try]]:
        """Yield each unit's id and try. Afterwards, `notes` also says what was missing."""
        found: Counter[str] = Counter()
        with_tokens = 0
        for problem, attempt, tried in self.tries:
            found[problem] += 1
            with_tokens += bool(tried.claim and tried.claim.tokens)
            yield unit_id(problem, attempt), tried
        notes = ["Imported: Evenhand scored these results, but did not run or grade them.", *self.notes]
        if short := [problem.id for problem in self.problems if found[problem.id] < self.k]:
            missing = counted(len(self.problems) * self.k - found.total(), "unit")
            notes.append(f"No result for {missing}: each problem needs {self.k}, and these lack some: {some(short, 5)}")
        if 0 < with_tokens < found.total():
            notes.append(f"Tokens are known for {with_tokens:,} of {counted(found.total(), 'unit')} only.")
        self.notes = notes

    def key(self) -> Key:
        known = {
            "benchmark": self.hashed and digest(sorted(problem.hash for problem in self.problems)),
            "problems": digest(sorted(problem.id for problem in self.problems)),
            "agent": self.agent,
            "models": self.model and {Role.AGENT: (ModelKey(name=self.model),)},
        }
        known = {name: value for name, value in known.items() if value}
        blank: dict[str, object] = {
            **dict.fromkeys(("benchmark", "oracle", "runner"), UNKNOWN),
            **dict.fromkeys(("context_window", "cap_mode", "sandbox", "sandbox_limits")),
            **{name: {} for name in ("models", "sampler", "toolchain")},
            "agent": AgentInfo(name=UNKNOWN, version=UNKNOWN),
            "budgets": Budgets(),
        }
        unknown = [name for name in Key.model_fields if name not in (*known, *DETAILS, "unknown")]
        return Key.model_validate(blank | known | {"unknown": unknown})


def check_plan(source: str, problems: int, k: int) -> None:
    if k > MAX_ATTEMPTS:
        raise InputError(f"{source} has {k:,} attempts at a problem, more than the limit of {MAX_ATTEMPTS:,}.")
    if problems * k > MAX_UNITS:
        raise InputError(f"{source}: {problems:,} problems of {k:,} attempts pass the limit of {MAX_UNITS:,} units.")


def some(names: Collection[str], most: int = LISTED) -> str:
    return ", ".join(name[:80] for name in list(names)[:most]) + (", ..." if len(names) > most else "")


def choose(sides: Collection[AgentAndModel], asked: AgentAndModel, source: str) -> AgentAndModel:
    """Pick the one agent and model that fit what was asked. Where the source names none, any name fits."""
    asked = AgentAndModel(*(name if any(side[at] for side in sides) else None for at, name in enumerate(asked)))
    fitting = [side for side in sides if all(name in (None, has) for has, name in zip(side, asked, strict=True))]
    exact = [side for side in fitting if side == asked]
    if len(fitting) == 1 or exact:
        return (exact or fitting)[0]
    flags = [" ".join(f"--{role} {name!r}" for role, name in side._asdict().items() if name) for side in sides]
    what = "the results of several agents or models, which are never mixed" if fitting else "no such agent or model"
    lines = "".join(f"\n  {flag}" for flag in flags[:LISTED]) + ("\n  ..." if len(flags) > LISTED else "")
    raise InputError(f"{source} holds {what}. Import one at a time, with:{lines}")


def graded(check: str, earned: float, detail: str) -> CheckResult:
    """Make a check from a reward. Only a full reward passes, and a fraction is credit in the weighted score."""
    if earned == 1:
        return CheckResult(id=check, status=Status.PASS)
    return CheckResult(id=check, status=Status.FAIL, detail=detail, credit=earned)
