import numpy as np
import pytest

from dqn_tf.config.loading import resolve_settings
from dqn_tf.config.settings import LearnerSettings
from dqn_tf.runtime.backend import keras, tf
from dqn_tf.training.network_builders import build_optimizer


def compute_weight_deltas(settings, gradients):
    weight, optimizer = keras.Variable(0.0), build_optimizer(settings)
    values = [0.0]
    for gradient in gradients:
        optimizer.apply([tf.constant(gradient)], [weight])
        values.append(float(weight.numpy()))
    return np.diff(values)


def test_nature_preset_uses_centered_rmsprop():
    # g = 2:   m = 0.1,    v = 0.2,   v - m² + 0.01 = 0.2
    # g = -1:  m = 0.045,  v = 0.24,  v - m² + 0.01 = 0.247975
    expected = [-0.00025 * 2 / 0.2**0.5, 0.00025 / 0.247975**0.5]
    actual = compute_weight_deltas(resolve_settings("nature-2015").learner, [2.0, -1.0])
    assert actual == pytest.approx(expected, rel=1e-5)


def test_nips_preset_uses_uncentered_rmsprop():
    # g = 2: v = 0.04.  g = -1: v = 0.0496.
    expected = [-0.0002 * 2 / 0.040001**0.5, 0.0002 / 0.049601**0.5]
    actual = compute_weight_deltas(resolve_settings("nips-2013").learner, [2.0, -1.0])
    assert actual == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("final_fraction", "rate_fractions"), [(1.0, [1, 1, 1, 1]), (0.25, [1, 0.625, 0.25, 0.25])]
)
def test_adam_matches_formula_with_linear_rate_decay(final_fraction, rate_fractions):
    settings = LearnerSettings(
        optimizer="adam",
        optimizer_epsilon=1e-5,
        final_rate_share=final_fraction,
        rate_decay_updates=2,
    )
    gradients, m, v, expected = [1e-3, -2e-3, 5e-4, 3e-3], 0, 0, []
    for t, (g, fraction) in enumerate(zip(gradients, rate_fractions, strict=True), 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        rate = fraction * settings.learning_rate * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t)
        expected.append(-rate * m / (v**0.5 + settings.optimizer_epsilon))
    assert compute_weight_deltas(settings, gradients) == pytest.approx(expected, rel=1e-3)
