"""A user's network trains as Keras defines it, and units do not affect a built-in one."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import user_cases

import dqn_tf
from dqn_tf.runtime.backend import keras

from .helpers import NO_XLA

pytestmark = pytest.mark.slow


def train(game, steps, settings=(), **options):
    settings = NO_XLA | {"evaluation.every_steps": 0, **dict(settings)}
    return dqn_tf.train(game, steps=steps, settings=settings, progress=False, **options)


def get_custom_weights(run):
    (model,) = (x for x in dqn_tf.load_policy(run.run).model.layers if isinstance(x, keras.Model))
    return model.get_weights()


def test_batch_normalization_updates_its_statistics():
    network = user_cases.build_batch_normalization_network
    run = train("LargeMean-v0", 6000, {"learner.discount": 0}, network=network)
    _, _, moving_mean, moving_variance, *_ = get_custom_weights(run)
    assert moving_mean == pytest.approx(1000.5, abs=0.1)
    assert moving_variance == pytest.approx(0.25, abs=0.05)
    assert dqn_tf.evaluate(run.run).mean == 10


def test_regularizer_is_part_of_loss():
    def compute_kernel_norm(l2):
        def build_network(shape, action_count):
            return user_cases.build_regularized_network(shape, action_count, l2)

        return np.linalg.norm(
            get_custom_weights(train("BinaryLabel-v0", 3000, network=build_network))[0]
        )

    assert compute_kernel_norm(100.0) < 0.5 * compute_kernel_norm(0.0)


def test_dropout_is_active_and_resumes_exactly():
    def make_builder(rate):
        return lambda shape, action_count: keras.Sequential(
            [
                keras.Input(shape),
                keras.layers.Dense(16),
                keras.layers.Dropout(rate),
                keras.layers.Dense(action_count),
            ]
        )

    expected = train("CartPole-v1", 1792, network=make_builder(0.5)).weights_sha256
    run = train("CartPole-v1", 1280, network=make_builder(0.5))
    assert dqn_tf.resume(run.run, steps=1792, progress=False).weights_sha256 == expected
    assert train("CartPole-v1", 1792, network=make_builder(0.0)).weights_sha256 != expected


def test_network_with_several_inputs_learns():
    def build_network(shapes, action_count):
        assert shapes == {"image": (36, 36, 1), "vector": (1,)}
        inputs = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
        brightness = keras.layers.GlobalAveragePooling2D()(inputs["image"] / 255)
        x = keras.layers.Dense(32, "relu")(
            keras.layers.Concatenate()([brightness, inputs["vector"]])
        )
        return keras.Model(inputs, keras.layers.Dense(action_count)(x))

    assert dqn_tf.evaluate(train("ImageAndVector-v0", 4000, network=build_network).run).mean == 10


def test_q_values_are_equivariant_to_units():
    """Scaling by a power of 2 is exact in floating point, so the runs must be identical."""

    def compute_q_values(observation_unit, reward_unit):
        def make_env():
            env = gymnasium.make("CartPole-v1")
            space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
            env = gymnasium.wrappers.TransformObservation(
                env, lambda x: observation_unit * x, space
            )
            return gymnasium.wrappers.TransformReward(env, lambda reward: reward_unit * reward)

        # The actor of the first updates' iteration has no moments yet, so it must not act.
        policy = dqn_tf.load_policy(train(make_env, 2000, {"exploration.end": 1}).run)
        return policy.q_values(observation_unit * np.float32([[0.1, 0.3, -0.05, 1]])) / reward_unit

    expected = compute_q_values(1, 1)
    assert expected.min() > 3  # in units of reward, and not of the 6-step scale
    np.testing.assert_allclose(compute_q_values(2**13, 2**-13), expected, rtol=1e-5)
    np.testing.assert_allclose(compute_q_values(2**-13, 2**13), expected, rtol=1e-5)


def test_q_table_does_not_import_tensorflow():
    code = """
import sys, dqn_tf
dqn_tf.resume(dqn_tf.train("FrozenLake-v1", steps=512, settings={"evaluation.episodes": 1}).run)
print("tensorflow" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"False"
