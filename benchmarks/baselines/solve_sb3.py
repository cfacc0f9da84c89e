"""Trains Stable-Baselines3's DQN until it confirms a score: solve_sb3.py TASK SCORE SEED

The stop criterion is that of `dqn-tf train --stop-at-score`: 10 greedy episodes reach the score,
and then 30 new ones do. The last line of output is JSON.
"""

import json
import sys

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

EVALUATION_PERIOD_STEPS = 2_500

# The tuned values in hyperparams/dqn.yml of RL Baselines3 Zoo 2.9.2.
PARAMETER_NAMES = (
    "total_timesteps learning_rate batch_size buffer_size learning_starts gamma"
    " target_update_interval train_freq gradient_steps exploration_fraction exploration_final_eps"
)
ZOO_VALUES = {
    "CartPole-v1": (50_000, 2.3e-3, 64, 100_000, 1_000, 0.99, 10, 256, 128, 0.16, 0.04),
    "Acrobot-v1": (100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
    "MountainCar-v0": (120_000, 4e-3, 128, 10_000, 1_000, 0.98, 600, 16, 8, 0.2, 0.07),
    "LunarLander-v3": (100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
}


class StopAtScore(BaseCallback):
    def __init__(self, task: str, score: float, seed: int) -> None:
        super().__init__()
        self.envs, self.score = make_vec_env(task, 10, seed=seed + 1_000), score
        self.is_solved = False

    def _on_step(self) -> bool:
        if self.num_timesteps % EVALUATION_PERIOD_STEPS == 0:
            self.is_solved = all(
                evaluate_policy(self.model, self.envs, episode_count)[0] >= self.score
                for episode_count in (10, 30)
            )
        return not self.is_solved


task, score, seed = sys.argv[1], float(sys.argv[2]), int(sys.argv[3])
torch.set_num_threads(1)  # With networks this small, a second thread is no faster.
parameters = dict(zip(PARAMETER_NAMES.split(), ZOO_VALUES[task], strict=True))
total_timesteps = parameters.pop("total_timesteps")
model = DQN("MlpPolicy", task, policy_kwargs={"net_arch": [256, 256]}, seed=seed, **parameters)
callback = StopAtScore(task, score, seed)
model.learn(total_timesteps, callback)
print(json.dumps({"steps": model.num_timesteps, "is_solved": callback.is_solved}))
