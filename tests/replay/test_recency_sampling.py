import numpy as np
from scipy import stats

import dqn_tf
from dqn_tf.replay.samplers import PrioritizedSampler

SPEC = dqn_tf.EnvironmentSpec("test", "vector", (1,), ("0",))


def test_probability_follows_age_after_wraparound_and_weights_ignore_it():
    buffer = dqn_tf.ReplayBuffer(SPEC, 10)
    for number in range(1, 14):
        buffer.add([dqn_tf.Transition([0], number, 0, 0, [0])])
    sampler = PrioritizedSampler(buffer, 8, 0.6, lambda _: 1, recency_exponent=2)
    indices, weights = sampler.sample(5000, 0, np.random.default_rng(0))
    counts = np.bincount(buffer.rows["action"][indices].ravel())[4:]
    expected = np.arange(4, 14) ** 2
    assert stats.chisquare(counts, indices.size * expected / expected.sum()).pvalue > 0.01
    assert stats.chisquare(counts).pvalue < 1e-9
    assert (weights == 1).all()
