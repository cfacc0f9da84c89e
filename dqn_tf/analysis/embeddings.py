"""Records a trained policy's values during evaluation episodes, and embeds its hidden features."""

from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ..envs.spec import FACTORY_NAME
from ..errors import InputError
from ..evaluation.evaluator import Evaluator
from ..policies.loading import load_validated_policy
from ..policies.policy import Policy
from ..storage.run_directory import RunDirectory

MIN_EMBEDDING_POINTS = 4  # t-SNE's perplexity must be at least 1.
MAX_TRACE_STEPS = 4_500  # five minutes of Atari
_MAX_EMBEDDING_POINTS = 800
_FRAME_WIDTH_PIXELS = 160
_PNG_OPTIONS = (cv2.IMWRITE_PNG_COMPRESSION, 4)


@dataclass(frozen=True)
class Embedding:
    """A two-dimensional t-SNE of the last hidden layer."""

    points: NDArray[np.float32]  # [points, 2]
    steps: NDArray[np.int64]  # [points], indices into the trace


@dataclass(frozen=True)
class PolicyTrace:
    """Consecutive evaluation episodes of one policy."""

    max_q_values: NDArray[np.float32]  # [steps]
    png_frames: list[bytes]  # one per step, or none if the environment cannot render
    first_episode_length: int
    embedding: Embedding | None  # None if there are too few distinct feature vectors


class _StepLimitReached(Exception):
    """Ends an episode from within the evaluator's loop."""


class _EpisodeRecorder:
    """Runs evaluation episodes, and records the observation, value and frame of each step."""

    def __init__(self, policy: Policy, render: bool) -> None:
        self._policy, self._render = policy, render
        self.observations: list[NDArray[Any]] = []
        self.max_q_values: list[float] = []
        self.png_frames: list[bytes] = []
        self.first_episode_length = 0

    def record_episodes(self) -> None:
        spec, protocol = self._policy.spec, self._policy.metadata.protocol
        on_render = self._record_frame if self._render else None
        rng = np.random.default_rng(0)
        with closing(Evaluator(spec, protocol, on_render=on_render)) as evaluator:
            while len(self.observations) < _MAX_EMBEDDING_POINTS:
                with suppress(_StepLimitReached):
                    evaluator.run_episodes(self._record_step, 1, rng)
                self.first_episode_length = self.first_episode_length or len(self.observations)

    def _record_step(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        # Rendering is slow, and episodes after the first only add points to the embedding.
        max_step_count = _MAX_EMBEDDING_POINTS if self.first_episode_length else MAX_TRACE_STEPS
        if len(self.observations) == max_step_count:
            raise _StepLimitReached
        q_values = self._policy.compute_packed_q_values(observations)
        self.observations.append(observations[0].copy())
        self.max_q_values.append(float(q_values.max()))
        return q_values

    def _record_frame(self, frame: NDArray[Any], *_: object) -> None:
        scale = _FRAME_WIDTH_PIXELS / frame.shape[1]
        resized = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        self.png_frames.append(cv2.imencode(".png", resized[..., ::-1], _PNG_OPTIONS)[1].tobytes())


def trace_policy(run: RunDirectory, allow_import: Collection[str]) -> PolicyTrace:
    """Evaluates a run's policy. Raises `InputError` if it or its environment cannot be loaded."""
    if run.spec.name == FACTORY_NAME:
        raise InputError("Its environment came from a factory function, which is not stored.")
    policy = load_validated_policy(run.path, None, allow_import, None)
    try:
        (recorder := _EpisodeRecorder(policy, render=True)).record_episodes()
    except InputError:  # The environment cannot render.
        (recorder := _EpisodeRecorder(policy, render=False)).record_episodes()
    return PolicyTrace(
        max_q_values=np.array(recorder.max_q_values, np.float32),
        png_frames=recorder.png_frames,
        first_episode_length=recorder.first_episode_length,
        embedding=_compute_embedding(policy, recorder.observations),
    )


def _compute_embedding(policy: Policy, observations: list[NDArray[Any]]) -> Embedding | None:
    # These take seconds to import, and a report may omit the embeddings.
    from sklearn.manifold import TSNE

    from ..networks.inference import make_feature_function

    compute_features = make_feature_function(policy.model)
    steps = np.linspace(0, len(observations) - 1, _MAX_EMBEDDING_POINTS, dtype=np.int64)
    features = compute_features(np.array([observations[step] for step in steps]))
    features, unique_indices = np.unique(features, axis=0, return_index=True)
    if len(features) < MIN_EMBEDDING_POINTS:
        return None
    perplexity = min(30, (len(features) - 1) / 3)
    tsne = TSNE(perplexity=perplexity, max_iter=500, init="random", random_state=0)
    return Embedding(tsne.fit_transform(features), steps[unique_indices])
