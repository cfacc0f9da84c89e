"""`dqn_tf.evaluate`: validates the arguments and applies the protocol's defaults."""

from collections.abc import Collection
from contextlib import closing
from pathlib import Path

import loky
import numpy as np

from ..config.parsing import ValueConstraint
from ..config.protocols import PROTOCOLS
from ..config.settings import parse_setting
from ..policies.loading import load_validated_policy
from ..policies.policy import Policy
from ..types import EnvFactory
from .evaluator import Evaluation, Evaluator, RenderCallback

_MAX_WORKER_COUNT = 8


def evaluate_policy(
    policy: Policy,
    *,
    protocol: str | None = None,
    episodes: int | str | None = None,
    epsilon: float | None = None,
    seed: int | str = 0,
    env_factory: EnvFactory | None = None,
    on_render: RenderCallback | None = None,
) -> Evaluation:
    """Evaluates a policy whose environment `load_validated_policy` has accepted."""
    protocol = policy.metadata.protocol if protocol is None else protocol
    protocol = parse_setting("evaluation.protocol", protocol, name="`protocol`")
    if episodes is None:
        episodes = PROTOCOLS[protocol].episodes
    episode_count = parse_setting("evaluation.episodes", episodes, name="`episodes`")
    if epsilon is not None:
        epsilon = ValueConstraint(float, high=1).parse("`epsilon`", epsilon)
    rng = np.random.default_rng(parse_setting("seed", seed, name="`seed`"))
    worker_count = 0  # A worker would not see state that a user's script set in an environment.
    if policy.spec.kind == "atari":
        # With one emulator in each worker, communication would cost as much as it saves.
        core_count = loky.cpu_count(only_physical_cores=True)
        worker_count = min(core_count, episode_count // 2, _MAX_WORKER_COUNT)
    evaluator = Evaluator(
        policy.spec,
        protocol,
        epsilon,
        env_factory=env_factory,
        worker_count=worker_count,
        on_render=on_render,
    )
    with closing(evaluator):
        return evaluator.run_episodes(policy.compute_packed_q_values, episode_count, rng)


def evaluate(
    policy: Policy | str | Path,
    *,
    protocol: str | None = None,
    episodes: int | str | None = None,
    epsilon: float | None = None,
    seed: int | str = 0,
    checkpoint: str | None = None,
    allow_import: Collection[str] = (),
    env: EnvFactory | None = None,
) -> Evaluation:
    """Runs a policy for complete episodes, and reports their returns.

    Args:
        policy: A `Policy`, or anything that `load_policy` accepts.
        protocol: "nature", "noop" or "sticky" for Atari, and "greedy" for other environments.
            The default is the protocol of the policy's run.
        episodes: The number of episodes. The default is the protocol's, 30.
        epsilon: The probability of a random action, from 0 to 1. The default is the protocol's.
        seed: The seed of the episodes and of the random actions.
        checkpoint: For a run directory, the weights to use, as in `load_policy`.
        allow_import: The modules that may be imported to create the environment.
        env: A function that returns a new `gymnasium.Env`. It is required if the policy was
            trained with one, and may be any variant with the same observations and actions.

    Returns:
        The unclipped return of each episode, and their statistics.

    Raises:
        InputError: An argument is invalid, or the environment does not match the policy.
        RunError: A Q-value, reward or observation is not finite.
    """
    return evaluate_policy(
        load_validated_policy(policy, checkpoint, allow_import, env),
        protocol=protocol,
        episodes=episodes,
        epsilon=epsilon,
        seed=seed,
        env_factory=env,
    )
