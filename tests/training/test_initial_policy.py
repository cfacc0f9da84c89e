"""Fine-tuning with `init_from`."""

import json
from pathlib import Path

import numpy as np
import pytest

import dqn_tf

pytestmark = pytest.mark.slow

NO_EVALUATION = {"evaluation.every_steps": 0}


@pytest.mark.parametrize(
    ("game", "settings", "observations"),
    [
        ("CartPole-v1", {"network.hidden_units": 24}, [[0.1, 0.2, -0.1, 0.5]]),
        ("FrozenLake-v1", {}, range(16)),
    ],
)
def test_new_run_starts_from_trained_weights(run_cli, game, settings, observations):
    dqn_tf.train(game, steps=2000, settings=settings | NO_EVALUATION, out="old", progress=False)
    options = "--out=new", "--steps=256", "--seed=5", "--set=evaluation.every_steps=0", "--json"
    assert json.loads(run_cli("train", game, "--init-from=old", *options).stdout)["steps"] == 256
    expected = dqn_tf.load_policy("old").q_values(observations)
    assert np.any(expected)
    initial = dqn_tf.load_policy("new", checkpoint=0)
    np.testing.assert_array_equal(initial.q_values(observations), expected)
    dqn_tf.resume("new", steps=1500, progress=False)
    assert not np.array_equal(dqn_tf.load_policy("new").q_values(observations), expected)


@pytest.mark.parametrize(
    ("game", "settings", "message"),
    [
        ("Acrobot-v1", {}, r"expected observation_shape=\(4,\), received \(6,\)"),
        ("CartPole-v1", {"network.dueling": False}, "expected network.dueling=True"),
    ],
)
def test_mismatch_is_rejected_before_writing(cartpole_run, game, settings, message):
    with pytest.raises(dqn_tf.InputError, match=message):
        dqn_tf.train(game, init_from=cartpole_run, settings=settings)
    assert not list(Path().iterdir())


def test_exported_model_is_rejected():
    with pytest.raises(dqn_tf.InputError, match="must be a run directory"):
        dqn_tf.train("pong", init_from="pong")
