from collections import Counter

import pytest

from evenhand.runner.sitting.turnstile import BEAT, LONGEST_GAP, Turnstile


def waits(arrivals, cpu_a_unit):
    turnstile = Turnstile()
    return [turnstile.wait(now, cpu_a_unit * count) for count, now in enumerate(arrivals, 1)]


def test_a_crowd_starts_in_even_groups_a_little_faster_than_the_cpu_can_take_them():
    crowd = waits([100.0] * 500, cpu_a_unit=0.002)
    assert crowd == sorted(crowd) and 0.85 < crowd[-1] < 500 * 0.002
    _, *groups, _ = Counter(crowd).values()
    assert all(size == pytest.approx(BEAT / 0.002, abs=2) for size in groups) and len(groups) > 10


def test_units_that_come_no_faster_than_the_cpu_takes_them_never_wait():
    assert set(waits([100 + 0.002 * n for n in range(500)], cpu_a_unit=0.002)) == {0}


def test_the_spacing_follows_a_machine_that_has_become_faster():
    turnstile, cpu = Turnstile(), 0
    for n in range(10_000):
        turnstile.wait(n, cpu := cpu + (0.004 if n < 8000 else 0.001))
    crowd = [turnstile.wait(10_000, cpu := cpu + 0.001) for _ in range(500)]
    assert crowd[-1] == pytest.approx(500 * 0.001, abs=2 * BEAT)


def test_long_tasks_are_not_held_up_by_the_cpu_that_they_take():
    assert max(waits([100.0] * 64, cpu_a_unit=30)) < 64 * LONGEST_GAP
