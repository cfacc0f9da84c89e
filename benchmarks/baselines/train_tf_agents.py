"""TF-Agents' DqnAgent on ale-py's C++ vector emulator, with a prefetching replay dataset."""

import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"

from typing import Any

import numpy as np
import tensorflow as tf
from ale_py.vector_env import AtariVectorEnv
from harness import EPSILON, OPTIONS, REPLAY_CAPACITY, WARMUP_STEPS, print_steps_per_second
from tf_agents.agents.dqn.dqn_agent import DqnAgent
from tf_agents.networks.sequential import Sequential
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step, trajectory
from tf_agents.utils.common import function

tf.config.threading.set_intra_op_parallelism_threads(OPTIONS["threads_per_op"])
env_count, layers = OPTIONS["env_count"], tf.keras.layers
envs = AtariVectorEnv(OPTIONS["game"], env_count)
action_count = int(envs.single_action_space.n)
# With a maximum of 255, sampling this spec overflows under NumPy 2. Nothing enforces the bound.
observation_spec = BoundedTensorSpec((84, 84, 4), tf.uint8, 0, 254)
agent = DqnAgent(
    time_step.time_step_spec(observation_spec),
    BoundedTensorSpec((), tf.int32, 0, action_count - 1),
    Sequential(
        [
            layers.Rescaling(1 / 255),
            layers.Conv2D(32, 8, 4, activation="relu"),
            layers.Conv2D(64, 4, 2, activation="relu"),
            layers.Conv2D(64, 3, 1, activation="relu"),
            layers.Flatten(),
            layers.Dense(512, activation="relu"),
            layers.Dense(action_count),
        ]
    ),
    # The legacy optimiser is the one with a fused kernel.
    tf.keras.optimizers.legacy.RMSprop(2.5e-4, rho=0.95, epsilon=0.01 / 32**2, centered=True),
    epsilon_greedy=EPSILON,
    target_update_period=2500,
    gamma=0.99,
)
agent.initialize()
replay_buffer = TFUniformReplayBuffer(
    agent.collect_data_spec, env_count, REPLAY_CAPACITY // env_count
)
batches = iter(replay_buffer.as_dataset(32, num_steps=2, num_parallel_calls=1).prefetch(4))
train_on_batch = function(agent.train, jit_compile=OPTIONS["xla"])
train_step = function(lambda batches: train_on_batch(next(batches)[0]).loss)
select_actions = function(agent.collect_policy.action)


@function
def add_transition(*transition: Any) -> None:
    replay_buffer.add_batch(trajectory.from_transition(*transition))


def make_time_step(observations: Any, rewards: Any, is_done: Any) -> Any:
    step_types = np.where(is_done, time_step.StepType.LAST, time_step.StepType.MID)
    fields = step_types, np.float32(rewards), np.float32(~is_done), np.moveaxis(observations, 1, -1)
    return time_step.TimeStep(*map(tf.constant, fields))


current_step = make_time_step(envs.reset(seed=0)[0], np.zeros(env_count), np.zeros(env_count, bool))
step_count = 0


def run_iteration() -> int:
    global current_step, step_count
    policy_step = select_actions(current_step)
    observations, rewards, terminated, truncated, _ = envs.step(policy_step.action.numpy())
    next_step = make_time_step(observations, rewards, terminated | truncated)
    add_transition(current_step, policy_step, next_step)
    current_step = next_step
    step_count += env_count
    for _ in range(env_count // 4 if step_count > WARMUP_STEPS else 0):
        train_step(batches)
    return step_count


print_steps_per_second(run_iteration)
