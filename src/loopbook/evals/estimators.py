"""The statistics in reports and comparisons."""

import math
from collections.abc import Sequence
from statistics import fmean

Z_95 = 1.959964  # the standard normal quantile for a two-sided 95% interval


def compute_confidence_interval(pass_rates: Sequence[float], trial_count: int) -> tuple[float, float]:
    """Return the 95% Wilson interval for the mean of `pass_rates`, which has one rate for each task.

    Repeats of a task are not independent. The effective sample size is the number of independent trials that would
    vary as much as `pass_rates` do, clamped between the number of tasks and `trial_count`. The variance includes two
    extra tasks, with rates 0 and 1, because a few tasks can have similar rates by chance.
    """
    task_count = len(pass_rates)
    mean = fmean(pass_rates)
    variance = sum((rate - mean) ** 2 for rate in (*pass_rates, 0, 1)) / task_count
    sample_size = task_count * mean * (1 - mean) / variance
    sample_size = min(max(sample_size, task_count), trial_count)

    center = mean + Z_95**2 / (2 * sample_size)
    margin = Z_95 * math.sqrt(mean * (1 - mean) / sample_size + Z_95**2 / (4 * sample_size**2))
    denominator = 1 + Z_95**2 / sample_size
    lower = (center - margin) / denominator
    upper = (center + margin) / denominator
    # Rounding errors must not move a bound past the mean, or outside [0, 1].
    return max(0.0, min(lower, mean)), min(1.0, max(upper, mean))


def compute_sign_test(better_count: int, worse_count: int) -> float:
    """Return the p-value of the two-sided sign test."""
    total = better_count + worse_count
    coefficient = 1  # the binomial coefficient (total, k), updated incrementally because math.comb is slower
    tail_sum = 1
    for k in range(min(better_count, worse_count)):
        coefficient = coefficient * (total - k) // (k + 1)
        tail_sum += coefficient
    return min(1.0, 2 * tail_sum / (1 << total))
