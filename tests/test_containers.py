"""Runs the commands in the Dockerfile and the Compose file, without a container engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest

from dqn_tf.cli import main

ROOT = Path(__file__).parent.parent
# Like upstream's script, this waits for a server, and neither handles a signal.
MOCK_ENTRYPOINT = """#!/bin/bash
sleep 60 &
printf '%s|' "$@"; echo
wait
"""
RUN_AS_PID_1 = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]


@pytest.fixture
def serving_entrypoint(tmp_path, monkeypatch):
    """The `serving` target's entrypoint. It runs tf_serving_entrypoint.sh from `tmp_path`."""
    if not shutil.which("unshare") or subprocess.run([*RUN_AS_PID_1, "true"]).returncode:
        pytest.skip("needs PID namespaces")
    (tmp_path / "tf_serving_entrypoint.sh").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    stage = dockerfile.partition(" AS serving\n")[2].partition("\nFROM ")[0]
    return [*RUN_AS_PID_1, *json.loads(re.search(r"(?m)^ENTRYPOINT (.*)", stage)[1])]


@pytest.fixture(scope="module")
def compose_service():
    if not shutil.which("docker-compose"):
        pytest.skip("needs docker-compose")
    command = ["docker-compose", "config", "--format", "json"]
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"MODEL": "breakout"})
    return json.loads(output)["services"]["model"]


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGINT"])
def test_serving_target_keeps_its_flags_and_stops_on_signal(serving_entrypoint, signal_name):
    Path("tf_serving_entrypoint.sh").write_text(MOCK_ENTRYPOINT)
    signal_number = signal.Signals[signal_name]
    with subprocess.Popen(
        [*serving_entrypoint, "--model_name=a b"],
        stdout=subprocess.PIPE,
        text=True,
        # A shell cannot trap SIGINT if it inherits it as ignored, as in a background job.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline().split("|")[:-1] == [
                "--enable_batching=true",
                "--batching_parameters_file=/etc/batching.config",
                "--monitoring_config_file=/etc/monitoring.config",
                "--model_name=a b",
            ]
            descendants = psutil.Process(process.pid).children(recursive=True)
            descendants[0].send_signal(signal_number)
            assert process.wait(timeout=30) == 128 + signal_number
            assert not any(descendant.is_running() for descendant in descendants)
        finally:
            process.kill()


def test_serving_target_returns_exit_status_of_server(serving_entrypoint):
    Path("tf_serving_entrypoint.sh").write_text("#!/bin/bash\nexit 3\n")
    assert subprocess.run(serving_entrypoint, timeout=30).returncode == 3


def test_compose_publishes_the_servers_ports_on_loopback(compose_service):
    name, *arguments = compose_service["command"]
    options = main.commands[name].make_context(name, arguments).params
    published = {(port["host_ip"], port["target"]) for port in compose_service["ports"]}
    assert published == {("127.0.0.1", options[key]) for key in ("port", "grpc_port")}
    (volume,) = compose_service["volumes"]
    assert Path(volume["source"], "breakout").is_dir()
    assert options["model_base"] == f"{volume['target']}/breakout"
    health_url = f"http://127.0.0.1:{options['port']}/v1/models/breakout"
    assert compose_service["healthcheck"]["test"][-1] == health_url


@pytest.mark.parametrize(
    ("status", "states", "expected_exit_status"),
    [(200, ["LOADING", "AVAILABLE"], 0), (200, ["LOADING", "END"], 1), (404, [], 1)],
)
def test_health_check_requires_an_available_version(
    compose_service, status, states, expected_exit_status
):
    class StatusHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            versions = [{"state": state} for state in states]
            self.wfile.write(json.dumps({"model_version_status": versions}).encode())

    _, _, *arguments, _ = compose_service["healthcheck"]["test"]
    with HTTPServer(("127.0.0.1", 0), StatusHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        result = subprocess.run([sys.executable, *arguments, url], timeout=30)
    assert result.returncode == expected_exit_status
