"""What stopping early is expected to save, before an experiment has run."""

from collections.abc import Iterator

import numpy as np

from evenhand.statistics.significance import POWER, Level
from evenhand.stopping.rule import Rule

FEWEST = 10
"""Problems, or groups of them. With fewer, no early look could name a winner."""
_DRAWS = 400


def expected_stops(
    size: int, arms: int, detectable: float | None, max_drop: float | None
) -> Iterator[tuple[float, float]]:
    """Yield leads of one arm over the rest, from none upwards, each with the share of the units that is then used."""
    from scipy.special import ndtri

    if detectable is None or arms < 2 or size < FEWEST:
        return
    error = detectable / (ndtri(1 - Level.of_pairs(arms).alpha / 2) + ndtri(POWER))
    for lead in (lead for lead in (0, detectable, 2 * detectable) if lead < 1):
        margin = None if max_drop is None else max_drop / 100 / error
        yield lead, round(_share_used(size, arms, lead / error, margin), 3)


def _share_used(size: int, arms: int, drift: float, margin: float | None) -> float:
    """Simulate experiments whose first arm leads all others by this drift. `margin` is a gate's, as a drift."""
    rule, rng = Rule(size, arms, draws=(_DRAWS,)), np.random.default_rng(0)
    planned, totals = rule.boundaries, np.zeros((_DRAWS, arms))
    for look, step in enumerate(np.diff(planned.shares, prepend=0)):
        totals += rng.normal(0, np.sqrt(step / 2), totals.shape)
        totals[:, 0] += (drift + (margin or 0)) * step
        z = (totals[:, :, None] - totals[:, None, :]) / np.sqrt(planned.shares[look])
        may_win = z > planned.hopeless[look] if margin is None else np.triu(z > planned.failing[look])
        rule.decide(z > planned.winning[look], may_win)
    return float(rule.sizes.mean() / size)
