"""The client, against mock servers on the loopback address."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import grpc
import pytest

import dqn_tf
from deployment_helpers import make_predict_function
from dqn_tf.policies.backends import remote
from dqn_tf.policies.backends.savedmodel import LoadedModel
from dqn_tf.runtime.backend import tf
from serving_helpers import CARTPOLE_MODEL


class ThreadingWsgiServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class SilentHandler(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serve_wsgi_app(app):
    """Yields the URL of the model "m" on a loopback server."""
    with make_server("127.0.0.1", 0, app, ThreadingWsgiServer, SilentHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1/models/m"
        finally:
            server.shutdown()


def read_body(environ):
    return environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))


class FixedResponseApp:
    def __init__(self, status, body, delay_seconds=0):
        self.status, self.body, self.delay_seconds = status, body, delay_seconds
        self.request_count = 0

    def __call__(self, environ, start_response):
        read_body(environ)
        self.request_count += 1
        time.sleep(self.delay_seconds)
        start_response(self.status, [])
        return [self.body]


@pytest.fixture
def refusing_address():
    """The address of a socket that is bound, and so reserved, but is not listening."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.mark.slow
def test_rest_client_retries_and_batches_episodes():
    predict, busy_app = make_predict_function(CARTPOLE_MODEL), FixedResponseApp("503 Busy", b"")
    request_count = 0

    def dispatch_request(environ, start_response):
        nonlocal request_count
        request_count += 1
        if request_count in (2, 3):
            return busy_app(environ, start_response)
        start_response("200 OK", [])
        return [json.dumps(predict(read_body(environ)).json).encode()]

    with serve_wsgi_app(dispatch_request) as url:
        result = dqn_tf.evaluate(url, episodes=10)
    assert result == dqn_tf.evaluate(CARTPOLE_MODEL, episodes=10)
    assert request_count == 1 + busy_app.request_count + max(result.scores)


@pytest.mark.parametrize(
    ("status", "body", "delay_seconds", "attempt_count", "message"),
    [
        pytest.param("503 Busy", b"<html>", 0, 3, "HTTP 503", id="busy"),
        pytest.param("400 Bad", b"request " * 100_000, 0, 1, "HTTP 400", id="long error"),
        pytest.param("200 OK", b"<html>", 0, 1, "corrupt", id="not JSON"),
        pytest.param("200 OK", b"[]", 0, 1, "corrupt", id="not an object"),
        pytest.param("200 OK", b'{"outputs": {}}', 0, 1, "corrupt", id="missing output"),
        pytest.param("200 OK", b'{"outputs": [1.5]}', 0, 1, "corrupt", id="foreign model"),
        pytest.param("200 OK", b"", 2, 3, "timed out", id="timeout", marks=pytest.mark.slow),
    ],
)
def test_server_failure_gives_short_error(
    run_cli, monkeypatch, status, body, delay_seconds, attempt_count, message
):
    monkeypatch.setattr(remote, "TIMEOUT_SECONDS", 0.5 if delay_seconds else 10)
    app = FixedResponseApp(status, body, delay_seconds)
    with serve_wsgi_app(app) as url:
        result = run_cli("evaluate", url)
    assert (result.exit_code, app.request_count) == (2, attempt_count)
    assert message in result.stderr
    assert len(result.stderr) < 500


def test_invalid_url_is_rejected_before_any_request(run_cli):
    app = FixedResponseApp("200 OK", b"")
    with serve_wsgi_app(app) as url:
        result = run_cli("evaluate", url.replace("/v1/models", ""))
    assert (result.exit_code, result.stdout, app.request_count) == (2, "", 0)
    assert "not a served model's URL" in result.stderr
    assert result.stderr.count("\n") == 1


def test_refused_connection_is_reported(run_cli, refusing_address):
    result = run_cli("evaluate", f"http://{refusing_address}/v1/models/m")
    assert "Is the server running" in result.stderr
    assert "UNAVAILABLE" in run_cli("info", f"grpc://{refusing_address}/m").stderr


@pytest.mark.slow
def test_grpc_client_works_with_official_stubs(run_cli):
    from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

    model, requested_versions = LoadedModel(CARTPOLE_MODEL / "1"), []

    class Servicer(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            requested_versions.append(request.model_spec.version.value)
            if request.model_spec.name != "m":
                context.abort(grpc.StatusCode.NOT_FOUND, "Servable not found")
            if len(requested_versions) == 3:
                context.abort(grpc.StatusCode.UNAVAILABLE, "Busy")
            inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
            outputs = model.run_signature(request.model_spec.signature_name, inputs)
            return predict_pb2.PredictResponse(
                outputs={key: tf.make_tensor_proto(outputs[key]) for key in request.output_filter}
            )

    server = grpc.server(ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Servicer(), server)
    address = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        assert dqn_tf.evaluate(f"{address}/m/versions/7") == dqn_tf.evaluate(CARTPOLE_MODEL)
        assert set(requested_versions) == {7}
        assert "NOT_FOUND" in run_cli("info", f"{address}/other").stderr
    finally:
        server.stop(0).wait()
