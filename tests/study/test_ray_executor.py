"""Studies on real Ray instances, which use only the loopback interface."""

import json
import os
import re
import shutil
import signal
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest

import dqn_tf
from dqn_tf.study.grid import load_jobs
from dqn_tf.study.ray_executor import select_runs_per_worker
from ray_helpers import (
    MULTI_NODE_VARIABLE,
    TIMEOUT_SECONDS,
    find_active_runs,
    kill_processes,
    wait_until,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Ray clusters need Linux"),
]

TESTS_DIRECTORY = Path(__file__).parents[1]
HOOKS_DIRECTORY = Path(__file__).with_name("hooks")
DOCS_PAGE = TESTS_DIRECTORY.parent / "docs" / "studies.md"
STUDY_COMMAND = [sys.executable, "-m", "dqn_tf.cli", "study", "study.toml"]


def write_study(games=("Taxi",), seeds=(1,), steps=10**7, settings="", path="study.toml"):
    """The default game learns a table, so its workers do not import TensorFlow."""
    Path(path).write_text(
        f"games = {list(games)}\nseeds = {list(seeds)}\nsteps = {steps}\n"
        f"[settings]\nevaluation.every_steps = 0\n{settings}"
    )


def test_failed_run_is_isolated_and_finished_run_is_skipped(processes, run_cli):
    write_study(["cartpole", "toy_envs:Broken-v0"], steps=6000)
    command = [*STUDY_COMMAND, "--allow-import", "toy_envs", "--json"]
    child = processes.start(command, PYTHONPATH=TESTS_DIRECTORY)
    assert child.wait(TIMEOUT_SECONDS) == 1, child.read_stderr()
    finished, failed = json.loads(child.read_stdout())["runs"]
    assert (finished["status"], failed["status"]) == ("finished", "failed")
    assert failed["error"].endswith("the robot fell over")

    write_study(["cartpole"], steps=6000)
    metrics_path = Path(finished["run"], "metrics.jsonl")
    modified_time = metrics_path.stat().st_mtime_ns
    assert "1 finished" in run_cli("study", "study.toml").stdout
    assert metrics_path.stat().st_mtime_ns == modified_time


def test_runs_start_in_seed_order(processes):
    # The last variant requests another amount of memory, so Ray queues it separately.
    variants = "[variants.a]\n[variants.b]\n[variants.c]\n[variants.d]\nreplay.capacity = 2000"
    write_study(seeds=[1, 2], steps=4000, settings=variants)
    child = processes.start(STUDY_COMMAND, RAY_OVERRIDE_RESOURCES='{"CPU": 1}')
    assert child.wait(TIMEOUT_SECONDS) == 0, child.read_stderr()
    assert re.findall(r"seed(\d): finished", child.read_stderr()) == list("11112222")


@pytest.mark.parametrize(
    ("steps", "settings", "expected"),
    [
        (1000, "", 6),
        (10**7, "", 1),
        (1000, "[variants.a]\n[variants.b]\ncompute.cores = 2", 1),
    ],
)
def test_only_short_runs_with_equal_cores_share_a_worker(steps, settings, expected):
    write_study(["cartpole"], steps=steps, settings=settings)
    assert select_runs_per_worker(load_jobs(Path("study.toml"), Path("out"), ())) == expected


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=["INT", "TERM"])
def test_signal_saves_checkpoint_and_prints_summary(processes, signal_number):
    write_study(seeds=[1, 2], settings="checkpoint.every_steps = 1e9")
    child = processes.start(STUDY_COMMAND, RAY_OVERRIDE_RESOURCES='{"CPU": 1}')
    (run,) = wait_until(lambda: find_active_runs(child.pid), child)
    wait_until(lambda: (run / "metrics.jsonl").stat().st_size, child)
    # A terminal sends Ctrl-C to the whole process group.
    (os.killpg if signal_number == signal.SIGINT else os.kill)(child.pid, signal_number)

    assert child.wait(TIMEOUT_SECONDS) == 128 + signal_number
    assert "SIGTERM" not in child.read_stderr()  # as in Ray's crash report
    stopping, summary = child.read_stderr().strip().splitlines()[-2:]
    assert "saving a checkpoint" in stopping
    assert "1 partly trained" in summary
    assert "1 not started" in summary
    assert dqn_tf.info(run).steps > 0
    wait_until(lambda: not processes.list_processes())


@pytest.mark.parametrize("import_order", ["before", "after"])
def test_local_instance_uses_loopback_in_either_import_order(processes, import_order):
    write_study()
    del processes.variables[MULTI_NODE_VARIABLE]
    script = HOOKS_DIRECTORY / "run_in_import_order.py"
    child = processes.start([sys.executable, script, import_order])
    wait_until(lambda: list(Path("runs").glob("*/*/run.json")), child)
    processes.assert_listening_only_on_loopback()
    child.send_signal(signal.SIGINT)
    assert child.wait(TIMEOUT_SECONDS) == 0, child.read_stderr()
    # Otherwise this process could not join a cluster afterwards.
    assert child.read_stdout() == "multi-node mode: True\n"


@pytest.fixture
def mock_server():
    """Yields the URL of an HTTP server on loopback, and the list of paths that it receives."""
    received_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received_paths.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", received_paths
        server.shutdown()


def test_metadata_requests_are_blocked_and_runs_keep_proxy_settings(processes, mock_server):
    url, received_paths = mock_server
    write_study()
    request_log = Path("requests.log").absolute()
    request_log.touch()
    shutil.copy(HOOKS_DIRECTORY / "redirect_requests.py", "sitecustomize.py")
    # Cloud machines commonly exempt the metadata server, here the mock, from their proxy.
    user_variables = {"http_proxy": url, "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
    child = processes.start(
        STUDY_COMMAND,
        PYTHONPATH=Path.cwd(),
        MOCK_SERVER_URL=url,
        REQUEST_LOG=request_log,
        **user_variables,
    )
    wait_until(lambda: "metadata" in request_log.read_text(), child)
    (worker,) = wait_until(lambda: find_active_runs(child.pid), child).values()
    assert received_paths == []
    assert {name: worker.environ().get(name) for name in user_variables} == user_variables


def test_run_that_exceeds_local_resources_is_rejected(processes):
    write_study(settings="compute.cores = 2")
    child = processes.start(STUDY_COMMAND, RAY_OVERRIDE_RESOURCES='{"CPU": 1}')
    assert child.wait(TIMEOUT_SECONDS) == 2
    assert re.search("needs 2 cores.* has 1 cores", child.read_stderr())


def read_cluster_commands():
    section = DOCS_PAGE.read_text("utf-8").partition("## On a cluster")[2]
    return "".join(re.findall("(?s)```sh\n(.*?)```", section)).splitlines()


def find_unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_documented_cluster_commands_run(processes, tmp_path):
    head_home, worker_home, bin_directory = (tmp_path / name for name in ("head", "worker", "bin"))
    for directory in (head_home, worker_home, bin_directory):
        directory.mkdir()
    mock_ssh = bin_directory / "ssh"
    mock_ssh.write_text(f'#!/bin/sh\nshift\ncd "{worker_home}" && HOME="$PWD" exec sh -c "$*"\n')
    mock_ssh.chmod(0o755)
    search_path = [bin_directory, Path(sys.executable).parent, os.environ["PATH"]]
    processes.variables |= {
        "PATH": os.pathsep.join(map(str, search_path)),
        "PYTHONPATH": str(HOOKS_DIRECTORY),
        "RAY_START_HOOK": "loopback_start.use_loopback_address",
        "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "100000000",
    }
    write_study(["FrozenLake-v1"], steps=300, path="sampling.toml")
    # Another program may be using the documented port.
    placeholders = {"HEAD": "127.0.0.1", "6379": str(find_unused_port()), "/shared": "shared"}

    def run_command(line, home):
        line = re.sub("|".join(placeholders), lambda match: placeholders[match[0]], line)
        child = processes.start(["bash", "-o", "pipefail", "-c", line], HOME=home)
        return child.wait(TIMEOUT_SECONDS), child.read_stdout() + child.read_stderr()

    commands, outputs = read_cluster_commands(), []
    for line in commands:
        status, output = run_command(line, worker_home if "# on each worker" in line else head_home)
        assert status == 0, f"{line}\n{output}"
        outputs.append(output)
    assert "1 finished" in outputs[-1]
    processes.assert_listening_only_on_loopback()
    assert [process.name() for process in processes.list_processes()].count("raylet") == 2
    for home in (head_home, worker_home):
        token_path = home / ".ray" / "auth_token"
        assert token_path.stat().st_mode & 0o077 == 0
        assert token_path.read_text() not in "".join(outputs)

    shutil.rmtree("shared")
    status, output = run_command(commands[-1], home=tmp_path)  # which has no token
    assert status == 2, output
    assert "ray get-auth-token" in output


def test_weights_are_unchanged_after_worker_node_is_killed(processes, cluster):
    address, (raylet_pid, _) = cluster
    write_study(seeds=[1, 2], steps=40_000, settings="checkpoint.every_steps = 1000")
    child = processes.start([*STUDY_COMMAND, "--ray-address", address, "--json"])
    (killed_run,) = wait_until(lambda: find_active_runs(raylet_pid), child)
    wait_until(lambda: len(list(killed_run.glob("checkpoints/step-*"))) > 1, child)
    raylet = psutil.Process(raylet_pid)
    kill_processes([raylet, *raylet.children(recursive=True)])
    assert 0 < dqn_tf.info(killed_run).steps < 40_000

    assert child.wait(TIMEOUT_SECONDS) == 0, child.read_stderr()
    settings = {"evaluation.every_steps": 0}
    for run in json.loads(child.read_stdout())["runs"]:
        expected = dqn_tf.train(
            "Taxi", seed=run["seed"], steps=40_000, settings=settings, progress=False
        )
        assert dqn_tf.info(run["run"]).weights_sha256 == expected.weights_sha256
