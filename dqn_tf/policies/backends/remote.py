"""A client for a model behind TF Serving's REST or gRPC API."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any, Protocol
from urllib.parse import unquote

import msgspec
import numpy as np
import pybase64
import urllib3
from numpy.typing import NDArray

from ...errors import InputError, wrap_read_errors
from ...storage.schema import parse_record
from ..metadata import PolicyMetadata
from ..policy import Policy
from .signatures import encode_inputs

TIMEOUT_SECONDS = 10.0  # per attempt
_MAX_ATTEMPTS = 3
# gRPC's default of 4 MB is less than one batch of Q-values for over 4,096 actions.
_MAX_RESPONSE_BYTES = 16_000_000
_MODEL_URL = re.compile(
    r"(?i:https?)://[^/\s]+(/[^/]+)*?/v1/models/[^/]+?(/versions/\d+|/labels/[^/]+)?"
    r"|(?i:grpc)://(?P<target>[^/\s]+:\d+)/(?P<name>[^/]+)"
    r"(/versions/(?P<version>\d{1,18})|/labels/(?P<label>[^/]+))?"
)

type _ByteInputs = Mapping[str, Iterable[Any]]  # a batch of `bytes` for each input name


class _Client(Protocol):
    def predict(self, signature_name: str, inputs: _ByteInputs, output_name: str) -> Any:
        """Sends `inputs` to a signature, and returns one output."""


def _make_request_error(url: str, cause: object) -> InputError:
    # A server's error message may contain the whole request.
    return InputError(f"The request to {url} failed: {textwrap.shorten(str(cause), 300)}")


class _RestClient:
    def __init__(self, url: str) -> None:
        self._url = url
        retries = urllib3.Retry(
            _MAX_ATTEMPTS - 1,
            allowed_methods=None,  # A prediction is idempotent, although it is a POST.
            status_forcelist=(429, 503, 504),
            backoff_factor=0.25,
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        self._pool = urllib3.PoolManager(
            headers={"Content-Type": "application/json"}, timeout=TIMEOUT_SECONDS, retries=retries
        )

    def predict(self, signature_name: str, inputs: _ByteInputs, output_name: str) -> Any:
        columns = {
            name: [{"b64": pybase64.b64encode_as_string(value)} for value in values]
            for name, values in inputs.items()
        }
        body = msgspec.json.encode({"signature_name": signature_name, "inputs": columns})
        try:
            response = self._pool.request("POST", f"{self._url}:predict", body=body, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            cause = f"{getattr(error, 'reason', error)}. Is the server running, and not overloaded?"
            raise _make_request_error(self._url, cause) from error
        if response.status != 200:
            text = response.data[:2000].decode(errors="replace")
            raise _make_request_error(self._url, f"HTTP {response.status} {text}")
        with wrap_read_errors(f"The response from {self._url}"):
            outputs = parse_record(response.data).get("outputs")
            if isinstance(outputs, dict):  # A signature's only output has no name.
                outputs = outputs.get(output_name)
            if not isinstance(outputs, list):
                raise ValueError(f"it has no output {output_name}")
        return outputs


class _GrpcClient:
    def __init__(self, url: str, target: str, model_spec: dict[str, Any]) -> None:
        import grpc

        from ...runtime.backend import tf

        # This imports TensorFlow, which runtime.backend has to configure first.
        from tensorflow_serving.apis import prediction_service_pb2_grpc  # isort: skip

        retry_policy = {
            "maxAttempts": _MAX_ATTEMPTS,
            "initialBackoff": "0.25s",
            "maxBackoff": "1s",
            "backoffMultiplier": 2,
            "retryableStatusCodes": ["UNAVAILABLE", "RESOURCE_EXHAUSTED"],
        }
        config = json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": retry_policy}]})
        options = {
            "grpc.service_config": config,
            "grpc.max_receive_message_length": _MAX_RESPONSE_BYTES,
        }
        channel = grpc.insecure_channel(target, list(options.items()))
        self._stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        self._url, self._model_spec, self._tf = url, model_spec, tf

    def predict(self, signature_name: str, inputs: _ByteInputs, output_name: str) -> Any:
        import grpc
        from tensorflow_serving.apis import predict_pb2

        request = predict_pb2.PredictRequest(
            model_spec=self._model_spec | {"signature_name": signature_name},
            output_filter=[output_name],  # A return distribution is about 100 times as large.
        )
        for name, values in inputs.items():  # in place, because a constructor copies each tensor
            tensor = request.inputs[name]
            tensor.dtype = self._tf.string.as_datatype_enum
            tensor.string_val.extend(values)
            tensor.tensor_shape.dim.add(size=len(tensor.string_val))
        try:
            response = self._stub.Predict(request, timeout=TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            cause = f"{error.code().name} {error.details()}"
            raise _make_request_error(self._url, cause) from error
        # `make_ndarray` raises TypeError for an invalid dtype.
        with wrap_read_errors(f"The response from {self._url}", TypeError):
            if output_name not in response.outputs:
                raise ValueError(f"it has no output {output_name}")
            return self._tf.make_ndarray(response.outputs[output_name]).tolist()


def _make_client(url: str) -> _Client:
    if not (match := _MODEL_URL.fullmatch(url)):
        raise InputError(
            f"{url} is not a served model's URL. Expected http://HOST:PORT/v1/models/NAME"
            " or grpc://HOST:PORT/NAME, and optionally /versions/N or /labels/LABEL after it."
        )
    if not match["target"]:
        return _RestClient(url)
    model_spec: dict[str, Any] = {"name": unquote(match["name"])}
    if match["version"]:
        model_spec["version"] = {"value": int(match["version"])}
    if match["label"]:
        model_spec["version_label"] = unquote(match["label"])
    return _GrpcClient(url, match["target"], model_spec)


def load_remote_policy(url: str) -> Policy:
    """Requests the model's metadata, and returns a policy that sends its observations to `url`."""
    url = url.removesuffix("/").removesuffix(":predict")
    client, source = _make_client(url), f"The response from {url}"
    with wrap_read_errors(source):
        match client.predict("describe", {"request": [b""]}, "description"):
            case [str() | bytes() as metadata_json]:
                metadata = PolicyMetadata.from_json(metadata_json, source)
            case _:
                raise ValueError("expected one string from the signature describe")

    def request_q_values(observations: NDArray[Any]) -> NDArray[np.float32]:
        inputs = encode_inputs(metadata.spec.unpack_observations(observations))
        values = client.predict("from_bytes", inputs, "q_values")
        # NumPy raises these for a JSON object, and for an integer beyond the range of a float.
        with wrap_read_errors(source, TypeError, OverflowError):
            return np.array(values, np.float32).reshape(
                len(observations), metadata.spec.action_count
            )

    return Policy("served", metadata, lambda: request_q_values)
