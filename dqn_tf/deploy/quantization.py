"""Converts a SavedModel to LiteRT's built-in operations, and quantizes it."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..policies.backends.savedmodel import GRAPH_FILE
from ..runtime.backend import tf
from .calibration import Inputs, measure_ranges, read_tensors, select_rows
from .distillation import add_correction, fit_correction
from .flatbuffer import (
    TYPES,
    EditableModel,
    KernelOp,
    declare_static_shapes,
    find_embedding_tables,
    find_kernel_ops,
    remove_unused_tensors,
    store_as_float16,
)
from .formats import INTEGER_ACTIVATION_MODES
from .integer_ops import QuantizationPlan, expand_squares, quantize_ops, round_to_range

_RANGE_SAMPLE_COUNT = 1_000
_PROBE_SAMPLE_COUNT = 256
_MAX_DISTILLED_FEATURE_COUNT = 2_048
# A layer stays float32 if rounding changes its outputs by this fraction of their spread.
_MAX_INT8_OUTPUT_ERROR = 0.1
_MAX_FLOAT16_OUTPUT_ERROR = 0.01
_MAX_FLOAT16_WEIGHT_ERROR = 0.002  # Beyond it, the weights overflow or underflow.

type _Rounding = Callable[[NDArray[Any]], NDArray[Any]]


def convert_to_flatbuffer(
    version_directory: Path, quantize: str, inputs: Inputs, is_recurring: NDArray[np.bool_]
) -> bytes:
    """Returns the converted model.

    Args:
        version_directory: The SavedModel.
        quantize: The quantization mode.
        inputs: Distinct observations from the policy's episodes, for calibration.
        is_recurring: Whether the policy visited each of them more than once.
    """
    with tempfile.TemporaryDirectory() as directory:
        source = _drop_distribution(version_directory, Path(directory))
        converter = tf.lite.TFLiteConverter.from_saved_model(str(source), ["serving_default"])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        if quantize == "dynamic":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        flatbuffer = declare_static_shapes(converter.convert())
    if quantize == "float16":
        return _quantize_float16(flatbuffer, inputs)
    if quantize in INTEGER_ACTIVATION_MODES:
        return _quantize_activations(flatbuffer, inputs, is_recurring, quantize == "integer")
    return flatbuffer


def _drop_distribution(source: Path, destination: Path) -> Path:
    """Returns `source`, or a copy at `destination` without the distribution's outputs.

    Quantization preserves only the Q-values, so a converted distribution could be wrong.
    """
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    model = SavedModel.FromString((source / GRAPH_FILE).read_bytes())
    outputs = model.meta_graphs[0].signature_def["serving_default"].outputs
    if "returns" not in outputs:
        return source
    del outputs["returns"], outputs["probabilities"]
    (destination / GRAPH_FILE).write_bytes(model.SerializeToString())
    return destination


def _quantize_float16(flatbuffer: bytes, inputs: Inputs) -> bytes:
    """Stores kernels and embeddings as float16. Biases, means and scales stay float32."""
    ops = find_kernel_ops(flatbuffer)
    lossy_ops = _find_lossy_ops(
        flatbuffer, ops, inputs, lambda x: x, _round_to_float16, _MAX_FLOAT16_OUTPUT_ERROR
    )
    weights = find_embedding_tables(flatbuffer) | {op.kernel_index: op.kernel for op in ops}
    indices = {
        index
        for index, values in weights.items()
        if _compute_rms(_round_to_float16(values) - values)
        <= _MAX_FLOAT16_WEIGHT_ERROR * _compute_rms(values)
    }
    return store_as_float16(flatbuffer, sorted(indices - {op.kernel_index for op in lossy_ops}))


def _quantize_activations(
    flatbuffer: bytes, inputs: Inputs, is_recurring: NDArray[np.bool_], is_integer_only: bool
) -> bytes:
    """Runs the convolutions and hidden dense layers in int8, and the rest in float32 or int16.

    They do nearly all of the computation. With an int8 head, all Q-values would share 256 levels,
    and similar actions would tie.
    """
    if is_integer_only:
        flatbuffer = expand_squares(flatbuffer)
    ops = find_kernel_ops(flatbuffer)
    plan = _plan_quantization(flatbuffer, ops, inputs, is_integer_only)
    if not plan.int8_outputs and not is_integer_only:  # For example, a Q-table is only a head.
        return flatbuffer
    _correct_biases(flatbuffer, plan, select_rows(inputs, _PROBE_SAMPLE_COUNT))
    if ops and ops[-1].kernel.shape[-1] <= _MAX_DISTILLED_FEATURE_COUNT:
        flatbuffer = _distill_q_values(flatbuffer, plan, ops[-1].input_index, inputs, is_recurring)
    return remove_unused_tensors(quantize_ops(flatbuffer, plan))


def _plan_quantization(
    flatbuffer: bytes, ops: list[KernelOp], inputs: Inputs, is_integer_only: bool
) -> QuantizationPlan:
    """Selects the int8 operations, and calibrates the ranges."""
    ops = [op for op in ops if not op.is_head]
    lossy_ops = _find_lossy_ops(
        flatbuffer, ops, inputs, _round_activations, _round_kernel, _MAX_INT8_OUTPUT_ERROR
    )
    lossy_outputs = {op.output_index for op in lossy_ops}
    model = EditableModel(flatbuffer)
    indices = {index for op in ops for index in (op.input_index, op.output_index)}
    indices.add(model.get_output_index("q_values"))
    if is_integer_only:
        graph = model.graph
        activations = [*graph.inputs, *(index for op in graph.operators for index in op.outputs)]
        indices.update(int(i) for i in activations if graph.tensors[i].type == TYPES.FLOAT32)
    inputs = select_rows(inputs, _RANGE_SAMPLE_COUNT)
    ranges = measure_ranges(flatbuffer, sorted(indices), inputs)
    # A tensor that is always 0, such as a recurrent layer's initial state, has no valid scale.
    ops = [
        op
        for op in ops
        if op.output_index not in lossy_outputs
        and any(ranges[op.input_index])
        and any(ranges[op.output_index])
    ]
    return QuantizationPlan([op.output_index for op in ops], is_integer_only, ranges)


def _correct_biases(flatbuffer: bytes, plan: QuantizationPlan, inputs: Inputs) -> None:
    """Sets `plan.bias_offsets` to cancel each int8 channel's mean error, one layer at a time.

    Most of an image is background, whose rounding errors are equal and do not average out.
    """
    indices = list(plan.int8_outputs)
    for index, expected in zip(indices, read_tensors(flatbuffer, indices, inputs), strict=True):
        (actual,) = read_tensors(quantize_ops(flatbuffer, plan), [index], inputs)
        low, high = plan.ranges[index]
        is_unclipped = (low < expected) & (expected < high)
        axes = tuple(range(expected.ndim - 1))
        error_sums = np.sum((expected - actual) * is_unclipped, axes, np.float64)
        plan.bias_offsets[index] = error_sums / np.maximum(is_unclipped.sum(axes), 1)


def _distill_q_values(
    flatbuffer: bytes,
    plan: QuantizationPlan,
    feature_index: int,
    inputs: Inputs,
    is_recurring: NDArray[np.bool_],
) -> bytes:
    """Returns the float32 model with a correction for `plan`, and adds its ranges to `plan`."""
    q_index = EditableModel(flatbuffer).get_output_index("q_values")
    indices = [feature_index, q_index]
    features, q_values = read_tensors(quantize_ops(flatbuffer, plan), indices, inputs)
    if features.shape[:-1] != q_values.shape[:-1]:  # The head reads a sequence or an image.
        return flatbuffer
    (teacher_q_values,) = read_tensors(flatbuffer, [q_index], inputs)
    kernel, bias = fit_correction(features, q_values, teacher_q_values, is_recurring)
    terms = [(kernel, bias)]
    if plan.is_integer_only:  # A second term cancels the rounding error of the first.
        terms = [(_round_kernel(kernel), bias), (kernel - _round_kernel(kernel), 0 * bias)]
    for kernel, bias in terms:
        flatbuffer, uncorrected_index, correction_index = add_correction(
            flatbuffer, feature_index, kernel, bias
        )
        corrections = features @ kernel.T + bias
        plan.ranges[correction_index] = corrections.min(), corrections.max()
        plan.ranges[uncorrected_index] = plan.ranges[q_index]
    return flatbuffer


def _find_lossy_ops(
    flatbuffer: bytes,
    ops: list[KernelOp],
    inputs: Inputs,
    round_inputs: _Rounding,
    round_kernel: _Rounding,
    max_error: float,
) -> list[KernelOp]:
    """Returns the operations whose input features would be lost to rounding.

    Such features have a large mean or unequal units. Either the network does not standardise them,
    or the converter has folded the standardisation into the kernel.
    """
    ops = [op for op in ops if op.reads_features]
    indices = [op.input_index for op in ops]
    activations = read_tensors(flatbuffer, indices, select_rows(inputs, _PROBE_SAMPLE_COUNT))
    lossy_ops = []
    for op, tensors in zip(ops, activations, strict=True):
        channel_count = tensors.shape[-1]
        if op.kernel.shape[-1] != channel_count:  # The converter has folded a reshape into it.
            channel_count = op.kernel.shape[-1] if op.kernel.ndim == 2 else 1
        features = tensors.astype(np.float64).reshape(-1, channel_count)
        kernel = op.kernel.reshape(-1, channel_count).astype(np.float64)
        rounded_features, rounded_kernel = round_inputs(features), round_kernel(kernel)
        if op.kernel.ndim > 2:  # A subset of pixels is enough, and bounds the memory use.
            rows = np.random.default_rng(0).integers(len(features), size=8_192)
            features, rounded_features = features[rows], rounded_features[rows]
        outputs = features @ kernel.T
        error = _compute_rms(rounded_features @ rounded_kernel.T - outputs)
        if error > max_error * _compute_rms(outputs - outputs.mean(axis=0)):
            lossy_ops.append(op)
    return lossy_ops


def _compute_rms(values: NDArray[Any]) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def _round_to_float16(values: NDArray[Any]) -> NDArray[Any]:
    limit = float(np.finfo(np.float16).max)
    return values.clip(-limit, limit).astype(np.float16).astype(values.dtype)


def _round_activations(values: NDArray[Any]) -> NDArray[Any]:
    """Simulates int8 activations: 256 levels over one range that includes 0."""
    return round_to_range(values, (values.min(), values.max()))


def _round_kernel(kernel: NDArray[Any]) -> NDArray[Any]:
    """Simulates an int8 kernel: symmetric, with one scale per row."""
    steps = np.maximum(np.abs(kernel).max(axis=1, keepdims=True) / 127, 1e-30)
    return (kernel / steps).round() * steps
