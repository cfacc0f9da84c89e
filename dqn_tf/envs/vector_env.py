"""Several instances of one environment, with frame stacking and episode statistics.

Gymnasium's vector environments cannot step a subset of their instances, which evaluation and
resuming both need.
"""

import multiprocessing
import zlib
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..types import EnvFactory
from .episode import EpisodeConfig, StepResult
from .factory import make_env, with_registration
from .preprocessing import FrameStack
from .spec import FACTORY_NAME, EnvironmentSpec, Frame
from .validation import check_integer, check_type
from .workers import LocalPool, ProcessPool


@dataclass
class EpisodeState:
    """The record of an episode, from which a deterministic environment can reproduce it.

    Attributes:
        seed: The seed that was passed to `VectorEnv.reset`.
        emulator_state: The emulator state that was passed to `VectorEnv.reset`.
        actions: The action index of each step so far.
        episode_return: The sum of the unclipped rewards so far.
    """

    seed: int
    emulator_state: bytes
    actions: array[int] = field(default_factory=lambda: array("i"))
    episode_return: float = 0.0


class VectorEnv:
    """Runs `env_count` instances of an environment, any subset of which can be stepped.

    There is no automatic reset, so no transition spans two episodes. Call `reset` for each index
    before its first step, and after each step whose `is_done` is true. As a context manager, it
    calls `close` on exit.

    Args:
        spec: The environment and its preprocessing, from `make_env_spec` or `Policy.spec`.
        env_count: The number of instances.
        episode_config: How episodes start and end. The default is that of the "noop" protocol on
            Atari, and of the "greedy" protocol otherwise.
        env_factory: A function that returns a new `gymnasium.Env` on each call. It is required if
            `spec` was made from one.
        worker_count: The number of worker processes. With 0 or 1, or inside a
            `multiprocessing.Pool`, all instances run in this process. A worker imports the
            environment's module again, and receives a copy of `env_factory`. Results do not
            otherwise depend on it.
        render: Whether to create Gymnasium environments with `render_mode="rgb_array"`.

    Attributes:
        spec: The environment's spec.
        env_count: The number of instances.
        observations: The current observations, [env_count, *spec.observation_shape], with the
            oldest frame first. `reset` and `step` overwrite this array in place.
        episodes: The current episode of each index that has been reset.

    Raises:
        InputError: An argument is invalid, or the environment cannot be created.
    """

    def __init__(
        self,
        spec: EnvironmentSpec,
        env_count: int,
        episode_config: EpisodeConfig | None = None,
        *,
        env_factory: EnvFactory | None = None,
        worker_count: int = 0,
        render: bool = False,
    ) -> None:
        check_type("spec", spec, EnvironmentSpec)
        check_integer("env_count", env_count, 1)
        check_integer("worker_count", worker_count, 0)
        is_atari = spec.kind == "atari"
        if episode_config is None:
            episode_config = EpisodeConfig.from_protocol("noop" if is_atari else "greedy")
        check_type("episode_config", episode_config, EpisodeConfig)
        if spec.name == FACTORY_NAME and env_factory is None:
            raise InputError("`env_factory` must be the function that made `spec`, received None.")
        if is_atari and env_factory is not None:
            raise InputError(
                f"`env_factory` must be None, since {spec.name} runs on the built-in emulator."
                " To use a function, pass it to make_env_spec too."
            )

        self.spec, self.env_count = spec, env_count
        self.observations = np.zeros((env_count, *spec.observation_shape), spec.observation_dtype)
        self.episodes: dict[int, EpisodeState] = {}
        self._frame_stacks = [FrameStack(spec) for _ in range(env_count)]
        self._active_indices: set[int] = set()
        self._can_render = render or is_atari
        make_instance = partial(make_env, spec, episode_config, render, env_factory)
        is_daemon = multiprocessing.current_process().daemon  # It may not start processes.
        worker_count = 0 if is_daemon else min(worker_count, env_count)
        self._make_pool: Callable[[], ProcessPool | LocalPool] = (
            partial(ProcessPool, with_registration(make_instance, spec), env_count, worker_count)
            if worker_count > 1
            else partial(LocalPool, make_instance, range(env_count))
        )
        self._pool = self._make_pool()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def reset(self, index: int, seed: int, emulator_state: bytes = b"") -> Frame:
        """Starts an episode in one instance, and updates `observations[index]`.

        Args:
            index: The instance, from 0 to `env_count - 1`.
            seed: A non-negative seed for the episode.
            emulator_state: On Atari, a result of `get_emulator_state` to restore first. The
                default is the power-on state. Other environments ignore it.

        Returns:
            The first frame, with shape `spec.frame_shape`.

        Raises:
            InputError: An argument is invalid, or the frame does not match `spec`.
        """
        check_integer("seed", seed, 0)
        seed = int(seed)  # Gymnasium rejects NumPy integers.
        frame = self._call("reset", index, seed, emulator_state)
        if frame.shape != self.spec.frame_shape:
            raise InputError(
                f"The environment does not match `spec`: expected frame_shape="
                f"{self.spec.frame_shape}, received {frame.shape}."
            )
        self._frame_stacks[index].clear()
        self.observations[index] = self._frame_stacks[index].add(frame)
        self.episodes[index] = EpisodeState(seed, emulator_state)
        self._active_indices.add(index)
        return frame

    def step(self, actions: Mapping[int, int]) -> dict[int, StepResult]:
        """Steps the given instances, and updates their `observations` and `episodes`.

        Args:
            actions: The action index for each instance to step. To step all of them, pass
                `dict(enumerate(actions))`.

        Returns:
            The result for each instance, in the order of `actions`.

        Raises:
            InputError: An index or action is out of range, or an instance needs a `reset`. No
                instance is stepped in that case.
            RunError: The environment returned a reward or observation that is not finite.
            ChildProcessError: A worker process died.
        """
        check_type("actions", actions, Mapping)
        max_action = self.spec.action_count - 1
        for index, action in actions.items():
            if index not in self._active_indices:
                check_integer("index", index, 0, self.env_count - 1)
                raise InputError(f"Environment {index} has no active episode. Call reset() first.")
            check_integer("action", action, 0, max_action)
        results = self._pool.call("step", {index: (action,) for index, action in actions.items()})
        for index, result in results.items():
            self.observations[index] = self._frame_stacks[index].add(result.frame)
            episode = self.episodes[index]
            episode.actions.append(actions[index])
            episode.episode_return += result.reward
            if result.is_done:
                self._active_indices.remove(index)
        return results

    def replay_actions(
        self, scripts: Mapping[int, Sequence[int]]
    ) -> Iterator[tuple[int, int, StepResult]]:
        """Steps each instance through a sequence of actions, until it or the episode ends.

        A sequence also ends at a masked action, which means that the episode has diverged.

        Args:
            scripts: The action indices for each instance.

        Yields:
            The instance's index, the action and its result, for each step.

        Raises:
            InputError: As for `step`.
        """
        iterators = {index: iter(sequence) for index, sequence in scripts.items()}
        while actions := {
            index: action
            for index, iterator in iterators.items()
            if (action := next(iterator, None)) is not None and self._is_valid_action(index, action)
        }:
            iterators = {index: iterators[index] for index in actions}
            for index, result in self.step(actions).items():
                yield index, actions[index], result
                if result.is_done:
                    del iterators[index]

    def compute_checksum(self, index: int) -> int:
        """Computes a checksum that detects whether `replay_actions` reproduced an episode.

        Args:
            index: An instance that has been reset.

        Returns:
            The CRC-32 of the current observation, the episode return and the step count.
        """
        episode = self.episodes[index]
        statistics = np.array([episode.episode_return, len(episode.actions)])
        return zlib.crc32(self.observations[index].tobytes() + statistics.tobytes())

    def get_emulator_state(self, index: int) -> bytes:
        """Serialises an emulator. Some ROMs seed their RNG from the previous episode's state.

        Args:
            index: The instance.

        Returns:
            The `emulator_state` for the next `reset`. It is empty except on Atari.

        Raises:
            InputError: `index` is out of range.
        """
        return self._call("get_emulator_state", index)

    def render(self, index: int) -> NDArray[Any]:
        """Renders one instance.

        Args:
            index: The instance.

        Returns:
            The image before preprocessing, uint8 RGB [height, width, 3].

        Raises:
            InputError: `index` is out of range, or a Gymnasium environment was created without
                `render=True`.
        """
        if not self._can_render:
            raise InputError(f"To render {self.spec.name}, create the VectorEnv with render=True.")
        return self._call("render", index)

    def close(self) -> None:
        """Closes the instances and stops the worker processes. A second call has no effect."""
        self._pool.close()

    def reopen(self) -> None:
        """Replaces the instances by new ones, each of which needs a `reset`.

        Raises:
            InputError: The environment cannot be created.
        """
        self.close()
        self._active_indices.clear()
        self._pool = self._make_pool()

    def _is_valid_action(self, index: int, action: int) -> bool:
        masks = self.spec.get_action_masks(self.observations[index, None])
        return masks is None or masks[0, action] or not masks.any()

    def _call(self, method: str, index: int, *arguments: object) -> Any:
        check_integer("index", index, 0, self.env_count - 1)
        return self._pool.call(method, {index: arguments})[index]
