"""`dqn-tf serve` as a process: its ports, its engine, version changes and signals."""

import http.client
import json
import os
import re
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest

from dqn_tf.serving import launch
from dqn_tf.serving.limits import MAX_ROW_COUNT
from serving_helpers import (
    CARTPOLE_MODEL,
    TIMEOUT_SECONDS,
    make_predict_request,
    send_request,
    wait_until,
)

from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub  # isort: skip

BODY = json.dumps({"instances": [[0, 0, 0, 0]]}).encode()
PREDICT_PATH = "/v1/models/model:predict"


@pytest.fixture
def used_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.fixture
def launches(monkeypatch):
    """Simulates an installed TF Serving, and records the arguments of whichever engine starts."""
    calls = []

    def record_exec(_executable, arguments):
        calls.append(dict(argument.split("=") for argument in arguments[1:]))
        sys.exit()

    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(os, "execv", record_exec)
    monkeypatch.setattr(launch, "_run_embedded", lambda *arguments: calls.append(arguments))
    # The loopback address stands in for all interfaces, so that no test listens on those.
    monkeypatch.setattr(launch, "_ALL_INTERFACES", "127.0.0.1")
    return calls


@pytest.mark.parametrize(
    ("flag", "other_flag"), [("--port", "--grpc-port"), ("--grpc-port", "--port")]
)
def test_port_in_use_is_rejected(run_cli, pong_model, used_port, flag, other_flag):
    result = run_cli("serve", pong_model, flag, used_port, other_flag, 0)
    assert result.exit_code == 2
    assert f"Cannot listen on --host 127.0.0.1, {flag} {used_port}" in result.stderr


@pytest.mark.parametrize("labels", [["stable"], ["a/b=1"], ["a=1", "a=2"]])
def test_invalid_label_is_rejected(run_cli, pong_model, labels):
    result = run_cli("serve", pong_model, "--port", 0, *(f"--label={label}" for label in labels))
    assert result.exit_code == 2
    assert "--label" in result.stderr


def test_tf_serving_gets_ports_and_configs(run_cli, pong_model, launches):
    stderr = run_cli("serve", pong_model, "--port", 0).stderr
    (flags,) = launches
    assert "Engine: TF Serving" in stderr
    assert (flags["--model_name"], flags["--model_base_path"]) == ("pong", str(pong_model))
    assert f"http://127.0.0.1:{flags['--rest_api_port']}/" in stderr
    assert f"grpc://127.0.0.1:{flags['--port']}/" in stderr
    assert Path(flags["--monitoring_config_file"]).is_file()
    batching_config = Path(flags["--batching_parameters_file"]).read_text()
    assert f"max_batch_size {{ value: {MAX_ROW_COUNT} }}" in batching_config


def test_tf_serving_does_not_start_if_its_default_grpc_port_is_in_use(
    run_cli, pong_model, launches, used_port, monkeypatch
):
    create_listener = launch.create_listener
    monkeypatch.setattr(  # The REST port above `used_port` may be taken by chance.
        launch,
        "create_listener",
        lambda host, port, name: create_listener(host, 0 if name == "port" else port, name),
    )
    result = run_cli("serve", pong_model, "--port", used_port + 1)
    assert (result.exit_code, launches) == (2, [])
    assert f"--grpc-port {used_port}" in result.stderr


def test_embedded_server_is_used_for_its_options_and_for_one_interface(
    run_cli, pong_model, launches, monkeypatch
):
    result = run_cli("serve", pong_model, "--port", 0, "--label", "stable=1", "--versions", 2)
    assert "Engine: embedded (TF Serving does not take --versions, --label" in result.stderr
    assert launches.pop()[-3:] == (2, {"stable": 1}, False)
    monkeypatch.setattr(launch, "_ALL_INTERFACES", "0.0.0.0")
    result = run_cli("serve", pong_model, "--port", 0)
    assert "Engine: embedded (TF Serving cannot listen only on 127.0.0.1" in result.stderr


def send_rest_requests(address):
    """Returns the statuses received until the server asks to close the connection."""
    connection, statuses = http.client.HTTPConnection(address, timeout=TIMEOUT_SECONDS), set()
    while True:
        connection.request("POST", PREDICT_PATH, BODY)
        with connection.getresponse() as response:
            response.read()
            statuses.add(response.status)
            if response.will_close:
                return statuses


def send_grpc_requests(address, versions):
    """Adds each reply's version to `versions`, and returns the code of the first error."""
    request = make_predict_request("model", {"observation": np.zeros((1, 4), np.float32)})
    with grpc.insecure_channel(address) as channel:
        stub = PredictionServiceStub(channel)
        try:
            while True:
                versions.add(stub.Predict(request, TIMEOUT_SECONDS).model_spec.version.value)
        except grpc.RpcError as error:
            return error.code()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM handlers")
def test_no_request_fails_across_version_change_and_sigterm(start_cli_process):
    shutil.copytree(CARTPOLE_MODEL, "model")
    server, output, versions = start_cli_process("serve", "model", "--port", 0), "", set()
    while "Ready" not in output:
        output += (line := server.stderr.readline())
        assert line, output
    rest_address, grpc_address = re.findall(r"://([^/]+)", output)
    listeners = [x for x in psutil.Process(server.pid).net_connections() if x.status == "LISTEN"]
    assert [x.laddr.ip.removeprefix("::ffff:") for x in listeners] == ["127.0.0.1"] * 2

    slow_upload = http.client.HTTPConnection(rest_address, timeout=TIMEOUT_SECONDS)
    slow_upload.request("POST", PREDICT_PATH, BODY[:-1], {"Content-Length": len(BODY)})
    with ThreadPoolExecutor(6) as executor:
        try:
            rest_clients = [executor.submit(send_rest_requests, rest_address) for _ in range(3)]
            grpc_clients = [
                executor.submit(send_grpc_requests, grpc_address, versions) for _ in range(3)
            ]
            wait_until(lambda: 1 in versions)
            Path(shutil.copytree("model/1", "staged")).rename("model/2")
            wait_until(lambda: 2 in versions)
            assert not any(client.done() for client in rest_clients + grpc_clients)
            response = send_request("GET", f"http://{rest_address}/v1/models/model").json()
            assert [x["state"] for x in response["model_version_status"]] == ["AVAILABLE", "END"]
        finally:
            server.terminate()
        assert [client.result() for client in rest_clients] == [{200}] * 3
        # A client retries this code, on another server or after a restart.
        assert {client.result() for client in grpc_clients} == {grpc.StatusCode.UNAVAILABLE}
    slow_upload.send(BODY[-1:])
    assert slow_upload.getresponse().status == 200
    assert server.wait(TIMEOUT_SECONDS) == 143
    assert server.stderr.read().splitlines() == [
        "Now serving version 2.",
        "Stopping: finishing the requests in flight.",
    ]
