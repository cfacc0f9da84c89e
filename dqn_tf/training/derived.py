"""Values that follow from `Settings`, and that need no TensorFlow."""

import math
from enum import IntEnum

import numpy as np

from ..config.settings import Settings
from ..envs.episode import EpisodeConfig


class RngStream(IntEnum):
    """The independent random streams of one seed."""

    WEIGHTS = 0
    EPISODE_SEEDS = 1
    EXPLORATION = 2
    REPLAY = 3
    EVALUATION = 4


def make_rng(seed: int, *spawn_key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))


def get_rollout_steps(settings: Settings) -> int:
    """Returns `compute.round_steps`, rounded up to a multiple of `env.count`."""
    return math.ceil(settings.compute.round_steps / settings.env.count) * settings.env.count


def get_replay_capacity(settings: Settings) -> int:
    """Without replay, the buffer only passes one rollout to the next iteration's updates."""
    if settings.replay.enabled:
        return settings.replay.capacity
    return get_rollout_steps(settings) + settings.learner.batch_size + settings.learner.n_step - 1


def get_episode_config(settings: Settings) -> EpisodeConfig:
    env = settings.env
    return EpisodeConfig(env.max_game_frames, env.noop_max_frames, env.sticky_action_probability)
