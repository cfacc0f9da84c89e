"""Measures a model's activations on recorded observations."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from ..policies.backends.tflite import dequantize_tensor, quantize_tensor
from .flatbuffer import EditableModel
from .integer_ops import Range

type Inputs = Mapping[str, NDArray[Any]]  # a batch for each input name

_OUTLIER_FRACTION = 0.01


def select_rows(inputs: Inputs, max_count: int) -> Inputs:
    """Returns at most `max_count` evenly spaced rows of each input."""
    return {name: batch[:: -(-len(batch) // max_count)] for name, batch in inputs.items()}


def iterate_tensors(
    flatbuffer: bytes, indices: Sequence[int], inputs: Inputs
) -> Iterator[list[NDArray[Any]]]:
    """Runs the model on each row of `inputs`, and yields the real values of the given tensors."""
    # Extra outputs keep the optimised kernels, which preserving all tensors would disable.
    model = EditableModel(flatbuffer)
    computed_indices = {index for op in model.graph.operators for index in op.outputs}
    model.graph.outputs = sorted({*model.graph.outputs, *computed_indices.intersection(indices)})
    constants = {index: model.read_constant(index) for index in indices}
    interpreter = Interpreter(model_content=model.serialize(), num_threads=1)
    interpreter.allocate_tensors()
    details = {tensor["index"]: tensor for tensor in interpreter.get_tensor_details()}
    input_indices = {x.name.decode(): x.tensorIndex for x in model.root.signatureDefs[0].inputs}
    for rows in zip(*inputs.values(), strict=True):
        for name, row in zip(inputs, rows, strict=True):
            index = input_indices[name]
            interpreter.set_tensor(index, quantize_tensor(row[None], details[index]))
        interpreter.invoke()
        yield [
            dequantize_tensor(interpreter.get_tensor(index), details[index])
            if (constant := constants[index]) is None
            else constant
            for index in indices
        ]


def read_tensors(flatbuffer: bytes, indices: Sequence[int], inputs: Inputs) -> list[NDArray[Any]]:
    """Returns each tensor's values for all rows of `inputs`, concatenated."""
    columns = zip(*iterate_tensors(flatbuffer, indices, inputs), strict=True)
    return [np.concatenate(column) for column in columns]


def measure_ranges(flatbuffer: bytes, indices: Sequence[int], inputs: Inputs) -> dict[int, Range]:
    """Returns each tensor's range, including 0, without the most extreme observations.

    One outlier, such as an episode's first observation, can widen a range until a ball's activation
    is below one level. Minimising the squared error would not help: the outliers dominate it.
    """
    magnitudes = [
        [(-x.min(initial=0), x.max(initial=0)) for x in tensors]
        for tensors in iterate_tensors(flatbuffer, indices, inputs)
    ]
    limits = np.quantile(magnitudes, 1 - _OUTLIER_FRACTION, axis=0, method="higher").tolist()
    return {index: (-low, high) for index, (low, high) in zip(indices, limits, strict=True)}
