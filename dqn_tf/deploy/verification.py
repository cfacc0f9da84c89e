"""Checks that an exported file computes the same Q-values as the network that it came from."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..envs.spec import EnvironmentSpec
from ..errors import RunError
from ..policies.backends.savedmodel import LoadedModel
from ..policies.backends.signatures import sample_observations
from ..types import Arrays
from .isolation import run_in_subprocess

_OBSERVATION_COUNT = 16
_RELATIVE_TOLERANCE = 1e-3


def verify_savedmodel(version_directory: Path, network: Any, spec: EnvironmentSpec) -> None:
    """Raises `RunError` unless both signatures, loaded in a new process, match `network`."""
    observations = sample_observations(spec, _OBSERVATION_COUNT)
    results = run_in_subprocess(
        "Verifying the export", _run_signatures, version_directory, observations
    )
    expected = network(observations)["q_values"].numpy()
    for outputs in results:
        _check_outputs(outputs, expected, observations, spec)


def verify_keras_file(path: Path, network: Any, spec: EnvironmentSpec) -> None:
    """Raises `RunError` unless the model that Keras loads from `path` matches `network`."""
    from ..runtime.backend import keras

    # In this process, because only it has the layers that the user's program has registered.
    try:
        model = keras.saving.load_model(path)
    except (TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise RunError(f"Keras cannot load the export: {cause}. Nothing was written.") from error
    observations = sample_observations(spec, _OBSERVATION_COUNT)
    is_structured = spec.kind == "structured"
    tensors = model(spec.unpack_observations(observations) if is_structured else observations)
    outputs = {name: tensor.numpy() for name, tensor in tensors.items()}
    _check_outputs(outputs, network(observations)["q_values"].numpy(), observations, spec)


def _run_signatures(version_directory: Path, observations: NDArray[Any]) -> list[Arrays]:
    return LoadedModel(version_directory).run_prediction_signatures(observations)


def _check_outputs(
    outputs: Arrays, expected: NDArray[Any], observations: NDArray[Any], spec: EnvironmentSpec
) -> None:
    """Compares the Q-values with `expected`, and checks that `action` is greedy for them."""
    q_values, masks = outputs["q_values"], spec.get_action_masks(observations)
    # A masked action's Q-value must not widen the tolerance for the valid ones.
    scale = np.abs(expected if masks is None else expected[masks]).max()
    tolerances = _RELATIVE_TOLERANCE * np.maximum(max(1, scale), np.abs(expected))
    differences = np.abs(q_values - expected)
    if not (differences <= tolerances).all():  # also true for NaN
        index = np.argmax(differences / tolerances)
        raise RunError(
            f"The exported Q-values differ from the checkpoint's by {differences.flat[index]:.3g},"
            f" expected at most {tolerances.flat[index]:.3g}. Nothing was written."
        )
    if "returns" in outputs:
        means = (outputs["returns"] * outputs["probabilities"]).sum(axis=-1)
        is_close = np.abs(means - expected) <= tolerances
        if not (is_close if masks is None else is_close[masks]).all():
            raise RunError("The exported distribution has the wrong mean. Nothing was written.")
    actions = spec.action_values[q_values.argmax(axis=1)]
    if not np.array_equal(outputs.get("action", actions), actions):
        raise RunError("The exported `action` is not the greedy action. Nothing was written.")
