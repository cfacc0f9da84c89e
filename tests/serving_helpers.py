"""Runs the embedded server on loopback ports, and sends it requests."""

import json
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import urllib3

from dqn_tf.runtime.backend import tf
from dqn_tf.serving import embedded
from dqn_tf.serving.listeners import create_listener, format_address
from dqn_tf.serving.model_manager import ModelManager
from dqn_tf.serving.service import ModelService

from tensorflow_serving.apis import predict_pb2  # isort: skip

CARTPOLE_MODEL = Path(__file__).parent / "stored/1/cartpole-model"
TIMEOUT_SECONDS = 60


class ServerAddresses(NamedTuple):
    """HOST:PORT of each API, and the model's name."""

    rest: str
    grpc: str
    name: str

    @property
    def rest_url(self):
        return f"http://{self.rest}/v1/models/{self.name}"

    @property
    def grpc_url(self):
        return f"grpc://{self.grpc}/{self.name}"


@contextmanager
def serve_in_thread(model_base, labels=None, log_requests=False):
    """Yields the addresses of a running server. gRPC allows one event loop at a time."""
    service = ModelService(ModelManager(model_base, labels=labels or {}), 2, log_requests)
    listeners = [create_listener("127.0.0.1", 0, "port") for _ in range(2)]
    addresses = ServerAddresses(*map(format_address, listeners), model_base.name)
    server = embedded.EmbeddedServer(service, listeners[1])
    server.config.timeout_lame_duck = 0
    thread = threading.Thread(target=server.run, args=(listeners[:1],))
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield addresses
    finally:
        server.should_exit = True
        thread.join()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def send_request(method, url, body=None, headers=None):
    """Sends bytes as they are, and any other `body` as JSON."""
    data = body if isinstance(body, bytes | None) else json.dumps(body)
    return urllib3.request(
        method, url, body=data, headers=headers, timeout=TIMEOUT_SECONDS, retries=False
    )


def post_prediction(url, body, headers=None):
    return send_request("POST", f"{url}:predict", body, headers)


def make_predict_request(name, inputs, output_filter=(), **model_spec):
    """Each value of `inputs` is an array, or the fields of a `TensorProto`."""
    tensors = {
        key: value if isinstance(value, dict) else tf.make_tensor_proto(value)
        for key, value in inputs.items()
    }
    return predict_pb2.PredictRequest(
        model_spec={"name": name, **model_spec}, inputs=tensors, output_filter=output_filter
    )


def make_shape(*sizes):
    return {"dim": [{"size": size} for size in sizes]}
