"""What stopping early saves and what it risks: 134 agents' published results on SWE-bench Verified, replayed."""

import gzip
import json
import os
import sys
from pathlib import Path

import numpy as np

from evenhand.statistics import significance
from evenhand.statistics.groups import Groups
from evenhand.stopping.boundaries import level_of
from evenhand.stopping.rule import Rule
from perf.harness import Row

ORDERS, NULL_DRAWS, FIELDS = 3, 20_000, 1000


def measure(folder):
    rng, passes = np.random.default_rng(0), results()
    pairs = passes[np.transpose(np.triu_indices(len(passes), 1))]
    yield from real_pairs(np.concatenate([rng.permutation(pairs, axis=-1) for _ in range(ORDERS)]))
    yield from fresh_problems(rng, pairs)
    for size, arms in ((500, 2), (100, 2), (50, 2), (20, 2), (500, 5), (100, 5), (20, 5)):
        draws = NULL_DRAWS // (1 if size < 500 else arms)
        # Each problem's outcomes are dealt to the arms at random, so none is better. For two, that flips signs.
        rule = replayed(rng.permuted(drawn(rng, passes, draws, arms, size), axis=1))
        yield at_most(f"False winners, {arms} arms, {size} problems", rule.beats.any((1, 2)).mean(), 0.055)
    fields = drawn(rng, passes, FIELDS, 10, passes.shape[1])
    rule, best = replayed(fields), fields.sum(-1).argmax(-1)
    yield at_least("The best of ten is found, or tied", 1 - rule.beats.any(1)[np.arange(FIELDS), best].mean(), 0.98)
    yield at_most("Units used for that", rule.sizes.mean() / passes.shape[1], 0.45)


def results():
    path = Path(os.environ.get("EVENHAND_TEST_DATA", ""), "matrices", "swe-bench-verified.jsonl.gz")
    if not path.exists():
        sys.exit(f"Set EVENHAND_TEST_DATA to a folder that holds matrices/{path.name}.")
    agents = [json.loads(line)["responses"] for line in gzip.decompress(path.read_bytes()).splitlines()]
    return np.array([[agent[problem] for problem in sorted(agents[0])] for agent in agents], np.int8)


def drawn(rng, passes, draws, arms, size):
    agents, problems = (rng.random((draws, n), np.float32).argsort() for n in passes.shape)
    return passes[agents[:, :arms, None], problems[:, None, :size]]


def replayed(passes):
    rule = Rule(passes.shape[2], passes.shape[1], draws=passes.shape[:1])
    while rule.open.any():
        seen = passes[..., : rule.boundaries.looks[rule.looks]]
        rule.look(seen, seen, Groups([""] * seen.shape[2]))
    return rule


def real_pairs(pairs):
    rule, gaps = replayed(pairs), pairs[:, 0] - pairs[:, 1]
    full, used = significance.paired(gaps), rule.sizes[:, 0] / pairs.shape[2]
    kept = np.where(full.low > 0, rule.beats[:, 0, 1], rule.beats[:, 1, 0])[full.p_value < significance.ALPHA]
    yield at_least(f"Verdicts kept, of {len(pairs) // ORDERS:,} pairs", kept.mean(), 0.98)
    yield at_most("Units used", used.mean(), 0.33)
    yield at_most("Units used by pairs under three points apart", used[abs(full.difference) < 0.03].mean(), 0.75)
    low, high, *_ = at_the_stop(rule, gaps)
    covered = (low <= full.difference) & (full.difference <= high)
    yield at_least("Intervals at the stop that hold the full run's difference", covered.mean(), 0.93)


def fresh_problems(rng, pairs):
    """Problems are drawn with replacement, so the full run's difference is the true one and shares no luck."""
    truth = np.mean(pairs[:, 0] - pairs[:, 1], axis=-1)
    again = np.take_along_axis(pairs, rng.integers(pairs.shape[2], size=(len(pairs), 1, pairs.shape[2])), -1)
    low, high, *estimates = at_the_stop(replayed(again), again[:, 0] - again[:, 1])
    yield at_least(
        "Intervals at the stop that hold the true difference", np.mean((low <= truth) & (truth <= high)), 0.95
    )
    plain, corrected = (100 * np.mean((one - truth) * np.sign(truth)) for one in estimates)
    figures = f"{corrected:+.2f} points", f"uncorrected {plain:+.2f} points", f"{abs(corrected) / plain:.2f}× as much"
    yield Row("Mean overstatement of the true difference", *figures, "0.5× at most", abs(corrected) <= plain / 2)


def at_the_stop(rule, gaps):
    """Each pair's interval, and its difference before and after the correction."""
    found = np.zeros((4, len(gaps)))
    for look, size in enumerate(rule.boundaries.looks):
        here = rule.last_look[:, 0, 1] == look
        seen, low, high, _ = significance.paired(gaps[here, :size], level_of(rule.boundaries.winning[look]))
        found[:, here] = low, high, seen, seen - rule.bias(gaps[here, :size])
    return found


def at_least(measure, share, least):
    return Row(measure, f"{share:.1%}", "", "", f"{100 * least:g}% at least", share >= least)


def at_most(measure, share, most):
    return Row(measure, f"{share:.1%}", "", "", f"{100 * most:g}% at most", share <= most)
