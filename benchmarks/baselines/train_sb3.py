"""Stable-Baselines3's DQN with the Nature network, batch size, replay ratio and optimiser."""

import ale_py
import gymnasium
import torch
from harness import EPSILON, OPTIONS, REPLAY_CAPACITY, WARMUP_STEPS, print_steps_per_second
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

gymnasium.register_envs(ale_py)
env_count = OPTIONS["env_count"]
game = OPTIONS["game"].title().replace("_", "")
model = DQN(
    "CnnPolicy",
    VecFrameStack(make_atari_env(f"{game}NoFrameskip-v4", env_count, seed=0), 4),
    learning_rate=2.5e-4,
    buffer_size=REPLAY_CAPACITY,
    learning_starts=WARMUP_STEPS,
    batch_size=32,
    train_freq=max(1, 4 // env_count),  # in steps of the vector environment
    gradient_steps=max(1, env_count // 4),
    exploration_initial_eps=EPSILON,
    exploration_final_eps=EPSILON,
    policy_kwargs={
        "optimizer_class": torch.optim.RMSprop,
        "optimizer_kwargs": {"alpha": 0.95, "eps": 0.01, "centered": True},
    },
)
if OPTIONS["channels_last"]:
    model.policy.to(memory_format=torch.channels_last)

print_steps_per_second(lambda: model.learn(256, reset_num_timesteps=False).num_timesteps)
