"""Soft target updates, gradient clipping, weight decay, random shifts and noisy layers."""

import numpy as np
import pytest
from gymnasium import spaces

import dqn_tf
from dqn_tf.config.loading import resolve_settings
from dqn_tf.learning.augmentation import shift_images
from dqn_tf.networks.noisy import NoisyDense
from dqn_tf.runtime.backend import keras, tf
from dqn_tf.training.network_builders import build_optimizer
from toy_envs import Shaped

SPEC = dqn_tf.EnvironmentSpec("test", "vector", (1,), ("0", "1"))
ONES = np.ones(4, np.float32)
BATCH = dqn_tf.Batch(ONES[:, None], np.int32([0, 1, 0, 1]), 5 * ONES, ONES, ONES[:, None], ONES)


@pytest.mark.slow
def test_soft_update_moves_the_target_by_tau():
    network = dqn_tf.build_q_network(SPEC, dqn_tf.DenseTorso(0), seed=0)
    learner = dqn_tf.Learner(network, keras.optimizers.SGD(0.1), target_tau=0.25)
    expected = network.get_weights()[0]
    for _ in range(2):
        learner.train_step(BATCH)
        expected = 0.75 * expected + 0.25 * network.get_weights()[0]
    np.testing.assert_allclose(learner.target_network.get_weights()[0], expected, rtol=1e-6)
    assert not np.allclose(expected, network.get_weights()[0])


@pytest.mark.parametrize(
    ("settings", "expected_weights"),
    [
        # The gradient is [3, 4], and the step is 0.1 * gradient / sqrt(1).
        ({}, [1 - 0.3, 2 - 0.4]),
        ({"learner.max_gradient_norm": 1}, [1 - 0.06, 2 - 0.08]),
        ({"learner.weight_decay": 0.5}, [0.95 - 0.3, 1.9 - 0.4]),
    ],
)
def test_clipping_uses_the_global_norm_and_decay_is_decoupled(settings, expected_weights):
    plain_descent = {
        "learner.optimizer": "rmsprop",
        "learner.rmsprop_decay": 1,
        "learner.optimizer_epsilon": 1,
        "learner.learning_rate": 0.1,
    }
    optimizer = build_optimizer(resolve_settings("nature-2015", plain_descent, settings).learner)
    weights = [keras.Variable(1.0), keras.Variable(2.0)]
    optimizer.apply([tf.constant(3.0), tf.constant(4.0)], weights)
    assert [weight.numpy() for weight in weights] == pytest.approx(expected_weights)


def test_shift_equals_a_crop_of_the_edge_padded_image():
    images = np.random.default_rng(0).integers(256, size=(3, 6, 5, 2), dtype=np.uint8)
    offsets = [[0, 0], [-2, 1], [2, -2]]
    padded = np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)], "edge")
    expected = [x[2 + i : 8 + i, 2 + j : 7 + j] for x, (i, j) in zip(padded, offsets, strict=True)]
    np.testing.assert_array_equal(shift_images(tf.constant(images), tf.constant(offsets)), expected)


def test_offsets_cover_their_range_independently_for_both_observations():
    images = tf.constant(np.tile(np.arange(25).reshape(1, 5, 5, 1), (2000, 1, 1, 1)))
    batch = dqn_tf.Batch(images, tf.zeros(2000), None, None, images, None)
    shifted = dqn_tf.RandomShift(SPEC, 1)(batch, tf.constant(1, tf.int64))
    centers = [x.numpy()[:, 2, 2, 0] for x in (shifted.observation, shifted.next_observation)]
    assert set(centers[0]) == {6, 7, 8, 11, 12, 13, 16, 17, 18}
    assert len(set(zip(*centers, strict=True))) == 9 * 9


def test_only_image_parts_of_a_structured_observation_are_shifted():
    space = spaces.Dict(
        image=spaces.Box(0, 255, (2, 36, 36), np.uint8), vector=spaces.Box(0, 9, (3,))
    )
    spec = dqn_tf.make_env_spec(lambda: Shaped(space))
    image = np.zeros((2, 36, 36), np.uint8)
    image[1, 10, 20] = 255
    packed = tf.constant(spec.pack_observations([{"image": image, "vector": [1, 2, 3]}] * 100))
    batch = dqn_tf.Batch(packed, tf.zeros(100), None, None, packed, None)
    shifted = dqn_tf.RandomShift(spec, 1)(batch, tf.constant(1, tf.int64)).observation
    parts = spec.unpack_observations(shifted.numpy())
    assert (parts["vector"] == [1, 2, 3]).all()
    positions = {tuple(indices[1:]) for indices in np.argwhere(parts["image"]).tolist()}
    assert positions == {(1, row, column) for row in (9, 10, 11) for column in (19, 20, 21)}


def test_noise_has_the_variance_of_factorized_gaussians():
    layer, inputs = NoisyDense(1, seed=1), tf.constant([[1.0, 2.0, 2.0, 4.0]] * 20_000)
    mean_outputs = layer(inputs).numpy()
    assert np.ptp(mean_outputs) < 1e-6
    layer.enable_noise(0)
    noise = layer(inputs).numpy() - mean_outputs
    # Each factor has the variance E|x| = sqrt(2 / pi), and each deviation is 0.5 / sqrt(4).
    factor_variance = np.sqrt(2 / np.pi)
    expected_variance = 0.25**2 * (25 * factor_variance + 1) * factor_variance
    assert noise.var() == pytest.approx(expected_variance, rel=0.05)
    assert abs(noise.mean()) < 0.03


@pytest.mark.slow
def test_noisy_network_explores_learns_its_deviations_and_evaluates_without_noise():
    torso, head = dqn_tf.DenseTorso(1, 8, noisy=True), dqn_tf.ScalarHead(noisy=True)
    learner = dqn_tf.Learner(
        dqn_tf.build_q_network(SPEC, torso, head, seed=0), keras.optimizers.SGD()
    )
    observations = np.ones((100, 1), np.float32)
    assert set(learner.compute_actor_q_values(observations).argmax(axis=1)) == {0, 1}
    assert np.ptp(learner.compute_ema_q_values(observations), axis=0).max() < 1e-6
    before = learner.get_state()
    learner.train_step(BATCH)
    for name in ("online/dense1.kernel_sigma", "online/head.bias_sigma"):
        assert not np.array_equal(learner.get_state()[name], before[name])
