"""Converts between `TensorProto` messages and arrays."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..policies.backends.signatures import InputLayout
from ..runtime.backend import tf
from ..types import Arrays
from .servable import STRING_LAYOUT, Servable, check_shape
from .service import prepare_inputs

from tensorflow.core.framework.types_pb2 import DataType  # isort: skip

# For each NumPy dtype: its `DataType`, the repeated field of its values, and that field's dtype.
_ENCODINGS = {
    "float32": (tf.float32.as_datatype_enum, "float_val", np.float32),
    "int32": (tf.int32.as_datatype_enum, "int_val", np.int32),
    "uint8": (tf.uint8.as_datatype_enum, "int_val", np.int32),
    "object": (tf.string.as_datatype_enum, "string_val", object),
}
_DATA_TYPE_NAMES = {number: name for name, number in DataType.items()}


def decode_inputs(servable: Servable, signature_name: str, tensors: Mapping[str, Any]) -> Arrays:
    """Parses and validates a request's inputs. Raises `InputError` or `RequestError`."""
    layouts = servable.get_input_layouts(signature_name)
    if set(tensors) != layouts.keys():
        raise InputError(f"Expected the inputs {list(layouts)}, received {list(tensors)!s:.200}.")
    inputs = {name: _decode_tensor(name, tensors[name], x) for name, x in layouts.items()}
    return prepare_inputs(servable, signature_name, inputs)


def write_tensor(array: NDArray[Any], tensor: Any) -> None:
    """Fills `tensor`. TF Serving's clients read the repeated fields, not `tensor_content`."""
    tensor.dtype, field_name, _ = _ENCODINGS[array.dtype.name]
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    getattr(tensor, field_name).extend(array.ravel().tolist())


def _decode_tensor(name: str, tensor: Any, layout: InputLayout) -> NDArray[Any]:
    """Unlike `tf.make_ndarray`, this never pads missing values or wraps those out of range."""
    data_type, field_name, field_dtype = _ENCODINGS[layout.dtype]
    if tensor.dtype != data_type:
        expected, actual = (_DATA_TYPE_NAMES.get(x, x) for x in (data_type, tensor.dtype))
        raise InputError(f"{name} must have the dtype {expected}, received {actual}.")
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    check_shape(name, shape, layout)
    count = math.prod(shape)
    if layout != STRING_LAYOUT and (content := tensor.tensor_content):
        if len(content) != (byte_count := count * np.dtype(layout.dtype).itemsize):
            raise InputError(
                f"The tensor_content of {name} must be {byte_count:,} bytes for the shape {shape},"
                f" received {len(content):,}."
            )
        return np.frombuffer(content, layout.dtype).reshape(shape)
    if len(values := getattr(tensor, field_name)) != count:
        raise InputError(
            f"The {field_name} of {name} must have {count:,} values for the shape {shape},"
            f" received {len(values):,}."
        )
    return np.fromiter(values, field_dtype, count).reshape(shape)
