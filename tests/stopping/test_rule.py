"""The boundaries and the rule, against published constants and seeded simulations."""

import numpy as np
import pytest

from evenhand.comparison.ranking import ranking
from evenhand.records.comparison import Pair
from evenhand.statistics.groups import Groups
from evenhand.stopping.boundaries import Boundaries, boundaries, level_of
from evenhand.stopping.rule import Rule
from evenhand.stopping.savings import expected_stops


def played(lowest, highest=None, max_drop=None):
    """The last two axes are the arms and the problems."""
    highest = lowest if highest is None else highest
    rule = Rule(lowest.shape[-1], lowest.shape[-2], max_drop, lowest.shape[:-2])
    while rule.open.any():
        size = rule.boundaries.looks[rule.looks]
        rule.look(lowest[..., :size], highest[..., :size], Groups([""] * size))
    return rule


def passes(rates, problems, draws):
    return 1.0 * (np.random.default_rng(0).random((draws, len(rates), problems)) < np.array(rates)[:, None])


@pytest.mark.parametrize(("looks", "published"), [(1, 1.960), (2, 2.038), (5, 2.136), (10, 2.199), (20, 2.248)])
def test_the_boundary_ends_at_wang_and_tsiatis_constant(looks, published):
    assert Boundaries(tuple(range(1, looks + 1)), 0.05).winning[-1] == pytest.approx(published, abs=0.002)


def test_a_p_value_is_the_level_just_on_the_boundary_and_never_below_the_plain_one():
    planned = boundaries(137, 0.01)
    for look, z in enumerate(planned.winning):
        assert planned.p_value(look, level_of(z)) == pytest.approx(0.01, rel=1e-4)
        plain = [0, 1e-30, 1e-9, 1e-4, 0.01, 0.3, 1]
        found = [planned.p_value(look, p) for p in plain]
        assert found == sorted(found)
        assert all(p <= corrected <= 1 for p, corrected in zip(plain, found, strict=True))


def test_equal_arms_seldom_get_a_winner_and_are_given_up_on():
    rule = played(passes([0.5, 0.5], 200, 4000))
    assert 0.03 < rule.beats.any((1, 2)).mean() < 0.055
    assert rule.sizes.mean() < 0.75 * 200


def test_a_gate_seldom_passes_a_candidate_that_is_just_too_far_behind():
    drawn = passes([0.5, 0.6], 200, 4000)
    rule, wrong = played(drawn, max_drop=10), 0
    for look, size in enumerate(rule.boundaries.looks):
        gaps = (drawn[:, 0] - drawn[:, 1])[rule.last_look[:, 0, 1] == look, :size] + 0.1
        wrong += np.sum(gaps.mean(-1) > rule.boundaries.winning[look] * gaps.std(-1, ddof=1) / np.sqrt(size))
    assert wrong / 4000 < 0.035
    assert rule.sizes.mean() < 0.65 * 200


@pytest.mark.parametrize("max_drop", [None, 10])
def test_the_correction_takes_away_most_of_what_a_stop_adds(max_drop):
    truth = 0.15 - (max_drop or 0) / 100
    drawn = passes([0.4 + truth, 0.4], 400, 3000)
    rule, seen, bias = played(drawn, max_drop=max_drop), np.zeros(3000), np.zeros(3000)
    for look, size in enumerate(rule.boundaries.looks):
        here = rule.last_look[:, 0, 1] == look
        gaps = (drawn[:, 0] - drawn[:, 1])[here, :size]
        seen[here], bias[here] = gaps.mean(-1), rule.bias(gaps)
    assert seen.mean() - truth > 0.012
    assert abs((seen - bias).mean() - truth) < 0.005


def test_units_of_unknown_outcome_never_bring_a_verdict_sooner():
    drawn, rng = passes([0.8, 0.5], 100, 40), np.random.default_rng(1)
    for known in drawn:
        lost = rng.random(known.shape) < 0.05
        whole, partial = played(known), played(np.where(lost, 0, known), np.where(lost, 1, known))
        assert partial.sizes[0] >= whole.sizes[0]
        assert not (partial.beats & ~whole.beats).any()


def test_a_dropped_arm_ranks_behind_whatever_beats_the_arm_that_beat_it():
    verdicts = {"AB": "a_better", "AC": "cannot_tell", "BC": "a_better"}
    pairs = [Pair.model_construct(a=a, b=b, verdict=verdict) for (a, b), verdict in verdicts.items()]
    places = ranking([0.6, 0.5, 0.7], pairs, chained=True)
    assert [(one.side, one.rank, one.tied_with) for one in places] == [("A", 1, ()), ("B", 2, ()), ("C", 3, ())]


def test_the_forecast_matches_what_the_rule_uses():
    # 400 problems of one attempt at rates near a half: a lead of 9.9 points is found four times in five.
    for lead, share in expected_stops(400, 2, 0.099, None):
        used = played(passes([0.5 + lead / 2, 0.5 - lead / 2], 400, 500)).sizes.mean() / 400
        assert share == pytest.approx(used, abs=0.05)
