"""Parses, edits and serialises TFLite flatbuffers."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from numpy.typing import NDArray

OPS, TYPES = schema.BuiltinOperator, schema.TensorType
KERNEL_OPS = (OPS.CONV_2D, OPS.DEPTHWISE_CONV_2D, OPS.FULLY_CONNECTED)
_FLOAT16_DEQUANTIZE_VERSION = 3
_BUFFER_ALIGNMENT_BYTES = 16


class _AlignedBuffer(schema.BufferT):
    """The schema aligns a buffer's data, but the generated Python code does not."""

    data: NDArray[np.uint8] | None

    def Pack(self, builder: Any) -> int:
        if self.data is not None:
            builder.Prep(_BUFFER_ALIGNMENT_BYTES, len(self.data))
        return super().Pack(builder)


class EditableModel:
    """A model with one subgraph. Editing it never changes an existing tensor's index.

    Attributes:
        root: The schema's `ModelT`.
        graph: Its `SubGraphT`.
    """

    def __init__(self, flatbuffer: bytes) -> None:
        self.root = schema.ModelT.InitFromPackedBuf(flatbuffer)
        self.graph = self.root.subgraphs[0]

    def get_op_code(self, op: Any) -> int:
        return self.root.operatorCodes[op.opcodeIndex].builtinCode

    def get_output_index(self, name: str) -> int:
        """Returns the tensor index of the signature's output `name`."""
        outputs = self.root.signatureDefs[0].outputs
        return next(output.tensorIndex for output in outputs if output.name == name.encode())

    def read_constant(self, index: int) -> NDArray[np.float32] | None:
        """Returns the tensor's values if it is a float32 constant."""
        tensor = self.graph.tensors[index]
        data = self.root.buffers[tensor.buffer].data
        if data is None or not len(data) or tensor.type != TYPES.FLOAT32:
            return None
        return np.frombuffer(data, np.float32).reshape(tensor.shape)

    def add_buffer(self, data: bytes) -> int:
        self.root.buffers.append(schema.BufferT(np.frombuffer(data, np.uint8)))
        return len(self.root.buffers) - 1

    def add_constant(self, name: bytes, values: NDArray[Any], quantization: Any = None) -> int:
        """Returns the index of a new tensor that holds `values`."""
        tensor = schema.TensorT(
            name=name,
            shape=values.shape,
            type=getattr(TYPES, values.dtype.name.upper()),
            buffer=self.add_buffer(values.tobytes()),
            quantization=quantization,
            hasRank=True,
        )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_tensor_like(self, index: int, suffix: str) -> int:
        """Returns the index of a new activation tensor, with the shape and type of another."""
        tensor = copy(self.graph.tensors[index])
        tensor.name, tensor.buffer = tensor.name + f"_{suffix}".encode(), 0
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def make_op(
        self,
        code: int,
        inputs: Sequence[int],
        outputs: Sequence[int],
        options: Any = None,
        version: int = 1,
    ) -> Any:
        """Returns an operation, which the caller inserts into `graph.operators`."""
        codes = self.root.operatorCodes
        keys = [(each.builtinCode, each.version) for each in codes]
        if (code, version) not in keys:
            keys.append((code, version))
            short_code = min(code, OPS.PLACEHOLDER_FOR_GREATER_OP_CODES)
            codes.append(schema.OperatorCodeT(short_code, version=version, builtinCode=code))
        options_name = "NONE" if options is None else type(options).__name__.removesuffix("T")
        return schema.OperatorT(
            opcodeIndex=keys.index((code, version)),
            inputs=list(inputs),
            outputs=list(outputs),
            builtinOptionsType=getattr(schema.BuiltinOptions, options_name),
            builtinOptions=options,
        )

    def serialize(self) -> bytes:
        """Returns the flatbuffer, without the data of constants that no operation reads."""
        root, graph = self.root, self.graph
        used_indices = {*graph.outputs, *(i for op in graph.operators for i in op.inputs)}
        for index, tensor in enumerate(graph.tensors):
            if index not in used_indices:
                tensor.buffer = 0  # the schema's empty buffer
        used_buffers = {each.buffer for each in (*graph.tensors, *root.metadata)}
        root.buffers = [
            _AlignedBuffer(buffer.data if index in used_buffers else None)
            for index, buffer in enumerate(root.buffers)
        ]
        used_codes = sorted({op.opcodeIndex for op in graph.operators})
        root.operatorCodes = [root.operatorCodes[index] for index in used_codes]
        for op in graph.operators:
            op.opcodeIndex = used_codes.index(op.opcodeIndex)
        return bytes(flatbuffer_utils.convert_object_to_bytearray(root))


@dataclass(frozen=True)
class KernelOp:
    """A convolution or a dense layer. Indices refer to the flatbuffer's tensors.

    Attributes:
        input_index: Its input activations.
        kernel_index: Its constant kernel.
        output_index: Its output activations.
        kernel: The kernel's values, with input channels on the last axis.
        reads_features: Whether a model input other than uint8 reaches it without passing through
            another `KernelOp`, so that its input may be in the environment's units.
        is_head: Whether no other `KernelOp` depends on it.
    """

    input_index: int
    kernel_index: int
    output_index: int
    kernel: NDArray[np.float32]
    reads_features: bool
    is_head: bool


def find_kernel_ops(flatbuffer: bytes) -> list[KernelOp]:
    """Identifies layers by operation, because a user's layers can have any names."""
    model = EditableModel(flatbuffer)
    graph = model.graph
    codes = [model.get_op_code(op) for op in graph.operators]
    # An operation that only reads a shape passes on no values.
    ops = [
        (op, model.read_constant(op.inputs[1]) if code in KERNEL_OPS else None)
        for op, code in zip(graph.operators, codes, strict=True)
        if code != OPS.SHAPE
    ]

    feature_indices = {i for i in graph.inputs if graph.tensors[i].type != TYPES.UINT8}
    for op, kernel in ops:
        if kernel is None and feature_indices.intersection(op.inputs):
            feature_indices.update(op.outputs)
    hidden_indices: set[int] = set()
    for op, kernel in reversed(ops):
        if kernel is not None or hidden_indices.intersection(op.outputs):
            hidden_indices.update(op.inputs)
    return [
        KernelOp(
            input_index=int(op.inputs[0]),
            kernel_index=int(op.inputs[1]),
            output_index=int(op.outputs[0]),
            kernel=kernel,
            reads_features=op.inputs[0] in feature_indices,
            is_head=op.outputs[0] not in hidden_indices,
        )
        for op, kernel in ops
        if kernel is not None
    ]


def find_embedding_tables(flatbuffer: bytes) -> dict[int, NDArray[np.float32]]:
    """Returns the float32 constants that the model gathers rows from, by tensor index."""
    model = EditableModel(flatbuffer)
    return {
        int(op.inputs[0]): table
        for op in model.graph.operators
        if model.get_op_code(op) == OPS.GATHER
        and (table := model.read_constant(op.inputs[0])) is not None
    }


def store_as_float16(flatbuffer: bytes, tensor_indices: Iterable[int]) -> bytes:
    """Stores the given float32 constants as float16, which the runtime widens when it loads them.

    The converter would do this to every constant, including means and scales in raw units.
    """
    model = EditableModel(flatbuffer)
    for index in tensor_indices:
        tensor, values = model.graph.tensors[index], model.read_constant(index)
        assert values is not None
        source = model.add_constant(tensor.name + b"_float16", values.astype(np.float16))
        op = model.make_op(OPS.DEQUANTIZE, [source], [index], version=_FLOAT16_DEQUANTIZE_VERSION)
        model.graph.operators.insert(0, op)
        tensor.buffer = 0
    return model.serialize()


def declare_static_shapes(flatbuffer: bytes) -> bytes:
    """Declares a batch size of 1, because LiteRT.js rejects a dynamic dimension.

    The operations still work on any batch, if the caller resizes the inputs.
    """
    model = EditableModel(flatbuffer)
    for tensor in model.graph.tensors:
        tensor.shapeSignature = None
    return model.serialize()


def remove_unused_tensors(flatbuffer: bytes) -> bytes:
    """Removes replaced constants, which would make an integer-only model list float32 tensors."""
    model = EditableModel(flatbuffer)
    graph, signature = model.graph, model.root.signatureDefs[0]
    owners = [graph, *graph.operators]
    used_indices = sorted({int(i) for x in owners for i in (*x.inputs, *x.outputs)} - {-1})
    # -1 is an optional input that is absent.
    new_indices = {-1: -1} | {old: new for new, old in enumerate(used_indices)}
    graph.tensors = [graph.tensors[index] for index in used_indices]
    for owner in owners:
        owner.inputs = [new_indices[index] for index in owner.inputs]
        owner.outputs = [new_indices[index] for index in owner.outputs]
    for tensor_map in (*signature.inputs, *signature.outputs):
        tensor_map.tensorIndex = new_indices[tensor_map.tensorIndex]
    return model.serialize()
