"""The QR-DQN loss against hand-worked values, and on a task with a known return distribution."""

import numpy as np
import pytest

import dqn_tf
from dqn_tf.runtime.backend import keras, tf

SPEC = dqn_tf.EnvironmentSpec("test", "vector", (1,), ("0", "1"))


def make_constant_network(quantiles):
    outputs = {"quantiles": quantiles, "q_values": tf.reduce_mean(quantiles, axis=-1)}
    return lambda observations, training=False: outputs


@pytest.mark.parametrize(
    ("double_q", "expected_loss", "expected_gradient", "expected_priority"),
    [
        # The levels are 1/4 and 3/4, and the predicted quantiles are 0 and 2.
        # Targets 1.5 and 4. Errors: 1.5 and 4 for the first quantile, -0.5 and 2 for the second.
        (False, (1 + 3.5) / 8 + (0.125 / 4 + 1.5 * 3 / 4) / 2, [-0.25, -0.3125], 1.75),
        # Targets -1 and 1. Errors: -1 and 1 for the first quantile, -3 and -1 for the second.
        (True, (0.5 * 3 / 4 + 0.5 / 4) / 2 + (2.5 + 0.5) / 8, [0.25, 0.25], 1),
    ],
)
def test_loss_priority_and_gradient(double_q, expected_loss, expected_gradient, expected_priority):
    online = tf.constant([[[5.0, 7.0], [0.0, 2.0]]])
    target = tf.constant([[[-4.0, 0.0], [1.0, 6.0]]])
    batch = dqn_tf.Batch(None, *map(tf.constant, ([1], [1.0], [0.5])), None, None)
    with tf.GradientTape() as tape:
        tape.watch([online, target])
        output = dqn_tf.QuantileLoss(double_q)(*map(make_constant_network, (online, target)), batch)
    gradient, target_gradient = tape.gradient(output.per_example_loss, [online, target])
    assert output.per_example_loss.numpy() == pytest.approx([expected_loss])
    assert output.priorities.numpy() == pytest.approx([expected_priority])
    np.testing.assert_allclose(gradient[0], [[0, 0], expected_gradient])
    assert target_gradient is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss_fn", "is_recovered"), [(dqn_tf.QuantileLoss(), True), (dqn_tf.TDLoss(), False)]
)
def test_only_quantile_loss_recovers_return_distribution(loss_fn, is_recovered):
    head = dqn_tf.QuantileHead(atom_count=4, dueling=True)
    network = dqn_tf.build_q_network(SPEC, dqn_tf.DenseTorso(1, 8), head, seed=0)
    learner = dqn_tf.Learner(network, keras.optimizers.Adam(0.05), loss_fn)
    observations, ones = np.ones((8, 1), np.float32), np.ones(8, np.float32)
    actions, rewards = np.int32([0] * 4 + [1] * 4), np.float32([-20, 20, 20, 20, 0, 0, 10, 10])
    batch = dqn_tf.Batch(observations, actions, rewards, 0 * ones, observations, ones)
    learner.train_steps(iter(tf.data.Dataset.from_tensors(batch).repeat()), 500)
    quantiles = network(observations)["quantiles"][0]
    # The Huber loss moves a quantile by up to 1.
    assert np.allclose(quantiles, rewards.reshape(2, 4), atol=1) == is_recovered
