"""Compares the optimised train step with eager updates of a model made of stock Keras layers."""

import math
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from dqn_tf import Batch, EnvironmentSpec, Transition
from dqn_tf.config.loading import resolve_settings
from dqn_tf.learning.input_pipeline import BatchPrefetcher
from dqn_tf.replay.buffer import decode_rows, make_row_dtype
from dqn_tf.replay.compression import compress_frame, decompress_observations
from dqn_tf.runtime.backend import keras, tf
from dqn_tf.runtime.hardware import Hardware
from dqn_tf.training.network_builders import build_learner

pytestmark = pytest.mark.slow

SPEC = EnvironmentSpec("test", "atari", (84, 84, 1), tuple("abcd"), 4, 4)
CPU = Hardware(core_count=2, precision="float32", gpu=None, worker_count=0)
BATCH_SIZE = 8
IMPORTANCE_WEIGHTS = np.linspace(0.2, 1, BATCH_SIZE, dtype=np.float32)
# Explicit values, so that retuning a preset does not change what is tested.
EXTENSIONS = {
    "network.dueling": True,
    "network.layer_norm": True,
    "network.motion_gain": 4,
    "network.foreground_gain": 4,
    "network.initializer": "he",
    "learner.optimizer": "adam",
    "learner.optimizer_epsilon": 1e-5,
    "learner.loss_reduction": "mean",
    "learner.final_rate_share": 0.25,
}
DOUBLE_Q = {"learner.double_q": True}

# bfloat16 has 8 significant bits, so one rounding has a relative error of at most 2**-8. Each of
# the 4 torso layers rounds its kernel, its product and its sum with the bias, and the first also
# rounds its mixed kernel. To first order, the relative errors add.
BFLOAT16_Q_TOLERANCE = (4 * 3 + 1) * 2**-8
# Such an error moves at most about that fraction of the ReLU inputs across 0. Each one adds or
# removes a complete term of the gradient, so the L2 error is the square root of the fraction.
BFLOAT16_GRADIENT_TOLERANCE = math.sqrt(BFLOAT16_Q_TOLERANCE)


def make_settings(preset, *overrides):
    defaults = {"batch_size": BATCH_SIZE, "target_copy_updates": 2, "rate_decay_updates": 3}
    return resolve_settings(preset, {f"learner.{k}": v for k, v in defaults.items()}, *overrides)


def make_random_rows(batch_count):
    rng = np.random.default_rng(1)
    frames = [compress_frame(np.uint8(255 * (rng.random((84, 84, 1)) < 0.02))) for _ in range(40)]
    transitions = [
        Transition(frames[i : i + 4], i % 4, i % 3 - 1, 0.9 * (i % 5 > 0), frames[i + 1 : i + 5])
        for i in range(30)
    ]
    return rng.choice(np.array(transitions, make_row_dtype(4)), (batch_count, BATCH_SIZE))


def get_trainable_weights(network):
    return [weight.numpy() for weight in network.trainable_weights]


def flatten(arrays):
    return np.concatenate([np.asarray(array, np.float32).ravel() for array in arrays])


def compute_relative_error(actual, expected):
    return np.linalg.norm(flatten(actual) - flatten(expected)) / np.linalg.norm(flatten(expected))


def build_reference_network(settings, weights, background):
    layers, gain = keras.layers, settings.motion_gain
    observation = keras.Input((84, 84, 4))
    x = (observation - background) / 255
    if gain:
        newest = settings.foreground_gain * x[..., -1:]
        x = keras.ops.concatenate([gain * (x[..., 1:] - x[..., :-1]), newest], axis=-1)
    nature, nips = [(32, 8, 4), (64, 4, 2), (64, 3, 1)], [(16, 8, 4), (32, 4, 2)]
    convolutions = {"nature": nature, "nips": nips, "linear": []}[settings.kind]
    for filters, size, stride in convolutions:
        x = layers.Conv2D(filters, size, stride, activation="relu")(x)
    x = layers.Flatten()(x)
    if convolutions:
        x = layers.Dense(512 if convolutions == nature else 256)(x)
        if settings.layer_norm:
            x = layers.LayerNormalization(epsilon=1e-5)(x)
        x = layers.ReLU()(x)
    x = layers.Dense(4 + settings.dueling)(x)
    if settings.dueling:
        x = x[:, :1] + x[:, 1:] - keras.ops.mean(x[:, 1:], axis=1, keepdims=True)
    network = keras.Model(observation, x)
    network.set_weights(weights)
    return network


class ReferenceLearner:
    def __init__(self, settings, weights, warmup_observations):
        background = np.zeros((1, 84, 84, 1), np.float32)
        if settings.network.foreground_gain:
            background += np.round(warmup_observations[..., 3:].mean(axis=0))
        self.online = build_reference_network(settings.network, weights, background)
        self.target = build_reference_network(settings.network, weights, background)
        self.settings = settings = settings.learner
        self.optimizer = {
            "adam": keras.optimizers.Adam(2.5e-4, epsilon=1e-5),
            "centered_rmsprop": keras.optimizers.RMSprop(2.5e-4, 0.95, epsilon=0.01, centered=True),
            "rmsprop": keras.optimizers.RMSprop(2e-4, 0.99, epsilon=1e-6),
        }[settings.optimizer]
        self.initial_rate, self.update_count = float(self.optimizer.learning_rate), 0

    def compute_gradients(self, batch):
        """Returns the absolute TD errors, the norm of the Q-values in them, and the gradients."""
        settings, next_observation = self.settings, np.float32(batch.next_observation)
        selector = self.online if settings.double_q else self.target
        next_actions = selector(next_observation).numpy().argmax(axis=1)
        next_values = self.target(next_observation).numpy()[range(BATCH_SIZE), next_actions]
        targets = batch.reward + batch.discount * next_values
        huber = keras.losses.Huber(1.0 if settings.loss == "huber" else 1e9, reduction="sum")
        with tf.GradientTape() as tape:
            values = tf.gather(
                self.online(np.float32(batch.observation)), batch.action, batch_dims=1
            )
            loss = huber(targets[:, None], values[:, None], sample_weight=batch.weight)
            loss /= 1 if settings.loss_reduction == "sum" else BATCH_SIZE
        q_norm = np.linalg.norm(values) + np.linalg.norm(batch.discount * next_values)
        return np.abs(targets - values), q_norm, tape.gradient(loss, self.online.weights)

    def apply_gradients(self, gradients):
        settings = self.settings
        decay = min(1, self.update_count / settings.rate_decay_updates)
        self.optimizer.learning_rate = self.initial_rate * (
            1 - decay * (1 - settings.final_rate_share)
        )
        self.optimizer.apply([tf.cast(g, tf.float32) for g in gradients], self.online.weights)
        self.update_count += 1
        if self.update_count % settings.target_copy_updates == 0 or not settings.target_network:
            self.target.set_weights(self.online.get_weights())


def build_learners(settings, hardware, rows):
    learner = build_learner(SPEC, settings, hardware)
    observations = decompress_observations(rows.ravel()["observation"], SPEC)
    learner.adapt(observations)
    return learner, ReferenceLearner(settings, get_trainable_weights(learner.network), observations)


@pytest.mark.parametrize(
    ("preset", "overrides", "hardware"),
    [
        pytest.param("nature-2015", {}, CPU, id="nature"),
        pytest.param("nature-2015", EXTENSIONS | DOUBLE_Q, CPU, id="extensions"),
        pytest.param("nips-2013", {}, CPU, id="nips"),
        pytest.param("linear", {}, CPU, id="linear"),
        pytest.param("nature-2015", DOUBLE_Q, replace(CPU, gpu="/CPU:0"), id="xla_and_prefetch"),
    ],
)
def test_float32_updates_match_reference(preset, overrides, hardware):
    rows, weights = make_random_rows(5), np.tile(IMPORTANCE_WEIGHTS, (5, 1))
    learner, reference = build_learners(make_settings(preset, overrides), hardware, rows)
    initial_weights, expected_errors = get_trainable_weights(learner.network), []
    for batch_rows in rows:
        batch = decode_rows(batch_rows, IMPORTANCE_WEIGHTS, SPEC)
        errors, _, gradients = reference.compute_gradients(batch)
        reference.apply_gradients(gradients)
        expected_errors.append(errors)

    with closing(BatchPrefetcher(SPEC, BATCH_SIZE, hardware.gpu)) as prefetcher:
        batches = prefetcher.enqueue(rows, weights)
        actual_errors = [learner.train_steps(batches, count).priorities for count in (3, 2)]
        del batches
    np.testing.assert_allclose(np.vstack(actual_errors), expected_errors, atol=0.01)
    final_weights = get_trainable_weights(learner.network), reference.online.get_weights()
    for initial, actual, expected in zip(initial_weights, *final_weights, strict=True):
        assert compute_relative_error([actual - initial], [expected - initial]) < 0.01


@pytest.mark.parametrize("overrides", [{}, EXTENSIONS], ids=["nature", "extensions"])
def test_bfloat16_updates_match_reference_within_rounding_bound(overrides):
    """The reference applies the learner's gradients, so rounding errors do not accumulate."""
    rows, settings = make_random_rows(6), make_settings("nature-2015", overrides)
    learner, reference = build_learners(settings, replace(CPU, precision="bfloat16"), rows)
    _, stale_reference = build_learners(settings, CPU, rows)
    initial_weights = flatten(get_trainable_weights(learner.network))
    compute_gradients = tf.function(learner.compute_gradients, autograph=False)
    for batch_rows in rows:
        batch = decode_rows(batch_rows, IMPORTANCE_WEIGHTS, SPEC)
        expected_errors, q_norm, expected_gradients = reference.compute_gradients(batch)
        _, gradients = compute_gradients(batch)
        errors = learner.train_step(batch).priorities
        assert np.linalg.norm(errors - expected_errors) < BFLOAT16_Q_TOLERANCE * q_norm
        assert compute_relative_error(gradients, expected_gradients) < BFLOAT16_GRADIENT_TOLERANCE
        if not reference.update_count:  # The total could hide an error in a small tensor.
            for actual, expected in zip(gradients, expected_gradients, strict=True):
                assert compute_relative_error([actual], [expected]) < BFLOAT16_GRADIENT_TOLERANCE
        unweighted_batch = Batch(*batch[:-1], weight=np.ones(BATCH_SIZE, np.float32))
        *_, unweighted_gradients = reference.compute_gradients(unweighted_batch)
        # A control: the bound detects missing importance weights.
        assert compute_relative_error(gradients, unweighted_gradients) > BFLOAT16_GRADIENT_TOLERANCE
        reference.apply_gradients(gradients)

    # A control: the bound detects a bfloat16 copy that the updates do not reach.
    stale_errors, *_ = stale_reference.compute_gradients(batch)
    assert np.linalg.norm(errors - stale_errors) > BFLOAT16_Q_TOLERANCE * q_norm
    actual_delta = flatten(get_trainable_weights(learner.network)) - initial_weights
    expected_delta = flatten(reference.online.get_weights()) - initial_weights
    assert compute_relative_error([actual_delta], [expected_delta]) < 0.01


def test_target_ema_and_actor_networks_follow_online_network():
    periods = {"learner.target_copy_updates": 3, "learner.averaging_updates": 4}
    rows = make_random_rows(7)
    learner, _ = build_learners(make_settings("nature-2015", EXTENSIONS, periods), CPU, rows)
    history = [flatten(get_trainable_weights(learner.network))]
    expected_ema = history[0]
    for count, batch_rows in enumerate(rows, 1):
        batch = decode_rows(batch_rows, IMPORTANCE_WEIGHTS, SPEC)
        learner.train_step(batch)
        learner.sync_actor_and_ema(1)
        history.append(flatten(get_trainable_weights(learner.network)))
        expected_ema = expected_ema + (1 - math.exp(-1 / 4)) * (history[-1] - expected_ema)
        target_weights = flatten(get_trainable_weights(learner.target_network))
        assert np.array_equal(target_weights, history[count // 3 * 3])
    actual_ema = flatten(get_trainable_weights(learner.ema_network))
    np.testing.assert_allclose(actual_ema, expected_ema, atol=1e-6)
    np.testing.assert_allclose(
        learner.compute_actor_q_values(batch.observation),
        learner.network(batch.observation)["q_values"],
        atol=1e-4,
    )
    background = learner.network.get_layer("foreground").get_weights()
    assert np.any(background)
    assert np.array_equal(learner.ema_network.get_layer("foreground").get_weights(), background)
