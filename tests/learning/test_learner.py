"""`Learner` as a standalone building block."""

import numpy as np
import pytest

import dqn_tf
from dqn_tf.runtime.backend import keras, tf

SPEC = dqn_tf.EnvironmentSpec("test", "vector", (3,), ("a", "b"), 1)


def make_batch(seed=0):
    rng = np.random.default_rng(seed)
    observation, next_observation = rng.normal(size=(2, 8, 3)).astype(np.float32)
    reward, discount, weight = rng.random((3, 8), np.float32)
    action = rng.integers(2, size=8, dtype=np.int32)
    return dqn_tf.Batch(observation, action, reward, discount, next_observation, weight)


def make_learner(optimizer, loss_fn=None, **options):
    network = dqn_tf.build_q_network(SPEC, dqn_tf.DenseTorso(1, 8), seed=0)
    return dqn_tf.Learner(network, optimizer, loss_fn, **options)


def get_flat_weights(network):
    return np.concatenate([weight.ravel() for weight in network.get_weights()])


def compute_weight_delta(optimizer):
    learner = make_learner(optimizer)
    initial_weights = get_flat_weights(learner.network)
    learner.train_step(make_batch())
    return get_flat_weights(learner.network) - initial_weights


def test_optimizer_gradient_clipping_applies():
    unclipped = compute_weight_delta(keras.optimizers.SGD(1.0))
    clipped = compute_weight_delta(keras.optimizers.SGD(1.0, global_clipnorm=0.01))
    assert np.linalg.norm(unclipped) > 0.1
    np.testing.assert_allclose(clipped, 0.01 * unclipped / np.linalg.norm(unclipped), atol=1e-6)


def test_optimizer_weight_decay_applies():
    initial_weights = get_flat_weights(make_learner(keras.optimizers.SGD()).network)
    without_decay = compute_weight_delta(keras.optimizers.SGD(0.1))
    with_decay = compute_weight_delta(keras.optimizers.SGD(0.1, weight_decay=0.5))
    np.testing.assert_allclose(with_decay - without_decay, -0.05 * initial_weights, atol=1e-6)


def test_weight_constraint_applies():
    observation = keras.Input(SPEC.observation_shape)
    head = keras.layers.Dense(2, kernel_initializer="ones", kernel_constraint="non_neg")
    network = keras.Model(observation, {"q_values": head(observation)})
    head.kernel.assign(-head.kernel)
    dqn_tf.Learner(network, keras.optimizers.SGD()).train_step(make_batch())
    assert head.kernel.numpy().min() == 0


@pytest.mark.slow
def test_train_step_on_arrays_equals_train_steps_on_dataset():
    batches = [make_batch(seed) for seed in range(5)]
    single, looped = (
        make_learner(keras.optimizers.Adam(0.01), target_update_period=2) for _ in range(2)
    )
    outputs = [single.train_step(batch) for batch in batches]
    dataset = tf.data.Dataset.from_tensor_slices(
        dqn_tf.Batch(*map(np.stack, zip(*batches, strict=True)))
    )
    result = looped.train_steps(iter(dataset), 5)

    assert single.update_count == looped.update_count == 5
    np.testing.assert_array_equal(result.priorities, [output.priorities for output in outputs])
    expected_loss = sum(np.mean(output.per_example_loss) for output in outputs)
    assert result.metric_sums["loss"] == pytest.approx(expected_loss)
    np.testing.assert_equal(looped.get_state(), single.get_state())


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda output: output.per_example_loss, "must return a LossOutput"),
        (
            lambda output: output._replace(per_example_loss=output.per_example_loss[:, None]),
            r"per_example_loss: expected \(8,\), received \(8, 1\)",
        ),
        (
            lambda output: output._replace(priorities=tf.reduce_mean(output.priorities)),
            r"priorities: expected \(8,\), received \(\)",
        ),
    ],
    ids=["type", "loss_shape", "priorities_shape"],
)
def test_invalid_loss_output_is_rejected(transform, message):
    learner = make_learner(keras.optimizers.SGD(), lambda *args: transform(dqn_tf.TDLoss()(*args)))
    with pytest.raises(dqn_tf.InputError, match=message):
        learner.train_step(make_batch())
    assert learner.update_count == 0
