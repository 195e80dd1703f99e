"""Splitting the difference between two sides' pass rates by the reasons for their misses."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from evenhand.comparison.tally import Tally
from evenhand.records.reasons import Gap, GapPart, Reason
from evenhand.records.words import counted, points

_NOISE = 1e-12


def gap_between(letters: tuple[str, str], tallies: Sequence[Tally], problems: Sequence[str]) -> Gap:
    """Split the gap on these problems. Each problem weighs the same, as it does in a pass rate."""
    (ours, our_counts), (theirs, their_counts) = (_shares(tally, problems) for tally in tallies)
    parts = [
        GapPart(
            reason=reason,
            difference=theirs.get(reason, 0) - ours.get(reason, 0),
            counts=(our_counts[reason], their_counts[reason]),
        )
        for reason in Reason
        if reason in ours or reason in theirs
    ]
    # Rounded as a comparison's difference is, so that both are written alike.
    whole = round(math.fsum(part.difference for part in parts), 12) + 0.0
    parts.sort(key=lambda part: round(part.difference if whole < 0 else -part.difference, 12))
    return Gap(sides=letters, difference=whole, parts=tuple(parts), summary=_summary(letters, whole, parts))


def _shares(tally: Tally, problems: Sequence[str]) -> tuple[Mapping[Reason, float], Counter[Reason]]:
    """Return the share of a side's attempts that each reason cost it, and the units with each."""
    shares: defaultdict[Reason, list[float]] = defaultdict(list)
    counts: Counter[Reason] = Counter()
    wanted = set(problems)
    for (problem, reason), count in tally.reasons.items():
        if problem in wanted:
            shares[reason].append(count / tally.problems[problem].count)
            counts[reason] += count
    return {reason: math.fsum(each) / len(problems) for reason, each in shares.items()}, counts


def _summary(letters: tuple[str, str], whole: float, parts: Sequence[GapPart]) -> str:
    if not whole:
        return ""
    largest = parts[0]
    (ahead, few), (behind, many) = list(zip(letters, largest.counts, strict=True))[:: 1 if whole > 0 else -1]
    size, gap = (points(round(abs(difference), 12), "") for difference in (largest.difference, whole))
    share = f"{size} of the {gap} points"
    if abs(largest.difference) > abs(whole) + _NOISE:
        share = f"{size} points, which other reasons narrow to {gap}"
    return (
        f"The largest reason why {behind} is behind {ahead} is {largest.reason} ({largest.reason.meaning}): "
        f"{share}, from {counted(many, 'unit')} of {behind} against {few:,} of {ahead}."
    )
