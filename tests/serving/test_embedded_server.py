"""The embedded server's behaviour beyond TF Serving's contract."""

import gzip
import json
import logging
import re
import socket
import tracemalloc

import grpc
import numpy as np
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import dqn_tf
from deployment_helpers import make_predict_function
from dqn_tf.serving import limits, rest_server
from dqn_tf.serving.servable import Servable
from serving_helpers import (
    CARTPOLE_MODEL,
    make_predict_request,
    make_shape,
    post_prediction,
    send_request,
    serve_in_thread,
    wait_until,
)

from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub  # isort: skip

pytestmark = pytest.mark.slow

VALID_BODY = {"instances": [[0, 0, 0, 0]]}


@pytest.fixture(scope="module")
def server():
    with serve_in_thread(CARTPOLE_MODEL, log_requests=True) as addresses:
        yield addresses


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.grpc) as channel:
        yield channel


@pytest.fixture(scope="module")
def predict_pong(pong_model):
    return make_predict_function(pong_model)


def call_predict(server, channel, observation):
    request = make_predict_request(server.name, {"observation": observation})
    return PredictionServiceStub(channel).Predict(request)


def read_metric(server, name):
    text = send_request("GET", f"http://{server.rest}{rest_server.METRICS_PATH}").data.decode()
    return float(re.search(rf"(?m)^{name} (\S+)", text)[1])


def start_upload(server, byte_count):
    """Returns a connection that has sent all of a request except its last byte."""
    host, port = server.rest.split(":")
    connection = socket.create_connection((host, int(port)), timeout=60)
    head = f"POST /v1/models/{server.name}:predict HTTP/1.1\r\nHost: {host}\r\n"
    connection.sendall(f"{head}Content-Length: {byte_count + 1}\r\n\r\n{' ' * byte_count}".encode())
    return connection


def test_all_policy_backends_agree(server):
    observations = np.random.default_rng(0).normal(size=(600, 4))
    expected = dqn_tf.load_policy(CARTPOLE_MODEL.with_name("cartpole")).q_values(observations)
    tflite_path = CARTPOLE_MODEL.with_name("cartpole.tflite")
    for source in (CARTPOLE_MODEL, tflite_path, server.rest_url, server.grpc_url):
        q_values = dqn_tf.load_policy(source).q_values(observations)
        np.testing.assert_allclose(q_values, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        (np.zeros((1, 4, 84, 84), int), "received [1, 4, 84, 84]"),
        (np.full((1, 84, 84, 4), 256), "from 0 to 255, received 256"),
    ],
)
def test_input_that_tf_serving_would_misread_returns_400(predict_pong, observations, message):
    response = predict_pong({"instances": observations.tolist()})
    assert response.status_code == 400
    assert message in response.json["error"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"float_val": [1]}, "must have 4 values"),
        ({"float_val": [0, 0, np.nan, 0]}, "Element 2 of observation in row 0 must be finite"),
        ({"float_val": [0], "tensor_shape": make_shape(2**40, 4)}, "1 to 4,096"),
        ({"tensor_shape": make_shape(-1, 4)}, "1 to 4,096"),
        ({"tensor_shape": make_shape()}, "received []"),
    ],
)
def test_tensor_that_tf_serving_would_misread_is_invalid(server, channel, fields, message):
    with pytest.raises(grpc.RpcError) as error:
        call_predict(
            server, channel, {"dtype": "DT_FLOAT", "tensor_shape": make_shape(1, 4)} | fields
        )
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert message in error.value.details()


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"instances": [["x" * 100_000, 0, 0, 0]] + [[0] * 4] * 999}, 400),
        ({"instances": [0] * 100_000}, 400),
        ({"instances": [[]] * 100_000}, 400),
        ({"instances": [{}] * 100_000}, 400),
        ({"instances": [[[[0] * 4] * 84] * 84] + [[]] * 4000}, 400),
        ({"instances": ["ab"] * 100_000, "signature_name": "from_bytes"}, 400),
        ({"instances": [[[[0] * 4] * 84] * 84] * 8}, 200),
    ],
    ids=["long string", "numbers", "lists", "objects", "ragged", "strings", "valid"],
)
def test_memory_is_proportional_to_body(predict_pong, body, status):
    data = json.dumps(body, separators=(",", ":")).encode()
    tracemalloc.start()
    try:
        assert predict_pong(data).status_code == status
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 12 * len(data) + 200_000


def test_oversized_or_corrupt_body_is_rejected(server, channel):
    oversized_body, headers = bytes(limits.MAX_BODY_BYTES + 1), {"Content-Encoding": "gzip"}
    compressed_body = gzip.compress(oversized_body, 1)
    for arguments, status, message in [
        ([oversized_body], 413, "exceeds the limit"),
        ([compressed_body, headers], 413, "exceeds the limit"),
        ([compressed_body[:100], headers], 400, "truncated"),
        ([b"{}", headers], 400, "not valid gzip"),
    ]:
        response = post_prediction(server.rest_url, *arguments)
        assert response.status == status
        assert message in response.json()["error"]
    with pytest.raises(grpc.RpcError) as error:
        call_predict(server, channel, {"tensor_content": oversized_body})
    assert error.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_overload_is_unavailable_until_memory_is_released(server, channel, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IN_FLIGHT_BYTES", 1000)
    with start_upload(server, 999):
        wait_until(lambda: read_metric(server, "dqn_tf_in_flight_bytes") == 999)
        assert post_prediction(server.rest_url, VALID_BODY).status == 503
        with pytest.raises(grpc.RpcError) as error:
            call_predict(server, channel, np.zeros((1, 4), np.float32))
        assert error.value.code() == grpc.StatusCode.UNAVAILABLE
    wait_until(lambda: read_metric(server, "dqn_tf_in_flight_bytes") == 0)
    assert post_prediction(server.rest_url, VALID_BODY).status == 200


def test_stalled_upload_times_out(server, monkeypatch):
    monkeypatch.setattr(rest_server, "BODY_TIMEOUT_SECONDS", 0.05)
    with start_upload(server, 10) as connection:
        assert connection.recv(1000).startswith(b"HTTP/1.1 504")
    assert read_metric(server, "dqn_tf_in_flight_bytes") == 0


def test_unexpected_error_returns_500_without_details(server, monkeypatch, caplog):
    monkeypatch.setattr(Servable, "predict", lambda *_: 1 / 0)
    response = post_prediction(server.rest_url, VALID_BODY)
    assert response.status == 500
    assert "zero" not in response.json()["error"]
    assert "ZeroDivisionError" in caplog.text


def test_requests_are_logged_and_batches_counted(server, channel, caplog):
    caplog.set_level(logging.INFO, "dqn_tf")
    previous_row_count = read_metric(server, "dqn_tf_batch_size_sum")
    caplog.clear()
    post_prediction(server.rest_url, VALID_BODY)
    call_predict(server, channel, np.zeros((3, 4), np.float32))
    send_request("GET", f"{server.rest_url}%0Ax")
    assert [message.split()[1:-1] for message in caplog.messages] == [
        line.split()
        for line in (
            f"REST POST /v1/models/{server.name}:predict status=OK version=1 rows=1",
            "GRPC Predict status=OK version=1 rows=3",
            f"REST GET /v1/models/{server.name}%0Ax status=NOT_FOUND version=- rows=0",
        )
    ]
    assert read_metric(server, "dqn_tf_batch_size_sum") == previous_row_count + 4
    assert read_metric(server, "dqn_tf_model_version") == 1


def test_reflection_describes_services(channel):
    """grpcurl needs this, because it has no .proto files."""
    database = ProtoReflectionDescriptorDatabase(channel)
    names = set(database.get_services())
    assert {"tensorflow.serving.PredictionService", "tensorflow.serving.ModelService"} < names
    for name in names:
        (service,) = database.FindFileContainingSymbol(name).service
        assert name.endswith(service.name)
