"""Dopamine's DrQ agent in JAX, with the values of its `DrQ_eps.gin`, which its wheel omits."""

import sys
from functools import partial
from unittest.mock import Mock

import gin
import numpy as np
from flax import linen
from harness import EPSILON, OPTIONS, REPLAY_CAPACITY, WARMUP_STEPS, print_steps_per_second

# Dopamine imports these for its policy-gradient agents. Neither works with current releases.
sys.modules.update({"baselines.common": Mock(), "tensorflow_probability.substrates": Mock()})

from dopamine.discrete_domains import atari_lib  # noqa: E402
from dopamine.labs.atari_100k.atari_100k_rainbow_agent import Atari100kRainbowAgent  # noqa: E402

_ITERATION_STEPS = 32
_PARAMETERS: dict[str, dict[str, object]] = {
    "JaxDQNAgent": {
        "update_horizon": 10,
        "update_period": 1,
        "target_update_period": 1,
        "min_replay_history": WARMUP_STEPS,
        "epsilon_train": EPSILON,
        "epsilon_decay_period": 1,
    },
    "JaxFullRainbowAgent": {
        "noisy": False,
        "distributional": False,
        "num_atoms": 1,
        "replay_scheme": "uniform",
    },
    "dopamine.jax.agents.dqn.dqn_agent.create_optimizer": {"learning_rate": 1e-4, "eps": 1.5e-4},
    "ReplayBuffer": {"max_capacity": REPLAY_CAPACITY, "batch_size": 32},
    "PrioritizedSamplingDistribution": {"max_capacity": REPLAY_CAPACITY},
}

# Dopamine pads its convolutions, so its network has 1.7 times the arithmetic of the Nature CNN.
linen.Conv = partial(linen.Conv, padding="VALID")
for scope, values in _PARAMETERS.items():
    for name, value in values.items():
        gin.bind_parameter(f"{scope}.{name}", value)
env = atari_lib.create_atari_environment(
    OPTIONS["game"].title().replace("_", ""), sticky_actions=False
)
agent = Atari100kRainbowAgent(env.action_space.n, data_augmentation=True, seed=0)
assert agent.online_params["params"]["Dense_0"]["kernel"].shape == (7 * 7 * 64, 512)
agent.reset_all(env.reset()[None])


def run_iteration() -> int:
    for _ in range(_ITERATION_STEPS):
        actions = agent.step()
        frame, reward, is_done, _ = env.step(actions[0])
        if is_done:
            frame = env.reset()
        is_terminal = np.array([is_done])
        agent.log_transition(frame[None], actions, np.sign([reward]), is_terminal, is_terminal)
    return agent.training_steps


print_steps_per_second(run_iteration)
