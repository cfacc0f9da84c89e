import numpy as np
import pytest

from dqn_tf.analysis.aggregates import estimate_interquartile_mean, estimate_performance_profile


def test_interquartile_mean_omits_outer_quarters():
    strata = [[0, 2, 6, 1000], [-50, 3, 9, 20]]  # The middle half is 2, 3, 6 and 9.
    assert estimate_interquartile_mean(strata).value == 5


def test_interval_resamples_within_each_stratum():
    """The middle half is 10 and the larger draw from [0, 4], which is 0 with probability 1/4."""
    estimate = estimate_interquartile_mean([[0, 4], [10, 10]])
    assert (estimate.value, *estimate.interval) == (7, 5, 7)


def test_interval_covers_95_percent():
    """Of 4 draws, the number above the threshold is 0 with probability 1/16, which is over 2.5%.

    Of 6 draws, it is 0 with probability 1/64, which is less, and at most 1 with 7/64.
    """
    thresholds = np.array([0.5])
    four, six = (estimate_performance_profile([[0, 1] * n], thresholds) for n in (2, 3))
    assert np.ravel(four.interval).tolist() == [0, 1]
    assert np.ravel(six.interval) == pytest.approx([1 / 6, 5 / 6])


def test_profile_counts_scores_strictly_above_each_threshold():
    estimate = estimate_performance_profile([[0, 4], [10, 10]], np.array([-1, 0, 4, 10]))
    low, high = estimate.interval
    assert estimate.value.tolist() == [1, 0.75, 0.5, 0]
    assert (low.tolist(), high.tolist()) == ([1, 0.5, 0.5, 0], [1, 1, 0.5, 0])


def test_stratum_with_one_seed_has_no_interval():
    estimate = estimate_interquartile_mean([[1, 2], [6]])
    assert (estimate.value, estimate.interval) == (3, None)
