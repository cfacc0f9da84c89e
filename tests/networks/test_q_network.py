from dataclasses import asdict

import numpy as np
import pytest

import dqn_tf
from dqn_tf.config.loading import resolve_settings
from dqn_tf.networks.export import to_stock_model
from dqn_tf.networks.q_network import build_from_architecture

ATARI_SPEC = dqn_tf.EnvironmentSpec("test", "atari", (84, 84, 1), tuple("abcd"), 4, 4)


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("nature-2015", 1_684_128 + 513 * 4),
        ("nips-2013", 676_144 + 257 * 4),
        ("linear", 28_225 * 4),
    ],
)
def test_parameter_count_matches_paper(preset, expected):
    network = build_from_architecture(ATARI_SPEC, asdict(resolve_settings(preset).network))
    assert network.count_params() == expected


def test_nature_initializer_is_bounded_by_inverse_root_fan_in():
    network = dqn_tf.build_q_network(ATARI_SPEC, initializer="nature", seed=0)
    for name, fan_in in [("conv1", 256), ("conv2", 512), ("conv3", 576), ("dense1", 3136)]:
        for weights in network.get_layer(name).get_weights():
            assert 0.8 < np.abs(weights).max() * fan_in**0.5 < 1.0001


def test_glorot_initializer_is_uniform_within_its_limit_with_zero_biases():
    network = dqn_tf.build_q_network(ATARI_SPEC, initializer="glorot", seed=0)
    for name, fan_sum in [("conv1", 256 + 2048), ("conv3", 576 + 576), ("dense1", 3136 + 512)]:
        kernel, bias = network.get_layer(name).get_weights()
        standardized = kernel / (6 / fan_sum) ** 0.5
        assert 0.99 < np.abs(standardized).max() < 1.0001
        assert standardized.std() == pytest.approx(3**-0.5, abs=0.02)
        assert not bias.any()


def test_he_normal_initializer_is_untruncated_with_zero_biases():
    network = dqn_tf.build_q_network(ATARI_SPEC, initializer="he_normal", seed=0)
    for name, fan_in in [("conv1", 256), ("conv3", 576), ("dense1", 3136), ("head", 512)]:
        kernel, bias = network.get_layer(name).get_weights()
        standardized = kernel / (2 / fan_in) ** 0.5
        assert standardized.std() == pytest.approx(1, abs=0.05)
        assert np.mean(np.abs(standardized) > 2) == pytest.approx(0.046, abs=0.015)
        assert not bias.any()


@pytest.mark.parametrize(
    ("game", "torso"),
    [
        ("pong", dqn_tf.ConvTorso(layer_norm=True, motion_gain=4, foreground_gain=4)),
        ("pong", dqn_tf.DenseTorso(0)),
        ("cartpole", dqn_tf.DenseTorso(layer_norm=True)),
        ("frozenlake", dqn_tf.DenseTorso()),
    ],
    ids=["convolutional", "linear", "dense", "one_hot"],
)
def test_stock_model_has_same_q_values_and_no_custom_layers(game, torso):
    spec = dqn_tf.make_env_spec(game)
    network = dqn_tf.build_q_network(spec, torso, dqn_tf.ScalarHead(dueling=True), seed=0)
    values = np.random.default_rng(0).integers(16, size=(3, *spec.observation_shape))
    observations = values.astype(spec.observation_dtype)
    if getattr(torso, "foreground_gain", 0):
        network.get_layer("foreground").adapt(observations)

    model = to_stock_model(network)
    assert "dqn_tf" in network.to_json()
    assert "dqn_tf" not in model.to_json()
    expected = network(observations)["q_values"]
    np.testing.assert_allclose(model(observations)["q_values"], expected, atol=1e-5)
