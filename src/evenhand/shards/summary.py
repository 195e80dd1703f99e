"""What is said of a shard and of a merged run, in the same words wherever it is shown."""

from collections.abc import Collection, Iterator

from evenhand.records.base import plain
from evenhand.records.layout import Fact
from evenhand.records.outcome import Outcome
from evenhand.records.result import Result
from evenhand.records.shard import size
from evenhand.records.words import counted, usd

LISTED = 8


def why_no_score(result: Result) -> str:
    """Say which part of the run a shard holds, and how much of that is scored. Empty for any other run."""
    if not result.shard:
        return ""
    shard, left = result.shard, result.unscored
    share = f"shard {shard.name}, with {result.planned:,} of the run's {counted(shard.run_planned, 'unit')}"
    return f"this is {share} ({f'{left:,} of them unscored' if left else 'all of them scored'})"


def cap_label(result: Result) -> str:
    return "Shard's cap" if result.shard else "Run cap"


def of_whole_cap(result: Result) -> str:
    """Return the words that follow a shard's own cap. Any other run has none."""
    total = result.shard and result.shard.run_max_usd
    return f" of the run's ${plain(total)}" if total else ""


def merged_rows(result: Result) -> Iterator[Fact]:
    """How many shards a merged run holds, and which are missing or ran out of money."""
    if not (merged := result.merged):
        return
    yield "Shards", f"{merged.of - len(merged.missing):,} of {merged.of:,} merged"
    if merged.missing:
        held = f"{usd(merged.shares_usd)} of the cap is held as unsettled" if merged.shares_usd else "cost unknown"
        yield "", f"missing: {listed(merged.missing, merged.of)}; {held}"
    if short := merged.out_of_money:
        yield "", f"{counted(len(short), 'shard')} ran out of money: {listed(short, merged.of)}"


def experiment_rows(arm: Result) -> Iterator[Fact]:
    """Say which part of an experiment a shard holds."""
    if shard := arm.shard:
        yield "Shard", f"{shard.name}, with {arm.planned:,} of each arm's {counted(shard.run_planned, 'unit')}"


def how_to_merge(result: Result, folder: str) -> str:
    assert result.shard
    return f"For a score, merge all {counted(result.shard.of, 'shard')}: evenhand merge {folder} OTHERS... --out DIR"


def other_ways_to_finish(result: Result, folder: str, *, new_cap: bool) -> Iterator[str]:
    """What to add to the advice to resume, for a shard or a merged run."""
    if result.shard:
        if new_cap:
            yield f"NEW_TOTAL is for all {counted(result.shard.of, 'shard')}, and this one gets its share."
        yield f"Or merge it as it is, and resume the merged run: evenhand merge {folder} OTHERS... --out DIR"
    elif _awaits_shards(result):
        yield f"Or, before that, add what is missing: evenhand merge {folder} MISSING... --out DIR"


def _awaits_shards(result: Result) -> bool:
    """Say whether shards are missing whose units no resume has run."""
    if not (merged := result.merged):
        return False
    theirs = sum(size(f"{number}/{merged.of}", result.planned) for number in merged.missing)
    return 0 < theirs <= result.outcomes[Outcome.NOT_RUN]


def listed(numbers: Collection[int], of: int) -> str:
    return ", ".join(f"{number}/{of}" for number in sorted(numbers)[:LISTED]) + (
        ", ..." if len(numbers) > LISTED else ""
    )
