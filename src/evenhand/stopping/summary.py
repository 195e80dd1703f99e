"""What a comparison says of its looks: why it stopped, what that saved, and the corrected differences."""

from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from evenhand.records.base import ZERO
from evenhand.records.comparison import Comparison, Difference, Pair, Stopping
from evenhand.records.outcome import Outcome
from evenhand.records.result import Result
from evenhand.records.words import counted, points, usd
from evenhand.stopping.looks import Looks, replay
from evenhand.stopping.savings import FEWEST
from evenhand.store.manifest import RunManifest

WORTH_SAYING = 0.2
"""The share of its units from which an experiment is told that it could have saved them."""


def corrected(pair: Pair, looks: Looks, a: int, b: int) -> Pair:
    """Take out of a pair's differences what the stop has added to them, and say whether more units could decide it."""
    look, rule = looks.last_look(a, b), looks.rule
    if rule.open[a, b]:
        return pair.model_copy(update={"depends_on_unscored": True})
    groups, end = looks.groups(look), looks.ends[look]
    gaps = np.array(groups.differences((looks.bounds[a, :end] - looks.bounds[b, :end]).mean(-1).tolist()))
    bias = float(rule.bias(gaps * groups.scale))
    update: dict[str, object] = {"difference": _less(pair, bias)}
    if pair.weighted and pair.weighted.difference and pair.difference:
        # The weighted score is mostly the pass rate, and is overstated in about the same proportion.
        share = np.clip(pair.weighted.difference / pair.difference, 0, 1)
        update["weighted"] = pair.weighted.model_copy(update={"difference": _less(pair.weighted, share * bias)})
    if end < len(looks.order):
        update["depends_on_unscored"] = False
    return pair.model_copy(update=update)


def _less(found: Difference, bias: float) -> float | None:
    return None if found.difference is None else round(float(np.clip(found.difference - bias, *found.interval)), 12)


def with_looks(found: Comparison, looks: Looks, results: Sequence[Result]) -> Comparison:
    """Add how the experiment stopped. `results` are its arms'."""
    update = {
        "stopped_early": looks.stopped_early,
        "stopping": _stopping(looks, results, found.pairs[0]),
        "method": f"{found.method}; corrected for {counted(len(looks.ends), 'look')}",
    }
    if looks.stopped_early and len(found.sides) == 2:
        sample = f"On a sample of {looks.used[0]:,} of the {len(looks.order):,} problems"
        update["summary"] = f"{sample}: {found.summary.replace('Cannot', 'cannot', 1)}"
    return found.model_copy(update=update)


def with_missed_saving(found: Comparison, arms: Sequence[tuple[Path, RunManifest]]) -> Comparison:
    """Tell an experiment that has just run whole if stopping early would have saved much."""
    if found.stopping or any(side.unscored for side in found.sides) or len(found.problems) < FEWEST:
        return found
    if found.provisional or arms[0][1].recipe.fail_under is not None:
        return found
    looks = replay(arms)
    share = sum(looks.used) / (len(arms) * len(looks.order))
    if looks.rule.boundaries.looks[-1] < FEWEST or share > 1 - WORTH_SAYING:
        return found
    note = f"With --stop-early, this experiment would have ended after about {share:.0%} of its units."
    return found.model_copy(update={"notes": (*found.notes, note)})


def _stopping(looks: Looks, results: Sequence[Result], first: Pair) -> Stopping:
    planned = sum(result.planned for result in results)
    saved = sum(result.outcomes[Outcome.NOT_RUN] for result in results) if looks.stopped_early else 0
    saved_usd = _saved_usd(results) if saved else None
    where = f"look {looks.rule.looks} of {len(looks.ends)}"
    said = f"It ran to its last look, so nothing was saved. Its tests allow for all {len(looks.ends)} looks."
    if looks.rule.open.any():
        said = f"It was cut off after {where}. Units beyond that look are left out until the next is complete."
    elif looks.stopped_early:
        money = f", about {usd(Decimal(f'{saved_usd:.3g}'))}" if saved_usd else ""
        how = f"Stopped early, at {where}" if max(looks.used) < len(looks.order) else "Stopped some arms early"
        said = (
            f"{how}: {_why(looks, first)}. "
            f"That saved {saved:,} of {counted(planned, 'unit')} ({saved / planned:.0%}{money})."
        )
    return Stopping(
        looks=tuple(looks.ends),
        taken=looks.rule.looks,
        problems=tuple(looks.used),
        units_saved=saved,
        saved_usd=saved_usd,
        summary=said,
    )


def _why(looks: Looks, first: Pair) -> str:
    if looks.recipe.max_drop is not None:
        return "the gate is decided, or could hardly pass any more"
    if len(looks.used) > 2:
        behind = int(looks.rule.beats.any(0).sum())
        tied = f"the {'others' if behind else 'arms'} could not be told apart"
        parts = {f"{counted(behind, 'arm')} fell behind": behind, tied: len(looks.used) - behind > 1}
        return ", and ".join(part for part, holds in parts.items() if holds)
    if first.verdict != "cannot_tell":
        return "the verdict is in"
    low, high = first.interval
    ruled_out = f"a lead of more than {points(high, '')} points for A, or {points(-low, '')} for B, is ruled out"
    return f"the rest could hardly bring a verdict, and {ruled_out}"


def _saved_usd(results: Sequence[Result]) -> Decimal | None:
    """Price the units that were not run at the mean cost of their arm's others."""
    if any(result.budget.unpriced_calls for result in results):
        return None
    left = [result.outcomes[Outcome.NOT_RUN] for result in results]
    each = (one.budget.spent_usd * n / (one.planned - n) for one, n in zip(results, left, strict=True))
    return round(sum(each, ZERO), 6)
