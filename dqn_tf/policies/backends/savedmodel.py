"""The layout of an exported SavedModel, and inference in a session, as TF Serving runs it."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ...errors import InputError, wrap_read_errors
from ...filesystem import MAX_MODEL_BYTES, MAX_TEXT_BYTES, read_bytes_limited
from ...networks.allowed_ops import ALLOWED_OPS
from ...types import Arrays, QFunction
from ..metadata import PolicyMetadata
from ..policy import Policy
from .checksums import verify_checksums
from .signatures import check_tensor_shapes, encode_inputs

GRAPH_FILE = "saved_model.pb"
METADATA_FILE = "assets.extra/description.json"
# Layers may not use `Assert`, which TFLite drops. Only the checks of inputs and outputs do.
GRAPH_OPS = ALLOWED_OPS | {"Assert"}


def list_versions(model_base: Path) -> dict[int, Path]:
    """Returns the version directories, oldest first. TF Serving also ignores non-numeric names."""
    paths = (path for path in model_base.glob("*") if path.name.isascii() and path.name.isdigit())
    return dict(sorted((int(path.name), path) for path in paths))


def find_version(path: Path) -> Path:
    """Returns `path` if it is a version directory, or else the newest version in it."""
    if (path / GRAPH_FILE).exists():
        return path
    if versions := list_versions(path):
        return versions[max(versions)]
    raise InputError(
        f"{path} is neither a run (it has no run.json) nor a model (it has no {GRAPH_FILE} and no"
        " numbered version directory). `dqn_tf.train` and `dqn_tf.export` create them."
    )


def read_metadata(version_directory: Path) -> PolicyMetadata:
    path = version_directory / METADATA_FILE
    if not path.exists():
        raise InputError(
            f"{version_directory} was not written by `dqn_tf.export`: it has no {METADATA_FILE}."
        )
    return PolicyMetadata.from_json(read_bytes_limited(path, MAX_TEXT_BYTES), path)


class LoadedModel:
    """One model version in its own session. Its methods are thread-safe."""

    def __init__(self, version_directory: Path) -> None:
        self.metadata = read_metadata(version_directory)
        graph_path = version_directory / GRAPH_FILE
        data = read_bytes_limited(graph_path, MAX_MODEL_BYTES)
        verify_checksums(version_directory, {GRAPH_FILE: data})

        from google.protobuf.message import DecodeError

        from ...runtime.backend import tf

        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel  # isort: skip

        with wrap_read_errors(graph_path, DecodeError, tf.errors.OpError):
            meta_graphs = SavedModel.FromString(data).meta_graphs
            tags = [list(meta_graph.meta_info_def.tags) for meta_graph in meta_graphs]
            if tags != [["serve"]]:
                raise ValueError(f"expected one graph with the tag serve, found the tags {tags}")
            (meta_graph,) = meta_graphs
            _check_ops(version_directory, meta_graph.graph_def)
            self.signatures = dict(meta_graph.signature_def)
            self._check_signatures()
            # The weights are constants, so the graph is the whole model.
            with tf.Graph().as_default() as graph:
                tf.import_graph_def(meta_graph.graph_def, name="")
        self._session = tf.compat.v1.Session(graph=graph)
        self._invalid_argument_error = tf.errors.InvalidArgumentError
        self._input_names = sorted(self.signatures["serving_default"].inputs)
        self._output_names = sorted(self.signatures["serving_default"].outputs)
        self._callables: dict[bool, Callable[..., list[NDArray[Any]]]] = {}

    def run_signature(
        self, signature_name: str, inputs: Mapping[str, NDArray[Any]]
    ) -> dict[str, NDArray[Any]]:
        """Returns every output of the signature, by name."""
        signature = self.signatures[signature_name]
        return self._session.run(
            {name: tensor.name for name, tensor in signature.outputs.items()},
            {signature.inputs[name].name: value for name, value in inputs.items()},
        )

    def predict(self, inputs: Mapping[str, NDArray[Any]]) -> Arrays:
        """Runs `serving_default` on inputs of exactly its dtypes and shapes, with less overhead.

        Raises:
            InputError: A value check in the graph failed.
        """
        arrays = [inputs[name] for name in self._input_names]
        # A oneDNN kernel caches its weights in the layout for its first batch size, and a single
        # row needs another layout. A shared kernel would convert all weights on each call.
        is_single_row = len(arrays[0]) == 1
        if is_single_row not in self._callables:
            self._callables[is_single_row] = self._make_callable()
        try:
            outputs = self._callables[is_single_row](*arrays)
        except self._invalid_argument_error as error:
            if match := re.search(r"assertion failed: \[(.*)\]", error.message):
                raise InputError(f"The model rejected its input: {match[1]}.") from error
            raise
        return dict(zip(self._output_names, outputs, strict=True))

    def compute_q_values(self, observations: NDArray[Any]) -> NDArray[Any]:
        """Maps packed observations to Q-values, [batch_size, action_count]."""
        return self.predict(self.metadata.spec.unpack_observations(observations))["q_values"]

    def run_prediction_signatures(self, observations: NDArray[Any]) -> list[Arrays]:
        """Returns the outputs of `serving_default` and `from_bytes` for packed observations."""
        inputs = self.metadata.spec.unpack_observations(observations)
        return [
            self.run_signature("serving_default", inputs),
            self.run_signature("from_bytes", encode_inputs(inputs)),
        ]

    def _make_callable(self) -> Callable[..., list[NDArray[Any]]]:
        from tensorflow.core.protobuf.config_pb2 import CallableOptions

        signature = self.signatures["serving_default"]
        options = CallableOptions(
            feed=[signature.inputs[name].name for name in self._input_names],
            fetch=[signature.outputs[name].name for name in self._output_names],
            run_options={"inter_op_thread_pool": -1},  # the calling thread
        )
        # The public `make_callable` calls `run` if there are feeds, and so shares its kernels.
        return self._session._make_callable_from_options(options)

    def _check_signatures(self) -> None:
        if missing_names := {"serving_default", "from_bytes"} - self.signatures.keys():
            raise ValueError(f"it lacks the signatures {sorted(missing_names)}")
        signature = self.signatures["serving_default"]
        check_tensor_shapes(
            self.metadata.spec,
            {name: _get_row_shape(tensor) for name, tensor in signature.inputs.items()},
            _get_row_shape(signature.outputs["q_values"]),
        )


def _get_row_shape(tensor_info: Any) -> tuple[int, ...]:
    return tuple(dim.size for dim in tensor_info.tensor_shape.dim[1:])


def _check_ops(version_directory: Path, graph_def: Any) -> None:
    unsupported = {node.op for node in graph_def.node} - GRAPH_OPS
    unsupported |= {function.signature.name for function in graph_def.library.function}
    if unsupported:
        names = ", ".join(sorted(unsupported)[:5])
        raise InputError(
            f"{version_directory} has operations that dqn-tf does not export or run: {names}."
        )


def load_savedmodel_policy(path: Path) -> Policy:
    """Returns the policy in a version directory, or in a model base's newest version."""
    version_directory = find_version(path)
    metadata = read_metadata(version_directory)
    verify_checksums(version_directory)

    def load_q_function() -> QFunction:
        return LoadedModel(version_directory).compute_q_values

    return Policy("savedmodel", metadata, load_q_function)
