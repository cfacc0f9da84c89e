"""Environment adapters between this package and TF-Agents, in both directions."""

from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from tf_agents.environments.py_environment import PyEnvironment
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import time_step

from ..config.settings import parse_setting
from ..envs.episode import EpisodeConfig
from ..envs.factory import make_env_spec
from ..envs.registry import resolve_env_id
from ..envs.spec import MAX_STATES, EnvironmentSpec
from ..envs.vector_env import VectorEnv
from ..errors import InputError
from ..policies.policy import Policy

# TF-Agents cannot sample a uint8 spec that ends at 255 under NumPy 2, and its agents all try to.
_MAX_PIXEL_VALUE = 254


def make_observation_spec(spec: EnvironmentSpec) -> BoundedArraySpec:
    maximum = _MAX_PIXEL_VALUE if spec.has_pixels else spec.state_count - 1
    bounds = (0, maximum) if spec.observation_limit else (None, None)
    return BoundedArraySpec(spec.observation_shape, spec.observation_dtype, *bounds, "observation")


def make_action_spec(spec: EnvironmentSpec) -> BoundedArraySpec:
    return BoundedArraySpec((), np.int32, 0, spec.action_count - 1, "action")


class AtariPyEnvironment(PyEnvironment):
    """An Atari game as a `PyEnvironment`. An episode spans all lives.

    Observations are stacked frames, uint8 [84, 84, 4] by default, with pixels clipped to 254.

    Args:
        game: An Atari game in any spelling, or a policy whose game and preprocessing to use.
        protocol: The evaluation protocol that sets the time maximum, no-op starts and sticky
            actions. The default is the policy's. For a name it is "noop", or "sticky" if the
            name implies sticky actions.
        training: Whether to clip rewards to [-1, 1] and give a lost life a discount of 0, as in
            the Nature paper.
        seed: The seed of the episodes.

    Raises:
        InputError: `game` is not an Atari game, or `protocol` is unknown.
    """

    def __init__(
        self,
        game: str | Policy,
        *,
        protocol: str | None = None,
        training: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__(handle_auto_reset=True)
        if isinstance(game, Policy):
            self._spec, default_protocol = game.spec, game.metadata.protocol
        else:
            self._spec = make_env_spec(game)
            default_protocol = (
                "sticky" if isinstance(game, str) and resolve_env_id(game).sticky else "noop"
            )
        if self._spec.kind != "atari":
            raise InputError(f"`game` must be an Atari game, received {self._spec.name}.")
        protocol = parse_setting(
            "evaluation.protocol", protocol or default_protocol, name="`protocol`"
        )
        self._vector_env = VectorEnv(self._spec, 1, EpisodeConfig.from_protocol(protocol))
        self._training, self._rng = training, np.random.default_rng(seed)

    def observation_spec(self) -> BoundedArraySpec:
        """Returns the spec of one observation."""
        return make_observation_spec(self._spec)

    def action_spec(self) -> BoundedArraySpec:
        """Returns the spec of an action, a scalar int32 index."""
        return make_action_spec(self._spec)

    def render(self, mode: str = "rgb_array") -> Any:
        """Returns the current emulator frame, uint8 RGB [height, 160, 3], for any `mode`."""
        return self._vector_env.render(0)

    def close(self) -> None:
        """Closes the emulator."""
        self._vector_env.close()

    def _reset(self) -> Any:
        seed = int(self._rng.integers(2**63))
        self._vector_env.reset(0, seed, self._vector_env.get_emulator_state(0))
        return time_step.restart(self._get_observation())

    def _step(self, action: Any) -> Any:
        step = self._vector_env.step({0: int(action)})[0]
        reward = np.clip(step.reward, -1, 1) if self._training else step.reward
        discount = float(not (step.terminated or (self._training and step.life_lost)))
        # A truncation is a last step with the discount that it is given.
        make_time_step = time_step.truncation if step.is_done else time_step.transition
        return make_time_step(self._get_observation(), np.float32(reward), np.float32(discount))

    def _get_observation(self) -> Any:
        return np.minimum(self._vector_env.observations[0], _MAX_PIXEL_VALUE)


def _convert_spec_to_space(spec: Any) -> spaces.Space[Any]:
    if isinstance(spec, dict):
        return spaces.Dict(
            {name: _convert_spec_to_space(subspec) for name, subspec in spec.items()}
        )
    if isinstance(spec, tuple | list):
        return spaces.Tuple(map(_convert_spec_to_space, spec))
    is_integer = np.issubdtype(spec.dtype, np.integer)
    if not isinstance(spec, BoundedArraySpec):
        if spec.dtype == np.uint8:
            return spaces.Box(0, 255, spec.shape, np.uint8)
        return spaces.Box(-np.inf, np.inf, spec.shape, np.float32)
    # Wider bounds are often just those of the dtype, so the value is treated as numeric.
    if is_integer and spec.shape == () and int(spec.maximum) - int(spec.minimum) < MAX_STATES:
        return spaces.Discrete(int(spec.maximum) - int(spec.minimum) + 1, start=int(spec.minimum))
    low, high = (np.broadcast_to(bound, spec.shape) for bound in (spec.minimum, spec.maximum))
    if spec.dtype == np.uint8 and (high == _MAX_PIXEL_VALUE).all():
        high = high + 1
    return spaces.Box(low, high, spec.shape, spec.dtype.type)


class _PyEnvironmentAdapter(gymnasium.Env[Any, Any]):
    def __init__(self, environment: PyEnvironment) -> None:
        if environment.batched:
            raise InputError("`environment` must not be batched, received a batched PyEnvironment.")
        self._environment = environment
        self.observation_space = _convert_spec_to_space(environment.observation_spec())
        self.action_space = _convert_spec_to_space(environment.action_spec())

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            with suppress(NotImplementedError):  # seeding is optional in a PyEnvironment
                self._environment.seed(seed)
        return self._environment.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._environment.step(np.asarray(action, self._environment.action_spec().dtype))
        terminated = bool(step.is_last() and step.discount == 0)
        truncated = bool(step.is_last()) and not terminated
        return step.observation, float(step.reward), terminated, truncated, {}

    def close(self) -> None:
        self._environment.close()


def as_gymnasium(environment: PyEnvironment) -> gymnasium.Env[Any, Any]:
    """Wraps a `PyEnvironment`, as in `dqn_tf.train(lambda: as_gymnasium(MyPyEnvironment()))`.

    Args:
        environment: An unbatched environment. Training needs a bounded, scalar integer action.

    Returns:
        A Gymnasium environment. A last step terminates the episode if its discount is 0, and
        otherwise truncates it.

    Raises:
        InputError: `environment` is batched.
    """
    return _PyEnvironmentAdapter(environment)
