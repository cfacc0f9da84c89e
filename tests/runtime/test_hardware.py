import pytest

from dqn_tf.runtime import backend, hardware
from dqn_tf.runtime.hardware import select_hardware


@pytest.mark.parametrize(
    ("has_instructions", "variables", "is_convolutional", "expected"),
    [
        (True, {}, True, "bfloat16"),
        (True, {}, False, "float32"),
        (False, {}, True, "float32"),
        (True, {"ONEDNN_MAX_CPU_ISA": "AVX2"}, True, "float32"),
    ],
)
def test_auto_precision_is_bfloat16_only_with_native_support(
    monkeypatch, has_instructions, variables, is_convolutional, expected
):
    monkeypatch.setattr(backend, "GPUS", [])
    monkeypatch.setattr(backend, "HAS_ONEDNN", True)
    monkeypatch.setitem(hardware.__cpu_features__, "AVX512BF16", has_instructions)
    for name, value in ({"ONEDNN_MAX_CPU_ISA": "ALL"} | variables).items():
        monkeypatch.setenv(name, value)
    assert select_hardware(2, "auto", is_convolutional).precision == expected
    monkeypatch.setattr(backend, "HAS_ONEDNN", False)
    assert select_hardware(2, "auto", is_convolutional).precision == "float32"


@pytest.mark.parametrize(("core_count", "worker_count"), [(1, 0), (2, 0), (8, 2), (64, 8)])
def test_worker_count_scales_with_core_count(monkeypatch, core_count, worker_count):
    monkeypatch.setattr(backend, "GPUS", [])
    selected = select_hardware(core_count, "auto", is_convolutional=True)
    assert (selected.worker_count, selected.gpu) == (worker_count, None)


def test_auto_precision_is_float32_on_gpu(monkeypatch):
    monkeypatch.setattr(backend, "GPUS", ["a GPU"])
    selected = select_hardware(2, "auto", is_convolutional=True)
    assert (selected.gpu, selected.precision) == ("/GPU:0", "float32")
