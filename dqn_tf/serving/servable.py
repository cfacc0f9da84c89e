"""One loaded model version: the validation of its inputs, and inference on arrays."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..policies.backends.savedmodel import LoadedModel
from ..policies.backends.signatures import (
    BYTES_SUFFIX,
    InputLayout,
    covers_dtype,
    get_input_layouts,
    get_value_ranges,
    sample_observations,
)
from ..runtime.backend import tf
from ..types import Arrays
from .limits import MAX_ROW_COUNT
from .status import RequestError, Status

DEFAULT_SIGNATURE = "serving_default"
BYTES_SIGNATURE = "from_bytes"
STRING_LAYOUT = InputLayout((), "object")
# A larger batch is hardly faster on a CPU, and would leave the other workers idle.
_MAX_BATCH_BYTES = 2**20


class Servable:
    """A model version that is ready for requests.

    Attributes:
        version: Its number.
        model: Its session, signatures and metadata.
        max_batch_size: The most rows that should be merged from several requests.
        prediction_row_bytes: The size of `predict`'s outputs for one row.
        description_bytes: The size of the signature `describe`'s output for one row.

    Raises:
        InputError: The version is corrupt.
    """

    def __init__(self, version_directory: Path) -> None:
        self.version = int(version_directory.name)
        self.model = LoadedModel(version_directory)
        spec = self.model.metadata.spec
        self._array_layouts = get_input_layouts(spec)
        self._value_ranges = get_value_ranges(spec)
        self._pixel_names = {
            name
            for name, value_range in self._value_ranges.items()
            if covers_dtype(value_range, np.dtype(np.uint8))
        }
        self._layouts_by_signature = {
            name: dict.fromkeys(sorted(signature.inputs), STRING_LAYOUT)
            for name, signature in self.model.signatures.items()
        } | {DEFAULT_SIGNATURE: self._array_layouts}
        observations = sample_observations(spec, 2)
        row_count = max(_MAX_BATCH_BYTES // observations[0].nbytes, 1)
        self.max_batch_size = min(2 ** (row_count.bit_length() - 1), MAX_ROW_COUNT)
        try:
            # The session optimises the graph on first use, for one row and for several.
            for batch in (observations[:1], observations):
                outputs = self.predict(spec.unpack_observations(batch))
        except (InputError, tf.errors.OpError) as error:
            raise InputError(f"{version_directory} fails on valid inputs: {error}") from error
        self.prediction_row_bytes = sum(output[0].nbytes for output in outputs.values())
        self.description_bytes = len(self.model.metadata.to_json())

    def get_input_layouts(self, signature_name: str) -> Mapping[str, InputLayout]:
        """Returns a signature's inputs. Raises `RequestError` if there is no such signature."""
        if signature_name not in self._layouts_by_signature:
            names = ", ".join(sorted(self._layouts_by_signature))
            message = f"signature_name must be one of {names}, received {signature_name!r:.100}."
            raise RequestError(Status.FAILED_PRECONDITION, message)
        return self._layouts_by_signature[signature_name]

    def convert_inputs(self, signature_name: str, inputs: Arrays) -> Arrays:
        """Validates a signature's inputs, and returns them as `predict` takes them.

        Args:
            signature_name: `serving_default` or `from_bytes`.
            inputs: Arrays that have passed `check_shape`. Numbers may have a wider dtype.

        Raises:
            InputError: The batch sizes differ, or a value would be silently miscomputed.
        """
        batch_sizes = {name: len(batch) for name, batch in inputs.items()}
        if len(set(batch_sizes.values())) > 1:
            raise InputError(f"All inputs must have the same batch size, received {batch_sizes}.")
        arrays = {}
        for name, layout in self._array_layouts.items():
            if signature_name == DEFAULT_SIGNATURE:
                batch = inputs[name]
            else:
                batch = _decode_rows(name + BYTES_SUFFIX, inputs[name + BYTES_SUFFIX], layout)
            if not (name in self._pixel_names and batch.dtype == np.uint8):
                self._check_values(name, batch)
            arrays[name] = batch.astype(layout.dtype, copy=False)
        return arrays

    def predict(self, inputs: Arrays) -> Arrays:
        """Returns `action` and `q_values`. Raises `InputError` if the Q-values overflow."""
        outputs = self.model.predict(inputs)
        if not np.isfinite(outputs["q_values"]).all():  # Older graphs do not check.
            raise InputError("The Q-values are not finite: an input is too large for this model.")
        return outputs

    def _check_values(self, name: str, batch: NDArray[Any]) -> None:
        if (value_range := self._value_ranges.get(name)) is None:
            with np.errstate(over="ignore"):
                is_valid = np.isfinite(batch.astype(np.float32, copy=False))
        else:
            is_valid = (value_range.low <= batch) & (batch <= value_range.high)
            if batch.dtype.kind == "f":
                is_valid &= batch == np.floor(batch)
        if is_valid.all():
            return
        index = int(is_valid.argmin())
        row, element = divmod(index, batch[0].size)
        expected = "finite in float32"
        if value_range is not None:
            low, high = (np.broadcast_to(bound, batch.shape).flat[index] for bound in value_range)
            expected = f"an integer from {low} to {high}"
        raise InputError(
            f"Element {element} of {name} in row {row} must be {expected}, received"
            f" {batch.flat[index]}."
        )


def check_shape(name: str, shape: Collection[int], layout: InputLayout) -> None:
    """Raises `InputError` unless `shape` is that of a batch of the input `name`."""
    row_count, *row_shape = shape or [0]
    if not 0 < row_count <= MAX_ROW_COUNT or tuple(row_shape) != layout.shape:
        expected = ", ".join(map(str, ["batch", *layout.shape]))
        raise InputError(
            f"{name} must have the shape [{expected}], with a batch of 1 to {MAX_ROW_COUNT:,},"
            f" received {list(shape)!s:.100}."
        )


def _decode_rows(name: str, rows: NDArray[np.object_], layout: InputLayout) -> NDArray[Any]:
    expected_length = math.prod(layout.shape) * np.dtype(layout.dtype).itemsize
    for row in rows:
        if len(row) != expected_length:
            raise InputError(
                f"Each entry of {name} must be {expected_length:,} bytes ({layout.dtype} of"
                f" shape {layout.shape}), received {len(row):,}."
            )
    return np.frombuffer(b"".join(rows), layout.dtype).reshape(len(rows), *layout.shape)
