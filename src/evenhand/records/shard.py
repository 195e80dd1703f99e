"""A part of a run's units, run apart, and what a merged run knows of its parts."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

from pydantic import Field

from evenhand.records.base import ZERO, Money, Record
from evenhand.records.outcome import Outcome

MAX_SHARDS = 10_000

Owns = Callable[[str, int], bool]
"""Whether a run holds this attempt at this problem."""


class Shard(NamedTuple):
    number: int
    """From 1."""
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"

    @classmethod
    def named(cls, name: object) -> "Shard":
        found = re.fullmatch(r"(\d{1,9})\s*(?:/|of)\s*(\d{1,9})", str(name).strip(), re.ASCII | re.IGNORECASE)
        if not found:
            raise ValueError("give I/N, such as 2/4 for the second of four shards")
        shard = cls(int(found[1]), int(found[2]))
        if not 1 <= shard.of <= MAX_SHARDS:
            raise ValueError(f"a run has 1 to {MAX_SHARDS:,} shards")
        if not 1 <= shard.number <= shard.of:
            raise ValueError(f"the shards are numbered from 1 to {shard.of}")
        return shard


def split(shard: str | None, problems: Iterable[str], k: int) -> Owns:
    """Return this shard's units. They are dealt in turn, so that a costly problem's attempts fall on many shards.

    The problems go by the hash of their ids: the key does not fix their order, and a table's may have a pattern.
    """
    if shard is None:
        return lambda problem, attempt: True
    number, of = Shard.named(shard)
    ranked = sorted(problems, key=lambda problem: hashlib.sha256(problem.encode()).digest())
    first = {problem: rank * k for rank, problem in enumerate(ranked)}
    return lambda problem, attempt: (first[problem] + attempt) % of == number - 1


def size(shard: str | None, units: int) -> int:
    """Return how many of a run's units `split` gives this shard."""
    number, of = Shard.named(shard or "1/1")
    return len(range(number - 1, units, of))


def only_a_part(shard: str | None) -> str:
    """Say why a shard is neither scored, compared nor regraded. Empty for a whole run."""
    if shard is None:
        return ""
    return f"It is only shard {shard}, and has no score. Merge the shards first: evenhand merge DIR... --out DIR"


class ShardSummary(Record):
    """What a shard's result says of the whole."""

    number: int
    of: int
    finished: bool
    """All of its own units are scored."""
    run_planned: int
    run_max_usd: Money | None

    @classmethod
    def of_run(cls, shard: str, outcomes: Mapping[Outcome, int], planned: int, cap: Decimal | None) -> "ShardSummary":
        number, of = Shard.named(shard)
        finished = all(outcome.scored for outcome, count in outcomes.items() if count)
        return cls(number=number, of=of, finished=finished, run_planned=planned, run_max_usd=cap)

    @property
    def name(self) -> str:
        return f"{self.number}/{self.of}"


class Merged(Record):
    """What a merged run says of its shards, by their numbers, as they were at the merge."""

    of: int
    out_of_money: tuple[int, ...] = ()
    missing: dict[int, Money | None] = Field(default_factory=dict)
    """With the share of the cap that each may have spent."""
    holds_shares: bool = True
    """Of an experiment's arms, only the first does."""

    @property
    def shares_usd(self) -> Decimal:
        return sum(filter(None, self.missing.values()), ZERO)

    @property
    def held_usd(self) -> Decimal:
        return self.shares_usd if self.holds_shares else ZERO
