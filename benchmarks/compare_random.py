"""Compares Atari policies with random play: python benchmarks/compare_random.py POLICY...

Both play under the `nature` protocol, from the same starts. Beside the score, it prints the means
for each episode that distinguish the causes of a low one: sparse rewards, reward clipping, and a
game that stalls until FIRE is pressed.
"""

from collections.abc import Sequence

import click
import numpy as np
from numpy.typing import NDArray

import dqn_tf
from dqn_tf.config.protocols import PROTOCOLS
from dqn_tf.exploration import select_epsilon_greedy_actions

PROTOCOL = "nature"
COLUMNS = "score", "steps", "positive rewards", "negative rewards", "unchanged frames"


def run_episodes(policy: dqn_tf.Policy, epsilon: float, episode_count: int) -> NDArray[np.float64]:
    """Returns each episode's totals, with the shape [episode_count, len(COLUMNS)]."""
    totals = np.zeros((episode_count, len(COLUMNS)))
    active_rngs = dict(enumerate(np.random.default_rng(0).spawn(episode_count)))
    episode_config = dqn_tf.EpisodeConfig.from_protocol(PROTOCOL)
    with dqn_tf.VectorEnv(policy.spec, episode_count, episode_config) as envs:
        for index in active_rngs:
            envs.reset(index, seed=index)
        while indices := list(active_rngs):
            observations = envs.observations[indices]
            q_values = np.zeros((len(indices), policy.spec.action_count), np.float32)
            if epsilon < 1:
                q_values = policy.q_values(observations)
            actions = select_epsilon_greedy_actions(q_values, epsilon, list(active_rngs.values()))
            results = envs.step(dict(zip(indices, actions, strict=True)))
            for index, observation in zip(indices, observations, strict=True):
                result = results[index]
                is_unchanged = np.array_equal(result.frame, observation[..., -1:])
                reward = result.reward
                totals[index] += reward, 1, reward > 0, reward < 0, is_unchanged
                if result.is_done:
                    del active_rngs[index]
    return totals


def format_means(totals: NDArray[np.float64]) -> str:
    return ", ".join(
        f"{name} {values.mean():.1f} ± {values.std() / len(values) ** 0.5:.1f}"
        for name, values in zip(COLUMNS, totals.T, strict=True)
    )


@click.command(help=__doc__)
@click.argument("sources", metavar="POLICY...", nargs=-1, required=True)
@click.option("--episodes", default=10, show_default=True)
def main(sources: Sequence[str], episodes: int) -> None:
    for source in sources:
        policy = dqn_tf.load_policy(source)
        for label, epsilon in ("policy", PROTOCOLS[PROTOCOL].epsilon), ("random", 1.0):
            totals = run_episodes(policy, epsilon, episodes)
            click.echo(f"{policy.spec.name}, {label}: {format_means(totals)}")


if __name__ == "__main__":
    main()
