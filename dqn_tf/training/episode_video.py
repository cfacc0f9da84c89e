"""Recording the start of an episode as a GIF, which is the video format of TensorBoard."""

import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..evaluation.evaluator import Evaluator
from ..evaluation.video import record_video
from ..types import QFunction
from .run_config import RunConfig

_FRAME_RATE = 25


class _StepLimitReached(Exception):
    """The video has `metrics.video_steps` frames."""


@dataclass(frozen=True)
class EpisodeRecorder:
    """Every video starts from the same state, so that two are comparable."""

    config: RunConfig
    close_other_envs: Callable[[], None]

    def record_gif(self, q_function: QFunction, check_interrupt: Callable[[], None]) -> bytes:
        config, settings = self.config, self.config.settings
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "episode.gif")
            with record_video(path, _FRAME_RATE) as encoder, suppress(_StepLimitReached):

                def write_frame(image: NDArray[Any], *_: object) -> None:
                    encoder.write_frame(image)
                    if evaluator.total_step_count >= settings.metrics.video_steps:
                        raise _StepLimitReached

                evaluator = Evaluator(
                    config.spec,
                    settings.evaluation.protocol,
                    env_factory=config.env_factory,
                    on_render=write_frame,
                    close_other_envs=self.close_other_envs,
                )
                with closing(evaluator):
                    rng = np.random.default_rng(settings.seed)
                    evaluator.run_episodes(q_function, 1, rng, check_interrupt)
            return path.read_bytes()
