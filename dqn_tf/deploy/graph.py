"""Writes a network as a SavedModel: one flat float32 graph, with its weights as constants.

`tf.saved_model.save` would write a function library, which format 1 forbids so that a loader can
check every operation.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..envs.spec import EnvironmentSpec
from ..networks.allowed_ops import ALLOWED_OPS
from ..networks.deployability import check_deployable, find_required_ops, freeze_network
from ..networks.distribution import compute_distribution
from ..networks.export import pack_inputs
from ..policies.backends.checksums import write_checksums
from ..policies.backends.savedmodel import METADATA_FILE
from ..policies.backends.signatures import (
    BYTES_SUFFIX,
    InputLayout,
    ValueRange,
    covers_dtype,
    encode_inputs,
    get_input_layouts,
    get_value_ranges,
    has_index_actions,
    sample_observations,
)
from ..policies.metadata import PolicyMetadata
from ..runtime.backend import keras, tf
from ..types import Arrays

# This imports TensorFlow, which runtime.backend has to configure first.
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog  # isort: skip

_WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
_WARMUP_BATCH_SIZES = (1, 32)
_CHECK_COLLECTION = "value_checks"


def write_savedmodel(
    network: keras.Model, metadata: PolicyMetadata, directory: Path, with_distribution: bool = False
) -> None:
    """Creates `directory` as one model version.

    Raises:
        InputError: A layer cannot be deployed.
        OSError: A write failed.
    """
    graph_def, signatures = _trace_graph(network, metadata, with_distribution)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        try:
            builder = tf.compat.v1.saved_model.Builder(str(directory))
            builder.add_meta_graph_and_variables(
                session, ["serve"], signatures, clear_devices=True, strip_default_attrs=True
            )
            builder.save()
            (directory / METADATA_FILE).parent.mkdir()
            (directory / METADATA_FILE).write_text(metadata.to_json(), encoding="utf-8")
            _write_warmup_requests(metadata.spec, directory / _WARMUP_FILE)
        except tf.errors.OpError as error:
            # TensorFlow's file system reports "PATH; CAUSE".
            raise OSError(error.message.rpartition("; ")[2]) from error
    write_checksums(directory)


def _trace_graph(
    network: keras.Model, metadata: PolicyMetadata, with_distribution: bool
) -> tuple[Any, dict[str, Any]]:
    """Returns a `GraphDef` of only the operations that the signatures run, and the signatures."""
    apply_network = freeze_network(network)

    def compute_outputs(observation: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = apply_network(observation)
        distribution = compute_distribution(network, outputs) if with_distribution else {}
        return {"q_values": outputs["q_values"], **distribution}

    with tf.Graph().as_default() as graph:
        signatures = _build_signatures(compute_outputs, metadata)
    ops = find_required_ops(
        graph.get_tensor_by_name(tensor.name)
        for signature in signatures.values()
        for tensor in signature.outputs.values()
    )
    checks = graph.get_collection(_CHECK_COLLECTION)
    if any(op.type not in ALLOWED_OPS and op not in checks for op in ops):
        check_deployable(network, metadata.spec)  # This raises, and names the layer.
    graph_def = tf.compat.v1.GraphDef(
        node=[op.node_def for op in ops], versions=graph.graph_def_versions
    )
    return graph_def, signatures


def _build_signatures(
    compute_outputs: Callable[[tf.Tensor], dict[str, tf.Tensor]], metadata: PolicyMetadata
) -> dict[str, Any]:
    """Builds the default graph."""
    v1, spec = tf.compat.v1, metadata.spec
    encoded_inputs, inputs, checked_inputs = {}, {}, []
    value_ranges = get_value_ranges(spec)
    for name, layout in get_input_layouts(spec).items():
        encoded = v1.placeholder(tf.string, [None], name + BYTES_SUFFIX)
        encoded_inputs[name + BYTES_SUFFIX] = encoded
        # One signature feeds this tensor and the other computes it, so they share the weights.
        shape = [None, *layout.shape]
        inputs[name] = v1.placeholder_with_default(_decode_bytes(encoded, layout), shape, name)
        # TF Serving feeds any shape, and a later reshape would accept transposed axes.
        checked_inputs.append(tf.ensure_shape(inputs[name], shape, f"{name}_shape_check"))
        _add_value_check(name, checked_inputs[-1], value_ranges.get(name))
    values = compute_outputs(pack_inputs(checked_inputs, spec))
    q_values = values["q_values"]
    _add_value_check("q_values", q_values, None)  # A finite input can still overflow.
    with tf.control_dependencies(v1.get_collection(_CHECK_COLLECTION)):
        outputs = {
            "action": _select_actions(q_values, spec),
            **{name: tf.identity(value, name) for name, value in values.items()},
        }
    # TF Serving's batching needs a batch dimension in every signature.
    request = v1.placeholder(tf.string, [None], "request")
    description = tf.fill(tf.shape(request), metadata.to_json(), "description")
    return {
        "serving_default": _make_signature(inputs, outputs),
        "from_bytes": _make_signature(encoded_inputs, outputs),
        "describe": _make_signature({"request": request}, {"description": description}),
    }


def _add_value_check(name: str, tensor: tf.Tensor, value_range: ValueRange | None) -> None:
    """Adds an assertion that `tensor` is in `value_range`, or is finite if that is None."""
    if value_range is None:
        is_valid, expected = tf.math.is_finite(tensor), "finite"
    elif covers_dtype(value_range, np.dtype(tensor.dtype.name)):
        return
    else:
        values = tf.cast(tensor, tf.float32)  # It is exact within every valid range.
        low, high = (bound.astype(np.float32) for bound in value_range)
        is_valid = (values >= low) & (values <= high) & tf.equal(values, tf.floor(values))
        expected = f"integers from {value_range.low.tolist()} to {value_range.high.tolist()}"
    # `tf.debugging.Assert` may add control flow.
    assertion = tf.raw_ops.Assert(
        condition=tf.reduce_all(is_valid),
        data=[f"{name} must be {expected:.200}"],
        name=f"{name}_value_check",
    )
    tf.compat.v1.add_to_collection(_CHECK_COLLECTION, assertion)


def _decode_bytes(encoded: tf.Tensor, layout: InputLayout) -> tf.Tensor:
    values = tf.io.decode_raw(encoded, tf.as_dtype(layout.dtype))
    # The batch size comes from the request, so that a row of the wrong length is an error.
    return tf.reshape(values, [tf.shape(encoded)[0], *layout.shape])


def _select_actions(q_values: tf.Tensor, spec: EnvironmentSpec) -> tf.Tensor:
    """Returns the environment's own greedy actions, int32 [batch_size, *action_shape]."""
    if has_index_actions(spec):
        return tf.argmax(q_values, axis=1, output_type=tf.int32, name="action")
    indices = tf.argmax(q_values, axis=1, output_type=tf.int32)
    return tf.gather(spec.action_values, indices, name="action")


def _make_signature(inputs: dict[str, tf.Tensor], outputs: dict[str, tf.Tensor]) -> Any:
    """Like `predict_signature_def`, which logs a deprecation warning from its own helper."""

    def describe_tensors(tensors: dict[str, tf.Tensor]) -> dict[str, Any]:
        return {
            name: tf.compat.v1.TensorInfo(
                name=tensor.name,
                dtype=tensor.dtype.as_datatype_enum,
                tensor_shape=tensor.shape.as_proto(),
            )
            for name, tensor in tensors.items()
        }

    return tf.compat.v1.saved_model.build_signature_def(
        describe_tensors(inputs), describe_tensors(outputs), tf.saved_model.PREDICT_METHOD_NAME
    )


def _write_warmup_requests(spec: EnvironmentSpec, path: Path) -> None:
    """Writes the requests that TF Serving runs before it makes a version available."""
    batches = [
        spec.unpack_observations(sample_observations(spec, batch_size))
        for batch_size in _WARMUP_BATCH_SIZES
    ]
    requests: list[tuple[str, Arrays]] = [("serving_default", inputs) for inputs in batches]
    requests.append(("from_bytes", encode_inputs(batches[0])))
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature_name, inputs in requests:
            log = PredictionLog()
            log.predict_log.request.model_spec.signature_name = signature_name
            for name, value in inputs.items():
                log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
            writer.write(log.SerializeToString(deterministic=True))
