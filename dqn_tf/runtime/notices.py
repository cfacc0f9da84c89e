"""Notices about hardware that TensorFlow does not use. Its own warnings are suppressed."""

import os
import subprocess
import sys

from ..errors import format_pip_command
from .hardware import Hardware

_QUERY_TIMEOUT_SECONDS = 10


def get_hardware_notices(hardware: Hardware) -> list[str]:
    """Returns a sentence on each unused accelerator, with the remedy."""
    if hardware.gpu or not hardware.uses_tensorflow:
        return []
    from .backend import HAS_ONEDNN

    notices = []
    is_gpu_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_gpu_hidden and (gpu_names := _list_nvidia_gpus()):
        remedy = (
            "On Windows, it supports GPUs only in WSL 2."
            if sys.platform == "win32"
            else f"Install the CUDA libraries: {format_pip_command('dqn-tf[cuda]')}"
        )
        notices.append(f"TensorFlow cannot use the GPU ({gpu_names[0]}). {remedy}")
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1" and not HAS_ONEDNN:
        notices.append(
            "oneDNN is off, which slows convolutions. Set TF_ENABLE_ONEDNN_OPTS=1 before"
            " importing TensorFlow or Keras."
        )
    return notices


def _list_nvidia_gpus() -> list[str]:
    """Returns the GPUs' names from nvidia-smi, which is installed with the driver."""
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        result = subprocess.run(
            command, capture_output=True, check=True, text=True, timeout=_QUERY_TIMEOUT_SECONDS
        )
    except OSError, subprocess.SubprocessError:
        return []
    return result.stdout.splitlines()
