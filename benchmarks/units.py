"""Measures whether units affect learning: python benchmarks/units.py

It multiplies CartPole's observations or rewards by a constant, trains with the default settings,
and prints the steps until a confirmed score of 475 in the original units.
"""

import tempfile
from functools import partial
from statistics import median
from typing import Any

import click
import gymnasium
import numpy as np
from gymnasium.wrappers import TransformObservation, TransformReward

import dqn_tf

SCALES = (1, 1), (1e4, 1), (1e-4, 1), (1, 1e4), (1, 1e-4)  # of the observations and the rewards
# Evaluations do not affect training. The default period is half of a typical run, so it would hide
# or exaggerate a difference.
SETTINGS = {"evaluation.every_steps": 1024}


def make_scaled_env(observation_scale: float, reward_scale: float) -> gymnasium.Env[Any, Any]:
    space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    env = TransformObservation(
        gymnasium.make("CartPole-v1"), lambda x: observation_scale * x, space
    )
    return TransformReward(env, lambda reward: reward_scale * float(reward))


def count_steps(seed: int, observation_scale: float, reward_scale: float) -> int:
    env_factory = partial(make_scaled_env, observation_scale, reward_scale)
    with tempfile.TemporaryDirectory() as out:
        score = 475 * reward_scale
        return dqn_tf.train(
            env_factory, stop_at_score=score, settings=SETTINGS, seed=seed, out=out, progress=False
        ).steps


@click.command(help=__doc__)
@click.option("--seed-count", default=21, show_default=True)
def main(seed_count: int) -> None:
    for scales in SCALES:
        steps = [count_steps(seed, *scales) for seed in range(1, seed_count + 1)]
        label = "observations x {:g}, rewards x {:g}".format(*scales)
        click.echo(f"{label}: median {median(steps):,} of {steps}")


if __name__ == "__main__":
    main()
