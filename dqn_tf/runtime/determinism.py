"""TensorFlow's deterministic kernels, which it selects with one switch for the whole process."""

from collections.abc import Iterator
from contextlib import contextmanager

from .backend import tf

# TensorFlow exports only the function that turns the switch on.
from tensorflow.python.framework import config  # isort: skip


@contextmanager
def enable_op_determinism() -> Iterator[None]:
    """Enables determinism within the block. Unseeded random operations raise while it is on."""
    was_enabled = config.is_op_determinism_enabled()
    tf.config.experimental.enable_op_determinism()
    try:
        yield
    finally:
        if not was_enabled:
            config.disable_op_determinism()
