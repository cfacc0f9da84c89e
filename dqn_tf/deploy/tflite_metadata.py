"""Writes the metadata entries of a TFLite flatbuffer, which Android's and iOS's tools read.

`TFLITE_METADATA` follows `metadata_schema.fbs` in tensorflow/tflite-support. That project's writer
has no build for this Python, so each table is built from its fields, in the schema's order.
"""

from collections.abc import Sequence
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from packaging.version import Version

from ..policies.backends.tflite import DESCRIPTION_MEMBER, LABELS_MEMBER
from ..policies.metadata import PolicyMetadata
from .flatbuffer import TYPES, EditableModel

_FILE_IDENTIFIER = b"M001"
_MIN_PARSER_VERSION = "1.0.0"
_DESCRIPTIONS, _TENSOR_AXIS_LABELS = 1, 2  # AssociatedFileType
_FEATURE_PROPERTIES = 1  # ContentProperties. ImageProperties cannot describe stacked frames.
_OUTPUT_DESCRIPTIONS = {
    "action": "The greedy action.",
    "q_values": "The expected return of each action.",
}
# The version that the converter records ignores signatures and the operations that we rewrite.
_OLDEST_TESTED_RUNTIME = Version("2.15.0")
_OLDEST_TESTED_INT16_RUNTIME = Version("2.22.0")  # 2.15 cannot requantize int8 to int16.

# A table is a tuple of its fields. None is an absent field, and an int is a one-byte enum.
type _Field = str | int | tuple[_Field, ...] | list[_Field] | None


def write_metadata_entries(flatbuffer: bytes, metadata: PolicyMetadata) -> tuple[bytes, str]:
    """Returns the model with its entries, and the oldest TensorFlow Lite known to run it."""
    model = EditableModel(flatbuffer)
    entry = next(each for each in model.root.metadata if each.name == b"min_runtime_version")
    recorded = model.root.buffers[entry.buffer].data.tobytes().rstrip(b"\0").decode()
    has_int16 = any(tensor.type == TYPES.INT16 for tensor in model.graph.tensors)
    oldest_tested = _OLDEST_TESTED_INT16_RUNTIME if has_int16 else _OLDEST_TESTED_RUNTIME
    version = str(max(Version(recorded), oldest_tested))
    entry.buffer = model.add_buffer(version.encode().ljust(16, b"\0"))
    builder = flatbuffers.Builder()
    builder.Finish(_build_object(builder, _describe_model(model, metadata)), _FILE_IDENTIFIER)
    buffer_index = model.add_buffer(bytes(builder.Output()))
    model.root.metadata.append(schema.MetadataT("TFLITE_METADATA", buffer_index))
    return model.serialize(), version


def _describe_model(model: EditableModel, metadata: PolicyMetadata) -> _Field:
    """Returns the `ModelMetadata` table."""
    signature, spec = model.root.signatureDefs[0], metadata.spec
    input_description = "The environment's raw value."
    if spec.has_pixels:
        input_description = f"The last {spec.stacked_frames} frames, oldest first, from 0 to 255."
    labels_file = LABELS_MEMBER, "The meaning of each action.", _TENSOR_AXIS_LABELS
    inputs = [
        _describe_tensor(name, input_description, None)
        for name in _get_names(model.graph.inputs, signature.inputs)
    ]
    outputs = [
        _describe_tensor(
            name, _OUTPUT_DESCRIPTIONS[name], [labels_file] if name == "q_values" else None
        )
        for name in _get_names(model.graph.outputs, signature.outputs)
    ]
    subgraph = None, None, inputs, outputs  # after its name and description
    description = f"A policy for {spec.name}, trained by dqn-tf."
    version = author = license_text = None
    files: _Field = [
        (DESCRIPTION_MEMBER, "The environment and the policy's origin.", _DESCRIPTIONS)
    ]
    name = spec.name
    return name, description, version, [subgraph], author, license_text, files, _MIN_PARSER_VERSION


def _describe_tensor(name: str, description: str, files: _Field) -> _Field:
    """Returns a `TensorMetadata` table."""
    content = _FEATURE_PROPERTIES, ()  # A union is two fields: its type and its table.
    dimension_names = process_units = stats = None
    return name, description, dimension_names, content, process_units, stats, files


def _get_names(tensor_indices: Sequence[int], tensor_maps: Sequence[Any]) -> list[str]:
    """Returns the signature's names in the subgraph's order, which the metadata must follow."""
    names = {each.tensorIndex: each.name.decode() for each in tensor_maps}
    return [names[index] for index in tensor_indices]


def _build_object(builder: Any, value: _Field) -> int:
    """Writes a string, a vector or a table after its children, and returns its offset."""
    if isinstance(value, str):
        return builder.CreateString(value)
    assert isinstance(value, list | tuple)
    offsets = {
        slot: _build_object(builder, field)
        for slot, field in enumerate(value)
        if not isinstance(field, int | None)
    }
    if isinstance(value, list):
        builder.StartVector(4, len(value), 4)
        for offset in reversed(offsets.values()):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    builder.StartObject(len(value))
    for slot, field in enumerate(value):
        if isinstance(field, int):
            builder.PrependInt8Slot(slot, field, 0)
        elif field is not None:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
    return builder.EndObject()
