"""What can be tested of the GPU path without a GPU."""

import ast
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import dqn_tf
from dqn_tf.runtime import backend
from dqn_tf.runtime.determinism import config, enable_op_determinism
from dqn_tf.runtime.hardware import Hardware
from dqn_tf.runtime.notices import get_hardware_notices

pytestmark = pytest.mark.slow

CPU = Hardware(core_count=2, precision="float32", gpu=None, worker_count=0)


def run_python(*args, cwd=None):
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("TF_ENABLE", "TF_FORCE"))}
    command = [sys.executable, *args]
    return subprocess.check_output(command, cwd=cwd, env=variables, text=True, timeout=300)


@pytest.fixture(scope="module")
def second_device(tmp_path_factory):
    script = Path(__file__).with_name("train_on_second_device.py")
    return json.loads(run_python(script, cwd=tmp_path_factory.mktemp("second_device")))


@pytest.fixture
def install_nvidia_smi(tmp_path, monkeypatch):
    """Returns a function that installs a shell command as the only nvidia-smi."""
    if sys.platform == "win32":
        pytest.skip("uses a shell script")
    monkeypatch.setattr(backend, "GPUS", [])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(command):
        (path := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{command}\n")
        path.chmod(0o755)

    return install


def test_gpu_path_on_second_logical_device(second_device, subtests):
    """One test, so that parallel workers do not each start the subprocess."""
    with subtests.test("max pooling trains under determinism, which ends with the run"):
        assert second_device["max_pooling"]["update_count"] > 0
        assert second_device["max_pooling"]["determinism"] == [True, False]
    with subtests.test("determinism=never"):
        assert second_device["built_in"]["determinism"] == [False, False]
    with subtests.test("xla=auto compiles a built-in network, and xla=never nothing"):
        assert {"_update", "_apply_gradients"} <= set(second_device["built_in"]["compiled"])
        assert second_device["without_xla"]["compiled"] == []
    with subtests.test("batches are prefetched to the device in order, under determinism"):
        assert second_device["prefetching"]["is_ahead"]
        assert second_device["prefetching"]["rewards"] == list(range(16))
        assert second_device["prefetching"]["device"].endswith("CPU:1")
    with subtests.test("memory growth"):
        assert second_device["memory_growth"] == "true"
    with subtests.test("importing TensorFlow first leaves oneDNN off"):
        assert second_device["fingerprint"]["oneDNN"] == "off"
        if platform.machine() == "x86_64":
            assert "oneDNN is off" in second_device["notices"][-1]


def test_every_command_imports_tensorflow_through_backend():
    """The backend module enables memory growth, so nothing may import TensorFlow around it."""
    package = Path(dqn_tf.__file__).parent
    importers = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Import) and {"keras", "tensorflow"} & {n.name for n in node.names}
    }
    assert importers == {"runtime/backend.py"}


def test_determinism_enabled_by_application_stays_enabled():
    with enable_op_determinism():
        with enable_op_determinism():
            pass
        assert config.is_op_determinism_enabled()
    assert not config.is_op_determinism_enabled()


def test_header_names_unusable_gpu_and_cuda_extra(install_nvidia_smi, run_cli):
    install_nvidia_smi("echo NVIDIA L4")
    result = run_cli("train", "CartPole-v1", "--steps", 16, "--set", "evaluation.every_steps=0")
    assert "notice     TensorFlow cannot use the GPU (NVIDIA L4)." in result.stderr
    assert '"dqn-tf[cuda]"' in result.stderr


def test_no_notice_unless_a_visible_gpu_is_unused(install_nvidia_smi, monkeypatch):
    monkeypatch.setattr(backend, "HAS_ONEDNN", True)
    assert get_hardware_notices(CPU) == []
    install_nvidia_smi("echo No devices were found; exit 6")
    assert get_hardware_notices(CPU) == []
    install_nvidia_smi("echo NVIDIA L4")
    assert len(get_hardware_notices(CPU)) == 1
    assert get_hardware_notices(Hardware(2, "float32", "/GPU:0", 0)) == []
    assert get_hardware_notices(Hardware(1, "float32", None, 0, uses_tensorflow=False)) == []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert get_hardware_notices(CPU) == []
