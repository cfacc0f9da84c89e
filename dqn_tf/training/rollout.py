"""Collecting experience with an epsilon-greedy policy."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..envs.vector_env import VectorEnv
from ..exploration import RepeatingExplorer
from ..replay.initial_priorities import compute_absolute_td_errors
from ..replay.transitions import CompressedObservation, NStepAccumulator, Transition
from ..storage.records import SavedEpisode
from ..types import QFunction
from .callbacks import Episode


class Rollout(NamedTuple):
    transitions: list[Transition]
    episodes: list[Episode]  # those that finished
    info_metrics: list[Mapping[str, float]]  # of each episode
    td_errors: NDArray[np.float32] | None = None  # absolute, for each transition


class RolloutCollector:
    """Steps every environment, and resets each one when its episode ends."""

    def __init__(
        self,
        envs: VectorEnv,
        accumulators: Sequence[NStepAccumulator],
        epsilon_schedule: Callable[[int, int], float],  # of the step count and the reward count
        discount_schedule: Callable[[int], float],
        episode_seed_rng: np.random.Generator,
        exploration_rngs: Sequence[np.random.Generator],
        with_td_errors: bool = False,
        max_random_action_steps: int = 1,
    ) -> None:
        self.step_count = 0
        self.reward_count = 0  # of the steps whose reward was not 0
        self._epsilon_schedule = epsilon_schedule
        self._discount_schedule, self._with_td_errors = discount_schedule, with_td_errors
        self.rngs = [episode_seed_rng, *exploration_rngs]
        self._envs, self._accumulators = envs, accumulators
        self._episode_seed_rng = episode_seed_rng
        self._explorer = RepeatingExplorer(exploration_rngs, max_random_action_steps)
        self._unused_q_values = np.zeros((envs.env_count, envs.spec.action_count), np.float32)
        self._is_suspended = self._has_63_bit_seeds = False
        for index in range(envs.env_count):
            self._start_episode(index)

    @property
    def epsilon(self) -> float:
        return self._epsilon_schedule(self.step_count, self.reward_count)

    def collect_rollout(self, q_function: QFunction, rollout_steps: int) -> Rollout:
        """Takes `rollout_steps` steps in total, which must be a multiple of the env count."""
        envs, rollout = self._envs, Rollout([], [], [])
        if self._is_suspended:
            self._is_suspended = False
            envs.reopen()
            self.restore_episodes(self.get_episodes())
        for accumulator in self._accumulators:
            accumulator.discount = self._discount_schedule(self.step_count)
        known_q_values: dict[CompressedObservation, NDArray[np.float32]] = {}
        for _ in range(rollout_steps // envs.env_count):
            epsilon = self.epsilon
            q_values = self._unused_q_values if epsilon == 1 else q_function(envs.observations)
            if self._with_td_errors and epsilon < 1:
                observations = (accumulator.observation for accumulator in self._accumulators)
                known_q_values.update(zip(observations, q_values, strict=True))
            masks = envs.spec.get_action_masks(envs.observations)
            actions = self._explorer.select_actions(q_values, epsilon, masks)
            for index, result in envs.step(dict(enumerate(actions))).items():
                self.step_count += 1
                self.reward_count += result.reward != 0
                rollout.transitions.extend(self._accumulators[index].add(actions[index], result))
                if result.is_done:
                    state = envs.episodes[index]
                    episode_return, length = state.episode_return, len(state.actions)
                    episode = Episode(self.step_count, episode_return, length, result.truncated)
                    rollout.episodes.append(episode)
                    rollout.info_metrics.append(result.info_metrics)
                    self._start_episode(index)
        if not self._with_td_errors:
            return rollout
        td_errors = compute_absolute_td_errors(
            rollout.transitions, known_q_values, q_function, envs.spec
        )
        return rollout._replace(td_errors=td_errors)

    def compute_reward_rate(self) -> float | None:
        """Returns the reward per step of the episodes in progress, or None if they have no step."""
        episodes = self._envs.episodes.values()
        step_count = sum(len(episode.actions) for episode in episodes)
        return sum(e.episode_return for e in episodes) / step_count if step_count else None

    def suspend(self) -> None:
        """Closes the environments. The next rollout reopens them, and replays their episodes."""
        self._envs.close()
        self._is_suspended = True

    def get_episodes(self) -> list[SavedEpisode]:
        """Returns the episode in progress in each environment."""
        envs = self._envs
        return [
            SavedEpisode(
                episode.seed,
                episode.emulator_state,
                list(episode.actions),
                envs.compute_checksum(index),
                repeat_count=self._explorer.repeats.get(index, (0, 0))[1],
            )
            for index, episode in sorted(envs.episodes.items())
        ]

    def restore_episodes(self, episodes: Sequence[SavedEpisode]) -> int:
        """Replays the episodes' actions. Returns how many diverged and were restarted."""
        envs, diverged = self._envs, set()
        # A run from release 0.1.0 keeps its 63-bit seeds, so that it continues exactly.
        self._has_63_bit_seeds = any(episode.seed >= 2**32 for episode in episodes)
        for index, episode in enumerate(episodes):
            frame = envs.reset(index, episode.seed, episode.emulator_state)
            self._accumulators[index].reset(frame)
            self._explorer.start_episode(index, episode.seed)
            if episode.repeat_count:
                self._explorer.repeats[index] = episode.actions[-1], episode.repeat_count
        actions = {index: episode.actions for index, episode in enumerate(episodes)}
        for index, action, result in envs.replay_actions(actions):
            self._accumulators[index].add(action, result)  # The buffer has these transitions.
            if result.is_done:
                diverged.add(index)
        diverged |= {i for i, e in enumerate(episodes) if envs.compute_checksum(i) != e.checksum}
        for index in sorted(diverged):
            self._start_episode(index)
        return len(diverged)

    def _start_episode(self, index: int) -> None:
        rng = self._episode_seed_rng
        seed = (
            int(rng.integers(2**63)) if self._has_63_bit_seeds else self._envs.spec.draw_seed(rng)
        )
        self._explorer.start_episode(index, seed)
        frame = self._envs.reset(index, seed, self._envs.get_emulator_state(index))
        self._accumulators[index].reset(frame)
