import numpy as np
import pytest

from dqn_tf import compute_huber_loss, compute_squared_loss, compute_td_errors
from dqn_tf.runtime.backend import tf

# The large values expose any use of a wrong action, or of a terminal observation's value.
Q_TM1 = [[1.0, 100.0], [200.0, 2.0], [0.0, 300.0]]
ACTIONS = [0, 1, 0]
REWARDS = [0.5, -1.0, 1.0]
DISCOUNTS = [0.5, 0.0, 0.9]
Q_T_VALUE = [[2.0, -400.0], [500.0, 600.0], [1.0, 3.0]]


def compute_errors(q_tm1, q_t_value, q_t_selector):
    transition = map(tf.constant, (ACTIONS, REWARDS, DISCOUNTS))
    return compute_td_errors(q_tm1, *transition, q_t_value, q_t_selector)


def test_td_errors_bootstrap_from_target_maximum():
    q_t_value = tf.constant(Q_T_VALUE)
    errors = compute_errors(tf.constant(Q_TM1), q_t_value, q_t_value)
    # 0.5 + 0.5 * 2 - 1;  -1 + 0 - 2;  1 + 0.9 * 3 - 0
    assert errors.numpy() == pytest.approx([0.5, -3, 3.7])


def test_double_q_errors_bootstrap_from_online_argmax():
    q_t_selector = tf.constant([[9.0, 0.0], [9.0, 0.0], [9.0, 0.0]])
    errors = compute_errors(tf.constant(Q_TM1), tf.constant(Q_T_VALUE), q_t_selector)
    assert errors.numpy() == pytest.approx([0.5, -3, 1.9])


def test_huber_loss_clips_gradient_and_stops_it_at_target():
    q_tm1, q_t_value = tf.constant(Q_TM1), tf.constant(Q_T_VALUE)
    with tf.GradientTape() as tape:
        tape.watch([q_tm1, q_t_value])
        losses = compute_huber_loss(compute_errors(q_tm1, q_t_value, q_t_value))
    online_gradient, target_gradient = tape.gradient(losses, [q_tm1, q_t_value])
    assert losses.numpy() == pytest.approx([0.125, 2.5, 3.2])
    np.testing.assert_allclose(online_gradient, [[-0.5, 0], [0, 1], [-1, 0]])
    assert target_gradient is None


def test_squared_loss_is_half_the_square():
    assert compute_squared_loss(tf.constant([0.5, -3])).numpy() == pytest.approx([0.125, 4.5])
