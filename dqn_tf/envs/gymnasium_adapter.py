"""Creates Gymnasium environments, and adapts them to the `Env` interface."""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, RunError, suggest_names
from ..types import EnvFactory
from .episode import EpisodeConfig, StepResult
from .frames import make_frame_converter
from .info_metrics import InfoAccumulator
from .registry import get_user_module, import_user_module
from .spec import EnvironmentSpec, Frame

type GymnasiumEnv = gymnasium.Env[Any, Any]

# Gymnasium's wrappers raise these before the adapter can inspect the environment's result.
_OLD_RESET_ERROR = re.compile(r"reset\(\) got an unexpected keyword argument '(seed|options)'")
_OLD_STEP_ERROR = "(expected 5, got 4)"
_OLD_API_REMEDY = (
    "Subclass gymnasium.Env, with reset(self, *, seed=None, options=None) that returns"
    " (observation, info), and step(self, action) that returns (observation, reward, terminated,"
    " truncated, info). Or wrap the environment in shimmy.GymV21CompatibilityV0."
)


def _make_old_api_error(env_name: str, cause: str) -> InputError:
    return InputError(
        f"{env_name} has the old Gym API instead of the Gymnasium API: {cause}. {_OLD_API_REMEDY}"
    )


def make_gymnasium_env(
    env_name: str,
    kwargs: Mapping[str, Any],
    wrappers: Sequence[str],
    factory: EnvFactory | None,
    render: bool = False,
) -> GymnasiumEnv:
    """Returns a new environment in its `wrappers`. `factory` replaces `env_name` and `kwargs`."""
    if factory is None:
        env = _make_registered_env(env_name, kwargs, render)
    else:
        env = _call_factory(factory)
    with ExitStack() as on_failure:
        on_failure.callback(env.close)
        for wrapper_name in wrappers:
            env = _apply_wrapper(wrapper_name, env)
        on_failure.pop_all()
    return env


def reset_env(env_name: str, env: GymnasiumEnv, seed: int) -> tuple[Any, Mapping[str, Any]]:
    """Returns the first observation and its info, or raises `InputError` for the old Gym API."""
    try:
        result: Any = env.reset(seed=seed)
    except TypeError as error:
        if match := _OLD_RESET_ERROR.search(str(error)):
            raise _make_old_api_error(env_name, f"reset() has no {match[1]} parameter") from error
        raise
    if not (
        isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None)
    ):
        raise _make_old_api_error(env_name, "reset() returns no info")
    return result[0], result[1] or {}


def _make_registered_env(env_id: str, kwargs: Mapping[str, Any], render: bool) -> GymnasiumEnv:
    if module := get_user_module(env_id):
        import_user_module(module)
    try:
        env = gymnasium.make(env_id, **deepcopy(dict(kwargs)))
        if render and "rgb_array" in env.metadata.get("render_modes", ()):
            env.close()
            env = gymnasium.make(env_id, **deepcopy({**kwargs, "render_mode": "rgb_array"}))
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise InputError(f"Gymnasium cannot create {env_id}: {error}") from error
    except (AssertionError, LookupError, ValueError) as error:
        if not kwargs:
            raise
        raise InputError(f"{env_id} rejects env.kwargs={dict(kwargs)}: {error!r}.") from error
    return env


def _call_factory(factory: EnvFactory) -> GymnasiumEnv:
    if not callable(factory):
        received = type(factory).__name__
    elif isinstance(env := factory(), gymnasium.Env):
        return env
    elif any(base.__module__ == "gym.core" for base in type(env).__mro__):
        raise _make_old_api_error(type(env).__name__, "it subclasses gym.Env")
    else:
        received = f"a function that returns {type(env).__name__}"
    raise InputError(
        "Expected a function that returns a new Gymnasium environment on each call, such as"
        f" lambda: MyEnv(), received {received}."
    )


def _apply_wrapper(wrapper_name: str, env: GymnasiumEnv) -> GymnasiumEnv:
    module_name, _, class_name = wrapper_name.partition(":")
    import_user_module(module_name)
    module = sys.modules[module_name]
    wrapper = getattr(module, class_name, None)
    if not (isinstance(wrapper, type) and issubclass(wrapper, gymnasium.Wrapper)):
        hint = "" if wrapper else suggest_names(class_name, dir(module))
        raise InputError(
            f"env.wrappers must name gymnasium.Wrapper subclasses, received {wrapper_name}.{hint}"
        )
    try:
        return wrapper(env)
    except TypeError as error:
        raise InputError(
            f"Cannot apply {wrapper_name} of env.wrappers: {error}. For a wrapper with arguments,"
            " name a subclass that sets them."
        ) from error


class GymnasiumAdapter:
    """Implements `Env` for the Gymnasium environment that `spec` describes."""

    def __init__(
        self,
        spec: EnvironmentSpec,
        episode_config: EpisodeConfig,
        render: bool = False,
        factory: EnvFactory | None = None,
    ) -> None:
        env = make_gymnasium_env(spec.name, spec.kwargs, spec.wrappers, factory, render)
        with ExitStack() as on_failure:
            on_failure.callback(env.close)
            if render and env.render_mode != "rgb_array":
                raise InputError(
                    f"{spec.name} cannot be rendered: expected render_mode='rgb_array',"
                    f" received {env.render_mode!r}."
                )
            if not (env.spec and env.spec.max_episode_steps):
                env = gymnasium.wrappers.TimeLimit(env, int(episode_config.max_game_frames))
            self._convert_observation = make_frame_converter(spec, env.observation_space)
            on_failure.pop_all()
        self._env, self._env_name = env, spec.name
        self._actions: Any = spec.action_values.tolist()
        self._action_dtype = env.action_space.dtype if spec.action_values.ndim > 1 else None

    def reset(self, seed: int, emulator_state: bytes = b"") -> Frame:
        self._info_accumulator = InfoAccumulator()
        return self._make_frame(*reset_env(self._env_name, self._env, seed), is_terminal=False)

    def get_emulator_state(self) -> bytes:
        return b""

    def step(self, action: int) -> StepResult:
        env_action = self._actions[action]
        if self._action_dtype is not None:
            env_action = np.array(env_action, self._action_dtype)
        try:
            observation, reward, terminated, truncated, info = self._env.step(env_action)
        except ValueError as error:
            if _OLD_STEP_ERROR in str(error):
                raise _make_old_api_error(self._env_name, "step() returns 4 values") from error
            raise
        terminated, truncated = bool(terminated), bool(truncated and not terminated)
        life_lost = False
        if info and isinstance(info, dict):
            life_lost = bool(info.get("life_lost"))  # as in `AtariEnv`
            self._info_accumulator.add(info)
        return StepResult(
            self._make_frame(observation, info, terminated),
            self._convert_reward(reward),
            life_lost,
            terminated,
            truncated,
            self._info_accumulator.summarize() if terminated or truncated else {},
        )

    def render(self) -> NDArray[Any]:
        image = np.asarray(self._env.render())
        if image.dtype.kind == "f" and image.max() <= 1:
            image = 255 * image
        return image.astype(np.uint8)

    def close(self) -> None:
        self._env.close()

    def _make_frame(self, observation: Any, info: Any, is_terminal: bool) -> Frame:
        try:
            return self._convert_observation(observation, info, is_terminal)
        except InputError as error:
            raise RunError(f"{self._env_name} returned an invalid observation. {error}") from error

    def _convert_reward(self, reward: Any) -> float:
        try:
            value = float(reward if isinstance(reward, float | int) else np.asarray(reward).item())
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self._env_name}'s reward must be one number, received {reward!r:.80}."
            ) from error
        if not math.isfinite(value):
            raise RunError(f"{self._env_name} returned a reward that is not finite: {reward}.")
        return value
