"""The layers that hold statistics, against NumPy."""

import numpy as np
import pytest

from dqn_tf.networks.layers import MeanCentering
from dqn_tf.networks.normalization import Standardization, ValueScaling


@pytest.mark.parametrize("unit", [1e-8, 1, 1e10])
def test_standardization_uses_moments_of_all_training_batches(unit):
    rng, layer = np.random.default_rng(0), Standardization()
    batches = np.float32(unit * (rng.normal(size=(5, 16, 3)) + np.arange(5)[:, None, None]))
    for batch in batches:
        layer(batch, training=True)
    layer(100 * batches[0])  # An inference call leaves the moments unchanged.
    expected = (batches[0] - batches.mean(axis=(0, 1))) / batches.std(axis=(0, 1))
    np.testing.assert_allclose(layer(batches[0]), expected, atol=1e-4)


def test_standardization_maps_constant_features_to_zero():
    batch = np.float32([[0, 1000.1]] * 7)
    np.testing.assert_allclose(Standardization()(batch, training=True), 0, atol=0.02)


def test_mean_centering_averages_training_batches_only():
    layer = MeanCentering()
    layer(np.float32([[1, 10], [3, 10]]), training=True)
    layer(np.float32([[4, 30]]), training=True)
    layer(np.float32([[500, 500]]))
    np.testing.assert_allclose(layer(np.float32([[3, 21]])), [[0, 1]])


def test_value_scale_is_set_once_from_non_zero_rewards():
    layer, q_values = ValueScaling(), np.float32([[1, -2]])
    layer(q_values)
    layer.adapt_to_rewards(np.float32([0, 0]))
    assert [output.numpy().tolist() for output in layer(q_values)] == [[[1, -2]], [1]]
    layer.adapt_to_rewards(np.float32([0, -10, 70, 0]))
    layer.adapt_to_rewards(np.float32([1000]))
    assert [output.numpy().tolist() for output in layer(q_values)] == [[[50, -100]], [50]]
