"""Rewrites float32 operations as integer ones, by LiteRT's quantization specification.

TensorFlow's converter cannot do this with given ranges and biases, or mix int8 with int16.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools.flatbuffer_utils import opcode_to_name
from numpy.typing import NDArray

from ..errors import InputError
from .flatbuffer import KERNEL_OPS, OPS, TYPES, EditableModel

type Range = tuple[float, float]

# The operations that have an integer form, and the version that introduced it.
_OP_VERSIONS = {
    TYPES.INT8: {OPS.CONV_2D: 3, OPS.DEPTHWISE_CONV_2D: 3, OPS.FULLY_CONNECTED: 4, OPS.RESHAPE: 1},
    TYPES.INT16: {
        OPS.ADD: 3,
        OPS.AVERAGE_POOL_2D: 3,
        OPS.CONV_2D: 4,
        OPS.DEPTHWISE_CONV_2D: 5,
        OPS.FULLY_CONNECTED: 7,
        OPS.MAX_POOL_2D: 3,
        OPS.MEAN: 3,
        OPS.MUL: 4,
        OPS.RELU: 3,
        OPS.RESHAPE: 1,
        OPS.RSQRT: 3,
        OPS.SOFTMAX: 3,
        OPS.SPLIT_V: 1,
        OPS.SUB: 5,
        OPS.SUM: 2,
    },
}
_SCALE_PRESERVING_OPS = (OPS.AVERAGE_POOL_2D, OPS.MAX_POOL_2D, OPS.RESHAPE, OPS.SPLIT_V)
_SUMMING_OPS = (OPS.ADD, OPS.SUB, OPS.MEAN, OPS.SUM)
_MAX_SUM_RESCALING = 256  # A larger factor overflows the kernels' fixed-point arithmetic.
_INT16_HEADROOM = 4  # int16 has enough levels to cover most outliers too.
_MAX_BIAS_LEVEL = 2**30


@dataclass(frozen=True)
class QuantizationPlan:
    """The parameters of `quantize_ops`. Keys are tensor indices of the float32 model.

    Attributes:
        int8_outputs: The outputs of the kernel operations that run in int8.
        is_integer_only: Whether the other operations run in int16, instead of float32.
        ranges: The range of each tensor that is quantized.
        bias_offsets: What to add to a kernel operation's bias, by its output.
    """

    int8_outputs: Collection[int]
    is_integer_only: bool
    ranges: dict[int, Range]
    bias_offsets: dict[int, NDArray[Any]] = field(default_factory=dict)


def expand_squares(flatbuffer: bytes) -> bytes:
    """Replaces SQUARE and SQUARED_DIFFERENCE, which have no int16 form, with SUB and MUL."""
    model = EditableModel(flatbuffer)
    ops = []
    for op in model.graph.operators:
        code, factor = model.get_op_code(op), op.inputs[0]
        if code == OPS.SQUARED_DIFFERENCE:
            factor = model.add_tensor_like(op.outputs[0], "difference")
            ops.append(model.make_op(OPS.SUB, op.inputs, [factor], schema.SubOptionsT()))
        if code in (OPS.SQUARE, OPS.SQUARED_DIFFERENCE):
            ops.append(model.make_op(OPS.MUL, [factor, factor], op.outputs, schema.MulOptionsT()))
        else:
            ops.append(op)
    model.graph.operators = ops
    return model.serialize()


def quantize_ops(flatbuffer: bytes, plan: QuantizationPlan) -> bytes:
    """Returns the quantized model. Each activation keeps its index, in its producer's type.

    Raises:
        InputError: `plan.is_integer_only` is set, and an operation has no integer form.
    """
    return _Rewriter(EditableModel(flatbuffer), plan).rewrite_graph()


def round_to_range(values: NDArray[Any], value_range: Range) -> NDArray[Any]:
    """Returns the nearest values that an int8 tensor with `value_range` represents."""
    scale, zero_point = _compute_int8_parameters(value_range)
    return ((values / scale).round().clip(-128 - zero_point, 127 - zero_point)) * scale


def _compute_int8_parameters(value_range: Range) -> tuple[float, int]:
    low, high = min(value_range[0], 0), max(value_range[1], 0)
    scale = (high - low) / 255 or 1
    return scale, -128 - round(low / scale)


def _make_quantization(scales: Any, zero_point: int = 0, axis: int = 0) -> Any:
    scales = np.ravel(scales).astype(np.float32)
    zero_points = np.full(len(scales), zero_point, np.int64)
    return schema.QuantizationParametersT(
        scale=scales, zeroPoint=zero_points, quantizedDimension=axis
    )


class _Rewriter:
    def __init__(self, model: EditableModel, plan: QuantizationPlan) -> None:
        self._model, self._plan, self._tensors = model, plan, model.graph.tensors
        self._float_indices = {i for i, x in enumerate(self._tensors) if x.type == TYPES.FLOAT32}
        self._ops: list[Any] = []
        self._converted_indices: dict[tuple[int, int], int] = {}
        self._kernel_indices: dict[tuple[int, bytes], int] = {}

    def rewrite_graph(self) -> bytes:
        graph = self._model.graph
        if self._plan.is_integer_only:
            for index in self._float_indices.intersection(graph.inputs):
                self._set_type(index, TYPES.INT16)
        for op in graph.operators:
            self._rewrite_op(op)
        graph.operators = self._ops
        return self._model.serialize()

    def _rewrite_op(self, op: Any) -> None:
        code, first_type = self._model.get_op_code(op), self._tensors[op.inputs[0]].type
        if code == OPS.SHAPE or not self._float_indices.intersection([*op.inputs, *op.outputs]):
            self._ops.append(op)
        elif op.outputs[0] in self._plan.int8_outputs or (
            code == OPS.RESHAPE and first_type == TYPES.INT8
        ):
            self._quantize_op(op, TYPES.INT8)
        elif not self._plan.is_integer_only:
            op.inputs = [self._convert_tensor(index, TYPES.FLOAT32) for index in op.inputs]
            self._ops.append(op)
        elif code == OPS.CAST and first_type == TYPES.UINT8:
            # With a scale of 1, the input is still raw pixels.
            for tensor in self._tensors:
                if tensor.type == TYPES.UINT8:
                    tensor.quantization = _make_quantization(1)
            output = self._tensors[op.outputs[0]]
            output.type, output.quantization = TYPES.INT8, _make_quantization(1, -128)
            self._ops.append(self._model.make_op(OPS.QUANTIZE, op.inputs, op.outputs))
        elif code == OPS.ARG_MAX:  # It has no int16 form.
            index = self._model.add_tensor_like(op.inputs[0], "int32")
            self._tensors[index].type, self._tensors[index].quantization = TYPES.INT32, None
            self._ops.append(self._model.make_op(OPS.CAST, op.inputs[:1], [index]))
            op.inputs = [index, *op.inputs[1:]]
            self._ops.append(op)
        elif code in _OP_VERSIONS[TYPES.INT16]:
            self._quantize_op(op, TYPES.INT16)
        else:
            name = opcode_to_name(self._model.root, op.opcodeIndex)
            raise InputError(
                f"`quantize=integer` has no integer form for this model's operation {name}. Use"
                " `quantize=int8`, which leaves it in float32."
            )

    def _quantize_op(self, op: Any, tensor_type: int) -> None:
        code = self._model.get_op_code(op)
        if code in KERNEL_OPS:
            inputs = [self._convert_tensor(op.inputs[0], tensor_type)]
            inputs += self._quantize_kernel_and_bias(op, self._tensors[inputs[0]])
        else:
            inputs = [self._convert_tensor(index, tensor_type) for index in op.inputs]
        for index in op.outputs:
            self._set_type(index, tensor_type)
            output = self._tensors[index]
            if code in _SCALE_PRESERVING_OPS:
                output.quantization = self._tensors[inputs[0]].quantization
            elif code == OPS.SOFTMAX:
                output.quantization = _make_quantization(2**-15)
            elif code in _SUMMING_OPS:
                operands = inputs if code in (OPS.ADD, OPS.SUB) else inputs[:1]
                input_scale = max(self._tensors[i].quantization.scale[0] for i in operands)
                output.quantization.scale.clip(
                    min=input_scale / _MAX_SUM_RESCALING, out=output.quantization.scale
                )
        if code in (OPS.ADD, OPS.SUB):
            op.builtinOptions.potScaleInt16 = False
        version = _OP_VERSIONS[tensor_type][code]
        self._ops.append(self._model.make_op(code, inputs, op.outputs, op.builtinOptions, version))

    def _quantize_kernel_and_bias(self, op: Any, input_tensor: Any) -> list[int]:
        """Adds an int8 kernel with one scale for each output channel, and its bias."""
        model, name = self._model, self._tensors[op.inputs[1]].name
        kernel = model.read_constant(op.inputs[1])
        if kernel is None:
            raise InputError("`quantize=integer` needs constant kernels. Use `quantize=int8`.")
        axis = 3 if model.get_op_code(op) == OPS.DEPTHWISE_CONV_2D else 0
        bias = np.zeros(kernel.shape[axis]) + self._plan.bias_offsets.get(op.outputs[0], 0)
        if len(op.inputs) > 2 and op.inputs[2] >= 0:
            bias += model.read_constant(op.inputs[2])
        input_scale = float(input_tensor.quantization.scale[0])
        rows = np.moveaxis(kernel, axis, 0).reshape(len(bias), -1)
        # A channel whose kernel is nearly 0 needs a larger scale, or its bias would overflow.
        scales = np.maximum(
            np.abs(rows).max(axis=1) / 127, abs(bias) / input_scale / _MAX_BIAS_LEVEL
        )
        scales = np.where(scales > 0, scales, scales.max() or 1).astype(np.float32)
        # An unrolled recurrent layer reads one kernel at each step.
        key = op.inputs[1], scales.tobytes()
        if key not in self._kernel_indices:
            levels = (kernel / scales.reshape(-1, *[1] * (kernel.ndim - axis - 1))).round()
            self._kernel_indices[key] = model.add_constant(
                name + b"_int8", levels.astype(np.int8), _make_quantization(scales, axis=axis)
            )
        bias_scales = input_scale * scales.astype(np.float64)
        bias_dtype = np.int32 if input_tensor.type == TYPES.INT8 else np.int64
        bias_levels = (bias / bias_scales).round().astype(bias_dtype)
        bias_index = model.add_constant(
            name + b"_bias", bias_levels, _make_quantization(bias_scales)
        )
        return [self._kernel_indices[key], bias_index]

    def _convert_tensor(self, index: int, tensor_type: int) -> int:
        """Returns the index of a tensor that has the same values in `tensor_type`."""
        if index not in self._float_indices or self._tensors[index].type == tensor_type:
            return index
        if (index, tensor_type) in self._converted_indices:
            return self._converted_indices[index, tensor_type]
        model, values = self._model, self._model.read_constant(index)
        if values is not None:  # An int8 operation's only constants are its kernel and bias.
            scale = np.abs(values).max() / 32767 or 1
            levels = np.array((values / scale).round(), np.int16)
            name = self._tensors[index].name + b"_int16"
            new_index = model.add_constant(name, levels, _make_quantization(scale))
        else:
            new_index = model.add_tensor_like(index, f"as_type_{tensor_type}")
            self._set_type(new_index, tensor_type, range_index=index)
            code = OPS.DEQUANTIZE if tensor_type == TYPES.FLOAT32 else OPS.QUANTIZE
            version = 1 if (code, tensor_type) == (OPS.QUANTIZE, TYPES.INT8) else 2
            self._ops.append(model.make_op(code, [index], [new_index], version=version))
        self._converted_indices[index, tensor_type] = new_index
        return new_index

    def _set_type(self, index: int, tensor_type: int, range_index: int | None = None) -> None:
        tensor, key = self._tensors[index], index if range_index is None else range_index
        tensor.type, tensor.quantization = tensor_type, None
        if tensor_type == TYPES.INT16:
            limit = _INT16_HEADROOM * max(map(abs, self._plan.ranges[key]))
            tensor.quantization = _make_quantization(limit / 32767 or 1)
        elif key in self._plan.ranges and tensor_type == TYPES.INT8:
            parameters = _compute_int8_parameters(self._plan.ranges[key])
            tensor.quantization = _make_quantization(*parameters)
