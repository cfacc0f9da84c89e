"""Training reaches the known optimum of small environments, and fails on their controls."""

import json

import gymnasium
import numpy as np
import pytest

import dqn_tf

pytestmark = pytest.mark.slow

IMAGE_SETTINGS = {
    "replay.warmup_steps": 256,
    "exploration.decay_steps": 500,
    "learner.steps_per_update": 4,
    "learner.averaging_updates": 30,
    "learner.batch_size": 16,
    "learner.n_step": 1,
    "learner.discount": 0.5,
    "evaluation.every_steps": 0,
}


@pytest.mark.parametrize(
    ("env_id", "min_return", "max_return"),
    [("Quadrants-v0", 9.5, 10), ("BlindQuadrants-v0", 1.5, 3.5)],
)
def test_policy_learns_from_informative_images_only(env_id, min_return, max_return):
    run = dqn_tf.train(env_id, steps=2000, settings=IMAGE_SETTINGS, progress=False)
    assert min_return <= dqn_tf.evaluate(run.run).mean <= max_return


@pytest.mark.parametrize(
    ("env_id", "expected_value"),
    # With truncation the value is 1 / (1 - 0.8). With termination it is the mean of 1.8 and 1.
    [("TimeLimited-v0", 5), ("Terminating-v0", 1.4)],
)
def test_truncation_bootstraps_value(env_id, expected_value):
    settings = {
        "learner.discount": 0.8,
        "learner.target_copy_updates": 20,
        "evaluation.every_steps": 0,
    }
    run = dqn_tf.train(env_id, steps=8000, settings=settings, progress=False)
    assert dqn_tf.load_policy(run.run).q_values([[1]]).max() == pytest.approx(
        expected_value, abs=0.25
    )


def test_stop_at_score_is_confirmed_by_30_episodes(read_metrics):
    run = dqn_tf.train("CartPole-v1", stop_at_score=150, progress=False)
    last_evaluation = read_metrics(run.run, "evaluation")[-1]
    assert len(last_evaluation["scores"]) == 30
    assert last_evaluation["mean"] == run.best_score >= 150
    assert last_evaluation["steps"] == run.steps < 100_000


def compute_state_values(model, policy=None):
    """Returns the state values of `policy`, or the optimal ones, from Gymnasium's model `env.P`."""
    values = np.zeros(len(model))
    transition_matrix = np.zeros((len(model), len(model[0]), len(model)))
    rewards = np.zeros(transition_matrix.shape[:2])
    for state, action in np.ndindex(rewards.shape):
        for probability, next_state, reward, terminated in model[state][action]:
            transition_matrix[state, action, next_state] += probability * (not terminated)
            rewards[state, action] += probability * reward
    for _ in range(1000):
        q_values = rewards + 0.99 * (transition_matrix @ values)
        values = q_values.max(axis=1) if policy is None else q_values[range(len(model)), policy]
    return values


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Taxi"])
def test_tabular_policy_value_is_within_2_percent_of_optimum(run_cli, env_id):
    run = dqn_tf.train(env_id, progress=False)
    table = json.loads(run_cli("info", run.run, "--json").stdout)
    env = gymnasium.make(run.game).unwrapped
    policy_value = env.initial_state_distrib @ compute_state_values(env.P, table["greedy_policy"])
    optimal_value = env.initial_state_distrib @ compute_state_values(env.P)
    assert policy_value == pytest.approx(optimal_value, rel=0.02)
    assert dqn_tf.load_policy(run.run).act(range(len(env.P))).tolist() == table["greedy_policy"]
    assert len(run_cli("info", run.run).stdout.splitlines()) > len(env.P)
