"""Imports TensorFlow and Keras, after setting the environment variables that they read once."""

import os
import platform

from ..errors import InputError
from .command_line import hide_optional_keras_imports
from .verbosity import is_verbose, suppress_native_stderr

os.environ["KERAS_BACKEND"] = "tensorflow"
if not is_verbose():
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if platform.machine().lower() in ("x86_64", "amd64"):
    # TensorFlow disables oneDNN on older CPUs, where it still halves the time of an update.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# TensorFlow otherwise reserves all GPU memory. A variable also reaches sessions and subprocesses.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

with suppress_native_stderr(), hide_optional_keras_imports():
    import keras
    import tensorflow as tf
    from tensorflow.python.util import _pywrap_util_port

    GPUS = tf.config.list_physical_devices("GPU")

# TF_ENABLE_ONEDNN_OPTS may say otherwise: TensorFlow ignores a value set after its import.
HAS_ONEDNN: bool = _pywrap_util_port.IsMklEnabled()

if keras.backend.backend() != "tensorflow":
    raise InputError(
        f"The Keras backend must be tensorflow, received {keras.backend.backend()}."
        " Set KERAS_BACKEND=tensorflow before importing Keras."
    )

__all__ = ["GPUS", "HAS_ONEDNN", "keras", "tf"]
