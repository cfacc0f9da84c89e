"""Adapts a `Policy` to TF-Agents' drivers and metrics."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tf_agents.policies.py_policy import PyPolicy
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories.policy_step import PolicyStep
from tf_agents.trajectories.time_step import time_step_spec

from ..config.protocols import PROTOCOLS
from ..envs.spaces import ObservationPath
from ..envs.spec import EnvironmentSpec
from ..exploration import select_epsilon_greedy_actions
from ..policies.loading import load_policy
from ..policies.policy import Policy
from .environments import make_observation_spec


def _make_raw_observation_spec(spec: EnvironmentSpec) -> Any:
    if spec.kind != "structured":
        return make_observation_spec(spec)
    leaves = {part.path: ArraySpec(part.shape, part.dtype, part.name) for part in spec.parts}
    if spec.action_mask_path:
        leaves[spec.action_mask_path] = ArraySpec((spec.action_count,), np.int32, "action_mask")
    return _nest_specs(leaves)


def _nest_specs(leaves: dict[ObservationPath, ArraySpec]) -> Any:
    if () in leaves:
        return leaves[()]
    children = {
        key: _nest_specs({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    return tuple(children.values()) if list(children) == list(range(len(children))) else children


def _select_row(batch: Any, index: tuple[int, ...]) -> Any:
    if isinstance(batch, Mapping):
        return {key: _select_row(value, index) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        return [_select_row(value, index) for value in batch]
    return np.asarray(batch)[index]


class _EpsilonGreedyPolicy(PyPolicy):
    def __init__(self, policy: Policy, epsilon: float, seed: int) -> None:
        actions = policy.spec.action_values
        action_spec = BoundedArraySpec(
            actions.shape[1:], np.int32, actions[0], actions[-1], "action"
        )
        super().__init__(time_step_spec(_make_raw_observation_spec(policy.spec)), action_spec)
        self._policy, self._epsilon, self._rng = policy, epsilon, np.random.default_rng(seed)

    def _action(self, time_step: Any, policy_state: Any, seed: Any = None) -> PolicyStep:
        spec, batch_shape = self._policy.spec, np.shape(time_step.step_type)
        observations: Any
        if spec.kind == "structured":
            observations = [_select_row(time_step.observation, i) for i in np.ndindex(batch_shape)]
        else:
            observations = np.reshape(time_step.observation, (-1, *spec.observation_shape))
        batch = spec.pack_observations(observations)
        values, masks = self._policy.compute_packed_q_values(batch), spec.get_action_masks(batch)
        rngs = [self._rng] * len(values)
        actions = spec.action_values[
            select_epsilon_greedy_actions(values, self._epsilon, rngs, masks)
        ]
        return PolicyStep(actions.reshape(batch_shape + actions.shape[1:]))


def as_py_policy(
    policy: Policy | str | Path, *, epsilon: float | None = None, seed: int = 0
) -> PyPolicy:
    """Wraps a policy as an epsilon-greedy `PyPolicy`.

    Args:
        policy: A `Policy`, or anything that `load_policy` accepts.
        epsilon: The probability of a random action. The default is that of the policy's protocol.
        seed: The seed of the random actions.

    Returns:
        A policy that accepts both unbatched and batched time steps, and returns the environment's
        own actions. A time step has no `info`, so action masks must be in the observation.

    Raises:
        InputError: The policy cannot be loaded.
    """
    policy = load_policy(policy)
    if epsilon is None:
        epsilon = PROTOCOLS[policy.metadata.protocol].epsilon
    return _EpsilonGreedyPolicy(policy, epsilon, seed)
