"""`dqn_tf.convert`: writes a .tflite file, after evaluating it against the float model."""

import logging
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..config.parsing import ValueConstraint
from ..errors import InputError, RunError
from ..evaluation.api import evaluate_policy
from ..evaluation.evaluator import Evaluation
from ..evaluation.regression import has_score_regression
from ..filesystem import validate_output_path, write_atomically
from ..policies.backends.savedmodel import find_version, load_savedmodel_policy
from ..policies.backends.tflite import append_metadata, make_tflite_policy
from ..policies.loading import load_validated_policy
from ..policies.policy import Policy
from ..runtime.console import log_to_stderr
from ..runtime.notebook import HtmlSummary
from ..types import EnvFactory
from .formats import INTEGER_ACTIVATION_MODES, QUANTIZATION_MODES
from .isolation import run_in_subprocess
from .sampling import ObservationSampler
from .write_errors import wrap_write_errors

logger = logging.getLogger(__name__)

_COMPARED_OBSERVATION_COUNT = 1_000
_CALIBRATION_OBSERVATION_COUNT = 8_192
_MAX_CALIBRATION_EPISODES = 30
_EVALUATION_SEED, _CALIBRATION_SEED = 0, 1


@dataclass(frozen=True)
class Conversion(HtmlSummary):
    """The result of `convert`.

    Attributes:
        path: The new `.tflite` file.
        bytes: Its size in bytes.
        quantize: The quantization mode.
        latency_microseconds: The median time to select one action, on one thread of this machine.
        action_agreement: The fraction of observations from the float model's evaluation, from 0
            to 1, for which both models select the same action.
        score: The converted model's mean episode return.
        float_score: The float model's mean episode return.
        score_standard_error: The standard error of `score`.
        float_score_standard_error: The standard error of `float_score`.
        episodes: The number of evaluation episodes per model.
        protocol: The name of the evaluation protocol.
        min_runtime_version: The oldest TensorFlow Lite version that is known to run the file.
    """

    path: str
    bytes: int
    quantize: str
    latency_microseconds: float
    action_agreement: float
    score: float
    float_score: float
    score_standard_error: float
    float_score_standard_error: float
    episodes: int
    protocol: str
    min_runtime_version: str


def convert(
    model: str | Path,
    *,
    out: str | Path,
    quantize: str = "none",
    episodes: int | str | None = None,
    allow_worse: bool = False,
    checkpoint: str | int | None = None,
    allow_import: Collection[str] = (),
    env: EnvFactory | None = None,
    progress: bool = False,
) -> Conversion:
    """Writes a run or a SavedModel as one self-describing `.tflite` file.

    The float model and the converted model are both evaluated, with the same seed. For `"int8"`
    and `"integer"`, the float model also runs up to 30 other episodes, for calibration.

    Args:
        model: A run directory, or a SavedModel's base or version directory.
        out: A new `.tflite` file. An existing file is never overwritten.
        quantize: `"none"`, `"float16"`, `"dynamic"` (int8 weights), `"int8"` (int8 weights and
            activations in the hidden layers) or `"integer"` (the same, and int16 elsewhere).
        episodes: The number of evaluation episodes per model. The default is the protocol's.
        allow_worse: Whether to write the file even if its mean return is below the float model's
            by more than 5% and by more than two standard errors.
        checkpoint: For a run: `"best"`, `"last"` or a checkpoint's step number. The default is
            the best checkpoint, or the last if none was evaluated.
        allow_import: Modules that may be imported, for the environment or for custom layers.
        env: The environment factory, if the model was trained with one.
        progress: Whether to log each stage to stderr.

    Returns:
        The file's path and size, and its measurements against the float model.

    Raises:
        InputError: An argument is invalid, `model` is corrupt, `out` exists, or an operation
            has no integer form.
        RunError: Conversion or writing failed, or the score regressed. Nothing was written.
    """
    quantize = ValueConstraint(str, choices=QUANTIZATION_MODES).parse("`quantize`", quantize)
    path = validate_output_path(out, (".tflite",))
    source = load_validated_policy(model, checkpoint, allow_import, env)
    if source.kind not in ("run", "savedmodel"):
        raise InputError(
            f"`model` must be a run directory or a SavedModel, received {model} (a"
            f" {source.kind} policy)."
        )
    from .quantization import convert_to_flatbuffer
    from .tflite_metadata import write_metadata_entries

    with log_to_stderr(progress):
        # Both models come from the same files, even if the run is still training.
        with _open_savedmodel(source, model) as version_directory:
            float_policy = load_savedmodel_policy(version_directory)
            logger.info("Evaluating the float model.")
            float_evaluation, observations, is_recurring = _evaluate_and_sample(
                float_policy, episodes, env, _EVALUATION_SEED, _COMPARED_OBSERVATION_COUNT
            )
            logger.info("Its score is %s. Converting.", float_evaluation)
            calibration = observations
            if quantize in INTEGER_ACTIVATION_MODES:
                # A model that was fitted to the evaluation's own episodes could replay them.
                episode_count = min(len(float_evaluation.scores), _MAX_CALIBRATION_EPISODES)
                _, calibration, is_recurring = _evaluate_and_sample(
                    float_policy,
                    episode_count,
                    env,
                    _CALIBRATION_SEED,
                    _CALIBRATION_OBSERVATION_COUNT,
                )
            flatbuffer = run_in_subprocess(
                "The conversion",
                convert_to_flatbuffer,
                version_directory,
                quantize,
                float_policy.spec.unpack_observations(calibration),
                is_recurring,
            )
        metadata = float_policy.metadata
        flatbuffer, min_runtime_version = write_metadata_entries(flatbuffer, metadata)
        policy = make_tflite_policy(flatbuffer, metadata, "The converted model")
        logger.info("Evaluating the converted model.")
        evaluation = evaluate_policy(
            policy, episodes=episodes, seed=_EVALUATION_SEED, env_factory=env
        )

    if has_score_regression(evaluation, float_evaluation) and not allow_worse:
        raise RunError(
            f"With `quantize={quantize}` the score is {evaluation.mean:.1f}, against"
            f" {float_evaluation.mean:.1f} in float, so nothing was written. Choose a more precise"
            " `quantize`, or add `allow_worse=True`."
        )
    actions, float_actions = (
        each.compute_packed_q_values(observations).argmax(axis=1) for each in (policy, float_policy)
    )
    measurements: dict[str, Any] = {
        "quantize": quantize,
        "action_agreement": float(np.mean(actions == float_actions)),
        "score": evaluation.mean,
        "float_score": float_evaluation.mean,
        "score_standard_error": evaluation.standard_error,
        "float_score_standard_error": float_evaluation.standard_error,
        "episodes": len(evaluation.scores),
        "min_runtime_version": min_runtime_version,
    }
    latency_microseconds = _measure_latency_microseconds(policy, observations)
    origin = {**metadata.origin, "conversion": measurements}
    data = append_metadata(flatbuffer, replace(metadata, origin=origin))
    with wrap_write_errors(path), write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)
    return Conversion(
        path=str(path),
        bytes=len(data),
        latency_microseconds=latency_microseconds,
        protocol=evaluation.protocol,
        **measurements,
    )


@contextmanager
def _open_savedmodel(policy: Policy, path: str | Path) -> Iterator[Path]:
    """Yields the version directory of a SavedModel, or a temporary export of a run."""
    if policy.kind == "savedmodel":
        yield find_version(Path(path).expanduser())
        return
    from .graph import write_savedmodel

    with TemporaryDirectory(prefix="dqn-tf-") as model_base:
        version_directory = Path(model_base, "1")
        with wrap_write_errors(f"a temporary SavedModel in {version_directory.parents[1]}"):
            write_savedmodel(policy.model, policy.metadata, version_directory)
        yield version_directory


def _evaluate_and_sample(
    policy: Policy,
    episodes: int | str | None,
    env_factory: EnvFactory | None,
    seed: int,
    max_observation_count: int,
) -> tuple[Evaluation, NDArray[Any], NDArray[np.bool_]]:
    """Returns the evaluation, a sample of its observations, and whether each of them recurred."""
    sampler = ObservationSampler(policy.compute_packed_q_values, max_observation_count)
    sampling_policy = Policy(policy.kind, policy.metadata, lambda: sampler)
    evaluation = evaluate_policy(
        sampling_policy, episodes=episodes, seed=seed, env_factory=env_factory
    )
    return evaluation, *sampler.get_sample()


def _measure_latency_microseconds(policy: Policy, observations: NDArray[Any]) -> float:
    durations = []
    for observation in observations:
        start_time = time.perf_counter()
        policy.compute_packed_q_values(observation[None]).argmax()
        durations.append(time.perf_counter() - start_time)
    return round(1e6 * median(durations), 1)
