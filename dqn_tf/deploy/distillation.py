"""Fits a linear correction to a quantized model's Q-values, with the float model as the teacher.

In a deterministic environment, a policy's score can depend on a few exact trajectories. One
different action leaves them, however small the error in its Q-value. So the correction minimises
that error, subject to selecting the teacher's action in each observation that recurs.
"""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from .flatbuffer import OPS, EditableModel

_RIDGE_FRACTIONS = np.geomspace(1e-6, 1, 13)  # of the largest eigenvalue
_MARGIN_PENALTY = 300
_ITERATION_COUNT = 600


def fit_correction(
    features: NDArray[Any],
    q_values: NDArray[Any],
    teacher_q_values: NDArray[Any],
    is_recurring: NDArray[np.bool_],
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Returns a kernel [action_count, feature_count] and a bias, whose output adds to `q_values`.

    Args:
        features: The quantized model's last hidden layer, [observation_count, feature_count].
        q_values: Its Q-values, [observation_count, action_count].
        teacher_q_values: The float model's.
        is_recurring: Whether the policy visited each observation more than once.
    """
    mean = features.mean(axis=0, dtype=np.float64)
    centered = features - mean
    errors = teacher_q_values.astype(np.float64) - q_values
    bias = errors.mean(axis=0)
    errors -= bias
    whitening = _compute_whitening(centered, errors)
    whitened = centered @ whitening
    weights = whitened.T @ errors  # the ridge regression
    if is_recurring.any():
        # Other kernels round differently. A wider margin costs accuracy in new observations.
        advantage_errors = errors - errors.mean(axis=1, keepdims=True)
        margin = np.sqrt(np.mean(np.square(advantage_errors)))
        fitted_q_values = q_values + bias + whitened @ weights
        actions = teacher_q_values.argmax(axis=1)
        weights += _enforce_actions(
            whitened[is_recurring], fitted_q_values[is_recurring], actions[is_recurring], margin
        )
    kernel = (whitening @ weights).T
    return kernel.astype(np.float32), (bias - kernel @ mean).astype(np.float32)


def _compute_whitening(features: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]:
    """Returns the regularised whitening matrix. Generalised cross-validation selects the ridge."""
    eigenvalues, eigenvectors = np.linalg.eigh(features.T @ features)
    projected = features @ eigenvectors
    moments = projected.T @ targets

    def estimate_error(ridge: float) -> float:
        residuals = targets - projected @ (moments / (eigenvalues + ridge)[:, None])
        degrees_of_freedom = np.sum(eigenvalues / (eigenvalues + ridge))
        return np.sum(np.square(residuals)) / max(len(targets) - 1 - degrees_of_freedom, 1e-9) ** 2

    ridge = min(_RIDGE_FRACTIONS * (eigenvalues[-1] or 1), key=estimate_error)
    return eigenvectors / np.sqrt(eigenvalues + ridge)


def _enforce_actions(
    features: NDArray[Any], q_values: NDArray[Any], actions: NDArray[Any], margin: float
) -> NDArray[Any]:
    """Returns small weights with which `actions` lead by `margin`, for whitened `features`.

    It minimises a squared hinge loss by Nesterov's accelerated gradient descent.
    """
    rows, action_count = np.arange(len(actions)), q_values.shape[1]
    features = features.astype(np.float32)
    shortfalls = (margin + q_values - q_values[rows, actions, None]).astype(np.float32)
    shortfalls[rows, actions] = 0
    smoothness = 1 + _MARGIN_PENALTY * action_count
    momentum = (smoothness**0.5 - 1) / (smoothness**0.5 + 1)
    weights = lookahead = np.zeros((features.shape[1], action_count), np.float32)
    for _ in range(_ITERATION_COUNT):
        changes = features @ lookahead
        violations = np.maximum(shortfalls + changes - changes[rows, actions, None], 0)
        violations[rows, actions] = -violations.sum(axis=1)
        violated = violations[rows, actions] < 0
        gradient = lookahead + _MARGIN_PENALTY * (features[violated].T @ violations[violated])
        previous, weights = weights, lookahead - gradient / smoothness
        lookahead = weights + momentum * (weights - previous)
    return weights


def add_correction(
    flatbuffer: bytes, feature_index: int, kernel: NDArray[np.float32], bias: NDArray[np.float32]
) -> tuple[bytes, int, int]:
    """Adds the correction to a float32 model.

    Returns:
        The model, and the indices of two new tensors: the uncorrected Q-values and the correction.
    """
    model = EditableModel(flatbuffer)
    ops, q_index = model.graph.operators, model.get_output_index("q_values")
    position = next(i for i, op in enumerate(ops) if q_index in op.outputs)
    uncorrected_index = model.add_tensor_like(q_index, "uncorrected")
    correction_index = model.add_tensor_like(q_index, "correction")
    ops[position].outputs = [
        uncorrected_index if i == q_index else i for i in ops[position].outputs
    ]
    inputs = [
        feature_index,
        model.add_constant(b"correction_kernel", kernel),
        model.add_constant(b"correction_bias", bias),
    ]
    ops[position + 1 : position + 1] = [
        model.make_op(
            OPS.FULLY_CONNECTED, inputs, [correction_index], schema.FullyConnectedOptionsT()
        ),
        model.make_op(
            OPS.ADD, [uncorrected_index, correction_index], [q_index], schema.AddOptionsT()
        ),
    ]
    return model.serialize(), uncorrected_index, correction_index
