"""Munchausen targets against hand-worked values. The temperature is 0.03."""

import math

import numpy as np
import pytest

import dqn_tf
from dqn_tf.runtime.backend import tf

# A gap of 0.03 ln 3 gives the probabilities 1/4 and 3/4.
GAP = 0.03 * math.log(3)
SOFT_VALUE = 2 + 0.03 * math.log(4)  # 0.03 ln(exp(2 / 0.03) + exp((2 + GAP) / 0.03))


def make_network(q_values_by_observation, scale=1.0, mask=None):
    """Its distributions have one quantile, or two atoms at -10 and 10, with these means."""

    def apply_network(observation, training=False):
        q_values = tf.convert_to_tensor([q_values_by_observation[observation]])
        probabilities = tf.stack([10 - q_values, 10 + q_values], axis=-1) / 20
        return {
            "q_values": scale * q_values,
            "quantiles": q_values[..., None],
            "logits": tf.math.log(probabilities),
            "value_scale": tf.constant([scale]),
        } | ({"action_mask": tf.constant([mask])} if mask else {})

    return apply_network


def make_batch(reward):
    return dqn_tf.Batch("tm1", *map(tf.constant, ([0], [reward], [0.5])), "t", None)


@pytest.mark.parametrize("loss_type", [dqn_tf.TDLoss, dqn_tf.CategoricalLoss, dqn_tf.QuantileLoss])
@pytest.mark.parametrize("scale", [1.0, 100.0])
@pytest.mark.parametrize(
    ("gap_tm1", "log_policy_term"), [(GAP, 0.03 * math.log(1 / 4)), (5.0, -1)], ids=["", "clipped"]
)
def test_each_heads_td_error_uses_the_munchausen_target(loss_type, scale, gap_tm1, log_policy_term):
    target = make_network({"tm1": [1.0, 1 + gap_tm1], "t": [2.0, 2 + GAP]}, scale)
    online = make_network({"tm1": [-3.0, 4.0]}, scale)
    output = loss_type(munchausen_alpha=0.9)(online, target, make_batch(scale))
    expected_error = 1 + 0.9 * log_policy_term + 0.5 * SOFT_VALUE + 3
    assert output.priorities.numpy() == pytest.approx([scale * expected_error], rel=1e-5)


def test_double_q_takes_the_next_policy_from_the_online_network():
    target = make_network({"tm1": [5.0, 0.0], "t": [4.0, 8.0]})
    q_tm1 = tf.constant([0.0, 0.0])
    with tf.GradientTape() as tape:
        tape.watch(q_tm1)
        online = make_network({"tm1": q_tm1, "t": [GAP, 0.0]})
        loss_fn = dqn_tf.TDLoss(dqn_tf.compute_squared_loss, True, 0.9)
        losses = loss_fn(online, target, make_batch(0.0)).per_example_loss
    entropy = -(3 / 4 * math.log(3 / 4) + 1 / 4 * math.log(1 / 4))
    error = 0.5 * (3 / 4 * 4 + 1 / 4 * 8 + 0.03 * entropy)
    assert losses.numpy() == pytest.approx([error**2 / 2], rel=1e-5)
    np.testing.assert_allclose(tape.gradient(losses, q_tm1), [-error, 0], rtol=1e-5)


def test_masked_action_has_no_probability():
    target = make_network({"tm1": [1.0, 0.99], "t": [2.0, 1.99]}, mask=[1.0, 0.0])
    online = make_network({"tm1": [0.0, 0.0]})
    output = dqn_tf.TDLoss(munchausen_alpha=0.9)(online, target, make_batch(1.0))
    assert output.priorities.numpy() == pytest.approx([1 + 0.5 * 2])
