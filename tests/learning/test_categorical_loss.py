"""The C51 loss against hand-worked values, and on a task with a known return distribution."""

import numpy as np
import pytest

import dqn_tf
from dqn_tf.learning.losses import project_distribution
from dqn_tf.runtime.backend import keras, tf

SPEC = dqn_tf.EnvironmentSpec("test", "vector", (1,), ("0", "1"))


def test_projection_interpolates_and_clips():
    returns, probabilities = [[-7.0, 0.25, 1.0]], [[0.2, 0.4, 0.4]]
    projected = project_distribution(*map(tf.constant, (returns, probabilities, [-1.0, 0.0, 1.0])))
    np.testing.assert_allclose(projected, [[0.2, 0.3, 0.5]], atol=1e-6)


def make_constant_network(logits):
    q_values = tf.reduce_sum(tf.nn.softmax(logits) * [-1.0, 0.0, 1.0], axis=-1)
    return lambda observations, training=False: {"logits": logits, "q_values": q_values}


@pytest.mark.parametrize(
    ("double_q", "expected_target"),
    # A reward of 0.5 and a discount of 0.5 move the atoms to 0, 0.5 and 1.
    [(False, [0, 0.1 + 0.1, 0.1 + 0.7]), (True, [0, 0.6 + 0.1, 0.1 + 0.2])],
)
def test_loss_priority_and_gradient(double_q, expected_target):
    online_logits = tf.math.log([[[0.1, 0.1, 0.8], [0.5, 0.25, 0.25]]])
    target_logits = tf.math.log([[[0.6, 0.2, 0.2], [0.1, 0.2, 0.7]]])
    batch = dqn_tf.Batch(None, *map(tf.constant, ([1], [0.5], [0.5])), None, None)
    with tf.GradientTape() as tape:
        tape.watch([online_logits, target_logits])
        networks = map(make_constant_network, (online_logits, target_logits))
        output = dqn_tf.CategoricalLoss(max_value=1, double_q=double_q)(*networks, batch)
    gradient, target_gradient = tape.gradient(
        output.per_example_loss, [online_logits, target_logits]
    )
    assert output.per_example_loss.numpy() == pytest.approx([np.log(4)])
    assert output.priorities.numpy() == pytest.approx([expected_target[2] + 0.25])
    expected_gradient = [[0, 0, 0], np.subtract([0.5, 0.25, 0.25], expected_target)]
    np.testing.assert_allclose(gradient[0], expected_gradient, atol=1e-6)
    assert target_gradient is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss_fn", "is_recovered"), [(dqn_tf.CategoricalLoss(2), True), (dqn_tf.TDLoss(), False)]
)
def test_only_categorical_loss_recovers_return_distribution(loss_fn, is_recovered):
    head = dqn_tf.CategoricalHead(atom_count=5, max_value=2, dueling=True)
    network = dqn_tf.build_q_network(SPEC, dqn_tf.DenseTorso(1, 8), head, seed=0)
    learner = dqn_tf.Learner(network, keras.optimizers.Adam(0.03), loss_fn)
    observations, ones = np.ones((8, 1), np.float32), np.ones(8, np.float32)
    actions, rewards = np.int32([0] * 4 + [1] * 4), np.float32([-2, 2, 2, 2, 0, 0, 1, 1])
    for _ in range(300):
        learner.train_step(
            dqn_tf.Batch(observations, actions, rewards, 0 * ones, observations, ones)
        )
    probabilities = tf.nn.softmax(network(observations)["logits"][0])
    expected = [[0.25, 0, 0, 0, 0.75], [0, 0, 0.5, 0.5, 0]]
    assert np.allclose(probabilities, expected, atol=0.02) == is_recovered
