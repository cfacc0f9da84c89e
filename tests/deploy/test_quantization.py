"""Quantization shrinks the kernels, and preserves features and Q-values in any units."""

import numpy as np
import pytest

import dqn_tf
from deployment_helpers import (
    compute_relative_error,
    convert_and_run,
    count_kernels,
    export_network,
)
from dqn_tf.deploy import quantization
from dqn_tf.deploy.calibration import read_tensors
from dqn_tf.deploy.flatbuffer import find_kernel_ops
from dqn_tf.deploy.integer_ops import quantize_ops
from dqn_tf.deploy.quantization import convert_to_flatbuffer
from dqn_tf.envs.spaces import ObservationPart
from dqn_tf.networks.heads import CategoricalHead
from dqn_tf.networks.q_network import build_q_network, wrap_custom_model
from dqn_tf.networks.torsos import ConvTorso, DenseTorso
from dqn_tf.policies.backends.signatures import sample_observations
from dqn_tf.runtime.backend import keras

pytestmark = pytest.mark.slow

ACTIONS = ("0", "1", "2")
MODES_WITH_FLOATS = ("float16", "dynamic", "int8")
MAX_ERRORS = {"float16": 0.01, "dynamic": 0.1, "int8": 0.15, "integer": 0.15}
STORED_DTYPES = {"float16": np.float16, "dynamic": np.int8, "int8": np.int8, "integer": np.int8}


def check_conversions(network, spec, observations, min_kernel_count, modes=MODES_WITH_FLOATS):
    expected = network(observations)["q_values"].numpy()
    version_directory, inputs = (
        export_network(network, spec),
        spec.unpack_observations(observations),
    )
    for quantize in modes:
        outputs, tensors = convert_and_run(version_directory, quantize, inputs)
        assert compute_relative_error(outputs["q_values"], expected) < MAX_ERRORS[quantize], (
            quantize
        )
        assert count_kernels(tensors, STORED_DTYPES[quantize]) >= min_kernel_count, quantize
        if quantize == "integer":
            assert all(np.issubdtype(tensor["dtype"], np.integer) for tensor in tensors)
            np.testing.assert_array_equal(outputs["action"], outputs["q_values"].argmax(axis=1))


def sample_features(means, deviations):
    return np.random.default_rng(0).normal(means, deviations, (200, len(means))).astype(np.float32)


@pytest.mark.parametrize(
    ("means", "deviations", "reward"),
    [
        pytest.param([1e6, 0, 3e-9, 1000] * 3, [1e5, 1e-9, 1e-10, 1] * 3, 1e9, id="mixed units"),
        # The converter folds a scalar mean and deviation into the first kernel.
        pytest.param([1000], [1], 1e-9, id="one feature"),
    ],
)
def test_standardized_features_survive_quantization(means, deviations, reward):
    spec = dqn_tf.EnvironmentSpec("custom", "vector", (len(means),), ACTIONS)
    network = build_q_network(spec, DenseTorso(standardize=True), scale_returns=True, seed=0)
    observations = sample_features(means, deviations)
    network.get_layer("standardize").adapt(observations)
    network.get_layer("value_scaling").adapt_to_rewards(np.float32([reward]))
    check_conversions(network, spec, observations, min_kernel_count=1)


def test_layer_on_unstandardized_features_stays_float32():
    spec = dqn_tf.EnvironmentSpec("custom", "vector", (2,), ACTIONS)
    keras.utils.set_random_seed(0)
    hidden_layers = [keras.layers.Dense(32, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((2,)), *hidden_layers, keras.layers.Dense(3)])
    hidden_layers[0].kernel.assign(hidden_layers[0].kernel * np.float32([[1e-6], [1]]))
    observations = sample_features([0, 0], [1e6, 1])
    check_conversions(wrap_custom_model(model, spec), spec, observations, 1, ["float16", "int8"])


def test_pooled_centered_categorical_network_is_quantized():
    spec = dqn_tf.EnvironmentSpec("custom", "image", (84, 84, 1), ACTIONS, stacked_frames=4)
    torso = ConvTorso((16, 16, 16), 32, True, input_pooling=True, center_activations=True)
    network = build_q_network(
        spec, torso, CategoricalHead(dueling=True), initializer="he_normal", seed=0
    )
    blocks = np.random.default_rng(0).integers(256, size=(32, 7, 7, 4), dtype=np.uint8)
    observations = blocks.repeat(12, 1).repeat(12, 2)
    check_conversions(network, spec, observations, min_kernel_count=4, modes=MAX_ERRORS)


def test_bias_correction_cancels_rounding_error_of_constant_background():
    spec = dqn_tf.EnvironmentSpec("custom", "image", (84, 84, 1), ACTIONS, stacked_frames=4)
    network = build_q_network(spec, ConvTorso((8, 8), 16), initializer="he_normal", seed=0)
    observations = np.full((8, 84, 84, 4), 200, np.uint8)
    observations[range(8), range(0, 80, 10), 40] = 255
    inputs = {"observation": observations}
    flatbuffer = convert_to_flatbuffer(
        export_network(network, spec), "none", inputs, np.zeros(8, bool)
    )
    ops = find_kernel_ops(flatbuffer)
    plan = quantization._plan_quantization(flatbuffer, ops, inputs, is_integer_only=False)

    def measure_error():
        actual, expected = (
            read_tensors(model, [ops[-1].input_index], inputs)[0]
            for model in (quantize_ops(flatbuffer, plan), flatbuffer)
        )
        return np.abs(actual - expected).mean()

    uncorrected_error = measure_error()
    quantization._correct_biases(flatbuffer, plan, inputs)
    assert measure_error() < uncorrected_error / 2


@pytest.mark.parametrize("quantize", ["int8", "integer"])
def test_recurring_observations_keep_their_actions(quantize):
    spec = dqn_tf.EnvironmentSpec("custom", "vector", (8,), ACTIONS)
    network = build_q_network(spec, DenseTorso(layer_norm=True), initializer="he_normal", seed=0)
    candidates = np.random.default_rng(0).normal(size=(20_000, 8)).astype(np.float32)
    q_values = network(candidates)["q_values"].numpy()
    # The first 40 are the nearest to a tie, and the others are typical.
    gaps = np.diff(np.sort(q_values)[:, -2:])[:, 0]
    rows = np.concatenate([gaps.argsort()[:40], np.arange(460)])
    version_directory, inputs = export_network(network, spec), {"observation": candidates[rows]}

    def count_changed_actions(is_recurring):
        outputs, _ = convert_and_run(version_directory, quantize, inputs, is_recurring)
        assert compute_relative_error(outputs["q_values"], q_values[rows]) < 0.1
        return np.sum(outputs["action"][:40] != q_values[rows[:40]].argmax(axis=1))

    assert count_changed_actions(np.zeros(500, bool)) > 5
    assert count_changed_actions(np.arange(500) < 40) == 0


def test_integer_mode_names_operation_without_integer_form():
    spec = dqn_tf.EnvironmentSpec("custom", "vector", (2,), ACTIONS)
    layers = [keras.Input((2,)), keras.layers.Dense(8, "elu"), keras.layers.Dense(3)]
    network = wrap_custom_model(keras.Sequential(layers), spec)
    with pytest.raises(dqn_tf.InputError, match="operation ELU"):
        check_conversions(network, spec, sample_features([0, 0], [1, 1]), 1, ["integer"])


def test_structured_network_is_quantized():
    parts = (
        ObservationPart("camera", ("camera",), "image", (3, 36, 36), "uint8"),
        ObservationPart("grid", ("grid",), "grid", (5, 5), "float32"),
        ObservationPart("cash", ("cash",), "features", (1,), "float32"),
        ObservationPart("weekday", ("weekday",), "categorical", (), "int32", (1,), (7,)),
    )
    shape = (sum(part.size for part in parts),)
    spec = dqn_tf.EnvironmentSpec("custom", "structured", shape, ACTIONS, parts=parts)
    network = build_q_network(spec, DenseTorso(standardize=True), initializer="he_normal", seed=0)
    observations = sample_observations(spec, 64)
    observations[:, -2] = 1e6 + 1e4 * observations[:, -2]
    network(observations, training=True)  # estimates the moments
    check_conversions(network, spec, observations, min_kernel_count=4)
