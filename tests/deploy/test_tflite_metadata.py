"""Reads `TFLITE_METADATA` by the field numbers in upstream's `metadata_schema.fbs`."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import encode, packer
from flatbuffers.table import Table

import dqn_tf
from dqn_tf.deploy.flatbuffer import EditableModel
from dqn_tf.deploy.tflite_metadata import write_metadata_entries
from dqn_tf.policies.loading import PRETRAINED


def get_field_offset(table, field_number):
    return table.Offset(4 + 2 * field_number)


def read_string(table, field_number):
    return table.String(table.Pos + get_field_offset(table, field_number)).decode()


def read_tables(table, field_number):
    offset = get_field_offset(table, field_number)
    positions = (table.Vector(offset) + 4 * index for index in range(table.VectorLen(offset)))
    return [Table(table.Bytes, table.Indirect(position)) for position in positions]


def read_associated_files(table):
    return [
        (read_string(file, 0), file.Bytes[file.Pos + get_field_offset(file, 2)])
        for file in read_tables(table, 6)
    ]


@pytest.fixture(scope="module")
def flatbuffer():
    model = EditableModel(PRETRAINED["pong"].read_bytes())
    model.root.metadata = [x for x in model.root.metadata if x.name != b"TFLITE_METADATA"]
    flatbuffer, _ = write_metadata_entries(model.serialize(), dqn_tf.load_policy("pong").metadata)
    return flatbuffer


def test_metadata_describes_tensors_in_subgraph_order(flatbuffer):
    root = EditableModel(flatbuffer).root
    entries = {entry.name: root.buffers[entry.buffer].data.tobytes() for entry in root.metadata}
    data = entries[b"TFLITE_METADATA"]
    assert data[4:8] == b"M001"
    model = Table(data, encode.Get(packer.uoffset, data, 0))
    assert (read_string(model, 0), read_string(model, 7)) == ("pong", "1.0.0")
    assert read_associated_files(model) == [("description.json", 1)]  # DESCRIPTIONS

    (subgraph,) = read_tables(model, 3)
    assert [read_string(tensor, 0) for tensor in read_tables(subgraph, 2)] == ["observation"]
    outputs = {read_string(tensor, 0): tensor for tensor in read_tables(subgraph, 3)}
    details = Interpreter(model_content=flatbuffer).get_output_details()
    assert list(outputs) == ["q_values" if len(x["shape"]) == 2 else "action" for x in details]
    assert read_associated_files(outputs["q_values"]) == [("actions.txt", 2)]  # TENSOR_AXIS_LABELS


def test_buffers_are_aligned_to_16_bytes(flatbuffer):
    # Each buffer is a view of `flatbuffer`.
    start_address = np.frombuffer(flatbuffer, np.uint8).ctypes.data
    buffers = [x.data for x in EditableModel(flatbuffer).root.buffers if x.data is not None]
    assert {(data.ctypes.data - start_address) % 16 for data in buffers} == {0}
