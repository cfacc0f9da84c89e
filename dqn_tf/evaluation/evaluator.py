"""The evaluation loop that training, `evaluate` and `play` share."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..config.protocols import PROTOCOLS, check_protocol
from ..envs.episode import EpisodeConfig
from ..envs.spec import EnvironmentSpec
from ..envs.vector_env import VectorEnv
from ..exploration import select_epsilon_greedy_actions
from ..runtime.notebook import HtmlSummary
from ..types import EnvFactory, QFunction
from .reference_scores import compute_human_normalized_score

_MAX_ENV_COUNT = 32

# Receives an RGB image [height, width, 3], its Q-values [action_count] and the selected action.
type RenderCallback = Callable[[NDArray[Any], NDArray[Any], int], None]


@dataclass(frozen=True)
class Evaluation(HtmlSummary):
    """The result of evaluating a policy.

    Attributes:
        game: The environment's name.
        protocol: The name of the evaluation protocol.
        epsilon: The probability of a random action at each step.
        scores: The return of each episode, unclipped and over all lives.
        mean: The mean of `scores`.
        std: The population standard deviation of `scores`.
        capped: The number of episodes that the time limit truncated.
        human_normalized: `mean` as a percentage, where random actions score 0 and the human
            reference 100. It is None if the protocol has no reference scores for the environment.
    """

    game: str
    protocol: str
    epsilon: float
    scores: list[float]
    mean: float
    std: float
    capped: int
    human_normalized: float | None

    @property
    def standard_error(self) -> float:
        """The standard error of `mean`."""
        return self.std / math.sqrt(len(self.scores))

    def __str__(self) -> str:
        episodes = f"{len(self.scores)} episode{'s' * (len(self.scores) > 1)}"
        text = f"{self.mean:.2f} ± {self.std:.2f} over {episodes}"
        text += f" ({self.protocol} protocol, epsilon {self.epsilon:g})"
        if self.human_normalized is not None:
            text += f", {self.human_normalized:.0f}% of human"
        return text + (f", {self.capped} truncated by the time limit" if self.capped else "")


class Evaluator:
    """Runs evaluation episodes under a protocol.

    With `on_render`, episodes run one at a time, and it is called before each step. With
    `spec.single_instance`, `close_other_envs` is called before the one instance is opened, and
    that is closed after each evaluation.
    """

    def __init__(
        self,
        spec: EnvironmentSpec,
        protocol: str,
        epsilon: float | None = None,
        *,
        env_factory: EnvFactory | None = None,
        worker_count: int = 0,
        on_render: RenderCallback | None = None,
        close_other_envs: Callable[[], None] = lambda: None,
    ) -> None:
        check_protocol(protocol, spec.name, spec.kind == "atari")
        self._spec, self._protocol_name = spec, protocol
        self._epsilon = PROTOCOLS[protocol].epsilon if epsilon is None else epsilon
        self._env_factory, self._worker_count = env_factory, worker_count
        self._on_render, self._close_other_envs = on_render, close_other_envs
        self._vector_env: VectorEnv | None = None
        self.total_step_count = 0
        self.last_greedy_actions: set[int] = set()  # the indices, in the latest evaluation

    def run_episodes(
        self,
        q_values: QFunction,
        episodes: int,
        rng: np.random.Generator,
        check_interrupt: Callable[[], None] = lambda: None,
    ) -> Evaluation:
        """Runs `episodes` episodes. `check_interrupt` is called at each step, and may raise.

        Each episode has its own RNG, so its result does not depend on how many run in parallel.
        """
        if not self._spec.single_instance:
            env_count = 1 if self._on_render else min(episodes, _MAX_ENV_COUNT)
            return self._run_episodes(env_count, q_values, episodes, rng, check_interrupt)
        self._close_other_envs()
        with closing(self):
            return self._run_episodes(1, q_values, episodes, rng, check_interrupt)

    def run_random_episodes(
        self,
        episodes: int,
        rng: np.random.Generator,
        check_interrupt: Callable[[], None] = lambda: None,
    ) -> Evaluation:
        """Runs `episodes` episodes of uniformly random valid actions."""
        epsilon, self._epsilon = self._epsilon, 1.0
        try:
            action_count = self._spec.action_count
            return self.run_episodes(
                lambda batch: np.zeros((len(batch), action_count), np.float32),
                episodes,
                rng,
                check_interrupt,
            )
        finally:
            self._epsilon = epsilon

    def _run_episodes(
        self,
        env_count: int,
        q_values: QFunction,
        episodes: int,
        rng: np.random.Generator,
        check_interrupt: Callable[[], None],
    ) -> Evaluation:
        envs = self._get_vector_env(env_count)
        pending_episodes = enumerate(rng.spawn(episodes))
        # The episode index and RNG of each environment that has an active episode.
        active_episodes: dict[int, tuple[int, np.random.Generator]] = {}
        returns, truncated_count = [0.0] * episodes, 0
        greedy_actions: set[int] = set()

        def start_next_episode(env_index: int) -> None:
            if episode := next(pending_episodes, None):
                _, episode_rng = active_episodes[env_index] = episode
                envs.reset(env_index, self._spec.draw_seed(episode_rng))

        for env_index in range(env_count):
            start_next_episode(env_index)
        while env_indices := list(active_episodes):
            observations = envs.observations[env_indices]
            values = q_values(observations)
            check_interrupt()
            greedy_actions.update(values.argmax(axis=1).tolist())
            self.total_step_count += len(env_indices)
            rngs = [episode_rng for _, episode_rng in active_episodes.values()]
            masks = self._spec.get_action_masks(observations)
            actions = select_epsilon_greedy_actions(values, self._epsilon, rngs, masks)
            if self._on_render:
                self._on_render(envs.render(0), values[0], actions[0])
            results = envs.step(dict(zip(env_indices, actions, strict=True)))
            for env_index, result in results.items():
                if result.is_done:
                    episode_index, _ = active_episodes.pop(env_index)
                    returns[episode_index] = envs.episodes[env_index].episode_return
                    truncated_count += result.truncated
                    start_next_episode(env_index)
        self.last_greedy_actions = greedy_actions
        return self._summarize_returns(returns, truncated_count)

    def close(self) -> None:
        if self._vector_env:
            self._vector_env.close()
            self._vector_env = None

    def _summarize_returns(self, returns: list[float], truncated_count: int) -> Evaluation:
        # The published scores are for a game's default variant, whose identity is its name.
        name, identity, mean = self._spec.name, self._spec.identity, fmean(returns)
        table = PROTOCOLS[self._protocol_name].score_table
        return Evaluation(
            game=name,
            protocol=self._protocol_name,
            epsilon=self._epsilon,
            scores=returns,
            mean=mean,
            std=pstdev(returns),
            capped=truncated_count,
            human_normalized=compute_human_normalized_score(table, identity, mean)
            if table
            else None,
        )

    def _get_vector_env(self, min_env_count: int) -> VectorEnv:
        # Loading a ROM is slow, so the environments are reused between evaluations.
        if self._vector_env is None or self._vector_env.env_count < min_env_count:
            self.close()
            self._vector_env = VectorEnv(
                self._spec,
                min_env_count,
                EpisodeConfig.from_protocol(self._protocol_name),
                env_factory=self._env_factory,
                worker_count=self._worker_count,
                render=bool(self._on_render),
            )
        return self._vector_env
