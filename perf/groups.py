"""Whether intervals and tests keep their promises when problems come in groups, on simulated benchmarks.

Each group has a difficulty and a size, and both are drawn afresh for each sample. The truth is the pass rate over the
problems of all possible groups.
"""

import itertools
import math

import numpy as np
from scipy.special import ndtr, ndtri

from evenhand.statistics import either_way
from evenhand.statistics.groups import Groups
from evenhand.statistics.intervals import pass_rate_interval
from evenhand.statistics.significance import ALPHA
from perf.harness import Row

GROUPS, ATTEMPTS, RATES = (2, 5, 10, 30), (1, 3), (0.1, 0.5, 0.9)
SPREADS = (0, 1, 20)
"""Of the groups' difficulty: from none to each group passed wholly or not at all."""
SIZES = {
    "of 20": lambda rng, n: np.full(n, 20),
    "of 1 to 9": lambda rng, n: rng.integers(1, 10, n),
    "of skewed size": lambda rng, n: np.ceil(rng.lognormal(1, 1, n)).astype(int),
    "mostly of 1, some of 30": lambda rng, n: rng.choice([1, 30], n, p=[0.85, 0.15]),
}
DRAWS = 400


def measure(folder):
    rng = np.random.default_rng(0)
    settings = list(itertools.product(GROUPS, ATTEMPTS, RATES, SPREADS, SIZES))
    found = {setting: simulated(rng, *setting, DRAWS) for setting in settings}
    # The worst of hundreds of estimates is partly luck, so those near a target are made again from fresh draws.
    close = [setting for setting, (rate, _, gap, false) in found.items() if min(rate, gap) < 0.92 or false > 0.05]
    found |= {setting: simulated(rng, *setting, 10 * DRAWS) for setting in close}
    yield worst("With groups, coverage of a pass rate's interval", found, 0, min, 0.89)
    yield worst("The same if the groups were ignored", found, 1, min, 0)._replace(target="none")
    yield worst("With groups, coverage of a difference's interval", found, 2, min, 0.89)
    yield worst("With groups, a winner named between equal agents", found, 3, max, 0.055)


def simulated(rng, count, k, rate, spread, sizes, draws):
    """The coverage with groups and without, that of a difference, and how often equal agents have a winner."""
    other, hits = rate - 0.08, np.zeros(4)
    for _ in range(draws):
        index = np.repeat(np.arange(count), SIZES[sizes](rng, count))
        groups, shared = Groups([str(group) for group in index.tolist()]), rng.normal(size=count)

        def passes(rate, index=index, shared=shared):
            difficulty = (shared + rng.normal(size=count)) / math.sqrt(2)
            return rng.binomial(k, ndtr(ndtri(rate) * math.hypot(1, spread) + spread * difficulty)[index])

        a, equal, worse = passes(rate), passes(rate), passes(other)
        intervals = [pass_rate_interval(a.tolist(), k, among)[0] for among in (groups, None)]
        gap, none = (either_way.over_groups((a - b) / k, (a - b) / k, ALPHA, groups) for b in (worse, equal))
        covered = [low <= rate <= high for low, high in intervals]
        hits += [*covered, gap.low <= rate - other <= gap.high, none.p_value < ALPHA]
    return hits / draws


def worst(name, found, place, pick, target):
    count, k, _, _, sizes = setting = pick(found, key=lambda one: found[one][place])
    figure, mean = found[setting][place], np.mean([figures[place] for figures in found.values()])
    where, bound = f"at {count} groups {sizes}, k = {k}; mean {mean:.1%}", "at least" if pick is min else "at most"
    met = bool(pick(figure, target) == target)
    return Row(f"{name}, worst of {len(found)} settings", f"{figure:.1%}", where, "", f"{target:.1%} {bound}", met)
