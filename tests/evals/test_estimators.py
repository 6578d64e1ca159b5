import random

import pytest

from loopbook.evals.estimators import compute_confidence_interval, compute_sign_test


@pytest.mark.parametrize(
    ("better_count", "worse_count", "expected"), [(0, 0, 1), (3, 3, 1), (9, 1, 22 / 1024), (2, 8, 112 / 1024)]
)
def test_sign_test_matches_binomial_tail(better_count, worse_count, expected):
    assert compute_sign_test(better_count, worse_count) == expected


def test_repeats_of_deterministic_tasks_do_not_narrow_the_interval():
    pass_rates = [1] * 8 + [0] * 2
    interval = compute_confidence_interval(pass_rates, 10)
    assert interval == pytest.approx((0.4902, 0.9433), abs=1e-4)  # the Wilson interval for 8 of 10
    assert compute_confidence_interval(pass_rates, 1_000) == interval


def test_repeats_of_similar_tasks_narrow_the_interval():
    lower, _ = compute_confidence_interval([0.8] * 10, 100)
    assert lower > 0.6


@pytest.mark.parametrize(
    ("task_count", "repeats", "concentration"), [(5, 10, 0.2), (20, 5, 0.2), (20, 5, 2), (60, 3, 50)]
)
def test_interval_covers_the_true_rate(task_count, repeats, concentration):
    rng = random.Random(1)
    covered_count = 0
    for _ in range(1_000):
        true_rates = [rng.betavariate(0.8 * concentration, 0.2 * concentration) for _ in range(task_count)]
        pass_rates = [sum(rng.random() < rate for _ in range(repeats)) / repeats for rate in true_rates]
        lower, upper = compute_confidence_interval(pass_rates, task_count * repeats)
        covered_count += lower <= 0.8 <= upper
    assert covered_count >= 930
