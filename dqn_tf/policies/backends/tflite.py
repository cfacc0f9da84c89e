"""A self-describing .tflite file, which LiteRT runs without TensorFlow.

The file is a flatbuffer followed by a zip archive, which runtimes ignore. The archive holds the
policy's metadata, its action labels and the flatbuffer's checksum.
"""

import hashlib
import io
import threading
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...envs.spec import EnvironmentSpec
from ...errors import InputError, wrap_read_errors
from ...filesystem import MAX_MODEL_BYTES, read_bytes_limited
from ...runtime.verbosity import suppress_native_stderr
from ...storage.archive import open_archive
from ..metadata import PolicyMetadata
from ..policy import Policy
from .signatures import check_tensor_shapes

DESCRIPTION_MEMBER = "description.json"
_CHECKSUM_MEMBER = "model.sha256"
LABELS_MEMBER = "actions.txt"
# zipfile raises KeyError for a missing member, and RuntimeError for unsupported header flags.
_ZIP_ERRORS = (zipfile.BadZipFile, EOFError, KeyError, RuntimeError)


def append_metadata(flatbuffer: bytes, metadata: PolicyMetadata) -> bytes:
    """Returns the content of the .tflite file."""
    file = io.BytesIO(flatbuffer)
    with zipfile.ZipFile(file, "a") as archive:
        # ZipInfo's default date is fixed, so the output is reproducible.
        archive.writestr(zipfile.ZipInfo(DESCRIPTION_MEMBER), metadata.to_json())
        archive.writestr(zipfile.ZipInfo(_CHECKSUM_MEMBER), hashlib.sha256(flatbuffer).hexdigest())
        labels = "".join(f"{meaning}\n" for meaning in metadata.spec.action_meanings)
        archive.writestr(zipfile.ZipInfo(LABELS_MEMBER), labels)
    return file.getvalue()


def quantize_tensor(values: NDArray[Any], details: dict[str, Any]) -> NDArray[Any]:
    """Returns an input's stored values. Only an integer-only model has int16 inputs."""
    if details["dtype"] != np.int16:
        return values
    scale, _ = details["quantization"]
    return (values / scale).round().clip(-32768, 32767).astype(np.int16)


def dequantize_tensor(levels: NDArray[Any], details: dict[str, Any]) -> NDArray[Any]:
    """Returns a tensor's real values."""
    scale, zero_point = details["quantization"]
    return scale * (levels.astype(np.float32) - zero_point) if scale else levels


class _InterpreterQFunction:
    """Runs one observation at a time on one thread, in tensors that are allocated once."""

    def __init__(self, flatbuffer: bytes, spec: EnvironmentSpec, source: object) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._lock = threading.Lock()
        with wrap_read_errors(source, KeyError, RuntimeError):
            self._interpreter = Interpreter(model_content=flatbuffer, num_threads=1)
            # This prints "Created TensorFlow Lite XNNPACK delegate" from a logger that ignores
            # both LiteRT's `min_logger_severity` and TF_CPP_MIN_LOG_LEVEL.
            with suppress_native_stderr():
                self._interpreter.allocate_tensors()
            # Tensors are found by name, because conversion may reorder them.
            signature = self._interpreter.get_signature_runner("serving_default")
            inputs = signature.get_input_details()
            q_values = signature.get_output_details()["q_values"]
            check_tensor_shapes(
                spec,
                {name: tuple(tensor["shape"][1:].tolist()) for name, tensor in inputs.items()},
                tuple(q_values["shape"][1:].tolist()),
            )
        self._spec, self._inputs, self._output = spec, inputs, q_values

    def __call__(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        inputs, rows = self._spec.unpack_observations(observations), []
        with self._lock:
            for row in range(len(observations)):
                for name, details in self._inputs.items():
                    values = quantize_tensor(inputs[name][row : row + 1], details)
                    self._interpreter.set_tensor(details["index"], values)
                self._interpreter.invoke()
                rows.append(self._interpreter.get_tensor(self._output["index"]))
        return dequantize_tensor(np.concatenate(rows), self._output)


def make_tflite_policy(flatbuffer: bytes, metadata: PolicyMetadata, source: object) -> Policy:
    """Returns a policy that runs `flatbuffer`. Its error messages name `source`."""
    return Policy(
        "tflite", metadata, lambda: _InterpreterQFunction(flatbuffer, metadata.spec, source)
    )


def load_tflite_policy(path: Path) -> Policy:
    """Returns the policy in a .tflite file, after verifying its checksum."""
    data = read_bytes_limited(path, MAX_MODEL_BYTES)
    if data[4:8] != b"TFL3":
        raise InputError(
            f"{path} is not a .tflite model. For a run or a SavedModel, pass its directory."
        )
    with wrap_read_errors(path, *_ZIP_ERRORS):
        if not zipfile.is_zipfile(io.BytesIO(data)):
            raise InputError(
                f"{path} has no metadata: it is truncated, or was not written by `dqn_tf.convert`."
            )
        with open_archive(io.BytesIO(data)) as archive:
            metadata_json = archive.read(DESCRIPTION_MEMBER)
            expected_checksum = archive.read(_CHECKSUM_MEMBER).decode()
            flatbuffer = data[: archive.infolist()[0].header_offset]
        if hashlib.sha256(flatbuffer).hexdigest() != expected_checksum:
            raise ValueError("the model does not match its SHA-256 checksum")
    return make_tflite_policy(flatbuffer, PolicyMetadata.from_json(metadata_json, path), path)
