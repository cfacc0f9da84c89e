"""Loading .tflite files, including the pretrained policies, on a device without TensorFlow."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from dqn_tf.policies.loading import PRETRAINED

ABSENT_ON_DEVICE = [
    "filelock",
    "keras",
    "psutil",
    "tensorboard",
    "tensorflow",
    "tensorflow_serving",
    "urllib3",
    "uvicorn",
]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[:-200], "truncated"),
        (lambda data: data[:9000] + bytes(100) + data[9100:], "checksum"),
        (lambda data: data.replace(b"model.sha256", b"model.sha512"), "corrupt"),
        (lambda data: data.replace(b'"protocol"', b'"protokol"'), "Bad CRC"),
        (lambda data: b"", "not a .tflite model"),
        (lambda data: b"version https://git-lfs.example/v1\n", "Git LFS pointer"),
    ],
)
def test_corrupt_file_is_rejected(run_cli, corrupt, message):
    Path("a.tflite").write_bytes(corrupt(PRETRAINED["pong"].read_bytes()))
    result = run_cli("evaluate", "a.tflite")
    assert result.exit_code == 2
    assert message in result.stderr


def test_oversized_file_is_rejected(run_cli):
    with Path("a.tflite").open("wb") as file:
        file.truncate(2_000_000_000)
    assert "exceeds the limit" in run_cli("info", "a.tflite").stderr


def run_device_cli(*args):
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT_ON_DEVICE}));"
        "from dqn_tf.cli import main; main()"
    )
    return subprocess.run([sys.executable, "-c", code, *args], capture_output=True, text=True)


@pytest.mark.slow
def test_device_install_runs_only_tflite_policies(cartpole_run):
    assert json.loads(run_device_cli("info", "Pong", "--json").stdout)["game"] == "pong"
    process = run_device_cli("play", "pong", "--video", "a.mp4", "--json")
    assert json.loads(process.stdout)["mean"] >= 15
    assert process.stderr == ""
    for command in (["train", "pong"], ["evaluate", cartpole_run], ["export", cartpole_run]):
        process = run_device_cli(*command)
        assert (process.returncode, process.stderr.count("\n")) == (2, 1)
        assert "needs TensorFlow" in process.stderr
    assert [path.name for path in Path().iterdir()] == ["a.mp4"]
