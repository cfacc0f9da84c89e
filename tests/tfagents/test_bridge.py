"""Runs in a separate process: make test-tf-agents."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dqn_tf
from dqn_tf import tfagents

# isort: split
import tensorflow as tf
from tf_agents.agents.dqn.dqn_agent import DdqnAgent, DqnAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import py_environment, utils
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.metrics.py_metrics import AverageReturnMetric
from tf_agents.networks.sequential import Sequential
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import time_step

from dqn_tf.policies.metadata import PolicyMetadata
from dqn_tf.runtime.backend import keras
from dqn_tf.storage.run_directory import RunDirectory

pytestmark = pytest.mark.slow


def make_tf_agents_agent(agent_class, env):
    def make_network():
        layers = tf.keras.layers
        return Sequential(
            [
                layers.Rescaling(1 / 255),
                layers.Conv2D(32, 8, 4, activation="relu"),
                layers.Conv2D(64, 4, 2, activation="relu"),
                layers.Conv2D(64, 3, 1, activation="relu"),
                layers.Flatten(),
                layers.Dense(512, activation="relu"),
                layers.Dense(6),
            ]
        )

    online, target, optimizer = make_network(), make_network(), tf.keras.optimizers.Adam(1e-4)
    specs = env.time_step_spec(), env.action_spec()
    return (
        agent_class(*specs, online, optimizer, target_q_network=target, gamma=0.99),
        online,
        target,
    )


def test_atari_py_environment_passes_validation():
    utils.validate_py_environment(tfagents.AtariPyEnvironment("breakout"), episodes=2)


@pytest.mark.parametrize(("training", "zero_discount_count"), [(False, 1), (True, 5)])
def test_life_loss_sets_zero_discount(training, zero_discount_count):
    env = tfagents.AtariPyEnvironment("breakout", training=training)
    steps = [env.reset()]
    while not steps[-1].is_last():
        steps.append(env.step(1))
    assert sum(step.discount == 0 for step in steps) == zero_discount_count
    assert env.step(1).is_first()


@pytest.mark.parametrize(("game", "protocol"), [("pong", "noop"), ("ALE/Pong-v5", "sticky")])
def test_default_protocol_follows_game_id(game, protocol):
    def collect_observations(**options):
        env = tfagents.AtariPyEnvironment(game, **options)
        env.reset()
        return [env.step(index % 6).observation for index in range(40)]

    np.testing.assert_array_equal(collect_observations(), collect_observations(protocol=protocol))


def test_dqn_agent_trains_on_atari_py_environment():
    env = TFPyEnvironment(tfagents.AtariPyEnvironment("pong", training=True))
    agent, online, _ = make_tf_agents_agent(DqnAgent, env)
    agent.initialize()
    replay = TFUniformReplayBuffer(agent.collect_data_spec, 1, 100)
    DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=70).run()
    batch, _ = next(iter(replay.as_dataset(32, num_steps=2)))
    initial_weights = online.get_weights()[0]
    assert np.isfinite(agent.train(batch).loss)
    assert not np.array_equal(online.get_weights()[0], initial_weights)


def test_py_driver_evaluates_pretrained_policy():
    env, metric = tfagents.AtariPyEnvironment("pong"), AverageReturnMetric()
    PyDriver(env, tfagents.as_py_policy("pong"), [metric], max_episodes=5).run(env.reset())
    assert metric.result() >= 18


@pytest.mark.parametrize(("agent_class", "double_q"), [(DqnAgent, False), (DdqnAgent, True)])
def test_td_errors_and_gradients_match_tf_agents(pong_run, agent_class, double_q):
    agent, online, target = make_tf_agents_agent(
        agent_class, TFPyEnvironment(tfagents.AtariPyEnvironment("pong"))
    )
    experience = next(iter(tfagents.replay_dataset(pong_run, 128)))
    assert np.any(experience.reward)
    n_step = RunDirectory.open(pong_run).settings.learner.n_step
    discount = 0.99 * experience.discount[:, 0]
    last_gamma = 0.97 + 0.02 * 512 / 300_000  # the discount ramp, at the last rollout's start
    assert np.max(discount) == pytest.approx(last_gamma**n_step)

    online_network, target_network = (
        dqn_tf.build_q_network(dqn_tf.make_env_spec("pong"), initializer="he", seed=seed)
        for seed in range(2)
    )
    loss_fn = dqn_tf.TDLoss(double_q=double_q)
    learner = dqn_tf.Learner(online_network, keras.optimizers.SGD(), loss_fn)
    learner.target_network.set_weights(target_network.get_weights())
    online.set_weights(online_network.get_weights())
    target.set_weights(target_network.get_weights())
    observations, next_observations = tf.unstack(experience.observation, axis=1)
    action, reward = experience.action[:, 0], experience.reward[:, 0]
    output, gradients = learner.compute_gradients(
        dqn_tf.Batch(observations, action, reward, discount, next_observations, tf.ones(128))
    )
    with tf.GradientTape() as tape:
        result = agent.loss(experience, gamma=0.99)  # only `train` uses the agent's gamma
    np.testing.assert_allclose(output.priorities, np.abs(result.extra.td_error), atol=1e-4)
    for actual, expected in zip(gradients, tape.gradient(result.loss, online.weights), strict=True):
        assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)


class MatchingEnv(py_environment.PyEnvironment):
    """Five steps, each with reward 1 if the action equals the observation."""

    def observation_spec(self):
        return BoundedArraySpec((), np.int32, 0, 2)

    action_spec = observation_spec

    def _reset(self):
        self.steps = 0
        return time_step.restart(np.int32(0))

    def _step(self, action):
        reward = float(action == self.steps % 3)
        self.steps += 1
        make_time_step = time_step.termination if self.steps == 5 else time_step.transition
        return make_time_step(np.int32(self.steps % 3), reward)


def test_train_solves_py_environment():
    def make_env():
        return tfagents.as_gymnasium(MatchingEnv())

    run = dqn_tf.train(
        make_env,
        steps=3000,
        settings={"learner.discount": 0.5, "evaluation.every_steps": 0},
        progress=False,
    )
    assert dqn_tf.evaluate(run.run, env=make_env).mean == 5


def test_documentation_examples_run(run_examples, monkeypatch):
    monkeypatch.delenv("TF_USE_LEGACY_KERAS")
    run_examples("tf-agents.md")
    assert Path("runs", "pong-1").exists()


def test_import_after_tensorflow_raises(monkeypatch):
    monkeypatch.delenv("TF_USE_LEGACY_KERAS")
    command = [sys.executable, "-c", "import tensorflow, dqn_tf.tfagents"]
    assert (
        "import dqn_tf.tfagents first"
        in subprocess.run(command, capture_output=True, text=True).stderr
    )


def test_cli_trains_with_legacy_keras_installed(start_cli_process, monkeypatch):
    monkeypatch.delenv("TF_USE_LEGACY_KERAS")
    process = start_cli_process("train", "cartpole", "--steps", "2k")
    assert "2,048 steps" in process.communicate()[0]


def test_py_policy_takes_nested_observations_and_respects_masks():
    metadata = PolicyMetadata(dqn_tf.make_env_spec("user_cases:ActionMask-v0"), "greedy", {})
    policy = dqn_tf.Policy("run", metadata, lambda: lambda batch: np.zeros((len(batch), 9)))
    py_policy = tfagents.as_py_policy(policy, epsilon=0.5)
    masks = np.eye(9, dtype=np.int32)
    batch = time_step.restart({"observation": 1 - masks, "action_mask": masks}, batch_size=9)
    assert py_policy.action(batch).action.tolist() == list(range(9))
    single = time_step.restart({"observation": 1 - masks[4], "action_mask": masks[4]})
    assert py_policy.action(single).action == 4
