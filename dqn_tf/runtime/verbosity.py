"""Suppresses the start-up messages of TensorFlow and ALE, except in verbose mode."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# An environment variable, so that worker processes inherit it.
VERBOSE_VARIABLE = "DQN_TF_VERBOSE"
_STDERR_DESCRIPTOR = 2

_lock = threading.Lock()
_saved_descriptors: list[int] = []  # one per active block; the first is the original stderr


def is_verbose() -> bool:
    """Returns whether native libraries may write their start-up messages to stderr."""
    return os.environ.get(VERBOSE_VARIABLE) == "1"


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Redirects file descriptor 2 to the null device, for every thread, within the block.

    TensorFlow logs before it reads its log level, so nothing narrower silences its import. Blocks
    in different threads may overlap: stderr is restored when the last one exits.
    """
    if is_verbose():
        yield
        return
    with _lock, Path(os.devnull).open("wb") as null_device:
        sys.stderr.flush()
        _saved_descriptors.append(os.dup(_STDERR_DESCRIPTOR))
        os.dup2(null_device.fileno(), _STDERR_DESCRIPTOR)
    try:
        yield
    finally:
        with _lock:
            descriptor = _saved_descriptors.pop()
            os.dup2(descriptor, _STDERR_DESCRIPTOR)
            os.close(descriptor)
